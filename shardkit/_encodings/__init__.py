"""Encodings, which an accelerator undoes. docs/format.md specifies their bytes."""
