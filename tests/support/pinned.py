"""What tests/compatibility pins of a dataset and of a loader."""

import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
from xxhash import xxh3_64_hexdigest

import shardkit
from tests.support.datasets import take


def unpacked(name, folder):
    with tarfile.open(Path(__file__).parents[1] / "compatibility" / name) as archive:
        archive.extractall(folder, filter="data")
    return folder


def nearly(form):
    """A result of `pinned_form`, whose sums of floats need only be close."""
    return form | {key: pytest.approx(value, rel=1e-5) for key, value in form.items() if key.endswith(" sum")}


def pinned_form(batch, exact):
    """Each key's type, shape and digest. Computed floats may differ in the last bit, so they give a weighted sum."""
    found = {}
    for key, value in batch.items():
        value = dict(enumerate(value)) if isinstance(value, list) else value
        if isinstance(value, dict):
            found |= {f"{key}/{inner}": form for inner, form in pinned_form(value, exact).items()}
        elif exact or value.dtype.kind != "f":
            found[key] = f"{value.dtype} {list(value.shape)} {xxh3_64_hexdigest(value.tobytes())}"
        else:
            found[key] = f"{value.dtype} {list(value.shape)}"
            found[f"{key} sum"] = float(np.abs(value.ravel()) @ (1.0 + np.arange(value.size) % 251))
    return found


def _origin(described):
    """As the releases gave it, which had no row ids."""
    return {"id" if key == "input_id" else key: value for key, value in described.items() if key != "id"}


def _as_released(batch):
    """The padded rows of tts's attention masks were empty, and now see the first token."""
    for key, length in [("crossatt_mask", "y_len"), ("encoder_mask", "x_len")]:
        if key in batch:
            is_padding = np.arange(batch[key].shape[1]) >= batch[length][:, None]
            batch[key][is_padding, 0] ^= True
    return batch


def contents(ds):
    examples = list(ds.all_views())
    stored = {key: np.stack([example[key] for example in examples]) for key in examples[0]}
    described = json.dumps([_origin(ds.describe(row, view)) for row in range(len(ds)) for view in range(ds.views)])
    return {
        "id": ds.id,
        "stored": pinned_form(stored, exact=True),
        "finished": pinned_form(_as_released(ds.finish(stored)), exact=False) if ds.recipe else {},
        "described": xxh3_64_hexdigest(described.encode()),
    }


def loader_of(folder, case):
    datasets = [shardkit.open(folder / name) for name in case["datasets"]]
    weights = case.get("weights") and {int(step): weights for step, weights in case["weights"].items()}
    mixed = shardkit.mix(datasets, weights, **case.get("mix", {})) if len(datasets) > 1 else datasets[0]
    return shardkit.Loader(mixed, **case["options"])


def batches_of(loader):
    keys = ("dataset", "row", "view", "valid", "seed")
    return [{key: " ".join(map(str, b[key].astype(int))) for key in keys if key in b} for b in take(loader, 3)]


def contents_and_table(folder, name):
    """name: "PATH@VERSION/SPLIT"."""
    path, version, split = re.split("[@/]", name)
    ds = shardkit.open(folder / path, split=split, version=int(version))
    return contents(ds) | {"table": ds.table().to_pydict()}


def steps_of(loader):
    """The next three batches: their rows and seeds, and what `finish` makes of them."""
    steps = []
    for stored in take(loader, 3):
        order = {key: stored[key].tolist() for key in ("dataset", "row", "valid", "seed") if key in stored}
        steps.append({"order": order, "finished": pinned_form(loader.dataset.finish(stored), exact=False)})
    return steps
