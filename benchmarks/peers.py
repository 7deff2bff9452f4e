"""shardkit beside other loaders, in one run: on the same bytes and, with --videos, on the same examples.

The peers' pins conflict with shardkit's, so give them an environment of their own:

    python -m venv /tmp/peers && /tmp/peers/bin/pip install -e '.[dev]'
    /tmp/peers/bin/pip install --no-deps -r benchmarks/peers-requirements.txt
    /tmp/peers/bin/python -m benchmarks.peers --work /tmp/peers-data

The first run writes about 20 GB under --work, and later runs reuse it. Linux only.

Each figure comes from a new process that is forked after all imports, and opens its dataset afresh. A run lasts one
epoch, or --seconds if that is sooner; flat-out runs that end sooner are repeated, for a median of up to five.
CPU time is that of all threads and workers. Flat out, the cost of opening is
included, spread over a whole epoch; in training, the clock starts at the first batch.
"""

import argparse
import atexit
import gc
import multiprocessing
import os
import resource
import shutil
import signal
import sys
import time
import traceback
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import BUILDS, machine, scratch, shared_folder, table
from benchmarks.floor import floor_cpu, loader_cpu
from benchmarks.peer_examples import Examples, forms
from benchmarks.peer_formats import FORMATS, Batches, Case
from benchmarks.peer_online import online_batch, write_records
from shardkit.builders import build

WORKERS = 2
LARGE = (("images", "uint8", (16, 240, 240)), ("mel", "uint8", (16, 188, 64)), ("tokens", "int32", (3972,)))
SMALL = (("tokens", "int32", (160,)),)
# Each case, with the least factor by which shardkit should beat the best peer, and the most it should cost in floors.
CASES = [
    (Case("large", LARGE, shards=8, shard_rows=208, batch_size=16, step_s=0.02), 1.4, 1.5),
    (Case("small-64", SMALL, shards=64, shard_rows=2000, batch_size=256, step_s=0.005), 8, None),
    (Case("small-5000", SMALL, shards=5000, shard_rows=100, batch_size=256, step_s=0.005), 4, None),
]
TOY_SIZES = {"large": (2, 32), "small-64": (4, 512), "small-5000": (20, 100)}


@dataclass(frozen=True)
class Run:
    cpu_us: float  # an example
    wait_ms: float  # the 99th percentile
    start_s: float
    batches: int


