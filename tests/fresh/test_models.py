"""Models of transformers take the batches of `video` and `image` as they are, and learn."""

from itertools import islice

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from benchmarks.agreement import MODEL, SETTINGS, logits_of_dataset, logits_of_processor
from shardkit import Loader
from shardkit.readers.torch import batches
from tests.support.fresh import built, vocabulary
from tests.support.media import Movie, steady

TINY = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
CLIP = {"image_size": 16, "patch_size": 4, "num_frames": 4, **TINY}
COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200), "one": (200, 200, 200)}


def trained(model, ds, steps, size=8, finish=None, **given):
    """The losses. Nothing is taken out of a batch, or renamed."""
    optimiser, losses = torch.optim.Adam(model.parameters(), 3e-3), []
    for stored in islice(batches(Loader(ds, size)), steps):
        loss = model(**ds.finish(stored, **finish or {}), **given).loss
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """One class grows brighter and the other darker, so only the order of the frames tells them apart."""
    folder = tmp_path_factory.mktemp("videos")
    for name, slope in (("dawn", 1), ("dusk", -1)):
        (folder / "in" / name).mkdir(parents=True)
        with Movie(folder / "in" / name / "a.mp4") as movie:
            movie.video(
                steady(0, 1.6), draw=lambda t, *size, s=slope: np.full((*size, 3), 128 + s * 150 * (t - 0.8), np.uint8)
            )
    return built("video", folder / "in", folder / "ds", stored_size=[16, 32], size=16, frames=4)


def test_videomae_learns_to_fill_in_tubes(videos):
    decoder = {f"decoder_{key}": value for key, value in TINY.items()}
    model = transformers.VideoMAEForPreTraining(transformers.VideoMAEConfig(norm_pix_loss=False, **CLIP, **decoder))
    losses = trained(model, videos, 40, finish={"mask": "tube", "patch_size": 4, "mask_ratio": 0.75})
    assert np.mean(losses[-5:]) < 0.2 * losses[0]


def test_videomae_learns_the_classes(videos):
    model = transformers.VideoMAEForVideoClassification(transformers.VideoMAEConfig(num_labels=2, **CLIP))
    trained(model, videos, 40)
    batch = videos.finish(next(batches(Loader(videos, 2, shuffle=False, augment=False))))
    assert model(**batch).logits.argmax(1).tolist() == batch["labels"].tolist() == [0, 1]


def test_vjepa_takes_the_block_masks(videos):
    predictor = {"pred_hidden_size": 32, "pred_num_hidden_layers": 1, "pred_num_attention_heads": 2}
    config = transformers.VJEPA2Config(crop_size=16, patch_size=4, frames_per_clip=4, **predictor, **TINY)
    batch = videos.finish(next(batches(Loader(videos, 3))), mask="blocks", patch_size=4, mask_ratio=0.75)
    found = transformers.VJEPA2Model(config)(**batch).predictor_output
    assert found.last_hidden_state.shape == found.target_hidden_state.shape == (3, 24, 32)


def test_clip_learns_which_caption_is_whose(tmp_path):
    (tmp_path / "in").mkdir()
    for name, colour in COLOURS.items():
        Image.new("RGB", (40, 30), colour).save(tmp_path / f"in/{name}.png")
        (tmp_path / f"in/{name}.txt").write_text(f"{name} cat\nthe {name} dog sits")
    ds = built(
        "image",
        tmp_path / "in",
        tmp_path / "ds",
        stored_size=[16, 16],
        size=16,
        tokenizer=vocabulary(tmp_path),
        text_length=8,
    )
    text = {"vocab_size": 17, "bos_token_id": 2, "eos_token_id": 3, "pad_token_id": 3, **TINY}
    config = transformers.CLIPConfig(
        text_config=text, vision_config={"image_size": 16, "patch_size": 8, **TINY}, projection_dim=16
    )
    model = transformers.CLIPModel(config)
    losses = trained(model, ds, 50, 4, return_loss=True)
    assert np.mean(losses[-5:]) < 0.1 * np.log(4)
    batch = ds.finish(next(batches(Loader(ds, 4, augment=False))))
    assert model(**batch).logits_per_image.argmax(1).tolist() == [0, 1, 2, 3]


def test_a_pretrained_vit_predicts_what_it_does_from_its_own_processor(shared, tmp_path):
    files = [shared / "corpus/images" / name for name in ("000000122745.jpg", "flower.webp")]
    model = transformers.ViTForImageClassification.from_pretrained(MODEL)
    theirs = logits_of_processor(model, files)
    for pixels in ("exact", "block", "dense"):
        ours = logits_of_dataset(model, built("image", files, tmp_path / pixels, pixels=pixels, **SETTINGS))
        assert ours.argmax(1).tolist() == theirs.argmax(1).tolist()
        assert (ours - theirs).abs().mean() < 0.15  # what JPEG 90 does to them, in benchmarks/agreement.py
