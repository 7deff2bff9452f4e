"""The parts of shardkit.readers.transformers."""
