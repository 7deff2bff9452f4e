"""A folder of shards that any number of processes share, and that stays under a limit.

    lock                     held for every change; its text is replaced whenever an entry goes
    entries/KEY-SIZE-NONCE/  counts as SIZE from the moment it is made; whole once it holds a file named `ready`
    claims/NONCE             locked by a living process; lists entries that it has pinned, or downloads that it wants

A reader pins all that one copy needs at once, or waits with nothing pinned, and pins last only for that download and
that copy. So no two readers can wait for each other, and an idle one stands in nobody's way. It may well still map an
entry that goes, which would keep the bytes on disk: so files are emptied before they are deleted, and `pinned` tells
a reader that its maps are stale.
"""

import os
import re
import secrets
import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from shardkit._errors import ShardkitError
from shardkit._storage.file_lock import FileLock
from shardkit._units import format_size
from shardkit.readers._remote.stopping import Stop, acquire, pause

_ENTRY = re.compile(r"(\w+-(\d+))-(\w+)")
_GONE = "gone"
_WAIT_S = 0.02


class Download(NamedTuple):
    """Files that are fetched together. `name` is KEY-SIZE, where the key follows from their content."""

    name: str
    size: int


class CacheEntry(NamedTuple):
    download: Download
    nonce: str  # tells a download that went and came back from the one that a reader mapped
    folder: str


