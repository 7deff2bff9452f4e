"""The stored format, shared by builders and readers. docs/format.md specifies it."""
