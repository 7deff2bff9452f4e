"""The commands that write datasets: build, finalize and views."""

import shlex
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import click

from shardkit._cli.shared import (
    PLACE,
    examples,
    executor_options,
    gpus_option,
    note_lines,
    recipe_option,
    say,
    show,
    tally_lines,
)
from shardkit._errors import ShardkitError
from shardkit._terminal import counted
from shardkit._units import format_size

if TYPE_CHECKING:
    from shardkit.builders._engine.commit.summary import Summary
    from shardkit.builders._engine.dry_run import Estimate
    from shardkit.builders._engine.request.args import BuildArgs

_SHOWN_FAILURES = 10
_MANY_FAILURES, _MANY_FAILURES_SHARE = 100, 0.1
_SETTING_FLAGS = ("tokenizer", "pixels", "language", "encoding", "align", "transcribe", "frame_tolerance")

_config = click.option("--config", type=PLACE, metavar="FILE", help="Settings in TOML, JSON or YAML.")
_set = click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="One setting; may be repeated.")
_max_failed = click.option("--max-failed", metavar="COUNT_OR_FRACTION", help="Stop if more inputs than this are bad.")


class _TakesTexts(click.Command):
    """Lets --text take all the files that follow it, as a shell's pattern gives them. click allows one."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for at in reversed([at for at, argument in enumerate(args) if argument == "--text"]):
            more = list(takewhile(lambda argument: not argument.startswith("-"), args[at + 2 :]))
            before, after = args[: at + 2], args[at + 2 + len(more) :]
            if more and not isinstance(self.make_parser(ctx).parse_args(before + after)[0].get("inputs"), tuple):
                after = [more.pop(), *after]  # with no input elsewhere, the last is one
            args = [*before, *(f"--text={file}" for file in more), *after]
        return super().parse_args(ctx, args)


@click.command(
    cls=_TakesTexts,
    epilog=examples(
        "shardkit build videos/ -o dataset --holdout 0.05",
        "shardkit build wiki.txt -o s3://bucket/bert --recipe bert --set seq_length=128",
    ),
)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PLACE)
@click.option("-o", "--out", type=PLACE, metavar="OUT", help="The dataset: a new folder, or an s3:// or gs:// address.")
@recipe_option("One of `shardkit recipes`, or my_module:MyRecipe. [default: reserve]")
@_config
@_set
@click.option("--views", type=int, metavar="K", help="Views stored for each row. [default: the recipe's]")
@click.option("--seed", type=int, metavar="S", help="Seeds every random draw. [default: 0]")
@click.option("--holdout", type=float, metavar="FRACTION", help="The share of inputs for a validation split.")
@click.option("--shard-size", metavar="SIZE", help="About the largest shard, before compression. [default: 256MB]")
@click.option("--unit-size", metavar="SIZE", help="Input bytes that are packed together. [default: 1GB; text 64MB]")
@click.option("--compressor", type=click.Choice(["auto", "none", "lz4", "zstd"]), help="[default: auto]")
@click.option("--tokenizer", type=PLACE, metavar="FILE_OR_HUB_NAME", help="[default: train one from the inputs]")
@click.option("--compact", is_flag=True, help="Smaller rows: dense pixels and the recipe's other compact encodings.")
@click.option("--pixels", type=click.Choice(["dense", "block", "exact"]), help="12x, 3.2x or no smaller than RGB.")
@click.option("--text", type=PLACE, multiple=True, metavar="FILE...", help="Text for reserve's random_text.")
@click.option("--language", metavar="TAG", help="Which transcripts to take, such as en.")
@click.option("--encoding", metavar="NAME", help="The encoding of text files that do not show theirs.")
@click.option("--align", metavar="MODEL", help="Time the words of transcripts with a CTC model.")
@click.option("--transcribe", metavar="MODEL", help="Transcribe media that has no transcript.")
@click.option("--frame-tolerance", metavar="SECONDS", help="Take a key frame this near, which is quicker.")
@executor_options
@gpus_option("1 if a setting names a model")
@click.option("--part", metavar="I/N", help="Build one of N parts; `shardkit finalize` joins them.")
@click.option(
    "--timeout", "timeout_s", type=float, metavar="SECONDS", help="For one input. [default: 600, and 60 a megabyte]"
)
@click.option("--strict", is_flag=True, help="Stop at the first bad input.")
@_max_failed
@click.option("--append", is_flag=True, help="Add the new inputs to the dataset, as a new version.")
@click.option("--replace", is_flag=True, help="With --append: build the inputs that have changed again.")
@click.option("--restart", is_flag=True, help="Discard an unfinished build instead of finishing it.")
@click.option("--overwrite", is_flag=True, help="Replace a finished dataset in OUT. Nothing else is ever removed.")
@click.option("--limit", type=int, metavar="N", help="Build from the first N inputs only, to try a recipe.")
@click.option("--dry-run", is_flag=True, help="List what would be built and skipped, and write nothing.")
def build(inputs: tuple[str, ...], out: str | None, text: tuple[str, ...], dry_run: bool, **given: Any) -> None:
    """Build a dataset from folders, files, input tables or tars.

    After any interruption, the same command finishes what is missing.
    """
    from shardkit.builders._engine.build import run_build
    from shardkit.builders._engine.dry_run import estimate
    from shardkit.builders._engine.request.args import BuildArgs

    flags = [f"{name}={value}" for name in _SETTING_FLAGS if (value := given.pop(name)) is not None]
    given["assignments"] = [*given["assignments"], *flags]
    args = BuildArgs(**given, settings={"text": text[0] if len(text) == 1 else text} if text else None, progress=True)
    if dry_run:
        found = estimate(inputs, out, args)
        show(_estimate_lines(found))
        if args.strict and found.skipped:
            raise ShardkitError("with --strict, the skipped inputs would stop the build")
        if not (found.inputs or args.append):
            raise ShardkitError("every input would be skipped")
    elif out is None:
        raise click.UsageError("Missing option '-o' / '--out'.")
    else:
        summary = run_build(inputs, out, args)
        show(summary_lines(summary, _retry_command(inputs, out, args.recipe, args.limit)))
        if summary.added and not args.append:
            show(_compact_lines(args))


def _compact_lines(args: "BuildArgs") -> Iterator[str]:
    from shardkit.builders._registry import find_recipe

    compact = find_recipe(args.recipe or "reserve").compact_settings
    if args.compact and not compact:
        yield "--compact changed nothing: this recipe has no smaller encodings."
    elif compact and not args.compact and not any(text.partition("=")[0] in compact for text in args.assignments):
        yield "For smaller rows, at a small loss of detail, build with --compact."


def _retry_command(inputs: tuple[str, ...], out: str, recipe: object, limit: int | None) -> str | None:
    if len(inputs) > _SHOWN_FAILURES:  # a shell's pattern, which is shorter than its files
        return None
    words = ["shardkit", "build", *(f"./{name}" if name.startswith("-") else name for name in inputs), "-o", out]
    for flag, value in (("--recipe", recipe), ("--limit", limit)):
        if value:
            words += flag, str(value)
    return shlex.join([*words, "--append"])


@click.command(epilog=examples("shardkit finalize dataset"))
@click.argument("out", type=PLACE)
@_max_failed
def finalize(out: str, max_failed: str | None) -> None:
    """Commit a build or an `add` that was made with --part, or name the missing parts."""
    from shardkit._changes.adding_models import finalize_additions
    from shardkit._storage import open_storage
    from shardkit.builders._engine import build
    from shardkit.builders._engine.plan.state import BuildState

    storage = open_storage(out)
    if BuildState.find(storage) or not finalize_additions(storage, say):
        show(summary_lines(build.finalize(out, max_failed)))


@click.command(epilog=examples("shardkit views dataset -o remasked --views 40 --set mask_rate=0.15"))
@click.argument("dataset", type=PLACE)
@click.option("-o", "--out", type=PLACE, required=True, metavar="NEW", help="The new dataset.")
@click.option("--views", type=int, metavar="K", help="Views for each row. [default: as before]")
@click.option("--seed", type=int, metavar="S", help="Another seed gives other views. [default: as before]")
@click.option("--shard-size", metavar="SIZE", help="Shards that outgrow this are split. [default: as before]")
@_config
@_set
@recipe_option("my_module:MyRecipe, if a custom recipe built the dataset.")
@executor_options
def views(dataset: str, out: str, **given: Any) -> None:
    """Draw new views of a dataset's rows, without its inputs.

    The new dataset shares the rows' files where the file system allows. `shardkit recipes NAME` marks the settings
    that can change.
    """
    from shardkit.builders._engine.redraw import redraw
    from shardkit.builders._engine.request.args import BuildArgs

    show(summary_lines(redraw(dataset, out, BuildArgs(**given, progress=True))))


def summary_lines(summary: "Summary", retry: str | None = None) -> Iterator[str]:
    """`retry` is the command that tries the failed inputs again."""
    failed = len(summary.failed)
    if failed >= _MANY_FAILURES or failed >= max(3, _MANY_FAILURES_SHARE * summary.inputs):
        reason, count = Counter(error.reason for error in summary.failed).most_common(1)[0]
        yield f"Warning: {failed:,} of {summary.inputs:,} inputs were not used ({count:,} of them: {reason})."
        when = "Once the cause is fixed" if summary.version else "Once the cause is fixed and the build is finalized"
        yield f"{when}, try them again with: {retry}" if retry else f"{when}, build again with --append to try them."
    size = f"{counted(summary.rows, 'row')} x {counted(summary.views, 'view')}, {format_size(summary.bytes)}"
    size += f" in {counted(summary.shards, 'shard')}"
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


def _estimate_lines(found: "Estimate") -> Iterator[str]:
    for name, rows, partner in found.inputs:
        about = counted(rows, "row") if rows >= 10 or rows.is_integer() else f"{rows:.2g} rows"
        yield f"use   {name}{f' + {partner}' if partner else ''}: about {about}"
    yield from (f"skip  {error}" for error in found.skipped)
    yield from note_lines(found.notes)
    yield (
        f"Would use {counted(len(found.inputs), 'input')} in {counted(found.units, 'unit')} and skip "
        f"{len(found.skipped):,}, for about {counted(found.rows, 'row')} and {format_size(found.bytes)} "
        "before compression. Nothing was written."
    )
