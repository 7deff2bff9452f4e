"""Objectives that pair a media file with a text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from shardkit.builders import Input, InputError, Job, Row
from shardkit.builders._recipes.objectives.objective import TextObjective, each_row
from shardkit.builders._recipes.objectives.settings import TextSettings

S = TypeVar("S", bound=TextSettings)


class Captioned(TextObjective[S]):
    @classmethod
    def said(cls, settings: S, item: Input, job: Job) -> Sequence[str]:
        return item.texts

    @classmethod
    def texts(cls, settings: S, item: Input, job: Job) -> Sequence[str]:
        """The captions of a file, each of which becomes a row."""
        texts = cls.said(settings, item, job)
        job.count("texts from a table" if item.listed_texts else "texts from sidecar files", len(texts))
        if not texts:
            raise InputError(
                item.name, "no text", "give an input table with a text column, or a .txt file of the same name"
            )
        return texts

    @classmethod
    def training_texts(cls, settings: S, item: Input, job: Job) -> Sequence[str]:
        is_held_out = item.split != "train" or (job.holdout and job.split(item.group) != "train")
        return () if is_held_out else cls.texts(settings, item, Job(item.name))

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
                yield Row({**media.values, **tokens}, {**media.origin, "text": text})
            else:
                job.drop("texts without tokens")

    def survey(self, item: Input) -> tuple[float, str]:
        texts = self.texts(self.settings, item, Job(item.name))
        return len(texts), repr(texts[0][:60])

    def advise(self, dropped: Mapping[str, int]) -> str:
        return f"{self.name} reads an input table with text, tab, path on each line, or files with a .txt beside each."
