"""Common Voice: clips/, and tables that overlap. validated.tsv holds the three splits and more."""

from collections.abc import Iterator

from shardkit.builders._sources.layouts._layout import Entry, Layout, Table

_SPLITS = ("train.tsv", "dev.tsv", "test.tsv")
# The tables that make each one unwanted. A delta release has no splits.
_YIELDS_TO = {
    "validated.tsv": ("train.tsv",),
    "invalidated.tsv": (*_SPLITS, "validated.tsv"),
    "other.tsv": (*_SPLITS, "validated.tsv"),
}
_NOTES = r"(reported|clip_durations|(un)?validated_sentences)\.tsv|times\.txt"


def _claims(table: Table) -> bool:
    if not table.reads(".mp3"):
        return False
    if table.is_named(_NOTES):
        return any(map(table.around.open, ("validated.tsv", *_SPLITS)))
    return table.has_columns("client_id", "path", "sentence")


def _entries(table: Table) -> Iterator[Entry]:
    if not table.is_named(_NOTES) and not any(map(table.around.takes, _YIELDS_TO.get(table.filename, ()))):
        # In place of train.tsv, validated.tsv gives all the clips that are not held out.
        others = [name for name in _SPLITS if table.filename == "validated.tsv" and table.around.takes(name)]
        held = {row[1] for each in filter(None, map(table.around.open, others)) for row in each.quiet().rows("path")}
        yield from (Entry(*row) for row in table.rows("path", "sentence", literal=True) if row[1] not in held)


LAYOUT = Layout(files=rf".*\.tsv|{_NOTES}", claims=_claims, entries=_entries, is_complete=True)
