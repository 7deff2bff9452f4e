"""The orders that `Loader(shuffle="NAME")` asks for. Each is the module NAME of this folder, loaded only then.

A module sets `EPOCHS` to a subclass of `Epochs` that overrides `_arrange`. If its options depend on the data, it also
has `with_defaults(options, datasets)`, which returns them. Views, seeds, ranks, mixes and resuming need nothing more.
"""

import importlib
import pkgutil
from collections.abc import Sequence
from types import ModuleType

from shardkit._errors import UsageError
from shardkit.readers._dataset import Dataset
from shardkit.readers._order import Epochs, OrderOptions


def _module(name: object) -> ModuleType:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    if name not in names:
        raise UsageError(f"shuffle is {name!r}; use True, False or {' or '.join(map(repr, names))}")
    return importlib.import_module(f"{__name__}.{name}")


def resolved_shuffle(options: OrderOptions, datasets: Sequence[Dataset], bucketed: bool) -> OrderOptions:
    """Buckets and fractions number the rows in their own way, and an order of this folder counts on the dataset's."""
    module = _module(options.shuffle)
    if bucketed or options.fraction < 1 or not options.batch_size:
        raise UsageError(
            f"the {options.shuffle} order needs batch_size, and combines with neither buckets nor a fraction"
        )
    return module.with_defaults(options, datasets) if hasattr(module, "with_defaults") else options


def epochs_of(name: str) -> type[Epochs]:
    kind: type[Epochs] = _module(name).EPOCHS
    return kind
