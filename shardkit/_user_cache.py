"""Where shardkit keeps files for one user on one machine."""

import os
from pathlib import Path


def user_cache(*names: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), *names)
