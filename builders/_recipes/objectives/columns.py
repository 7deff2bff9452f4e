"""mt, prefixlm, cls and cls_mlm: one row from the tab-separated cells of a line, or from the columns of a record."""

import contextlib
import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np

from shardkit import UsageError
from shardkit.builders import Input, InputError, Job, Row, all_inputs, class_order
from shardkit.builders._recipes._labels import MAX_CLASSES, tell_classes
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.objectives.components import Component
from shardkit.builders._recipes.objectives.components.labels import Labels
from shardkit.builders._recipes.objectives.components.masking import Masking
from shardkit.builders._recipes.objectives.components.runs import Runs
from shardkit.builders._recipes.objectives.components.tokens import Tokens
from shardkit.builders._recipes.objectives.components.vocabulary import (
    Vocabulary,
    parsed_tokenizer,
    tokenizer_with_roles,
)
from shardkit.builders._recipes.objectives.corpus import CorpusEntry, CorpusObjective, rows_of
from shardkit.builders._recipes.objectives.objective import ENCODER_DECODER
from shardkit.builders._recipes.objectives.settings import ClsMlmSettings, ClsSettings, CorpusSettings, MtSettings
from shardkit.builders.text import class_name

S = TypeVar("S", bound=CorpusSettings)
C = TypeVar("C", bound=ClsSettings)

TARGET_TOKENIZER = "tgt_tokenizer.json"
_CUT = "tokens cut to fit seq_length"
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


class Columned(CorpusObjective[S]):
    @classmethod
    def all_quoted(cls, cells: list[str]) -> bool:
        """Whether a line surely has every cell in a spreadsheet's quotes."""
        return False

    @classmethod
    def _unquoted(cls, cells: list[str]) -> list[str]:
        """Quotes are text in the plain format, unless doubled ones within a cell show that a spreadsheet added them."""
        surely = cls.all_quoted(cells)
        return [
            cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) and (surely or '""' in cell[1:-1]) else cell
            for cell in cells
        ]

    @classmethod
    def read_text(cls, settings: S, item: Input, job: Job) -> Iterator[CorpusEntry]:
        counts = sorted(set(map(len, cls.layouts)))
        reason = f"lines without {' or '.join(map(str, counts))} tab-separated cells"
        headers, first = set(cls.layouts), True
        for position, (line,) in super().read_text(settings, item, job):
            cells = line.strip().split("\t")
            if len(cells) not in counts:
                job.drop(reason)
                continue
            if '"' in line:
                cells = cls._unquoted(cells)
            if first and tuple(cell.strip().lower() for cell in cells) in headers:
                job.drop("header lines")
            else:
                yield position, cells
            first = False

    @classmethod
    def read_cells(cls, cells: list[Any]) -> list[str] | None:
        return cells if all(isinstance(cell, str) for cell in cells) else None

    @classmethod
    def subject(cls, settings: S, cells: list[str]) -> bytes:
        """The first text, which may have several translations, continuations or labels."""
        return super().subject(settings, cls.texts_in(settings, cells)[:1])


def _two_texts(
    batch: Sequence[CorpusEntry], first: Vocabulary, second: Vocabulary, job: Job
) -> tuple[Runs, Runs, Array]:
    """Both sides, tokenised, and the positions of the entries that have tokens on both."""
    a, b = first.encode([cells[0] for _, cells in batch], job), second.encode([cells[1] for _, cells in batch], job)
    kept = (a.lengths > 0) & (b.lengths > 0)
    job.drop("pairs with a side that has no tokens", len(kept) - kept.sum())
    return a[kept], b[kept], np.array([position for position, _ in batch])[kept]


def _overflow(runs: Runs, room: Array | int) -> int:
    return int(np.maximum(runs.lengths - np.maximum(room, 0), 0).sum())


