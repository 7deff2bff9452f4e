"""What is fixed before any row is built: the tokenizer, and the tokens of --text that feed random_text."""

import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from shardkit import ShardkitError
from shardkit.builders import Accepts, Input, InputError, Job, all_inputs, find_inputs
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.reserve import tfrecords
from shardkit.builders._recipes.reserve.pools import pool_assets
from shardkit.builders._recipes.reserve.random_text import RandomText
from shardkit.builders._recipes.reserve.settings import ReserveSettings
from shardkit.builders._recipes.reserve.videos import holdout_group, open_video
from shardkit.builders._recipes.reserve.vocabulary import END, HEADINGS, SPECIALS, START, Vocabulary, vocabulary_assets
from shardkit.builders.text import (
    find_transcript,
    has_records,
    make_tokenizer,
    read_lines,
    read_records,
    timed_words,
    video_info,
)

_TEXT_FILES = Accepts(
    corpora=frozenset({".txt", ".text", ".md", ".jsonl", ".ndjson", ".json", ".parquet", ".arrow"}), by_part=True
)
_TRAINING_CHARACTERS = 20_000_000  # all that make_tokenizer reads
_COUNTED_CHARACTERS = 250_000_000  # past a full pool; counting the rest of a large corpus would take hours
_PASSAGE_CHARACTERS = 2**16
# One process does all this before the others can start, so it is bounded whatever the number of inputs.
_MAX_TRANSCRIPTS = 50_000
_MAX_WORDLESS = 1000  # media that are searched for a subtitle track, and have none
_TRANSCRIBED_S = 1800


class _Passage(NamedTuple):
    text: str
    opens_document: bool = True
    about: str = ""  # a video's title, description and tags, which only the tokenizer learns from


