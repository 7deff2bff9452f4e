"""Transcripts of any format, as words with times."""

from shardkit.builders._sources.transcripts.choosing import find_transcript
from shardkit.builders._sources.transcripts.info import video_info
from shardkit.builders._sources.transcripts.model import Transcript, Word
from shardkit.builders._sources.transcripts.reading import read_transcript
from shardkit.builders._sources.transcripts.settings import TranscriptSettings

__all__ = ["Transcript", "TranscriptSettings", "Word", "find_transcript", "read_transcript", "video_info"]
