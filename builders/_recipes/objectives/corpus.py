"""Objectives that read a text corpus: entries come from lines or records, and are tokenised a batch at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardkit import UsageError
from shardkit.builders import Accepts, Input, InputError, Job, Piece, Row
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.objectives.components.runs import Runs
from shardkit.builders._recipes.objectives.objective import TextObjective, each_row
from shardkit.builders._recipes.objectives.settings import CorpusSettings, ProseSettings
from shardkit.builders._recipes.objectives.wrapping import is_wrapped, paragraphs_of, sentences_of, unwrapped
from shardkit.builders.text import has_records, is_null, read_lines, read_paragraphs, read_records

S = TypeVar("S", bound=CorpusSettings)
P = TypeVar("P", bound=ProseSettings)
CorpusEntry = tuple[int, list[str]]  # a position in the file, with a document's sentences or a line's cells
Layouts = tuple[tuple[str, ...], ...]

_BATCH_CHARACTERS = 250_000
_COMPRESSED = (".gz", ".zst", ".zstd", ".bz2", ".xz", ".parquet")
_TYPICAL_COMPRESSION = 3


@dataclass(frozen=True, slots=True)
class Documents:
    """Tokenised documents of one file. Document i has the sentences from edges[i] up to edges[i + 1]."""

    source: str
    positions: Array
    sentences: Runs
    edges: Array

    def spans(self) -> Iterator[tuple[int, int]]:
        return zip(self.edges[:-1].tolist(), self.edges[1:].tolist(), strict=True)

    def origins(self) -> list[dict[str, Any]]:
        return [{"source": self.source, "position": position} for position in self.positions.tolist()]


def rows_of(values: Mapping[str, Array], source: str, positions: Array, **details: Array) -> Iterator[Row]:
    """Rows that each come from the one document at their position. `details` add to their origins."""
    origins = each_row({name: array.tolist() for name, array in {"position": positions, **details}.items()})
    for row, origin in zip(each_row(values), origins, strict=True):
        yield Row(row, {"source": source, **origin})


class CorpusObjective(TextObjective[S]):
    """By default a document is one line, or the text of one record."""

    accepts = Accepts(
        corpora=frozenset({".txt", ".tsv", ".csv", ".jsonl", ".ndjson", ".json", ".parquet", ".arrow"}), by_part=True
    )
    layouts: ClassVar[Layouts] = (("text",), ("content",), ("document",), ("sentence",))  # usual columns, best first
    plain_format: ClassVar[str] = "one document a line"

    @classmethod
    def read_text(cls, settings: S, item: Input, job: Job) -> Iterator[CorpusEntry]:
        lines = read_lines(item, job, settings.encoding)
        return ((position, [line]) for position, line in lines if line and not line.isspace())

    @classmethod
    def read_cells(cls, cells: list[Any]) -> list[str] | None:
        """The entry that a record's chosen cells make, if they are usable."""
        sentences = _as_lines(cells[0])
        return None if sentences is None else ["\n".join(sentences)]

    def convert(self, source: str, batch: Sequence[CorpusEntry], job: Job) -> Iterable[Row | Piece]:
        raise NotImplementedError

    @classmethod
    def read(cls, settings: S, item: Input, job: Job) -> Iterator[CorpusEntry]:
        if not has_records(item, settings.encoding):
            return cls.read_text(settings, item, job)
        return cls.record_entries(settings, item, job, cls.read_cells)

    @classmethod
    def record_entries(
        cls, settings: S, item: Input, job: Job, read_cells: Callable[[list[Any]], list[str] | None]
    ) -> Iterator[CorpusEntry]:
        layouts = (settings.columns,) if settings.columns else cls.layouts
        wanted = {part for layout in layouts for name in layout for part in (name, name.partition(".")[0])}
        unmatched = matched = 0
        for position, record in read_records(item, job, settings.encoding, columns=wanted):
            cells = _cells(record, layouts)
            entry = None if cells is None else read_cells(cells)
            if entry is None:
                unmatched += 1
            else:
                matched += 1
                yield position, entry
        if unmatched and not matched:
            looked_for = " or ".join("+".join(layout) for layout in layouts[:3])
            advice = f"looked for text in {looked_for}; name the columns with --set 'columns=[\"NAME\", ...]'"
            raise InputError(item.name, "has no record with the columns needed", advice)
        job.drop("records without text in the columns needed", unmatched)

    @classmethod
    def texts_in(cls, settings: S, cells: list[str]) -> list[str]:
        """The texts of an entry that the tokenizer encodes."""
        return cells

    @classmethod
    def subject(cls, settings: S, cells: list[str]) -> bytes:
        """What an entry is about. Entries with the same subject share a split."""
        return "\n".join(cells).strip().encode(errors="replace")

    @classmethod
    def group(cls, settings: S, source: str, entry: CorpusEntry, job: Job) -> str:
        """What decides an entry's split: its own cells, or else its subject."""
        record = f"{source}:{entry[0]}"
        if job.is_placed(record) or not job.holdout:
            return record
        return f"subject {xxh3_64_hexdigest(cls.subject(settings, entry[1]))}"

    @classmethod
    def training_texts(cls, settings: S, item: Input, job: Job) -> Iterator[str]:
        own = job.for_input(item.name, item.split)
        for entry in cls.read(settings, item, own) if item.split == "train" else ():
            if own.split(cls.group(settings, item.file.name, entry, own)) == "train":
                yield from cls.texts_in(settings, entry[1])

    @classmethod
    def prepare(cls, settings: S, inputs: Iterable[Input], job: Job) -> tuple[S, dict[str, bytes]]:
        if settings.columns and len(settings.columns) not in map(len, cls.layouts):
            raise UsageError(
                f"setting columns is {list(settings.columns)}, but {cls.name} reads columns like {list(cls.layouts[0])}"
            )
        return super().prepare(settings, inputs, job)

    def load(self, item: Input, job: Job) -> Iterator[Row | Piece]:
        source = item.file.name
        for batch in _batches(self.read(self.settings, item, job), self.tokens.width):
            if not job.divides:
                yield from self.convert(source, batch, job)
                continue
            splits: dict[str, tuple[str, list[CorpusEntry]]] = {}  # the first group of each, and its entries
            for entry in batch:
                group = self.group(self.settings, source, entry, job)
                splits.setdefault(job.split(group), (group, []))[1].append(entry)
            for group, entries in splits.values():
                yield from (replace(each, group=group) for each in self.convert(source, entries, job))

    def documents(self, source: str, batch: Sequence[CorpusEntry], job: Job) -> Documents:
        """Tokenise a batch, leaving out sentences, and then documents, that have no tokens."""
        sentences = self.vocabulary.encode([text for _, texts in batch for text in texts], job)
        kept = sentences.lengths > 0
        job.drop("texts without tokens", len(kept) - kept.sum())
        owners = np.repeat(np.arange(len(batch)), [len(texts) for _, texts in batch])
        counts = np.bincount(owners[kept], minlength=len(batch))
        positions = np.array([position for position, _ in batch])[counts > 0]
        return Documents(source, positions, sentences[kept], np.append(0, counts[counts > 0].cumsum()))

    def pieces(self, source: str, batch: Sequence[CorpusEntry], job: Job) -> Iterator[Piece]:
        """For objectives that put several documents in a row."""
        yield Piece(self.documents(source, batch, job))

    def survey(self, item: Input) -> tuple[float, str]:
        job = Job(item.name)
        batches = _batches(self.read(self.settings, item, job), self.tokens.width)
        sample = next(batches, [])
        made = list(self.convert(item.file.name, sample, job)) if sample else []
        pieces = [piece.value for piece in made if isinstance(piece, Piece)]
        rows = sum(1 for _ in self.pack(iter(pieces), job)) if pieces else len(made)
        if next(batches, None) is None:
            return rows, ""
        part_bytes = item.file.size / (item.part or (0, 1))[1]
        packed = item.file.suffix in _COMPRESSED
        sample_bytes = sum(len(text.encode(errors="replace")) + 1 for _, texts in sample for text in texts)
        return rows * max(1, part_bytes * (_TYPICAL_COMPRESSION if packed else 1) / sample_bytes), ""

    def advise(self, dropped: Mapping[str, int]) -> str:
        if any("seq_length" in reason for reason in dropped):
            return "Raise the length that the reasons name, as in --set seq_length=512."
        columns = min(self.layouts, key=len)
        return f"{self.name} reads {self.plain_format}, or records with {' and '.join(columns)}."


