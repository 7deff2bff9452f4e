"""Options and output that several commands have."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from shardkit._errors import UsageError
from shardkit._terminal import WARNING, columns, plain, tallied

F = TypeVar("F", bound=Callable[..., Any])

# The headings of the help. A command that makes or changes a dataset must go on where an interrupted run stopped.
MAKE, LOOK = "Make a dataset", "Look at recipes, inputs or a dataset"
CHANGE = "Change a dataset, or make another from it"
_SHOWN_CHARACTERS = 60
PLACE = click.Path(readable=False)  # or a URL; the type only makes shells complete paths


def examples(*commands: str) -> str:
    title = "Examples" if len(commands) > 1 else "Example"
    return f"\b\n{title}:\n" + "\n".join(f"  {command}" for command in commands)


def write_sections(
    formatter: click.HelpFormatter, sections: Mapping[str, Sequence[str]], records: Mapping[str, tuple[str, str]]
) -> None:
    """The help's lines, by name, under headings. What no section names goes last, so nothing is ever hidden."""
    left = dict(records)
    for title, names in [*sections.items(), ("Others", list(records))]:
        if own := [left.pop(name) for name in names if name in left]:
            with formatter.section(title):
                formatter.write_dl(own)


def complete_recipe(_: click.Context, __: click.Parameter, start: str) -> list[str]:
    from shardkit.builders._registry import recipe_names

    return [name for name in recipe_names() if name.startswith(start)]


def recipe_option(meaning: str) -> Callable[[F], F]:
    return click.option("--recipe", metavar="NAME", shell_complete=complete_recipe, help=meaning)


def where_option(meaning: str) -> Callable[[F], F]:
    return click.option("--where", metavar="SQL", help=meaning)


def names_option(flag: str, meaning: str) -> Callable[[F], F]:
    def split(_: click.Context, __: click.Parameter, text: str | None) -> list[str] | None:
        return None if text is None else [name.strip() for name in text.split(",")]

    return click.option(flag, metavar="A,B,...", callback=split, help=meaning)


def join_options(verb: str) -> Callable[[F], F]:
    """How --table is read and joined. `verb` says what the command does with its columns."""
    options = (
        click.option(
            "--on", multiple=True, metavar="COLUMN[=ITS_NAME]", help="The column to join on; may be repeated."
        ),
        names_option("--columns", f"The file's columns to {verb}. [default: all the others]"),
        click.option("--encoding", metavar="NAME", help="The encoding of a text file that does not show its own."),
        click.option(
            "--version", type=int, metavar="N", help="For --on row: the version that the file's numbers are from."
        ),
    )

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def gpus_option(default: str) -> Callable[[F], F]:
    meaning = f"GPUs for the workers; on Ray, for each task. [default: all; on Ray, {default}]"
    return click.option("--gpus", type=int, metavar="N", help=meaning)


def executor_options(command: F) -> F:
    for option in (
        click.option("--address", metavar="A", help="The Ray cluster. [default: the running one, else a private one]"),
        click.option(
            "--executor",
            type=click.Choice(["local", "ray"]),
            default="local",
            help="Where the work runs. [default: local]",
        ),
        click.option(
            "--workers",
            type=int,
            metavar="N",
            help="Worker processes; 0 works in this one. [default: one per core; on Ray, 1 for each task]",
        ),
    ):
        command = option(command)
    return command


def show(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(plain(line))


def table_lines(table: Mapping[str, Sequence[Any]]) -> list[str]:
    return columns([list(table), *(list(map(_cell, row)) for row in zip(*table.values(), strict=True))])


def _cell(value: Any) -> str:
    if isinstance(value, list):
        value = json.dumps(value, ensure_ascii=False)
    text = "" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[: _SHOWN_CHARACTERS - 3]}..."


def tally_lines(dropped: Mapping[str, int], counts: Mapping[str, int], notes: Iterable[str]) -> list[str]:
    lines: list[str] = []
    for title, numbers in (("Dropped:", dropped), ("Counted:", counts)):
        if numbers:
            lines += title, *tallied(numbers)
    return lines + note_lines(notes)


def note_lines(notes: Iterable[str]) -> list[str]:
    """Warnings come last, where they are seen."""
    lines = [note if note.startswith(WARNING) else f"Note: {note}" for note in notes]
    return sorted(lines, key=lambda line: line.startswith(WARNING))


def say(line: str) -> None:
    show([line])


def check_table_file(out: str | None) -> None:
    """Refuse an -o that no table can be written to, before any work is done."""
    from shardkit._storage import is_url
    from shardkit._table.saving import check_suffix

    if is_url(out):
        raise UsageError(f"-o {out} is an address; write a local file, and upload that")
    if out is not None:
        check_suffix(Path(out))
