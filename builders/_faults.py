"""Decides what caused an error: the machine, the recipe or one input."""

from collections.abc import Iterator
from contextlib import contextmanager

from shardkit._errors import NO_SPACE, MachineError, ShardkitError, UsageError, causes, raise_if_machine_fault
from shardkit._extras import MissingExtraError, missing_extra
from shardkit._failures import MEMORY_ADVICE, OUT_OF_MEMORY, FailedError, InputError, describe_error, is_out_of_memory
from shardkit.builders._sources.access import watch_accesses

_EXTRAS = {
    **dict.fromkeys(("torch", "torchaudio", "ftfy", "rjieba", "google_crc32c"), "build"),
    **dict.fromkeys(("transformers", "diffusers", "snac"), "models"),
}
_RESUME = "run the same command again; finished work is kept"


class _OwnFileError(OSError):
    pass


@contextmanager
def own_files() -> Iterator[None]:
    """Marks errors in the build's own reading and writing, so that no input or recipe is blamed for them."""
    try:
        yield
    except OSError as error:
        raise _OwnFileError(error.errno, error.strerror, error.filename) from None


def _raise_if_environment_fault(error: Exception, where: str) -> None:
    for cause in causes(error):
        if isinstance(cause, _OwnFileError):
            raise OSError(cause.errno, cause.strerror, cause.filename) from None
    raise_if_machine_fault(error, where)
    if isinstance(error, ImportError):  # a recipe imports its heavy libraries on first use
        module = (error.name or "").partition(".")[0]
        if module in _EXTRAS:
            raise missing_extra(module, _EXTRAS[module], error) from error
        raise MissingExtraError(f"the recipe cannot import a library ({describe_error(error)}); install it") from error


def blame_input(name: str, error: Exception) -> InputError:
    """Turn an error into an InputError. An error that any other input would also meet is raised instead."""
    _raise_if_environment_fault(error, f"a file while reading {name}")
    if is_out_of_memory(error):
        return InputError(name, OUT_OF_MEMORY, describe_error(error))
    if isinstance(error, UsageError | MissingExtraError):
        raise error
    if isinstance(error, InputError):
        detail = error.detail if error.name == name else ": ".join(filter(None, (error.name, error.detail)))
        return InputError(name, error.reason, detail)
    if isinstance(error, ShardkitError):
        return InputError(name, "refused by the recipe", str(error))
    return InputError(name, f"raised {type(error).__name__}", describe_error(error))


@contextmanager
def blame_recipe(doing: str) -> Iterator[None]:
    """Report an error as the recipe's. For its code outside `load` and `survey`, where no one input is at fault."""
    try:
        with watch_accesses():
            yield
    except (UsageError, MissingExtraError, MachineError, FailedError):
        raise
    except Exception as error:
        _raise_if_environment_fault(error, f"a file while {doing}")
        if is_out_of_memory(error):
            raise MachineError(f"out of memory while {doing} ({describe_error(error)}). {MEMORY_ADVICE}") from None
        cause = str(error) if isinstance(error, ShardkitError) else describe_error(error)
        raise FailedError(f"the recipe failed while {doing}: {cause}") from error


@contextmanager
def explain_machine_faults(where: str) -> Iterator[None]:
    """Wraps a whole build, and adds to a fault of the machine that the build can be resumed."""
    try:
        yield
    except MachineError as error:
        error.args = (f"{str(error).rstrip('.')}. Then {_RESUME}", *error.args[1:])
        raise
    except MemoryError:
        raise MachineError(f"out of memory. {MEMORY_ADVICE}, and {_RESUME}") from None
    except OSError as error:
        remedy = "Make room" if error.errno in NO_SPACE else "Fix that"
        cause = f"cannot write {error.filename or where}: {error.strerror or error}"
        raise MachineError(f"{cause}. {remedy} and {_RESUME}") from error
