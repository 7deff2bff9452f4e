"""Stage 5, commit: the units' results become a manifest and a summary."""
