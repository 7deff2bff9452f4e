"""Measures what a loader costs, beside the floor: the bare copy of the same bytes from the same files."""

import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from shardkit._format.array_file import ArrayFile, gather_bytes
from shardkit._format.fields import Array
from shardkit._format.reading import Records
from shardkit._format.schema import OWN_ARRAY_BYTES, ArraySpec
from shardkit._format.seeds import window_starts
from shardkit._format.stored_shard import stored_values
from shardkit.readers._dataset import Dataset
from shardkit.readers._gather import Batch, example_bytes, runs_of
from shardkit.readers._loader import Loader

_BUFFERS = 4  # as many as a loader keeps


@dataclass(frozen=True)
class Measured:
    cpu_s: float  # an example, on all threads
    examples_a_second: float
    first_wait_s: float
    median_wait_s: float
    p99_wait_s: float


def report(
    dataset: Dataset, batch_size: int | None, steps: int, step_ms: float, threads: int, windowed: bool
) -> dict[str, Any]:
    size = example_bytes(dataset._layout)
    batch_size = batch_size or (16 if size >= 65536 else 256)
    order = {"batch_size": batch_size, "shuffle": "windowed" if windowed else True}
    passes = {
        name: asdict(measure_loader(dataset, steps, step_ms / 1e3, check=check, threads=threads, **order))
        for name, check in {"first pass": True, "again": True, "again, no checksums": False}.items()
    }
    copies = "://" not in dataset._storage.where and dataset._manifest.schema.compressor in ("auto", "none")
    copies = copies and not (dataset._contents.added or dataset._manifest.borrowed)
    floor = measure_floor(dataset, steps, **order) if copies else None
    return {"steps": steps, "batch_size": batch_size, "example_bytes": size, "passes": passes, "floor_cpu_s": floor}


def measure_loader(dataset: Dataset, steps: int, step_s: float = 0.0, **options: Any) -> Measured:
    """Time a new loader from its making to its last file's closing, sleeping `step_s` a batch in place of a model."""
    cpu, started, waits, examples = time.process_time(), time.perf_counter(), [], 0
    asked = started
    for batch in islice(Loader(dataset, **options), steps):
        waits.append(time.perf_counter() - asked)
        examples += len(batch["row"])
        if step_s:
            time.sleep(step_s)
        asked = time.perf_counter()
    cpu, wall = time.process_time() - cpu, time.perf_counter() - started
    median, p99 = np.percentile(waits[1:] or waits, [50, 99]).tolist()
    return Measured(cpu / examples, examples / wall, waits[0], median, p99)


class _Copies(NamedTuple):
    """What one step takes from one array."""

    spec: ArraySpec
    shards: Array
    offsets: Array
    sizes: Array


def measure_floor(dataset: Dataset, steps: int, **options: Any) -> float:
    """CPU seconds an example to map the files and copy out what that loader would read, and nothing else: the order
    and the offsets are worked out and the buffers are ready beforehand, and there are no checksums, threads or
    padding. Only for local, raw datasets."""
    loader = Loader(dataset, **options)
    picks = [loader.rows_at(step) for step in range(steps)]
    plan = [list(_copies(dataset, pick)) for pick in picks]
    dataset._open_shards.close()
    size = max(sum(int(copies.sizes.sum()) for copies in step) for step in plan)
    folders = [f"{dataset._storage.where}/shards/{name}" for name in dataset._manifest.shards["name"]]

    # Touched beforehand. Otherwise the allocator's history would decide whether the floor pays for fresh pages.
    buffers = [np.ones(size, np.uint8) for _ in range(_BUFFERS)]
    started = time.process_time()
    maps: dict[str, tuple[Array, dict[int, Array]]] = {}
    for number, step in enumerate(plan):
        out, at = buffers[number % _BUFFERS], 0
        for spec, shards, offsets, sizes in step:
            addresses, files = maps.get(spec.name) or maps.setdefault(spec.name, (np.zeros(len(folders), int), {}))
            for shard in shards[addresses[shards] == 0].tolist():
                if shard not in files:
                    file = ArrayFile(f"{folders[shard]}/{spec.file}", spec, {})
                    addresses[shard], files[shard] = file.address, np.asarray(file.span(0, file.size))
            if spec.name.endswith("-records") and spec.item_bytes <= OWN_ARRAY_BYTES and addresses[shards].all():
                gather_bytes(addresses[shards] + offsets, spec.item_bytes)
                continue
            for shard, offset, count in zip(shards.tolist(), offsets.tolist(), sizes.tolist(), strict=True):
                out[at : at + count] = files[shard][offset : offset + count]
                at += count
    del maps, files, file
    return (time.process_time() - started) / sum(len(pick["row"]) for pick in picks)


def _copies(dataset: Dataset, picks: Batch) -> Iterator[_Copies]:
    schema, reader = dataset._manifest.schema, dataset._open_shards.reader
    (shards, rows), views = dataset._locate(picks["row"]), picks["view"]
    records: dict[str, Records] = {}
    for per, level in schema.levels.items():
        if per == "basis":
            continue
        indices = rows * schema.views + views if per == "view" else rows
        records[per] = reader.records(per, shards, indices)
        for spec, column in [(level.records, None), *((c.array, c) for c in level.columns.values() if not c.sums)]:
            if spec and column:
                yield _Copies(spec, shards, *records[per].extents(column)[1:])
            elif spec:
                yield _Copies(spec, shards, indices * spec.item_bytes, np.full(len(indices), spec.item_bytes))
    for window in schema.windows:
        column = schema.levels["row"].columns[window.source]
        assert column.array
        first, length = records["row"].numbers(column)[:, 1:3].astype(int).T
        item = column.array.item_bytes
        if window.start == schema.seed:
            starts = window_starts(window, picks[window.start], length)
        else:
            starts = np.array(stored_values(reader, records["view"], window.start))
        run = window.length if window.stride == 1 else 1
        for start in runs_of(window, starts).reshape(len(rows), -1).astype(int).T:
            yield _Copies(column.array, shards, (first + start) * item, np.clip(length - start, 0, run) * item)
