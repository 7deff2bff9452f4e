"""Helpers for the tests of the reserve recipe."""

import functools
import io
import json
import struct
import subprocess
import sys

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from PIL import Image

import shardkit
from shardkit._format.conforming import conform
from shardkit.builders import Row, build, stable_hash
from shardkit.builders._recipes.reserve import Reserve
from shardkit.builders._recipes.reserve.settings import ReserveSettings
from shardkit.builders._recipes.reserve.vocabulary import SPECIALS, vocabulary_assets
from shardkit.builders.text import Tokenizer, make_tokenizer

SMALL_FRAMES = {"output_grid": [2, 3]}


def built(inputs, out, settings=None, **options):
    summary = build(
        [str(path) for path in inputs],
        out,
        settings=settings,
        **{"workers": 0, "views": 2, "max_failed": "100%", **options},
    )
    return summary, shardkit.open(out)


def stack(examples, keys=None):
    examples = list(examples)
    return {key: np.stack([example[key] for example in examples]) for key in keys or examples[0]}


def run_checker(shared, dataset, path, *reference):
    """The outside checker's verdict on every view of every row."""
    keys = [key for key in dataset[0] if key not in ("images", "mel")]
    examples = dataset.all_views()
    np.savez(path, **stack(({k: x[k].astype(np.int32) for k in keys} for x in examples), keys))
    command = [sys.executable, shared / "tools/check_reserve.py", path, *reference]
    return subprocess.run(command, capture_output=True, text=True, timeout=600).stdout.strip()


def unpatch(patches, grid, patch=16):
    return patches.reshape(*grid, patch, patch, 3).swapaxes(1, 2).reshape(grid[0] * patch, grid[1] * patch, 3)


@functools.cache
def tokenizer_json():
    return make_tokenizer(
        None,
        ["title: description: tags: one two three four, five six seven."] * 3,
        special_tokens=SPECIALS,
        vocab_size=400,
    ).data


@functools.cache
def _assets():
    return vocabulary_assets(Tokenizer(tokenizer_json()))


def recipe(pool=(), **settings):
    assets = {**_assets(), "random_text.bin": np.array(pool, np.uint16).tobytes()}
    return Reserve(ReserveSettings.from_values({"text": ["pool.txt"] if len(pool) else [], **settings}), assets)


def spoken_row(recipe, counts, rng, speeds=1):
    """A row of blank media with this many tokens in each segment, at random times."""
    fields = {field.name: field for field in recipe.fields() if field.per != "view"}
    counts = np.broadcast_to(counts, recipe.settings.num_segments)
    values = {name: np.ones(field.item_shape, field.dtype) for name, field in fields.items() if not field.ragged}
    values |= {
        "speed": values["speed"] * speeds,
        "duration_s": values["duration_s"] * 5 * speeds,
        "token_counts": counts,
        "tokens": 10 + np.arange(counts.sum()) % 250,
        "token_s": np.concatenate([np.sort(rng.uniform(0, 5, count)) for count in counts]),
        "header": [1, 50, 51, 52, 2],
        "own_text": [],
    }
    return Row({name: conform(fields[name], value) for name, value in values.items()})


def drawn(recipe, row, count):
    """A stored batch of one row's views, in the declared types."""
    fields = {field.name: field for field in recipe.fields()}
    by_field = recipe.views([row], np.array([[stable_hash("job", seed, "view") for seed in range(count)]], np.uint64))
    views = ({name: values[0][view] for name, values in by_field.items()} for view in range(count))
    small = {name: row.values[name] for name in ("mel_scale", "speed", "video_src_index")}
    return stack({**small, **{name: conform(fields[name], value) for name, value in view.items()}} for view in views)


def faults(recipe, stored):
    return {(field, fault): rows.nonzero()[0].tolist() for field, fault, rows in recipe.check(stored) if rows.any()}


@functools.cache
def _example_class(packed):
    """tf.train.Example, as protobuf's own library writes it."""
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto2")
    kinds = descriptor_pb2.FieldDescriptorProto

    def message(name, *fields):
        described = file.message_type.add(name=name)
        for number, (field, kind, repeated) in enumerate(fields, 1):
            added = described.field.add(name=field, number=number, label=3 if repeated else 1)
            if isinstance(kind, str):
                added.type, added.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = kind
                if packed and kind in (kinds.TYPE_FLOAT, kinds.TYPE_INT64):
                    added.options.packed = True

    message("Bytes", ("value", kinds.TYPE_BYTES, True))
    message("Floats", ("value", kinds.TYPE_FLOAT, True))
    message("Ints", ("value", kinds.TYPE_INT64, True))
    message("Feature", ("S", "Bytes", False), ("f", "Floats", False), ("i", "Ints", False))
    message("Entry", ("key", kinds.TYPE_STRING, False), ("value", "Feature", False))
    message("Features", ("feature", "Entry", True))
    message("Example", ("features", "Features", False))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def serialize(features, packed=True):
    example = _example_class(packed)()
    for key, values in features.items():
        feature = example.features.feature.add(key=key).value
        values = values if isinstance(values, list) else [values]
        kind = "i" if not values else {bytes: "S", float: "f", int: "i"}[type(values[0])]
        getattr(feature, kind).value.extend(values)
    return example.SerializeToString()


def frame(record):
    def crc(data):
        value = google_crc32c.value(data)
        return struct.pack("<I", (((value >> 15) | (value << 17)) + 0xA282EAD8) % 2**32)

    size = struct.pack("<Q", len(record))
    return size + crc(size) + record + crc(record)


def _jpeg(pixels):
    stream = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(stream, "JPEG", quality=95)
    return stream.getvalue()


def record_features(videos, level=100, index_key="video_src_idx"):
    """A record in the original's schema, with a segment for each of these video ids."""
    picture, mel = _jpeg(np.full((36, 64, 3), level)), _jpeg(np.tile(np.arange(64)[:, None] * 4, 188))
    features = {}
    for i, video in enumerate(videos):
        segment = {
            "image/encoded": picture,
            "spectrogram/encoded": mel,
            "spectrogram/magic_number": 50.0,
            "youtube_id": video.encode(),
            index_key: 3 + list(dict.fromkeys(videos)).index(video),
            "title": [70, 71] if i == 0 else [],
            "meta": json.dumps({"view_count": 7}).encode() if i == 0 else b"",
            "playback_speed": 2,
            "start_time": 10.0 * i,
            "end_time": 10.0 * i + 10,
            "tok_ids": [80, 81, 82],
            "tok_start_times": [0.5, 0.5, 4.0],
            "tok_end_times": [1.0, 1.0, 4.5],
            "random_text": [90 + i] * 1536 if i < 2 else [],
        }
        features |= {f"c{i:02d}/{key}": value for key, value in segment.items()}
    return features


def write_records(path, records):
    path.write_bytes(b"".join(frame(serialize(features)) for features in records))
    return path
