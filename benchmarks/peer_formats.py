"""The same rows in each loader's own format, uncompressed, and each loader set up as its documentation advises.

`write_*(case, folder)` stores a case. `read_*(case, folder, workers)` gives endless shuffled batches, as dicts. With no
workers a peer reads in the calling process, which costs it the least CPU; with workers it prefetches.
"""

import itertools
import os
import warnings
from dataclasses import dataclass
from functools import cache, partial
from math import prod

import numpy as np

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"

import grain
import litdata
import streaming
import torch
import webdataset
import zarr
from array_record.python.array_record_module import ArrayRecordWriter

import shardkit

warnings.filterwarnings("ignore", "The given (NumPy array|buffer) is not writable")


@dataclass(frozen=True)
class Case:
    name: str
    fields: tuple[tuple[str, str, tuple[int, ...]], ...]  # name, type, shape; the last is "tokens"
    shards: int
    shard_rows: int
    batch_size: int
    step_s: float  # how long the pretended training step takes, where waits are measured

    @property
    def rows(self):
        return self.shards * self.shard_rows

    @property
    def sizes(self):
        return [np.dtype(dtype).itemsize * prod(shape) for _, dtype, shape in self.fields]

    def data(self, number):
        """A row's bytes: noise, and its own number last."""
        start = number * 61 % 1_000_003
        return _noise()[start : start + sum(self.sizes) - 4] + number.to_bytes(4, "little")

    def row(self, number):
        return _parser(self)(self.data(number))

    def numbers(self, shard):
        return range(shard * self.shard_rows, (shard + 1) * self.shard_rows)


@cache
def _noise():
    return np.random.default_rng(0).bytes(4_000_000)


@cache
def _parser(case):
    starts = itertools.accumulate(case.sizes, initial=0)
    layout = [(name, shape, np.dtype(dtype), at) for (name, dtype, shape), at in zip(case.fields, starts, strict=False)]
    return lambda data: {name: np.ndarray(shape, dtype, data, at) for name, shape, dtype, at in layout}


def _endless(epoch):
    while True:
        yield from epoch


def data_loader(dataset, batch_size, workers, kind=torch.utils.data.DataLoader, **more):
    return _endless(kind(dataset, batch_size=batch_size, num_workers=workers, persistent_workers=workers > 0, **more))


def write_shardkit(case, folder):
    row_bytes = sum(case.sizes) + 8 * len(case.fields)  # with its checksums
    with shardkit.Writer(folder, shard_size=case.shard_rows * row_bytes) as writer:
        for number in range(case.rows):
            writer.add(case.row(number))


def read_shardkit(case, folder, workers):
    return iter(shardkit.Loader(shardkit.open(folder), batch_size=case.batch_size, check=True))


def _flat_tensors(case, number):
    # One-dimensional tensors are LitData's cheapest type: no header, and no copy.
    return {name: torch.from_numpy(value.ravel()) for name, value in case.row(number).items()}


def write_litdata(case, folder):
    writer = litdata.streaming.Cache(str(folder), chunk_size=case.shard_rows)
    for number in range(case.rows):
        writer[number] = _flat_tensors(case, number)
    writer.done()
    writer.merge()


def read_litdata(case, folder, workers):
    # Its default decodes 32 small rows for each one that a shuffle asks for, and costs several times as much.
    dataset = litdata.StreamingDataset(str(folder), shuffle=True, drop_last=True, batch_decode=0)
    return data_loader(dataset, case.batch_size, workers, litdata.StreamingDataLoader)


def write_grain(case, folder):
    write_array_records(case.data, case, folder)


def write_array_records(data, case, folder):
    for shard in range(case.shards):
        writer = ArrayRecordWriter(str(folder / f"{shard:05d}.array_record"), "group_size:1,uncompressed")
        for number in case.numbers(shard):
            writer.write(data(number))
        writer.close()


def read_grain(case, folder, workers):
    return read_array_records(_parser(case), case, folder, workers)


