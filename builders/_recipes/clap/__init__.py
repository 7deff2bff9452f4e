"""LAION-CLAP: a clip is stored once at its true length, and a view is a caption and where its windows start."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from shardkit import UsageError
from shardkit.builders import (
    Accepts,
    Field,
    Input,
    InputError,
    Job,
    Recipe,
    Row,
    Window,
    census,
    narrowest,
    splitmix64,
    stable_hash,
)
from shardkit.builders._recipes._clips import cut_origin
from shardkit.builders._recipes._labels import classes_of, new_classes
from shardkit.builders._recipes._types import U64, Array
from shardkit.builders._recipes.clap import fusion, text
from shardkit.builders._recipes.clap.settings import ClapSettings
from shardkit.builders.media import AUDIO_SUFFIXES, TooLongError, open_media, read_audio
from shardkit.builders.text import Tokenizer, make_tokenizer

MAX_CLIP_S = 3600


class Clap(Recipe[ClapSettings]):
    """Sounds with captions, as LAION-CLAP trains on them."""

    name = "clap"
    settings_type = ClapSettings
    accepts = Accepts(
        media=AUDIO_SUFFIXES, sidecars=frozenset({".json", ".txt", ".lab"}), columns=("path", "text", "label")
    )

    @classmethod
    def class_folders(cls, settings: ClapSettings) -> bool:
        return settings.label_from_folder

    @classmethod
    def prepare(
        cls, settings: ClapSettings, inputs: Iterable[Input], job: Job
    ) -> tuple[ClapSettings, dict[str, bytes]]:
        if settings.class_label_path:
            classes = text.read_classes(settings.class_label_path, settings.encoding)
        else:
            classes = {name: n for n, name in enumerate(classes_of(census(inputs, texts=False), job, as_names=True))}
        tokenizer = make_tokenizer(settings.tokenizer or text.TOKENIZERS[settings.tmodel or "roberta"])
        assets = {"tokenizer.json": tokenizer.data}
        if classes:
            assets["classes.json"] = json.dumps(classes, ensure_ascii=False).encode()
        tmodel = settings.tmodel or text.guess_tmodel(tokenizer)
        return replace(settings, tmodel=tmodel), assets

    def extend(self, inputs: Iterable[Input], job: Job) -> ClapSettings:
        is_open = self._classes and not self.settings.class_label_path
        if new := new_classes(self._classes, inputs) if is_open else ():
            raise UsageError(
                f"the new inputs have the label {new[0]!r:.60}, which the dataset's classes lack. Build it again with "
                "all the inputs, or with a class_label_path that lists every class"
            )
        return self.settings

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self.assets["tokenizer.json"])

    @cached_property
    def _classes(self) -> dict[str, int]:
        return dict(json.loads(self.assets.get("classes.json", b"{}")))

    @cached_property
    def _class_num(self) -> int:
        return max(self._classes.values(), default=-1) + 1

    def fields(self) -> Sequence[Field | Window]:
        settings, ids = self.settings, narrowest(0, self._tokenizer.vocab_size - 1)
        width, lengths = settings.context_length, narrowest(0, settings.context_length)
        fields: list[Field | Window] = [
            Field("audio", "int16", (None,)),
            Field("caption_ids", ids, (None, width), per="basis"),
            Field("caption_lengths", lengths, (None,), per="basis"),
            Field("caption_counts", "uint16", (len(text.POOLS),), per="basis"),
            Field("start", "int32", per="view"),
            Field("caption", "uint16", (2,), per="view"),  # the pool, and the place in it
            Field("text", ids, (width,), per="view"),
            Field("text_length", lengths, per="view"),
            Window("waveform", "audio", "start", settings.clip_samples),
        ]
        if settings.fusion:
            fields += [
                Field("mel", "float32", (None, settings.mel_bins)),
                Field("mel_start", "int32", (4,), per="view"),
                Window("mel_fusion", "mel", "mel_start", settings.chunk_frames),
            ]
        if self._classes:
            fields.append(Field("class_bits", "uint8", (-(-self._class_num // 8),)))
        return fields

    def load(self, item: Input, job: Job) -> Iterator[Row]:
        settings = self.settings
        labels = text.labels_of(item)
        captions = text.captions_of(item, labels, settings, job)
        audio = read_audio(
            item.file, settings.sample_rate, channel=settings.channel, max_duration_s=MAX_CLIP_S, job=job
        )
        signal, source_rate, cut = audio.samples, audio.source_sample_rate, cut_origin(audio.cut_s)
        job.count("clips resampled", source_rate != settings.sample_rate)
        samples = np.multiply(signal.clip(-1, 1, out=signal), np.float32(32767), out=signal).astype(np.int16)
        del audio, signal  # an hour of it takes 0.7 GB
        values = {"audio": samples, **self._tokens(captions, job)}
        if settings.fusion:
            values["mel"] = fusion.stored_mel(samples, settings)
        if self._classes:
            values["class_bits"] = self._class_bits(labels, job)
        duration_s = len(samples) / settings.sample_rate
        strings = {"audio_orig_sr": source_rate, "duration_s": duration_s, "labels": labels, "captions": captions}
        yield Row(values, _names(item) | strings | cut)

    def _tokens(self, captions: Sequence[Sequence[str]], job: Job) -> dict[str, Any]:
        settings = self.settings
        ids, lengths = text.tokenize([caption for pool in captions for caption in pool], self._tokenizer, settings, job)
        job.count("captions cut to context_length", int((lengths > settings.context_length).sum()))
        return {
            "caption_ids": ids,
            "caption_lengths": lengths.clip(max=settings.context_length),
            "caption_counts": list(map(len, captions)),
        }

    def updatable(self) -> dict[str, list[str]]:
        captions = ["caption_ids", "caption_lengths", "caption_counts", "caption", "text", "text_length"]
        return {"text": captions, "label": captions + (["class_bits"] if self._classes else [])}

    def update(self, row: Row, cells: Mapping[str, Any], job: Job) -> Row:
        (plain, *augmented), labels = row.origin["captions"], list(cells.get("label", row.origin["labels"]))
        if "text" not in cells and plain == text.from_labels(row.origin["labels"], self.settings):
            if not labels:
                raise InputError(job.name, "no caption or label")
            plain = text.from_labels(labels, self.settings)
        captions = [list(cells.get("text", plain)), *augmented]
        values = self._tokens(captions, job)
        if self._classes and "label" in cells:
            if unknown := set(labels).difference(self._classes, row.origin["labels"]):
                raise InputError(job.name, "label not among the classes", f"it is {min(unknown)!r:.60}")
            values["class_bits"] = self._class_bits(labels, job)
        return Row(values, {"labels": labels, "captions": captions})

    def with_tokenizer(self, name: str, job: Job) -> tuple[ClapSettings, dict[str, bytes]]:
        tokenizer, tmodel = make_tokenizer(name), self.settings.tmodel
        if tmodel == text.guess_tmodel(self._tokenizer):  # any other was the user's choice
            tmodel = text.guess_tmodel(tokenizer)
        return replace(self.settings, tokenizer=name, tmodel=tmodel), {"tokenizer.json": tokenizer.data}

    def _class_bits(self, labels: Sequence[str], job: Job) -> Array:
        known = [self._classes[label] for label in labels if label in self._classes]
        job.drop("labels that are not among the classes", len(labels) - len(known))
        hot = np.zeros(self._class_num, bool)
        hot[known] = True
        return np.packbits(hot, bitorder="little")

    def views(self, rows: Sequence[Row], seeds: U64) -> Mapping[str, Any]:
        drawn = [self._views_of(row.values, row_seeds) for row, row_seeds in zip(rows, seeds, strict=True)]
        return {key: np.stack([views[key] for views in drawn]) for key in drawn[0]}

    def _views_of(self, values: Mapping[str, Array], seeds: U64) -> dict[str, Array]:
        settings, samples, counts = self.settings, len(values["audio"]), values["caption_counts"].tolist()
        pool = list(text.POOLS).index(settings.text_augment_selection)
        pool = pool if counts[pool] else 0
        # Views go round one shuffle of the captions, since independent draws would leave some unseen for ever.
        place = np.resize(np.random.default_rng(seeds[0]).permutation(counts[pool]), len(seeds))
        caption = sum(counts[:pool]) + place
        draws = splitmix64(np.add.outer(splitmix64(seeds), np.arange(5, dtype=np.uint64)))
        views = {
            "start": draws[:, 4] % np.uint64(max(0, samples - settings.clip_samples) + 1),
            "caption": np.stack([np.full_like(place, pool), place], 1),
            "text": values["caption_ids"][caption],
            "text_length": values["caption_lengths"][caption],
        }
        if settings.fusion:
            firsts, choices = np.array(fusion.start_ranges(samples, settings), np.uint64)
            views["mel_start"] = firsts + draws[:, :4] % choices
        return views

    def finish_settings(self) -> Mapping[str, Any]:
        # The spectrogram's settings and the classes are here so that datasets which differ in them do not mix.
        mel = ("window_size", "hop_size", "fmin", "fmax") if self.settings.fusion else ()
        names = ("sample_rate", "data_filling", "longer_from", "tmodel", *mel)
        classes = {"class_num": self._class_num, "classes": stable_hash(*sorted(self._classes.items()))}
        return {name: getattr(self.settings, name) for name in names} | classes

    def finish_kinds(self) -> Mapping[str, Any]:
        rate_hz = self.settings.sample_rate
        names = {index: name for name, index in self._classes.items()}
        return {
            "waveform": {"name": "waveform", "rate_hz": rate_hz},
            "mel_fusion": {"name": "spectrogram", "time_axis": -2, "rate_hz": rate_hz / self.settings.hop_size},
            "text": "tokens",
            "text/input_ids": {"name": "tokens", "mask": "text/attention_mask"},
            "class_label": {"name": "class", "classes": [names.get(index, "") for index in range(self._class_num)]},
        }

    def check(self, stored: Mapping[str, Array]) -> Iterator[tuple[str, str, Any]]:
        settings, samples, start = self.settings, stored["audio/length"], stored["start"]
        yield "audio", "is empty", samples < 1
        yield "start", "is outside the clip", (start < 0) | (start > (samples - settings.clip_samples).clip(0))
        yield "waveform", "holds -32768, which no sample rounds to", stored["waveform"].min(1) < -32767
        yield "text", "has an id outside the vocabulary", (stored["text"] >= self._tokenizer.vocab_size).any(1)
        yield "text_length", "is over context_length", stored["text_length"] > settings.context_length
        if settings.fusion:
            firsts, choices = np.array([fusion.start_ranges(n, settings) for n in samples.tolist()]).transpose(1, 0, 2)
            offset = stored["mel_start"] - firsts
            yield "mel_start", "is outside its third of the clip", ((offset < 0) | (offset >= choices)).any(1)
            yield "mel_fusion", "is not finite", ~np.isfinite(stored["mel_fusion"]).all((1, 2, 3))
        if self._classes:
            spare = np.unpackbits(stored["class_bits"], 1, bitorder="little")[:, self._class_num :]
            yield "class_bits", "names a class that does not exist", spare.any(1)

    def survey(self, item: Input) -> tuple[float, str]:
        captions = text.captions_of(item, text.labels_of(item), self.settings, Job(item.name))[0]
        with open_media(item.file) as media:
            if media.duration_s > MAX_CLIP_S:
                raise TooLongError(item.name, "too long", f"the limit is {MAX_CLIP_S} s; cut it into clips")
        return 1.0, captions[0][:60] + (f" (and {len(captions) - 1} more)" if len(captions) > 1 else "")


def _names(item: Input) -> dict[str, Any]:
    """The names that WebDataset and the original give a sample."""
    name, path = item.file.name, PurePosixPath(item.file.name)
    tar = re.match(r"(.*?\.t(?:ar|gz)(?:\.\w+)?)/(.*)", name, re.IGNORECASE) if item.file.in_tar else None
    url, member = tar.groups() if tar else (name, name)
    return {
        "source": item.name,
        "__url__": url,
        "__key__": member.removesuffix(path.suffix),
        "audio_name": path.name,
        "text_name": PurePosixPath(item.sidecars[0].name).name if item.sidecars else None,
    }


RECIPES = (Clap,)
PUBLISHED = True  # listed as a published model's own loader
