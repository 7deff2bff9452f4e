"""What the Trainer loops over in place of a DataLoader."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice, repeat
from typing import Any

import numpy as np

from shardkit._extras import require
from shardkit.readers._loader import Loader
from shardkit.readers._trainer.inputs import ModelInputs
from shardkit.readers._trainer.videos import Views
from shardkit.readers._turns import steps_an_epoch
from shardkit.readers.torch import batches
from shardkit.readers.video import VideoLoader

torch: Any = require("torch", "transformers")
operations: Any = require("accelerate.utils.operations", "transformers")


def _examples(loader: Loader) -> int:
    """In one epoch. A pack is one."""
    return sum(stream.size for stream in loader._order._streams)


class TrainFeed:
    """One of the Trainer's epochs at each loop, from an endless loader.

    A batch of the loader is a whole optimizer step, which is cut into `parts` for gradient accumulation. So the order
    does not depend on how a run divides that step among ranks and parts.

    next_step: gives the loader's step for the Trainer's next optimizer step.
    """

    def __init__(
        self, loader: Loader, device: Any, inputs: ModelInputs, parts: int, next_step: Callable[[], int]
    ) -> None:
        self.loader, self._inputs, self._parts, self.next_step = loader, inputs, parts, next_step
        self._stored, self._device = batches(loader, device), device
        self._steps = math.ceil(steps_an_epoch(loader._order))
        self.dataset = range(_examples(loader))  # the Trainer reports its length

    def __len__(self) -> int:
        return self._steps * self._parts

    def __iter__(self) -> Iterator[dict[str, Any]]:
        first = self.next_step()
        for step in range(first, first + self._steps):
            if self._device.type == "xla":  # which only records its work until then. A DataLoader's wrapper does this
                require("torch_xla.core.xla_model", "transformers").mark_step()
            self.loader.seek(step)  # it is there already, unless a callback has looked at batches too
            stored = next(self._stored)
            size = len(stored["row"]) // self._parts
            for start in range(0, size * self._parts, size):
                yield self._inputs({key: value[start : start + size] for key, value in stored.items()})

    def close(self) -> None:
        self._stored.close()

    # A Trainer without `get_resumed_dataloader` resumes with accelerate's `skip_first_batches`, which makes a
    # DataLoader of these attributes. It skips empty lists, which reads nothing, and calls `collate_fn` for the rest.
    sampler = prefetch_factor = None

    @property
    def batch_sampler(self) -> Iterator[list[int]]:
        return repeat([], len(self))

    @property
    def collate_fn(self) -> Callable[[object], dict[str, Any]]:
        rest = iter(self)
        return lambda _: next(rest)


class EvalFeed:
    """Every row once, or every video of a VideoLoader. The model does not see the repeats that fill a last batch."""

    remainder = -1  # with `end_of_dataloader`, what accelerate asks of the loop that is running

    def __init__(self, loader: Loader, device: Any, inputs: ModelInputs) -> None:
        self._loader, self._device, self._inputs = loader, device, inputs
        self.dataset = range(_examples(loader))
        self._views = loader._clips * loader._crops if isinstance(loader, VideoLoader) else 1
        self.end_of_dataloader = False
        self._valid: Any = np.ones((1, 1), bool)  # [ranks, slots] of the batch that was handed out last

    def __len__(self) -> int:
        return len(self._loader) // self._views

    def __iter__(self) -> Iterator[dict[str, Any]]:
        steps = self._steps()
        for number, inputs in enumerate(steps):
            self.end_of_dataloader = number == len(self) - 1
            if self._views == 1:
                yield inputs
                continue
            views = Views(inputs)
            views.others = islice(steps, self._views - 1)
            yield views
            deque(views.others, 0)  # whatever took the batch may have left them

    def _steps(self) -> Iterator[dict[str, Any]]:
        rank, ranks = self._loader._ranks()
        self._loader.seek(0)
        for step, stored in enumerate(batches(self._loader, self._device)):
            valid = self._loader.rows_at(step)["valid"]
            self._valid = valid.reshape(ranks, len(valid) // ranks, -1).any(2)  # a pack has one for each row
            # A rank with only repeats runs the model on one, since the others wait for it. `gather` drops it.
            own = self._valid[rank]
            yield self._inputs(stored, None if own.all() else np.flatnonzero(own).tolist() or [0])

    def gather(self, results: Any) -> Any:
        """All ranks' results for the batch that was handed out last, with one entry for each real row."""
        slots = self._valid.shape[1]
        real = np.flatnonzero(np.arange(slots) < self._valid.sum(1)[:, None]).tolist()

        def gather_one(tensor: Any) -> Any:
            tensor = torch.atleast_1d(tensor)
            if len(tensor) != slots:  # ranks can exchange only tensors of one size
                tensor = tensor[torch.arange(slots, device=tensor.device).clamp(max=len(tensor) - 1)]
            whole = operations.gather(tensor)
            return whole if len(real) == len(whole) else whole[real]

        return operations.recursively_apply(gather_one, results)
