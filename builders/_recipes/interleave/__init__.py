"""Scheduled speech and text interleaving: codes, tokens and word spans are stored once, and a view ranks the words."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from shardkit import ShardkitError, UsageError
from shardkit.builders import Field, Input, Job, Recipe, Row, all_inputs
from shardkit.builders._recipes import _clips
from shardkit.builders._recipes._clips import Clip
from shardkit.builders._recipes._spoken import TimedWord, has_times, said_in, text_of, words_of
from shardkit.builders._recipes._tags import with_whole_tags
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.interleave import encoders, speech
from shardkit.builders._recipes.interleave.settings import MAX_COUNT, MAX_ID, SLOTS, InterleaveSettings
from shardkit.builders.media import TooLongError, read_audio
from shardkit.builders.text import Tokenizer, make_tokenizer

_SAMPLE_CLIPS = 16
_READY = ("text_tokens", "word_alignments")
_NEEDS_TOKENIZER = "pass the language model's --tokenizer"
_NO_TIMES = "no word times", "give word_alignments, a timed transcript, or --align facebook/wav2vec2-base-960h"


class Interleave(Recipe[InterleaveSettings]):
    """SNAC speech tokens and text, interleaved at a ratio that follows the training step."""

    name = "interleave"
    settings_type = InterleaveSettings
    accepts = replace(_clips.SPEECH, linked=("whisper", "question_audio"))

    @classmethod
    def prepare(
        cls, settings: InterleaveSettings, inputs: Iterable[Input], job: Job
    ) -> tuple[InterleaveSettings, dict[str, bytes]]:
        assets = {"tokenizer.json": make_tokenizer(settings.tokenizer).data} if settings.tokenizer else {}
        clips = _clips.readable_clips(inputs, partial(_clips.read_clips, encoding=settings.encoding))
        first = list(islice(clips, _SAMPLE_CLIPS))
        if first and not (settings.tokenizer or any(_clips.clips_with(all_inputs(inputs), _READY, settings.encoding))):
            raise UsageError(f"the inputs have no ready text_tokens: {_NEEDS_TOKENIZER}")
        if any(clip.sound and not clip.first(*speech.CODE_COLUMNS) for clip in first):
            encoders.load_snac(settings.snac_model)  # so that a missing model stops the build before it starts
        with_whisper = _clips.clips_with(all_inputs(inputs), ["whisper"], settings.encoding)
        layout = {"whisper": speech.whisper_shape(with_whisper, settings)}
        return settings, assets | {"layout.json": json.dumps(layout).encode()}

    @cached_property
    def _tokenizer(self) -> Tokenizer | None:
        def is_reserved(index: int) -> bool:
            return index == self.settings.eos_token or bool(self._is_speech(np.array(index)))

        return with_whole_tags(self.assets["tokenizer.json"], is_reserved) if "tokenizer.json" in self.assets else None

    @cached_property
    def _whisper(self) -> Field | None:
        shape = json.loads(self.assets["layout.json"])["whisper"]
        if shape is None:
            return None
        # Batches round a width up, but never past a field's limit: so Whisper's whole output keeps its shape.
        limit = encoders.WHISPER_STATES if shape[0] == encoders.WHISPER_STATES else None
        return Field("whisper", self.settings.whisper_dtype, (None, *shape[1:]), max_length=limit)

    @property
    def _ranked(self) -> bool:
        return self.settings.interleaving != "positional"

    @property
    def inputs_at_once(self) -> int:
        return 16

    def fields(self) -> Sequence[Field]:
        fields = [
            Field("audio", "uint16", (None,), max_length=SLOTS * MAX_COUNT),
            Field("text", "int32", (None,), max_length=MAX_COUNT),  # of a row with words, their tokens end to end
        ]
        if self._ranked:
            fields += [
                Field("words", "uint16", (None, 3), max_length=MAX_COUNT),  # start frame, end frame, number of tokens
                Field("rank", "uint16", (None,), per="view", max_length=MAX_COUNT),
            ]
        return [*fields, self._whisper] if self._whisper else fields

    def load(self, item: Input, job: Job) -> Iterator[Row]:
        clips = _clips.read_clips(item, job, self.settings.encoding)
        return _clips.rows_of(clips, self._row, speech.CODE_COLUMNS, job)

    def _row(self, clip: Clip, job: Job) -> Row | None:
        settings = self.settings
        try:
            codes, cut_s = self._codes(clip, job)
        except TooLongError:
            job.drop("clips over max_dur")
            return None
        clip = replace(clip, is_whole=cut_s is None)
        frames, said = len(codes) // SLOTS, said_in(clip, settings)
        text, words = said.text, self._words(clip, job, frames)
        said.tell(job, bool(words))
        if words and self._ranked:
            tokens = [self._tokens(clip, word.tokens, word.text, job) for word in words]
        else:
            text = text or " ".join(word.text for word in words)
            words, tokens = [], [self._tokens(clip, clip.cell("text_tokens"), text, job)]
        ids = np.concatenate(tokens)
        self._check_text(clip, ids, len(words), frames)
        values: dict[str, Any] = {"audio": codes, "text": ids}
        if self._ranked:
            spans = _spans(words, frames, settings.keep_pauses)
            values["words"] = np.column_stack([spans, list(map(len, tokens))]) if words else []
        if self._whisper:
            values["whisper"] = _checked_whisper(clip, speech.whisper_of(clip, settings, job), self._whisper)
        else:
            job.drop("whisper features that the dataset has no field for", clip.has("whisper"))
        job.count("clips interleaved by word" if words else "clips interleaved by position")
        job.count("clips without text", not len(ids))
        job.count("clips whose audio alone is cut by max_seq_len", len(codes) >= settings.max_seq_len)
        timed = [{"text": word.text, "start_s": word.start_s, "end_s": word.end_s} for word in words]
        return Row(values, {"source": clip.name, "text": text, "words": timed} | _clips.cut_origin(cut_s))

    def _codes(self, clip: Clip, job: Job) -> tuple[Array, tuple[float, float] | None]:
        """The clip's SNAC codes, and the cut of the recording that they stand for, if any."""
        settings = self.settings
        if column := clip.first(*speech.CODE_COLUMNS):
            return speech.given_codes(clip, column, settings, job)
        if not clip.sound:
            clip.fail("no audio", f"neither snac_tokens nor audio is among {', '.join(clip.columns):.200}")
        audio = read_audio(
            clip.sound, encoders.SNAC_RATE, channel=settings.channel, max_duration_s=settings.max_dur, job=job
        )
        return encoders.snac_tokens(settings.snac_model, audio.samples), audio.cut_s

    def _words(self, clip: Clip, job: Job, frames: int) -> list[TimedWord]:
        settings = self.settings
        # Even by position, a transcriber is the only source of a clip's text.
        if not frames or not (self._ranked or (settings.transcribe and not text_of(clip, settings))):
            return []
        words = words_of(clip, settings, job, frames / speech.FRAME_RATE_HZ)
        if settings.interleaving == "aligned":
            return words or clip.fail(*_NO_TIMES)
        if words and not self._tokenizer and not any(_is_ready(word.tokens) for word in words):
            job.count("clips whose word times go unused for want of a tokenizer")
            return []
        if settings.keep_pauses and not self._tokenizer:  # as a pause, the speech of such a word is never hidden
            spoken = [word for word in words if not _is_empty(word.tokens)]
            job.count("words with empty tokens, which always stay audio", len(words) - len(spoken))
            return spoken
        return words

    def _tokens(self, clip: Clip, ready: Any, text: str, job: Job) -> Array:
        if _is_ready(ready):
            return clip.whole_numbers(ready, "text tokens", MAX_ID)
        if self._tokenizer:
            return np.array(self._tokenizer.encode([text], job=job)[0], np.int64)
        if text and not _is_empty(ready):
            clip.fail("text that has no ready tokens", f"{text!r:.40}; {_NEEDS_TOKENIZER}")
        if text:
            job.count("texts whose ready tokens are an empty list")
            job.warn(
                f"some texts have an empty list of tokens, and so are missing; to encode them, {_NEEDS_TOKENIZER}."
            )
        return np.zeros(0, np.int64)

    def _check_text(self, clip: Clip, ids: Array, words: int, frames: int) -> None:
        if not frames and not len(ids):
            clip.fail("neither audio nor text")
        if max(len(ids), words) > MAX_COUNT:
            clip.fail("too long a text", f"the limit is {MAX_COUNT:,} words or tokens")
        if self._is_speech(ids).any():
            clip.fail("text tokens among the ids of speech", "set snac_base_offset above the text's vocabulary")

    def _is_speech(self, ids: Array) -> Array:
        first = self.settings.snac_base_offset
        return (ids >= first) & (ids < first + SLOTS * self.settings.snac_layer_offset)

    def view(self, row: Row, rng: np.random.Generator) -> Mapping[str, Any]:
        return {"rank": rng.permutation(len(row.values["words"]))}

    def finish_settings(self) -> Mapping[str, Any]:
        settings = self.settings
        return {
            "max_seq_len": settings.max_seq_len,
            "keep_pauses": settings.keep_pauses or not self._ranked,
            "eos_token": settings.eos_token,
            "base_offset": settings.snac_base_offset,
            "layer_offset": settings.snac_layer_offset,
        }

    def finish_kinds(self) -> Mapping[str, Any]:
        return {"interleaved": "tokens", "whisper": {"name": "spectrogram", "time_axis": -2}}

    def check(self, stored: Mapping[str, Array]) -> Iterator[tuple[str, str, Any]]:
        yield "audio", "ends within a frame", stored["audio/length"] % SLOTS != 0
        yield "audio", "has a code outside the codebook", (stored["audio"] >= encoders.SNAC_CODES).any(1)
        yield "text", "has an id that is not text's", ((stored["text"] < 0) | self._is_speech(stored["text"])).any(1)
        if self._whisper:
            yield "whisper", "is not finite", ~np.isfinite(stored["whisper"]).reshape(len(stored["audio"]), -1).all(1)
        if not self._ranked:
            return
        count, (start, end, tokens) = stored["words/length"], stored["words"].astype(np.int64).transpose(2, 0, 1)
        outside = (start > end) | (SLOTS * end > stored["audio/length"][:, None])
        yield "words", "include one outside the audio", outside.any(1)
        yield "words", "do not cover the text", (count > 0) & (tokens.sum(1) != stored["text/length"])
        if self.settings.keep_pauses:
            real = np.arange(1, start.shape[1]) < count[:, None]
            yield "words", "overlap", (real & (start[:, 1:] < end[:, :-1])).any(1)
        place = np.arange(stored["rank"].shape[1])
        ranks = np.sort(np.where(place < count[:, None], stored["rank"], place), 1)
        yield "rank", "is not a ranking of the words", (ranks != place).any(1) | (stored["rank/length"] != count)

    def survey(self, item: Input) -> tuple[float, str]:
        settings = self.settings
        if _clips.is_table(item):
            return _clips.survey_table(item, settings.encoding)
        clip = _clips.file_clip(item)
        timed = self._ranked and has_times(clip, settings)
        if settings.interleaving == "aligned" and not timed:
            clip.fail(*_NO_TIMES)
        if clip.sound and (duration_s := _clips.duration_s(clip.sound)) > settings.max_dur:
            return 0.0, f"lasts {duration_s:.1f} s: see max_dur"
        return 1.0, f"by {'word' if timed else 'position'}: {text_of(clip, settings)[:60] or 'no text'}"

    def advise(self, dropped: Mapping[str, int]) -> str:
        reasons = " ".join(dropped)
        if "no stated rate" in reasons:
            return f"Set alignment_rate_hz to the rate of start_frame and end_frame; SNAC's is {speech.FRAME_RATE_HZ}."
        if "max_dur" in reasons:
            return f"Cut the audio into clips, or raise max_dur from {self.settings.max_dur} s."
        if "more audio than Whisper" in reasons:
            return f"Cut the audio into clips of up to {encoders.WHISPER_SECONDS} s, or give shorter question_audio."
        if dropped.keys() & {"records with too many frames", "records with too long a text"}:
            return f"Cut the records into clips of up to {MAX_COUNT:,} frames, words and text tokens."
        needs = "Each clip needs audio or snac_tokens, and its text needs ready tokens or a --tokenizer."
        return needs if dropped else ""  # a file that fails brings its own advice


def _is_empty(tokens: Any) -> bool:
    return isinstance(tokens, list | np.ndarray) and len(tokens) == 0


def _is_ready(tokens: Any) -> bool:
    return tokens is not None and not _is_empty(tokens)


def _spans(words: Sequence[TimedWord], frames: int, keep_pauses: bool) -> Array:
    """Each word's first and end frame, at the nearest frame edges. With pauses kept, a frame belongs to one word."""
    edges = np.array([(word.start_s, word.end_s) for word in words]).reshape(-1) * speech.FRAME_RATE_HZ
    edges = np.floor(edges + 0.5).clip(0, frames).astype(np.int64)
    return (np.maximum.accumulate(edges) if keep_pauses else edges).reshape(-1, 2)


def _checked_whisper(clip: Clip, states: Array, field: Field) -> Array:
    if not np.isfinite(states).all():
        clip.fail("whisper features that are not finite")
    try:
        return field.conform(states)
    except ShardkitError as error:
        clip.fail("whisper features unlike the first clip's", str(error))


RECIPES = (Interleave,)
PUBLISHED = True  # listed as a published model's own loader