def read_array_records(parse, case, folder, workers):
    source = grain.sources.ArrayRecordDataSource(sorted(map(str, folder.glob("*.array_record"))))
    batches = grain.MapDataset.source(source).shuffle(seed=0).repeat().map(parse).batch(case.batch_size)
    return iter(batches.to_iter_dataset(grain.ReadOptions(num_threads=workers, prefetch_buffer_size=2 * workers)))


def write_mosaic(case, folder):
    columns = {name: f"ndarray:{dtype}:{','.join(map(str, shape))}" for name, dtype, shape in case.fields}
    limit = case.shard_rows * (sum(case.sizes) + 4) + 600  # an offset a row, and the shard's header
    with streaming.MDSWriter(out=str(folder), columns=columns, size_limit=limit) as writer:
        for number in range(case.rows):
            writer.write(case.row(number))


def read_mosaic(case, folder, workers):
    dataset = streaming.StreamingDataset(local=str(folder), shuffle=True, batch_size=case.batch_size)
    return data_loader(dataset, case.batch_size, workers)


def write_webdataset(case, folder):
    write_tars(case.data, case, folder)


def write_tars(data, case, folder):
    # One member a row, as each costs a tar header to parse.
    for shard in range(case.shards):
        with webdataset.TarWriter(str(folder / f"{shard:05d}.tar"), encoder=False) as writer:
            for number in case.numbers(shard):
                writer.write({"__key__": str(number), "bin": data(number)})


def read_webdataset(case, folder, workers):
    return read_tars(_parser(case), case, folder, workers)


def read_tars(parse, case, folder, workers):
    shards = webdataset.WebDataset(sorted(map(str, folder.glob("*.tar"))), shardshuffle=100, seed=0)
    # Its usual buffer of 1,000 rows would hold most of the large case before the clock starts.
    rows = shards.repeat().shuffle(min(1000, 4 * case.batch_size)).map(lambda sample: parse(sample["bin"]))
    return data_loader(rows.batched(case.batch_size), None, workers)


def write_zarr(case, folder):
    for (name, dtype, shape), size in zip(case.fields, case.sizes, strict=True):
        # Chunks of up to 64 kB, as smaller ones cost no less to read, and a file each: sharding makes `oindex` slower.
        fitting = (n for n in range(1, case.shard_rows + 1) if case.shard_rows % n == 0 and n * size <= 64_000)
        chunk_rows = max(fitting, default=1)
        array = zarr.create_array(
            folder / name,
            shape=(case.rows, *shape),
            dtype=dtype,
            chunks=(chunk_rows, *shape),
            compressors=None,
        )
        for numbers in map(case.numbers, range(case.shards)):
            array[numbers.start : numbers.stop] = np.stack([case.row(number)[name] for number in numbers])


class Batches(torch.utils.data.Dataset):
    """`take(row numbers)` for a DataLoader that is given whole batches of numbers."""

    def __init__(self, take):
        self.take = take

    def __getitem__(self, numbers):
        return self.take(sorted(numbers))

    def shuffled(self, case, workers):
        order = torch.utils.data.BatchSampler(torch.utils.data.RandomSampler(range(case.rows)), case.batch_size, True)
        return data_loader(self, None, workers, sampler=order)


def take_zarr(arrays, numbers):
    # For large rows, asking for each in turn is four times cheaper than `oindex`.
    return {
        name: np.stack([array[n] for n in numbers]) if array.chunks[0] == 1 else array.oindex[numbers]
        for name, array in arrays.items()
    }


def read_zarr(case, folder, workers):
    arrays = {name: zarr.open_array(folder / name, mode="r") for name, _, _ in case.fields}
    return Batches(partial(take_zarr, arrays)).shuffled(case, workers)


# A folder's name: the title, the package whose version it shows, and the two functions.
FORMATS = {
    "shardkit": ("shardkit, checksums on", None, write_shardkit, read_shardkit),
    "litdata": ("LitData", "litdata", write_litdata, read_litdata),
    "grain": ("Grain with ArrayRecord", "grain", write_grain, read_grain),
    "mosaic": ("MosaicML Streaming", "mosaicml-streaming", write_mosaic, read_mosaic),
    "webdataset": ("WebDataset", "webdataset", write_webdataset, read_webdataset),
    "zarr": ("zarr-python", "zarr", write_zarr, read_zarr),
}
