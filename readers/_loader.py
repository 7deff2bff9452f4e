"""The loader: it keeps the step, chooses this rank's part of each batch, and starts the reading."""

import atexit
import sys
import warnings
import weakref
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.fields import Array
from shardkit._format.seeds import CENTRE
from shardkit.readers._dataset import Dataset
from shardkit.readers._gather import Batch
from shardkit.readers._options import MAX_STEP, optional_count, order_of, resolved, whole_number
from shardkit.readers._order import OrderOptions, Shape
from shardkit.readers._prefetch import Delivery, Prefetcher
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
    """Close every running iterator at exit, while the modules that closing needs are still loaded."""
    for iterator in list(_iterators):
        with suppress(ValueError):  # another thread is inside it
            iterator.close()
    stop_all()


class UnsupportedError(UsageError, TypeError):
    """A TypeError too, which is how `list` and Lightning learn that an iterable has no length."""


class Loader:
    """Gives a dataset's stored batches, as dicts of NumPy arrays, in an order that can be repeated and resumed.

    Loop over it, and pass each batch to `dataset.finish`. Besides the stored fields, a batch holds each example's
    `row` and `view`, and `valid`, which is False for the filler of a last batch. In training, a new loop goes on from
    `step`, and after a whole pass with the next epoch. Every loop over a split other than "train" gives the same
    batches. Options that do not combine are refused at once.

    Args:
        dataset: what `shardkit.open` or `shardkit.mix` returns.
        batch_size: the size of the global batch. Each rank gets an equal, contiguous slice of it. For a mix per batch,
            it may be a list with the size for each dataset.
        seed: decides the order, and any fresh draws. Use the same one on every rank.
        shuffle: True shuffles all rows, and False keeps their order. "windowed" shuffles within a few shards at a
            time, for data that is remote or too large for memory.
        epochs: how many times each row comes in one pass. None never ends.
        start_step: the step of the first batch.
        check: test the checksum of all that is read, and raise a ShardkitError on damage.
        rank, world_size: this process's number, and how many there are. By default they come from the JAX sharding or
            torch's process group, and otherwise there is one rank.
        fraction: read only this share of the rows, the same ones in every epoch.
        fraction_seed: decides which rows those are.
        lanes: for "windowed", the number of groups into which a batch is divided. Each group reads its own shards, so
            choose a multiple of the number of hosts. By default it follows from the number of shards, up to 64.
        window: for "windowed", how many shards a lane reads at a time. By default 4.
        tokens_per_batch: in place of `batch_size`, for rows of varying length. A batch then has rows of similar length,
            and as many as keep its size x padded length within this number.
        buckets: how many groups of similar length there are, each with one shape. By default 8 with `tokens_per_batch`.
        batch_multiple: with buckets, every batch size is a multiple of this, such as the number of devices.
        bucket_weights: a number for each of `shapes`, which multiplies how often that bucket is drawn.
        aspect_buckets: for image and video, a list of (height, width). Each picture goes to the one that is nearest to
            its shape, and `finish` gives a batch that size.
        pack: lay several rows end to end in each of the `batch_size` sequences, which have this length.
        prefetch: how many batches are read ahead. With 0, the caller's thread does the reading. Small batches are read
            and counted in groups, of up to 24 MB.
        threads: how many threads read ahead.
        augment: whether to draw crops, flips and SpecAugment. By default only for the split "train". Without it,
            examples have the middle clip, the centre crop and no flip.
        window_position: without augmentation, where the clip lies in its row, from 0 (the start) to 1 (the end).
    """

    def __init__(
        self,
        dataset: "Dataset | Mix",
        batch_size: int | Sequence[int] | None = None,
        *,
        seed: int = 0,
        shuffle: bool | str = True,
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
        aspect_buckets: Sequence[tuple[int, int]] | None = None,
        pack: int | None = None,
        prefetch: int = 2,
        threads: int = 1,
        augment: bool | None = None,
        window_position: float | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset) and not hasattr(dataset, "_combine"):
            raise UsageError(f"a Loader takes what shardkit.open or shardkit.mix returns, not {dataset!r:.80}")
        if not (isinstance(fraction, Real) and 0 < fraction <= 1):
            raise UsageError(f"fraction is {fraction!r}; give a number above 0, up to 1")
        datasets = (dataset,) if isinstance(dataset, Dataset) else dataset.datasets
        self._is_training: bool = bool(augment) or any(each.split == "train" for each in datasets)
        self._augments: bool = self._is_training if augment is None else bool(augment)
        is_position = isinstance(window_position, Real) and 0 <= window_position <= 1
        if window_position is not None and (self._augments or not is_position):
            raise UsageError(f"window_position is {window_position!r}; give a number from 0 to 1, with augment=False")
        if window_position is None and augment is not None and not augment:
            window_position = CENTRE
        if (rank is None) != (world_size is None):
            raise UsageError("give both rank and world_size, or neither")
        self._world_size: int | None = optional_count("world_size", world_size)
        self._rank: int | None = whole_number("rank", rank, 0, self._world_size - 1) if self._world_size else None
        self._check: bool = bool(check)
        self._prefetch: int = whole_number("prefetch", prefetch, 0, 1024)
        self._threads: int = whole_number("threads", threads, 1, 256)
        sizes = [optional_count("batch_size", n) for n in batch_size] if isinstance(batch_size, list | tuple) else None
        self._given: OrderOptions = OrderOptions(
            batch_size=None if sizes else optional_count("batch_size", batch_size),
            seed=whole_number("seed", seed, -(2**63), 2**64),
            shuffle=bool(shuffle) if shuffle in (True, False) else str(shuffle),
            epochs=optional_count("epochs", epochs, MAX_STEP),
            fraction=float(fraction),
            fraction_seed=whole_number("fraction_seed", fraction_seed, -(2**63), 2**64),
            lanes=optional_count("lanes", lanes),
            window=optional_count("window", window),
            tokens_per_batch=optional_count("tokens_per_batch", tokens_per_batch, MAX_STEP),
            buckets=optional_count("buckets", buckets),
            batch_multiple=optional_count("batch_multiple", batch_multiple),
            bucket_weights=None if bucket_weights is None else np.asarray(bucket_weights).tolist(),
            aspect_buckets=None if aspect_buckets is None else np.asarray(aspect_buckets, object).tolist(),
            pack=optional_count("pack", pack, 2**26),
            batch_sizes=sizes,
            window_position=None if window_position is None else float(window_position),
        )
        self._advances: bool = bool(self._is_training and shuffle and epochs)  # whether a new pass has new epochs
        self._use(dataset)
        self._warned: bool = False
        self.seek(start_step)
        for shape in self.shapes:
            self._slots(shape.batch_size)

    def _use(self, dataset: "Dataset | Mix") -> None:
        self.dataset = dataset
        self._mix = None if isinstance(dataset, Dataset) else dataset
        self._datasets = (dataset,) if isinstance(dataset, Dataset) else dataset.datasets
        self._options = resolved(self._given, self._datasets, self._mix)
        # A default that follows from the split stays out of the options, and so out of the state.
        position = CENTRE if self._options.window_position is None else self._options.window_position
        options = self._options._replace(window_position=None if self._augments else position)
        self._order = order_of(self._datasets, options, self._mix)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_order"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._use(self.dataset)

    @property
    def step(self) -> int:
        """The number of the next batch, from 0, counted through all epochs. Batches read ahead do not count."""
        return self._step

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """Each bucket's global `(batch_size, widths)`. `widths` has the padded length of each ragged field."""
        return self._order.shapes

    def seek(self, step: int) -> None:
        """Move to a step at once. Loops that are already running move too.

        Args:
            step: the number of the next batch, from 0.
        """
        steps = self._order.steps
        self._step = whole_number("the step", step, 0, MAX_STEP if self._advances or steps is None else steps)
        # Between two passes, a loader of one epoch is before the second. One of several has finished its run.
        self._pass = max(self._step - (self._options.epochs != 1), 0) // steps if steps and self._advances else 0
        self._finished, self._sought = False, True

    def _next_pass(self) -> None:
        self.seek(self._end if self._advances else 0)
        self._pass = self._step // len(self) if self._advances else 0

    @property
    def _end(self) -> int:
        """The step after the last of this pass."""
        return (self._pass + 1) * (self._order.steps or 2**62)

    def __len__(self) -> int:
        """The steps of one pass."""
        if self._order.steps is None:
            raise UnsupportedError("this loader never ends, so it has no length; set epochs to give it one")
        return self._order.steps

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: object) -> NoReturn:
        raise UnsupportedError(
            "a Loader and `batches` give whole batches in their own order, so they cannot be the dataset of a "
            "DataLoader, a sampler or transformers.Trainer. Loop over them directly, or use "
            "shardkit.readers.transformers.Trainer. For your own sampler, give DataLoader what shardkit.open returns"
        )

    @property
    def sampler(self) -> NoReturn:
        """A Loader has none. Lightning asks for it, and is refused: it would resume training at the wrong batch."""
        is_refused = self._is_training and {"lightning", "pytorch_lightning"} & sys.modules.keys()
        error = UsageError if is_refused else AttributeError
        raise error("a Loader has no sampler and needs no set_epoch. In Lightning, use shardkit.readers.torch.batches")

    def __iter__(self) -> Iterator[Batch]:
        self._begin_loop()
        return self._iterate(Delivery(self._slots))

    def _begin_loop(self, is_whole_pass: bool = False) -> None:
        """A loop that was cut short is not continued in evaluation, or if every loop is to be a whole pass."""
        if not self._sought and (is_whole_pass or not self._is_training):
            self._next_pass()

    def _iterate(self, delivery: Delivery) -> Iterator[Any]:
        iterator = self._batches(delivery)
        _iterators.add(iterator)
        return iterator

    def _batches(self, delivery: Delivery) -> Generator[Any, None, None]:
        if self._finished:
            self._next_pass()
        while self._step != self._end:
            step, end, order = self._step, self._end, self._order
            batches = self._prefetcher(delivery, end).batches(step, self._check, self._prefetch, self._threads)
            with closing(batches):
                for batch, stale in batches:
                    if stale and not self._warned:
                        self._warned = True
                        warnings.warn(_STALE, stacklevel=2)
                    self._step = step = step + 1
                    self._finished, self._sought = step == end, False
                    yield batch
                    if (self._step, self._end) != (step, end) or self._order is not order:
                        break
        self._finished = True
        if self._advances and self._options.epochs == 1:  # so that a state saved between two loops has the next epoch
            self._next_pass()

    def _prefetcher(self, delivery: Delivery, end: int) -> Prefetcher:
        return (self._order.prefetcher or Prefetcher)(self._datasets, self._mix is not None, self._order, delivery, end)

    def _ranks(self) -> tuple[int, int]:
        given = None if self._rank is None or self._world_size is None else (self._rank, self._world_size)
        if "torch" not in sys.modules:
            return given or (0, 1)
        from shardkit.readers._ranks import torch_ranks

        return torch_ranks(given)

    def _slots(self, batch_size: int) -> Array:
        rank, ranks = self._ranks()
        size, rest = divmod(batch_size, ranks)
        if rest:
            option = "batch_multiple" if self._options.tokens_per_batch else "batch_size"
            raise UsageError(f"{ranks} ranks cannot share a batch of {batch_size}; make {option} a multiple of {ranks}")
        return np.arange(rank * size, (rank + 1) * size)

    def rows_at(self, step: int) -> Batch:
        """Which examples are in a step's global batch, such as one whose loss was bad. It reads no shard.

        Returns a dict with the arrays `row`, `view` and `valid`, and also `dataset` and the seeds if batches have them.

        Args:
            step: the batch's number, from 0.
        """
        last = MAX_STEP if self._advances or self._order.steps is None else self._order.steps - 1
        return self._prefetcher(Delivery(np.arange), 2**62).examples_at(whole_number("the step", step, 0, last))

    def state_dict(self) -> dict[str, Any]:
        """The loader's position and options, to save in a checkpoint: a few JSON values, the same on every rank."""
        from shardkit.readers._state import state_of

        return state_of(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a saved state, on any number of ranks. Raises a ShardkitError if the data or the order differs.

        If the dataset has a newer version by now, the run keeps its order, and `loader.dataset` numbers the rows as the
        state's version did. It serves corrections, and another row in the place of each one that has been removed.

        Args:
            state: what `state_dict` returned.
        """
        from shardkit.readers._state import load_state

        load_state(self, state)
