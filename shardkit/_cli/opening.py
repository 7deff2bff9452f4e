"""For commands that read a dataset as a training job would."""

from typing import TYPE_CHECKING

import click

from shardkit._cli.shared import PLACE, F

if TYPE_CHECKING:
    from shardkit._format.array_file import Io
    from shardkit.readers._dataset import Dataset


def opening_options(command: F) -> F:
    for option in (
        click.option("--cache-limit", metavar="SIZE", help="The most that the cache may hold."),
        click.option("--cache", type=PLACE, help="A local folder for the shards of a remote dataset."),
        click.option(
            "--split", default="train", show_default=True, help="The split to read: train, validation or test."
        ),
    ):
        command = option(command)
    return command


def opened(place: str, split: str, cache: str | None, cache_limit: str | None, io: "Io" = "auto") -> "Dataset":
    import shardkit

    return shardkit.open(place, split, cache=cache, cache_limit=cache_limit, io=io)
