"""Stage 3, load: the recipe turns inputs into rows, which wait in a spool on disk."""
