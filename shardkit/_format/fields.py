"""What a dataset declares about its values."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shardkit._errors import ShardkitError

Array = NDArray[Any]
Per = Literal["row", "view", "basis"]

RESERVED_KEYS = ("row", "view", "valid", "dataset")
_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # only now, as loading it can take over a second

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(name)


@dataclass(frozen=True, init=False)
class Field:
    """Declares one named array that a dataset stores for every row, or for every view of a row.

    Args:
        name: its key in a batch.
        dtype: a NumPy type for numbers or bools, or "bfloat16".
        shape: of one value. `None` as the first axis makes the field ragged, which means of varying length. Batches
            then hold it padded with zeros, and its true lengths as `<name>/length`. Each shard sorts its rows by the
            length of the first such row field that is not a picture.
        per: "row" stores one value for each row. "view" stores one for each view, which is one random draw of the row,
            such as its masks. "basis" stores one for each row, compressed and never in a batch, to draw views from.
        max_length: the longest that a ragged value may be.
        encoding: a label that says how your values are already encoded, such as "block". It encodes nothing itself.
        via: makes batches show another row's value of this row field, such as a negative image. It names a view field
            that holds one integer: the index of that row within the shard.
        shared: store equal values only once in each shard, for a row field of a fixed shape. Batches stay the same,
            and the dataset still mixes with one that does not share, but it has format 2.
        kind: a label that tells `shardkit preview` how to draw the values: "picture", "clip", "spectrogram",
            "waveform", "tokens" or "class". Or a dict with details, such as `{"name": "waveform", "rate_hz": 16000}`.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    per: Per
    max_length: int | None
    encoding: str | None
    via: str | None
    shared: bool = dataclasses.field(default=False, compare=False)
    kind: Mapping[str, Any] | None = dataclasses.field(default=None, compare=False, repr=False)

    def __init__(
        self,
        name: str,
        dtype: DTypeLike,
        shape: Iterable[int | None] = (),
        *,
        per: Per = "row",
        max_length: int | None = None,
        encoding: str | None = None,
        via: str | None = None,
        shared: bool = False,
        kind: str | Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name or name in RESERVED_KEYS:
            raise ShardkitError(f"{name!r} cannot name a field: use text other than {', '.join(RESERVED_KEYS)}")
        try:
            known = (numpy_dtype(dtype) if isinstance(dtype, str) else np.dtype(dtype)).name
        except (TypeError, ValueError, SyntaxError):
            known = ""
        if known not in _DTYPES:
            raise ShardkitError(f"field {name!r} has type {dtype}; use one of {', '.join(_DTYPES)}")
        given = tuple(shape) if isinstance(shape, Iterable) else (0,)
        fixed = given[1:] if given[:1] == (None,) else given
        if not all(isinstance(n, int | np.integer) and n > 0 for n in fixed):
            raise ShardkitError(f"field {name!r} has shape {shape}; give positive sizes, or None for the first axis")
        if per not in ("row", "view", "basis"):
            raise ShardkitError(f"field {name!r} has per={per!r}; use 'row', 'view' or 'basis'")
        if max_length is not None and (len(fixed) == len(given) or max_length < 1):
            raise ShardkitError(f"field {name!r}: max_length must be positive, on a shape that starts with None")
        if shared and (per != "row" or len(fixed) < len(given)):
            raise ShardkitError(f"field {name!r}: shared needs a row field of a fixed shape")
        if kind is not None:
            from shardkit._format.kinds import parse_kind

            kind = parse_kind(kind, f"field {name!r}").to_json()
        self.__dict__.update(
            name=name,
            dtype=numpy_dtype(known),
            shape=tuple(None if n is None else int(n) for n in given),
            per=per,
            max_length=None if max_length is None else int(max_length),
            encoding=encoding,
            via=via,
            shared=bool(shared),
            kind=kind,
        )

    @cached_property
    def ragged(self) -> bool:
        """Whether values vary in length, which `None` as the first axis declares."""
        return self.shape[:1] == (None,)

    @cached_property
    def is_own_size_picture(self) -> bool:
        """Whether each value is one dense picture of any size, as the shape `(None,)` with that encoding declares."""
        return self.encoding == "dense" and self.shape == (None,)

    @cached_property
    def item_shape(self) -> tuple[int, ...]:
        """The shape without its ragged axis."""
        return tuple(n for n in self.shape if n is not None)

    @cached_property
    def item_bytes(self) -> int:
        """The bytes of one value or, if the field is ragged, of one item along its first axis."""
        return prod(self.item_shape) * self.dtype.itemsize

    def conform(self, value: object) -> Array:
        """The value as it would be stored. Raises a ShardkitError if its shape or its numbers do not fit.

        Args:
            value: an array, a number or nested lists.

        Example:
            >>> Field("ids", "uint8", (None,)).conform([1, 2])
            array([1, 2], dtype=uint8)
        """
        from shardkit._format.conforming import conform

        return conform(self, value)


@dataclass(frozen=True)
class Seed:
    """Declares a batch key with a random int32 for each example, from which `finish` draws fresh crops and masks.

    List it among the fields, and pass it to `ops.uniform` or `ops.integers` in `finish`. It is not stored. In training
    it is at least 0, and follows from the loader's seed, the epoch and the row. For evaluation, which means
    `Loader(augment=False)` and `dataset[row]`, it is negative and the same in every epoch.

    Args:
        name: its key in a batch.
    """

    name: str = "seed"


@dataclass(frozen=True)
class Window:
    """Declares a batch key with a slice of a long ragged field, such as a clip of a video. Only that slice is read.

    List it among the fields. Batches then hold the window and `<source>/length`, and never the whole source.

    Args:
        name: its key in a batch.
        source: the name of a ragged row field.
        start: the name of a view field that holds where the window starts, or several starts. Or the name of the
            `Seed`, for a fresh start in each epoch, which batches hold as `<name>/start`. Windows on the seed start
            together if they have the same `length * stride`, and their sources the same length.
        length: how many items the window holds. Those past the source's end are zero.
        stride: 2 takes every second item, 3 every third, and so on.
        segments: with the seed, cut the source into this many equal parts and take a window of each, on a new axis.
    """

    name: str
    source: str
    start: str
    length: int
    stride: int = 1
    segments: int = 1


Declaration = Field | Window | Seed
