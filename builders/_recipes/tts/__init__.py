"""Lina's text-to-speech: frames and bare text are stored once, and a view is the lengths of pieces or segments."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from shardkit import ShardkitError
from shardkit.builders import Field, Input, Job, Recipe, Row, narrowest
from shardkit.builders._recipes import _clips
from shardkit.builders._recipes._clips import Clip
from shardkit.builders._recipes._spoken import TimedWord, has_times, said_in, text_of, words_of
from shardkit.builders._recipes._tags import with_whole_tags
from shardkit.builders._recipes._texts import one_text
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.tts import columns, durations, frames
from shardkit.builders._recipes.tts.joining import Join, join_assets
from shardkit.builders._recipes.tts.settings import MAX_FRAMES, MAX_TOKENS, TtsSettings
from shardkit.builders.text import Tokenizer, make_tokenizer

_MARKS = ("[BOS]", "[EOS]")
_NO_TEXT = (
    "no text",
    "give a text column or name it in text_column, a transcript of the same name, or --transcribe openai/whisper-tiny",
)
_NO_TIMES = (
    "no token durations or word times",
    "give token_duration, a TextGrid, or --align facebook/wav2vec2-base-960h",
)


class Tts(Recipe[TtsSettings]):
    """Speech with its text, as Lina's text-to-speech models train on them."""

    name = "tts"
    settings_type = TtsSettings
    accepts = _clips.SPEECH

    @classmethod
    def prepare(cls, settings: TtsSettings, inputs: Iterable[Input], job: Job) -> tuple[TtsSettings, dict[str, bytes]]:
        tokenizer, joined = _tokenizer_of(settings, job), join_assets(inputs, settings)
        join = Join(settings, joined)
        settings, width = frames.resolve(join.readable_clips(inputs), settings, job)
        layout = {"width": width, "columns": columns.infer(settings.columns, inputs, join, job)}
        assets = {"tokenizer.json": tokenizer.data, "layout.json": json.dumps(layout).encode()}
        return settings, assets | joined

    @cached_property
    def _join(self) -> Join:
        return Join(self.settings, self.assets)

    @cached_property
    def _specials(self) -> list[str]:
        """The structural tokens, such as [UNK], which stay text where a text spells them."""
        tokens = (str(self._tokenizer.token(index)) for index in sorted(self._tokenizer.special_ids))
        return [token for token in tokens if token not in _MARKS]

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return with_whole_tags(self.assets["tokenizer.json"])

    @cached_property
    def _audio(self) -> Field:
        settings = self.settings
        dtype = narrowest(0, settings.codebook_size - 1) if settings.type == "token" else settings.latent_dtype
        return Field("audio", dtype, (None, json.loads(self.assets["layout.json"])["width"]), max_length=MAX_FRAMES)

    @cached_property
    def _columns(self) -> dict[str, Field]:
        kinds = json.loads(self.assets["layout.json"])["columns"]
        return {name: Field(f"column:{name}", **kind) for name, kind in kinds.items() if kind}

    @property
    def inputs_at_once(self) -> int:
        return 16 if self.settings.codec or self.settings.align or self.settings.transcribe else 1

    def fields(self) -> Sequence[Field]:
        settings = self.settings
        text = Field("text", narrowest(0, self._tokenizer.vocab_size - 1), (None,), max_length=MAX_TOKENS)
        optional = (
            (settings.segments, Field("durations", "uint16", (None,), per="basis")),
            (settings.segments, Field("segments", "uint16", (None, 2), per="view")),
            (settings.alternate_crossatt_pos, Field("parity", "uint8", per="view")),
            (settings.random_text_segment, Field("pieces", "uint16", (None,), per="view")),
            (settings.num_stop_tokens > 1, Field("stop", narrowest(1, settings.num_stop_tokens), per="view")),
        )
        return [self._audio, text, *self._columns.values(), *(field for wanted, field in optional if wanted)]

    def load(self, item: Input, job: Job) -> Iterator[Row]:
        clips = self._join.read_clips(item, job)
        return _clips.rows_of(clips, self._row, frames.columns_of(self.settings), job)

    def _row(self, clip: Clip, job: Job) -> Row | None:
        settings = self.settings
        raw = frames.read_raw(clip, settings, job)
        if raw.duration_s is None:
            job.warn(
                "min_dur and max_dur do not apply to frames of no stated rate. Set framerate, or give "
                f"{settings.duration_column}."
            )
        elif not settings.keeps(raw.duration_s):
            job.drop("clips at or under min_dur" if raw.duration_s <= settings.min_dur else "clips at or over max_dur")
            return None
        clip = replace(clip, is_whole=raw.cut_s is None)
        said = said_in(clip, settings)
        timing = settings.segments and not clip.has("token_duration")
        words = words_of(clip, settings, job, raw.duration_s or math.inf) if timing or not said.text else []
        said.tell(job, bool(words))
        text = said.text or " ".join(word.text for word in words)
        ids, offsets = self._encoded(clip, text, job)
        audio, rate_hz = frames.encode(clip, raw, settings)
        values: dict[str, Any] = {"audio": self._checked(clip, audio, raw.type), "text": ids}
        values |= {field.name: columns.value(clip, name, field) for name, field in self._columns.items()}
        if timing:
            if words and raw.values.ndim == 2:
                frames.require_rate(clip, settings)
            values["durations"] = _timed(clip, text, [start for start, _ in offsets], words, rate_hz, len(audio))
        elif settings.segments:
            values["durations"] = durations.given_durations(clip, len(ids), settings)
            timed = int(np.sum(values["durations"]))
            job.count("clips whose token durations run past their frames", timed > len(audio))
            job.drop("frames past their clip's token durations", max(0, len(audio) - timed - 1))
            values["audio"] = values["audio"][: timed + 1]
        strings = {
            name: str(clip.columns[name]) for name in filter(clip.has, settings.columns) if name not in self._columns
        }
        origin = {"source": clip.name, "text": text, "audio_duration": raw.duration_s}
        return Row(values, strings | origin | _clips.cut_origin(raw.cut_s))

    def _encoded(self, clip: Clip, text: str, job: Job) -> tuple[list[int], list[tuple[int, int]]]:
        if spelled := next((token for token in self._specials if token in text), None):
            job.count("texts with a special token that is spelled out")
            job.warn(
                f"the special token {spelled} is spelled out in the text. To keep it whole, add it to add_text_tokens."
            )
        ids, offsets = self._tokenizer.encode_offsets([text], job=job)[0]
        if not ids:
            clip.fail(*_NO_TEXT)
        if len(ids) > MAX_TOKENS:
            clip.fail("too long a text", f"{len(ids):,} tokens; the limit is {MAX_TOKENS:,}")
        return ids, offsets

    def updatable(self) -> dict[str, list[str]]:
        """With segments, each token has a duration, which only the sound can give."""
        passed = {name: [self._columns[name].name] if name in self._columns else [] for name in self.settings.columns}
        views = [field.name for field in self.fields() if field.per == "view"]
        return passed if self.settings.segments else passed | {"text": ["text", *views]}

    def update(self, row: Row, cells: Mapping[str, Any], job: Job) -> Row:
        clip, text = Clip(job.name, cells, None), one_text(row, cells, job)
        values: dict[str, Any] = {"text": self._encoded(clip, text, job)[0]} if "text" in row.values else {}
        values |= {f.name: columns.value(clip, name, f) for name, f in self._columns.items() if name in cells}
        strings = {
            name: None if cell is None else str(cell) for name, cell in cells.items() if name not in self._columns
        }
        return Row(values, strings | {"text": text})

    def with_tokenizer(self, name: str, job: Job) -> tuple[TtsSettings, dict[str, bytes]]:
        settings = replace(self.settings, tokenizer=name)
        return settings, {"tokenizer.json": _tokenizer_of(settings, job).data}

    def _checked(self, clip: Clip, audio: Array, kind: str) -> Array:
        settings, width = self.settings, self._audio.item_shape[0]
        if kind != settings.type or audio.shape[1] != width:
            detail = f"{audio.shape} {kind}s, not [frames, {width}] {settings.type}s; see time_axis"
            clip.fail("frames unlike the first clip's", detail)
        if len(audio) > MAX_FRAMES:
            clip.fail("too many frames", f"{len(audio):,}; the limit is {MAX_FRAMES:,}")
        if kind == "token":
            clip.whole_numbers(audio.reshape(-1), "codes", settings.codebook_size - 1)
        if not np.isfinite(audio).all():
            clip.fail("frames that are not finite")
        try:
            return self._audio.conform(audio)
        except ShardkitError:
            clip.fail(f"frames too large for {self._audio.dtype}", "see latent_dtype")

    def view(self, row: Row, rng: np.random.Generator) -> Mapping[str, Any]:
        settings, values = self.settings, row.values
        view: dict[str, Any] = {}
        if settings.segments:
            view["segments"] = durations.random_segments(values["durations"], len(values["audio"]), settings, rng)
        if settings.alternate_crossatt_pos:
            view["parity"] = rng.integers(2)
        if settings.random_text_segment:
            tokens = settings.bos + len(values["text"]) + settings.eos
            view["pieces"] = durations.random_lengths(tokens, settings.piece_tokens, rng)
        if settings.num_stop_tokens > 1:
            view["stop"] = 1 + rng.integers(settings.num_stop_tokens)
        return view

    def finish_settings(self) -> Mapping[str, Any]:
        settings = self.settings
        margins = [settings.block_crossatt_past_tokens, settings.block_crossatt_future_tokens]
        return {
            "type": settings.type,
            "segments": settings.segments,
            "bos": self._tokenizer.token_id("[BOS]") if settings.bos else None,
            "eos": self._tokenizer.token_id("[EOS]") if settings.eos else None,
            "margins": margins if settings.block_crossatt_mask else None,
            # So that datasets whose frames mean different things do not mix.
            "mel": [settings.sample_rate, settings.n_fft, settings.hop_length, settings.fmin, settings.fmax],
            "quant_layer": list(settings.quant_layer or ()),
            "shift": settings.alternate_crossatt_shift,
            "columns": {name: field.dtype.name.replace("int32", "int64") for name, field in self._columns.items()},
        }

    def finish_kinds(self) -> Mapping[str, Any]:
        # Latents and codes are best seen as a mel is. Given frames have no one rate, so none is stated.
        return {"audio_token": {"name": "spectrogram", "time_axis": -2, "mask": "y_mask"}, "text_token": "tokens"}

    def check(self, stored: Mapping[str, Array]) -> Iterator[tuple[str, str, Any]]:
        settings, audio, tokens = self.settings, stored["audio"], stored["text/length"]
        yield "audio", "is empty", stored["audio/length"] < 1
        if settings.type == "token":
            yield "audio", "has a code outside the codebook", (audio >= settings.codebook_size).any((1, 2))
        else:
            yield "audio", "is not finite", ~np.isfinite(audio).all((1, 2))
        yield "text", "is empty", tokens < 1
        yield "text", "has an id outside the vocabulary", (stored["text"] >= self._tokenizer.vocab_size).any(1)
        if settings.segments:
            sizes = stored["segments"]
            yield "segments", "do not cover the text", sizes[:, :, 0].sum(1) != tokens
            yield "segments", "do not cover the frames", sizes[:, :, 1].sum(1) != stored["audio/length"]
            yield "segments", "include one without frames", (sizes[:, :, 1] > 0).sum(1) != stored["segments/length"]
        if settings.alternate_crossatt_pos:
            yield "parity", "is not 0 or 1", stored["parity"] > 1
        if settings.random_text_segment:
            yield "pieces", "do not cover the text", stored["pieces"].sum(1) != tokens + settings.bos + settings.eos
            yield "pieces", "include one that is too long", (stored["pieces"] > settings.piece_tokens[1]).any(1)
        if settings.num_stop_tokens > 1:
            yield "stop", "is not a stop token", (stored["stop"] < 1) | (stored["stop"] > settings.num_stop_tokens)

    def survey(self, item: Input) -> tuple[float, str]:
        settings = self.settings
        if _clips.is_table(item):
            return _clips.survey_table(item, settings.encoding)
        clip = _clips.file_clip(item)
        text, timed = text_of(clip, settings), has_times(clip, settings)
        if not text and not timed:
            clip.fail(*_NO_TEXT)
        if settings.segments and not (timed or clip.has("token_duration")):
            clip.fail(*_NO_TIMES)
        duration_s = _clips.duration_s(clip.sound) if clip.sound else None
        kept = settings.keeps(duration_s)
        return float(kept), text[:60] if kept else f"lasts {duration_s:.1f} s: see min_dur and max_dur"

    def advise(self, dropped: Mapping[str, int]) -> str:
        if any("_dur" in reason and reason.startswith("clips") for reason in dropped):
            least_s, most_s = self.settings.min_dur, self.settings.max_dur
            return f"Clips must last between min_dur ({least_s} s) and max_dur ({most_s} s)."
        if dropped.keys() & {"records with too many frames", "records with too long a text"}:
            return f"Cut the records into clips of up to {MAX_FRAMES:,} frames and {MAX_TOKENS:,} tokens."
        if f"records with {frames.NO_RATE}" in dropped:
            return "Set framerate to the frames a second of the latents or codes."
        if not dropped:
            return ""  # a file that fails brings its own advice
        needs = ", and for segments token_duration or word times" if self.settings.segments else ""
        return f"Each clip needs audio, audio_latent or audio_token, and text{needs}. text_column names another column."