def apart(function, *arguments):
    """Call a function in a forked process, so that no loader inherits another's threads, maps or memory."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        try:
            atexit._clear()
            os.dup2(2, 1)  # some peers print
            result = function(*arguments)
            atexit._run_exitfuncs()  # MosaicML Streaming frees its shared memory there
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # torch would report the end of its workers
            for worker in psutil.Process().children(recursive=True):
                worker.terminate()
            sender.send(result)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    sender.close()
    os.waitpid(child, 0)
    try:
        return receiver.recv()
    except EOFError:
        sys.exit(f"{arguments} failed")


def prepare(case, folder, write):
    marker = folder.with_suffix(".done")
    recipe = repr((case.fields, case.shards, case.shard_rows))
    if not marker.exists() or marker.read_text() != recipe:
        print(f"writing {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        apart(write, case, folder)
        os.sync()  # the page cache drops only clean pages
        marker.write_text(recipe)


def files_in(folder):
    return [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names]


def evict(paths):
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def warm(paths):
    buffer = bytearray(8 << 20)
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def cpu_s():
    """Workers are still running when this is read, so the operating system has not yet added them to their parent."""
    workers = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(worker.cpu_times()[:2]) for worker in workers)


def check(case, batch):
    """A loader that served other bytes, or fewer, would not be doing the same job."""
    for slot in range(case.batch_size):
        row = case.row(int(batch["tokens"][slot][-1]))
        assert all(np.asarray(batch[name][slot]).tobytes() == value.tobytes() for name, value in row.items())


def one_batch(case, folder):
    """A case of a single batch, and its folder."""
    return replace(case, shards=2, shard_rows=case.batch_size // 2), folder.with_name(f"{folder.name}-tiny")


def rehearsed(case, folder, read, function, *arguments):
    """Read another, tiny dataset first, so that no loader is charged for modules that it imports on first use."""
    next(read(*one_batch(case, folder), 0))
    return function(*arguments)


def measure(case, folder, read, workers, seconds):
    """Without workers, read flat out. With them, pretend to train between batches."""
    opened, opened_cpu_s = time.perf_counter(), time.process_time()
    batches = read(case, folder, workers)
    batch = next(batches)
    start_s, start_cpu_s = time.perf_counter() - opened, time.process_time() - opened_cpu_s
    if "tokens" in batch:
        check(case, batch)
    waits, before, started = [], cpu_s(), time.perf_counter()
    while len(waits) < case.rows // case.batch_size - 1:
        if time.perf_counter() > started + seconds and len(waits) > 2 * workers:  # past what was prefetched
            break
        if workers:
            time.sleep(case.step_s)
        asked = time.perf_counter()
        batch = next(batches)
        waits.append(time.perf_counter() - asked)
    cpu_us = 1e6 * (cpu_s() - before) / (len(waits) * case.batch_size)
    if not workers:
        cpu_us = (1e6 * start_cpu_s + cpu_us * (case.rows - case.batch_size)) / case.rows
    return Run(cpu_us, 1e3 * float(np.percentile(waits, 99)), start_s, len(waits))


def three_runs(case, folder, read, seconds):
    """Flat out on a warm page cache; then training on a warm one, and on a cold one."""
    paths = files_in(folder)
    evict(paths)
    cold = apart(measure, case, folder, read, WORKERS, seconds * 0.6)
    warm(paths)
    training = apart(measure, case, folder, read, WORKERS, seconds * 0.6)
    flat_out, started = [], time.perf_counter()
    while (len(flat_out) < 5 and time.perf_counter() < started + seconds) or not len(flat_out) % 2:
        flat_out.append(apart(rehearsed, case, folder, read, measure, case, folder, read, 0, seconds))
    return sorted(flat_out, key=lambda run: run.cpu_us)[len(flat_out) // 2], training, cold


def against_floor(case, folder, read):
    """The floor in microseconds, and the loader's cost in floors, both from opening to closing. Medians of three."""
    steps = case.rows // case.batch_size
    loader = partial(loader_cpu, folder, steps, batch_size=case.batch_size)
    floor = partial(floor_cpu, folder, case.batch_size, steps)
    pairs = np.array([[apart(rehearsed, case, folder, read, cost) for cost in (floor, loader)] for _ in range(3)])
    return 1e6 * np.median(pairs[:, 0]), np.median(pairs[:, 1] / pairs[:, 0])


def loaders(case, work):
    """(title, folder, write, read) of each, with shardkit first."""
    found = [
        (f"{title} {version(package)}" if package else title, work / case.name / name, write, read)
        for name, (title, package, write, read) in FORMATS.items()
    ]
    if case.fields == LARGE:
        pictures = (
            sorted((shared_folder() / "corpus/images").glob("0*.jpg")) if "SHARDKIT_TEST_DATA" in os.environ else ()
        )

        def write(case, folder):
            write_records(folder, case.rows, pictures)

        def read(case, folder, workers):
            return Batches(partial(online_batch, folder)).shuffled(case, workers)

        found.append(("decoding online (other bytes)", work / case.name / "online", write, read))
    return found


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def report(case, runs, floor_us):
    print(f"\n{sum(case.sizes):,}-byte rows, {case.shards:,} shards of {case.shard_rows:,}, batch {case.batch_size}.")
    print(f"Training: {WORKERS} workers for each peer, and a step of {case.step_s * 1e3:g} ms between batches.\n")
    header = ["Loader", "CPU us/example, flat out", "training, warm", "training, cold"]
    header += ["p99 wait ms, warm", "cold", "First batch, s", "Batches timed"]
    rows = [["the floor", figure(floor_us), *[""] * 6]]
    for title, (flat_out, training, cold) in runs.items():
        figures = flat_out.cpu_us, training.cpu_us, cold.cpu_us, training.wait_ms, cold.wait_ms, flat_out.start_s
        rows.append([title, *map(figure, figures), f"{flat_out.batches} / {training.batches} / {cold.batches}"])
    table(header, rows)


