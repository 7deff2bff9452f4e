"""The same `reserve` examples in each tool's best form, for benchmarks/peers.py.

A peer that stores bytes gets frames that are already cut to size, as JPEG 90, mels as JPEG 95, and the ten slim views.
Its host decodes them to 8-bit arrays and picks a view. zarr-python stores arrays, so it gets those under Zstd.
"""

import io
import pickle
from functools import cache, partial

import numpy as np
from PIL import Image

import shardkit
from benchmarks.peer_formats import (
    Batches,
    data_loader,
    litdata,
    read_array_records,
    read_shardkit,
    read_tars,
    streaming,
    take_zarr,
    write_array_records,
    write_tars,
    zarr,
)
from benchmarks.read import enlarged
from shardkit import ops

SIZE, PATCH = (192, 320), 16


def _jpeg(pixels, quality):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=quality)
    return stream.getvalue()


def _decoded(files):
    return np.stack([Image.open(io.BytesIO(data)) for data in files])


class Examples:
    """From `built/exact`, `built/block` and `built/compact`, which are builds of the same videos."""

    def __init__(self, built):
        self.built, self.exact, self._compact = built, shardkit.open(built / "exact"), shardkit.open(built / "compact")
        self._blob = cache(self._made_blob)

    def arrays(self, number):
        row = number % len(self.exact)
        stored, views = self.exact[row], [self._compact.get(row, view) for view in range(self._compact.views)]
        small = [b"".join(v.tobytes() for key, v in view.items() if key not in ("images", "mel")) for view in views]
        frames = ops.from_patches(stored["images"], PATCH, SIZE)
        return {"images": frames, "mel": stored["mel"], "views": np.array([*map(bytearray, small)], np.uint8)}

    def _made_blob(self, row):
        arrays = self.arrays(row)
        frames, mels = [_jpeg(x, 90) for x in arrays["images"]], [_jpeg(x, 95) for x in arrays["mel"]]
        return pickle.dumps((frames, mels, arrays["views"]))

    def blob(self, number):
        return self._blob(number % len(self.exact))

    def psnr(self, form):
        """The median over the frames of the first rows, in dB."""
        errors = []
        for row in range(min(len(self.exact), 8)):
            exact = self.arrays(row)["images"]
            if form == "jpeg":
                found = decode(self.blob(row))["images"]
            else:
                ds = shardkit.open(self.built / form)
                found = 255 * ops.from_patches(ds.finish(ds[row])["images"].reshape(len(exact), -1, 768), PATCH, SIZE)
            errors += np.square(found - exact.astype(float)).mean((1, 2, 3)).tolist()
        return "exact" if max(errors) < 1e-6 else f"{10 * np.log10(255**2 / np.median(errors)):.1f}"


def decode(blob):
    frames, mels, views = pickle.loads(blob)
    return {"images": _decoded(frames), "mel": _decoded(mels), "view": views[np.random.randint(len(views))]}


def write_shardkit(form, examples, case, folder):
    folder.rmdir()
    enlarged(examples.built / form, folder, case.rows, "none")


def write_litdata(examples, case, folder):
    writer = litdata.streaming.Cache(str(folder), chunk_size=case.shard_rows)
    for number in range(case.rows):
        writer[number] = examples.blob(number)
    writer.done()
    writer.merge()


def read_litdata(case, folder, workers):
    dataset = litdata.StreamingDataset(str(folder), shuffle=True, drop_last=True, batch_decode=0, transform=decode)
    return data_loader(dataset, case.batch_size, workers, litdata.StreamingDataLoader)


def write_mosaic(examples, case, folder):
    with streaming.MDSWriter(out=str(folder), columns={"blob": "bytes"}) as writer:
        for number in range(case.rows):
            writer.write({"blob": examples.blob(number)})


class _DecodingDataset(streaming.StreamingDataset):
    def get_item(self, sample_id, retry=7):
        return decode(super().get_item(sample_id, retry)["blob"])


def read_mosaic(case, folder, workers):
    dataset = _DecodingDataset(local=str(folder), shuffle=True, batch_size=case.batch_size)
    return data_loader(dataset, case.batch_size, workers)


def write_zarr(examples, case, folder):
    for name, first in examples.arrays(0).items():
        zarr.create_array(folder / name, shape=(case.rows, *first.shape), dtype="uint8", chunks=(1, *first.shape))
    arrays = {name: zarr.open_array(folder / name) for name in examples.arrays(0)}
    for number in range(case.rows):
        for name, value in examples.arrays(number).items():
            arrays[name][number] = value


def read_zarr(case, folder, workers):
    arrays = {name: zarr.open_array(folder / name, mode="r") for name in ("images", "mel", "views")}
    return Batches(partial(take_zarr, arrays)).shuffled(case, workers)


def forms(examples):
    """By a folder's name: the title, the form of the pictures, and the two functions."""

    def ours(form):
        return form, partial(write_shardkit, form, examples), read_shardkit

    return {
        "compact": ("shardkit --compact", *ours("compact")),
        "block": ("shardkit", *ours("block")),
        "litdata": ("LitData, JPEG", "jpeg", partial(write_litdata, examples), read_litdata),
        "grain": (
            "Grain, JPEG",
            "jpeg",
            partial(write_array_records, examples.blob),
            partial(read_array_records, decode),
        ),
        "mosaic": ("MosaicML Streaming, JPEG", "jpeg", partial(write_mosaic, examples), read_mosaic),
        "webdataset": ("WebDataset, JPEG", "jpeg", partial(write_tars, examples.blob), partial(read_tars, decode)),
        "zarr": ("zarr-python, Zstd", "exact", partial(write_zarr, examples), read_zarr),
    }
