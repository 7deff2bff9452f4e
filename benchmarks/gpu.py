"""Checks and times every recipe's `finish` on a GPU, and feeds pictures beside torchvision's nvJPEG decoding.

    python -m benchmarks.gpu [FOLDER_OF_JPEGS]

It makes up its own inputs. Without a GPU it runs the same code small, on the CPU. It fails if a result is wrong.
A recipe joins by a line in `CASES` of benchmarks/every_recipe.py.
"""

import argparse
import statistics
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import tree_leaves, tree_map

import shardkit
from benchmarks.common import machine, scratch, table
from benchmarks.every_recipe import CASES, Maker
from shardkit import ops
from shardkit._encodings import fused_check
from shardkit._ops.on_torch import from_numpy
from shardkit.builders import build
from shardkit.readers.torch import batches

TOLERANCE = 1e-3  # a seventeenth of an 8-bit level, after the usual normalisation
DTYPE = "bfloat16"  # of what is timed


class Bench:
    """How things are measured on a device."""

    def __init__(self, device, compiles):
        self.device, self.is_gpu = device, device.type == "cuda"
        self.steps, self.pictures, self.picture_batch = (30, 2048, 256) if self.is_gpu else (2, 4, 2)
        self.modes = ["eager", "compiled"] if compiles else ["eager"]
        self.failures = []

    def prepared(self, finish, mode):
        if mode == "eager":
            return finish
        torch.compiler.reset()
        return torch.compile(finish, fullgraph=True, backend="inductor" if self.is_gpu else "eager")

    def seconds(self, work):
        self._wait()
        started = time.perf_counter()
        work()
        self._wait()
        return time.perf_counter() - started

    def _wait(self):
        if self.is_gpu:
            torch.cuda.synchronize()

    def ms_and_mb(self, work):
        """The median time of a call, and the most memory that it takes, with its result."""
        work()
        ms = 1e3 * statistics.median(self.seconds(work) for _ in range(self.steps))
        if not self.is_gpu:
            return f"{ms:.2f}", "-"
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return f"{ms:.2f}", f"{(torch.cuda.max_memory_allocated() - before) / 1e6:,.0f}"

    def examples_a_second(self, make_feed, finish, batch_size):
        """The first round compiles for the shapes that the second meets."""

        def run(feed, steps):
            for batch in islice(feed, steps):
                finish(batch)

        for _ in range(2):
            feed = iter(make_feed())
            run(feed, 1)
            seconds = self.seconds(partial(run, feed, self.steps))
        return f"{self.steps * batch_size / seconds:,.0f}"

    def measured(self, name, ds, stored, mode, pack=None):
        """The cells of `COLUMNS` for a stored batch in NumPy."""
        size = len(next(iter(stored.values())))
        print(f"{name}, {mode}...", file=sys.stderr)

        def feed():
            for batch in batches(shardkit.Loader(ds, size, pack=pack), self.device):
                yield {key: batch[key] for key in stored}  # other keys would compile it again

        try:
            expected, finish = ds.finish(stored), self.prepared(ds.finish, mode)
            sent = {key: from_numpy(values).to(self.device) for key, values in stored.items()}
            error = difference(finish(sent), expected)
            timed = partial(finish, dtype=DTYPE)
            cells = self.ms_and_mb(partial(timed, sent))
            rate = self.examples_a_second(feed, timed, size)
        except Exception as failure:  # the other cases still count
            self.failures.append(f"{name}, {mode}: {failure!r:.500}")
            return [name, mode, size, "FAILED", "-", "-", "-"]
        if not error <= TOLERANCE:
            self.failures.append(f"{name}, {mode}: differs from NumPy by {error:.2g}")
        return [name, mode, size, f"{error:.1g}" + ("" if error <= TOLERANCE else " WRONG"), *cells, rate]


COLUMNS = ["Run", "Batch", "Differs from NumPy by", "ms a batch", "Peak MB", "Examples a second, from disk"]


def difference(found, expected):
    """The largest. Other keys or shapes are an error."""

    def largest(ours, theirs):
        if tuple(ours.shape) != theirs.shape:
            raise ValueError(f"a result has the shape {tuple(ours.shape)}, and not {theirs.shape}")
        ours, theirs = ours.cpu().double().numpy(), theirs.astype(np.float64)
        return abs(ours - theirs)[ours != theirs].max(initial=0)

    return float(np.max(tree_leaves(tree_map(largest, found, expected))))


def recipe_lines(bench, folder, names):
    maker = Maker(folder, toy=not bench.is_gpu)
    for name in names:
        ds, stored = maker.stored(name, None if bench.is_gpu else 2)
        pack = stored["tokens"].shape[1] if CASES[name].pack else None
        yield from (bench.measured(name, ds, stored, mode, pack) for mode in bench.modes)