class Mt(Columned[MtSettings]):
    """Translation, or any other task from one text to another."""

    name, settings_type, order = "mt", MtSettings, ENCODER_DECODER
    layouts = (("source", "target"), ("src", "tgt"), ("input", "output"))
    plain_format = "source, tab, target on each line"

    @classmethod
    def texts_in(cls, settings: MtSettings, cells: list[str]) -> list[str]:
        return cells if settings.tgt_tokenizer is None else cells[:1]

    @classmethod
    def prepare(cls, settings: MtSettings, inputs: Iterable[Input], job: Job) -> tuple[MtSettings, dict[str, bytes]]:
        settings, assets = super().prepare(settings, inputs, job)
        if (spec := settings.tgt_tokenizer) is not None:
            assets[TARGET_TOKENIZER] = tokenizer_with_roles(
                spec, settings, job, roles=cls.roles, sentinels=0, sample=tuple
            )
        return settings, assets

    @cached_property
    def target(self) -> Tokens:
        json = self.assets.get(TARGET_TOKENIZER)
        vocabulary = self.vocabulary if json is None else Vocabulary(parsed_tokenizer(json), self.settings)
        return Tokens(vocabulary, self.settings.tgt_seq_length + 1, "target")

    def make_components(self) -> list[Component]:
        return [self.tokens, self.target]

    def finish_kinds(self) -> dict[str, Any]:
        kinds = super().finish_kinds()
        if TARGET_TOKENIZER in self.assets:
            for key in ("tgt_in", "tgt_out", "labels", "decoder_input_ids"):
                kinds[key]["tokenizer"] = TARGET_TOKENIZER
        return kinds

    def convert(self, source: str, batch: Sequence[CorpusEntry], job: Job) -> Iterator[Row]:
        a, b, positions = _two_texts(batch, self.vocabulary, self.target.vocabulary, job)
        values: dict[str, Array] = {}
        for side, runs, reason in ((self.tokens, a, _CUT), (self.target, b, "tokens cut to fit tgt_seq_length")):
            job.drop(reason, _overflow(runs, side.width - 1))
            values |= side.lay_out([side.vocabulary.cls, runs, side.vocabulary.sep])
        return rows_of(values, source, positions)


class Prefixlm(Columned[CorpusSettings]):
    """Next-token prediction on a continuation, after a prefix that is fully visible."""

    name, settings_type, order = "prefixlm", CorpusSettings, ("src", "tgt", "seg")
    layouts = (("prefix", "continuation"), ("prompt", "completion"), *Mt.layouts)
    plain_format = "prefix, tab, continuation on each line"

    @cached_property
    def tokens(self) -> Tokens:
        # One more than a row shows, because the last position's target is the token after it.
        return Tokens(self.vocabulary, self.settings.seq_length + 1, two_segments=True)

    def make_components(self) -> list[Component]:
        return [self.tokens]

    def convert(self, source: str, batch: Sequence[CorpusEntry], job: Job) -> Iterator[Row]:
        vocabulary = self.vocabulary
        a, b, positions = _two_texts(batch, vocabulary, vocabulary, job)
        kept = a.lengths + 2 < self.settings.seq_length
        job.drop("pairs whose prefix fills seq_length", len(kept) - kept.sum())
        a, b = a[kept], b[kept]
        job.drop(_CUT, _overflow(b, self.tokens.width - 2 - a.lengths))
        values = self.tokens.lay_out([vocabulary.cls, a, vocabulary.sep], [b, vocabulary.sep])
        return rows_of(values, source, positions[kept])


