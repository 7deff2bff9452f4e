"""The page of `shardkit preview`."""

import shlex
import tempfile
from pathlib import Path

from tests.support.changes import run


def page(dataset):
    """Of the first row."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "page.html")
        run(shlex.join(["preview", str(dataset), "-o", str(out), "--rows", "0"]))
        return out.read_text()
