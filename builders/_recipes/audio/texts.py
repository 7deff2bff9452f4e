"""An utterance's text, and the CTC labels that spell it."""

import json
import re
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from shardkit.builders import Input, Job
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.audio.settings import AudioSettings
from shardkit.builders.text import Tokenizer, find_transcript, make_tokenizer, texts_in

_WAV2VEC2 = ("<pad>", "<s>", "</s>", "<unk>", *"|ETAONIHSRDLUMWCFGYPBVK'XJQZ")
_STRAY_SHARE = 0.002  # English has fewer other letters than this, and German several times as many
_NOTE = re.compile(r"<[^\s<>]+>|\[[^\[\]]*\]")  # as Kaldi's <unk> and [noise]
_APOSTROPHES = "'’ʼ"


def said(item: Input, settings: AudioSettings, job: Job) -> Sequence[str]:
    """From its table, where a normalised text has its numbers in words, or else from a file beside it."""
    texts = texts_in(item.columns.get("normalized_text"), item.name) or item.listed_texts
    if texts or not item.sidecars:
        return texts
    if (transcript := find_transcript(item, settings.transcripts)) is None:
        return item.texts
    transcript.report(job)
    return [transcript.text]


def plain(text: str) -> str:
    return unicodedata.normalize("NFC", _NOTE.sub(" ", text))


def letter_tokenizer(characters: Counter[str], job: Job) -> Tokenizer:
    """For English it is that of wav2vec2-base-960h, so that its output layer fits."""
    others = Counter[str]()
    for character, count in characters.items():
        if unicodedata.category(character)[0] in "LMN" and character not in _APOSTROPHES:
            others.update({letter: count for letter in character.upper() if letter not in _WAV2VEC2})
    tokens = [*_WAV2VEC2, *(sorted(others) if others.total() > _STRAY_SHARE * characters.total() else ())]
    if len(tokens) > len(_WAV2VEC2):
        job.warn(
            f"the texts have letters or digits that wav2vec 2.0 lacks, such as {others.most_common(1)[0][0]}, so a "
            f"model needs vocab_size={len(tokens)}. To keep a trained output layer, give its --tokenizer."
        )
    else:
        job.note("Texts are spelt as for facebook/wav2vec2-base-960h. For another model, give its --tokenizer.")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
        return make_tokenizer(folder)


class Speller:
    """A vocabulary for CTC often has one letter case and no punctuation, so a text is first written as it can be."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, self._spellings = tokenizer, dict[str, str]()

    def labels(self, text: str, job: Job) -> Array:
        job.drop("notes such as [Music]", len(_NOTE.findall(text)))
        text = plain(text)
        self._spellings |= {each: self._spelling(each) for each in set(text).difference(self._spellings)}
        words = "".join(map(self._spellings.__getitem__, text)).split()
        return np.array(self.tokenizer.encode([" ".join(words)], job=job)[0], np.int64)

    def _spelling(self, character: str) -> str:
        if character.isspace():
            return " "
        bare = "".join(each for each in unicodedata.normalize("NFKD", character) if not unicodedata.combining(each))
        bare = "'" if character in _APOSTROPHES else bare
        forms = [form for each in (character, bare) for form in (each, each.upper(), each.lower())]
        for form, ids in zip(forms, self.tokenizer.encode(forms), strict=True):
            if ids and self.tokenizer.special_ids.isdisjoint(ids):
                return form
        category = unicodedata.category(character)
        if character in _APOSTROPHES or category[0] == "C":
            return ""
        return " " if category[0] == "P" else character


def outputs_needed(ids: Array, counts: Array | int) -> Array:
    """One for each label, and a blank between two that are equal. `ids` may be a padded batch."""
    is_label = np.arange(1, ids.shape[-1]) < np.asarray(counts)[..., None]
    return np.asarray(counts + ((ids[..., 1:] == ids[..., :-1]) & is_label).sum(-1))