def made_up_jpegs(folder, count):
    """Noise whose detail falls off as a photograph's does, at ImageNet's commonest size."""
    folder.mkdir()
    rng, side = np.random.default_rng(0), 768
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)) + 1 / side
    fall = np.array([1.1, 1.6, 1.6, 1.6])[:, None, None]  # of grey, and of red, green and blue
    planes = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(4, side, side))) / frequency**fall)
    planes /= planes.std((1, 2), keepdims=True)
    field = Image.fromarray((128 + 40 * planes[0] + 20 * planes[1:]).clip(0, 255).astype(np.uint8).transpose(1, 2, 0))
    for number, (left, top) in enumerate(rng.integers(0, side - 500, (count, 2))):
        field.crop((left, top, left + 500, top + 375)).save(folder / f"{number}.jpg", quality=95)
    return sorted(folder.iterdir())


def jpegs_in(folder, most):
    """Those that nvJPEG decodes too."""

    def is_plain(path):
        try:
            with Image.open(path) as picture:
                return picture.format == "JPEG" and picture.mode in ("RGB", "L")
        except OSError:
            return False

    named = (path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    return sorted(islice(filter(is_plain, named), most)) or sys.exit(f"{folder} holds no JPEGs")


def picture_lines(bench, out, files):
    build(files, out, recipe="image", settings={"target": "nothing"}, workers=None if bench.is_gpu else 0)
    ds = shardkit.open(out)
    stored = next(iter(shardkit.Loader(ds, bench.picture_batch, prefetch=0)))
    ways = {"shardkit": nullcontext()}
    if fused_check.is_supported(bench.device):
        ways["shardkit, no fused kernel"] = mock.patch.object(fused_check, "passes", lambda *arguments: False)
    for name, way in ways.items():
        with way:
            yield from (bench.measured(name, ds, stored, mode) for mode in bench.modes)
    try:
        yield from torchvision_lines(bench, files)
    except (ImportError, RuntimeError) as error:
        yield [f"torchvision did not run: {error!s:.200}", *["-"] * len(COLUMNS)]


def torchvision_lines(bench, files):
    """A thread reads the next batch's files meanwhile. Pictures of several sizes must be cropped one by one."""
    from torchvision.io import ImageReadMode, decode_jpeg, read_file
    from torchvision.transforms import v2

    size, rng = bench.picture_batch, np.random.default_rng(0)
    decode = partial(decode_jpeg, mode=ImageReadMode.RGB, device=bench.device)
    crop = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])
    normalise = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(*ops.NORMALIZATIONS["imagenet"])])

    def finish(jpegs):
        return normalise(torch.stack([crop(picture) for picture in decode(jpegs)])).to(getattr(torch, DTYPE))

    def read():
        return [read_file(str(files[index])) for index in rng.integers(len(files), size=size)]

    def feed():
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(read)
            while True:
                jpegs, coming = coming.result(), reader.submit(read)
                yield jpegs

    decoder = "nvJPEG" if bench.is_gpu else "libjpeg"
    for name, work in ((f"torchvision, {decoder}", finish), (f"torchvision, {decoder}, only decoding", decode)):
        cells = bench.ms_and_mb(partial(work, read()))
        yield [name, "eager", size, "-", *cells, bench.examples_a_second(feed, work, size)]


def heading(bench):
    if not bench.is_gpu:
        return "NO GPU: a small run on the CPU, which checks this script. Its figures say nothing about a GPU."
    fused = "supported" if fused_check.is_supported(bench.device) else "not supported"
    return f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}. The fused kernels are {fused} here."


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jpegs", nargs="?", type=Path, help="a folder of JPEGs, in place of made-up ones")
    recipes = sorted({case.recipe for case in CASES.values()})
    parser.add_argument("--recipe", action="append", choices=recipes, metavar="NAME", help="only this; may be repeated")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes longest")
    arguments = parser.parse_args(argv)
    bench = Bench(torch.device("cuda" if torch.cuda.is_available() else "cpu"), not arguments.no_compile)
    recipes = arguments.recipe or recipes
    with scratch() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the epochs outnumber the stored views")
        if arguments.jpegs:
            files = jpegs_in(arguments.jpegs, bench.pictures)
        else:
            files = made_up_jpegs(folder / "jpegs", bench.pictures)
        print(heading(bench), f"{machine()}, torch {torch.__version__}.", sep="\n")
        print(f"Values are checked in float32, and timed in {DTYPE}.")
        print("The files are in the page cache, and a case of `finish` has few rows.\n")
        if "image" in recipes:
            kind = f"{len(files)} {'' if arguments.jpegs else 'made-up '}JPEGs, as training crops"
            table([kind, *COLUMNS], picture_lines(bench, folder / "pictures", files))
        names = [name for name, case in CASES.items() if case.recipe in recipes]
        table(["`finish`", *COLUMNS], recipe_lines(bench, folder / "recipes", names))
    if fused_check._failed:
        bench.failures.append("a fused kernel failed its check, so the figures are those of torch's own operators")
    if bench.failures:
        sys.exit("\n".join(bench.failures))


if __name__ == "__main__":
    main()
