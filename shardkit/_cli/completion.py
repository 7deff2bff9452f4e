"""shardkit completion."""

import click
from click.shell_completion import get_completion_class

from shardkit._cli.shared import examples

SECTION = "Others"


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
    click.echo(kind(click.get_current_context().find_root().command, {}, "shardkit", "_SHARDKIT_COMPLETE").source())
