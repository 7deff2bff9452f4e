"""A run that resumes after its dataset was changed: it keeps its order, and reads only what is served today."""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardkit._errors import ShardkitError
from shardkit._format.additions import Addition
from shardkit._format.entries import ShardEntry, content_key
from shardkit._format.fields import Array
from shardkit._format.hashing import splitmix64
from shardkit._format.manifest import Manifest
from shardkit._format.schema_json import schema_json
from shardkit._storage import Storage
from shardkit.readers._dataset import Dataset
from shardkit.readers._derived import with_rows, without
from shardkit.readers._order import Epochs

_FIRST_REACH = 1024  # of an epoch's positions. Near ones lie in the shards that a windowed order is reading anyway.
_TRIES = 24
_CACHED = ("_identity", "_selection_key")


def at_version(present: Dataset, version: int) -> Dataset:
    """The dataset whose rows are numbered as in a loader state's version."""
    if version == present.version:
        return present
    newest = present._source
    if newest._selected is not None or version > newest.version:
        place = newest._storage, newest._opener, newest.split, newest.version if version <= newest.version else None
        newest = Dataset(*place, newest._custom_finish, newest._fields)
    if version == newest.version:
        return newest if present._selected is None else with_rows(newest, present._selected)
    storage, new = newest._storage, newest._manifest
    old = storage.manifest(version, ended_too=True)
    if _has_only_grown(storage, old, new):
        place = storage, present._opener, present.split, version
        return Dataset(*place, present._custom_finish, present._fields, present._selected)
    if changed := _other_meanings(old, new, newest._contents.added):
        raise ShardkitError(
            f"the saved state is of version {version} of {storage.where}, and its {changed[0]} has been replaced. "
            f"Start a new run or, to go on with the old values and all the old rows, open version={version}"
        )
    return Resumed(newest, old, present._selected)


def _other_meanings(old: Manifest, new: Manifest, read: Container[str]) -> list[str]:
    """What a model in training cannot follow: another tokenizer, or another model's arrays under the same name."""
    is_same = schema_json(old.schema) == schema_json(new.schema)
    is_same &= all(new.assets.get(name) == digest for name, digest in old.assets.items() if "tokenizer" in name)
    replaced = (each for each in old.added if each.source.startswith("--model") and not _successor(each, new))
    return [f"column {name}" for each in replaced for name in each.names if name in read] if is_same else ["tokenizer"]


def _successor(addition: Addition, new: Manifest) -> Addition | None:
    return next((a for a in new.added if a.key == addition.key and addition.weights in ("", a.weights)), None)


def _has_only_grown(storage: Storage, old: Manifest, new: Manifest) -> bool:
    """Whether no row of the old version has been removed or updated."""
    digests, additions = old.shards["digest"], ((each, _successor(each, new)) for each in old.added)
    return (
        not old.ended_by
        and digests == new.shards["digest"][: len(digests)]
        and storage.selection(new).between(0, sum(old.shards["rows"])).to_bytes() == storage.selection(old).to_bytes()
        and all(then.shards.items() <= now.shards.items() for then, now in additions if now)
    )


def _among(values: Array, ordered: Array) -> Array:
    return np.asarray(np.searchsorted(ordered, values, "right") > np.searchsorted(ordered, values))


