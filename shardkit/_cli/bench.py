"""shardkit bench."""

import json
import warnings
from typing import Any

import click

from shardkit._cli.opening import opened, reading_options
from shardkit._cli.shared import PLACE, examples, show
from shardkit._terminal import columns, counted
from shardkit._units import format_size


@click.command(epilog=examples("shardkit bench dataset", "shardkit bench dataset --batch-size 64 --step-ms 200"))
@click.argument("dataset", type=PLACE)
@click.option("--batch-size", type=click.IntRange(1), help="Of one host. [default: 16, or 256 for small rows]")
@click.option("--steps", type=click.IntRange(2), default=200, show_default=True, help="Batches to read.")
@click.option(
    "--step-ms", type=click.FloatRange(0, 60_000), default=0.0, help="Sleep this long a step, as a model would."
)
@click.option("--threads", type=int, default=1, show_default=True, help="The loader's.")
@click.option("--windowed", is_flag=True, help="Read in the windowed order.")
@reading_options
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def bench(dataset: str, as_json: bool, split: str, cache: str | None, cache_limit: str | None, **run: Any) -> None:
    """Measure reading on this machine: CPU an example, rows a second and waits, beside the floor.

    The floor is the bare copy of the same bytes from the same files. The first pass meets the disk as it is; the
    others read the same rows again, from memory if they fit.
    """
    from shardkit._bench import report

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the epochs outnumber")
        found = report(opened(dataset, split, cache, cache_limit), **run)
    if as_json:
        click.echo(json.dumps(found))
        return
    floor = found["floor_cpu_s"]
    rows: list[tuple[str, ...]] = [
        ("", "CPU µs an example", "x floor", "rows a second", "wait ms: first", "median", "99th percentile")
    ]
    for name, run in found["passes"].items():
        waits = [f"{run[f'{key}_wait_s'] * 1e3:.2f}" for key in ("first", "median", "p99")]
        ratio = f"{run['cpu_s'] / floor:.2f}" if floor else ""
        rows.append((name, f"{run['cpu_s'] * 1e6:.2f}", ratio, f"{run['examples_a_second']:,.0f}", *waits))
    if floor:
        rows.append(("floor", f"{floor * 1e6:.2f}", "1.00", "", "", "", ""))
    size = format_size(found["example_bytes"])
    show(
        [f"{counted(found['steps'], 'step')} of {counted(found['batch_size'], 'example')}, {size} each", *columns(rows)]
    )
    if not floor:
        show(["There is no floor for a compressed or remote dataset, or one with added or borrowed shards."])
