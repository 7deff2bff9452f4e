"""What the benchmarks share."""

import os
import platform
import resource
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

# The builds of `reserve` that several benchmarks compare, by the name of their folder.
BUILDS = {"block": {}, "compact": {"compact": True}, "exact": {"settings": {"pixels": "exact"}}}


def cpu_seconds() -> float:
    """User and system time of all this process's threads, and of the children that it has waited for."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print(flush=True)


def machine() -> str:
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = next((line.split(": ")[1] for line in info.splitlines() if line.startswith("model name")), "")
    return f"{os.cpu_count()} cores of {name or platform.machine()}, Python {platform.python_version()}"


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="shardkit-benchmark-") as folder:
        yield Path(folder)


def shared_folder() -> Path:
    """The folder of real media that the tests use too."""
    folder = os.environ.get("SHARDKIT_TEST_DATA")
    if not folder:
        sys.exit("this benchmark needs real media: set SHARDKIT_TEST_DATA to the test data folder")
    return Path(folder).resolve()


def pictures_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix.lower() in (".jpg", ".jpeg"))
