"""Keeps repeated data in one split: several records about one sound or text, and several links to one file.

A record's split follows from its file and position, so five records of one clip could land in both splits. A record's
*subject* is its sound or text. `prepare` finds the subjects that occur more than once, and those decide the split.
"""

import json
import os
from array import array
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import takewhile

import numpy as np
from xxhash import xxh3_64_intdigest

from shardkit.builders import File, Input, Job

_ASSET = "repeats.bin"  # the sorted hashes of the repeated subjects, as little-endian uint64
_LINKS = "links.json"  # for each further name of a file, its first one
_MAX_RECORDS = 20_000_000
_RECENT_RECORDS = 2**16

GroupOf = Callable[[bytes, str], str]  # from a record's subject, or b"" if it has none, and its own name


def before_tars(inputs: Iterable[Input]) -> Iterator[Input]:
    """The inputs before the first one in a tar. To go further, one process would have to read every tar."""
    return takewhile(lambda item: not item.file.in_tar, inputs)


def find_repeats(subjects: Iterable[bytes], job: Job, max_bytes: int) -> dict[str, bytes]:
    """The asset for `Repeats`, if one is needed. The other workers wait for this, hence the limits."""
    if not job.holdout:
        return {}
    hashes, size = array("Q"), 0
    for subject in filter(None, subjects):
        if len(hashes) == _MAX_RECORDS or (size := size + len(subject)) > max_bytes:
            job.note(
                f"--holdout compared only the first {len(hashes):,} records with each other. "
                "Later records about one sound or text share a split only if they lie close together."
            )
            break
        hashes.append(xxh3_64_intdigest(subject))
    distinct, counts = np.unique(hashes, return_counts=True)
    repeated = counts > 1
    if not repeated.any():
        return {}
    job.note(
        f"{counts[repeated].sum():,} records have the same sound or text as another ({repeated.sum():,} different "
        "in all), so --holdout keeps those of each together."
    )
    return {_ASSET: distinct[repeated].astype("<u8").tobytes()}


def find_links(inputs: Iterable[Input], job: Job) -> dict[str, bytes]:
    """The asset for `Repeats.group_of_file`, if symbolic or hard links make one file several inputs."""
    if not job.holdout:
        return {}
    firsts: dict[tuple[int, int, int], str] = {}
    links = {}
    for item in before_tars(inputs):
        file = item.file
        if "://" in file.location:
            continue
        try:
            status = os.stat(file.location)
        except (FileNotFoundError, NotADirectoryError, PermissionError):  # any other error is the machine's
            continue  # `load` will report it
        first = firsts.setdefault((status.st_dev, status.st_ino, status.st_size), file.name)
        if status.st_ino and first != file.name:  # some mounts number no file
            links[file.name] = first
    if not links:
        return {}
    job.note(f"Inputs that are links to another input's file: {len(links):,}. --holdout puts them in its split.")
    return {_LINKS: json.dumps(links).encode()}


class Repeats:
    def __init__(self, assets: Mapping[str, bytes]) -> None:
        self._hashes = frozenset(np.frombuffer(assets.get(_ASSET, b""), "<u8").tolist())
        self._links: dict[str, str] = json.loads(assets.get(_LINKS, b"{}"))

    def group_of_file(self, file: File) -> str:
        return self._links.get(file.name, file.name)

    def grouper(self) -> GroupOf:
        """A function that gives the group of each record of one input, when it is called in their order.

        A record that `prepare` did not see, as in an append, joins a recent record with the same subject.
        """
        recent: OrderedDict[int, str] = OrderedDict()

        def group_of(subject: bytes, name: str) -> str:
            if not subject:
                return name
            if (key := xxh3_64_intdigest(subject)) in self._hashes:
                return f"subject {key:016x}"
            if len(recent) > _RECENT_RECORDS:
                recent.popitem(last=False)
            return recent.setdefault(key, name)

        return group_of
