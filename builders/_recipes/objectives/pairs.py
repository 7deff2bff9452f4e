"""bert and albert: two stretches of text in a row, and a label for how they relate."""

import random
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np

from shardkit._format.fields import Array
from shardkit.builders._recipe import Job, Piece, Row
from shardkit.builders._recipes.objectives.corpus import Documents, Entry, SentenceObjective, rows_of
from shardkit.builders._recipes.objectives.objective import each_row
from shardkit.builders._recipes.objectives.parts import Part
from shardkit.builders._recipes.objectives.parts.labels import Labels
from shardkit.builders._recipes.objectives.parts.masking import Masking
from shardkit.builders._recipes.objectives.parts.runs import Runs
from shardkit.builders._recipes.objectives.parts.tokens import Tokens
from shardkit.builders._recipes.objectives.settings import AlbertSettings, BertSettings

S = TypeVar("S", bound=AlbertSettings)
_PAIRS_AT_ONCE = 4096


class Pair(NamedTuple):
    """Ranges of a Pool's tokens, and the documents that they lie in."""

    a_start: int
    a_end: int
    b_start: int
    b_end: int
    label: int
    a_document: int
    b_document: int


class Pool:
    """Documents end to end. Sentence i is ids[offsets[i] : offsets[i + 1]]; a span is a document's sentences."""

    def __init__(self, batches: Sequence[Documents], job: Job) -> None:
        self.ids = np.concatenate([documents.sentences.flat() for documents in batches])
        self.offsets: list[int] = [0, *np.concatenate([d.sentences.lengths for d in batches]).cumsum().tolist()]
        ends = np.concatenate([np.diff(documents.edges) for documents in batches]).cumsum().tolist()
        self.spans: list[tuple[int, int]] = list(zip([0, *ends], ends, strict=False))
        self.rng = random.Random(int(job.rng.integers(2**63)))  # single draws cost far less than with NumPy

    def gather(self, first: int, end: int, goal: int) -> int:
        """Where the sentences from `first` stop: after one at least, once they hold `goal` tokens, or at `end`."""
        return bisect_left(self.offsets, self.offsets[first] + goal, first + 1, end)

    def pick(self, low: int, high: int) -> int:
        """Uniform in low..high-1, or low if there is none."""
        return low + int(self.rng.random() * (high - low))


class Paired(SentenceObjective[S]):
    order, roles = ("src", "tgt_mlm", "is_next", "seg"), ("pad", "cls", "sep", "mask")
    default_views = 2  # with five pairing passes, each token is masked in ten ways, as for the other objectives

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens(self.vocabulary, self.settings.seq_length, two_segments=True)

    def make_parts(self) -> list[Part]:
        return [self.tokens, Labels(("in order", "not in order")), Masking(self.vocabulary, self.settings)]

    def pair(self, pool: Pool, document: int, goal: int) -> Iterator[Pair]:
        raise NotImplementedError

    def _passes(self, pool: Pool) -> Iterator[Pair]:
        room = self.settings.seq_length - 3
        for _ in range(self.settings.dup_factor):
            for document in range(len(pool.spans)):
                short = pool.rng.random() < self.settings.short_seq_prob
                yield from self.pair(pool, document, pool.pick(2, room + 1) if short else room)

    def paired(self, pool: Pool, job: Job) -> Iterator[tuple[dict[str, Array], Array, Array]]:
        """The fields of some rows at a time, with the documents of their two sides."""
        vocabulary, room, pairs = self.vocabulary, self.settings.seq_length - 3, self._passes(pool)
        while some := list(islice(pairs, _PAIRS_AT_ONCE)):
            a_start, a_end, b_start, b_end, labels, a_documents, b_documents = np.array(some).T
            a_length, b_length = a_end - a_start, b_end - b_start
            # Taking a token at a time from the longer side, and from B in a tie, ends at these lengths.
            b_kept = np.minimum(b_length, np.maximum(room - a_length, room // 2))
            a_kept = np.minimum(a_length, room - b_kept)
            job.drop("tokens cut from pairs to fit seq_length", (a_length + b_length - a_kept - b_kept).sum())
            a = Runs(pool.ids, a_start + job.rng.binomial(a_length - a_kept, 0.5), a_kept)
            b = Runs(pool.ids, b_start + job.rng.binomial(b_length - b_kept, 0.5), b_kept)
            values = self.tokens.lay_out([vocabulary.cls, a, vocabulary.sep], [b, vocabulary.sep])
            yield {**values, "label": labels.astype(np.uint8)}, a_documents, b_documents


class Bert(Paired[BertSettings]):
    """Masked language modelling with next-sentence prediction. Label 1 means that the second half is random."""

    name, settings_type = "bert", BertSettings

    def convert(self, source: str, batch: Sequence[Entry], job: Job) -> Iterable[Piece]:
        return self.pieces(source, batch, job)

    def pack(self, pieces: Iterator[Documents], job: Job) -> Iterator[Row]:
        for batches in _buffers(pieces, self.settings.docs_buffer_size):
            origins = [origin for documents in batches for origin in documents.origins()]
            for values, firsts, seconds in self.paired(Pool(batches, job), job):
                if len(origins) == 1:
                    job.count("random halves from the same document, for want of another", values["label"].sum())
                for row, a, b in zip(each_row(values), firsts.tolist(), seconds.tolist(), strict=True):
                    yield Row(row, origins[a] if a == b else {**origins[a], "second": origins[b]})

    def pair(self, pool: Pool, document: int, goal: int) -> Iterator[Pair]:
        offsets, count = pool.offsets, len(pool.spans)
        at, end = pool.spans[document]
        while at < end:
            stop = pool.gather(at, end, goal)
            cut = pool.pick(at + 1, stop)
            if cut < stop and pool.rng.random() < 0.5:
                yield Pair(offsets[at], offsets[cut], offsets[cut], offsets[stop], 0, document, document)
                at = stop
                continue
            other = (document + pool.pick(1, count)) % count
            start = pool.pick(*pool.spans[other])
            stop = pool.gather(start, pool.spans[other][1], goal - (offsets[cut] - offsets[at]))
            yield Pair(offsets[at], offsets[cut], offsets[start], offsets[stop], 1, document, other)
            at = cut


class Albert(Paired[AlbertSettings]):
    """Masked language modelling with sentence-order prediction. Label 1 means that the halves are swapped."""

    name, settings_type = "albert", AlbertSettings

    def convert(self, source: str, batch: Sequence[Entry], job: Job) -> Iterator[Row]:
        documents = self.documents(source, batch, job)
        for values, owners, _ in self.paired(Pool([documents], job), job):
            yield from rows_of(values, source, documents.positions[owners])

    def pair(self, pool: Pool, document: int, goal: int) -> Iterator[Pair]:
        at, end = pool.spans[document]
        while at < end:
            stop = pool.gather(at, end, goal)
            first, cut, last = pool.offsets[at], pool.offsets[pool.pick(at + 1, stop)], pool.offsets[stop]
            if pool.rng.random() < 0.5:
                yield Pair(cut, last, first, cut, 1, document, document)
            else:
                yield Pair(first, cut, cut, last, 0, document, document)
            at = stop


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
