"""Speech models: forced alignment and transcription, of audio of any length, a window at a time."""

from shardkit.builders._features.speech.alignment import AlignedWord, align
from shardkit.builders._features.speech.loading import RATE
from shardkit.builders._features.speech.transcription import transcribe
from shardkit.builders._sources.media.channels import Samples

__all__ = ["RATE", "AlignedWord", "Samples", "align", "transcribe"]
