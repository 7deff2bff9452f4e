"""What the two `batches` functions return."""

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.fields import Array
from shardkit.readers._loader import Loader
from shardkit.readers._prefetch import Delivery


def checked_loader(loader: object) -> Loader:
    if not isinstance(loader, Loader):
        raise UsageError(
            f"batches takes a shardkit.Loader, not {loader!r:.80}; make one with Loader(dataset, batch_size)"
        )
    return loader


def narrowed(
    key: str, value: Array, dtype: np.dtype[Any], owner: str = "a device's", advice: str = "Keep the batch on the CPU"
) -> Array:
    """A 64-bit array in the type that a device takes. Any loss but rounding is refused."""
    if dtype == value.dtype:
        return value
    with np.errstate(over="ignore"):
        narrow = value.astype(dtype)
    lost = narrow != value if dtype.kind in "iu" else np.isfinite(narrow) != np.isfinite(value)
    if lost.any():
        raise ShardkitError(
            f"{key!r} holds the {value.dtype} value {value[lost][0]}, which {owner} {dtype} cannot. {advice}"
            + ("" if key == "row" else f", or store it as {dtype}")
        )
    return narrow


class Feed:
    """A loader's batches on a device. Loop over it, as often as you like, or call `next` on it.

    The position is the loader's, and moves only when a batch is handed out.
    """

    def __init__(self, loader: Loader, delivery: Delivery) -> None:
        self._loader, self._delivery = loader, delivery
        self._running: Iterator[dict[str, Any]] | None = None
        for shape in loader.shapes:
            delivery.slots(shape.batch_size)  # so that a wrong split is refused now

    def _batches(self) -> Iterator[dict[str, Any]]:
        """The iterator must not refer to this object, or dropping both would leave its threads to the collector."""
        return self._loader._iterate(self._delivery)

    def _is_whole_pass(self) -> bool:
        return False

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.close()
        self._loader._begin_loop(self._is_whole_pass())
        return self._batches()

    def __next__(self) -> dict[str, Any]:
        self._running = self._running or self._batches()
        try:
            return next(self._running)
        except StopIteration:
            raise
        except BaseException:
            self.close()  # or asking again would look like the end of the data
            raise

    def __len__(self) -> int:
        return len(self._loader)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: object) -> NoReturn:
        self._loader.__getitem__(index)

    def close(self) -> None:
        """Stop the reading ahead that `next` started."""
        self._running = None

    def state_dict(self) -> dict[str, Any]:
        """The loader's state, which counts only the batches that were handed out."""
        return self._loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Give the loader a saved state, and drop what was read ahead."""
        self.close()
        self._loader.load_state_dict(state)
