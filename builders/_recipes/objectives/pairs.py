"""bert and albert: two stretches of text in a row, and a label for how they relate."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from shardkit.builders import Job, Piece, Row
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.objectives.components import Component
from shardkit.builders._recipes.objectives.components.labels import Labels
from shardkit.builders._recipes.objectives.components.masking import Masking
from shardkit.builders._recipes.objectives.components.runs import TOKENS_AT_ONCE, Runs
from shardkit.builders._recipes.objectives.components.tokens import Tokens
from shardkit.builders._recipes.objectives.corpus import CorpusEntry, Documents, SentenceObjective, rows_of
from shardkit.builders._recipes.objectives.objective import each_row
from shardkit.builders._recipes.objectives.settings import AlbertSettings, BertSettings

S = TypeVar("S", bound=AlbertSettings)
_PASSES_AT_ONCE = 8192


class Pairs(NamedTuple):
    """Ranges of a DocumentPool's sentences, and the documents that they lie in."""

    a_start: Array
    a_end: Array
    b_start: Array
    b_end: Array
    label: Array
    a_document: Array
    b_document: Array


class DocumentPool:
    """Documents end to end. Sentence i is ids[offsets[i] : offsets[i + 1]], and edges divide the sentences likewise."""

    def __init__(self, batches: Sequence[Documents], rng: np.random.Generator) -> None:
        self.ids = np.concatenate([documents.sentences.flat() for documents in batches])
        self.offsets = np.concatenate([[0], *(documents.sentences.lengths for documents in batches)]).cumsum()
        self.edges = np.concatenate([[0], *(np.diff(documents.edges) for documents in batches)]).cumsum()
        self.count, self.rng = len(self.edges) - 1, rng

    def gather(self, documents: Array, firsts: Array, goals: Array) -> Array:
        """Where the sentences from each first one stop: after one at least, once they hold the goal's tokens, or at
        the document's end."""
        reached = self.offsets.searchsorted(self.offsets[firsts] + np.maximum(goals, 1))
        stops: Array = np.minimum(reached, self.edges[documents + 1])
        return stops

    def pick(self, lows: Array, highs: Array | int) -> Array:
        """Uniform in low..high-1, or low where there is none."""
        picked: Array = lows + (self.rng.random(len(lows)) * (highs - lows)).astype(np.int64)
        return picked


