"""Objectives that pair a media file with a text."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from shardkit._errors import InputError
from shardkit.builders._recipe import Job
from shardkit.builders._recipes.objectives.objective import TextObjective
from shardkit.builders._recipes.objectives.settings import TextSettings
from shardkit.builders._sources.decoding import decode_text
from shardkit.builders._sources.input import Input

S = TypeVar("S", bound=TextSettings)

NO_TEXT = "no text"
_MAX_SIDECAR_BYTES = 1_000_000


def sidecar_text(item: Input, suffix: str, encoding: str | None) -> str | None:
    for sidecar in item.sidecars:
        if sidecar.name.lower().endswith(suffix):
            return decode_text(sidecar.read(_MAX_SIDECAR_BYTES), sidecar.name, encoding)
    return None


class Captioned(TextObjective[S]):
    @classmethod
    def text_beside(cls, settings: S, item: Input) -> str | None:
        return sidecar_text(item, ".txt", settings.encoding)

    @classmethod
    def caption(cls, settings: S, item: Input) -> str:
        cell = item.columns.get("text")
        if not isinstance(cell, str | int | float | None):
            raise InputError(item.name, "text that is not a string", "give each text a row of its own")
        text = ("" if cell is None else str(cell).strip()) or (cls.text_beside(settings, item) or "").strip()
        if not text:
            raise InputError(item.name, NO_TEXT, "give a manifest with a text column, or a .txt file of the same name")
        return text

    @classmethod
    def texts(cls, settings: S, item: Input, job: Job) -> Iterable[str]:
        return [cls.caption(settings, item)]

    def text_values(self, item: Input, text: str, job: Job) -> dict[str, Any]:
        """The text, cut so that SEP survives."""
        vocabulary, room = self.vocabulary, self.tokens.width - 2
        runs = vocabulary.encode([text])
        if not runs.lengths[0]:
            raise InputError(item.name, NO_TEXT, "its text has no tokens")
        job.drop("tokens cut to fit seq_length", max(0, runs.lengths[0] - room))
        values = self.tokens.lay_out([vocabulary.cls, runs.head(room), vocabulary.sep])
        return {name: rows[0] for name, rows in values.items()}

    def survey(self, item: Input) -> tuple[float, str]:
        return 1.0, repr(self.caption(self.settings, item)[:60])

    def advise(self, dropped: Mapping[str, int]) -> str:
        return f"{self.name} reads a manifest with text, tab, path on each line, or files with a .txt beside each."
