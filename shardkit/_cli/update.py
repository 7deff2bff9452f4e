"""`shardkit update`."""

from typing import Any

import click

from shardkit._cli.shared import (
    PLACE,
    examples,
    executor_options,
    join_options,
    recipe_option,
    say,
    tally_lines,
)
from shardkit._errors import UsageError


@click.command(
    epilog=examples(
        "shardkit update dataset --table corrections.csv --on id",
        "shardkit update dataset --tokenizer openai/clip-vit-base-patch32",
    )
)
@click.argument("dataset", type=PLACE)
@click.option("--table", type=PLACE, metavar="FILE", help="New cells for some rows: a CSV, TSV, JSON or Parquet file.")
@join_options("take")
@click.option("--tokenizer", metavar="NAME", help="Encode the stored text with this tokenizer instead.")
@recipe_option("my_module:MyRecipe, to change the text or labels of a custom recipe.")
@executor_options
def update(
    dataset: str, table: str | None, on: tuple[str, ...], columns: list[str] | None, encoding: str | None,
    version: int | None, tokenizer: str | None, recipe: str | None, **workers: Any,
) -> None:  # fmt: skip
    """Correct text, labels or columns, or change the tokenizer, as a new version. No media is read."""
    from shardkit._changes import updating
    from shardkit._changes.adding_tables import TableArgs
    from shardkit._storage import open_storage
    from shardkit._workers.executors import Workers
    from shardkit.builders._sources.decoding import check_encoding

    if (table is None) == (tokenizer is None):
        raise UsageError("update needs --table FILE --on COLUMN, or else --tokenizer NAME")
    if tokenizer is not None:
        if on or columns or encoding or version:
            raise UsageError("--on, --columns, --encoding and --version belong to --table")
        tally = updating.change_tokenizer(open_storage(dataset), tokenizer, recipe, Workers(**workers), say)
    elif not on:
        raise UsageError("--table needs --on COLUMN, such as --on id; `shardkit rows` shows the columns")
    else:
        args = TableArgs(str(table), on, columns, encoding and check_encoding(encoding), version)
        tally = updating.update_rows(open_storage(dataset), args, recipe, Workers(**workers), say)
    for line in tally_lines(tally.dropped, tally.counts, tally.notes):
        say(line)
