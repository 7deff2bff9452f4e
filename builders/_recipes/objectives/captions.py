"""Objectives that pair a media file with a text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from shardkit.builders import Input, InputError, Job, Row
from shardkit.builders._recipes._texts import one_text
from shardkit.builders._recipes.objectives.components.vocabulary import tokenizer_with_roles
from shardkit.builders._recipes.objectives.objective import TOKENIZER, TextObjective, each_row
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
        for text, tokens in zip(texts, self._encoded(texts, job), strict=True):
            if tokens:
                yield Row({**media.values, **tokens}, {**media.origin, "text": text})
            else:
                job.drop("texts without tokens")

    def _encoded(self, texts: Sequence[str], job: Job) -> list[dict[str, Any]]:
        """The values of each text. They are empty if it has no tokens."""
        vocabulary, room = self.vocabulary, self.tokens.width - 2
        runs = vocabulary.encode(texts, job)
        job.drop("tokens cut to fit seq_length", (runs.lengths - runs.head(room).lengths).sum())
        values = each_row(self.tokens.lay_out([vocabulary.cls, runs.head(room), vocabulary.sep]))
        return [tokens if length else {} for length, tokens in zip(runs.lengths, values, strict=True)]

    def updatable(self) -> dict[str, list[str]]:
        return {"text": [field.name for field in self.tokens.fields()]}

    def update(self, row: Row, cells: Mapping[str, Any], job: Job) -> Row:
        text = one_text(row, cells, job)
        if not (tokens := self._encoded([text], job)[0]):
            raise InputError(job.name, "a text without tokens", f"{text!r:.60}")
        return Row(tokens, {"text": text})

    def with_tokenizer(self, name: str, job: Job) -> tuple[S, dict[str, bytes]]:
        data = tokenizer_with_roles(name, self.settings, job, roles=self.roles, sentinels=0, sample=tuple)
        return replace(self.settings, tokenizer=name), {TOKENIZER: data}

    def survey(self, item: Input) -> tuple[float, str]:
        texts = self.texts(self.settings, item, Job(item.name))
        return len(texts), repr(texts[0][:60])

    def advise(self, dropped: Mapping[str, int]) -> str:
        return f"{self.name} reads an input table with text, tab, path on each line, or files with a .txt beside each."
