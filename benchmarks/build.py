"""What a `reserve` build costs, on an hour of made talks.

Each build is the command line in a process of its own, so its figures include starting Python, importing torch,
training the tokenizer and writing. The baselines' figures include no start-up.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

import shardkit
from benchmarks.build_baselines import Segments, decode_floor, middle_s, original_method
from benchmarks.common import cpu_seconds, machine, scratch, shared_folder, table

TALKS = {"hour": (12, 5), "six": (1, 6), "sixty": (1, 60)}  # count, minutes
QUICK_TALKS = {"hour": (2, 1), "six": (1, 1), "sixty": (1, 2)}
ROUNDS = 3
ORIGINAL_TALKS = 2  # the original's method is slow, and costs the same for every segment
TOLERANCE_S = 2.5  # half the talks' distance between key frames
Line = tuple[str, str, str, str]  # measure, figures, result, target


@dataclass(frozen=True)
class Run:
    out: Path
    cpu_s: float
    wall_s: float
    peak_bytes: int  # of the largest process

    @cached_property
    def rows(self) -> int:
        return len(shardkit.open(self.out))

    @property
    def row_mb(self) -> float:
        return sum(path.stat().st_size for path in self.out.rglob("*") if path.is_file()) / self.rows / 1e6

    @cached_property
    def segments(self) -> dict[str, Segments]:
        """By source. Those left over from packing were decoded too, which counts against the build."""
        dataset, found = shardkit.open(self.out), defaultdict(list)
        for row in range(len(dataset)):
            for segment in dataset.describe(row)["segments"]:
                found[segment["source"]].append(segment)
        return {source: sorted(found[source], key=middle_s) for source in sorted(found)}


class Bench:
    def __init__(self, work: Path, outputs: Path, quick: bool) -> None:
        self._work, self._outputs, self._quick = work, outputs, quick
        self.round_count = 1 if quick else ROUNDS

    def talks(self, name: str) -> Path:
        """The folder of these talks, which are made if they are not there."""
        count, minutes = (QUICK_TALKS if self._quick else TALKS)[name]
        folder = self._work / (f"quick-{name}" if self._quick else name)
        if not (folder / f"talk-{count - 1}.json").exists():
            tool = shared_folder() / "tools/make_talks.py"
            subprocess.run([sys.executable, tool, folder, f"--count={count}", f"--minutes={minutes}"], check=True)
        return folder

    def command(self, name: str, *arguments: object) -> Run:
        out, log = self._outputs / name, self._outputs / f"{name}.log"
        command = [sys.executable, "-m", "shardkit._cli", *map(str, arguments), "-o", str(out)]
        with log.open("wb") as stream:
            start = time.perf_counter()
            process = subprocess.Popen(command, stdout=stream, stderr=stream)
            _, process.returncode, usage = os.wait4(process.pid, 0)  # which counts the workers too
            wall_s = time.perf_counter() - start
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{log.read_text()}")
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Run(out, usage.ru_utime + usage.ru_stime, wall_s, peak_bytes)

    def build(self, name: str, *options: object, talks: str = "hour", workers: int = 1) -> Run:
        small_rows = ["--set", "num_segments=4"] if self._quick else []
        return self.command(name, "build", self.talks(talks), "--workers", workers, *small_rows, *options)

    @cached_property
    def rounds(self) -> list[tuple[Run, float, Run]]:
        """A build on one worker, its floor and a build on two, taking turns, since a shared machine's speed drifts."""
        found = []
        for number in range(self.round_count):
            one = self.build(f"one-{number}")
            found.append((one, self.baseline_s(decode_floor, one.segments), self.build(f"two-{number}", workers=2)))
        return found

    @property
    def default(self) -> Run:
        return sorted((one for one, _, _ in self.rounds), key=lambda run: run.cpu_s)[len(self.rounds) // 2]

    def baseline_s(self, method: Callable[[Path, Segments], None], sources: dict[str, Segments]) -> float:
        start = cpu_seconds()
        for source, segments in sources.items():
            method(self.talks("hour") / source, segments)
        return cpu_seconds() - start


def _spread(ratios: Iterable[float]) -> str:
    ordered = sorted(ratios)
    return f"{median(ordered):.2f}x ({ordered[0]:.2f} to {ordered[-1]:.2f})"


def floor(bench: Bench) -> Iterator[Line]:
    runs, floors_s, _ = zip(*bench.rounds, strict=True)
    figures = f"{bench.default.cpu_s:.1f} and {median(floors_s):.1f} CPU-s for {bench.default.rows} rows"
    ratios = (run.cpu_s / floor_s for run, floor_s in zip(runs, floors_s, strict=True))
    yield "Build against the decode floor", figures, _spread(ratios), "at most 1.3x (first aim: 1.5x)"


def compact(bench: Bench) -> Iterator[Line]:
    runs, floors_s = [], []
    for number in range(bench.round_count):
        runs.append(bench.build(f"compact-{number}", "--compact"))
        floors_s.append(bench.baseline_s(decode_floor, runs[-1].segments))
    figures = f"{median(run.cpu_s for run in runs):.1f} and {median(floors_s):.1f} CPU-s"
    ratios = (run.cpu_s / floor_s for run, floor_s in zip(runs, floors_s, strict=True))
    yield "`--compact` against the decode floor", figures, _spread(ratios), "at most 1.5x"
    yield "A row with `--compact`", f"{runs[0].rows} rows", f"{runs[0].row_mb:.3f} MB", "at most 0.45 MB"


def workers(bench: Bench) -> Iterator[Line]:
    ones, twos = zip(*((one.wall_s, two.wall_s) for one, _, two in bench.rounds), strict=True)
    figures = f"{median(twos):.1f} and {median(ones):.1f} s of wall time"
    ratios = (one / two for one, two in zip(ones, twos, strict=True))
    yield "Two workers against one", figures, f"{_spread(ratios)} as fast", "at least 1.7x"


def scale(bench: Bench) -> Iterator[Line]:
    short, long = bench.build("six", talks="six"), bench.build("sixty", talks="sixty")
    figures = f"{long.cpu_s:.1f} and {short.cpu_s:.1f} CPU-s"
    yield "Time, a 60-minute talk against 6 minutes", figures, f"{long.cpu_s / short.cpu_s:.1f}x", "at most 10x"
    figures = f"{long.peak_bytes / 1e9:.2f} and {short.peak_bytes / 1e9:.2f} GB"
    yield (
        "A worker's peak memory, the same",
        figures,
        f"{long.peak_bytes / short.peak_bytes:.2f}x",
        "level, under 1.5 GB",
    )


def views(bench: Bench) -> Iterator[Line]:
    built = bench.default
    drawn = bench.command("views", "views", built.out, "--views", 10, "--set", "mask_rate=0.15", "--workers", 1)
    figures = f"{drawn.cpu_s:.1f} and {built.cpu_s:.1f} CPU-s"
    yield "Ten new views against building again", figures, f"{built.cpu_s / drawn.cpu_s:.1f}x cheaper", "at least 10x"


def tolerance(bench: Bench) -> Iterator[Line]:
    exact_times, near = bench.default, bench.build("tolerance", "--frame-tolerance", TOLERANCE_S)
    figures = f"{near.cpu_s:.1f} and {exact_times.cpu_s:.1f} CPU-s"
    saving = f"{1 - near.cpu_s / exact_times.cpu_s:.0%} saved"
    yield f"`--frame-tolerance {TOLERANCE_S}` against none", figures, saving, ""


def size(bench: Bench) -> Iterator[Line]:
    block, exact = bench.default, bench.build("exact", "--pixels", "exact", "--compressor", "zstd")
    yield "A row at the defaults", f"{block.cpu_s / block.rows:.2f} CPU-s", f"{block.row_mb:.3f} MB", "at most 1.25 MB"
    yield (
        "A row with `--pixels exact --compressor zstd`",
        f"{exact.cpu_s / exact.rows:.2f} CPU-s",
        f"{exact.row_mb:.3f} MB",
        "",
    )


def original(bench: Bench) -> Iterator[Line]:
    run = bench.default
    some = dict(list(run.segments.items())[:ORIGINAL_TALKS])
    source = next(iter(some))
    bench.baseline_s(original_method, {source: some[source][:1]})  # librosa's import and compilation are not counted
    theirs_s = bench.baseline_s(original_method, some) / sum(map(len, some.values()))
    ours_s = run.cpu_s / sum(map(len, run.segments.values()))
    figures = f"{1000 * ours_s:.0f} and {1000 * theirs_s:.0f} CPU-ms a segment, the latter on {len(some)} talks"
    yield "Build against ffmpeg processes and librosa", figures, f"{theirs_s / ours_s:.2f}x cheaper", "at least 2.7x"


# `original` comes last: a child's peak memory starts from this process's, which librosa swells.
PARTS = {part.__name__: part for part in (floor, compact, workers, scale, views, tolerance, size, original)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="a folder that keeps the made talks between runs")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--quick", action="store_true", help="a smoke run on minutes of talks; its figures mean nothing"
    )
    arguments = parser.parse_args()
    if "original" in arguments.only and not shutil.which("ffmpeg"):
        sys.exit("the part `original` needs the ffmpeg program: install it, or name the other parts with --only")
    print(machine(), end="\n\n")
    with scratch() as outputs:
        bench = Bench(arguments.work or outputs / "talks", outputs, arguments.quick)
        lines = [line for name, part in PARTS.items() if name in arguments.only for line in part(bench)]
    table(["Measure", "Figures", "Result", "Target"], lines)


if __name__ == "__main__":
    main()
