"""Loading and running a torch model, and whose fault it is when that fails."""

import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shardkit._errors import MachineError, UsageError, causes, is_out_of_memory, require
from shardkit.builders._sources.machine import raise_if_not_the_input

_DEVICE_FAULT = re.compile(r"CUDA (\w+ )?error|cu(DNN|FFT) error|CU(BLAS|DNN|SOLVER)_STATUS|HIP error|NVIDIA driver")


@contextmanager
def loading(what: str, advice: str) -> Iterator[None]:
    """`what` is a setting with its value, and `advice` says what the setting takes."""
    try:
        yield
    except Exception as error:  # the hub, the file system and each kind of model raise their own
        if is_out_of_memory(error):  # it would befall every input
            raise MachineError(f"there is not enough memory to load {what}. Use fewer --workers") from error
        _raise_if_device_fault(error)
        raise_if_hub_fault(error, what)
        raise UsageError(f"{what} cannot be loaded ({first_line(error)}); {advice}") from error


def placed(model: Any) -> Any:
    """The model on a GPU if there is one, ready to run."""
    torch = require("torch", "models")
    torch.set_num_threads(1)  # each worker has one core
    return model.to("cuda" if torch.cuda.is_available() else "cpu").eval()


@contextmanager
def running() -> Iterator[None]:
    """Turns gradients off. A GPU reports a fault late, so copy results to the host inside this too."""
    try:
        with require("torch", "models").inference_mode():
            yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            _raise_if_device_fault(error)
        raise


def raise_if_hub_fault(error: Exception, what: str) -> None:
    """Raise if a download failed for the disk, the network or the hub, and not for the name that was asked for."""
    raise_if_not_the_input(error, what)
    for cause in causes(error):
        status = getattr(getattr(cause, "response", None), "status_code", 0)
        # The hub's offline mode is a ConnectionError too, but one without an errno.
        is_cut_off = isinstance(cause, ConnectionError | socket.gaierror) and cause.errno
        if is_cut_off or isinstance(cause, TimeoutError) or status == 429 or status >= 500:
            raise MachineError(
                f"{what} is not on this machine, and the Hugging Face hub cannot be reached ({first_line(cause)}). "
                "Check the name and the network"
            ) from None


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300]


def _raise_if_device_fault(error: Exception) -> None:
    for cause in causes(error):
        if isinstance(cause, RuntimeError) and _DEVICE_FAULT.search(str(cause)):
            raise MachineError(f"the GPU failed ({first_line(cause)}). Check it and its driver") from None
