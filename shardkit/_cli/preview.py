"""shardkit preview."""

from pathlib import Path
from typing import Any

import click

from shardkit._cli.opening import opened, opening_options
from shardkit._cli.shared import LOOK, PLACE, examples, recipe_option, show, where_option
from shardkit._errors import ShardkitError, UsageError
from shardkit._terminal import WARNING, plain

SECTION = LOOK
_MOST_ROWS = 100


@click.command(
    epilog=examples(
        "shardkit preview dataset -o page.html",
        "shardkit preview dataset -o page.html --rows 0,5 --inputs videos",
        'shardkit preview dataset -o page.html --where "sync_offset_s > 0.5"',
    )
)
@click.argument("dataset", type=PLACE)
@click.option("-o", "--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The page to write.")
@click.option("--rows", metavar="I,J,...", help="Up to 100 rows to show. [default: a few, evenly spread]")
@where_option("Show a few of the rows that meet this condition.")
@click.option(
    "--inputs", multiple=True, type=PLACE, help="An input of the build, so that rows can be heard; may be repeated."
)
@recipe_option("my_module:MyRecipe, if a custom recipe built the dataset.")
@click.option("--finish", metavar="MODULE:FUNCTION", help="Its finish. [default: `finish` in the recipe's module]")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="An option of finish; may be repeated.")
@opening_options
def preview(
    dataset: str, out: Path, rows: str | None, assignments: tuple[str, ...], split: str, cache: str | None,
    cache_limit: str | None, **given: Any,
) -> None:  # fmt: skip
    """Write one self-contained HTML page that shows rows, their views, and the dataset at a glance."""
    from shardkit._changes.adding_models import parse_assignments
    from shardkit._preview import PreviewArgs, page

    if out.suffix.lower() not in (".html", ".htm") and out.is_file():
        raise ShardkitError(f"{out} exists and is not a page; give -o a name that ends in .html")
    if rows is not None and given["where"] is not None:
        raise UsageError("give --rows or --where, not both; `shardkit rows --where` lists the numbers of rows")
    args, warnings = PreviewArgs(options=parse_assignments(assignments), **given), list[str]()
    data = opened(dataset, split, cache, cache_limit, "read")
    chosen = None if rows is None else _numbers(rows, len(data))
    text = page(data, dataset.rstrip("/").rpartition("/")[2], chosen, args, warnings.append)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, encoding="utf-8", errors="backslashreplace")
    for warning in warnings:
        click.echo(plain(WARNING + warning), err=True)
    show([str(out)])


def _numbers(text: str, size: int) -> list[int]:
    try:
        rows = [int(part) for part in text.replace(",", " ").split()]
    except ValueError:
        rows = []
    if not 0 < len(rows) <= _MOST_ROWS or not all(0 <= row < size for row in rows):
        raise UsageError(f"--rows is {text!r:.80}; give up to {_MOST_ROWS} numbers from 0 to {size - 1}, with commas")
    return rows
