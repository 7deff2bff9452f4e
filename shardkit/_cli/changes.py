"""The commands that change a dataset, or make another from it: select, remove, add, merge and export."""

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from shardkit._cli.shared import (
    PLACE,
    examples,
    executor_options,
    gpus_option,
    join_options,
    names_option,
    recipe_option,
    say,
    where_option,
)
from shardkit._errors import UsageError

if TYPE_CHECKING:
    from shardkit._changes.adding_tables import TableArgs
    from shardkit._storage import Storage
    from shardkit._workers.executors import Workers

_new = click.option("-o", "--out", type=PLACE, required=True, metavar="NEW", help="The new dataset.")
_views_recipe = recipe_option("my_module:MyRecipe, if a custom recipe's views may show other rows.")
_finish = click.option(
    "--finish", metavar="MODULE:FUNCTION", help="The finish function, if a custom recipe built the dataset."
)


def as_change(function: Callable[..., None]) -> Callable[..., None]:
    """The lowest decorator of a command. It adds the workers' options, and passes them as one `workers`.

    `dataset` and `out` are passed as Storages. If the function raises UpToDate, the command says so and succeeds.
    """

    @executor_options
    @functools.wraps(function)
    def command(workers: int | None, executor: str, address: str | None, **given: Any) -> None:
        from shardkit._changes.change import UpToDate
        from shardkit._storage import open_storage
        from shardkit._workers.executors import Workers

        given |= {name: open_storage(given[name]) for name in ("dataset", "out") if name in given}
        try:
            function(workers=Workers(workers, executor, address), **given)
        except UpToDate as reason:
            say(str(reason))

    return command


def table_args(
    table: str | None, on: tuple[str, ...], columns: list[str] | None, encoding: str | None, version: int | None,
    replace: bool = False,
) -> "TableArgs | None":  # fmt: skip
    """From --table and the `join_options`. None if there is no table."""
    from shardkit._changes.adding_tables import TableArgs
    from shardkit.builders._sources.decoding import check_encoding

    if table is None:
        if on or columns or encoding or version:
            raise UsageError("--on, --columns, --encoding and --version belong to --table")
        return None
    if not on:
        raise UsageError("--table needs --on COLUMN, such as --on id or --on source; `shardkit rows` shows the columns")
    return TableArgs(table, on, columns, encoding and check_encoding(encoding), version, replace)


@click.command(
    epilog=examples(
        'shardkit select dataset --where "score > 0.3" -o good',
        "shardkit select dataset --repeat \"CASE WHEN language = 'sw' THEN 3 ELSE 1 END\" -o weighted",
    )
)
@click.argument("dataset", type=PLACE)
@where_option("Keep the rows that meet this condition.")
@click.option("--repeat", metavar="SQL", help="How many times each row appears in an epoch.")
@click.option(
    "--every-source/--any-source",
    default=True,
    help="Which of a row's sources must meet the condition. [default: every]",
)
@_views_recipe
@_new
@as_change
def select(
    dataset: "Storage",
    where: str | None,
    repeat: str | None,
    every_source: bool,
    recipe: str | None,
    out: "Storage",
    workers: "Workers",
) -> None:
    """Make a dataset of some rows, or weight them by repeats.

    On one disk or in one bucket, no media are copied. The new dataset numbers its rows from 0, and a reader keeps 4
    bytes for each. While it opens the dataset, it also needs 12 for each row that is left out or repeated.
    """
    from shardkit._changes import selecting

    if where is None and repeat is None:
        raise UsageError("select needs --where, --repeat or both")
    selecting.select(dataset, out, where, repeat, every_source, recipe, workers, say)


@click.command(epilog=examples("shardkit remove dataset --where \"source = 'talks/a.mp4'\" --purge"))
@click.argument("dataset", type=PLACE)
@where_option("Remove the rows that meet this condition.")
@click.option("--purge", is_flag=True, help="Delete them from every file, with all that were removed before.")
@click.option("--dry-run", is_flag=True, help="Say what would happen, and write nothing.")
@click.option("--yes", is_flag=True, help="Do not ask before a purge. Only a terminal is ever asked.")
@_views_recipe
@as_change
def remove(
    dataset: "Storage", where: str | None, purge: bool, dry_run: bool, yes: bool, recipe: str | None, workers: "Workers"
) -> None:
    """Take rows out of a dataset, as a new version.

    A run that resumes goes on without them, and a later --append or merge does not bring them back. Nor does
    --append build an edit of their file, until a purge has taken its last row, and with that its name. Then take the
    file out of your inputs, since other content under that name is a new input.

    --purge needs no --where. It renames a class that has no row left to `purged class N`, unless you listed the
    classes.
    """
    from shardkit._changes import removing

    def confirm(question: str) -> None:
        if sys.stdin and sys.stdin.isatty() and not yes:
            click.confirm(question, abort=True)

    if where is None and not purge:
        raise UsageError("remove needs --where, as in --where \"source = 'a.mp4'\"")
    if dry_run:
        removing.preview(dataset, where, purge, say)
    else:
        removing.remove(dataset, where, purge, recipe, workers, say, confirm)


