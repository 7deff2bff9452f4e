"""Stage 4, write: rows are cut into shards, sorted, given their views and stored."""
