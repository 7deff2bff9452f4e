"""Which of a dataset's fields holds the sequences that a loader can pack."""

from typing import NamedTuple

from shardkit._format.schema import Schema


class Sequences(NamedTuple):
    """name: of the field. lengths: of the field whose record holds their lengths, which is itself if it is ragged."""

    name: str
    lengths: str

    @property
    def length_key(self) -> str:
        return f"{self.name}/length" if self.name == self.lengths else self.lengths


def sequences_of(schema: Schema, followed: str | None) -> Sequences | None:
    """followed: the built-in recipe whose batches the dataset holds. The finish of most knows no packs."""
    if followed == "lm" and "document_starts" not in schema.fields:
        return Sequences("tokens", "tokens_length")
    if followed in (None, "chat") and schema.sort_field:
        return Sequences(schema.sort_field.name, schema.sort_field.name)
    return None
