"""The command line. Every click command that a module of this folder defines is one of `shardkit`'s.

A module's `SECTION` is its heading in the help, by default `CHANGE`. Each command imports what it needs when it runs,
so that help and completion are quick.
"""

import importlib
import io
import pkgutil
import sys
from collections.abc import Iterator
from typing import Any

import click

from shardkit._cli.shared import CHANGE, LOOK, MAKE, examples, write_sections
from shardkit._errors import ShardkitError, UsageError
from shardkit._failures import InputError
from shardkit._terminal import plain
from shardkit._version import __version__


def _commands() -> Iterator[click.Command]:
    for found in pkgutil.iter_modules(__path__):
        if not found.name.startswith("_"):
            module = importlib.import_module(f"{__name__}.{found.name}")
            yield from (value for value in vars(module).values() if isinstance(value, click.Command))


class _Commands(click.Group):
    def _section(self, name: str) -> str:
        return getattr(sys.modules[self.commands[name].callback.__module__], "SECTION", CHANGE)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {name: (name, self.commands[name].get_short_help_str(limit=100)) for name in sorted(self.commands)}
        sections = {title: [name for name in records if self._section(name) == title] for title in (MAKE, LOOK, CHANGE)}
        write_sections(formatter, sections, records)

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (ShardkitError, OSError) as error:
            lines = [str(error)] if isinstance(error, InputError) else str(error).split("\n")
            click.echo("Error: " + "\n  ".join(map(plain, lines)), err=True)
            ctx.exit(2 if isinstance(error, UsageError) else 1)
        except KeyboardInterrupt:
            resumes = ctx.invoked_subcommand and self._section(ctx.invoked_subcommand) in (MAKE, CHANGE)
            click.echo("Interrupted. Run the same command again to go on." if resumes else "Interrupted.", err=True)
            ctx.exit(130)


@click.group(
    cls=_Commands,
    commands=list(_commands()),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=examples("shardkit demo", "shardkit build videos/ -o dataset --recipe video", "shardkit build --help"),
)
@click.version_option(__version__, prog_name="shardkit")
def main() -> None:
    """Build multimodal pretraining data once, and read it with little CPU in training.

    Results go to standard output, and progress and errors to standard error. Exit status: 0 done (even if inputs were
    skipped), 1 bad data, a failed check or a fault of the machine, 2 wrong usage, 130 interrupted.
    """
