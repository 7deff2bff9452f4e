"""shardkit rows."""

from pathlib import Path
from typing import Any

import click

from shardkit._cli.shared import LOOK, PLACE, check_table_file, examples, names_option, show, table_lines, where_option
from shardkit._terminal import counted, plain

SECTION = LOOK
_SHOWN_ROWS = 20


@click.command(
    epilog=examples(
        "shardkit rows dataset --where \"source = 'talks/a.mp4'\"",
        'shardkit rows dataset --where "score < 0.2" --columns row,source,score -o low.csv',
    )
)
@click.argument("dataset", type=PLACE)
@where_option("List only the rows that meet this condition.")
@names_option("--columns", "The columns to list. [default: all]")
@click.option("-o", "--out", type=PLACE, metavar="FILE", help="Write all the lines to a .parquet, .csv or .jsonl file.")
@click.option("--version", type=int, metavar="N", help="An earlier version. [default: the newest]")
@click.option("--store", is_flag=True, help="First store the table in a dataset that has none, for quicker queries.")
def rows(
    dataset: str, where: str | None, columns: list[str] | None, out: str | None, version: int | None, store: bool
) -> None:
    """List a dataset's rows, with their sources, times, measurements and other columns.

    A column of yours holds numbers if all its cells are numbers, and otherwise text; 007 is text. Empty cells and NaN
    are null. `input` is empty for a row that was packed from several inputs.

    In a CSV file, text that a spreadsheet would run as a formula gets a ' before it, and text with spaces around it is
    written as JSON. `add --table` and `update` undo both.

    A dataset of format 1 has no stored table, so each query makes one, without the input table's columns.
    """
    from shardkit._storage import open_storage
    from shardkit._table.parquet import arrow
    from shardkit._table.saving import save
    from shardkit._table.sql import matching
    from shardkit._table.table import RowTable, in_groups, served_lines

    storage = open_storage(dataset)
    check_table_file(out)
    if store:
        from shardkit._changes.adding import store_table

        store_table(storage, lambda line: click.echo(plain(line), err=True))
    manifest = storage.manifest(version)
    total = counted(sum(manifest.rows_by_split().values()), "row")
    with storage.reading(manifest.version), RowTable(storage, manifest, progress=True) as table:
        names, lines = table.checked_names(columns), matching(table, served_lines(table.entries), where)
        if out is not None:
            parts = (arrow().concat_tables(table.read(own, names) for own in group) for group in in_groups(lines))
            show([f"Wrote {save(Path(out), table.schema(names), parts):,} of {total} to {out}."])
            return
        count, shown = 0, list[dict[str, Any]]()
        for own in lines:
            count += len(own.rows)
            if len(own.rows) and len(shown) < _SHOWN_ROWS:
                shown += table.read(own.chosen(slice(_SHOWN_ROWS - len(shown))), names).to_pylist()
    show(table_lines({name: [line[name] for line in shown] for name in names}))
    more = f"; these are the first {len(shown)}, and -o FILE writes all" if count > len(shown) else ""
    show([f"{count:,} of {total}{more}."])
