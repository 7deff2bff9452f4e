"""shardkit bench."""

import json
import warnings
from collections.abc import Iterator
from typing import Any

import click

from shardkit._cli.opening import opened, opening_options
from shardkit._cli.shared import LOOK, PLACE, examples, show
from shardkit._terminal import columns, counted
from shardkit._units import format_size

SECTION = LOOK


@click.command(epilog=examples("shardkit bench dataset", "shardkit bench dataset --batch-size 64 --step-ms 200"))
@click.argument("dataset", type=PLACE)
@click.option(
    "--batch-size", type=click.IntRange(1), help="Examples in one host's batch. [default: 16, or 256 for small rows]"
)
@click.option("--steps", type=click.IntRange(2), default=200, show_default=True, help="Batches to read.")
@click.option(
    "--step-ms",
    type=click.FloatRange(0, 60_000),
    default=0.0,
    help="Sleep this long in each step, in place of a model.",
)
@click.option("--threads", type=int, default=1, show_default=True, help="Threads of the loader.")
@click.option("--windowed", is_flag=True, help="Shuffle a few shards at a time, as for remote data.")
@opening_options
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def bench(dataset: str, as_json: bool, split: str, cache: str | None, cache_limit: str | None, **run: Any) -> None:
    """Measure how fast this machine reads a dataset, and at what cost in CPU.

    The loader is compared with the floor: the CPU time of only copying the same bytes from the same files. The first
    pass may have to read the disk. The others read the same rows again, from memory if they fit, and the last
    skips the checksums.
    """
    from shardkit._bench import report

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the epochs outnumber")
        found = report(opened(dataset, split, cache, cache_limit), **run)
    if as_json:
        click.echo(json.dumps(found))
    else:
        show(_lines(found))


def _lines(found: dict[str, Any]) -> Iterator[str]:
    floor, size = found["floor_cpu_s"], format_size(found["example_bytes"])
    rows = [("", "CPU µs/example", "x floor", "examples/s", "wait ms: first", "median", "99th percentile")]
    for name, run in found["passes"].items():
        first, median, p99 = (f"{run[f'{key}_wait_s'] * 1e3:.2f}" for key in ("first", "median", "p99"))
        ratio = f"{run['cpu_s'] / floor:.2f}" if floor else ""
        rows.append((name, f"{run['cpu_s'] * 1e6:.2f}", ratio, f"{run['examples_a_second']:,.0f}", first, median, p99))
    if floor:
        rows.append(("floor", f"{floor * 1e6:.2f}", "1.00", "", "", "", ""))
    yield f"{counted(found['steps'], 'step')} of {counted(found['batch_size'], 'example')}, {size} per example"
    yield from columns(rows)
    yield ""
    yield "The floor is the CPU time of only copying the same bytes from the same files into memory, with no loader."
    if floor:
        yield "At 1.00 x floor, the loader would add no cost of its own."
    else:
        yield "There is no floor for a dataset that is compressed or remote, or has added fields or another's shards."
    yield "The wait is how long the training loop stood still for a batch. --step-ms stands in for a model's step."
