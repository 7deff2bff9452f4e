"""shardkit verify."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from shardkit._cli.shared import LOOK, PLACE, examples, executor_options, recipe_option, show
from shardkit._terminal import counted
from shardkit._units import format_size

if TYPE_CHECKING:
    from shardkit._verify.report import Report

SECTION = LOOK
_SHOWN_PROBLEMS = 100


@click.command(epilog=examples("shardkit verify dataset", "shardkit verify s3://bucket/dataset --quick --json"))
@click.argument("dataset", type=PLACE)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--quick", is_flag=True, help="Check the metadata and the files' sizes, but not the rows' data.")
@recipe_option("my_module:MyRecipe, to run a custom recipe's own checks too.")
@executor_options
def verify(dataset: str, as_json: bool, **options: Any) -> None:
    """Check every byte of a dataset, and that its rows follow the recipe's rules."""
    from shardkit import _verify

    report = _verify.verify(dataset, progress=True, **options)
    if as_json:
        click.echo(json.dumps({"ok": report.ok, **asdict(report)}, default=list))
    else:
        show(report_lines(report))
    click.get_current_context().exit(0 if report.ok else 1)


def report_lines(report: "Report") -> Iterator[str]:
    yield from map(str, report.problems[:_SHOWN_PROBLEMS])
    if len(report.problems) > _SHOWN_PROBLEMS:
        yield f"and {len(report.problems) - _SHOWN_PROBLEMS:,} more, which --json lists"
    yield from (f"Note: {note}" for note in report.notes)
    if report.ok:
        size = f"{counted(report.rows, 'row')}, {format_size(report.bytes)} in {counted(report.shards, 'shard')}"
        yield f"{report.path} is OK: {size}." + (" The rows' data was not read." if report.quick else "")
    else:
        yield f"{report.path} FAILED with {counted(len(report.problems), 'problem')}."
