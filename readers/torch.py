"""A loader's batches as torch tensors."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from shardkit._errors import UsageError
from shardkit._extras import require
from shardkit._ops import on_torch
from shardkit.readers._feed import Feed, checked_loader, narrowed
from shardkit.readers._gather import Batch
from shardkit.readers._loader import Loader
from shardkit.readers._prefetch import Delivery

__all__ = ["batches"]

torch: Any = require("torch", "torch")
_ENDLESS = 2**50  # no machine has room for that many indices, so a sampler that is given it fails at once
_NARROW: dict[Any, np.dtype[Any]] = {np.dtype("f8"): np.dtype("f4"), np.dtype("c16"): np.dtype("c8")}


def batches(loader: Loader, device: Any = "cpu") -> Feed:
    """Dicts of tensors, sent to the device ahead of use. A batch counts as consumed once it is handed out.

    The result stands in for a DataLoader, in Lightning too. On the CPU, tensors share the loader's memory. Other
    devices get float64 as float32.
    """
    loader = checked_loader(loader)
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise UsageError(f"device is {device!r:.80}; give one such as 'cpu' or 'cuda:0' ({error!s:.200})") from None
    if device.type == "cuda":
        return _CudaFeed(loader, device)
    return _TorchFeed(loader, Delivery(loader._slots, stage=lambda batch, _: _sent(batch, device)))


def _sent(batch: Batch, device: Any, non_blocking: bool = False) -> dict[str, Any]:
    if device.type != "cpu":  # some devices have no float64, and the others compute slowly with it
        batch = {key: narrowed(key, value, _NARROW.get(value.dtype, value.dtype)) for key, value in batch.items()}
    return {key: on_torch.from_numpy(value).to(device, non_blocking=non_blocking) for key, value in batch.items()}


class _TorchFeed(Feed):
    _used = False
    batch_sampler = None  # Lightning looks at this, of whatever has a `sampler`

    def _is_whole_pass(self) -> bool:
        """With `epochs=1`, every loop is a whole pass, as with a DataLoader, even if the last one was cut short.
        Otherwise Lightning's sanity check would take two batches out of the first validation."""
        is_used, self._used = self._used, True
        return is_used and self._loader._options.epochs == 1

    @property
    def sampler(self) -> "_TorchFeed":
        """Lightning, and many scripts, tell a DataLoader the epoch by `sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Only a resumed run needs it. Without a state, it skips ahead to the pass, or refuses if it cannot."""
        loader = self._loader
        if loader._advances and epoch > loader._pass:
            loader.seek(epoch * len(loader))
            loader._pass = epoch
        elif epoch and not loader._advances and loader.step == loader._end:
            loader._finished = True  # or a state from the end of a pass would leave this epoch empty
        elif epoch and not loader.step and loader._is_training and loader._options.epochs != 1:
            raise UsageError(
                f"training is at epoch {epoch}, but the loader is at step 0, so it would give its first batches again. "
                "Lightning restores no loader from a checkpoint at the end of an epoch: give the data module the "
                "loader's state_dict and load_state_dict, or pass the number of batches so far as start_step. A "
                "loader for evaluation needs epochs=1"
            )

    def __len__(self) -> int:
        """Lightning takes a batch early from whatever has no length, and would count it in a checkpoint."""
        return len(self._loader) if self._loader._options.epochs else _ENDLESS

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        if self._loader._options.epochs == 1 and self._loader.step == self._loader._end:
            self._loader._next_pass()  # the pass was over, and Lightning goes on to its next epoch


class _CudaFeed(_TorchFeed):
    """Rows are gathered straight into pinned memory, and copied on a stream of their own while the model computes."""

    def __init__(self, loader: Loader, device: Any) -> None:
        if not torch.cuda.is_available() or (device.index or 0) >= torch.cuda.device_count():
            raise UsageError(f"device is {device}, but torch sees {torch.cuda.device_count()} CUDA devices")
        # The current device is a thread's own, so it is settled here and set in the loader's threads.
        device = torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
        stream = torch.cuda.Stream(device)

        def allocate(size: int) -> Any:
            with torch.cuda.device(device):
                return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()

        def stage(batch: Batch, _: int) -> dict[str, Any]:
            with torch.cuda.device(device), torch.cuda.stream(stream):
                tensors = _sent(batch, device, non_blocking=True)
                copied = torch.cuda.Event(blocking=True)
                copied.record(stream)
                copied.synchronize()  # the pinned memory is reused as soon as `batch` is dropped
            return tensors

        super().__init__(loader, Delivery(loader._slots, allocate, stage))

    def _batches(self) -> Iterator[dict[str, Any]]:
        return _on_current_stream(super()._batches())


def _on_current_stream(staged: Any) -> Iterator[dict[str, Any]]:
    """Or torch would reuse a dropped tensor's memory for the next copy while the model's kernels still read it."""
    with closing(staged):
        for batch in staged:
            for tensor in batch.values():
                tensor.record_stream(torch.cuda.current_stream(tensor.device))
            yield batch
