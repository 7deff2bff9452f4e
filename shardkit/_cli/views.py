"""shardkit views."""

from typing import Any

import click

from shardkit._cli.build import config_option, set_option
from shardkit._cli.shared import PLACE, examples, executor_options, recipe_option, show
from shardkit._cli.summaries import summary_lines


@click.command(epilog=examples("shardkit views dataset -o remasked --views 40 --set mask_rate=0.15"))
@click.argument("dataset", type=PLACE)
@click.option("-o", "--out", type=PLACE, required=True, metavar="NEW", help="The new dataset.")
@click.option("--views", type=int, metavar="K", help="Views for each row. [default: as before]")
@click.option("--seed", type=int, metavar="S", help="Another seed gives other views. [default: as before]")
@click.option("--shard-size", metavar="SIZE", help="Shards that outgrow this are split. [default: as before]")
@config_option
@set_option
@recipe_option("my_module:MyRecipe, if a custom recipe built the dataset.")
@executor_options
def views(dataset: str, out: str, **given: Any) -> None:
    """Draw new views of a dataset's rows, without its inputs.

    A view is one stored random draw of a row, such as its masks. The new dataset shares the rows' files where the file
    system allows. `shardkit recipes NAME` marks the settings that can change.
    """
    from shardkit.builders._engine.redraw import redraw
    from shardkit.builders._engine.request.args import BuildArgs

    show(summary_lines(redraw(dataset, out, BuildArgs(**given, progress=True))))
