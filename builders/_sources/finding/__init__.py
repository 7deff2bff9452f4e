"""From the folders, files, patterns, input tables and tars that a user names to a sorted list of sources."""

from shardkit.builders._sources.finding.search import Found, find, find_inputs
from shardkit.builders._sources.finding.sources import Source

__all__ = ["Found", "Source", "find", "find_inputs"]
