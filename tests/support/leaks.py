"""What a process holds, as Linux sees it."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition did not come true"
        time.sleep(0.02)


def _targets(folder):
    with suppress(OSError):
        for link in list(Path(folder).iterdir()):
            with suppress(OSError):
                yield link, os.readlink(link)


def maps_in(folder):
    return [line for line in Path("/proc/self/maps").read_text().splitlines() if f"{folder}/" in line]


def descriptors_in(folder):
    return [target for _, target in _targets("/proc/self/fd") if Path(target).is_relative_to(folder)]


class Leaks:
    """The loaders' threads that start after this is made, and the descriptors and maps of files under a folder.

    Older threads do not count, because a request that another test abandoned may still be trying its server again.
    """

    def __init__(self, folder):
        self._folder, self._older = folder, set(threading.enumerate())

    def threads(self):
        names = (thread.name for thread in threading.enumerate() if thread not in self._older)
        return [name for name in names if name.startswith("shardkit")]

    def files(self):
        return descriptors_in(self._folder) + maps_in(self._folder)

    def wait_for_none(self):
        with suppress(AssertionError):  # the assertion below names what is left
            wait_until(lambda: not self.threads() + self.files())
        left = self.threads() + self.files()
        assert not left, f"still held: {left}"


def disk_bytes(folder, *pids):
    """The blocks under a folder, and those of its deleted files that the processes still map (only root sees these)."""
    paths = list(Path(folder).rglob("*"))
    for pid in pids:
        maps = _targets(f"/proc/{pid}/map_files")
        paths += [link for link, target in maps if target.startswith(str(folder)) and target.endswith("(deleted)")]
    blocks = {}
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            blocks[status.st_ino] = status.st_blocks
    return 512 * sum(blocks.values())
