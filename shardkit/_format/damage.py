"""Reports stored data that is not what its reader expects."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from shardkit._errors import EndedError, MachineError, ShardkitError, UsageError
from shardkit._format.forms import DATA_ERRORS

if TYPE_CHECKING:
    from shardkit._format.folder import Files


class DamageError(ShardkitError):
    """Stored bytes are missing or wrong. `row` counts within the shard."""

    def __init__(self, folder: str, fields: str, row: int, cause: str) -> None:
        super().__init__(folder, fields, row, cause)
        self.folder, self.fields, self.row, self.cause = folder, fields, row, cause

    def __str__(self) -> str:
        return (
            f"{self.folder}, field {self.fields}, row {self.row} of the shard: {self.cause}. "
            "`shardkit verify` lists all damage; copy or build those shards again"
        )


@contextmanager
def unless_ended(files: "Files", version: int) -> Iterator[None]:
    try:
        yield
    except (EndedError, MachineError, UsageError):
        raise
    except (ShardkitError, FileNotFoundError) as error:
        try:
            files.manifest(version, [version])
        except ShardkitError as cause:
            raise (cause if isinstance(cause, EndedError) else error) from None
        raise


@contextmanager
def reporting_damage(what: str) -> Iterator[None]:
    """Around code that uses what only a recipe understands: its settings, and the descriptions of its rows."""
    try:
        yield
    except ShardkitError:
        raise
    except DATA_ERRORS as error:
        raise ShardkitError(f"{what} ({error!r:.300}); `shardkit verify` checks it for damage") from error
