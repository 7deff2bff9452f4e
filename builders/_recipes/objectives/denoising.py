"""gsg and bart: an encoder sees a document's sentences with gaps or out of order, and a decoder restores them."""

from collections.abc import Container, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from shardkit.builders import Job, Row
from shardkit.builders._recipes.objectives.components import Component
from shardkit.builders._recipes.objectives.components.masking import ShuffledMasking
from shardkit.builders._recipes.objectives.components.runs import Runs
from shardkit.builders._recipes.objectives.components.tokens import Starts, Tokens, pack_bits
from shardkit.builders._recipes.objectives.corpus import CorpusEntry, Documents, SentenceObjective, rows_of
from shardkit.builders._recipes.objectives.objective import ENCODER_DECODER
from shardkit.builders._recipes.objectives.settings import BartSettings, GsgSettings

_GAP_SHARE = 0.3
_MASK = -1  # among sentence numbers, the last run: one MASK token
_NO_GAP = "sentences in stretches without a gap"


def _fitting(documents: Documents, longest: int, limits: str, job: Job) -> Iterator[list[int]]:
    """For each document, the numbers of its sentences that have at most `longest` tokens."""
    fits = documents.sentences.lengths <= longest
    job.drop(f"sentences too long for {limits}", len(fits) - fits.sum())
    flags = fits.tolist()
    return ([number for number in range(*span) if flags[number]] for span in documents.spans())


class Gsg(SentenceObjective[GsgSettings]):
    """PEGASUS's gap-sentence generation."""

    name, settings_type, order = "gsg", GsgSettings, ENCODER_DECODER
    roles = ("pad", "cls", "sep", "mask")

    @cached_property
    def target(self) -> Tokens:
        return Tokens(self.vocabulary, self.settings.tgt_seq_length, "target")

    def make_components(self) -> list[Component]:
        return [self.tokens, self.target]

    def convert(self, source: str, batch: Sequence[CorpusEntry], job: Job) -> Iterator[Row]:
        documents, vocabulary = self.documents(source, batch, job), self.vocabulary
        lengths = documents.sentences.lengths.tolist()
        longest = min(self.tokens.width, self.target.width) - 3
        fitting = list(_fitting(documents, longest, "seq_length or tgt_seq_length", job))
        runs = Runs.adjacent(np.append(documents.sentences.flat(), vocabulary.mask), np.array([*lengths, 1]))
        lead = self.settings.sentence_selection_strategy == "lead"
        for _ in range(1 if lead else self.settings.dup_factor):
            stretches = []
            for owner, sentences in enumerate(fitting):
                count = round(len(sentences) * _GAP_SHARE)
                gaps = sentences[:count] if lead else job.rng.permutation(sentences[:-1])[:count].tolist()
                for shown, hidden in self._stretches(sentences, set(gaps), lengths):
                    if hidden:
                        stretches.append((owner, shown, hidden))
                    else:
                        job.drop(_NO_GAP, len(shown))
            if stretches:
                owners, sources, targets = zip(*stretches, strict=True)
                values = self.tokens.lay_out([vocabulary.cls, runs.merged(sources), vocabulary.sep])
                values |= self.target.lay_out([vocabulary.cls, runs.merged(targets), vocabulary.sep])
                yield from rows_of(values, source, documents.positions[list(owners)])

    def _stretches(
        self, sentences: list[int], gaps: Container[int], lengths: list[int]
    ) -> Iterator[tuple[list[int], list[int]]]:
        """The sentences of each row's source and target. Both stay under their width less CLS and SEP."""
        source_limit, target_limit = self.tokens.width - 2, self.target.width - 2
        shown, hidden, in_source, in_target = list[int](), list[int](), 0, 0
        for number in sentences:
            to_source, to_target = (1, lengths[number]) if number in gaps else (lengths[number], 0)
            if in_source + to_source >= source_limit or in_target + to_target >= target_limit:
                yield shown, hidden
                shown, hidden, in_source, in_target = [], [], 0, 0
            shown.append(_MASK if to_target else number)
            if to_target:
                hidden.append(number)
            in_source, in_target = in_source + to_source, in_target + to_target
        yield shown, hidden

    def advise(self, dropped: Mapping[str, int]) -> str:
        if max(dropped, key=dropped.__getitem__, default="") == _NO_GAP:
            return f"A document needs two sentences to have a gap. gsg reads {self.plain_format}."
        return super().advise(dropped)


class Bart(SentenceObjective[BartSettings]):
    """BART's sentence shuffling and text infilling. A row is the target; each view shuffles and masks it."""

    name, settings_type, order = "bart", BartSettings, ENCODER_DECODER
    roles = ("pad", "cls", "sep", "mask")

    def make_components(self) -> list[Component]:
        masking = ShuffledMasking(self.vocabulary, self.settings)
        return [self.tokens, Starts("sentence_starts", self.tokens.width), masking]

    def convert(self, source: str, batch: Sequence[CorpusEntry], job: Job) -> Iterator[Row]:
        documents, room = self.documents(source, batch, job), self.tokens.width - 2
        lengths = documents.sentences.lengths.tolist()
        groups, owners, offsets = list[list[int]](), list[int](), list[int]()
        for owner, sentences in enumerate(_fitting(documents, room, "seq_length", job)):
            used = room
            for number in sentences:
                if used + lengths[number] >= room:
                    groups.append([])
                    owners.append(owner)
                    used = 0
                groups[-1].append(number)
                offsets.append(1 + used)
                used += lengths[number]
        if groups:
            starts = np.zeros((len(groups), self.tokens.width), bool)
            starts[np.repeat(np.arange(len(groups)), list(map(len, groups))), offsets] = True
            values = self.tokens.lay_out([self.vocabulary.cls, documents.sentences.merged(groups), self.vocabulary.sep])
            yield from rows_of({**values, "sentence_starts": pack_bits(starts)}, source, documents.positions[owners])
