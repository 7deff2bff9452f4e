"""The command line. Each command imports what it needs when it runs, so that help and completion are quick."""

import io
import sys
from typing import Any

import click
from click.shell_completion import get_completion_class

from shardkit._cli.bench import bench
from shardkit._cli.build import build, finalize, views
from shardkit._cli.changes import add, export, merge, remove, select
from shardkit._cli.demo import demo
from shardkit._cli.info import info
from shardkit._cli.inputs import inputs
from shardkit._cli.preview import preview
from shardkit._cli.recipes import recipes
from shardkit._cli.rows import rows
from shardkit._cli.shared import examples, write_sections
from shardkit._cli.update import update
from shardkit._cli.verify import verify
from shardkit._errors import ShardkitError, UsageError
from shardkit._failures import InputError
from shardkit._terminal import plain
from shardkit._version import __version__

_RESUMING = (build, finalize, views, select, remove, add, update, merge, export)
_SECTIONS = {
    "Make a dataset": ("demo", "recipes", "inputs", "build", "finalize"),
    "Look at a dataset": ("info", "preview", "rows", "verify", "bench"),
    "Change a dataset, or make another from it": ("select", "remove", "add", "update", "merge", "views", "export"),
}


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {name: (name, command.get_short_help_str(limit=100)) for name, command in self.commands.items()}
        write_sections(formatter, _SECTIONS, records)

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
            resumes = ctx.invoked_subcommand in (command.name for command in _RESUMING)
            click.echo("Interrupted. Run the same command again to go on." if resumes else "Interrupted.", err=True)
            ctx.exit(130)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=examples("shardkit demo", "shardkit build videos/ -o dataset --recipe video", "shardkit build --help"),
)
@click.version_option(__version__, prog_name="shardkit")
def main() -> None:
    """Build multimodal pretraining data once, and read it with little CPU in training.

    Exit status: 0 done, 1 bad data or a failed check, 2 wrong usage.
    """


@click.command(
    epilog=examples(
        "shardkit completion bash >> ~/.bashrc", "shardkit completion fish > ~/.config/fish/completions/shardkit.fish"
    )
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands in a shell."""
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(main, {}, "shardkit", "_SHARDKIT_COMPLETE").source())


for command in (*_RESUMING, inputs, rows, verify, info, preview, bench, recipes, demo, completion):
    main.add_command(command)
