"""`duration_path`: a second dataset whose columns are added to the inputs' records, row for row."""

import json
import posixpath
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, chain, islice

from shardkit import UsageError
from shardkit.builders import Accepts, Input, InputError, Job, find_inputs
from shardkit.builders._recipes import _clips
from shardkit.builders._recipes._clips import Clip
from shardkit.builders._recipes.tts.settings import TtsSettings
from shardkit.builders.text import read_records

_ASSET = "joined.json"  # the first row of each part of both datasets
_TABLES = Accepts(corpora=_clips.TABLES, by_part=True)


def join_assets(inputs: Iterable[Input], settings: TtsSettings) -> dict[str, bytes]:
    """Rows are matched by their order alone, so anything that leaves it in doubt is refused."""
    if settings.duration_path is None:
        return {}
    own, other = list(inputs), list(find_inputs(settings.duration_path, _TABLES, settings.encoding))
    for what, parts in (("the inputs", own), ("duration_path", other)):
        if not all(map(_clips.is_table, parts)) or len({posixpath.dirname(part.file.location) for part in parts}) > 1:
            raise UsageError(f"duration_path is joined row for row, so {what} must be the tables of one folder")
    starts, other_starts = (_starts(parts, settings) for parts in (own, other))
    if starts[-1] != other_starts[-1]:
        raise UsageError(
            f"the inputs have {starts[-1]:,} readable records and duration_path has {other_starts[-1]:,}, but they are "
            "joined row for row. Give both whole, and no --limit"
        )
    first_rows = {"inputs": dict(zip((part.name for part in own), starts, strict=False)), "other": other_starts}
    return {_ASSET: json.dumps(first_rows).encode()}


def _starts(parts: list[Input], settings: TtsSettings) -> list[int]:
    counts = (sum(1 for _ in read_records(part, Job(part.name), settings.encoding, columns=["text"])) for part in parts)
    return list(accumulate(counts, initial=0))


class Join:
    def __init__(self, settings: TtsSettings, assets: Mapping[str, bytes]) -> None:
        self._settings, self._first_rows = settings, json.loads(assets.get(_ASSET, b"{}"))

    @cached_property
    def _other(self) -> list[Input]:
        return list(find_inputs(str(self._settings.duration_path), _TABLES, self._settings.encoding))

    def read_clips(self, item: Input, job: Job, columns: Collection[str] | None = None) -> Iterator[Clip]:
        clips = _clips.read_clips(item, job, self._settings.encoding, columns)
        if not self._first_rows:
            return clips
        row = self._first_rows["inputs"].get(item.name)
        if row is None:
            raise InputError(
                item.name, "has no rows in duration_path", "only the first build's inputs are joined to it"
            )
        starts = self._first_rows["other"]
        part = bisect_right(starts, row) - 1
        records = chain.from_iterable(
            read_records(each, Job(each.name), self._settings.encoding, columns=columns) for each in self._other[part:]
        )
        joined = zip(clips, islice(records, row - starts[part], None), strict=False)
        return (replace(clip, columns={**clip.columns, **record}) for clip, (_, record) in joined)

    def readable_clips(self, inputs: Iterable[Input], columns: Collection[str] | None = None) -> Iterator[Clip]:
        return _clips.readable_clips(inputs, partial(self.read_clips, columns=columns))
