"""Keeps two builds out of one folder in object storage. Different parts of one build may share it."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from shardkit._errors import ShardkitError
from shardkit._storage.base import LOCKS, busy_error
from shardkit._storage.errors import MissingObjectError, ObjectExistsError
from shardkit._storage.objects import ObjectStore

RENEW_S = 5.0
EXPIRE_S = 45.0
_RENEWAL_S = 10.0  # a renewal that takes longer is given up for the next
_RELEASE_S = 2.0  # after an error or Ctrl-C, a lease that cannot be removed this fast is left to expire


@contextmanager
def hold_lease(store: ObjectStore, part: int | None) -> Iterator[None]:
    """Object storage has no locks, so the holder keeps rewriting a file. One that stays the same is abandoned."""
    name = f"{LOCKS}/{'all' if part is None else part}"
    if not _take(store, name):
        _clear_if_dead(store, [name])
        if not _take(store, name):
            raise busy_error(store.url)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(RENEW_S):
            with suppress(ShardkitError):
                _within(store, _RENEWAL_S).put(name, _lease())

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    finished = False
    try:
        rivals = [other for other, _ in store.list(LOCKS) if other != name] if part is None else [f"{LOCKS}/all"]
        _clear_if_dead(store, rivals)
        yield
        finished = True
    finally:
        released.set()
        renewer.join(None if finished else _RELEASE_S)
        with suppress(ShardkitError):
            _within(store, EXPIRE_S if finished else _RELEASE_S).delete([name])


def _take(store: ObjectStore, name: str) -> bool:
    lease = _lease()
    try:
        store.put(name, lease, exclusive=True)
    except ObjectExistsError:
        return _read(store, name) == lease  # a retried request can meet its own first try
    return True


def _within(store: ObjectStore, seconds: float) -> ObjectStore:
    deadline = time.monotonic() + seconds

    def check() -> None:
        if time.monotonic() > deadline:
            raise ShardkitError(f"{store.url} did not answer within {seconds:g} s")

    return store.checking(check)


def _lease() -> bytes:
    return json.dumps({"host": _host(), "pid": os.getpid(), "renewal": uuid.uuid4().hex}).encode()


def _host() -> str:
    """Names a set of process ids: containers can share a host name and nothing else."""
    try:
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()


def _read(store: ObjectStore, name: str) -> bytes | None:
    try:
        return store.read(name)
    except MissingObjectError:
        return None


def _ended_here(lease: bytes) -> bool:
    try:
        holder = json.loads(lease)
        if holder["host"] == _host():
            os.kill(holder["pid"], 0)
    except ProcessLookupError:
        return True
    except (ValueError, KeyError, TypeError, PermissionError):
        pass
    return False


def _clear_if_dead(store: ObjectStore, names: list[str]) -> None:
    """Delete leases that nobody renews, or raise. It watches for a change, since machines' clocks may differ."""
    leases = {name: lease for name in names if (lease := _read(store, name)) is not None}
    watched = {name: lease for name, lease in leases.items() if not _ended_here(lease)}
    deadline = time.monotonic() + EXPIRE_S
    while watched and time.monotonic() < deadline:
        time.sleep(RENEW_S / 2)
        now = {name: lease for name in watched if (lease := _read(store, name)) is not None}
        if not now.items() <= watched.items():
            raise busy_error(store.url)
        watched = now
    store.delete(name for name, lease in leases.items() if _read(store, name) == lease)
