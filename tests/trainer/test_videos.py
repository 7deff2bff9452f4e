"""Evaluation by video, and what fills the clip of a short one."""

import numpy as np
import pytest
import torch

from shardkit.readers.torch import batches
from shardkit.readers.transformers import Trainer
from shardkit.readers.video import VideoLoader
from tests.support.media import make_video
from tests.trainer.models import tiny
from tests.trainer.runs import arguments

SETTINGS = {"size": [32], "stored_size": [32, 48], "pixels": "exact", "frames": 4, "row_seconds": 2}


def labelled(make, labels):
    """A video of four rows, one of one row, and one that is shorter than a clip."""
    names = [make_video(make.folder / f"{n}.mp4", each, audio=None).location for n, each in enumerate((8, 2, 0.5))]
    lines = (f'{{"path": "{name}", "label": {label}}}' for name, label in zip(names, labels, strict=True))
    return make("video", make.file("videos.jsonl", "\n".join(lines)), **SETTINGS).ds


@pytest.fixture(scope="module")
def ds(make):
    return labelled(make, [0, 1, 2])


@torch.no_grad()
def by_hand(model, loader, probabilities):
    """Each video's mean probabilities and mean loss."""
    scores, losses = np.zeros((3, 3)), np.zeros(3)
    for stored in batches(loader):
        batch = loader.dataset.finish(stored)
        result = model(batch["pixel_values"], batch["labels"])
        scores[batch["video"].item()] += probabilities(result.logits[0]).numpy() * 3 / len(loader)
        losses[batch["video"].item()] += result.loss.item() * 3 / len(loader)
    return scores, losses.mean()


@pytest.mark.parametrize("is_multi", [False, True])
def test_each_video_gets_the_mean_of_its_clips_and_crops(make, ds, tmp_path, is_multi):
    ds = labelled(make, ['["a", "b"]', '["b"]', '["c"]']) if is_multi else ds
    model = tiny("VideoMAEForVideoClassification", num_labels=3)
    probabilities = torch.sigmoid if is_multi else lambda logits: logits.softmax(-1)
    scores, loss = by_hand(model, VideoLoader(ds, 1, clips=2, crops=3), probabilities)
    result = Trainer(model, arguments(tmp_path)).predict(VideoLoader(ds, 2, clips=2, crops=3))
    np.testing.assert_allclose(probabilities(torch.from_numpy(result.predictions)), scores, atol=1e-5)
    assert result.label_ids.tolist() == ([[1, 1, 0], [0, 1, 0], [0, 0, 1]] if is_multi else [0, 1, 2])
    assert result.metrics["test_loss"] == pytest.approx(loss, rel=1e-4)


def test_a_long_video_counts_once_unasked(ds, tmp_path):
    model = tiny("VideoMAEForVideoClassification", num_labels=3)
    scores, loss = by_hand(model, VideoLoader(ds, 1), lambda logits: logits.softmax(-1))

    def note(result):
        return {"classes": result.predictions.tolist(), "labels": result.label_ids.tolist()}

    trainer = Trainer(
        model, arguments(tmp_path), compute_metrics=note, preprocess_logits_for_metrics=lambda x, _: x.argmax(1)
    )
    found = trainer.evaluate(ds)
    assert (len(ds), found["eval_labels"], found["eval_classes"]) == (6, [0, 1, 2], scores.argmax(1).tolist())
    assert found["eval_loss"] == pytest.approx(loss, rel=1e-4)
    assert len(trainer.predict(ds).predictions) == 6


def test_metrics_batch_by_batch_see_whole_videos(ds, tmp_path):
    calls = []

    def note(result, compute_result):
        calls.append((result.label_ids.tolist(), compute_result))
        return {}

    model, args = tiny("VideoMAEForVideoClassification", num_labels=3), arguments(tmp_path, batch_eval_metrics=True)
    Trainer(model, args, compute_metrics=note).evaluate(VideoLoader(ds, 2, clips=2))
    assert calls == [([0, 1], False), ([2], True)]


def test_a_short_video_loops_unless_the_model_takes_the_frame_mask(ds, tmp_path):
    class Masking(torch.nn.Module):
        def forward(self, pixel_values, labels, frame_mask): ...

    def short_clip(model, **options):
        trainer = Trainer(model, arguments(tmp_path), finish_options=options)
        return next(iter(trainer.get_eval_dataloader(ds)))["pixel_values"][2]

    looped, padded = short_clip(tiny("VideoMAEForVideoClassification")), short_clip(Masking())
    assert torch.equal(looped[2:], looped[:2]) and torch.equal(padded[:2], looped[:2]) and not padded[2:].any()
    assert torch.equal(short_clip(Masking(), loop=True), looped)
