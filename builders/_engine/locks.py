"""Keeps two builds out of one folder. Different parts of one build may share it."""

import errno
import fcntl
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from shardkit._errors import ShardkitError
from shardkit._storage import MissingObjectError, ObjectExistsError, Store

WORK = ".build"  # holds all that an unfinished build keeps, apart from shards
LOCKS = f"{WORK}/locks"
RENEW_S = 5.0
EXPIRE_S = 45.0
_RENEWAL_S = 10.0  # a renewal that takes longer is given up for the next
_RELEASE_S = 2.0  # after an error or Ctrl-C, a lease that cannot be removed this fast is left to expire


def _busy(where: str) -> ShardkitError:
    return ShardkitError(f"another build is writing to {where}; wait for it, or stop it and run this again")


@contextmanager
def hold_file(root: Path, where: str, part: int | None) -> Iterator[None]:
    """The system drops these locks when their process ends, however it ends."""
    folder = root / LOCKS
    with ExitStack() as held:
        held.callback(os.close, _flock(folder / "all", fcntl.LOCK_EX if part is None else fcntl.LOCK_SH, where))
        if part is not None:
            held.callback(os.close, _flock(folder / str(part), fcntl.LOCK_EX, where))
        try:
            yield
        finally:
            if part is None:
                with suppress(OSError):
                    for path in sorted(folder.iterdir()):
                        path.unlink()
                    folder.rmdir()
                    folder.parent.rmdir()


def _flock(path: Path, kind: int, where: str) -> int:
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):  # Lustre without its flock option
                return descriptor
            os.close(descriptor)
            if error.errno not in (errno.EAGAIN, errno.EACCES):
                raise
            raise _busy(where) from None
        with suppress(FileNotFoundError):  # its last holder may have removed the file since it was opened
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)


@contextmanager
def hold_lease(store: Store, part: int | None) -> Iterator[None]:
    """Object storage has no locks, so the holder keeps rewriting a file. One that stays the same is abandoned."""
    name = f"{LOCKS}/{'all' if part is None else part}"
    if not _take(store, name):
        _clear_if_dead(store, [name])
        if not _take(store, name):
            raise _busy(store.url)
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


def _take(store: Store, name: str) -> bool:
    lease = _lease()
    try:
        store.put(name, lease, exclusive=True)
    except ObjectExistsError:
        return _read(store, name) == lease  # a retried request can meet its own first try
    return True


def _within(store: Store, seconds: float) -> Store:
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


def _read(store: Store, name: str) -> bytes | None:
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


def _clear_if_dead(store: Store, names: list[str]) -> None:
    """Watch leases, rather than compare the clocks of two machines."""
    leases = {name: lease for name in names if (lease := _read(store, name)) is not None}
    watched = {name: lease for name, lease in leases.items() if not _ended_here(lease)}
    deadline = time.monotonic() + EXPIRE_S
    while watched and time.monotonic() < deadline:
        time.sleep(RENEW_S / 2)
        if any(_read(store, name) not in (lease, None) for name, lease in watched.items()):
            raise _busy(store.url)
    store.delete(leases)
