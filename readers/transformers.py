"""Hugging Face's Trainer, fed by a shardkit Loader. docs/trainer.md shows it in use."""

import copy
import json
import warnings
from collections.abc import Callable
from itertools import chain, islice
from pathlib import Path
from typing import Any

from shardkit._errors import ShardkitError, UsageError
from shardkit._extras import require
from shardkit._format.provenance import built_in_recipe
from shardkit.readers._buckets import DEFAULT_BUCKETS
from shardkit.readers._dataset import Dataset
from shardkit.readers._feed import Feed
from shardkit.readers._loader import Loader
from shardkit.readers._mixing import Mix
from shardkit.readers._trainer.feeds import EvalFeed, TrainFeed
from shardkit.readers._trainer.inputs import FinishOptions, ModelInputs
from shardkit.readers._trainer.videos import Views, averaged
from shardkit.readers.video import VideoLoader

__all__ = ["Seq2SeqTrainer", "Trainer"]

transformers: Any = require("transformers", "transformers")

_STATE_FILE = "shardkit_loader.json"


def _is_ours(data: object) -> bool:
    return isinstance(data, Dataset | Mix | Loader | Feed)


def _all_datasets(data: Any, test: Callable[[Dataset], object]) -> bool:
    """False for a Loader, whose options are the user's own."""
    return all(isinstance(d, Dataset) and test(d) for d in (data.datasets if isinstance(data, Mix) else [data]))


