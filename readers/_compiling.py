"""Runs a finish under torch.compile where that pays. On a GPU it fuses hundreds of kernels into a few."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

from shardkit._failures import is_out_of_memory

Finish = Callable[..., dict[str, Any]]
GPU = "cuda"  # the type of device, AMD's too


def compiled_on(device: Any, finish: Finish) -> Finish:
    """`finish`, compiled if the device is a GPU. Nobody asked for that, so a failure to compile is only a warning."""
    torch = sys.modules["torch"]
    if torch.device(device).type != GPU:
        return finish
    compiled = torch.compile(finish)

    def call(*given: Any, **options: Any) -> dict[str, Any]:
        nonlocal compiled
        try:
            batch: dict[str, Any] = compiled(*given, **options)
        except Exception as error:
            if compiled is finish or is_out_of_memory(error):
                raise
            batch, compiled = finish(*given, **options), finish  # a fault of the finish itself is raised here
            reason = str(error).strip().partition("\n")[0][:300]
            warnings.warn(f"finish cannot be compiled ({reason}), so it takes more time and memory", stacklevel=2)
        return batch

    return call
