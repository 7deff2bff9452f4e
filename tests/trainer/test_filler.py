"""The repeats that fill a loader's last batch add nothing to a loss."""

import jax
import numpy as np
import pytest
import torch
from jax.sharding import NamedSharding, PartitionSpec
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from benchmarks.every_recipe import Maker
from shardkit import Loader
from shardkit.readers.transformers import Trainer
from tests.trainer.models import image_table, sound_table, tiny, video_folder, whisper_rows
from tests.trainer.runs import arguments
from tests.trainer.test_keys import images, text

PICTURES = {"size": [32], "stored_size": [32, 32], "pixels": "exact"}


def with_and_without(ds, **options):
    """A last batch, finished, and its real rows, finished as examples that no loader has marked."""
    (stored,) = Loader(ds, len(ds) + 2, shuffle=False, epochs=1)
    tensors = {key: torch.from_numpy(value) for key, value in stored.items() if key not in ("row", "view")}
    real = {key: value[tensors["valid"]] for key, value in tensors.items() if key != "valid"}
    batch = ds.finish(tensors, **options)
    assert (~batch.pop("valid")).sum() == 2
    return batch, ds.finish(real, **options)


@torch.no_grad()
def assert_same_loss(model, ds, unused=(), **options):
    batches = with_and_without(ds, **options)
    losses = [model(**{key: x for key, x in batch.items() if key not in unused}).loss for batch in batches]
    torch.testing.assert_close(*losses)


@pytest.mark.parametrize(
    ("recipe", "name", "settings", "options"),
    [
        ("bert", "BertForPreTraining", {}, {}),
        ("albert", "AlbertForPreTraining", {}, {}),
        ("mlm", "BertForMaskedLM", {}, {}),
        ("lm", "LlamaForCausalLM", {"full_sentences": True}, {}),
        ("prefixlm", "GPT2LMHeadModel", {}, {"shift_labels": True}),
        ("mt", "BartForConditionalGeneration", {}, {}),
        ("t5", "T5ForConditionalGeneration", {}, {}),
        ("gsg", "PegasusForConditionalGeneration", {}, {}),
        ("bart", "BartForConditionalGeneration", {}, {}),
        ("cls", "BertForSequenceClassification", {}, {}),
        ("cls_mlm", "BertForMaskedLM", {}, {}),
    ],
)
def test_text(make, recipe, name, settings, options):
    ds = text(make, recipe, **settings).ds
    assert_same_loss(tiny(name, num_labels=2 + (recipe == "cls")), ds, ["class_labels"], keys="transformers", **options)
    if recipe == "cls_mlm":
        assert with_and_without(ds, keys="transformers")[0]["class_labels"][-2:].tolist() == [-100, -100]


def test_pictures_and_clips(make):
    model = tiny("ViTForImageClassification", num_labels=3)
    assert_same_loss(model, images(make, "vit").ds, keys="transformers")
    assert_same_loss(model, make("image", image_table(make, "label"), **PICTURES).ds)
    clips = make("video", video_folder(make), frames=4, **PICTURES).ds
    assert_same_loss(tiny("VideoMAEForVideoClassification"), clips, ["frame_mask"])


def test_speech(make):
    ds = make("s2t", sound_table(make), seq_length=12, max_audio_frames=64).ds
    assert_same_loss(tiny("Speech2TextForConditionalGeneration"), ds, keys="transformers")
    assert_same_loss(tiny("WhisperForConditionalGeneration"), whisper_rows(make))


def test_several_labels_stay_true_and_the_trainer_leaves_their_filler_out(make, tmp_path):
    ds, model = (
        make("image", image_table(make, "labels"), **PICTURES).ds,
        tiny("ViTForImageClassification", num_labels=3),
    )
    assert with_and_without(ds)[0]["labels"].sum(1).tolist() == [2] * 5
    plain = ds.finish({key: torch.from_numpy(np.stack([row[key] for row in ds])) for key in ds[0]})
    expected = binary_cross_entropy_with_logits(model(plain["pixel_values"]).logits, plain["labels"]).item()
    assert Trainer(model, arguments(tmp_path)).evaluate(ds)["eval_loss"] == pytest.approx(expected, rel=1e-5)


@pytest.fixture(scope="module")
def maker(tmp_path_factory):
    return Maker(tmp_path_factory.mktemp("every-recipe"), toy=True)


NO_TOKENS, NO_FRAMES = {"loss_mask": 0}, {"y_mask": 0, "y_len": 0, "stop_token": 0}
IGNORED = {
    "bert": NO_TOKENS | {"tgt_mlm": 0, "is_next": -100},
    "lm": NO_TOKENS | {"tgt": 0},
    "bilm": NO_TOKENS | {"tgt_forward": 0, "tgt_backward": 0},
    "mt": NO_TOKENS | {"tgt_out": 0},
    "cls": {"tgt": -100},
    "cls_mlm": NO_TOKENS | {"tgt_mlm": 0, "tgt_cls": -100},
    "vilt": NO_TOKENS | {"tgt_mlm": 0, "tgt_match": -100},
    "beit": NO_TOKENS | {"tgt": 0},
    "dalle": NO_TOKENS | {"tgt": 0},
    "tts": NO_FRAMES,
    "tts, segments": NO_FRAMES | {"audio_rel_pos": 0},
    "interleave": {"interleaved": -100, "is_audio_mask": 0},
    "reserve": {"text_spans": 0},
}


@pytest.mark.parametrize("name", IGNORED)
def test_the_originals_keys_have_what_their_losses_skip(maker, name):
    ds, stored = maker.stored(name, 4)
    valid = np.array([True, False, True, False])
    plain, batch = ds.finish(stored), ds.finish(stored | {"valid": valid})
    for key, values in plain.items():
        assert batch[key].dtype == values.dtype and np.array_equal(batch[key][valid], values[valid])
        if key in IGNORED[name]:
            assert (batch[key][~valid] == IGNORED[name][key]).all() and (values != batch[key]).any()
        elif key in ("crossatt_mask", "encoder_mask"):
            assert batch[key].any(2).all()
        else:
            np.testing.assert_array_equal(batch[key], values, err_msg=key)
    assert IGNORED[name].keys() <= plain.keys()


def test_torch_skips_the_class_of_filler(make):
    (batch, real), logits = with_and_without(text(make, "cls").ds), torch.randn(5, 3)
    torch.testing.assert_close(cross_entropy(logits, batch["tgt"]), cross_entropy(logits[:3], real["tgt"]))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("name", "options"), [("cls_mlm", {}), ("t5, packed", {"keys": "transformers"}), ("tts", {}), ("interleave", {})]
)
def test_it_is_the_same_on_a_mesh_and_in_one_graph_of_torch(maker, name, options):
    ds, stored = maker.stored(name, 4)
    stored["valid"] = np.array([True, True, True, False])
    mesh = jax.make_mesh((2,), ("data",))
    with jax.set_mesh(mesh):
        placed = jax.device_put(stored, NamedSharding(mesh, PartitionSpec("data")))
        jitted = jax.jit(lambda batch: ds.finish(batch, **options))(placed)
    torch.compiler.reset()
    tensors = {key: torch.from_numpy(value) for key, value in stored.items()}
    compiled = torch.compile(ds.finish, fullgraph=True, backend="eager")(tensors, **options)
    for key, values in ds.finish(stored, **options).items():
        np.testing.assert_array_equal(jitted[key], values, err_msg=key)
        np.testing.assert_array_equal(compiled[key], values, err_msg=key)
