"""Loaders that the first release pickled, as a checkpoint may hold them. Never make format-1-pickles.json again.

The pickles are in protocol 0, which is text, with FOLDER and SERVER in place of where the dataset was.
"""

import json
import pickle
from pathlib import Path

import pytest

import shardkit
from tests.support.web import serve

PINNED = json.loads(Path(__file__).with_name("format-1-pickles.json").read_text())


@pytest.mark.parametrize("kind", PINNED)
def test_a_pickled_loader_goes_on(tmp_path, kind):
    with shardkit.Writer(tmp_path / "data", 200) as writer:
        for x in range(40):
            writer.add({"x": x})
    with serve(tmp_path) as web:
        text = PINNED[kind]["pickle"].replace("FOLDER", str(tmp_path)).replace("SERVER", web.url)
        loader = pickle.loads(text.encode("latin-1"))
        again = pickle.loads(pickle.dumps(loader))
        assert next(iter(loader))["x"].tolist() == next(iter(again))["x"].tolist() == PINNED[kind]["next"]
