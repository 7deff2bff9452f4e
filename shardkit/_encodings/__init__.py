"""Fixed-rate encodings, which an accelerator undoes. docs/encodings.md specifies their bytes."""
