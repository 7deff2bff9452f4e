"""The bytes that `finish` of `image` and `video` moves on the fused path. This is a count, and not a timing.

Triton's interpreter runs the kernels on the CPU, which takes some seconds a picture. Every value that a kernel loads or
stores counts, each time, even from a constant that a GPU would keep in its cache. Values that a mask leaves out do not.
Each of torch's operators in `finish` counts its inputs and outputs once, as it runs without torch.compile.
"""

import argparse
import os
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import shardkit
from benchmarks.common import scratch, shared_folder, table
from shardkit._encodings import fused_check, torch_operator
from shardkit.builders import build
from shardkit.readers.torch import batches

# What the kernels read and write, by the names of their arguments.
KINDS = {
    "Output": ("out",),
    "Pictures": ("x", "boxes", "flips"),
    "Constants": ("books", "bases", "lengths"),
    "Starts of blocks": ("starts",),
    "Operators of torch": ("torch",),
}


def use_interpreter():
    """From now on, tensors on the CPU take the fused path. Call it before anything imports Triton."""
    os.environ["TRITON_INTERPRET"] = "1"
    fused_check.is_supported = lambda device: device.type == "cpu"


class _Counter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.moved, self.spans = Counter(), {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.name().startswith("shardkit::fused"):
            with self:  # so that a copy around a kernel would count
                return getattr(torch_operator, operator.name().replace("shardkit::", "_"))(*args)
        result = operator(*args, **kwargs or {})
        if not (self.spans or operator.is_view or "empty" in operator.name()):
            tensors = (each for each in tree_leaves([args, kwargs, result]) if isinstance(each, torch.Tensor))
            self.moved["torch"] += sum(min(each.nbytes, len(_span(each))) for each in tensors)  # less if broadcast
        return result

    def access(self, pointers, mask):
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape)]
        if addresses.size:
            least, most = int(addresses.min()), int(addresses.max())
            names = [name for name, span in self.spans.items() if least in span and most in span]
            if not names:
                raise IndexError("a kernel reaches outside its arguments")
            self.moved[names[0]] += addresses.size * pointers.get_element_ty().primitive_bitwidth // 8


def _span(tensor):
    last = sum((side - 1) * stride for side, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize)


@contextmanager
def counting():
    """Gives the bytes moved, by the name of a kernel's argument or "torch". An access out of bounds is an error."""
    from triton.runtime.interpreter import interpreter_builder as builder

    from shardkit._encodings import dense_fused

    counter = _Counter()
    launch, load, store = dense_fused._launch, builder.create_masked_load, builder.create_masked_store

    def counted_launch(kernel, programs, **arguments):
        spans = {name: _span(value) for name, value in arguments.items() if isinstance(value, torch.Tensor)}
        with mock.patch.object(counter, "spans", spans):
            launch(kernel, programs, **arguments)

    def counted_load(pointers, mask, *more):
        counter.access(pointers, mask)
        return load(pointers, mask, *more)

    def counted_store(pointers, values, mask, *more):
        counter.access(pointers, mask)
        return store(pointers, values, mask, *more)

    with (
        mock.patch.object(dense_fused, "_launch", counted_launch),
        mock.patch.multiple(builder, create_masked_load=counted_load, create_masked_store=counted_store),
        counter,
    ):
        yield counter.moved


def line(ds, stored, dtype):
    """The bytes of each kind, and of all, over those of the pixels that `finish` returns."""
    with mock.patch("shardkit._encodings.dense_fused._launch"), mock.patch.object(fused_check, "passes"):
        ds.finish(stored, dtype)  # which makes the constants
    with mock.patch.object(fused_check, "passes"), counting() as moved:  # the first use's check is no part of a step
        pixels = ds.finish(stored, dtype)["pixel_values"]
    shares = [sum(moved[name] for name in names) / pixels.nbytes for names in KINDS.values()]
    return [f"{share:.2f}" for share in (moved.total() / pixels.nbytes, *shares)]


def spread(files, count):
    return [files[(2 * index + 1) * len(files) // (2 * count)] for index in range(count)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path, help="a folder of JPEGs; by default those of the test data")
    parser.add_argument("--count", type=int, default=8, help="how many of them, evenly spaced by name")
    parser.add_argument("--video", type=Path, help="by default one of the test data")
    parser.add_argument("--only", choices=["image", "video"])
    arguments = parser.parse_args()
    use_interpreter()
    lines = []
    with scratch() as folder:
        for recipe in [arguments.only] if arguments.only else ["image", "video"]:
            settings = {"target": "nothing"}
            if recipe == "image":
                files = (arguments.pictures or shared_folder() / "corpus/images").iterdir()
                inputs = spread(sorted(f for f in files if f.suffix.lower() in (".jpg", ".jpeg")), arguments.count)
            else:  # Frames are decoded one by one, so short clips give the same ratio, and more boxes.
                inputs = [arguments.video or shared_folder() / "corpus/video/tears_of_steel_battle.webm"]
                settings |= {"frames": 2, "row_seconds": 2}
            build(inputs, folder / recipe, recipe=recipe, settings=settings, workers=0)
            ds = shardkit.open(folder / recipe)
            for crops, augment in (("training", True), ("evaluation", False)):
                size = min(len(ds), arguments.count if recipe == "image" else 3)
                stored = next(batches(shardkit.Loader(ds, size, augment=augment, prefetch=0)))
                lines += [
                    [f"`{recipe}`, {crops}", dtype, *line(ds, stored, dtype)] for dtype in ("float32", "bfloat16")
                ]
    print("Bytes moved, over the output's. Counted in Triton's interpreter: these are not timings.\n")
    table(["Crops", "Type", "All", *KINDS], lines)


if __name__ == "__main__":
    main()