class ProseObjective(CorpusObjective[P]):
    """Its plain text may be wrapped prose, where a line is neither a document nor a sentence."""

    @classmethod
    def read(cls, settings: P, item: Input, job: Job) -> Iterator[CorpusEntry]:
        if has_records(item, settings.encoding):
            return cls.read_table(settings, item, job)
        lines = (line for _, line in read_lines(replace(item, part=None), Job(item.name), settings.encoding))
        if not _joins_lines(settings, item, job, lines):
            return cls.read_text(settings, item, job)
        paragraphs = read_paragraphs(item, job, settings.encoding)
        return ((position, cls.read_paragraph(unwrapped(lines))) for position, lines in paragraphs)

    @classmethod
    def read_table(cls, settings: P, item: Input, job: Job) -> Iterator[CorpusEntry]:
        return cls.record_entries(settings, item, job, cls.read_cells)

    @classmethod
    def read_paragraph(cls, paragraph: str) -> list[str]:
        return [paragraph]


class SentenceObjective(ProseObjective[P]):
    """A document is the lines between blank lines, or the lines of one record's text. Each line is a sentence."""

    plain_format = "one sentence a line, with a blank line between documents"

    @classmethod
    def read_table(cls, settings: P, item: Input, job: Job) -> Iterator[CorpusEntry]:
        entries = cls.record_entries(settings, replace(item, part=None), Job(item.name), _lines_of_text)
        is_joined = _joins_lines(settings, item, job, (line for _, lines in entries for line in lines))
        return cls.record_entries(settings, item, job, cls._read_wrapped_cells if is_joined else cls.read_cells)

    @classmethod
    def _read_wrapped_cells(cls, cells: list[Any]) -> list[str] | None:
        if not isinstance(cells[0], str):  # a list is divided into sentences already
            return cls.read_cells(cells)
        paragraphs = paragraphs_of(cells[0].splitlines())
        return [sentence for lines in paragraphs for sentence in sentences_of(unwrapped(lines))] or None

    @classmethod
    def read_text(cls, settings: P, item: Input, job: Job) -> Iterator[CorpusEntry]:
        return read_paragraphs(item, job, settings.encoding)

    @classmethod
    def read_paragraph(cls, paragraph: str) -> list[str]:
        return sentences_of(paragraph)

    @classmethod
    def read_cells(cls, cells: list[Any]) -> list[str] | None:
        texts = _as_lines(cells[0]) or ()
        return [line for text in texts for line in text.splitlines() if line.strip()] or None


