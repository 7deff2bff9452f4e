"""MERLOT Reserve's pretraining batches, from captioned videos or from its TFRecords."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any, ClassVar

import numpy as np

from shardkit.builders import Accepts, Field, Input, Job, Piece, Recipe, Row, narrowest
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.reserve import (
    invariants,
    mel,
    pictures,
    rows,
    texts,
    tfrecord_format,
    tfrecords,
    videos,
)
from shardkit.builders._recipes.reserve.pools import Pools
from shardkit.builders._recipes.reserve.settings import ReserveSettings
from shardkit.builders._recipes.reserve.views import SPAN_STARTS, Views, first_span_rows
from shardkit.builders._recipes.reserve.vocabulary import Vocabulary
from shardkit.builders.media import VIDEO_SUFFIXES
from shardkit.builders.text import TRANSCRIPT_SUFFIXES

_SHORT_SEGMENT_S = 2
_FINISH_SETTINGS = (
    "pixels", "vit_patch_size", "output_grid", "audio_seq_length", "disable_imgs_dataloader", "disable_audio_dataloader"
)  # fmt: skip


class Reserve(Recipe[ReserveSettings]):
    """Captioned videos, or MERLOT Reserve's TFRecords, as that model's frames, mels and masked streams."""

    name = "reserve"
    settings_type = ReserveSettings
    accepts = Accepts(
        media=VIDEO_SUFFIXES | tfrecord_format.SUFFIXES, sidecars=TRANSCRIPT_SUFFIXES, columns=("path", "transcript")
    )
    compact_settings: ClassVar[Mapping[str, Any]] = {"pixels": "dense", "mel_encoding": "mel4", "slim_views": True}

    @classmethod
    def prepare(
        cls, settings: ReserveSettings, inputs: Iterable[Input], job: Job
    ) -> tuple[ReserveSettings, dict[str, bytes]]:
        for conflict in settings.model_conflicts():
            job.note(conflict)
        return settings, texts.prepare_assets(settings, inputs, job)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.assets)

    @cached_property
    def _views(self) -> Views:
        return Views(self.settings, self._vocabulary)

    @cached_property
    def _pools(self) -> Pools:
        return Pools(self.settings, self._vocabulary, self.assets)

    @property
    def inputs_at_once(self) -> int:
        return 4 if self.settings.align or self.settings.transcribe else 1

    def fields(self) -> Sequence[Field]:
        settings, token = self.settings, self._vocabulary.dtype
        count = settings.num_segments
        return [
            pictures.field(settings),
            mel.field(settings),
            Field("mel_scale", np.float32, (count,)),
            Field("speed", np.uint8, (count,)),
            Field("video_src_index", narrowest(0, count - 1), (count,)),
            *(Field(name, np.uint8, (size,)) for name, size in rows.META_BYTES.items() if settings.encode_meta),
            Field("duration_s", np.float32, (count,), per="basis"),
            Field("token_counts", np.int32, (count,), per="basis"),
            Field("token_s", np.float32, (None,), per="basis"),
            *(Field(name, token, (None,), per="basis") for name in ("tokens", "header", "own_text")),
            *self._pools.fields(),
            *self._views.fields(),
        ]

    def load(self, item: Input, job: Job) -> Iterator[Row | Piece]:
        for made in self._load(item, job):
            split = job.split(item.group_or(made.group)) if job.divides else item.split
            yield self._pools.marked(made, split) if isinstance(made, Row) else Piece((split, made.value), made.group)

    def _load(self, item: Input, job: Job) -> Iterator[Row | Piece]:
        if tfrecords.is_tfrecord(item):
            return tfrecords.load_records(item, self.settings, self._vocabulary, job)
        return videos.load_video(item, self.settings, self._vocabulary, job)

    def pack(self, pieces: Iterator[Any], job: Job) -> Iterator[Row]:
        for split, own in groupby(pieces, itemgetter(0)):
            for row in rows.pack_remainders(map(itemgetter(1), own), self.settings, job):
                yield self._pools.marked(row, split)

    def views(self, rows: Sequence[Row], seeds: Array) -> Mapping[str, Any]:
        pool = self._pools.of_shard(rows)
        drawn = [
            [self._views.draw(row.values, pool, np.random.default_rng(seed)) for seed in row_seeds]
            for row, row_seeds in zip(rows, seeds.tolist(), strict=True)
        ]
        return {key: [[view[key] for view in views] for views in drawn] for key in drawn[0][0]}

    def finish_settings(self) -> Mapping[str, Any]:
        settings, values = self.settings, self.settings.to_values()
        integers = [field.name for field in self._views.fields() if field.name not in ("audio_start", SPAN_STARTS)]
        integers += ["video_src_index", *(rows.META_BYTES if settings.encode_meta else ())]
        chosen = {**{key: values[key] for key in _FINISH_SETTINGS}, "integers": integers}
        # Only where they are used, since datasets mix only if these are equal.
        if settings.mel_encoding == "mel4":
            chosen["mel4"] = [settings.spec_size, settings.num_mels]
        if settings.slim_views:
            chosen["slim_streams"] = first_span_rows(settings)
        return chosen

    def check(self, stored: Mapping[str, Array]) -> invariants.Faults:
        return invariants.faults(stored, self.settings, self._vocabulary.size)

    def survey(self, item: Input) -> tuple[float, str]:
        if tfrecords.is_tfrecord(item):
            return tfrecords.survey_records(item, self.settings)
        return videos.survey_video(item, self.settings)

    def advise(self, dropped: Mapping[str, int]) -> str:
        settings = self.settings
        if left := dropped.get(rows.LEFT_OVER):
            # Each split packs apart, so half of what was left is sure to fit one of them.
            fewer = max(min(left, settings.num_segments) // 4 * 2, 1)
            groups = "" if fewer % settings.num_segment_groups == 0 else " --set num_segment_groups=1"
            seconds = settings.num_segments * settings.segment_seconds
            return (
                f"A row takes {settings.num_segments} segments, or at least {seconds:g} s of captioned video, and the "
                f"inputs gave {left}. Add videos, or try --set num_segments={fewer}{groups}."
            )
        if any(videos.TOO_SHORT in reason for reason in dropped):
            frames = round(settings.sample_rate * _SHORT_SEGMENT_S) // settings.fft_hop_length + 1
            return (
                f"For clips this short, try --set segment_seconds={_SHORT_SEGMENT_S} --set spec_size={frames} "
                f"--set audio_seq_length={max(frames // settings.num_audio_subsegments, 1)}."
            )
        if dropped.get(tfrecords.MIXED_SPLITS):
            return "Every record holds videos of both splits. Build without --holdout."
        if dropped.get("inputs: no transcript") or dropped.get("inputs: no audio"):
            return "reserve needs videos with sound and a transcript. For other videos, try --recipe video."
        if dropped.get("inputs: holds no input"):
            return "These tars hold no video. For images or sound, choose a --recipe from `shardkit recipes`."
        return ""


RECIPES = [Reserve]
PUBLISHED = True  # listed as a published model's own loader
