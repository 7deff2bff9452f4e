"""Speech models: forced alignment and transcription, of audio of any length, a window at a time."""

from shardkit.builders._features.speech.alignment import Heard, align
from shardkit.builders._features.speech.loading import RATE, Samples
from shardkit.builders._features.speech.transcription import transcribe

__all__ = ["RATE", "Heard", "Samples", "align", "transcribe"]
