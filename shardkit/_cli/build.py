"""The commands that make a dataset: build and finalize."""

from itertools import takewhile
from typing import Any

import click

from shardkit._cli.shared import (
    MAKE,
    PLACE,
    F,
    examples,
    executor_options,
    gpus_option,
    recipe_option,
    say,
    show,
    write_sections,
)
from shardkit._cli.summaries import compact_lines, estimate_lines, retry_command, summary_lines
from shardkit._errors import ShardkitError

SECTION = MAKE
_SECTIONS = {
    "Start here": ("--out", "--recipe", "--set", "--holdout", "--limit", "--dry-run", "--help"),
    "What is stored": ("--config", "--tokenizer", "--processor", "--text", "--views", "--seed", "--holdout-by"),
    "Size on disk": ("--compact", "--pixels", "--compressor", "--shard-size"),
    "Reading the inputs": (
        "--layout", "--column", "--language", "--encoding", "--align", "--transcribe", "--frame-tolerance",
    ),
    "Bad inputs (by default, skipped and counted)": ("--strict", "--max-failed", "--timeout"),
    "If OUT already exists": ("--append", "--replace", "--restart", "--overwrite"),
    "Where the build runs": ("--workers", "--gpus", "--executor", "--address", "--part", "--unit-size"),
}  # fmt: skip
_SETTING_FLAGS = ("tokenizer", "processor", "pixels", "language", "encoding", "align", "transcribe", "frame_tolerance")

config_option = click.option(
    "--config", type=PLACE, metavar="FILE", help="The recipe's settings, in TOML, JSON or YAML. --set overrides them."
)
set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="One of the recipe's settings; may be repeated. `shardkit recipes NAME` lists them.",
)
_max_failed = click.option(
    "--max-failed",
    metavar="COUNT_OR_FRACTION",
    help="Fail if more inputs than this are bad; 100% allows any. [default: half]",
)
encoding_option = click.option(
    "--encoding", metavar="NAME", help="The encoding of text files that are not Unicode, such as cp1252."
)


def reading_options(command: F) -> F:
    layout = "How to read the inputs, such as ucf101 or class-folders. [default: recognised]"
    column = "Which column has a role, as in text=title; may be repeated. ROLE= gives it to none."
    command = click.option("--column", "columns", multiple=True, metavar="ROLE=COLUMN", help=column)(command)
    return click.option("--layout", metavar="NAME", help=layout)(command)


class _BuildCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = (param for param in self.get_params(ctx) if isinstance(param, click.Option))
        records = {max(option.opts, key=len): record for option in options if (record := option.get_help_record(ctx))}
        write_sections(formatter, _SECTIONS, records)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Lets --text take all the files that follow it, as a shell's pattern gives them. click allows one."""
        for at in reversed([at for at, argument in enumerate(args) if argument == "--text"]):
            more = list(takewhile(lambda argument: not argument.startswith("-"), args[at + 2 :]))
            before, after = args[: at + 2], args[at + 2 + len(more) :]
            if more and not isinstance(self.make_parser(ctx).parse_args(before + after)[0].get("inputs"), tuple):
                after = [more.pop(), *after]  # with no input elsewhere, the last is one
            args = [*before, *(f"--text={file}" for file in more), *after]
        return super().parse_args(ctx, args)


