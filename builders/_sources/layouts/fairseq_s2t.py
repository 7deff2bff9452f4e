"""The tables of fairseq's speech-to-text models, whose text is in `tgt_text`."""

from collections.abc import Iterator

from shardkit._errors import UsageError
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table

_COLUMNS = ("audio", "n_frames", "tgt_text")


def _entries(table: Table) -> Iterator[Entry]:
    for position, row in table.records(*_COLUMNS, literal=True):
        if row.get("src_text") not in (None, "", row["tgt_text"]):
            raise UsageError(
                f"{table.file.name} has both what is said and its translation. Pass --layout table with "
                "--column text=src_text or --column text=tgt_text"
            )
        yield Entry(position, row.pop("audio"), row | {"text": row["tgt_text"]})


LAYOUT = Layout(
    files=r".*\.tsv", claims=lambda table: table.reads(".wav") and table.has_columns(*_COLUMNS), entries=_entries
)
