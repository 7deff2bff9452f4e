"""Buckets, of which each has one shape and its own epochs. Those of rows of similar length are merged length bins."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.fields import Array
from shardkit._terminal import counted
from shardkit.readers._dataset import Dataset
from shardkit.readers._gather import padded_widths
from shardkit.readers._lengths import row_finder, shard_counts
from shardkit.readers._mixing import Mix, checked_weights
from shardkit.readers._order import Epochs, Order, OrderOptions, Shape, Stream
from shardkit.readers._weights import WeightedSchedule, whole_numbers

DEFAULT_BUCKETS = 8


class BucketOrder(Order):
    """Chooses a bucket for each step, so that all go through their epochs at one pace unless weights are given."""

    def __init__(
        self, by_dataset: Sequence[Sequence[Epochs]], shapes: Sequence[Shape], options: OrderOptions, mix: Mix | None
    ) -> None:
        by_bucket = list(zip(*by_dataset, strict=True))

        # In each phase, the share of all examples that each bucket takes from each dataset.
        sizes = [sum(stream.size for stream in streams) for streams in by_dataset]
        phases = (mix and mix._phases) or [(0, sizes)]
        shares = [
            [
                [Fraction(w * s.size, n) for w, s, n in zip(weights, streams, sizes, strict=True)]
                for streams in by_bucket
            ]
            for _, weights in phases
        ]
        boosts = _boosts(options, len(shapes))
        rates = [
            whole_numbers(
                [
                    sum(share) * boost / shape.batch_size
                    for share, boost, shape in zip(phase, boosts, shapes, strict=True)
                ]
            )
            for phase in shares
        ]
        if not all(map(any, rates)):
            raise UsageError("bucket_weights leave no rows to draw at some step; give more buckets a weight")
        self._schedule = WeightedSchedule([(step, rate) for (step, _), rate in zip(phases, rates, strict=True)])

        streams: list[Stream] = [streams[0] for streams in by_bucket]
        if mix:
            for bucket, shape in enumerate(shapes):
                own = [(step, whole_numbers(phase[bucket])) for (step, _), phase in zip(phases, shares, strict=True)]
                batches = self._schedule.before_phases(bucket)
                positions = {step: count * shape.batch_size for (step, _), count in zip(phases, batches, strict=True)}
                streams[bucket] = mix._combine(
                    options, by_bucket[bucket], positions.__getitem__, own if mix._phases else None
                )
        super().__init__(streams, shapes, options)
        if options.epochs:
            self._schedule = WeightedSchedule([(0, self._batches)])

    def locate(self, steps: Array) -> tuple[Array, Array]:
        return self._schedule.at(steps)


def length_order(datasets: Sequence[Dataset], options: OrderOptions, mix: Mix | None) -> BucketOrder:
    field = datasets[0]._manifest.schema.sort_field
    if field is None:
        raise UsageError(f"{datasets[0]._storage.where} has no ragged row field to bucket by; use batch_size alone")
    edges = _edges(np.sum([_bin_counts(dataset) for dataset in datasets], 0), options.buckets or DEFAULT_BUCKETS)
    shapes = [_shape(datasets, options, field.name, range(*pair)) for pair in pairwise(edges)]
    by_dataset = [_streams(dataset, number, edges, options) for number, dataset in enumerate(datasets)]
    return BucketOrder(by_dataset, shapes, options, mix)


def _bin_counts(dataset: Dataset) -> Array:
    return np.asarray(sum(shard_counts(dataset)))


def _edges(counts: Array, buckets: int) -> list[int]:
    """The bins at which buckets start, and one past the last. There are as many as asked, if that many bins are in
    use, and each takes the nearest it can to an equal share of the rows that are left."""
    used = np.flatnonzero(counts)
    ends = np.cumsum(counts[used])
    edges, taken, start = [0], 0, 0
    for left in range(min(buckets, len(used)), 0, -1):
        candidates = ends[start : len(used) - left + 1]
        start += int(np.abs(candidates - taken - (ends[-1] - taken) / left).argmin()) + 1
        taken = ends[start - 1]
        edges.append(int(used[start - 1]) + 1)
    return edges


def _shape(datasets: Sequence[Dataset], options: OrderOptions, field: str, bins: range) -> Shape:
    """A correction may have made a row longer since a run began. That widens its bucket, and keeps the order."""
    size = _batch_size(options, padded_widths([dataset._manifest for dataset in datasets], bins)[field])
    return Shape(size, padded_widths([m for dataset in datasets for m in dataset._width_manifests], bins))


def _batch_size(options: OrderOptions, width: int) -> int:
    multiple = options.batch_multiple or 1
    if options.tokens_per_batch is None:
        if options.batch_size is None or options.batch_size % multiple:
            raise UsageError("buckets need tokens_per_batch, or a batch_size that is a multiple of batch_multiple")
        return options.batch_size
    if options.tokens_per_batch < width * multiple:
        raise UsageError(
            f"tokens_per_batch is {options.tokens_per_batch}, too few for {counted(multiple, 'row')} (batch_multiple) "
            f"padded to {width}; raise it, or build with a lower length limit"
        )
    return options.tokens_per_batch // width // multiple * multiple


def _boosts(options: OrderOptions, buckets: int) -> list[int]:
    if options.bucket_weights is None:
        return [1] * buckets
    if options.epochs:
        raise UsageError("weighted buckets have no common epoch: leave out epochs, or leave out bucket_weights")
    return whole_numbers(checked_weights(options.bucket_weights, buckets, "bucket"))


def _streams(dataset: Dataset, number: int, edges: list[int], options: OrderOptions) -> list[Epochs]:
    """A stream for each bucket. Shards are sorted by length, so a bucket is one run of rows in each."""
    counts = np.array([np.add.reduceat(own, edges[:-1]) for own in shard_counts(dataset)])
    first_rows = dataset._starts[:-1, None] + np.cumsum(counts, axis=1) - counts

    def stream(bucket: int) -> Epochs:
        to_row = row_finder(dataset, first_rows[:, bucket], counts[:, bucket])
        return Epochs(dataset, options, (number, bucket), int(counts[:, bucket].sum()), to_row)

    return [stream(bucket) for bucket in range(len(edges) - 1)]
