"""Reports stored data that is not what its reader expects."""

from collections.abc import Iterator
from contextlib import contextmanager

from shardkit._errors import ShardkitError
from shardkit._format.forms import DATA_ERRORS


@contextmanager
def reporting_damage(what: str) -> Iterator[None]:
    """Around code that uses what only a recipe understands: its settings, and the descriptions of its rows."""
    try:
        yield
    except ShardkitError:
        raise
    except DATA_ERRORS as error:
        raise ShardkitError(f"{what} ({error!r:.300}); `shardkit verify` checks it for damage") from error
