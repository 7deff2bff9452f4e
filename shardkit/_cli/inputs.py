"""shardkit inputs."""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from shardkit._cli.build import config_option, encoding_option, reading_options, set_option
from shardkit._cli.shared import LOOK, PLACE, check_table_file, examples, note_lines, recipe_option, show, table_lines
from shardkit._terminal import counted, tallied

SECTION = LOOK
_SHOWN = 20


@click.command(
    epilog=examples(
        "shardkit inputs photos/ --recipe image",
        "shardkit inputs photos/ --recipe image -o inputs.csv",
        "shardkit build inputs.csv -o dataset --recipe image",
    )
)
@click.argument("paths", metavar="INPUT...", nargs=-1, required=True, type=PLACE)
@click.option("-o", "--out", type=PLACE, metavar="FILE", help="Write them all to a .csv, .parquet or .jsonl file.")
@recipe_option("The recipe that would build them. [default: reserve]")
@reading_options
@config_option
@set_option
@encoding_option
def inputs(paths: tuple[str, ...], out: str | None, encoding: str | None, **given: Any) -> None:
    """Show the inputs that a build would take, with their texts, labels and splits.

    The file that -o writes is an input table. Unedited it builds the same rows, so correct what is wrong there, and
    build from it.
    """
    from shardkit._table.saving import save
    from shardkit.builders._engine.listing import SHOWN_COLUMNS, list_inputs
    from shardkit.builders._engine.request.args import BuildArgs

    check_table_file(out)
    given["assignments"] = [*given["assignments"], *([f"encoding={encoding}"] if encoding else [])]
    listing = list_inputs(paths, BuildArgs(**given), Path(out or "inputs.csv").parent.resolve())
    splits = Counter(listing.columns.get("split", ()))
    total = f"{counted(splits.total(), 'input')} ({', '.join(f'{name} {n:,}' for name, n in sorted(splits.items()))})"
    if out is None:
        show(table_lines({name: listing.columns[name][:_SHOWN] for name in SHOWN_COLUMNS if name in listing.columns}))
        show(
            [
                f"{total}; these are the first {_SHOWN}, and -o FILE writes all."
                if splits.total() > _SHOWN
                else f"{total}."
            ]
        )
    else:
        table = listing.to_arrow()
        save(Path(out), table.schema, [table])
        show([f"Wrote {total} to {out}."])
    if listing.skipped:
        show(
            [
                "Skipped:",
                *tallied(Counter(error.reason for error in listing.skipped)),
                f"The first is {listing.skipped[0]}",
            ]
        )
    show(note_lines(listing.notes))
