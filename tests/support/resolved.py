"""Small builds of pictures and sounds, read back by split."""

import random
from pathlib import PurePosixPath

import numpy as np

import shardkit
from shardkit.builders import build
from tests.support.clips import word_tokenizer
from tests.support.inputs import write
from tests.support.layouts import RATE, picture, sound

_SMALL = {"stored_size": [16, 16], "size": [16], "pixels": "exact"}
_SETTINGS = {
    "image": _SMALL,
    "video": _SMALL | {"fps": 2, "frames": 2},
    "vit": {"image_height": 16, "image_width": 16, "pixels": "exact"},
    "clap": {"sample_rate": RATE, "clip_samples": RATE},
    "tts": {"min_dur": 0.1},
}
_MARKS = ["[PAD]", "[CLS]", "[SEP]", "[MASK]"]


def media(folder, names, same=lambda name: name):
    """Pictures and sounds, which are equal just if `same` gives the same for their names."""
    return write(folder, {name: content(same(name), name) for name in names})


def content(seed, name=".jpg"):
    return sound(random.Random(seed), 0.5) if name.endswith(".wav") else picture(random.Random(seed))


def made(inputs, out, recipe="image", settings=None, **options):
    """Returns the summary."""
    words = [*"abcdefghijklmnopqrstuvwxyz", "cat", "dog"]
    tokenizer = {"tokenizer": word_tokenizer(out.parent / f".{out.name}.json", words, first=_MARKS)}
    chosen = ({} if recipe == "vit" else tokenizer) | _SETTINGS.get(recipe, {}) | (settings or {})
    return build(inputs, out, recipe=recipe, settings=chosen, views=1, workers=0, **options)


def splits_of(out):
    found = []
    for split in ("train", "validation", "test"):
        try:
            found.append(shardkit.open(out, split))
        except shardkit.ShardkitError as error:
            assert "has no split" in str(error)
    return found


def rows(out):
    """(split, description, stored values) of every row."""
    return [
        (ds.split, ds.describe(row), {key: np.asarray(value).tolist() for key, value in ds[row].items()})
        for ds in splits_of(out)
        for row in range(len(ds))
    ]


def by_stem(out, key="split"):
    """Each file's split, or else one of its stored values or a key of its description."""
    return {
        PurePosixPath(about["source"]).stem: ({"split": split} | about | stored).get(key)
        for split, about, stored in rows(out)
    }