def _tokenizer_of(settings: TtsSettings, job: Job) -> Tokenizer:
    if settings.tokenizer:
        tokenizer = make_tokenizer(settings.tokenizer)
    else:
        tokenizer = _byte_tokenizer()
        job.note("No --tokenizer was given, so each byte of the text is a token.")
    tokenizer = tokenizer.with_added_tokens(settings.add_text_tokens)
    if missing := [mark for mark in _MARKS if tokenizer.token_id(mark) is None]:
        job.note(f"The tokenizer gained {' and '.join(missing)}, after its {tokenizer.vocab_size} tokens.")
        tokenizer = tokenizer.with_added_tokens(missing, special=True)
    return tokenizer


def _byte_tokenizer() -> Tokenizer:
    """A BPE without merges that leaves the text as it is, since case can matter to pronunciation."""
    specials = ["[PAD]", *_MARKS]
    document = json.loads(make_tokenizer(None, special_tokens=specials, vocab_size=256 + len(specials)).data)
    document["normalizer"], document["pre_tokenizer"]["add_prefix_space"] = None, False
    return Tokenizer(json.dumps(document).encode())


def _timed(
    clip: Clip, text: str, offsets: Sequence[int], words: Sequence[TimedWord], rate_hz: float, frame_count: int
) -> Array:
    """Durations from word times. [BOS] lasts until the first word, and [EOS] from the last."""
    if not words:
        clip.fail(*_NO_TIMES)
    starts = np.rint(durations.token_starts_s(clip, text, offsets, words) * rate_hz).clip(0, frame_count)
    return np.diff(starts, prepend=0, append=frame_count).astype(np.int64)


RECIPES = (Tts,)
PUBLISHED = True  # listed as a published model's own loader
