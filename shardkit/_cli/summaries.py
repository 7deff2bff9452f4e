"""What a build, or a dry run, prints when it ends."""

import shlex
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from shardkit._cli.shared import note_lines, tally_lines
from shardkit._terminal import counted
from shardkit._units import format_size

if TYPE_CHECKING:
    from shardkit.builders._engine.commit.summary import Summary
    from shardkit.builders._engine.dry_run import Estimate
    from shardkit.builders._engine.request.args import BuildArgs

_SHOWN_FAILURES = 10
_MANY_FAILURES, _MANY_FAILURES_SHARE = 100, 0.1


def summary_lines(summary: "Summary", retry: str | None = None) -> Iterator[str]:
    """`retry` is the command that tries the failed inputs again."""
    failed = len(summary.failed)
    if failed >= _MANY_FAILURES or failed >= max(3, _MANY_FAILURES_SHARE * summary.inputs):
        reason, count = Counter(error.reason for error in summary.failed).most_common(1)[0]
        yield f"Warning: {failed:,} of {summary.inputs:,} inputs were not used ({count:,} of them: {reason})."
        when = "Once the cause is fixed" if summary.version else "Once the cause is fixed and the build is finalized"
        yield f"{when}, try them again with: {retry}" if retry else f"{when}, build again with --append to try them."
    size = counted(summary.rows, "row")
    size += f" x {summary.views:,} views" if summary.views > 1 else ""
    size += " with fresh draws" if summary.fresh_draws else ""
    size += f", {format_size(summary.bytes)} in {counted(summary.shards, 'shard')}"
    if summary.version is None:
        yield f"Built this part of {summary.path}: {size}. After the last part, run `shardkit finalize`."
    elif not summary.added:
        yield f"{summary.path} is up to date: {size}."
    elif summary.version > 1:
        yield f"Added {counted(summary.added, 'row')} to {summary.path} as version {summary.version}: now {size}."
    else:
        yield f"Built {summary.path}: {size}."
    if len(summary.splits) > 1:
        yield "Splits: " + ", ".join(f"{split} {rows:,}" for split, rows in sorted(summary.splits.items()))
    yield from tally_lines(summary.dropped, summary.counts, summary.notes)
    if summary.failed:
        yield "Inputs not used:"
        yield from (f"  {error}" for error in summary.failed[:_SHOWN_FAILURES])
        if len(summary.failed) > _SHOWN_FAILURES:
            yield f"  and {len(summary.failed) - _SHOWN_FAILURES:,} more"
    if summary.report:
        yield f"Report: {summary.report}"


def estimate_lines(found: "Estimate") -> Iterator[str]:
    for name, rows, partner in found.inputs:
        about = counted(rows, "row") if rows >= 10 or f"{rows:.2g}".isdigit() else f"{rows:.2g} rows"
        yield f"use   {name}{f' + {partner}' if partner else ''}: about {about}"
    yield from (f"skip  {error}" for error in found.skipped)
    yield from note_lines(found.notes)
    yield (
        f"Would use {counted(len(found.inputs), 'input')} in {counted(found.units, 'unit')} of work and skip "
        f"{len(found.skipped):,}, for about {counted(found.rows, 'row')} and {format_size(found.bytes)} "
        "before compression. Nothing was written."
    )


def compact_lines(args: "BuildArgs") -> Iterator[str]:
    from shardkit.builders._registry import find_recipe

    compact = find_recipe(args.recipe or "reserve").compact_settings
    if args.compact and not compact:
        yield "--compact changed nothing: this recipe has no smaller encodings."
    elif compact and not args.compact and not any(text.partition("=")[0] in compact for text in args.assignments):
        yield "For smaller rows, at a small loss of detail, build with --compact."


def retry_command(inputs: tuple[str, ...], out: str, recipe: object, limit: int | None) -> str | None:
    if len(inputs) > _SHOWN_FAILURES:  # a shell's pattern, which is shorter than its files
        return None
    words = ["shardkit", "build", *(f"./{name}" if name.startswith("-") else name for name in inputs), "-o", out]
    for flag, value in (("--recipe", recipe), ("--limit", limit)):
        if value:
            words += flag, str(value)
    return shlex.join([*words, "--append"])