class Resumed(Dataset):
    """Has the rows of an `old` version, and reads them from the `newest`.

    Stored rows keep their order through every change, so the place of one in the newest follows from those that were
    purged before it. `_gone` has the stored rows that are no longer served.
    """

    def __init__(self, newest: Dataset, old: Manifest, selected: Array | None) -> None:
        self._newest, storage = newest, newest._storage
        vars(self).update({key: value for key, value in vars(newest).items() if key not in _CACHED} | vars(self))
        numbering = {key: getattr(old, key) for key in ("version", "shards", "widths", "selection", "born")}
        self._manifest, self.version = replace(newest._manifest, **numbering), old.version
        self._use_rows(selected)
        self._use_fields(self._fields, self._left_out)
        later = (entry for entry in storage.entries(newest._manifest) if entry.listing["split"] == self.split)
        purged, gone, start, now = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)], 0, next(later, None)
        self._is_rewritten = False
        for entry in (entry for entry in storage.entries(old) if entry.listing["split"] == self.split):
            kept = _kept_rows(storage, entry, now) if now else np.zeros(0, np.int64)
            is_stored, is_served = np.zeros((2, entry.rows), bool)
            if now and len(kept):
                is_stored[kept], is_served[kept] = True, now.counts > 0
                self._is_rewritten |= content_key(now.listing) != content_key(entry.listing)
                now = next(later, None)
            purged.append(start + np.flatnonzero(~is_stored))
            gone.append(start + np.flatnonzero(~is_served & (entry.counts > 0)))
            start += entry.rows
        self._purged, self._gone = np.concatenate(purged), np.concatenate(gone)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._newest, self.version, self._selected, self._left_out)

    @property
    def _source(self) -> Dataset:
        return self._newest

    @property
    def _width_manifests(self) -> list[Manifest]:
        return [self._manifest, *([self._newest._manifest] if self._is_rewritten else [])]

    def _is_gone(self, rows: Array) -> Array:
        return _among(self._row_map.stored(rows), self._gone)

    def _locate(self, rows: Array) -> tuple[Array, Array]:
        stored = self._row_map.stored(rows)
        if (is_gone := _among(stored, self._gone)).any():
            raise ShardkitError(f"row {rows[is_gone][0]} of version {self.version} of {self._storage.where} is removed")
        return self._newest._locate_stored(stored - np.searchsorted(self._purged, stored))

    def _listed_rows(self, place: int) -> Array:
        rows = super()._listed_rows(place)
        return np.asarray(rows[~self._is_gone(rows)])

    def _left_in(self, order: Epochs) -> Array:
        every = order._rows_at(np.arange(order.size), np.zeros(order.size, np.int64))
        if not len(left := every[~self._is_gone(every)]):
            raise ShardkitError(
                f"all the rows of a bucket, fraction or selection of {self._storage.where} have been removed, so the "
                "saved order cannot go on. Pass the state's step as start_step, and load no state"
            )
        return np.asarray(left)

    def _check_order(self, order: Epochs) -> None:
        """Fail when the state is loaded, and not in the midst of training."""
        if 0 < order.size <= (self._row_map.before(self._gone + 1) - self._row_map.before(self._gone)).sum():
            self._left_in(order)

    def _stand_ins(self, order: Epochs, rows: Array, offsets: Array, epochs: Array) -> Array:
        """Give the place of each removed row to the row at another position of the same epoch, bucket and lane."""
        rows, wanted, lanes = rows.copy(), np.flatnonzero(self._is_gone(rows)), order._options.lanes or 1
        for attempt in range(_TRIES):
            if not len(wanted):
                return rows
            bits = splitmix64(splitmix64(offsets[wanted].astype(np.uint64)) + np.uint64(attempt)) >> np.uint64(1)
            steps = (1 + bits.astype(np.int64) % (_FIRST_REACH << attempt)) * (lanes if attempt < _TRIES // 4 else 1)
            rows[wanted] = order._rows_at((offsets[wanted] + steps) % order.size, epochs[wanted])
            wanted = wanted[self._is_gone(rows[wanted])]
        left = self._left_in(order)  # nearly all are gone
        rows[wanted] = left[offsets[wanted] % len(left)]
        return rows


def _kept_rows(storage: Storage, old: ShardEntry, new: ShardEntry) -> Array:
    """Which rows of the old shard the new one has. None of them, unless it was made from the old one."""
    if old.birth == new.birth:
        return np.arange(old.rows)
    if old.birth[0] != new.birth[0]:
        return np.zeros(0, np.int64)
    kept = np.flatnonzero(np.isin(storage.birth_places(old), storage.birth_places(new)))
    return kept if len(kept) == new.rows else kept[:0]


def _unpickle(newest: Dataset, version: int, selected: Array | None, left_out: Sequence[str]) -> Dataset:
    return without(Resumed(newest, newest._storage.manifest(version, ended_too=True), selected), left_out)