@click.command(
    epilog=examples(
        "shardkit add dataset --table scores.csv --on source", "shardkit add dataset --model my_module:Embed"
    )
)
@click.argument("dataset", type=PLACE)
@click.option("--table", type=PLACE, metavar="FILE", help="Join the columns of a CSV, TSV, JSON or Parquet file.")
@join_options("add")
@click.option("--model", metavar="MODULE:CLASS", help="Call this class on each batch, and store what it returns.")
@click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="A keyword for the class; may be repeated."
)
@names_option("--fields", "Give the model only these stored fields. [default: all, after finish]")
@_finish
@click.option("--finish-set", multiple=True, metavar="KEY=VALUE", help="A keyword for finish, such as size=256.")
@click.option(
    "--batch-size", type=click.IntRange(1), default=64, show_default=True, help="Rows in a call of the model."
)
@gpus_option("1 if it has any")
@click.option("--part", metavar="I/N", help="Run one of N parts; `shardkit finalize` joins them.")
@click.option("--replace", is_flag=True, help="Replace the values of columns of the same names.")
@as_change
def add(
    dataset: "Storage", table: str | None, on: tuple[str, ...], columns: list[str] | None, encoding: str | None,
    version: int | None, model: str | None, workers: "Workers", **given: Any,
) -> None:  # fmt: skip
    """Add columns from a file or from a model, as a new version. Only the new bytes are written.

    After any interruption, the same command finishes what is missing. After an append, it fills in the new rows.

    With --table, two lines with the same key must agree, and --replace changes only the rows that have a line. Text and
    labels need `shardkit update`.

    With --model, the class's attribute `fields` acts as --fields. A custom recipe needs one of those, or --finish. The
    model never sees another row's data, such as a negative example. A torch module gets float32 in place of float64,
    and on a GPU, finish runs under torch.compile. The model's weights are the arrays and torch modules that it holds,
    and the files that --set names. Unfinished work is in the dataset's .changes folder, which you may delete.
    """
    from shardkit._changes.adding_models import ModelArgs, add_model
    from shardkit._changes.adding_tables import add_table

    if (table is None) == (model is None):
        raise UsageError("add needs --table FILE --on COLUMN, or else --model my_module:MyClass")
    if (args := table_args(table, on, columns, encoding, version, given["replace"])) is None:
        add_model(dataset, ModelArgs(str(model), **given), workers, say)
    elif any(given[name] for name in ("assignments", "fields", "finish", "finish_set", "gpus", "part")):
        raise UsageError("--set, --fields, --finish, --finish-set, --gpus and --part belong to --model")
    else:
        add_table(dataset, args, say)


@click.command(epilog=examples("shardkit merge january february -o winter"))
@click.argument("datasets", metavar="DATASET...", nargs=-1, required=True, type=PLACE)
@_new
@_views_recipe
@click.option(
    "--ignore-setting",
    "ignored",
    multiple=True,
    metavar="NAME",
    help="Merge although this setting differs, or this column of groups (such as speaker) has names in common.",
)
@click.option(
    "--unmatched",
    type=click.Choice(["drop", "keep"]),
    help="What to do with rows that may be another dataset's removed rows under other ids. [default: refuse]",
)
@as_change
def merge(
    datasets: tuple[str, ...], out: "Storage", ignored: tuple[str, ...], unmatched: str | None, recipe: str | None,
    workers: "Workers",
) -> None:  # fmt: skip
    """Join several datasets into a new one. Their files are linked, or copied within the bucket.

    Rows that are removed or not selected are left out, so a shard that has some is written again. The new dataset
    records the settings of the first, and you can append to it. Fields, tokenizers and the settings of finish must
    always agree.
    """
    from shardkit._changes import merging
    from shardkit._storage import open_storage

    sources = [open_storage(dataset) for dataset in datasets]
    merging.merge(sources, out, recipe, workers, say, ignored, unmatched)


@click.command(
    epilog=examples("shardkit export dataset -o exported", "shardkit export dataset -o exported --fields latents")
)
@click.argument("dataset", type=PLACE)
@click.option(
    "-o", "--out", type=PLACE, required=True, metavar="FOLDER", help="A new folder, or an s3:// or gs:// address."
)
@names_option("--fields", "Only these stored fields. [default: all, after finish]")
@click.option("--views", type=int, default=1, show_default=True, metavar="K", help="Views of each row.")
@click.option("--stored", is_flag=True, help="The arrays as they are stored: smaller, but pixels stay encoded.")
@_finish
@as_change
def export(
    dataset: "Storage",
    out: "Storage",
    fields: list[str] | None,
    views: int,
    stored: bool,
    finish: str | None,
    workers: "Workers",
) -> None:
    """Write a dataset as Parquet, which Hugging Face `datasets` loads.

    The files hold the examples as the model takes them, and the columns that `shardkit rows` lists. An unfinished
    export does not load.
    """
    from shardkit._changes import exporting

    exporting.export(dataset, out, fields, finish, views, stored, workers, say)
