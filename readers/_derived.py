"""What is made from an opened dataset: one with some of its rows or fields, or its pickle."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from shardkit._errors import EndedError, ShardkitError
from shardkit._format.fields import Array
from shardkit._format.provenance import shows_other_rows
from shardkit.readers._row_maps import refuse_leaving_out, selected_rows

if TYPE_CHECKING:
    from shardkit.readers._dataset import Dataset


def _copy(dataset: "Dataset") -> "Dataset":
    other, stale = object.__new__(type(dataset)), ("_selection_key", "_stores", "_finisher", "_neutral_views")
    vars(other).update({key: value for key, value in vars(dataset).items() if key not in stale})
    return other


def with_rows(dataset: "Dataset", stored: Array) -> "Dataset":
    other = _copy(dataset)
    other._use_rows(stored)
    other._use_fields(dataset._fields, dataset._left_out)
    return other


def without(dataset: "Dataset", added: Sequence[str]) -> "Dataset":
    """A copy whose batches leave out these added fields."""
    other = _copy(dataset)
    other._use_fields(dataset._fields, [*dataset._left_out, *added])
    return other


def selection(dataset: "Dataset", rows: Any, keep_views: bool) -> "Dataset":
    size, stored = len(dataset), dataset._row_map.stored
    listed = selected_rows(rows, size, stored, sum(dataset._manifest.shards["rows"]))
    if shows_other_rows(dataset._source._manifest) and not keep_views:
        refuse_leaving_out(dataset._files.where, listed, size, stored)
    return with_rows(dataset, listed)


def check_is_readable(dataset: "Dataset", option: str, what: str) -> None:
    """For an order that reads something of every row, as the state's version had it."""
    try:
        if dataset._source is not dataset:
            dataset._storage.manifest(dataset.version)
    except EndedError:
        raise ShardkitError(
            f"the order of {option} follows from the rows' {what}, and rows of {dataset._storage.where} have "
            "been purged since this state. Pass the state's step as start_step, and load no state"
        ) from None


def reduced(dataset: "Dataset") -> tuple[Any, ...]:
    place = dataset._files, dataset._opener, dataset.split, dataset.version
    arguments = *place, dataset._custom_finish, dataset._fields, dataset._selected
    return _unpickle, (type(dataset), arguments, dataset._identity, dataset._left_out)


def _unpickle(
    kind: Callable[..., "Dataset"], arguments: tuple[Any, ...], identity: str, left_out: Sequence[str]
) -> "Dataset":
    dataset = kind(*arguments)
    if identity != dataset._identity:
        where, found = dataset._files.where, dataset._identity
        raise ShardkitError(f"{where} now holds dataset {found}, but {identity} was pickled; open it anew")
    return without(dataset, left_out) if left_out else dataset
