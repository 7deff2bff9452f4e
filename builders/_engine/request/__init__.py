"""Stage 1, what to build: the arguments, and the request that they resolve to."""
