"""Loaders that the first release pickled, as a checkpoint may hold them, and the dataset that it wrote for them.

Never make format-1-pickles.json or format-1-pickled.tar.xz again.
The pickles are in protocol 0, which is text, with FOLDER and SERVER in place of where the dataset was.
"""

import json
import pickle
from pathlib import Path

import pytest

from tests.support.pinned import unpacked
from tests.support.web import serve

PINNED = json.loads(Path(__file__).with_name("format-1-pickles.json").read_text())


@pytest.mark.parametrize("kind", PINNED)
def test_a_pickled_loader_goes_on(tmp_path, kind):
    unpacked("format-1-pickled.tar.xz", tmp_path)
    with serve(tmp_path) as web:
        text = PINNED[kind]["pickle"].replace("FOLDER", str(tmp_path)).replace("SERVER", web.url)
        loader = pickle.loads(text.encode("latin-1"))
        again = pickle.loads(pickle.dumps(loader))
        assert next(iter(loader))["x"].tolist() == next(iter(again))["x"].tolist() == PINNED[kind]["next"]
