"""mlm, t5, lm and bilm: documents cut into consecutive rows, each document alone or all of them packed."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np

from shardkit.builders import Job, Piece, Row
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.objectives.components import Component
from shardkit.builders._recipes.objectives.components.masking import Masking, Sentinels
from shardkit.builders._recipes.objectives.components.runs import TOKENS_AT_ONCE, Runs
from shardkit.builders._recipes.objectives.components.tokens import Starts, Tokens, pack_bits
from shardkit.builders._recipes.objectives.corpus import CorpusEntry, Documents, ProseObjective, rows_of
from shardkit.builders._recipes.objectives.objective import ENCODER_DECODER, each_row
from shardkit.builders._recipes.objectives.settings import MlmSettings, PackSettings, ProseSettings

S = TypeVar("S", bound=PackSettings)


_ONLY_SEP = "last rows of a text with only its SEP, and so no target"


def _cut(tokens: Tokens, documents: Documents, texts: Runs, job: Job, needs_a_target: bool = False) -> Iterator[Row]:
    pieces, owners, numbers = texts.cut(tokens.width)
    if needs_a_target:
        kept = pieces.lengths > 1
        job.drop(_ONLY_SEP, len(kept) - kept.sum())
        pieces, owners, numbers = pieces[kept], owners[kept], numbers[kept]
    step = max(1, TOKENS_AT_ONCE // tokens.width)
    for first in range(0, len(pieces), step):
        some = slice(first, first + step)
        positions = documents.positions[owners[some]]
        yield from rows_of(tokens.lay_out([pieces[some]]), documents.source, positions, piece=numbers[some])


class Packable(ProseObjective[S]):
    """Each document is wrapped in CLS and SEP once, however many rows it fills."""

    needs_a_target: ClassVar[bool] = False  # a row of only SEP has no target, and a batch of such rows a loss of NaN

    def make_components(self) -> list[Component]:
        starts = [Starts("document_starts", self.tokens.width)] if self.settings.full_sentences else []
        return [self.tokens, *starts]

    def convert(self, source: str, batch: Sequence[CorpusEntry], job: Job) -> Iterable[Row | Piece]:
        if self.settings.full_sentences:
            return self.pieces(source, batch, job)
        documents = self.documents(source, batch, job)
        return _cut(self.tokens, documents, self._wrapped(documents), job, self.needs_a_target)

    def pack(self, pieces: Iterator[Documents], job: Job) -> Iterator[Row]:
        # The tokens that wait for a full row, each with its document's place among the origins.
        ids, owners, origins = np.zeros(0, np.int32), np.zeros(0, np.int64), list[dict[str, Any]]()
        for documents in pieces:
            wrapped = self._wrapped(documents)
            origins += documents.origins()
            for first in range(0, len(wrapped.ids), TOKENS_AT_ONCE):
                more = wrapped.ids[first : first + TOKENS_AT_ONCE]
                begun = wrapped.starts.searchsorted(first + np.arange(len(more)), "right")
                ids, owners = np.append(ids, more), np.append(owners, len(origins) - len(wrapped) + begun - 1)
                if full := len(ids) - len(ids) % self.tokens.width:
                    yield from self._packed(ids[:full], owners[:full], origins)
                    done = owners[full - 1]
                    ids, owners, origins = ids[full:], owners[full:] - done, origins[done:]
        if len(ids) == 1 and self.needs_a_target:
            job.drop(_ONLY_SEP)
        elif len(ids):
            yield from self._packed(ids, owners, origins)

    def _wrapped(self, documents: Documents) -> Runs:
        return documents.sentences.wrapped(self.vocabulary.cls, self.vocabulary.sep)

    def _packed(self, ids: Array, owners: Array, origins: list[dict[str, Any]]) -> Iterator[Row]:
        rows = Runs.adjacent(ids, np.array([len(ids)])).cut(self.tokens.width)[0]
        starts = np.zeros((len(rows), self.tokens.width), bool)
        starts.reshape(-1)[1 : len(ids)] = owners[1:] != owners[:-1]
        starts[:, 0] = True
        values = each_row({**self.tokens.lay_out([rows]), "document_starts": pack_bits(starts)})
        firsts, lasts = owners[rows.starts].tolist(), owners[rows.starts + rows.lengths - 1].tolist()
        for row, first, last in zip(values, firsts, lasts, strict=True):
            yield Row(row, {"documents": origins[first : last + 1]})


class Mlm(Packable[MlmSettings]):
    """Masked language modelling on one document a line."""

    name, settings_type, order = "mlm", MlmSettings, ("src", "tgt", "seg")
    roles, needs_a_target = ("pad", "cls", "sep", "mask"), True

    def make_components(self) -> list[Component]:
        return [*super().make_components(), Masking(self.vocabulary, self.settings)]


class T5(Packable[MlmSettings]):
    """T5's span corruption: sentinels in the source, the hidden tokens in the target."""

    name, settings_type, order = "t5", MlmSettings, ENCODER_DECODER

    @classmethod
    def sentinels_needed(cls, settings: MlmSettings) -> int:
        return Sentinels.needed(settings)

    def make_components(self) -> list[Component]:
        return [*super().make_components(), Sentinels(self.vocabulary, self.settings)]


class Lm(Packable[PackSettings]):
    """Next-token prediction on one document a line."""

    name, settings_type, order = "lm", PackSettings, ("src", "tgt", "seg")
    needs_a_target = True

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens(self.vocabulary, self.settings.seq_length + 1)


class Bilm(ProseObjective[ProseSettings]):
    """Next-token prediction in both directions, as in ELMo."""

    name, settings_type, order = "bilm", ProseSettings, ("src", "tgt_forward", "tgt_backward", "seg")

    def make_components(self) -> list[Component]:
        return [self.tokens]

    def convert(self, source: str, batch: Sequence[CorpusEntry], job: Job) -> Iterable[Row]:
        documents = self.documents(source, batch, job)
        return _cut(self.tokens, documents, documents.sentences, job)
