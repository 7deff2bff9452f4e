"""Tells whether a source still has the content that was built from.

A *digest* is a hash of the content. A *stamp* is what the file system or the service says of the files, such as their
times or ETags: it is cheap, and changes with every edit, but also with a copy. A *proof* records that a source with
some stamp had some digest, and spares reading it again. Proofs depend on the machine, so no dataset holds them.
"""

import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np
from xxhash import xxh3_64, xxh3_128

from shardkit._errors import ShardkitError
from shardkit._failures import InputError
from shardkit._format.hashing import stable_hash
from shardkit._progress import Progress
from shardkit._storage import is_url
from shardkit._storage.objects import ObjectStore
from shardkit._user_cache import user_cache
from shardkit.builders._sources.content import Content, ContentHasher
from shardkit.builders._sources.files import File
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.finding.sources import BundleSource, CorpusSource
from shardkit.builders._sources.input import Input
from shardkit.builders._store.ledger import LedgerEntry

_BLOCK_BYTES = 4 << 20
_OVERLAP_BYTES = 1 << 20  # a part of a corpus reads on to the end of its last line or paragraph
_SETTLE_NS = 2 * 10**9  # file times are coarse: a file this new could change again and keep its time
_THREADS = 32


def files_of(source: Source) -> list[File]:
    """The files that a source reads, without opening any."""
    if isinstance(source, BundleSource):
        return [source.file]
    items = [item for item in source.inputs() if isinstance(item, Input)]
    found = (file for item in items for file in (item.file, *item.sidecars, *item.columns.values()))
    return [replace(file, cut=None) if file.cut else file for file in found if isinstance(file, File)]


def stamp_of(source: Source) -> str:
    """The stamp of a source's files, or "" if one has none that can be trusted."""
    stamps = [_file_stamp(file.location) for file in files_of(source)]
    return f"{stable_hash(*stamps):016x}" if all(stamps) else ""


def _file_stamp(location: str) -> str:
    with suppress(OSError, ShardkitError):  # reading the file will say what is wrong
        if is_url(location):
            stamp = ObjectStore(location).stamp("")
            return stamp and f"{location} {stamp}"
        status = os.stat(location)
        if abs(time.time_ns() - status.st_ctime_ns) > _SETTLE_NS:
            return f"{location} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return ""


def read_contents(source: Source, stamp: str, members: Sequence[File] = ()) -> tuple[str, dict[str, Content]]:
    """A hash of all that a source reads and, from the same pass, the content of its media file or of these members.

    Raises an InputError if that cannot be read.
    """
    files = tuple(files_of(source))
    if isinstance(source, CorpusSource):
        (index, count), size = source.part, source.file_size
        end = min((index + 1) * size // count + _OVERLAP_BYTES, size)
        return _hash([(files[0], index * size // count, end)]), {}
    if isinstance(source, BundleSource):
        return _hash_with(files, members)
    return _hash_once(files, stamp) if stamp else _hash_with(files, files[:1])


@lru_cache(16)
def _hash_once(files: tuple[File, ...], _stamp: str) -> tuple[str, dict[str, Content]]:
    """Cached, because an input table may have many rows about one file."""
    return _hash_with(files, files[:1])


def _hash_with(files: Sequence[File], members: Sequence[File]) -> tuple[str, dict[str, Content]]:
    """`members` lie in the first file."""
    hasher, digest = ContentHasher(members), xxh3_128()
    for file in files:
        for block in _blocks(file, 0, file.size):
            digest.update(block)
            if file is files[0]:
                hasher.update(block)
    return digest.hexdigest(), hasher.contents()


def _hash(spans: Iterable[tuple[File, int, int]], kind: type[xxh3_64 | xxh3_128] = xxh3_128) -> str:
    digest = kind()
    for span in spans:
        for block in _blocks(*span):
            digest.update(block)
    return digest.hexdigest()


def _blocks(file: File, start: int, end: int) -> Iterator[bytes]:
    with file.open() as stream:
        stream.seek(start)
        for at in range(start, end, _BLOCK_BYTES):
            yield stream.read(min(_BLOCK_BYTES, end - at))


def _sampled_digest(source: Source) -> str:
    """The 16-digit digest of older datasets, which covers a file of up to 1 MiB, or the two ends of a larger one."""
    spans = []
    for file in files_of(source):
        large, end = file.size > 1 << 20, 1 << 15
        spans += [(file, 0, end), (file, file.size - end, file.size)] if large else [(file, 0, file.size)]
    return _hash(spans, xxh3_64)


def is_among(source: Source, digests: Collection[str], stamp: str = "") -> bool:
    """Whether a source has one of these digests."""
    lengths = set(map(len, digests))
    try:
        if 32 in lengths and read_contents(source, stamp)[0] in digests:
            return True
        return 16 in lengths and _sampled_digest(source) in digests
    except InputError as error:
        raise ShardkitError(f"{error}. It must be compared with what was built; fix it, or leave it out") from None


def proof_of(stamp: str, digest: str) -> int:
    return stable_hash("proof", stamp, digest)


class Proofs:
    """The proofs for one dataset's sources, in the user's cache folder. Losing them costs only time."""

    def __init__(self, dataset: str) -> None:
        place = dataset if is_url(dataset) else os.path.realpath(os.path.expanduser(dataset))
        self._path = user_cache("shardkit-inputs", f"{stable_hash(place):016x}")

    def load(self) -> set[int]:
        with suppress(OSError):
            return set(np.fromfile(self._path, "<u8").tolist())
        return set()

    def add(self, proofs: Sequence[int], replace: bool = False) -> None:
        with suppress(OSError):
            if proofs:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with open(self._path, "wb" if replace else "ab") as file:
                    file.write(np.array(proofs, "<u8").tobytes())


def edited_sources(
    sources: Sequence[Source], ledger: Mapping[str, LedgerEntry], proofs: set[int], progress: bool = False
) -> tuple[list[str], list[int]]:
    """The names of the sources that differ from their entries in the ledger, and new proofs for those that do not."""
    listed = [source for source in sources if source.name in ledger and ledger[source.name].fingerprint]
    edited = [source.name for source in listed if source.fingerprint != ledger[source.name].fingerprint]
    known = [source for source in listed if source.fingerprint == ledger[source.name].fingerprint]
    new_proofs: list[int] = []

    def compare(some: Sequence[Source]) -> int:
        for source in some:
            if digest := ledger[source.name].content:
                stamp = stamp_of(source)
                if not stamp or proof_of(stamp, digest) not in proofs:
                    if not is_among(source, [digest], stamp):
                        edited.append(source.name)
                    elif stamp:
                        new_proofs.append(proof_of(stamp, digest))
        return len(some)

    step = min(len(known) // (8 * _THREADS) + 1, 256)
    threads = ThreadPoolExecutor(_THREADS)  # object storage and network mounts answer slowly, but many at a time
    try:
        with Progress("Comparing inputs", len(known), progress and len(known) > 1000) as bar:
            for count in threads.map(compare, [known[at : at + step] for at in range(0, len(known), step)]):
                bar.advance(count)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    return sorted(edited), new_proofs
