"""Objectives that pair a media file with a text."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from shardkit.builders import Input, InputError, Job, Row
from shardkit.builders._recipes._cells import texts_in
from shardkit.builders._recipes._repeats import Repeats
from shardkit.builders._recipes.objectives.objective import TextObjective, each_row
from shardkit.builders._recipes.objectives.settings import TextSettings
from shardkit.builders.text import read_text

S = TypeVar("S", bound=TextSettings)

_MAX_SIDECAR_BYTES = 1_000_000


def sidecar_text(item: Input, suffix: str, encoding: str | None) -> str | None:
    sidecar = item.sidecar(suffix)
    return read_text(sidecar, encoding, max_bytes=_MAX_SIDECAR_BYTES) if sidecar else None


class Captioned(TextObjective[S]):
    @classmethod
    def text_beside(cls, settings: S, item: Input, job: Job) -> str | None:
        return sidecar_text(item, ".txt", settings.encoding)

    @classmethod
    def texts(cls, settings: S, item: Input, job: Job) -> list[str]:
        """The captions of a file. A cell may list several, as COCO's do."""
        texts = texts_in(item.columns.get("text"), item.name)
        job.count("texts from a table", len(texts))
        if not texts and (beside := (cls.text_beside(settings, item, job) or "").strip()):
            job.count("texts from sidecar files")
            texts = [beside]
        if not texts:
            raise InputError(
                item.name, "no text", "give an input table with a text column, or a .txt file of the same name"
            )
        return texts

    @classmethod
    def training_texts(cls, settings: S, item: Input, repeats: Repeats, job: Job) -> list[str]:
        is_held_out = job.split(repeats.group_of_file(item.file)) != "train"
        return [] if is_held_out else cls.texts(settings, item, Job(item.name))

    def media(self, item: Input, job: Job) -> Row | None:
        """What the rows of a file share, or None if it is dropped."""
        raise NotImplementedError

    def load(self, item: Input, job: Job) -> Iterator[Row]:
        texts, media = self.texts(self.settings, item, job), self.media(item, job)
        if media is None:
            return
        vocabulary, room = self.vocabulary, self.tokens.width - 2
        runs = vocabulary.encode(texts, job)
        job.drop("tokens cut to fit seq_length", (runs.lengths - runs.head(room).lengths).sum())
        values = each_row(self.tokens.lay_out([vocabulary.cls, runs.head(room), vocabulary.sep]))
        for text, length, tokens in zip(texts, runs.lengths, values, strict=True):
            if length:
                yield Row({**media.values, **tokens}, {**media.origin, "text": text}, media.group)
            else:
                job.drop("texts without tokens")

    def survey(self, item: Input) -> tuple[float, str]:
        texts = self.texts(self.settings, item, Job(item.name))
        return len(texts), repr(texts[0][:60])

    def advise(self, dropped: Mapping[str, int]) -> str:
        return f"{self.name} reads an input table with text, tab, path on each line, or files with a .txt beside each."