def _buckets_for(data: Any) -> int | None:
    """Utterances get buckets. Padded to the longest, they would cost more, and mislead a model that has no mask."""
    return DEFAULT_BUCKETS if _all_datasets(data, lambda d: d._followed == "audio" and "tokens" in d._layout) else None


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """A `transformers.Trainer` whose datasets may also be shardkit datasets, mixes or Loaders.

    Batches are read on the Loader's threads and finished on the device. Checkpoints hold the Loader's state, so a run
    resumes exactly, on any number of ranks. To add this to another subclass of the Trainer, name it as the first base.

    Args:
        finish_options: passed to `finish`, such as {"dtype": "bfloat16"}. For a mix per batch, it may be a list with
            a dict for each dataset.
        compile_finish: run `finish` under `torch.compile`. By default, it does on a GPU, or with `args.torch_compile`.
    """

    gather_function: Any

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        data_collator: Any = None,
        train_dataset: Any = None,
        *others: Any,
        finish_options: FinishOptions | None = None,
        compile_finish: bool | None = None,
        **named: Any,
    ) -> None:
        ours = _is_ours(train_dataset)
        # It would demand `max_steps` for whatever has no length, as a mix and an endless Loader do not.
        super().__init__(model, args, data_collator, None if ours else train_dataset, *others, **named)
        if ours:
            self.train_dataset = train_dataset
        self._finish_options = finish_options or {}
        self._compile_finish = (self.args.torch_compile or None) if compile_finish is None else compile_finish
        self._has_own_collator = data_collator is not None
        self._resumed_from: Path | None = None
        self._train_feed: TrainFeed | None = None

    def train(self, resume_from_checkpoint: Any = None, *others: Any, **named: Any) -> Any:
        """As in transformers. Resuming from a checkpoint also restores the Loader's state."""
        checkpoint = resume_from_checkpoint
        if checkpoint is True:
            checkpoint = transformers.trainer_utils.get_last_checkpoint(self.args.output_dir)
        self._resumed_from = Path(checkpoint) if checkpoint else None
        try:
            return super().train(checkpoint or resume_from_checkpoint, *others, **named)
        finally:
            if self._train_feed is not None:
                self._train_feed.close()
            self._resumed_from = self._train_feed = None

    def get_train_dataloader(self) -> Any:
        """For shardkit's data, what stands in for a DataLoader: one epoch of finished batches at each loop."""
        if not _is_ours(self.train_dataset):
            return super().get_train_dataloader()
        loader, done = self._train_loader(), 0
        if self._resumed_from:
            done = transformers.TrainerState.load_from_json(self._resumed_from / "trainer_state.json").global_step
            if not self.args.ignore_data_skip:
                _load_state(loader, self._resumed_from / _STATE_FILE)
        first = loader.step

        def next_step() -> int:
            return first + max(0, int(self.state.global_step) - done)

        parts = self.args.gradient_accumulation_steps
        self._train_feed = TrainFeed(loader, self.args.device, self._model_inputs(loader), parts, next_step)
        can_skip = self.args.device.type != "xla" or hasattr(transformers.Trainer, "get_resumed_dataloader")
        if not (can_skip or self.args.ignore_data_skip) and done * parts % len(self._train_feed):
            raise UsageError(
                f"under torch_xla, transformers {transformers.__version__} cannot resume shardkit's data within an "
                "epoch. Upgrade it to 5.27 or later, or resume from a checkpoint at the end of an epoch"
            )
        return self._train_feed

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """For shardkit's data, the rest of the epoch. The Loader is at its step already, so nothing is skipped."""
        if not isinstance(dataloader, TrainFeed):
            return super().get_resumed_dataloader(dataloader, num_batches)
        return islice(dataloader, len(dataloader) - num_batches)

    def _train_loader(self) -> Loader:
        if not self.args.auto_find_batch_size:  # transformers 4 takes the checkpoint's, whatever the number of ranks
            self._train_batch_size = self.args.train_batch_size
        args = self.args
        parts = args.world_size * args.gradient_accumulation_steps
        size = self._train_batch_size * parts
        seed = args.seed if args.data_seed is None else args.data_seed
        loader = self._loader(self.train_dataset, size, seed=seed, buckets=_buckets_for(self.train_dataset))
        if loader._options.epochs:
            raise UsageError("make the training Loader without `epochs`; num_train_epochs or max_steps ends the run")
        if loader._options.batch_size not in (None, size):
            raise UsageError(
                f"the training Loader's batch_size is {loader._options.batch_size}, but an optimizer step takes {size} "
                f"rows: {self._train_batch_size} a process x {args.world_size} processes x "
                f"{args.gradient_accumulation_steps} accumulation steps. Make the two equal"
            )
        if any(shape.batch_size % parts for shape in loader.shapes):
            option = "batch_size" if loader._options.batch_sizes else "batch_multiple"
            raise UsageError(
                f"each batch is cut into {parts} parts, for the processes and the accumulation steps; give the "
                f"training Loader a {option} that is a multiple of {parts}"
            )
        return loader

    def save_model(self, output_dir: Any = None, *others: Any, **named: Any) -> Any:
        """As in transformers. During training, the folder also gets the Loader's state."""
        # Written first, so that whatever sees a whole checkpoint, such as an upload, finds this file in it.
        if self._train_feed is not None and output_dir is not None and self.args.should_save:
            loader = self._train_feed.loader
            loader.seek(self._train_feed.next_step())
            Path(output_dir).mkdir(parents=True, exist_ok=True)
            Path(output_dir, _STATE_FILE).write_text(json.dumps(loader.state_dict()))
        return super().save_model(output_dir, *others, **named)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """For shardkit's data, every row once and without augmentation. A labelled video counts once, however long."""
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(data, str):
            data = self.eval_dataset[data]
        if not _is_ours(data):
            return super().get_eval_dataloader(eval_dataset)
        if isinstance(data, Dataset) and built_in_recipe(data._manifest) == "video" and "label" in data._layout:
            rank, ranks = self.args.process_index, self.args.world_size
            data = VideoLoader(data, self.args.eval_batch_size * ranks, rank=rank, world_size=ranks)
        loader = self._eval_loader(data, _buckets_for(data))
        return EvalFeed(loader, self.args.device, self._model_inputs(loader))

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """For shardkit's data, every row once and in order."""
        if not _is_ours(test_dataset):
            return super().get_test_dataloader(test_dataset)
        loader = self._eval_loader(test_dataset)
        order = loader._options
        is_bucketed = order.buckets or order.tokens_per_batch or order.aspect_buckets or order.pack
        if order.shuffle or is_bucketed or order.fraction < 1 or loader._mix:
            raise UsageError(
                "predict returns one result for each row, in the order of the rows. Pass one dataset, or a Loader of "
                "one with shuffle=False and with no buckets, pack or fraction"
            )
        return EvalFeed(loader, self.args.device, self._model_inputs(loader))

    def _eval_loader(self, data: Any, buckets: int | None = None) -> Loader:
        is_known = _all_datasets(data, lambda d: d._manifest.schema.seed or d._followed)
        size = self.args.eval_batch_size * self.args.world_size
        loader = self._loader(data, size, shuffle=False, epochs=1, augment=False if is_known else None, buckets=buckets)
        if loader._options.epochs != 1:
            raise UsageError("make a Loader for evaluation with epochs=1, or pass the dataset itself")
        return loader

    def evaluation_loop(self, dataloader: Any, *others: Any, **named: Any) -> Any:
        """As in transformers, without the repeats that fill a Loader's last batch."""
        if not isinstance(dataloader, EvalFeed):
            return super().evaluation_loop(dataloader, *others, **named)
        before = self.gather_function, self.args.average_tokens_across_devices
        # Each rank's loss is weighed by its real rows, so it must be the mean over that rank's rows alone.
        self.gather_function, self.args.average_tokens_across_devices = dataloader.gather, False
        self.accelerator.gradient_state._add_dataloader(dataloader)  # batch_eval_metrics asks it for the last batch
        try:
            return super().evaluation_loop(dataloader, *others, **named)
        finally:
            self.accelerator.gradient_state._remove_dataloader(dataloader)
            self.gather_function, self.args.average_tokens_across_devices = before

    def prediction_step(self, model: Any, inputs: Any, *others: Any, **named: Any) -> Any:
        """As in transformers. With a `VideoLoader`, it gives the mean over each video's clips and crops."""
        step = super().prediction_step
        if not isinstance(inputs, Views):
            return step(model, inputs, *others, **named)
        return averaged([step(model, each, *others, **named) for each in chain([dict(inputs)], inputs.others)])

    def _loader(self, data: Any, batch_size: int, **options: Any) -> Loader:
        """A new Loader with these options, or a copy of the one that was given, which stays at its step."""
        parallelism = getattr(self.accelerator, "parallelism_config", None)
        if (self.get_tp_size() or 1) > 1 or getattr(parallelism, "non_data_parallel_size", 1) > 1:
            raise UsageError(
                "shardkit's Trainer gives each process its own rows, but tensor, context and sequence parallelism "
                "need the same rows on several. Use DDP or FSDP"
            )
        rank, ranks = self.args.process_index, self.args.world_size
        if not isinstance(data, Loader | Feed):
            return Loader(data, batch_size, rank=rank, world_size=ranks, **options)
        loader = copy.copy(data if isinstance(data, Loader) else data._loader)
        if (found := loader._ranks()) != (rank, ranks):
            raise UsageError(
                f"the Loader is rank {found[0]} of {found[1]}, but the Trainer is process {rank} of {ranks}; make it "
                f"with rank={rank} and world_size={ranks}"
            )
        return loader

    def _model_inputs(self, loader: Loader) -> ModelInputs:
        if self._has_own_collator:
            warnings.warn("data_collator is not used for shardkit's datasets: finish makes their batches", stacklevel=2)
        return ModelInputs(loader, self._finish_options, self._compile_finish, self)


class Seq2SeqTrainer(Trainer, transformers.Seq2SeqTrainer):  # type: ignore[misc]
    """The same for `transformers.Seq2SeqTrainer`, which can evaluate with `generate`."""


def _load_state(loader: Loader, path: Path) -> None:
    try:
        state = json.loads(path.read_text())
    except (OSError, ValueError) as error:
        raise ShardkitError(
            f"cannot resume: the Loader's state {path} cannot be read ({error}). To keep the weights and read the "
            "data from its start, set ignore_data_skip=True"
        ) from None
    try:
        loader.load_state_dict(state)
    except ShardkitError as error:
        raise ShardkitError(
            f"cannot resume from {path.parent}: {error}. In the Trainer, batch_size is the rows of one optimizer step "
            "on all processes, and ignore_data_skip=True loads no state"
        ) from None
