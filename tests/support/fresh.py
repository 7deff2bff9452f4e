"""Inputs and builds for the recipes that draw afresh."""

import io
import json
import tarfile

import jax
import numpy as np
import torch
from PIL import Image

import shardkit
from shardkit.builders import build

WORDS = ["a", "the", "red", "green", "blue", "cat", "dog", "runs", "sits", "one", "two", "three"]


def vocabulary(folder):
    (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]))
    return folder / "vocab.txt"


def built(recipe, inputs, out, strict=True, **settings):
    """The dataset, with the build's summary."""
    summary = build(inputs, out, recipe=recipe, settings=settings, workers=0, strict=strict, max_failed="100%")
    ds = shardkit.open(out)
    ds.summary = summary
    return ds


def cloud(seed, height=48, width=64):
    small = Image.fromarray(np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8))
    return small.resize((width, height), Image.Resampling.BICUBIC)


def image_bytes(seed, kind="jpeg"):
    cloud(seed).save(data := io.BytesIO(), kind)
    return data.getvalue()


def write_tar(path, members):
    with tarfile.open(path, "w") as tar:
        for name, data in members.items():
            data = data if isinstance(data, bytes) else (data if isinstance(data, str) else json.dumps(data)).encode()
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))


def origins(ds):
    return sorted((ds.describe(row) for row in range(len(ds))), key=lambda o: (o["source"], o.get("start_s", 0)))


def first_batch(ds, size=None, **options):
    return next(iter(shardkit.Loader(ds, size or len(ds), shuffle=False, **options)))


def in_each_framework(function, arrays):
    """The results of NumPy, jitted JAX and torch, all as NumPy."""
    results = function(arrays), jax.jit(function)(arrays), function(jax.tree.map(torch.as_tensor, arrays))
    return [jax.tree.map(np.asarray, result) for result in results]