class Classified(Columned[C]):
    layouts = (
        ("label", "text", "text_b"),
        ("label", "text"),
        ("label", "text_a", "text_b"),
        ("label", "sentence1", "sentence2"),
        ("label", "premise", "hypothesis"),
        ("label", "text_a"),
        ("label", "sentence"),
        ("label", "content"),
    )
    plain_format = "label, tab, text, and optionally tab, second text on each line"
    closes_single: ClassVar[bool]  # whether a lone text ends in SEP

    @classmethod
    def all_quoted(cls, cells: list[str]) -> bool:
        return cells[0].startswith('"')

    @classmethod
    def read_cells(cls, cells: list[Any]) -> list[str] | None:
        return super().read_cells([cells[0] if isinstance(cells[0], str) else class_name(cells[0]), *cells[1:]])

    @classmethod
    def texts_in(cls, settings: C, cells: list[str]) -> list[str]:
        return cells[1:]

    @classmethod
    def prepare(cls, settings: C, inputs: Iterable[Input], job: Job) -> tuple[C, dict[str, bytes]]:
        settings, assets = super().prepare(settings, inputs, job)
        if settings.classes:
            return settings, assets
        labels = Counter[str]()
        for item in all_inputs(inputs):
            with contextlib.suppress(InputError):  # `load` will report it
                labels.update(Counter(cells[0] for _, cells in cls.read(settings, item, Job(item.name))))
            if len(labels) > MAX_CLASSES:
                raise UsageError(f"the inputs have over {MAX_CLASSES:,} different labels; is the label column right?")
        tell_classes(classes := class_order(labels), job)
        return dataclasses.replace(settings, classes=classes), assets

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens(self.vocabulary, self.settings.seq_length, two_segments=True)

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.settings.classes)

    def finish_kinds(self) -> dict[str, Any]:
        label = {"name": "class", "classes": self.settings.classes}
        keys = ("tgt_cls", "class_labels") if "tgt_cls" in self.order else ("tgt", "labels")
        return super().finish_kinds() | dict.fromkeys(keys, label)

    def make_components(self) -> list[Component]:
        return [self.tokens, self.labels]

    def convert(self, source: str, batch: Sequence[CorpusEntry], job: Job) -> Iterator[Row]:
        vocabulary, width = self.vocabulary, self.tokens.width
        numbers = [self.labels.number(class_name(cells[0])) for _, cells in batch]
        labelled = [entry for entry, number in zip(batch, numbers, strict=True) if number is not None]
        job.drop(f"texts whose label is {self.labels.fault}", len(batch) - len(labelled))
        labels = np.array([number for number in numbers if number is not None], self.labels.dtype)

        seconds = [cells[2].strip() if len(cells) == 3 else "" for _, cells in labelled]
        a = vocabulary.encode([cells[1] for _, cells in labelled], job)
        paired, given = np.array(list(map(bool, seconds)), bool), vocabulary.encode(list(filter(None, seconds)), job)
        lengths = np.zeros(len(seconds), np.int64)
        lengths[paired] = given.lengths
        b = Runs.adjacent(given.ids, lengths)
        kept = a.lengths + b.lengths > 0
        job.drop("texts without tokens", len(kept) - kept.sum())
        a, b, paired = a[kept], b[kept], paired[kept]

        job.drop(_CUT, _overflow(a, width - 1) + _overflow(b, width - 2 - a.lengths))
        first_sep, second_sep = (Runs.where(has, vocabulary.sep) for has in (paired | self.closes_single, paired))
        values = self.tokens.lay_out([vocabulary.cls, a, first_sep], [b, second_sep])
        positions = np.array([position for position, _ in labelled])
        return rows_of({**values, "label": labels[kept]}, source, positions[kept])

    def advise(self, dropped: Mapping[str, int]) -> str:
        if any("label" in reason for reason in dropped):
            return "Labels are whole numbers from 0, or the names in --set 'classes=[\"NAME\", ...]'."
        return super().advise(dropped)


class Cls(Classified[ClsSettings]):
    """Classification of a text or a pair of texts."""

    name, settings_type, order = "cls", ClsSettings, ("src", "tgt", "seg")
    closes_single = False


class ClsMlm(Classified[ClsMlmSettings]):
    """Classification together with masked language modelling."""

    name, settings_type, order = "cls_mlm", ClsMlmSettings, ("src", "tgt_mlm", "tgt_cls", "seg")
    roles, closes_single = ("pad", "cls", "sep", "mask"), True

    def make_components(self) -> list[Component]:
        return [*super().make_components(), Masking(self.vocabulary, self.settings)]
