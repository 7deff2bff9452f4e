"""What a dataset declares about its values."""

import dataclasses
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shardkit._errors import ShardkitError
from shardkit._format.kinds import Kind, parse_kind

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


def narrowest(low: int, high: int) -> np.dtype[Any]:
    """The smallest integer type that holds low..high, among those that JAX keeps unchanged if any will do."""
    for name in ("uint8", "int8", "uint16", "int16", "int32", "uint32", "int64"):
        if np.iinfo(name).min <= low and high <= np.iinfo(name).max:
            return np.dtype(name)
    raise ShardkitError(f"no integer type holds {low}..{high}")


@dataclass(frozen=True, init=False)
class Field:
    """One named array of every row or view.

    shape: of one value. `None` as the first axis makes the field ragged; batches then hold it padded with zeros,
        beside `<name>/length`. Shards sort their rows by the first ragged row field that batches hold.
    per: "row" is stored once and "view" once for each view. "basis" is stored once, compressed, and left out of
        batches: it is what views are drawn from.
    max_length: the longest ragged value allowed.
    encoding: only a label, which says how your values are already encoded, such as "block". It encodes nothing.
    via: for a row field, a scalar view field that holds a row's index within the shard. Batches hold that row's value.
    shared: for a fixed row field, store equal values once in each shard. Batches stay the same, and the dataset mixes
        with one that does not share, but it has format 2.
    kind: only a label, which tells `shardkit preview` how to draw the values: "picture", "clip", "spectrogram",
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
    kind: Kind | None = dataclasses.field(default=None, compare=False, repr=False)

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
        kind: str | Mapping[str, Any] | Kind | None = None,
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
        self.__dict__.update(
            name=name,
            dtype=numpy_dtype(known),
            shape=tuple(None if n is None else int(n) for n in given),
            per=per,
            max_length=None if max_length is None else int(max_length),
            encoding=encoding,
            via=via,
            shared=bool(shared),
            kind=None if kind is None else parse_kind(kind, f"field {name!r}"),
        )

    @cached_property
    def ragged(self) -> bool:
        return self.shape[:1] == (None,)

    @cached_property
    def item_shape(self) -> tuple[int, ...]:
        """The shape without its ragged axis."""
        return tuple(n for n in self.shape if n is not None)

    @cached_property
    def item_bytes(self) -> int:
        return prod(self.item_shape) * self.dtype.itemsize

    def conform(self, value: object) -> Array:
        """The value as it would be stored. Raises a ShardkitError if its shape or its numbers do not fit.

        Args:
            value: an array, a number or nested lists.

        Example:
            >>> Field("ids", "uint8", (None,)).conform([1, 2])
            array([1, 2], dtype=uint8)
        """
        return conform(self, value)


@dataclass(frozen=True)
class Seed:
    """A batch key that holds an int32 for each example, from which `finish` draws crops and masks. It is not stored.

    In training it is at least 0, and follows from the loader's seed, the epoch and the row. Under
    `Loader(augment=False)` and in `dataset[row]` it is negative, and the same in every epoch. `ops.uniform` and
    `ops.integers` draw from it.
    """

    name: str = "seed"


@dataclass(frozen=True)
class Window:
    """A batch key that holds `length` items of the ragged row field `source`. Only those are read.

    Items past the source's end are zero. Batches hold a source's windows and `<source>/length`, never the whole of it.

    start: the view field that holds one start, or several. Or the name of the `Seed`, for a fresh start in each epoch,
        which batches then hold as `<name>/start`. Such windows start together if they have the same `length * stride`,
        and their sources the same length.
    stride: take every so many items.
    """

    name: str
    source: str
    start: str
    length: int
    stride: int = 1


Declaration = Field | Window | Seed


def conform(field: Field, value: object, lead: tuple[int, ...] = ()) -> Array:
    """Give a value the field's type, refusing another shape or any loss beyond the rounding of floats."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ShardkitError(f"field {field.name!r} is not an array: {error}") from None
    if field.ragged:
        if array.shape == (0,):
            return np.zeros((0, *field.item_shape), field.dtype)
        fits = array.ndim > 0 and array.shape[1:] == field.item_shape
        if fits and field.max_length is not None and len(array) > field.max_length:
            raise ShardkitError(f"field {field.name!r} has length {len(array)}, over its max_length {field.max_length}")
    else:
        fits = array.shape == lead + field.shape
    if not fits:
        raise ShardkitError(f"field {field.name!r} has shape {array.shape}, but {lead + field.shape} was declared")
    if field.dtype.kind in "iu" and not isinstance(value, np.ndarray) and may_be_rounded(array):
        return _exact_integers(field, value)
    return array if array.dtype == field.dtype else _cast(field, array)


def may_be_rounded(array: Array) -> bool:
    """NumPy joins whole numbers of different types as float64, which holds them exactly only below 2**53."""
    return array.dtype == np.float64 and bool((np.abs(array) >= 2**53).any())


def _exact_integers(field: Field, value: object) -> Array:
    numbers = np.asarray(value, object)
    with suppress(OverflowError, ValueError):
        whole = [int(number) for number in numbers.flat]
        if whole == list(numbers.flat):
            return np.array(whole, field.dtype).reshape(numbers.shape)
    raise ShardkitError(f"field {field.name!r} has values that its type {field.dtype} cannot hold")


def _cast(field: Field, array: Array) -> Array:
    if array.dtype.name in _DTYPES and (array.dtype.kind != "c" or field.dtype.kind == "c"):
        with np.errstate(all="ignore"):
            cast = array.astype(field.dtype)
            kept = cast == array if field.dtype.kind in "biu" else np.isfinite(cast) == np.isfinite(array)
        if kept.all():
            return cast
    raise ShardkitError(f"field {field.name!r} has {array.dtype} values that its type {field.dtype} cannot hold")