def verdicts(case, runs, floors, least_lead, most_floors):
    """shardkit flat out, against the best peer in the cheaper of its two warm runs."""
    (_, (ours, _, _)), *peers = list(runs.items())[: len(FORMATS)]
    best_us, best = min((min(flat_out.cpu_us, training.cpu_us), title) for title, (flat_out, training, _) in peers)
    lead = best_us / ours.cpu_us
    yield [case.name, f"cheaper than {best}", f"{lead:.2f}x", f"at least {least_lead}x", lead >= least_lead]
    if most_floors:
        yield [case.name, "cost against the floor", f"{floors:.2f}x", f"at most {most_floors}x", floors <= most_floors]


def batch_bytes(case, folder, read):
    return sum(value.nbytes for key, value in next(read(case, folder, 0)).items() if key != "__key__")


def same_examples(work, videos, seconds, quick):
    """The choice that users face: what each tool stores of the same examples, and what its host spends on one."""
    for name, options in BUILDS.items():
        apart(partial(build, **options), [videos], work / name)
    examples, lines = Examples(work), []
    case = Case("examples", (), shards=8, shard_rows=4 if quick else 104, batch_size=16, step_s=0.02)
    for name, (title, form, write, read) in forms(examples).items():
        folder = work / case.name / name
        prepare(case, folder, write)
        prepare(*one_batch(case, folder), write)
        flat_out, training, _ = three_runs(case, folder, read, seconds)
        batch = apart(batch_bytes, case, folder, read)
        sizes = sum(map(os.path.getsize, files_in(folder))) / case.rows / 1e6, batch / case.batch_size / 1e6
        lines.append([title, *sizes, examples.psnr(form), figure(flat_out.cpu_us), figure(training.cpu_us)])
    header = ["The same examples", "Stored, MB a row", "Sent to the device, MB", "PSNR, dB"]
    table([*header, "CPU µs an example, flat out", "CPU µs an example in training"], lines)


def compare(work, arguments):
    print(machine())
    if arguments.videos:
        same_examples(work / "quick" if arguments.quick else work, arguments.videos, arguments.seconds, arguments.quick)
    summary = []
    for case, least_lead, most_floors in CASES:
        if arguments.case and case.name not in arguments.case:
            continue
        if arguments.quick:
            case = replace(case, shards=TOY_SIZES[case.name][0], shard_rows=TOY_SIZES[case.name][1])
        entries = loaders(case, work / "quick" if arguments.quick else work)
        for _, folder, write, _ in entries:
            prepare(case, folder, write)
            prepare(*one_batch(case, folder), write)
        seconds = 0.1 if arguments.quick else arguments.seconds
        runs = {}
        for title, folder, _, read in entries:
            runs[title] = three_runs(case, folder, read, seconds)
            if len(runs) == 1:  # while shardkit's files are warm
                floor_us, floors = against_floor(case, folder, read)
        report(case, runs, floor_us)
        summary += verdicts(case, runs, floors, least_lead, most_floors)
    rows = [[*row, "yes" if met else "no"] for *row, met in summary]
    table(["Case", "shardkit, with checksums on", "Measured", "Target", "Met"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, help="where to keep the prepared data; on a disk, not in memory")
    parser.add_argument("--seconds", type=float, default=3.5, help="the longest that one run may last")
    parser.add_argument("--case", action="append", choices=TOY_SIZES, help="run only this case")
    parser.add_argument("--videos", type=Path, help="captioned videos: also compare the tools on their examples")
    parser.add_argument("--quick", action="store_true", help="a toy-size smoke run")
    arguments = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # some peers keep every shard open
    gc.freeze()  # or a collection in a forked process would copy every page that the imports filled
    if arguments.work:
        compare(arguments.work.resolve(), arguments)
    else:
        with scratch() as work:
            compare(work, arguments)


if __name__ == "__main__":
    main()