class Cache:
    """The folder as one iterator or dataset sees it. Its threads share this, and `stop` ends their waits."""

    def __init__(self, folder: Path, limit: int | None) -> None:
        self.folder, self.stop = folder, Stop()
        self._root = folder / "shardkit-1"  # nothing outside it is ever touched
        self._entries: dict[str, CacheEntry] = {}
        self._ready: set[CacheEntry] = set()
        self._wishes: FileLock | None = None
        self._warned = False
        self.generation: str | None = None
        with self._locked():
            self.limit = limit or (sum(e.download.size for e in self._scan()) + shutil.disk_usage(folder).free) // 2

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ShardkitError(
                f"cannot write to the cache {self.folder} ({error.strerror or error}); "
                "give a writable folder on a local disk, and a cache_limit that the disk has room for"
            ) from None

    @contextmanager
    def _locked(self) -> Iterator[FileLock]:
        with self._explained():
            if not (self._root / "claims").is_dir():
                (self._root / "entries").mkdir(parents=True, exist_ok=True)
                (self._root / "claims").mkdir(exist_ok=True)
            with FileLock(self._root / "lock") as lock:
                acquire(lock, self.stop)
                yield lock

    def _scan(self) -> list[CacheEntry]:
        folder = self._root / "entries"
        matches = filter(None, map(_ENTRY.fullmatch, os.listdir(folder)))
        return [CacheEntry(Download(match[1], int(match[2])), match[3], f"{folder}/{match[0]}") for match in matches]

    def holds(self, entry: CacheEntry) -> bool:
        """Whether this very entry existed when the folder was last scanned."""
        return self._entries.get(entry.download.name) == entry

    def has(self, download: Download) -> bool:
        """Whether the download was complete in the cache when the folder was last scanned."""
        return self._entries.get(download.name) in self._ready

    def is_ready(self, entry: CacheEntry) -> bool:
        return entry in self._ready

    @contextmanager
    def pinned(self, downloads: Sequence[Download], urgent: bool = True) -> Iterator[list[CacheEntry]]:
        """Gives an entry for each download, and keeps those from eviction. Together they must fit the limit.

        An `urgent` call waits for room. Any other gives no entries if it would evict what a reader wishes for.
        """
        with ExitStack() as stack:
            while True:
                with self._locked() as lock:
                    known = lock.read() == self.generation and all(
                        download.name in self._entries for download in downloads
                    )
                    if known or self._admit(lock, downloads, urgent):
                        entries = [self._entries[download.name] for download in downloads]
                        claim = self._claim()
                        stack.callback(_withdraw, claim)
                        claim.write(" ".join(entry.nonce for entry in entries))
                        break
                if not urgent:
                    entries = []
                    break
                pause(self.stop, _WAIT_S)
            yield entries

    def fill(self, entry: CacheEntry, fetch: Callable[[Path], None], wait: bool = True) -> None:
        """Download a pinned entry, if nobody has. Without `wait`, return at once if someone else is doing it."""
        folder = Path(entry.folder)
        with self._explained(), FileLock(folder / "lock") as lock:
            if not (wait or lock.attempt()):
                return
            acquire(lock, self.stop)
            if not (folder / "ready").exists():
                fetch(folder)
                (folder / "ready").touch()
        self._ready.add(entry)

    def discard(self, entry: CacheEntry) -> None:
        """Have a damaged entry fetched anew. Its files stay until nobody has them pinned."""
        with self._locked() as lock, suppress(FileNotFoundError):
            self._retire(lock, entry)

    def wish(self, downloads: Sequence[Download]) -> None:
        """Record what will be read, soonest first. Those downloads are evicted last, and never to fetch ahead."""
        with self._locked():
            self._wishes = self._wishes or self._claim()
            self._wishes.write(" ".join(download.name for download in downloads))

    def close(self) -> None:
        if self._wishes:
            _withdraw(self._wishes)

    def _claim(self) -> FileLock:
        claim = FileLock(self._root / "claims" / secrets.token_hex(8))
        claim.attempt()  # nobody else can see it yet
        return claim

    def _claims(self) -> dict[str, float]:
        """Every nonce or name that a running process claims, with its earliest place in a list, from 0 up to 1."""
        places: dict[str, float] = {}
        for path in (self._root / "claims").iterdir():
            with suppress(FileNotFoundError), FileLock(path, create=False) as claim:
                if claim.attempt():
                    path.unlink()
                    continue
                words = claim.read().split()
                for index, word in enumerate(words):
                    places[word] = min(index / len(words), places.get(word, 1))
        return places

    def _admit(self, lock: FileLock, downloads: Sequence[Download], urgent: bool) -> bool:
        """Make room, and an empty entry for each download that has none."""
        entries, wanted = self._scan(), set(downloads)
        missing = wanted - {entry.download for entry in entries}
        excess = sum(download.size for download in [*missing, *(entry.download for entry in entries)]) - self.limit
        victims = self._victims([e for e in entries if e.download not in wanted], excess, urgent) if excess > 0 else []
        if victims is None:
            return False
        for entry in victims:
            _erase(self._retire(lock, entry))
        for download in missing:
            (self._root / "entries" / f"{download.name}-{secrets.token_hex(8)}").mkdir()
        if not lock.read():
            lock.write(secrets.token_hex(8))
        self._entries = {entry.download.name: entry for entry in self._scan()}
        self._ready &= set(self._entries.values())
        self.generation = lock.read()
        return True

    def _victims(self, entries: list[CacheEntry], excess: int, urgent: bool) -> list[CacheEntry] | None:
        """Entries that free `excess` bytes: the oldest that nobody wishes for, and then those wished for last."""
        places = self._claims()

        def turn(entry: CacheEntry) -> tuple[float, float]:
            try:
                made = os.stat(f"{entry.folder}/ready").st_mtime
            except FileNotFoundError:
                made = 0  # what a killed download left
            return -places.get(entry.download.name, 2), 0 if entry.download.name.startswith(_GONE) else made

        victims: list[CacheEntry] = []
        for entry in sorted((e for e in entries if e.nonce not in places), key=turn):
            if entry.download.name in places:
                if not urgent:
                    break
                self._warn_if_crowded(places)
            victims.append(entry)
            excess -= entry.download.size
            if excess <= 0:
                return victims
        return None

    def _warn_if_crowded(self, places: dict[str, float]) -> None:
        wished = sum(int(word.rpartition("-")[2]) for word in places if "-" in word)
        if wished > self.limit and not self._warned:
            self._warned = True
            warnings.warn(
                f"the loaders that share the cache {self.folder} need {format_size(wished)} together, but cache_limit "
                f"is {format_size(self.limit)}, so shards are fetched more than once; raise it",
                stacklevel=1,
            )

    def _retire(self, lock: FileLock, entry: CacheEntry) -> Path:
        """Mark an entry as gone. Readers are told first, so a kill half-way leaves nothing that they would trust."""
        lock.write(secrets.token_hex(8))
        return Path(entry.folder).rename(self._root / "entries" / f"{_GONE}-{entry.download.size}-{entry.nonce}")


def _withdraw(claim: FileLock) -> None:
    with claim:
        if not claim.file.closed:  # if it is, this is a forked child, and the claim is its parent's
            claim.path.unlink(missing_ok=True)


def _erase(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file() and not path.is_symlink():
            os.truncate(path, 0)
    shutil.rmtree(folder)
