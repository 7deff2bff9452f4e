"""The commands that change a dataset, or make another from it: select, remove, add, merge and export."""

import sys
from typing import Any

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

_new = click.option("-o", "--out", type=PLACE, required=True, metavar="NEW", help="The new dataset.")
_views_recipe = recipe_option("my_module:MyRecipe, if a custom recipe's views may show other rows.")
_finish = click.option(
    "--finish", metavar="MODULE:FUNCTION", help="The finish function, if a custom recipe built the dataset."
)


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
@executor_options
def select(
    dataset: str,
    where: str | None,
    repeat: str | None,
    every_source: bool,
    recipe: str | None,
    out: str,
    **workers: Any,
) -> None:
    """Make a dataset of some rows, or weight them by repeats. No media are copied."""
    from shardkit._changes import selecting
    from shardkit._storage import open_storage
    from shardkit._workers.executors import Workers

    if where is None and repeat is None:
        raise UsageError("select needs --where, --repeat or both")
    selecting.select(
        open_storage(dataset), open_storage(out), where, repeat, every_source, recipe, Workers(**workers), say
    )


@click.command(epilog=examples("shardkit remove dataset --where \"source = 'talks/a.mp4'\" --purge"))
@click.argument("dataset", type=PLACE)
@where_option("Remove the rows that meet this condition.")
@click.option("--purge", is_flag=True, help="Delete them from every file, with all that were removed before.")
@click.option("--dry-run", is_flag=True, help="Say what would happen, and write nothing.")
@click.option("--yes", is_flag=True, help="Do not ask before a purge. Only a terminal is ever asked.")
@_views_recipe
@executor_options
def remove(
    dataset: str, where: str | None, purge: bool, dry_run: bool, yes: bool, recipe: str | None, **workers: Any
) -> None:
    """Take rows out of a dataset, as a new version.

    A run that resumes goes on without them, and a later --append or merge does not bring them back.
    """
    from shardkit._changes import removing
    from shardkit._storage import open_storage
    from shardkit._workers.executors import Workers

    def confirm(question: str) -> None:
        if sys.stdin and sys.stdin.isatty() and not yes:
            click.confirm(question, abort=True)

    if where is None and not purge:
        raise UsageError("remove needs --where, as in --where \"source = 'a.mp4'\"")
    if dry_run:
        removing.preview(open_storage(dataset), where, purge, say)
    else:
        removing.remove(open_storage(dataset), where, purge, recipe, Workers(**workers), say, confirm)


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
@executor_options
@click.option("--part", metavar="I/N", help="Run one of N parts; `shardkit finalize` joins them.")
@click.option("--replace", is_flag=True, help="Replace the values of columns of the same names.")
def add(
    dataset: str, table: str | None, on: tuple[str, ...], columns: list[str] | None, encoding: str | None,
    version: int | None, model: str | None, workers: int | None, executor: str, address: str | None, **given: Any,
) -> None:  # fmt: skip
    """Add columns from a file or from a model, as a new version. Only the new bytes are written.

    After any interruption, the same command finishes what is missing.
    """
    from shardkit._changes.adding_models import ModelArgs, add_model
    from shardkit._changes.adding_tables import TableArgs, add_table
    from shardkit._storage import open_storage
    from shardkit._workers.executors import Workers
    from shardkit.builders._sources.decoding import check_encoding

    if (table is None) == (model is None):
        raise UsageError("add needs --table FILE --on COLUMN, or else --model my_module:MyClass")
    if model is not None:
        if on or columns or encoding or version:
            raise UsageError("--on, --columns, --encoding and --version belong to --table")
        add_model(open_storage(dataset), ModelArgs(model, **given), Workers(workers, executor, address), say)
    elif any(given[name] for name in ("assignments", "fields", "finish", "finish_set", "gpus", "part")):
        raise UsageError("--set, --fields, --finish, --finish-set, --gpus and --part belong to --model")
    elif not on:
        raise UsageError("--table needs --on COLUMN, such as --on id or --on source; `shardkit rows` shows the columns")
    else:
        args = TableArgs(str(table), on, columns, encoding and check_encoding(encoding), version, given["replace"])
        add_table(open_storage(dataset), args, say)


@click.command(epilog=examples("shardkit merge january february -o winter"))
@click.argument("datasets", metavar="DATASET...", nargs=-1, required=True, type=PLACE)
@_new
@_views_recipe
@click.option("--ignore-setting", "ignored", multiple=True, metavar="NAME", help="Merge although this setting differs.")
@executor_options
def merge(datasets: tuple[str, ...], out: str, ignored: tuple[str, ...], recipe: str | None, **workers: Any) -> None:
    """Join several datasets into a new one. Their files are linked, or copied within the bucket."""
    from shardkit._changes import merging
    from shardkit._storage import open_storage
    from shardkit._workers.executors import Workers

    sources = [open_storage(dataset) for dataset in datasets]
    merging.merge(sources, open_storage(out), recipe, Workers(**workers), say, ignored)


@click.command(
    epilog=examples("shardkit export dataset -o parquet", "shardkit export dataset -o parquet --fields latents")
)
@click.argument("dataset", type=PLACE)
@click.option(
    "-o", "--out", type=PLACE, required=True, metavar="FOLDER", help="A new folder, or an s3:// or gs:// address."
)
@names_option("--fields", "Only these stored fields. [default: all, after finish]")
@click.option("--views", type=int, default=1, show_default=True, metavar="K", help="Views of each row.")
@click.option("--stored", is_flag=True, help="The arrays as they are stored: smaller, but pixels stay encoded.")
@_finish
@executor_options
def export(
    dataset: str, out: str, fields: list[str] | None, views: int, stored: bool, finish: str | None, **workers: Any
) -> None:
    """Write a dataset as Parquet, which Hugging Face `datasets` loads.

    The files hold the examples as the model takes them, and the columns that `shardkit rows` lists.
    """
    from shardkit._changes import exporting
    from shardkit._storage import open_storage
    from shardkit._workers.executors import Workers

    exporting.export(open_storage(dataset), open_storage(out), fields, finish, views, stored, Workers(**workers), say)
