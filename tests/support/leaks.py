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


def held_by_process(folder):
    """The loaders' threads, and the descriptors and maps of files under a folder."""
    threads = sum(thread.name.startswith("shardkit") for thread in threading.enumerate())
    descriptors = sum(target.startswith(str(folder)) for _, target in _targets("/proc/self/fd"))
    return threads, descriptors, Path("/proc/self/maps").read_text().count(str(folder))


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
