"""One `finish` for each built-in recipe: pure array functions from a stored batch to the original model's batch.

Each is `finish(stored, settings, dtype, **options)`, and is given arrays with exactly one leading axis. It is found in
the module that has the recipe's name, or else in `objectives`. A module lists its functions by recipe name in
`FINISHES` and, where a description depends on the view, in `DESCRIBES`. One in `AFTERWARDS` turns such a batch into
shapes that depend on its values, which JAX cannot have. The option `fixed_shapes` leaves it out.
"""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np

from shardkit._entry_points import FINISHES, load_registered
from shardkit._errors import ShardkitError, UsageError
from shardkit._format.fields import RESERVED_KEYS
from shardkit._format.forms import DATA_ERRORS
from shardkit._format.manifest import Manifest
from shardkit._format.provenance import built_in_recipe, registered_recipe
from shardkit._format.sequences import sequences_of
from shardkit._ops import on_jax, on_torch
from shardkit._ops.frameworks import is_jax, is_torch
from shardkit.readers._finishes._host import is_on_host
from shardkit.readers._finishes._packs import flash_lengths, segments
from shardkit.readers._gather import Buffers, Layout, layout_of, padded_widths

Finish = Callable[..., dict[str, Any]]
CustomFinish = Callable[..., Mapping[str, Any]]
_MODULES = {module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")}
# What else a built-in finish gets, if a batch has it.
_FROM_THE_LOADER = ("valid", "canvas", "video", "crop_position", "unaugmented")
_FLOATS = ("float32", "bfloat16", "float16")


def _find(kind: str, recipe: str | None) -> Finish | None:
    if recipe is None:
        return None
    module = importlib.import_module(f"{__name__}.{recipe if recipe in _MODULES else 'objectives'}")
    found: Finish | None = getattr(module, kind, {}).get(recipe)
    return found


def built_in(recipe: str | None) -> Finish | None:
    return _find("FINISHES", recipe)


def describer(recipe: str | None) -> Finish | None:
    return _find("DESCRIBES", recipe)


def _registered(recipe: str) -> Finish:
    finish: Finish | None = load_registered(FINISHES, recipe)
    if not callable(finish):
        raise UsageError(
            f"no installed package registers a finish for the recipe {recipe!r}; "
            "install the package that built the dataset, or pass its finish to shardkit.open(finish=...)"
        )
    return finish


def _recipe_followed(manifest: Manifest, layout: Layout) -> str | None:
    """The built-in recipe whose batches the dataset holds, if any.

    A custom recipe may have any name. With a built-in one's, it follows that recipe only if it also stores what that
    recipe's finish needs, as a subclass does. Finishing a blank example shows whether it does.
    """
    if built_in_recipe(manifest) is not None:
        return built_in_recipe(manifest)
    finish = built_in(manifest.recipe)
    if finish is None:
        return None
    blank = Buffers().batch(layout, 1)
    for array in blank.values():
        array.fill(0)
    for field in manifest.schema.padded:
        blank[f"{field.name}/length"].fill(blank[field.name].shape[1])
    try:
        with np.errstate(all="ignore"):
            finish(blank, manifest.finish, "float32")
    except (*DATA_ERRORS, ShardkitError):
        return None
    return manifest.recipe


def before_tracing(prepare: Callable[[], None]) -> None:
    """If torch.compile is tracing, have it call this function for real, and leave it out of the graph."""
    if on_torch.is_compiling():
        from shardkit._ops.torch_graphs import call_untraced

        call_untraced(_prepared, prepare)


def _prepared(prepare: Callable[[], None]) -> str:
    prepare()
    return ""


def as_tuple(where: str, settings: Mapping[str, Any], batch: Mapping[str, Any]) -> tuple[Any, ...]:
    keys = settings.get("tuple")
    if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
        raise UsageError(f"the recipe of {where} gives dicts, not tuples; use the batch as it is")
    if not all(key in batch for key in keys):
        raise UsageError(f"as_tuple needs the keys {', '.join(keys)}; call finish first")
    return tuple(batch[key] for key in keys)


class Finisher:
    """A dataset's finish. All that imports or looks up is done beforehand, so that torch.compile can trace a call."""

    def __init__(self, where: str, manifest: Manifest, custom: CustomFinish | None, opened: Layout) -> None:
        """opened: the layout of the batches, which may lack some of the recipe's keys, or have added ones."""
        layout = layout_of(manifest.schema, padded_widths([manifest]))
        self.followed = followed = _recipe_followed(manifest, layout)
        self._where, self._recipe, self._settings = where, manifest.recipe, manifest.finish
        self._custom, self._registered, self._built_in = custom, registered_recipe(manifest), built_in(followed)
        self._is_partial = not layout.keys() <= opened.keys()
        self._axes = {key: len(shape) for key, (shape, _) in (opened if self._is_partial else layout).items()}
        self._afterwards, sequences = _find("AFTERWARDS", followed), sequences_of(manifest.schema, followed)
        self._sequences = sequences if sequences and sequences.name in opened else None
        self._leading = self._sequences.name if self._sequences else next(iter(self._axes))  # a pack adds no axis to it
        self._added = [key for key in opened if key not in layout]
        self._encoded = [name for name, field in manifest.schema.fields.items() if field.encoding and name in opened]

    def __call__(self, stored: Mapping[str, Any], dtype: Any, options: Mapping[str, Any]) -> dict[str, Any]:
        """The finish's batch, and what a model needs to keep the rows of a pack apart."""
        own = ("cu_seq_lens", "fixed_shapes") if self._afterwards else ("cu_seq_lens",)
        batch = self._finished(stored, dtype, {key: options[key] for key in options if key not in own})
        most, first = None, next(iter(stored.values()), None)
        if self._sequences and self._sequences.length_key in stored and self._leading in stored:
            lengths, lead = stored[self._sequences.length_key], self._lead(stored)
            most = lengths.shape[-1] if lengths.ndim > len(lead) else None
            if most and "segment_ids" not in batch:
                width = stored[self._leading].shape[len(lead)]
                found = on_jax.on_own_rows(partial(_segments, width), lengths, axes=len(lead))
                batch = found | batch
        if self._afterwards and not (self._custom or self._is_partial or is_jax(first) or options.get("fixed_shapes")):
            batch = self._afterwards(batch, self._settings) if len(self._lead(stored)) == 1 else batch
        if "segment_ids" in batch and (most or (self.followed == "lm" and not self._custom)):
            return _kept_apart(batch, most, options.get("cu_seq_lens"))
        if options.get("cu_seq_lens"):
            raise UsageError("cu_seq_lens is for packed batches with the keys of transformers; use Loader(pack=LENGTH)")
        return batch

    def _finished(self, stored: Mapping[str, Any], dtype: Any, options: Mapping[str, Any]) -> dict[str, Any]:
        """Call the finish on one leading axis, whatever `stored` has, and pass added and reserved keys through."""
        dtype = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
        if dtype not in _FLOATS:
            raise UsageError(f"finish's dtype is {dtype!r}; use one of {', '.join(_FLOATS)}")
        custom = self._custom
        if custom is None and self._is_partial:
            if self._encoded and self._recipe is not None:
                raise UsageError(
                    f"finish decodes {self._encoded[0]} only with all the recipe's fields; open {self._where} without "
                    "`fields`, or pass a finish of your own"
                )
            return dict(stored)
        if custom is None and self._registered:
            custom = on_torch.made_once(_registered, self._registered)
        if custom is None and self._built_in is None:
            if self._recipe is None:
                return dict(stored)
            raise UsageError(
                f"the recipe {self._recipe!r} of {self._where} is not built in; "
                "pass its finish to shardkit.open(finish=...)"
            )
        if missing := [key for key in self._axes if key not in stored]:
            raise UsageError(f"finish needs a stored batch of this dataset, but {', '.join(missing)} is missing")
        known = {"settings": self._settings, "dtype": dtype}
        if custom is None:
            keys = [*self._axes, *(key for key in _FROM_THE_LOADER if key in stored and key not in self._added)]
            keys = [key for key in keys if key != "valid" or not (is_on_host(stored[key]) and stored[key].all())]
            batch = self._call_built_in({key: stored[key] for key in keys}, known, options)
        else:
            named = inspect.signature(custom).parameters
            batch = self._call(custom, stored, {key: known[key] for key in known if key in named}, options)
        added = {key: stored[key] for key in self._added if key in stored}
        return added | batch | {key: stored[key] for key in RESERVED_KEYS if key in stored}

    def _call_built_in(
        self, stored: Mapping[str, Any], known: Mapping[str, Any], options: Mapping[str, Any]
    ) -> dict[str, Any]:
        """A built-in finish treats each example alone, so each device can finish its own examples. An option that
        is a batch itself, as audio's noise is, goes to each device whole."""
        batches = {key: value for key, value in options.items() if isinstance(value, dict)}

        def call(stored: Mapping[str, Any], batches: Mapping[str, Any]) -> dict[str, Any]:
            assert self._built_in
            return self._call(self._built_in, stored, known, {**options, **batches})

        try:
            with on_torch.no_autocast(next(iter(stored.values()))):
                return dict(on_jax.on_own_rows(call, stored, axes=len(self._lead(stored)), whole=[batches]))
        except DATA_ERRORS as error:
            if isinstance(error, ShardkitError):
                raise
            raise ShardkitError(
                f"the finish of {self._recipe} failed ({error!r:.300}). Pass it a stored batch of {self._where}, "
                "unchanged; if you did, `shardkit verify` checks the dataset"
            ) from error

    def _lead(self, stored: Mapping[str, Any]) -> tuple[int, ...]:
        return tuple(stored[self._leading].shape[: stored[self._leading].ndim - self._axes[self._leading]])

    def _call(
        self, finish: CustomFinish, stored: Mapping[str, Any], known: Mapping[str, Any], options: Mapping[str, Any]
    ) -> dict[str, Any]:
        if not on_torch.is_compiling():
            try:
                inspect.signature(finish).bind(stored, **known, **options)
            except TypeError as error:
                raise UsageError(f"the finish of {self._recipe or 'this dataset'}: {error}") from None
        lead = self._lead(stored)
        if len(lead) == 1:
            return dict(finish(dict(stored), **known, **options))
        return dict(_reshaped(finish(_reshaped(stored, len(lead), (prod(lead),)), **known, **options), 1, lead))


def _segments(width: int, lengths: Any) -> Any:
    return _reshaped(segments(lengths.reshape(-1, lengths.shape[-1]), width), 1, tuple(lengths.shape[:-1]))


def _kept_apart(batch: dict[str, Any], most: int | None, cu_seq_lens: bool | None) -> dict[str, Any]:
    """transformers finds the rows of a pack by their positions only without a cache, and under FlashAttention only in
    a batch of one pack. Otherwise they would silently see each other. `most` is how many rows a pack can have."""
    ids = batch["segment_ids"]
    is_by_position = "input_ids" in batch and "attention_mask" not in batch and not is_jax(ids)
    if cu_seq_lens is None:
        cu_seq_lens = is_by_position and is_torch(ids) and ids.device.type != "cpu"
    if cu_seq_lens:
        is_fixed = is_jax(ids) or getattr(ids, "is_meta", False)
        batch = batch | flash_lengths(ids, (most or ids.shape[-1]) if is_fixed else None)
    if is_by_position:
        batch = batch | {"use_cache": False if is_torch(ids) else np.array(False).view(_OfEveryRow)}
    return batch


class _OfEveryRow(np.ndarray[Any, Any]):
    """A single value, which stays when a program takes some rows of each of a batch's keys."""

    def __getitem__(self, rows: Any) -> Any:
        return self


def _reshaped(batch: Any, axes: int, lead: tuple[int, ...]) -> Any:
    """Replace the first `axes` axes of every array, in nested dicts and lists too, with `lead`."""
    if isinstance(batch, Mapping):
        return {key: _reshaped(value, axes, lead) for key, value in batch.items()}
    if isinstance(batch, list):
        return [_reshaped(value, axes, lead) for value in batch]
    return batch.reshape((*lead, *batch.shape[axes:]))
