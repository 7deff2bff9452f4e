"""The loader: an order, a step, and a rank."""

import atexit
import sys
import warnings
import weakref
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.fields import Array
from shardkit._format.seeds import CENTRE
from shardkit.readers._dataset import Dataset
from shardkit.readers._gather import Batch
from shardkit.readers._options import MAX_STEP, optional_count, order_of, resolved, whole_number
from shardkit.readers._order import OrderOptions, Shape
from shardkit.readers._prefetch import Delivery, Prefetcher, reserved_keys
from shardkit.readers._state import SavedState, state_of, warn_of_removed_rows
from shardkit.readers._threads import stop_all

if TYPE_CHECKING:
    from shardkit.readers._mixing import Mix

_STALE = (
    "the epochs outnumber the stored views, so examples repeat exactly; "
    "`shardkit views DATASET -o NEW --views K` draws more without the media"
)
_iterators: weakref.WeakSet[Generator[Any, None, None]] = weakref.WeakSet()


# Exit handlers run last to first, and the first finalizer installs that of weakref.finalize. It fails if a thread makes
# a finalizer meanwhile, as ours do for each file that they open. So install it now, to run after `close_iterators`.
weakref.finalize(_iterators, lambda: None).detach()


@atexit.register
def close_iterators() -> None:
    """At exit. Later, the modules that closing needs may be gone."""
    for iterator in list(_iterators):
        with suppress(ValueError):  # another thread is inside it
            iterator.close()
    stop_all()


class EndlessError(ShardkitError, TypeError):
    """A TypeError too, which is how `list` and Lightning learn that an iterable has no length."""


