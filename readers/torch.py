"""A loader's batches as torch tensors."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from shardkit._errors import UsageError, require
from shardkit._ops import on_torch
from shardkit.readers._feed import Feed, checked_loader
from shardkit.readers._gather import Batch
from shardkit.readers._loader import Loader
from shardkit.readers._not_a_dataset import refuse_samplers
from shardkit.readers._options import MAX_STEP
from shardkit.readers._prefetch import Delivery

__all__ = ["batches"]

torch: Any = require("torch", "torch")


def batches(loader: Loader, device: Any = "cpu") -> Feed:
    """Dicts of tensors, sent to the device ahead of use. A batch counts as consumed once it is handed out.

    The result stands in for a DataLoader, in Lightning too. On the CPU, tensors share the loader's memory.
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
    return {key: on_torch.from_numpy(value).to(device, non_blocking=non_blocking) for key, value in batch.items()}


class _TorchFeed(Feed):
    _used = False

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """With `epochs=1`, every loop is a whole pass, as with a DataLoader, even if the last one was cut short.
        Otherwise Lightning's sanity check would take two batches out of the first validation."""
        if self._used and self._loader._options.epochs == 1 and not self._loader._sought:
            self._loader.seek(0)
        self._used = True
        return super().__iter__()

    def __len__(self) -> int:
        """Lightning takes a batch early from whatever has no length, and would count it in a checkpoint."""
        refuse_samplers()
        return len(self._loader) if self._loader._options.epochs else MAX_STEP

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        if self._loader._options.epochs == 1 and self._loader.step == len(self._loader):
            self._loader.seek(0)  # the pass was over, and Lightning goes on to its next epoch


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
