"""A dataset keeps to the revision of a hub model that it began with, although the name moves on."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from diffusers import VQModel
from PIL import Image

import shardkit
from shardkit import UsageError
from shardkit.builders import Accepts, Field, Recipe, Row, Settings, build, models, setting
from tests.support.editing import edit_manifest, read_manifest
from tests.support.hub import serve_hub, use_hub

OLD, NEW = "a" * 40, "b" * 40


class Hub:
    """The repository own/model, with a weight that is 1 in the old revision and 2 in the new one."""

    def __init__(self, folder, server, monkeypatch):
        self.folder, self.repository, self._monkeypatch = folder, server.folder / "own/model", monkeypatch
        self.asked = server.asked
        sizes = {"vocab_size": 2, "hidden_size": 2, "num_hidden_layers": 0, "num_attention_heads": 1}
        model = transformers.BertModel(transformers.BertConfig(**sizes))
        for commit, value in ((OLD, 1), (NEW, 2)):
            model.pooler.dense.bias.data.fill_(value)
            model.save_pretrained(self.repository / commit)
        self.point_at(OLD)

    def point_at(self, commit):
        (self.repository / "main").unlink(missing_ok=True)
        (self.repository / "main").symlink_to(commit)
        self.new_process()

    def new_process(self):
        self._monkeypatch.setattr("shardkit.builders._features.models._loaded", {})

    def go_offline(self):
        self._monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        self.new_process()
        self.asked.clear()

    def build(self, names, recipe=None, out="out", **options):
        """Returns the weight that each row saw."""
        (self.folder / "in").mkdir(exist_ok=True)
        for name in names:
            (self.folder / "in" / f"{name}.num").write_text(name)
        settings = {} if recipe else {"own_model": "own/model"}
        options = {"workers": 0, "unit_size": 1, "strict": True} | options
        build(self.folder / "in", self.folder / out, recipe=recipe or Weights, settings=settings, **options)
        ds = shardkit.open(self.folder / out)
        return [int(ds[row]["weight"]) for row in range(len(ds))]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serve_hub(tmp_path / "hub", "dummy") as server:
        use_hub(monkeypatch, server.url)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        yield Hub(tmp_path, server, monkeypatch)


@dataclass(frozen=True)
class WeightSettings(Settings):
    own_model: str = setting("own/default", "a hub name")


class Weights(Recipe):
    """Like --align, it loads its model only for an input."""

    accepts = Accepts(media=frozenset({".num"}))
    settings_type = WeightSettings
    before_load = staticmethod(lambda name: None)

    def fields(self):
        return [Field("weight", "int32")]

    def model(self):
        return models.load_model(transformers.BertModel, self.settings.own_model)

    def load(self, item, job):
        self.before_load(item.name)
        yield Row({"weight": int(self.model().pooler.dense.bias.detach()[0])})


class Prepared(Weights):
    """Like interleave, it has a model that the user did not name."""

    @classmethod
    def prepare(cls, settings, inputs, job):
        cls(settings, {}).model()
        return settings, {}

    def model(self):
        return models.load_model(transformers.BertModel, "own/model")


@pytest.mark.parametrize("recipe", [None, Prepared])
@pytest.mark.parametrize("keeps_cache", [True, False])
def test_an_append_takes_the_recorded_revision(hub, recipe, keeps_cache):
    assert hub.build("a", recipe) == [1]
    assert read_manifest(hub.folder / "out")["summary"]["request"]["revisions"] == {"own/model": OLD}
    hub.point_at(NEW)
    assert hub.build("a", recipe) == [1]
    assert hub.build("a", recipe, out="other") == [2]
    if not keeps_cache:
        shutil.rmtree(hub.folder / "cache")
    assert hub.build("b", recipe, append=True) == [1, 1]


@pytest.mark.parametrize("is_interrupted", [True, False])
def test_a_name_may_move_during_a_build(hub, monkeypatch, is_interrupted):
    def move(name):
        if name == "b.num" and (hub.repository / "main").readlink() == Path(OLD):
            hub.point_at(NEW)
            if is_interrupted:
                raise KeyboardInterrupt

    monkeypatch.setattr(Weights, "before_load", staticmethod(move))
    if is_interrupted:
        with pytest.raises(KeyboardInterrupt):
            hub.build("abc")
    assert hub.build("abc") == [1, 1, 1] and (hub.repository / "main").readlink() == Path(NEW)


def test_offline_builds_record_and_keep_what_the_cache_has(hub):
    hub.build("a")
    hub.go_offline()
    assert hub.build("a", out="offline") == [1]
    assert read_manifest(hub.folder / "offline") == read_manifest(hub.folder / "out")
    assert hub.build("b", append=True) == [1, 1] and not hub.asked


def test_an_offline_append_passes_over_a_newer_revision_in_the_cache(hub):
    hub.build("a")
    hub.point_at(NEW)
    hub.build("a", out="other")
    hub.go_offline()
    assert hub.build("b", append=True) == [1, 1] and not hub.asked


def test_a_revision_that_is_gone_stops_an_append(hub):
    hub.build("a")
    hub.point_at(NEW)
    shutil.rmtree(hub.repository / OLD)
    shutil.rmtree(hub.folder / "cache")
    with pytest.raises(UsageError, match=f"own/model .at the dataset's revision {OLD}. cannot be loaded"):
        hub.build("b", append=True)
    assert len(shardkit.open(hub.folder / "out")) == 1


def test_a_dataset_without_a_record_keeps_to_the_revision_of_its_next_append(hub):
    hub.build("a")
    edit_manifest(hub.folder / "out", ("summary", "request", "revisions"), ...)
    hub.point_at(NEW)
    assert hub.build("b", append=True) == [1, 2]
    hub.point_at(OLD)
    assert hub.build("c", append=True) == [1, 2, 2]


def test_a_vq_model_within_a_pipeline_gives_the_same_codes_in_an_append(hub):
    def codes(out, image, **options):
        sizes = {"image_height": 16, "image_width": 16, "patch_size": 4}
        settings = {"vq_model": "own/model", "vq_subfolder": "vq", "mask_rate": 1, **sizes}
        noise.save(path := hub.folder / f"{image}.png")
        build(path, hub.folder / out, recipe="beit", settings=settings, workers=0, strict=True, **options)
        ds = shardkit.open(hub.folder / out)
        return ds[len(ds) - 1]["codes"].tolist()

    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
    for seed, commit in enumerate((OLD, NEW)):
        torch.manual_seed(seed)
        model = VQModel(**blocks, block_out_channels=[8] * 3, norm_num_groups=4, num_vq_embeddings=50)
        model.quantize.embedding.weight.data.normal_(std=0.3)
        shutil.rmtree(hub.repository / commit)
        model.save_pretrained(hub.repository / commit / "vq")
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8))
    first = codes("out", "a")
    hub.point_at(NEW)
    assert codes("other", "a") != first
    assert codes("out", "b", append=True) == first and len(shardkit.open(hub.folder / "out")) == 2