def prepare_assets(settings: ReserveSettings, inputs: Iterable[Input], job: Job) -> dict[str, bytes]:
    transcripts, files = _transcripts(inputs, settings, job), _text_files(settings, job)
    spoken, written = [], []
    if settings.tokenizer is None:
        spoken = _first(transcripts, _TRAINING_CHARACTERS // (2 if settings.text else 1))
        written = _first(files, _TRAINING_CHARACTERS)
    texts = chain(HEADINGS, (text for passage in spoken + written for text in (passage.text, passage.about) if text))
    tokenizer = make_tokenizer(settings.tokenizer, texts, special_tokens=SPECIALS, vocab_size=settings.vocab_size)
    assets = vocabulary_assets(tokenizer)
    vocabulary = Vocabulary(assets)
    if settings.text:
        transcripts.close()  # or the time that the files take would count against the last input's time-out
        pool = _fill_pool(passages := chain(written, files), vocabulary, settings.text_pool_tokens, job)
        if not len(pool):
            raise ShardkitError(f"--text {' '.join(settings.text)} holds no text")
        _count_rest(passages, job)
        splits = {item.split for item in all_inputs(inputs)}
        assets |= pool_assets(pool, sorted(splits.union(["validation"] if job.holdout else []) - {"train"}))
    else:
        # Views draw on the words of their own shard. This sample is only to warn of what those will be like.
        sample = _first(chain(spoken, transcripts), _PASSAGE_CHARACTERS)
        pool = vocabulary.tokenizer.encode_flat([passage.text for passage in sample])[0]
    if settings.num_text_seqs and len(pool):
        _describe_pool(pool, vocabulary, settings, job)
    return assets


def _first(passages: Iterator[_Passage], characters: int) -> list[_Passage]:
    taken = []
    while characters > 0 and (passage := next(passages, None)):
        taken.append(passage)
        characters -= len(passage.text) + len(passage.about)
    return taken


def _transcripts(inputs: Iterable[Input], settings: ReserveSettings, job: Job) -> Generator[_Passage, None, None]:
    """The transcripts of the training split. With `transcribe`, some media that have none are transcribed for this."""
    found, wordless, heard_s = 0, 0, 0.0
    for item in inputs:
        if tfrecords.is_tfrecord(item):
            tfrecords.check_tokenizer_given(item, settings)
            continue
        if found == _MAX_TRANSCRIPTS:
            job.note(f"Only the first {found:,} transcripts feed the tokenizer.")
            return
        has_text = "text" in item.columns or any(not file.name.endswith(".info.json") for file in item.sidecars)
        if wordless >= _MAX_WORDLESS and not has_text:
            continue
        passage = None
        with suppress(InputError):  # it is reported when it is built
            info = video_info(item, settings.encoding)
            if item.split != "train" or job.split(holdout_group(item, info, job) or "") != "train":
                continue
            about = " ".join([info["title"], info["description"], ", ".join(info["tags"])]) if info else ""
            if transcript := find_transcript(item, settings):
                passage = _Passage(transcript.text, about=about)
            elif settings.transcribe and heard_s < _TRANSCRIBED_S:
                with open_video(item) as media:
                    heard_s += media.duration_s
                    words = timed_words(item, settings, Job(item.name), media.duration_s)
                passage = _Passage(" ".join(word.text for word in words), about=about)
        found, wordless = found + bool(passage), wordless + (not passage)
        if passage:
            yield passage


def _text_files(settings: ReserveSettings, job: Job) -> Iterator[_Passage]:
    """A plain file is one document, and so is each record."""
    if not settings.text:
        return
    for item in _text_inputs(settings):
        if has_records(item, settings.encoding):
            for text in _record_texts(item, settings, job):
                yield from _passages(text.splitlines(), opens_document=True)
        else:
            lines = (line for _, line in read_lines(item, job, settings.encoding))
            yield from _passages(lines, opens_document=not item.part or item.part[0] == 0)


def _text_inputs(settings: ReserveSettings) -> Iterator[Input]:
    try:
        yield from find_inputs(settings.text, _TEXT_FILES, settings.encoding)
    except InputError as error:
        raise ShardkitError(f"--text {error}") from None


def _record_texts(item: Input, settings: ReserveSettings, job: Job) -> Iterator[str]:
    lacking, found = 0, 0
    for _, record in read_records(item, job, settings.encoding, columns=("text",)):
        if isinstance(text := record.get("text"), str):
            found += 1
            yield text
        else:
            lacking += 1
            job.drop('text records without a "text" string')
    if lacking and not found:
        raise ShardkitError(f'--text {item.name}: no record has a string under "text"; rename the field to that')


def _passages(lines: Iterable[str], opens_document: bool) -> Iterator[_Passage]:
    """Running text with single spaces, in parts of bounded size."""
    words: list[str] = []
    characters = 0
    for word in chain.from_iterable(map(_words, lines)):
        words.append(word)
        characters += len(word) + 1
        if characters >= _PASSAGE_CHARACTERS:
            yield _joined(words, opens_document)
            words, characters, opens_document = [], 0, False
    if words:
        yield _joined(words, opens_document)


def _joined(words: list[str], opens_document: bool) -> _Passage:
    return _Passage(" ".join(words if opens_document else ["", *words]), opens_document)


def _words(line: str) -> Iterable[str]:
    """A list of all the words of a long line would take ten times its size."""
    return line.split() if len(line) < _PASSAGE_CHARACTERS else (word[0] for word in re.finditer(r"\S+", line))


def _fill_pool(passages: Iterator[_Passage], vocabulary: Vocabulary, limit: int, job: Job) -> Array:
    """Documents between START and END, one after another."""
    parts: list[Array] = []
    size = 1  # for the last END
    while size < limit and (batch := _first(passages, _PASSAGE_CHARACTERS)):
        flat, lengths = vocabulary.tokenizer.encode_flat([passage.text for passage in batch])
        for passage, ids in zip(batch, np.split(flat.astype(vocabulary.dtype), lengths.cumsum()[:-1]), strict=True):
            opening = [START] if not parts else [END, START] if passage.opens_document else []
            parts.append(np.concatenate([np.array(opening, vocabulary.dtype), ids]))
            size += len(parts[-1])
    if size >= limit:
        job.drop("tokens of random text past text_pool_tokens", size - limit)
        job.note(f"random_text draws on the first {limit:,} tokens only; raise text_pool_tokens to keep more.")
    return np.concatenate([*parts, np.array([END] if parts else [], vocabulary.dtype)])[:limit]


def _count_rest(passages: Iterator[_Passage], job: Job) -> None:
    characters = 0
    for passage in passages:
        characters += len(passage.text)
        if characters > _COUNTED_CHARACTERS:
            job.note(f"--text was read for only {characters:,} characters past the pool; the rest is not counted.")
            break
    job.drop("characters of --text past text_pool_tokens", characters)


def _describe_pool(pool: Array, vocabulary: Vocabulary, settings: ReserveSettings, job: Job) -> None:
    if not settings.text:
        job.note("random_text is drawn from the transcripts of each split; give --text FILE for other text.")
    kept = vocabulary.span_tokens(settings.filter_span_tokens)
    needed = RandomText(settings, kept).length
    if len(pool) < needed:
        job.note(f"The random text is repeated: it has {len(pool):,} tokens, and a row needs {needed:,}.")
    if settings.filter_span_tokens and (share := kept[pool].mean()) < 0.5:
        job.note(f"random_text's spans keep only {share:.0%} of its tokens; to keep all, set filter_span_tokens=false.")
