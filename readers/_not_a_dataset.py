"""The error for a source of whole batches that is used where a dataset of examples belongs."""

import sys
from typing import NoReturn

from shardkit._errors import UsageError

_ADVICE = (
    "a Loader and `batches` give whole batches in their own order, so they cannot be the dataset of a DataLoader, a "
    "sampler or transformers.Trainer. Loop over them directly, or use shardkit.readers.transformers.Trainer. For a "
    "sampler of your own, give the DataLoader what shardkit.open returns"
)


class NotIndexableError(UsageError, TypeError):
    """A TypeError too, as for any other object that cannot be indexed."""


class NotADataset:
    def __getitem__(self, index: object) -> NoReturn:
        raise NotIndexableError(_ADVICE)


def refuse_samplers() -> None:
    """Call it from `__len__`. A sampler asks for nothing but the length before it allocates an index for each item,
    and Lightning needs a length even of what never ends. So only the caller tells the two apart."""
    if sys._getframe(1).f_back and sys._getframe(2).f_globals.get("__name__", "").startswith("torch.utils.data."):
        raise UsageError(_ADVICE)
