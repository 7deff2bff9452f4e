"""`shardkit update`."""

from typing import TYPE_CHECKING

import click

from shardkit._cli.changes import as_change, table_args
from shardkit._cli.shared import PLACE, examples, join_options, recipe_option, say, tally_lines
from shardkit._errors import UsageError

if TYPE_CHECKING:
    from shardkit._storage import Storage
    from shardkit._workers.executors import Workers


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
@as_change
def update(
    dataset: "Storage", table: str | None, on: tuple[str, ...], columns: list[str] | None, encoding: str | None,
    version: int | None, tokenizer: str | None, recipe: str | None, workers: "Workers",
) -> None:  # fmt: skip
    """Correct text, labels or columns, or change the tokenizer, as a new version. No media is decoded.

    The file's column `text`, `caption` or `captions` changes the text, and `label` or `label_name` the label. A number
    in `label` is a class's number, and new classes are added as in an append. An empty cell clears a column of your
    own, unless batches hold it as whole numbers.

    whisper also takes `language`, and its time stamps stay with their words. tts also takes its `add_columns`, but no
    text if it has `segments`. A long caption is cut as in a build, and the summary counts it.
    """
    from shardkit._changes import updating

    if (table is None) == (tokenizer is None):
        raise UsageError("update needs --table FILE --on COLUMN, or else --tokenizer NAME")
    if args := table_args(table, on, columns, encoding, version):
        tally = updating.update_rows(dataset, args, recipe, workers, say)
    else:
        tally = updating.change_tokenizer(dataset, str(tokenizer), recipe, workers, say)
    for line in tally_lines(tally.dropped, tally.counts, tally.notes):
        say(line)
