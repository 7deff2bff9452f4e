"""The original's TFRecords, one row from each record."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from shardkit import UsageError
from shardkit.builders import Input, InputError, Job, Row
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.reserve import tfrecord_format
from shardkit.builders._recipes.reserve.pictures import store_picture
from shardkit.builders._recipes.reserve.random_text import RandomText
from shardkit.builders._recipes.reserve.rows import Segment, Video, make_row
from shardkit.builders._recipes.reserve.settings import ReserveSettings
from shardkit.builders._recipes.reserve.vocabulary import LTOVPOOL, MASK, PAD, Vocabulary
from shardkit.builders.media import read_image

MIXED_SPLITS = "records with videos of both splits"
_MAX_VIDEO_INDEX = 31  # the model adds 32 to some


def is_tfrecord(item: Input) -> bool:
    return item.file.suffix in tfrecord_format.SUFFIXES


def check_tokenizer_given(item: Input, settings: ReserveSettings) -> None:
    if settings.tokenizer is None:
        raise UsageError(
            f"{item.name} holds token ids, so name the tokenizer that made them with --tokenizer; "
            "the original's is mreserve/lowercase_encoder.json in its repository"
        )


def survey_records(item: Input, settings: ReserveSettings) -> tuple[float, str]:
    check_tokenizer_given(item, settings)
    for record in tfrecord_format.records(item.file):
        return item.file.size / (len(record) + 16), ""
    raise InputError(item.name, "empty file")


def load_records(item: Input, settings: ReserveSettings, vocabulary: Vocabulary, job: Job) -> Iterator[Row]:
    """An intact record that cannot be used is dropped. The file fails only if it has no usable record."""
    check_tokenizer_given(item, settings)
    if vocabulary.renumbered:
        raise InputError(item.name, "made with another tokenizer", "this one lacks the special ids 0 to 9")
    needed_tokens = RandomText(settings, vocabulary.span_tokens(False)).length if settings.num_text_seqs else 0
    first_fault, usable = None, 0
    for index, features in enumerate(tfrecord_format.examples(item.file)):
        record = _Record(item.file.name, index, features, settings, vocabulary)
        try:
            groups = list(map(item.group_or, record.ids())) if job.divides else [""]
            if len(set(map(job.split, groups))) > 1:
                job.drop(MIXED_SPLITS)
            else:
                yield replace(record.row(needed_tokens, job), group=groups[0])
            usable += 1
        except _RecordError as error:
            job.drop(error.reason)
            if first_fault is None:
                first_fault = error
                job.note(f"the first unusable record: {error.detail}")
    if not usable:
        raise InputError(item.name, "no usable record", first_fault.detail if first_fault else "the file is empty")


class _RecordError(InputError):
    """A fault of one record, not of its file."""


class _Record:
    def __init__(
        self,
        name: str,
        index: int,
        features: Mapping[str, tfrecord_format.Feature],
        settings: ReserveSettings,
        vocabulary: Vocabulary,
    ) -> None:
        self._name, self._index, self._features = name, index, features
        self._settings, self._vocabulary = settings, vocabulary
        self._prefixes = [f"c{segment:02d}/" for segment in range(settings.num_segments)]

    def ids(self) -> list[str]:
        return [self._text(prefix + "youtube_id") for prefix in self._prefixes]

    def row(self, needed_tokens: int, job: Job) -> Row:
        present = sum(key.endswith("/image/encoded") for key in self._features)
        if present < len(self._prefixes):
            advice = f"set num_segments={present}" if present else "it is not a MERLOT Reserve record"
            raise self._fault("too few segments", f"has {present} of {len(self._prefixes)} segments; {advice}")
        sources = [each or self._name for each in self.ids()]
        videos: dict[str, Video] = {}
        segments = []
        for prefix, source in zip(self._prefixes, sources, strict=True):
            if source not in videos:
                videos[source] = self._video(prefix, source)
            segments.append(self._segment(prefix, videos[source], job.rng))
        given = self._video_indices()
        if not self._settings.text:
            given["own_text"] = self._own_text(needed_tokens, job)
        job.drop("segments of records past num_segments", present - len(segments))
        row = make_row(segments, self._settings, None, **given)
        row.origin = {**row.origin, "record": {"file": self._name, "index": self._index}}
        return row

    def _video(self, prefix: str, source: str) -> Video:
        title, description, tags = (self._ids(prefix + key).tolist() for key in ("title", "description", "tags"))
        return Video(
            key=source,
            id=self._text(prefix + "youtube_id"),
            title=self._vocabulary.tokenizer.decode(title).strip(),
            meta=self._text(prefix + "meta"),
            header=self._vocabulary.header(title, description, tags),
        )

    def _segment(self, prefix: str, video: Video, rng: np.random.Generator) -> Segment:
        settings = self._settings
        mel = self._picture(prefix + "spectrogram/encoded")[..., 0].T
        if mel.shape != (settings.spec_size, settings.num_mels):
            detail = f"has spectrograms of {len(mel)} frames and {mel.shape[1]} bands; see spec_size and num_mels"
            raise self._fault("spectrograms of another size", detail)
        scale = self._number(prefix + "spectrogram/magic_number", "f", 1)
        speed = int(self._number(prefix + "playback_speed", "i", 0))
        if not (1 <= speed <= 255 and scale > 1e-3):
            raise self._fault("a value out of range", f"has a playback_speed of {speed} and a magic_number of {scale}")
        tokens = self._ids(prefix + "tok_ids")
        starts_s, ends_s = (self._numbers(prefix + key, "f") for key in ("tok_start_times", "tok_end_times"))
        if not len(tokens) == len(starts_s) == len(ends_s):
            raise self._fault("tokens that lack times", f"has other counts of {prefix}tok_ids and of their times")
        start_s, end_s = (round(self._number(prefix + key, "f", 1), 3) for key in ("start_time", "end_time"))
        words = self._words(tokens, start_s + speed * np.stack([starts_s, ends_s], 1).astype(float))
        origin = {"source": video.key, "start_s": start_s, "end_s": end_s, "speed": speed, "words": words}
        picture = self._picture(prefix + "image/encoded")
        image = store_picture(picture, (picture.shape[0], picture.shape[1]), settings, rng)
        return Segment(video, image, mel, scale, tokens, (starts_s + ends_s) / 2, origin)

    def _words(self, tokens: Array, times_s: Array) -> list[dict[str, Any]]:
        """The pieces of a word share its times."""
        words = []
        timed = zip(times_s.round(3).tolist(), tokens.tolist(), strict=True)
        for (start_s, end_s), pieces in groupby(timed, key=lambda piece: piece[0]):
            text = self._vocabulary.tokenizer.decode([token for _, token in pieces]).strip()
            words.append({"text": text, "start_s": start_s, "end_s": end_s, "estimated": False})
        return words

    def _video_indices(self) -> dict[str, Array]:
        """As the record has them, under the reader's spelling or the writer's. With neither, the ids decide."""
        for key in ("video_src_index", "video_src_idx"):
            if all(prefix + key in self._features for prefix in self._prefixes):
                indices = np.array([self._number(prefix + key, "i", 1) for prefix in self._prefixes])
                if indices.min() < 0 or indices.max() > _MAX_VIDEO_INDEX:
                    indices = np.unique(indices, return_inverse=True)[1]
                return {"video_src_index": indices}
        return {}

    def _own_text(self, needed_tokens: int, job: Job) -> Array:
        """The record's pieces of random text, each followed by PAD."""
        wanted = max(self._settings.num_text_seqs_in_record, self._settings.num_text_seqs)
        pieces = [ids for prefix in self._prefixes[:wanted] if len(ids := self._ids(prefix + "random_text"))]
        job.count("records without random text, which take it from speech", bool(needed_tokens and not pieces))
        job.count("records with too little random text for a row", any(len(ids) < needed_tokens for ids in pieces))
        return np.array([token for ids in pieces for token in (*ids.tolist(), PAD)], self._vocabulary.dtype)

    def _picture(self, key: str) -> Array:
        try:
            return np.asarray(read_image(self._bytes(key), name=key))
        except InputError as error:
            raise self._fault("a picture that cannot be decoded", str(error)) from None

    def _ids(self, key: str) -> Array:
        ids = self._numbers(key, "i")
        if len(ids) and ids.max() >= self._vocabulary.size:
            detail = f"record {self._index} has the id {ids.max()}, and this one has {self._vocabulary.size} ids"
            raise InputError(self._name, "made with another tokenizer", detail)
        if ((ids <= PAD) | ((ids >= MASK) & (ids <= LTOVPOOL))).any():
            raise self._fault("padding or mask tokens in their text", f"has padding or mask tokens in {key}")
        return ids

    def _number(self, key: str, kind: str, default: int) -> float:
        values = self._numbers(key, kind)
        if len(values) > 1:
            raise self._fault("a value of the wrong type", f"has {len(values)} values of {key}")
        value: float = values.item() if len(values) else default
        return value

    def _numbers(self, key: str, kind: str) -> Array:
        values = self._features.get(key, [])
        if not len(values):
            return np.zeros(0, np.float32 if kind == "f" else np.int64)
        if isinstance(values, list) or values.dtype.kind != kind:
            raise self._fault("a value of the wrong type", f"has {key} of the wrong type")
        if kind == "f" and not (np.abs(values) < 1e9).all():
            raise self._fault("a value out of range", f"has {key} out of range")
        return values

    def _bytes(self, key: str) -> bytes:
        values = self._features.get(key, [])
        return values[0] if isinstance(values, list) and values else b""

    def _text(self, key: str) -> str:
        return self._bytes(key).decode(errors="replace")

    def _fault(self, what: str, detail: str) -> InputError:
        return _RecordError(self._name, f"records with {what}", f"record {self._index} {detail}")
