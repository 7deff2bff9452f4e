"""shardkit preview."""

from pathlib import Path

import click

from shardkit._cli.opening import opened, reading_options
from shardkit._cli.shared import PLACE, examples, show
from shardkit._errors import ShardkitError, UsageError

_MOST_ROWS = 100


@click.command(
    epilog=examples("shardkit preview dataset -o page.html", "shardkit preview dataset -o page.html --rows 0,5")
)
@click.argument("dataset", type=PLACE)
@click.option("-o", "--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The page to write.")
@click.option("--rows", metavar="I,J,...", help="The rows to show. [default: a few, evenly spread]")
@reading_options
def preview(dataset: str, out: Path, rows: str | None, split: str, cache: str | None, cache_limit: str | None) -> None:
    """Write one self-contained HTML page that shows rows, their views, and the dataset at a glance."""
    from shardkit._preview import page

    if out.suffix.lower() not in (".html", ".htm") and out.is_file():
        raise ShardkitError(f"{out} exists and is not a page; give -o a name that ends in .html")
    data = opened(dataset, split, cache, cache_limit, "read")
    count = min(len(data), 2 if data._followed == "reserve" else 6)
    chosen = _numbers(rows, len(data)) if rows is not None else [n * len(data) // count for n in range(count)]
    text = page(data, dataset.rstrip("/").rpartition("/")[2], chosen)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, encoding="utf-8", errors="backslashreplace")
    show([str(out)])


def _numbers(text: str, size: int) -> list[int]:
    try:
        rows = [int(part) for part in text.replace(",", " ").split()]
    except ValueError:
        rows = []
    if not 0 < len(rows) <= _MOST_ROWS or not all(0 <= row < size for row in rows):
        raise UsageError(f"--rows is {text!r:.80}; give up to {_MOST_ROWS} numbers from 0 to {size - 1}, with commas")
    return rows
