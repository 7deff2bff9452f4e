"""Requests for the hub's files, which ask its rate-limited `resolve` address as rarely as they can."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import TypeVar
from urllib.parse import quote

from shardkit._storage.clients import Target
from shardkit._storage.errors import StorageError
from shardkit._storage.hub import locate, options_for

T = TypeVar("T")

_MOST_LOCATIONS = 4096
_locations: dict[str, str] = {}  # where the `resolve` address of each file led


def forget_locations() -> None:
    """A location leads to one version of a file, and a branch may have moved on."""
    _locations.clear()


def request(
    target: Target, send: Callable[[Target], Iterator[T]], wait: Callable[[Iterator[str]], Iterator[str]], is_part: bool
) -> Iterator[T]:
    """`send` a request for a file. More will follow one that `is_part`, so its location is looked up and kept."""
    url = f"{target.root}/{quote(target.path.rstrip('/'))}"

    def at(location: str) -> Iterator[T]:
        return send(replace(target, root=location, path="", options=options_for(location, dict(target.options))))

    if not is_part:  # following the redirect takes no request more, and no new client
        first = send(replace(target, options=options_for(url, dict(target.options))))
    elif known := _locations.get(url):
        first = at(known)
    else:
        first = None
    if first:
        try:
            yield from islice(first, 1)  # nothing that has been passed on may be sent again
        except StorageError as error:
            # A location has expired, or there is a rate limit, whose end only a look-up tells.
            if not (400 <= error.status < 500 if is_part else error.status == 429):
                raise
        else:
            yield from first
            return
    _locations.pop(url, None)
    (location,) = wait(locate(url, target.where, dict(target.options)))
    if len(_locations) >= _MOST_LOCATIONS:
        forget_locations()
    _locations[url] = location
    yield from at(location)