class Paired(SentenceObjective[S]):
    order, roles = ("src", "tgt_mlm", "is_next", "seg"), ("pad", "cls", "sep", "mask")
    default_views = 2  # with five pairing passes, each token is masked in ten ways, as for the other objectives

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens(self.vocabulary, self.settings.seq_length, two_segments=True)

    def make_components(self) -> list[Component]:
        return [self.tokens, Labels(("in order", "not in order")), Masking(self.vocabulary, self.settings)]

    def alter(self, pool: DocumentPool, true: Pairs, goals: Array) -> tuple[Pairs, Array]:
        """Turn about half of some true pairs into false ones. Also gives the sentence at which each pass goes on."""
        raise NotImplementedError

    def _pair(self, pool: DocumentPool, documents: Array) -> Array:
        """One pass over each of these documents, all in step. Gives the members of Pairs as rows."""
        room, made = self.settings.seq_length - 3, []
        short = pool.rng.random(len(documents)) < self.settings.short_seq_prob
        goals, at = np.where(short, pool.rng.integers(2, room + 1, len(documents)), room), pool.edges[documents]
        while len(documents):
            stops = pool.gather(documents, at, goals)
            cuts = pool.pick(at + 1, stops)
            true = Pairs(at, cuts, cuts, stops, np.zeros_like(at), documents, documents)
            pairs, at = self.alter(pool, true, goals)
            made.append(np.array(pairs))
            going = at < pool.edges[documents + 1]
            documents, at, goals = documents[going], at[going], goals[going]
        return np.concatenate(made, 1)

    def _lay_out(self, pool: DocumentPool, pairs: Pairs, job: Job) -> dict[str, Array]:
        vocabulary, room = self.vocabulary, self.settings.seq_length - 3
        a_start, a_end, b_start, b_end = (pool.offsets[sentences] for sentences in pairs[:4])
        a_length, b_length = a_end - a_start, b_end - b_start
        # Taking a token at a time from the longer side, and from B in a tie, ends at these lengths.
        b_kept = np.minimum(b_length, np.maximum(room - a_length, room // 2))
        a_kept = np.minimum(a_length, room - b_kept)
        job.drop("tokens cut from pairs to fit seq_length", (a_length + b_length - a_kept - b_kept).sum())
        a = Runs(pool.ids, a_start + pool.rng.binomial(a_length - a_kept, 0.5), a_kept)
        b = Runs(pool.ids, b_start + pool.rng.binomial(b_length - b_kept, 0.5), b_kept)
        values = self.tokens.lay_out([vocabulary.cls, a, vocabulary.sep], [b, vocabulary.sep])
        return {**values, "label": pairs.label.astype(np.uint8)}

    def paired(self, batches: Sequence[Documents], job: Job) -> Iterator[tuple[dict[str, Array], Pairs]]:
        """The fields of some rows at a time, and their pairs."""
        pool, step = DocumentPool(batches, job.rng), max(1, TOKENS_AT_ONCE // self.tokens.width)
        passes = pool.count * self.settings.dup_factor
        for first in range(0, passes, _PASSES_AT_ONCE):
            made = self._pair(pool, np.arange(first, min(first + _PASSES_AT_ONCE, passes)) % pool.count)
            for start in range(0, made.shape[1], step):
                pairs = Pairs(*made[:, start : start + step])
                yield self._lay_out(pool, pairs, job), pairs


class Bert(Paired[BertSettings]):
    """Masked language modelling with next-sentence prediction. Label 1 means that the second half is random."""

    name, settings_type = "bert", BertSettings

    def convert(self, source: str, batch: Sequence[CorpusEntry], job: Job) -> Iterable[Piece]:
        return self.pieces(source, batch, job)

    def pack(self, pieces: Iterator[Documents], job: Job) -> Iterator[Row]:
        for batches in _buffers(pieces, self.settings.docs_buffer_size):
            origins = [origin for documents in batches for origin in documents.origins()]
            for values, pairs in self.paired(batches, job):
                if len(origins) == 1:
                    job.count("random halves from the same document, for want of another", pairs.label.sum())
                for row, a, b in zip(
                    each_row(values), pairs.a_document.tolist(), pairs.b_document.tolist(), strict=True
                ):
                    yield Row(row, origins[a] if a == b else {**origins[a], "second": origins[b]})

    def alter(self, pool: DocumentPool, true: Pairs, goals: Array) -> tuple[Pairs, Array]:
        altered = (true.b_start == true.b_end) | (pool.rng.random(len(goals)) < 0.5)
        others = (true.a_document + pool.pick(np.ones_like(goals), pool.count)) % pool.count
        starts = pool.pick(pool.edges[others], pool.edges[others + 1])
        ends = pool.gather(others, starts, goals - (pool.offsets[true.a_end] - pool.offsets[true.a_start]))
        false = true._replace(b_start=starts, b_end=ends, label=true.label + 1, b_document=others)
        return Pairs(*np.where(altered, false, true)), np.where(altered, true.a_end, true.b_end)


class Albert(Paired[AlbertSettings]):
    """Masked language modelling with sentence-order prediction. Label 1 means that the halves are swapped."""

    name, settings_type = "albert", AlbertSettings

    def convert(self, source: str, batch: Sequence[CorpusEntry], job: Job) -> Iterator[Row]:
        documents = self.documents(source, batch, job)
        for values, pairs in self.paired([documents], job):
            yield from rows_of(values, source, documents.positions[pairs.a_document])

    def alter(self, pool: DocumentPool, true: Pairs, goals: Array) -> tuple[Pairs, Array]:
        false = Pairs(true.b_start, true.b_end, true.a_start, true.a_end, true.label + 1, *true[5:])
        return Pairs(*np.where(pool.rng.random(len(goals)) < 0.5, false, true)), true.b_end


def _buffers(pieces: Iterable[Documents], size: int) -> Iterator[list[Documents]]:
    """At least `size` documents at a time. A full buffer waits for two more, so that none is left on its own."""
    full, filling, count = list[Documents](), list[Documents](), 0
    for documents in pieces:
        filling.append(documents)
        count += len(documents.positions)
        if full and count >= 2:
            yield full
            full = []
        if count >= size:
            full, filling, count = filling, [], 0
    if full or filling:
        yield full + filling