def _joins_lines(settings: ProseSettings, item: Input, job: Job, lines: Iterator[str]) -> bool:
    """`lines` are those of the whole file, so that all its parts are read alike."""
    if settings.paragraphs is not None:
        return settings.paragraphs
    with suppress(InputError):  # the part that holds the fault reports it
        if is_wrapped(lines):
            job.count("files of wrapped prose, whose lines were joined", not item.part or item.part[0] == 0)
            return True
    return False


def _lines_of_text(cells: list[Any]) -> list[str]:
    """The lines of a record's text, and a blank one to end it."""
    return [*cells[0].splitlines(), ""] if isinstance(cells[0], str) else [""]


def _as_lines(cell: Any) -> list[str] | None:
    if isinstance(cell, str):
        return [cell]
    return cell if isinstance(cell, list) and all(isinstance(line, str) for line in cell) else None


def _cells(record: Mapping[str, Any], layouts: Layouts) -> list[Any] | None:
    """The cells of the first layout that the record has. "translation.en" looks inside a cell."""
    for layout in layouts:
        cells = [record[name] if name in record else _nested(record, name) for name in layout]
        if not any(map(is_null, cells)):
            return cells
    return None


def _nested(value: Any, name: str) -> Any:
    for key in name.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _batches(entries: Iterable[CorpusEntry], width: int) -> Iterator[list[CorpusEntry]]:
    """Even a short entry can fill a row of `width` with padding, so that counts towards a batch's size too."""
    batch, characters = list[CorpusEntry](), 0
    for entry in entries:
        batch.append(entry)
        characters += 1 + width // 16 + sum(map(len, entry[1]))
        if characters >= _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch
