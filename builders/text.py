"""The toolkit for text files, corpora, transcripts and tokenizers."""

from shardkit.builders._features.speech.words import timed_words
from shardkit.builders._features.tokenizer import Tokenizer, make_tokenizer
from shardkit.builders._features.tokenizer_padding import Padding, padding_of
from shardkit.builders._settings import TokenizerSettings
from shardkit.builders._sources.cells import class_name, texts_in
from shardkit.builders._sources.corpus import has_records, read_lines, read_paragraphs, read_records
from shardkit.builders._sources.decoding import read_text
from shardkit.builders._sources.files import TRANSCRIPT_SUFFIXES
from shardkit.builders._sources.finding.linked import file_finder
from shardkit.builders._sources.json_text import parse_json
from shardkit.builders._sources.languages import primary_language
from shardkit.builders._sources.numbers import exact_array, is_null
from shardkit.builders._sources.transcripts import Transcript, TranscriptSettings, Word, find_transcript, video_info

__all__ = [
    "TRANSCRIPT_SUFFIXES",
    "Padding",
    "Tokenizer",
    "TokenizerSettings",
    "Transcript",
    "TranscriptSettings",
    "Word",
    "class_name",
    "exact_array",
    "file_finder",
    "find_transcript",
    "has_records",
    "is_null",
    "make_tokenizer",
    "padding_of",
    "parse_json",
    "primary_language",
    "read_lines",
    "read_paragraphs",
    "read_records",
    "read_text",
    "texts_in",
    "timed_words",
    "video_info",
]