class Loader:
    """Stored batches of a dataset or a mix, as dicts of NumPy arrays, in an order that depends only on the step.

    Iterating goes on from `step`, the count of batches handed out. Once a loader with `epochs` has given its last
    batch, iterating again starts over. docs/reading.md says which options combine.

    batch_size: global; each rank gets an equal part.
    shuffle: True, False, or "windowed": slots are tied to `lanes`, each reading `window` shards at a time.
    epochs: None never ends. Otherwise the last batch is filled with repeats, and `valid` marks the real rows.
    augment: False gives the centre and no flip, for evaluation, where a recipe draws afresh (video, image, whisper).
    window_position: without augment, where in its row a clip lies: from 0, the start, to 1. By default the middle.
    fraction, fraction_seed: read only this share of the rows, the same ones every epoch.
    tokens_per_batch, buckets, batch_multiple, bucket_weights: batches of like lengths, sized to a padded budget.
    check: test each checksum as its bytes are copied.
    rank, world_size: by default from the JAX sharding or torch's process group, else one rank.
    prefetch, threads: batches to read ahead (0 reads on the caller's thread), and threads to read them.
    """

    def __init__(
        self,
        dataset: "Dataset | Mix",
        batch_size: int | None = None,
        *,
        seed: int = 0,
        shuffle: bool | Literal["windowed"] = True,
        epochs: int | None = None,
        start_step: int = 0,
        check: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
        fraction: float = 1.0,
        fraction_seed: int = 0,
        lanes: int | None = None,
        window: int | None = None,
        tokens_per_batch: int | None = None,
        buckets: int | None = None,
        batch_multiple: int | None = None,
        bucket_weights: Sequence[float] | None = None,
        prefetch: int = 2,
        threads: int = 1,
        augment: bool = True,
        window_position: float | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset) and not hasattr(dataset, "_combine"):
            raise UsageError(f"a Loader takes what shardkit.open or shardkit.mix returns, not {dataset!r:.80}")
        if shuffle not in (True, False, "windowed"):
            raise UsageError(f"shuffle is {shuffle!r}; use True, False or 'windowed'")
        if not (isinstance(fraction, Real) and 0 < fraction <= 1):
            raise UsageError(f"fraction is {fraction!r}; give a number above 0, up to 1")
        if window_position is not None and (
            augment or not (isinstance(window_position, Real) and 0 <= window_position <= 1)
        ):
            raise UsageError(f"window_position is {window_position!r}; give a number from 0 to 1, with augment=False")
        if (rank is None) != (world_size is None):
            raise UsageError("give both rank and world_size, or neither")
        self._world_size: int | None = optional_count("world_size", world_size)
        self._rank: int | None = whole_number("rank", rank, 0, self._world_size - 1) if self._world_size else None
        self._check: bool = bool(check)
        self._prefetch: int = whole_number("prefetch", prefetch, 0, 1024)
        self._threads: int = whole_number("threads", threads, 1, 256)
        self._given: OrderOptions = OrderOptions(
            batch_size=optional_count("batch_size", batch_size),
            seed=whole_number("seed", seed, -(2**63), 2**64),
            shuffle="windowed" if shuffle == "windowed" else bool(shuffle),
            epochs=optional_count("epochs", epochs, MAX_STEP),
            fraction=float(fraction),
            fraction_seed=whole_number("fraction_seed", fraction_seed, -(2**63), 2**64),
            lanes=optional_count("lanes", lanes),
            window=optional_count("window", window),
            tokens_per_batch=optional_count("tokens_per_batch", tokens_per_batch, MAX_STEP),
            buckets=optional_count("buckets", buckets),
            batch_multiple=optional_count("batch_multiple", batch_multiple),
            bucket_weights=None if bucket_weights is None else np.asarray(bucket_weights).tolist(),
            window_position=None if augment else CENTRE if window_position is None else float(window_position),
        )
        self._use(dataset)
        self._warned: bool = False
        self.seek(start_step)
        for shape in self.shapes:
            self._slots(shape.batch_size)

    def _use(self, dataset: "Dataset | Mix") -> None:
        self.dataset = dataset
        self._mix = None if isinstance(dataset, Dataset) else dataset
        self._datasets = (dataset,) if isinstance(dataset, Dataset) else dataset.datasets
        self._options = resolved(self._given, self._datasets)
        self._order = order_of(self._datasets, self._options, self._mix)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_order"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._use(self.dataset)

    @property
    def step(self) -> int:
        """The step of the next batch. Batches that are only prefetched do not count."""
        return self._step

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """Every (batch_size, widths) that a global batch can have: one a bucket."""
        return self._order.shapes

    def seek(self, step: int) -> None:
        """Make `step` the next, also for iterators that are already running."""
        self._step = whole_number("the step", step, 0, MAX_STEP if self._order.steps is None else self._order.steps)
        self._finished, self._sought = False, True

    def __len__(self) -> int:
        """Steps from step 0 to the end."""
        if self._order.steps is None:
            raise EndlessError("this loader never ends, so it has no length; set epochs to give it one")
        return self._order.steps

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        return self._iterate(Delivery(self._slots))

    def _iterate(self, delivery: Delivery) -> Iterator[Any]:
        iterator = self._batches(delivery)
        _iterators.add(iterator)
        return iterator

    def _batches(self, delivery: Delivery) -> Generator[Any, None, None]:
        if self._finished:
            self.seek(0)
        while self._step != self._order.steps:
            step, order = self._step, self._order
            prefetcher = Prefetcher(self._datasets, self._mix is not None, order, delivery)
            with closing(prefetcher.batches(step, self._check, self._prefetch, self._threads)) as batches:
                for batch, stale in batches:
                    if stale and not self._warned:
                        self._warned = True
                        warnings.warn(_STALE, stacklevel=2)
                    self._step = step = step + 1
                    self._finished, self._sought = step == order.steps, False
                    yield batch
                    if self._step != step or self._order is not order:
                        break
        self._finished = True

    def _ranks(self) -> tuple[int, int]:
        given = None if self._rank is None or self._world_size is None else (self._rank, self._world_size)
        data, group = sys.modules.get("torch.utils.data"), sys.modules.get("torch.distributed")
        if not given and data and (worker := data.get_worker_info()) and worker.num_workers > 1:
            raise UsageError(
                "each DataLoader worker would give the same batches; a Loader needs no DataLoader around it"
            )
        if not (group and group.is_available() and group.is_initialized()):
            return given or (0, 1)
        found = group.get_rank(), group.get_world_size()
        # Fewer ranks than processes is how model parallelism, or evaluation on one rank, looks.
        if given and given != found and (given[1] == found[1] or found[1] % given[1]):
            raise UsageError(
                f"the loader is rank {given[0]} of {given[1]}, but the process group says {found[0]} of {found[1]}; "
                "leave out rank and world_size"
            )
        return given or found

    def _slots(self, batch_size: int) -> Array:
        rank, ranks = self._ranks()
        size, rest = divmod(batch_size, ranks)
        if rest:
            option = "batch_multiple" if self._options.tokens_per_batch else "batch_size"
            raise UsageError(f"{ranks} ranks cannot share a batch of {batch_size}; make {option} a multiple of {ranks}")
        return np.arange(rank * size, (rank + 1) * size)

    def rows_at(self, step: int) -> Batch:
        """Of a step's global batch: row, view and valid, and dataset and seed if it has them. Reads no shard."""
        last = MAX_STEP if self._order.steps is None else self._order.steps - 1
        buckets, batches = self._order.locate(np.array([whole_number("the step", step, 0, last)]))
        slots = np.arange(self.shapes[buckets[0]].batch_size)
        picks, valid = self._order.pick(int(buckets[0]), batches, slots)
        seed = self._datasets[0]._manifest.schema.seed
        return reserved_keys(picks, valid, self._mix is not None) | ({seed: picks.seed} if seed else {})

    def state_dict(self) -> dict[str, Any]:
        """A few JSON values, the same on every rank."""
        # Not under a key of its own: a checkpoint is often restored into the shape of a fresh state.
        return self._state(self._step) | {"dataset": " ".join(dataset._identity for dataset in self._datasets)}

    def _state(self, step: int) -> dict[str, Any]:
        return state_of(self._datasets, self._mix, self._options, step)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on where a loader of the same data and order stood, on any number of ranks. If the data has changed
        since, `dataset` goes back to the version of the state."""
        saved, before, newer = SavedState(state), self.dataset, self._datasets
        datasets = saved.datasets(newer, self._state(saved.step))
        try:
            if datasets != newer:
                self._use(self._mix._with(datasets) if self._mix else datasets[0])
            saved.check_order(self._state(saved.step), self._order.steps)
        except ShardkitError:
            self._use(before)
            raise
        warn_of_removed_rows(datasets, newer, saved.step)
        self.seek(saved.step)
