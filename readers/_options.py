"""Checks a Loader's options, and makes the order that they ask for."""

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

from shardkit._errors import UsageError
from shardkit.readers._dataset import Dataset
from shardkit.readers._gather import padded_widths
from shardkit.readers._order import Epochs, Order, OrderOptions, Shape

if TYPE_CHECKING:
    from shardkit.readers._mixing import Mix

MAX_STEP = 2**40  # with the largest batch, positions still fit in int64
_MAX_BATCH = 2**22


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise UsageError(f"{name} is {value!r}; give a whole number from {low} to {high}")
    return int(value)


def optional_count(name: str, value: Any, high: int = _MAX_BATCH) -> int | None:
    return None if value is None else whole_number(name, value, 1, high)


def resolved(options: OrderOptions, datasets: Sequence[Dataset], mix: "Mix | None") -> OrderOptions:
    """Refuse options that do not combine, and fill in those that depend on the data."""
    if mix and mix._per == "batch":  # that is done for each dataset
        return options
    first, schema = datasets[0], datasets[0]._manifest.schema
    has_own_views = "view" in schema.levels and not schema.seed
    if options.window_position is not None and has_own_views and first.split == "train" and not first._followed:
        raise UsageError(
            f"augment=False switches off fresh draws, but the draws of {first._files.where} are stored as "
            "views. Leave it out; to evaluate without augmentation, build a dataset with those settings off"
        )
    bucketed = options.tokens_per_batch or options.buckets or options.aspect_buckets is not None
    if options.batch_size and options.tokens_per_batch:
        raise UsageError("give batch_size or tokens_per_batch, not both")
    if not bucketed and (options.batch_multiple or options.bucket_weights is not None):
        raise UsageError("batch_multiple and bucket_weights need tokens_per_batch or buckets")
    if options.shuffle != "windowed" and (options.lanes or options.window):
        raise UsageError("lanes and window need shuffle='windowed'")
    if isinstance(options.shuffle, bool):
        return options
    from shardkit.readers._shuffles import resolved_shuffle

    return resolved_shuffle(options, datasets, bool(bucketed))


def order_of(datasets: Sequence[Dataset], options: OrderOptions, mix: "Mix | None") -> Order:
    if mix and mix._per == "batch":
        from shardkit.readers._turns import TurnOrder

        return TurnOrder(datasets, options, mix, lambda one, own: order_of([one], resolved(own, [one], None), None))
    if options.batch_sizes is not None:
        raise UsageError("batch_size is a list, which only a mix with per='batch' takes; give one number")
    if options.pack:
        from shardkit.readers._packing import PackOrder

        return PackOrder(datasets, options, mix)
    if options.aspect_buckets is not None:
        from shardkit.readers._aspects import aspect_order

        return aspect_order(datasets, options, mix)
    if options.tokens_per_batch or options.buckets:
        from shardkit.readers._buckets import length_order

        return length_order(datasets, options, mix)
    if (size := options.batch_size) is None:
        raise UsageError("a Loader needs batch_size, or tokens_per_batch for rows of varying length")
    kind: type[Epochs] = Epochs
    if isinstance(options.shuffle, str):
        from shardkit.readers._shuffles import epochs_of

        kind = epochs_of(options.shuffle)
    streams = [kind(dataset, options, (number, 0), len(dataset)) for number, dataset in enumerate(datasets)]
    stream = mix._combine(options, streams, lambda step: step * size) if mix else streams[0]
    return Order([stream], [Shape(size, padded_widths([m for d in datasets for m in d._width_manifests]))], options)
