"""Columns that are passed on to the batch. All the clips decide each one's type."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from shardkit import ShardkitError, UsageError
from shardkit.builders import Field, Input, InputError, Job, all_inputs
from shardkit.builders._recipes._clips import Clip
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.tts.joining import Join
from shardkit.builders._recipes.tts.settings import STYLE

EXACT_IN_FLOAT64 = 2**53


class _Seen:
    """What the cells of one column have held."""

    def __init__(self) -> None:
        self.is_there = False
        self.kinds = set[str]()
        self.shapes = Counter[tuple[int | None, ...]]()
        self.other: InputError | None = None  # about the first cell that holds no numbers

    def add(self, clip: Clip, name: str) -> None:
        self.is_there |= name in clip.columns
        if not clip.has(name):
            return
        try:
            value = clip.numbers(name)
        except InputError as error:
            self.other = self.other or error
        else:
            self.kinds.update(value.dtype.kind if value.size else "")
            self.shapes[(None, *value.shape[1:]) if value.ndim else ()] += bool(value.size)

    def layout(self, name: str, job: Job) -> dict[str, Any] | None:
        """One name among single numbers makes them all names. Among arrays, it is a fault of its clip."""
        shape = max(self.shapes, key=self.shapes.__getitem__, default=())
        if self.other and not shape:
            if self.shapes:
                job.warn(f"{name} is kept as text, and is in no batch, because of {self.other}")
            return None
        dtype = "bool" if self.kinds == {"b"} else "float32" if "f" in self.kinds or not self.kinds else "int32"
        return {"dtype": dtype, "shape": list(shape)}


def infer(names: Sequence[str], inputs: Iterable[Input], join: Join, job: Job) -> dict[str, dict[str, Any] | None]:
    """The dtype and shape of each column of numbers, and None for any other. It is empty if there is no clip."""
    columns = defaultdict[str, _Seen](_Seen)
    for clip in join.readable_clips(all_inputs(inputs), names) if names else ():
        for name in names:
            columns[name].add(clip, name)
    if lacking := [name for name, seen in columns.items() if not seen.is_there]:
        known = ", ".join(next(join.readable_clips(all_inputs(inputs))).columns) or "none"
        raise UsageError(f"the inputs have no column {lacking[0]!r} to pass on; their columns are: {known:.300}")
    return {name: seen.layout(name, job) for name, seen in columns.items()}


def value(clip: Clip, name: str, field: Field) -> Array:
    if name == STYLE:
        given = np.nan_to_num(clip.numbers(name)) if clip.has(name) else np.zeros(())
    elif clip.has(name):
        given = clip.numbers(name)
    else:
        clip.fail(f"no {name}")
    if _loses_whole_number(given, field):
        clip.fail(f"{name} too large to store exactly", f"{field.dtype} cannot hold {given!r:.60}; give it as text")
    try:
        return field.conform(given)
    except ShardkitError:
        clip.fail(f"{name} of another type than the other clips'", f"{given!r:.60} is not {field.dtype} {field.shape}")


def _loses_whole_number(given: Array, field: Field) -> bool:
    """Floats count too, since a data frame turns a column of ids into floats when one is missing."""
    whole = given[(np.abs(given) <= EXACT_IN_FLOAT64) & (given == np.rint(given))] if given.dtype.kind == "f" else given
    with np.errstate(all="ignore"):
        return field.dtype != bool and whole.astype(field.dtype).ravel().tolist() != whole.ravel().tolist()
