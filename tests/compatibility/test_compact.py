"""Dense pixels, mel4, slim views and format 2. Never make compact.tar.xz again: fix the code instead.

The archive holds tiny datasets of made-up data. Beside each, an .npz file holds the finished batch of all its views.
"""

import numpy as np
import pytest
from xxhash import xxh3_128_hexdigest

import shardkit
from shardkit._encodings.dense_format import books
from tests.support.clips import every_view, redraw
from tests.support.pinned import unpacked


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return unpacked("compact.tar.xz", tmp_path_factory.mktemp("compact"))


def test_the_profiles_are_pinned():
    tables = np.concatenate([table for book in books() for table in book], axis=1)
    assert xxh3_128_hexdigest(tables.astype(np.uint8).tobytes()) == "148017c2f861cbf30f4b15a6c6c139d7"


@pytest.mark.parametrize("name", ["reserve", "vilt"])
def test_a_dataset_opens_whole_with_the_same_values(folder, tmp_path, name):
    assert shardkit.verify(folder / name, workers=0).problems == []
    ds, pinned = shardkit.open(folder / name), np.load(folder / f"{name}.npz")
    found = ds.finish(every_view(ds)[0])
    assert found.keys() == set(pinned)
    for key, values in found.items():
        np.testing.assert_allclose(values, pinned[key], rtol=0, atol=1e-4, err_msg=key, strict=True)
    assert redraw(folder / name, tmp_path / "new", 3).views == 3
