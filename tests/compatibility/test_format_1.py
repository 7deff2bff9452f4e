"""Format 1 and order 1, as released. Never make format-1.tar.xz or format-1.json again: fix the code instead.

The archive holds tiny datasets of made-up data: every kind of field under each compressor, and every built-in recipe,
which between them use every encoding. The JSON file holds what they read as, and loader states with their batches.
"""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

import shardkit
from shardkit._cli import main
from shardkit.builders import build
from tests.support.datasets import assert_every_kind
from tests.support.pinned import batches_of, contents, loader_of, nearly, unpacked

pytestmark = pytest.mark.filterwarnings("ignore:the epochs outnumber")
HERE = Path(__file__).parent
PINNED = json.loads((HERE / "format-1.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return unpacked("format-1.tar.xz", tmp_path_factory.mktemp("format-1"))


@pytest.mark.parametrize("name", PINNED["datasets"])
def test_a_dataset_opens_whole_with_the_same_values(folder, name):
    assert shardkit.verify(folder / name, workers=0).problems == []
    found, pinned = contents(shardkit.open(folder / name)), PINNED["datasets"][name]
    assert found == pinned | {"finished": nearly(pinned["finished"])}


@pytest.mark.parametrize("compressor", ["none", "lz4", "zstd"])
def test_every_kind_of_field_holds_what_was_written(folder, compressor):
    examples = shardkit.open(folder / f"every-kind-{compressor}").all_views()
    assert len(examples) == 8
    for index, example in enumerate(examples):
        assert_every_kind(example, index % 2)


@pytest.mark.parametrize("name", PINNED["states"])
def test_a_state_goes_on_with_the_same_batches(folder, name):
    case = PINNED["states"][name]
    loader = loader_of(folder, case)
    loader.load_state_dict(case["state"])
    assert batches_of(loader) == case["batches"]


@pytest.mark.parametrize("name", ["reserve", "clap", "tts", "interleave", "t5", "vilt"])
def test_new_views_can_still_be_drawn(folder, tmp_path, name):
    arguments = ["views", str(folder / name), "-o", str(tmp_path / "new"), "--views", "3", "--workers", "0"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert shardkit.open(tmp_path / "new").views == 3
    assert shardkit.verify(tmp_path / "new", workers=0).problems == []


def test_a_new_build_that_shares_its_images_mixes_with_a_released_one(folder, tmp_path):
    old = shardkit.open(folder / "vilt")
    Image.new("RGB", (40, 40), "teal").save(tmp_path / "a.png")
    (tmp_path / "images.jsonl").write_text(json.dumps({"path": "a.png", "text": ["one", "two"]}))
    settings = old.settings | {"tokenizer": folder / "vilt/assets/tokenizer.json"}
    build([tmp_path / "images.jsonl"], tmp_path / "new", recipe="vilt", settings=settings, workers=0)
    new = shardkit.open(tmp_path / "new")
    mixed = shardkit.mix([old, new], [1, 1])
    assert new.settings["share_images"] and len(mixed.finish(next(iter(shardkit.Loader(mixed, 4))))["src_image"]) == 4
