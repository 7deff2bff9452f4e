"""--compact gives the default build's batches, nearly, in a third of the bytes."""

import numpy as np
import pytest
from click.testing import CliRunner

import shardkit
from shardkit._cli import main
from shardkit._preview import page
from shardkit.builders._demo import make_videos
from shardkit.readers._finishes.reserve import finish
from tests.support.clips import every_view, redraw
from tests.support.reserve import built, drawn, faults, recipe, spoken_row

SMALL = {"num_segments": 4, "output_grid": [4, 6]}
FLAGS = ["--set=num_segments=4", "--set=output_grid=[2,3]", "--workers=0", "--views=1"]


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    make_videos(folder := tmp_path_factory.mktemp("compact") / "videos", count=1, seconds=44)
    return folder


def shardkit_says(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == status, result.output
    return result.output


def test_batches_are_nearly_the_exact_ones(videos, tmp_path):
    _, exact = built([videos], tmp_path / "exact", SMALL | {"pixels": "exact"})
    _, compact = built([videos], tmp_path / "compact", SMALL, compact=True)
    assert shardkit.verify(tmp_path / "compact").ok and "spectrogram 3" in page(compact, "title", [0])
    (stored, origins), (small, same_origins) = every_view(exact), every_view(compact)
    assert small["images"].size * 12 == stored["images"].size and small["mel"].size * 2 == stored["mel"].size
    wanted, found = exact.finish(stored), compact.finish(small)
    assert [own | {"id": ""} for own in origins] == [own | {"id": ""} for own in same_origins]
    assert found.keys() == wanted.keys()
    assert np.square(found.pop("images") - wanted["images"]).mean() < 10**-3.5  # 35 dB
    errors = (found.pop("audio_clips") - wanted["audio_clips"]).reshape(len(origins), 4, -1)
    assert np.square(errors * stored["mel_scale"][..., None]).mean() < 1.4**2
    for key, values in found.items():
        np.testing.assert_array_equal(values, wanted[key], key, strict=True)

    slim = redraw(tmp_path / "exact", tmp_path / "slim", 2, slim_views=True)
    assert "text2audio/text_ptr" not in slim[0]
    assert all(np.array_equal(values, wanted[key]) for key, values in slim.finish(every_view(slim)[0]).items())
    with pytest.raises(shardkit.ShardkitError, match="cannot mix: the field images"):
        shardkit.mix([exact, compact])


@pytest.mark.parametrize("words", [0, 12, 70])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"num_text2audio_seqs": 2, "num_audio2text_seqs": 2, "num_text_seqs": 3, "num_segment_groups": 4},
        {"num_text2audio_seqs": 0, "num_text_seqs": 0},
        {"seq_len": 317, "max_text_seq_len": 60, "text_span_budget": 50, "lang_seq_len": 40, "mask_rate": 0.0},
    ],
)
def test_slim_views_finish_to_the_pointers_that_full_ones_store(settings, words):
    full, slim = (
        recipe(range(10, 300), **settings, slim_views=on, pixels="exact", output_grid=[1, 1]) for on in (False, True)
    )
    row = spoken_row(full, words, np.random.default_rng(0))
    wanted, stored = drawn(full, row, 20), drawn(slim, row, 20)
    media = {key: np.stack([row.values[key]] * 20) for key in ("images", "mel")}
    found = finish(stored | media, slim.finish_settings(), "float32")
    assert not faults(slim, stored) and not any(key.endswith("text_ptr") for key in stored)
    for key in full.finish_settings()["integers"]:
        np.testing.assert_array_equal(found[key], wanted[key], key)


def test_a_lost_mask_in_a_slim_view_is_found():
    slim = recipe(slim_views=True)
    stored = drawn(slim, spoken_row(slim, 12, np.random.default_rng(0)), 3)
    stored["audio2text"][1][stored["audio2text"][1] == 3] = 50
    assert faults(slim, stored) == {("audio2text", "the MASKs do not point at their rows of text_spans in order"): [1]}


def test_the_command_advises_it_and_other_settings_win(videos, tmp_path):
    assert "build with --compact" in shardkit_says("build", videos, "-o", tmp_path / "plain", *FLAGS)
    assert "--compact" not in shardkit_says(
        "build", videos, "-o", tmp_path / "mixed", *FLAGS, "--compact", "--pixels=exact"
    )
    settings = shardkit.open(tmp_path / "mixed").settings
    assert (settings["pixels"], settings["mel_encoding"], settings["slim_views"]) == ("exact", "mel4", True)
    assert "pixels was" in shardkit_says("build", videos, "-o", tmp_path / "plain", "--append", "--compact", status=2)
    assert "add --pixels dense" in shardkit_says("build", videos, "-o", tmp_path / "x", "--set=pixel_ratio=8", status=2)
    (tmp_path / "a.txt").write_text("one two three\n")
    assert "changed nothing" in shardkit_says(
        "build", tmp_path / "a.txt", "-o", tmp_path / "lm", "--recipe=lm", "--compact", "--workers=0"
    )