@click.command(
    cls=_BuildCommand,
    epilog=examples(
        "shardkit build videos/ -o dataset --recipe video --holdout 0.05",
        "shardkit build photos/ --recipe image --dry-run",
        "shardkit build wiki.txt -o s3://bucket/bert --recipe bert --set seq_length=128",
    ),
)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PLACE)
@click.option("-o", "--out", type=PLACE, metavar="OUT", help="The dataset: a new folder, or an s3:// or gs:// address.")
@recipe_option(
    "What to make of the inputs. For your own model: video, image, audio, whisper or chat. `shardkit recipes` "
    "lists all; my_module:MyRecipe names one that you wrote. [default: reserve]"
)
@config_option
@set_option
@click.option("--views", type=int, metavar="K", help="Stored random draws for each row. [default: the recipe's]")
@click.option("--seed", type=int, metavar="S", help="The seed of the build's random draws. [default: 0]")
@click.option("--holdout", type=float, metavar="FRACTION", help="The share of training inputs for a validation split.")
@click.option("--holdout-by", metavar="COLUMN", help="Keep inputs with the same value in this column in one split.")
@click.option("--shard-size", metavar="SIZE", help="About the largest shard, before compression. [default: 256MB]")
@click.option("--unit-size", metavar="SIZE", help="Input bytes in one unit of work. [default: about 1GB; text 64MB]")
@click.option(
    "--compressor",
    type=click.Choice(["auto", "none", "lz4", "zstd"]),
    help="Lossless compression, which costs CPU in training. auto spares what batches hold. [default: auto]",
)
@click.option("--tokenizer", type=PLACE, metavar="FILE_OR_HUB_NAME", help="The tokenizer. [default: the recipe's]")
@click.option("--processor", type=PLACE, metavar="FOLDER_OR_HUB_NAME", help="For chat and audio: the model to train.")
@click.option("--compact", is_flag=True, help="Use the recipe's smallest encodings, at a small loss of detail.")
@click.option(
    "--pixels",
    type=click.Choice(["dense", "block", "exact"]),
    help="dense is by default 12 times smaller than RGB, and block 3.2; exact loses nothing. [default: the recipe's]",
)
@click.option(
    "--text",
    type=PLACE,
    multiple=True,
    metavar="FILE...",
    help="Text for reserve's random_text. [default: the transcripts]",
)
@click.option("--language", metavar="TAG", help="Which transcripts to take, such as en.")
@encoding_option
@reading_options
@click.option("--align", metavar="MODEL", help="Find when each word of a transcript is spoken, with a CTC model.")
@click.option("--transcribe", metavar="MODEL", help="Transcribe media that has no transcript, with a Whisper model.")
@click.option("--frame-tolerance", metavar="SECONDS", help="Take a key frame if one is this near, which is quicker.")
@executor_options
@gpus_option("1 if a setting names a model")
@click.option("--part", metavar="I/N", help="Build one of N parts, from 0 or 1; `shardkit finalize` joins them.")
@click.option(
    "--timeout",
    "timeout_s",
    type=float,
    metavar="SECONDS",
    help="Give up on an input after this long. [default: 600, plus 60 per megabyte; "
    "20 times that with --align, --transcribe or --processor]",
)
@click.option("--strict", is_flag=True, help="Stop at the first bad input.")
@_max_failed
@click.option("--append", is_flag=True, help="Add the new inputs to the dataset, as a new version.")
@click.option("--replace", is_flag=True, help="With --append: also rebuild the inputs that have changed.")
@click.option("--restart", is_flag=True, help="Discard an unfinished build instead of finishing it.")
@click.option("--overwrite", is_flag=True, help="Replace a finished dataset in OUT. Nothing else is ever removed.")
@click.option("--limit", type=int, metavar="N", help="Build from the first N inputs only, to try a recipe.")
@click.option("--dry-run", is_flag=True, help="List what would be built and skipped, and write nothing.")
def build(inputs: tuple[str, ...], out: str | None, text: tuple[str, ...], dry_run: bool, **given: Any) -> None:
    """Build a dataset from folders, files, tables or tars.

    After any interruption, the same command finishes what is missing. An option such as --tokenizer or --pixels is
    short for --set of the setting with that name, so a recipe without that setting refuses it.
    """
    from shardkit.builders._engine.build import run_build
    from shardkit.builders._engine.dry_run import estimate
    from shardkit.builders._engine.request.args import BuildArgs

    flags = [f"{name}={value}" for name in _SETTING_FLAGS if (value := given.pop(name)) is not None]
    given["assignments"] = [*given["assignments"], *flags]
    args = BuildArgs(**given, settings={"text": text[0] if len(text) == 1 else text} if text else None, progress=True)
    if dry_run:
        found = estimate(inputs, out, args)
        show(estimate_lines(found))
        if args.strict and found.skipped:
            raise ShardkitError("with --strict, the skipped inputs would stop the build")
        if not (found.inputs or args.append):
            raise ShardkitError("every input would be skipped")
        if found.refusal:
            raise ShardkitError(f"the build would fail: {found.refusal}\nFix the cause, or allow it with --max-failed")
    elif out is None:
        raise click.UsageError("Missing option '-o' / '--out'.")
    else:
        summary = run_build(inputs, out, args)
        show(summary_lines(summary, retry_command(inputs, out, args.recipe, args.limit)))
        if summary.added and not args.append:
            show(compact_lines(args))


@click.command(epilog=examples("shardkit finalize dataset"))
@click.argument("out", type=PLACE)
@_max_failed
@recipe_option("my_module:MyRecipe, if --replace must draw a custom recipe's views again.")
def finalize(out: str, max_failed: str | None, recipe: str | None) -> None:
    """Join the parts of a build or an `add` that ran with --part.

    If parts are missing, it names them.
    """
    from shardkit._changes.adding_models import finalize_additions
    from shardkit._format.folder import BUILD_PLAN
    from shardkit._storage import open_storage
    from shardkit.builders._engine import build

    storage = open_storage(out)
    if storage.find(BUILD_PLAN) or not finalize_additions(storage, say):
        show(summary_lines(build.finalize(out, max_failed, recipe)))
