"""Evaluation by video: the same number of clips and crops of each, however many rows it has."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.damage import reporting_damage
from shardkit._format.fields import Array
from shardkit._format.origins import ORIGIN
from shardkit._format.seeds import fixed_seeds
from shardkit._format.stored_shard import stored_values
from shardkit.readers._dataset import Dataset
from shardkit.readers._gather import Batch
from shardkit.readers._loader import Loader
from shardkit.readers._options import whole_number
from shardkit.readers._order import Epochs, Order, Picks
from shardkit.readers._prefetch import Delivery

__all__ = ["VideoLoader"]

_MOST = 1024  # clips, or crops


class VideoLoader(Loader):
    """A `Loader` for evaluation with the recipe `video`. One pass gives `clips` x `crops` examples of each video.

    Batches also hold `video`, each example's place in `videos`, which `finish` passes on. A batch's videos stay for
    `clips` x `crops` steps, which `view` counts. Given this loader, the Trainer averages each video's examples.

    Args:
        dataset: what `shardkit.open` returns, or a selection of its rows.
        batch_size: the size of the global batch.
        clips: how many clips are spread evenly from the video's start to its end. One lies in the middle.
        crops: how many crops are spread evenly along the frame's longer side. One lies in the middle.
        rank, world_size, check, prefetch, threads: as for a `Loader`.

    videos: the first row of each video, in rising order. `dataset.describe` gives its source.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        *,
        clips: int = 1,
        crops: int = 1,
        rank: int | None = None,
        world_size: int | None = None,
        check: bool = True,
        prefetch: int = 2,
        threads: int = 1,
    ) -> None:
        if not isinstance(dataset, Dataset) or dataset._followed != "video":
            raise UsageError(f"a VideoLoader takes one dataset of the recipe video, not {dataset!r:.80}")
        self._clips, self._crops = whole_number("clips", clips, 1, _MOST), whole_number("crops", crops, 1, _MOST)
        self._rows = _rows_by_video(dataset)
        self.videos: Array = np.array([min(each.row for each in rows) for rows in self._rows])
        self._video_of_row = np.empty(len(dataset), np.int64)
        for number, rows in enumerate(self._rows):
            self._video_of_row[[each.row for each in rows]] = number
        reading: dict[str, Any] = {"check": check, "prefetch": prefetch, "threads": threads}
        super().__init__(
            dataset, batch_size, shuffle=False, epochs=1, augment=False, rank=rank, world_size=world_size, **reading
        )
        self._is_training = False  # so that every loop is the whole pass, on the split "train" too

    def _use(self, dataset: Any) -> None:
        super()._use(dataset)
        self._order = _VideoOrder(dataset, self._order, self._rows, self._clips, self._crops)

    def _iterate(self, delivery: Delivery) -> Iterator[Any]:
        video_of_row, crops = self._video_of_row, self._crops

        def stage(batch: Batch, size: int) -> Any:
            batch["video"] = video_of_row[batch["row"]]
            if crops > 1:
                batch["crop_position"] = (batch["view"] % crops / (crops - 1)).astype(np.float32)
            return delivery.stage(batch, size) if delivery.stage else batch

        return super()._iterate(delivery._replace(stage=stage))

    def state_dict(self) -> dict[str, Any]:
        """As for a `Loader`."""
        return super().state_dict() | {"clips": self._clips, "crops": self._crops}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """As for a `Loader`, but the dataset must have the state's version.

        Args:
            state: what `state_dict` returned.
        """
        ours = self.state_dict()
        for key in ("clips", "crops", "version"):
            if isinstance(state, Mapping) and not np.array_equal(state.get(key, ()), ours[key]):
                raise ShardkitError(f"the saved state has {key} {state.get(key)}, but this loader has {ours[key]}")
        super().load_state_dict({key: state[key] for key in state if key not in ("clips", "crops")})


class _Row(NamedTuple):
    start_s: float
    end_s: float
    row: int
    name: str  # of its video


def _rows_by_video(dataset: Dataset) -> list[list[_Row]]:
    """Each video's rows, in the order of time. Merged datasets may use a name twice, so overlaps are kept apart."""
    by_name = defaultdict[str, list[list[_Row]]](list)
    for row in sorted(_described(dataset)):
        if ended := [rows for rows in by_name[row.name] if rows[-1].end_s <= row.start_s]:
            max(ended, key=lambda rows: rows[-1].end_s).append(row)
        else:
            by_name[row.name].append([row])
    return sorted((rows for own in by_name.values() for rows in own), key=lambda rows: min(each.row for each in rows))


def _described(dataset: Dataset) -> Iterator[_Row]:
    own = dataset._open_shards
    for rows in map(dataset._listed_rows, range(len(dataset._shards))):
        shards, places = dataset._locate(rows)
        with dataset._reading(), own.hold(shards, basis=True):
            origins = stored_values(own.reader, own.reader.records("basis", shards, places), ORIGIN.name)
        with reporting_damage(f"the rows of {dataset._storage.where} do not say which videos they are from"):
            for row, origin in zip(rows.tolist(), (json.loads(text.tobytes()) for text in origins), strict=True):
                name = repr([origin["source"], origin.get("cut_s"), origin.get("label")])
                yield _Row(float(origin["start_s"]), float(origin["end_s"]), row, name)


class _VideoOrder(Order):
    """Orders the videos as `plain` would order rows, and gives each batch of them once for each clip and crop."""

    def __init__(self, dataset: Dataset, plain: Order, rows: Sequence[list[_Row]], clips: int, crops: int) -> None:
        super().__init__([Epochs(dataset, plain.options, (0, 0), len(rows))], plain.shapes, plain.options)
        self._settings, self._rows, self._clips, self._crops = dataset.settings, rows, clips, crops
        self.steps = self._batches[0] * clips * crops

    def pick(self, bucket: int, batches: Array, slots: Array) -> tuple[Picks, Array]:
        batches, views = np.divmod(batches, self._clips * self._crops)
        picks, valid = super().pick(bucket, batches, slots)
        picks.view[:] = np.repeat(views, len(slots))
        for at, (video, view) in enumerate(zip(picks.row.tolist(), picks.view.tolist(), strict=True)):
            picks.row[at], position = self._placed(self._rows[video], view // self._crops)
            picks.seed[at] = fixed_seeds(picks.row[at : at + 1], position)[0]
        return picks, valid

    def _placed(self, rows: list[_Row], clip: int) -> tuple[int, float]:
        """A clip's row, and its window's position there. One that would span two rows moves into that of its middle."""
        settings = self._settings
        if settings.get("sampling") == "segments":
            return rows[0].row, (clip + 0.5) / self._clips
        counts = [round((each.end_s - each.start_s) * settings["fps"]) for each in rows]
        span, share = settings["frames"] * settings["stride"], clip / (self._clips - 1) if self._clips > 1 else 0.5
        start, at = int(share * max(sum(counts) - span, 0) + 0.5), 0
        while at + 1 < len(rows) and start + span // 2 >= counts[at]:
            start, at = start - counts[at], at + 1
        last = max(counts[at] - span, 0)
        return rows[at].row, (min(max(start, 0), last) + 0.5) / (last + 1)
