"""Loads and runs torch models, and tells a failure of the machine from a wrong model name."""

import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import ModuleType
from typing import Any

from shardkit._errors import MachineError, UsageError, causes
from shardkit._extras import require
from shardkit._failures import is_out_of_memory
from shardkit.builders._features import revisions
from shardkit.builders._sources.machine import raise_if_not_the_input

_DEVICE_FAULT = re.compile(r"CUDA (\w+ )?error|cu(DNN|FFT) error|CU(BLAS|DNN|SOLVER)_STATUS|HIP error|NVIDIA driver")
_loaded: dict[tuple[Any, str, str], tuple[Any, str | None]] = {}  # each model, with its revision if that is known


def load_torch() -> ModuleType:
    """torch, on one thread: each worker has one core, and sums must not depend on the number of cores."""
    torch = require("torch", "build")
    if torch.get_num_threads() != 1:
        torch.set_num_threads(1)
    return torch


def device() -> str:
    """The torch device on which this worker runs models: the GPU that it was given if there is one, else the CPU.

    Example:
        >>> import torch
        >>> model = torch.nn.Linear(4, 2).to(models.device())
    """
    return "cuda" if load_torch().cuda.is_available() else "cpu"


def load_model(model_class: Any, name: str, *, hint: str = "check its name and its class", **options: Any) -> Any:
    """A pretrained model on `device()`, in evaluation mode. Each worker loads it once, however often this is called.

    No code from the hub is run, and a model that lacks some of its weights is refused. A failure stops the build,
    as a MachineError if memory, the GPU or the network is at fault, and else as a UsageError.

    A dataset records the revision of each hub model that `prepare` loads, or that a setting such as `image_model` is
    set to, as OWNER/NAME. Every worker, resumed build and append then gets that revision, unless you give `revision`.

    Args:
        model_class: a class with `from_pretrained`, as in transformers and diffusers. Processors and configs work too.
        name: a name on the Hugging Face hub, or a folder.
        hint: what the error tells the user to do, such as which setting to change.
        options: further keywords of `from_pretrained`.

    Example:
        >>> from transformers import WhisperModel
        >>> model = models.load_model(WhisperModel, "openai/whisper-tiny", hint="set encoder to a Whisper model")
        >>> model.training
        False
    """
    torch = load_torch()  # at every call: the number of threads is each thread's own, and inputs have one each
    key = model_class, name, repr(sorted(options.items()))
    pin = None if options.get("revision") else revisions.pins().get(name)
    if key not in _loaded or pin not in (None, _loaded[key][1]):
        try:
            model, revision = _with_revision(model_class, name, options, pin)
            _loaded[key] = model.to(device()).eval() if isinstance(model, torch.nn.Module) else model, revision
        except Exception as error:  # the hub, the file system and each kind of model raise their own
            what = f"the model {name}" + (f" (at the dataset's revision {pin})" if pin else "")
            if is_out_of_memory(error):  # it would befall every input
                raise MachineError(f"there is not enough memory to load {name}. Use fewer --workers") from error
            _raise_if_device_fault(error)
            raise_if_hub_fault(error, what)
            raise UsageError(f"{what} cannot be loaded ({first_line(error)}); {hint}") from error
    model, revision = _loaded[key]
    if revision and isinstance(model, torch.nn.Module):
        revisions.pins().setdefault(name, revision)
    return model


def _with_revision(model_class: Any, name: str, options: dict[str, Any], pin: str | None) -> tuple[Any, str | None]:
    """Loads by the plain name while that stands for `pin`, since only then can the cache serve that name offline."""
    cached = partial(revisions.cached_revision, name, options.get("cache_dir"))
    if pin is None:
        return _from_pretrained(model_class, name, options), None if options.get("revision") else cached()
    if pin == (revisions.hub_revision(name) or cached()):
        model = _from_pretrained(model_class, name, options)
        if cached() in (pin, None):  # else the name has moved on meanwhile
            return model, pin
    return _from_pretrained(model_class, name, options | {"revision": pin}), pin


def _from_pretrained(model_class: Any, name: str, options: dict[str, Any]) -> Any:
    libraries = {base.__module__.partition(".")[0] for base in model_class.__mro__} & {"transformers", "diffusers"}
    if libraries and "local_files_only" not in options and _is_cached_and_hub_is_silent(name, options):
        with suppress(OSError):  # some of its files are missing, so only the hub can help
            return _from_pretrained(model_class, name, {**options, "local_files_only": True})
    for library in libraries:
        sys.modules[library].logging.set_verbosity_error()
        sys.modules[library].logging.disable_progress_bar()
    if "transformers" in libraries:
        options = {"trust_remote_code": False, **options}
    has_weights = issubclass(model_class, load_torch().nn.Module) or model_class.__name__.startswith("AutoModel")
    if not (libraries and has_weights):
        return model_class.from_pretrained(name, **options)
    model, report = model_class.from_pretrained(name, **options, output_loading_info=True)
    # wav2vec 2.0's mask embedding serves only training. Any other missing weight would be filled with noise.
    if missing := [key for key in report["missing_keys"] if "masked_spec_embed" not in key]:
        raise ValueError(f"it has no weights for {min(missing)}")
    return model


def _is_cached_and_hub_is_silent(name: str, options: dict[str, Any]) -> bool:
    """transformers asks the hub about a model even if it is in the cache, and waits for that with no time limit."""
    hub, revision = require("huggingface_hub", "build"), options.get("revision")
    config = "/".join(filter(None, [options.get("subfolder"), "config.json"]))
    try:
        if not os.path.exists(name) and hub.try_to_load_from_cache(name, config, options.get("cache_dir"), revision):
            url = hub.hf_hub_url(name, config, revision=revision)
            hub.get_hf_file_metadata(url, token=options.get("token"), timeout=revisions.HUB_WAIT_S)
    except Exception as error:  # each version of the hub's client has its own. Any other fault is for the load to tell
        return any(isinstance(cause, TimeoutError) for cause in causes(error))
    return False


@contextmanager
def inference() -> Iterator[None]:
    """A `with` block for running torch code: no gradients, one thread, and a MachineError if the GPU fails.

    A GPU reports errors late, so copy the results to the host inside the block too.

    Example:
        >>> import torch
        >>> with models.inference():
        ...     torch.ones(2, device=models.device()).cpu().numpy()
        array([1., 1.], dtype=float32)
    """
    try:
        with load_torch().inference_mode():
            yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            _raise_if_device_fault(error)
        raise


def raise_if_hub_fault(error: Exception, what: str) -> None:
    """Raise if a download failed because of the disk, the network or the hub, and not because of a wrong name."""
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
