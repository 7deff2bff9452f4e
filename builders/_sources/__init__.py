"""Finding inputs, and reading media, transcripts, tables and text. Nothing here knows a recipe."""
