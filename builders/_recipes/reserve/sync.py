"""What the preview and the benchmarks take from the measurement of sync."""

from shardkit.builders._recipes._sync import TOLERATED_S, Loudness, Sync, moved

__all__ = ["TOLERATED_S", "Loudness", "Sync", "moved"]
