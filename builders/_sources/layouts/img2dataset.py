"""img2dataset's shards: folders or tars, each with a Parquet file and statistics beside it.

video2dataset writes whole videos, and its records of each shard, in the same way.
"""

from contextlib import suppress

from shardkit._failures import InputError
from shardkit.builders._sources.columnar import schema_of
from shardkit.builders._sources.layouts._layout import Layout, Table
from shardkit.builders._sources.layouts._shards import shard_class

_STATISTICS = r".*_stats\.json|sizes\.json"


def _claims(table: Table) -> bool:
    if not table.media or not table.is_named(r".*\.parquet"):
        return bool(table.media) and table.is_named(_STATISTICS)
    shard = table.filename.rpartition(".")[0]
    if table.around.open(f"{shard}.tar"):
        return True
    return table.around.open(f"{shard}_stats.json") is not None and not _holds_media(table)


def _holds_media(table: Table) -> bool:
    """As it does with `--output_format parquet`."""
    with suppress(InputError):
        return any("binary" in str(field.type) for field in schema_of(table.file))
    return False


LAYOUT = Layout(
    files=rf".*\.parquet|{_STATISTICS}", claims=_claims, folder_class=lambda parts: shard_class(parts, is_clip=False)
)
