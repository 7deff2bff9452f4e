"""What a worker of `shardkit add --model` does: run the user's class over one shard, and store what it returns."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shardkit._changes.adding import schema_of, write_part
from shardkit._changes.examples import Examples, as_numpy
from shardkit._changes.weights import Weights, is_module
from shardkit._errors import MachineError, ShardkitError, raise_if_machine_fault
from shardkit._failures import FailedError, describe_error, is_out_of_memory
from shardkit._format.entries import ShardEntry
from shardkit._format.fields import Array
from shardkit._format.schema_json import schema_json
from shardkit._ops import on_torch
from shardkit._table.columns import Columns
from shardkit._table.parquet import to_arrow
from shardkit._terminal import counted
from shardkit.builders._features.models import device, inference
from shardkit.builders._registry import import_named
from shardkit.readers._compiling import compiled_on
from shardkit.readers._feed import narrowed

Finished = dict[str, Any]  # of one shard, as JSON: the listing and table that were written, and what they hold


@dataclass
class ModelRun:
    """spec: the class, as "module:Class". options: its keywords. key: stands for both, and for its code."""

    examples: Examples
    spec: str
    options: dict[str, Any]
    batch_size: int
    key: str

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def _started(self) -> tuple[Any, Weights]:
        """A worker keeps its ModelRun from shard to shard, and so makes its model and its digest once."""
        kind: Any = import_named(self.spec, "the model")
        with self._blamed("starting"):
            model = kind(**self.options)
            weights = Weights(model, self.options)
            return model.to(device()).eval() if is_module(model) else model, weights

    @cached_property
    def _weights(self) -> str:
        """Ask only once the model has been called, since a class may load its weights then."""
        return self._started[1].digest()

    @cached_property
    def _finish_on_device(self) -> Callable[..., dict[str, Any]]:
        self.examples.finisher  # noqa: B018  (it imports and looks up, which torch.compile cannot trace)
        return compiled_on(device(), self.examples.finished)

    def weights(self, task: tuple[ShardEntry, Collection[str]]) -> str:
        """The task has a shard, and earlier digests. Unless the model has one of those, it is tried on a batch."""
        entry, earlier = task
        if (digest := self._started[1].digest()) in earlier:
            return digest
        rows = np.flatnonzero(entry.counts > 0)[: self.batch_size]
        self._outputs(next(self._batches(entry, rows, np.arange(len(rows)))), "working on the first rows")
        return self._weights

    def _batches(self, entry: ShardEntry, rows: Array, numbers: Array) -> Iterator[dict[str, Any]]:
        batches = self.examples.stored(entry, rows, numbers, np.zeros_like(rows), self.batch_size, own_rows=True)
        for start, stored in zip(range(0, len(rows), self.batch_size), batches, strict=True):
            own = numbers[start : start + self.batch_size]
            yield stored | {"row": own, "view": np.zeros(len(own), np.int32), "valid": np.ones(len(own), bool)}

    def on_shard(self, shard: tuple[ShardEntry, int]) -> Finished:
        """`shard` has the entry, and the number of its first row."""
        (entry, first), storage = shard, self.examples.storage
        storage.check_is_shared()
        counts = np.maximum(entry.counts, 0)
        rows = np.flatnonzero(counts)
        numbers, values, start = first + (np.cumsum(counts) - counts)[rows], dict[str, Array](), 0
        for stored in self._batches(entry, rows, numbers):
            some = slice(start, start := start + self.batch_size)
            outputs = self._outputs(stored, f"working on rows {numbers[some][0]} to {numbers[some][-1]}")
            values = values or {name: np.zeros((entry.rows, *a.shape[1:]), a.dtype) for name, a in outputs.items()}
            if _forms(outputs) != _forms(values):
                raise FailedError(f"{self.spec} gave {_forms(values)} for one batch, and {_forms(outputs)} for another")
            for name, array in outputs.items():
                values[name][rows[some]] = array
        arrays = {name: array for name, array in values.items() if array.dtype != object}
        listed = {name: _listed(a, counts) for name, a in values.items() if a.ndim == 1 and a.dtype.kind != "c"}
        listing, table, _ = write_part(
            storage, entry, self.key + self._weights, self.examples.manifest.version, arrays, Columns(listed)
        )
        schema = schema_of(arrays)
        odd = {name: int((~np.isfinite(a[rows].reshape(len(rows), -1))).any(1).sum()) for name, a in arrays.items()}
        return {
            "listing": listing,
            "table": table,
            "schema": schema and schema_json(schema),
            "names": list(values),
            "forms": _forms(values),
            "not_finite": odd,
            "weights": self._weights,
        }

    def _outputs(self, stored: dict[str, Any], doing: str) -> dict[str, Array]:
        model, size = self._started[0], len(stored["row"])
        with self._blamed(doing), inference() if "torch" in sys.modules else nullcontext():
            finish: Callable[..., dict[str, Any]] = self.examples.finished
            if is_module(model):
                stored = {key: _sent(key, value) for key, value in stored.items()}
                if size == self.batch_size:  # each shard's last batch has another size, to be compiled anew
                    finish = self._finish_on_device
            given = model(finish(stored))
            if not (isinstance(given, Mapping) and given and all(isinstance(name, str) for name in given)):
                raise FailedError(f"{self.spec} gave {type(given).__name__}; it must return a dict of arrays by name")
            outputs = {name: as_numpy(value) for name, value in given.items()}
        for name, array in outputs.items():
            if array.shape[:1] != (size,) or not array.size:
                raise FailedError(
                    f"{self.spec} gave {name} the shape {array.shape}; "
                    f"its first axis must be the {counted(size, 'row')}"
                )
            if array.dtype.kind in "UO" and not (array.ndim == 1 and all(isinstance(each, str) for each in array)):
                raise FailedError(
                    f"{self.spec} gave {name} values other than an array of numbers, or a text for each row"
                )
        return {name: array.astype(object) if array.dtype.kind == "U" else array for name, array in outputs.items()}

    @contextmanager
    def _blamed(self, doing: str) -> Iterator[None]:
        try:
            yield
        except ShardkitError:
            raise
        except Exception as error:
            raise_if_machine_fault(error, f"a file while {doing}")
            if is_out_of_memory(error):
                raise MachineError(
                    f"{self.spec} ran out of memory while {doing}. Lower --batch-size or --workers"
                ) from None
            raise FailedError(f"{self.spec} failed while {doing}: {describe_error(error)}") from error


def _sent(key: str, array: Array) -> Any:
    if array.dtype == np.float64:
        array = narrowed(key, array, np.dtype(np.float32), "a module's", "Leave it out with --fields")
    return on_torch.from_numpy(array).to(device())


def _forms(arrays: Mapping[str, Array]) -> str:
    return ", ".join(
        f"{name} {'text' if a.dtype == object else a.dtype}{list(a.shape[1:])}" for name, a in arrays.items()
    )


def _listed(values: Array, counts: Array) -> Any:
    """A column of the table, which has no value for a row that is not served."""
    if values.dtype == object:
        return [value if count else None for value, count in zip(values.tolist(), counts.tolist(), strict=True)]
    return to_arrow(values, counts > 0)
