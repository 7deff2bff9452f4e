"""Values of one shape that mean different things do not stand in one batch."""

import shutil

import pytest
from PIL import Image

import shardkit
from tests.support.clips import build, noise, write_records, write_wav
from tests.support.editing import read_manifest, write_manifest


def with_settings(source, path, **settings):
    """A copy of a dataset that says it was built so."""
    manifest = read_manifest(shutil.copytree(source, path))
    assert settings.keys() <= manifest["settings"].keys()
    manifest["settings"] |= settings
    write_manifest(path, manifest)
    return shardkit.open(path)


@pytest.mark.parametrize(
    ("recipe", "name", "values"),
    [
        ("tts", "codec", ["one/codec", "other/codec", None]),
        ("tts", "framerate", [25, 75, None]),
        ("interleave", "snac_model", ["one/snac", "other/snac"]),
        ("interleave", "whisper_model", ["one/whisper", "other/whisper", None]),
        ("dalle", "vq_model", ["one/vq", "other/vq", None]),
        ("s2t", "audio_preprocess", [["normalize_means", "ceptral_normalize"], []]),
    ],
)
def test_a_setting_that_gives_values_their_meaning_must_agree_where_it_is_known(tmp_path, recipe, name, values):
    write_wav(tmp_path / "a.wav", noise(4000), 16000)
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    record = {
        "tts": {"audio_token": [[1]], "text": "a", "audio_duration": 4},
        "interleave": {"snac_tokens": [5] * 7, "text_tokens": [1]},
        "dalle": {"path": "a.png", "text": "a", "codes": [0, 1, 2, 3]},
        "s2t": {"path": "a.wav", "text": "a"},
    }[recipe]
    settings = {"codes_per_image": 4} if recipe == "dalle" else {}
    build(recipe, write_records(tmp_path / "a.jsonl", [record]), tmp_path / "out", **settings)
    first, other, *unknown = (
        with_settings(tmp_path / "out", tmp_path / str(n), **{name: value}) for n, value in enumerate(values)
    )
    assert len(shardkit.mix([first, first, *unknown]).datasets) == 2 + len(unknown)
    with pytest.raises(shardkit.ShardkitError, match=f"cannot mix: the setting {name} is"):
        shardkit.mix([*unknown, first, other])
