"""Which GPUs this process may use, and how a worker is given one."""

import ctypes
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from shardkit._errors import UsageError
from shardkit._terminal import counted

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def visible_gpus() -> tuple[str, ...]:
    """As CUDA_VISIBLE_DEVICES names them. Slurm and Ray set that to the GPUs of a job or a task."""
    if _VISIBLE not in os.environ:
        return tuple(map(str, range(_installed())))
    names = (name.strip() for name in os.environ[_VISIBLE].split(","))
    return tuple(name for name in names if name[:1].isdigit() or name.startswith(("GPU-", "MIG-")))


@cache
def _installed() -> int:
    """From NVIDIA's management library, which unlike CUDA takes no memory on them."""
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return 0
    count = ctypes.c_uint(0)
    if library.nvmlInit_v2() == 0:
        library.nvmlDeviceGetCount_v2(ctypes.byref(count))
        library.nvmlShutdown()
    return count.value


@dataclass(frozen=True)
class Placement:
    """The GPUs that a pool's workers share. Each worker's own comes first, so it is the one that "cuda" means.

    hides_others: a worker sees no other. Otherwise a recipe can still name any of them.
    """

    gpus: tuple[str, ...]
    hides_others: bool

    @classmethod
    def of(cls, count: int | None) -> "Placement":
        gpus = visible_gpus()
        if count is not None and count > len(gpus):
            raise UsageError(f"--gpus is {count}, but this machine shows {counted(len(gpus), 'GPU')}")
        return cls(gpus[:count], count is not None)

    def least_used(self, taken: Sequence[int]) -> int:
        return min(range(len(self.gpus)), key=taken.count, default=0)

    def environment(self, place: int) -> dict[str, str]:
        gpus = self.gpus[place:] + self.gpus[:place]
        return {_VISIBLE: ",".join(gpus[:1] if self.hides_others else gpus)} if gpus or self.hides_others else {}
