"""Buckets of pictures of similar shape. Each has one output size, which its batches show as the shape of `canvas`."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.fields import Array
from shardkit.readers._buckets import BucketOrder
from shardkit.readers._dataset import Dataset
from shardkit.readers._derived import check_is_readable
from shardkit.readers._gather import Buffers, Layout, Places, gather, padded_widths
from shardkit.readers._mixing import Mix
from shardkit.readers._order import Epochs, OrderOptions, Shape

MAX_BUCKETS, MAX_SIDE = 1024, 8192
_ASPECT: Layout = {"aspect": ((), np.dtype("float32"))}


def aspect_order(datasets: Sequence[Dataset], options: OrderOptions, mix: Mix | None) -> BucketOrder:
    sizes = _checked_sizes(options.aspect_buckets)
    if not options.batch_size or options.buckets or options.batch_multiple:
        raise UsageError("aspect_buckets need batch_size, and combine with neither tokens_per_batch nor buckets")
    by_dataset = []
    for number, dataset in enumerate(datasets):
        chosen = _nearest(sizes, _aspects(dataset))
        rows = [
            np.flatnonzero(chosen == bucket).astype(np.min_scalar_type(len(dataset))) for bucket in range(len(sizes))
        ]
        by_dataset.append(
            [Epochs(dataset, options, (number, n), len(own), _look_up(own)) for n, own in enumerate(rows)]
        )
    shape = Shape(options.batch_size, padded_widths([m for dataset in datasets for m in dataset._width_manifests]))
    order = BucketOrder(by_dataset, [shape] * len(sizes), options, mix)
    order.canvases = sizes
    return order


def _look_up(rows: Array) -> Callable[[Array], Array]:
    return lambda places: rows[places].astype(np.int64)


def _checked_sizes(given: Any) -> list[tuple[int, int]]:
    def is_size(size: Any) -> bool:
        return isinstance(size, list) and len(size) == 2 and all(type(n) is int and 0 < n <= MAX_SIDE for n in size)

    if not (isinstance(given, list) and 0 < len(given) <= MAX_BUCKETS and all(map(is_size, given))):
        raise UsageError(
            f"aspect_buckets is {given!r:.80}; give 1 to {MAX_BUCKETS} pairs of a height and a width, each up to "
            f"{MAX_SIDE}, such as [(512, 512), (448, 576)]"
        )
    first: dict[Fraction, list[int]] = {}
    for size in given:
        if (other := first.setdefault(Fraction(*size), size)) is not size:
            raise UsageError(f"the aspect_buckets {other} and {size} have one shape, so one would stay empty; drop it")
    return [(height, width) for height, width in given]


def _nearest(sizes: Sequence[tuple[int, int]], aspects: Array) -> Array:
    """For each picture, the bucket that crops the least of it. Roots round alike on every host; logarithms do not."""
    ratios = np.array([width / height for height, width in sizes])
    rising = np.argsort(ratios).astype(np.int16)
    return np.asarray(rising[np.searchsorted(np.sqrt(ratios[rising[1:]] * ratios[rising[:-1]]), aspects)])


def _aspects(dataset: Dataset) -> Array:
    """Of every row, from the small records of the shards. No picture is read."""
    schema, where = dataset._manifest.schema, dataset._storage.where
    if not (schema.seed and _ASPECT.items() <= dataset._layout.items()):
        raise UsageError(f"aspect_buckets are for the recipes image and video, and {where} has no `aspect` and seed")
    check_is_readable(dataset, "aspect_buckets", "shapes")
    aspects, opened = np.empty(len(dataset), np.float32), dataset._opener(dataset._manifest, True, frozenset(_ASPECT))
    try:
        for start, stop in pairwise(dataset._starts):
            rows = dataset._row_map.in_stored_order(np.arange(start, stop))
            zeros = np.zeros_like(rows)
            places = Places(*dataset._locate_stored(dataset._row_map.stored(rows)), zeros, zeros)
            aspects[rows] = gather([opened], places, Buffers().batch(_ASPECT, len(rows)))["aspect"]
    finally:
        opened.close()
    return aspects
