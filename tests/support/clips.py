"""Inputs for the audio recipes, and ways to compare what they give."""

import json
import wave

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import shardkit
from shardkit import builders
from shardkit.builders._registry import built_in

FRAMEWORKS = ("numpy", "jax", "torch")


def write_wav(path, samples, rate):
    """int16 samples, [n] or [n, channels]."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1 if samples.ndim == 1 else samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(-20000, 20000, count).astype(np.int16)


def write_records(path, records):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
        return path
    path.write_text("".join(json.dumps(record, default=lambda x: x.tolist()) + "\n" for record in records))
    return path


def word_tokenizer(path, words, marks=(), first=()):
    """A tokenizer of whole words, numbered from `first` on, which wraps a text in `marks`."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    vocabulary = {token: index for index, token in enumerate(dict.fromkeys([*first, "<unk>", *words, *marks]))}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens([*first, *marks])
    if marks:
        pairs = [(mark, vocabulary[mark]) for mark in marks]
        tokenizer.post_processor = processors.TemplateProcessing(f"{marks[0]} $A {marks[1]}", special_tokens=pairs)
    tokenizer.save(str(path))
    return str(path)


def build(recipe, inputs, out, views=3, **settings):
    """(dataset, summary) of a build that verifies."""
    inputs = list(map(str, inputs if isinstance(inputs, list) else [inputs]))
    summary = builders.build(inputs, out, recipe=recipe, settings=settings, views=views, workers=0, max_failed="100%")
    assert shardkit.verify(out).problems == []
    return shardkit.open(out), summary


def every_view(ds):
    """One stored batch of all rows and views, and each example's description."""
    pairs = [(row, view) for row in range(len(ds)) for view in range(ds.views)]
    examples = [ds.get(*pair) for pair in pairs]
    stored = {key: np.stack([example[key] for example in examples]) for key in examples[0]}
    return stored, [ds.describe(*pair) for pair in pairs]


def finish_in(framework, ds, stored, **options):
    """The finished batch as NumPy arrays."""
    if framework == "numpy":
        return ds.finish(stored, **options)
    if framework == "jax":
        import jax

        return jax.tree.map(np.asarray, jax.jit(ds.finish)(stored, **options))
    import torch

    batch = ds.finish({key: torch.from_numpy(value) for key, value in stored.items()}, **options)
    return torch.utils._pytree.tree_map(torch.Tensor.numpy, batch)


def assert_padded(got, want, fill=0, what=""):
    """`got` is `want`, padded at the end of each axis."""
    want = np.asarray(want)
    widths = [(0, have - need) for have, need in zip(got.shape, want.shape, strict=True)]
    np.testing.assert_array_equal(got, np.pad(want, widths, constant_values=fill) if widths else want, what)


def faults(path, stored, key, index, value):
    """The fields that the recipe's invariants blame once a stored value is changed."""
    changed = stored | {key: stored[key].copy()}
    changed[key][index] = value
    ds = shardkit.open(path)
    kind, assets = built_in(ds.recipe), {file.name: file.read_bytes() for file in (path / "assets").iterdir()}
    recipe = kind(kind.settings_type.from_values(ds.settings), assets)
    return {field for field, _, wrong in recipe.check(changed) if wrong.any()}


def redraw(path, out, views, **settings):
    """The dataset that `shardkit views` makes of another."""
    from click.testing import CliRunner

    from shardkit._cli import main

    changes = [part for key, value in settings.items() for part in ("--set", f"{key}={json.dumps(value)}")]
    result = CliRunner().invoke(
        main, ["views", str(path), "-o", str(out), "--views", str(views), "--workers", "0", *changes]
    )
    assert result.exit_code == 0, result.output
    assert shardkit.verify(out).problems == []
    return shardkit.open(out)


def finished(ds):
    """The first view of each row, finished. Keys that hold a dict are left out."""
    batches = map(ds.finish, shardkit.Loader(ds, batch_size=1, shuffle=False, epochs=1))
    return [{key: value[0] for key, value in batch.items() if not isinstance(value, dict)} for batch in batches]
