"""What a field says it is, and the pixels that the preview then draws."""

import base64
import io
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import shardkit
from shardkit import Field, Window
from shardkit._format.provenance import built_in_recipe
from shardkit.builders import media, text
from tests.support.editing import edit_manifest
from tests.support.pinned import unpacked
from tests.support.preview import page

COLOURS = np.array([(250, 20, 20), (20, 250, 20), (20, 20, 250), (200, 200, 20), (20, 200, 200)], np.uint8)
CLIP = np.broadcast_to(COLOURS[:, None, None], (5, 16, 32, 3)).copy()
CLIP[:, :8, :16] = 0  # the top left corner
MEAN, STD = np.array([0.5, 0.4, 0.3]), np.array([0.2, 0.25, 0.3])


def written(path, values, fields=None, **options):
    with shardkit.Writer(path, fields=fields, **options) as writer:
        writer.add(values)
    return path


def shown(path, value, name="x", **declared):
    value = np.asarray(value)
    return page(written(path / "d", {name: value}, [Field(name, value.dtype, value.shape, **declared)]))


def images(html):
    found = re.findall(r'<img src="data:image/\w+;base64,([^"]*)"', html)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB")).astype(int) for data in found]


def words(html):
    return re.sub(r"<[^>]*>", "", html.partition("</style>")[2].partition("<script>")[0])


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2), (3, 0, 1, 2)])
@pytest.mark.parametrize("kind", [None, "clip"])
def test_a_clip_is_a_strip_of_its_frames(tmp_path, axes, kind):
    html = shown(tmp_path, CLIP.transpose(axes), kind=kind)
    assert np.array_equal(images(html), CLIP)
    assert ("guessed: clip" in html) == (kind is None)


@pytest.mark.parametrize(
    ("value", "details", "encoding", "error"),
    [
        ((CLIP / 255 - MEAN) / STD, {"normalize": [MEAN, STD]}, None, 0),
        (media.to_patches(CLIP, 8), {"size": (16, 32)}, None, 0),
        (media.encode_block(CLIP, 8), {"size": (16, 32)}, "block", 8),
        (media.encode_dense(CLIP, 4), {"size": (16, 32)}, "dense", 8),
    ],
    ids=["normalised", "patches", "block", "dense"],
)
def test_details_bring_back_the_pixels(tmp_path, value, details, encoding, error):
    found = images(shown(tmp_path, value, kind={"name": "clip", **details}, encoding=encoding))
    assert np.shape(found) == CLIP.shape and np.abs(np.array(found) - CLIP).mean() <= error


@pytest.mark.parametrize("hidden", [np.arange(16) == 15, np.arange(17) == 16, np.array([15])])
def test_padding_and_masked_patches_are_marked(tmp_path, hidden):
    kind = {"name": "clip", "mask": "real", "patch_mask": "hidden"}
    fields = [Field("x", "uint8", (4, 16, 32, 3), kind=kind), Field("real", bool, (4,))]
    fields.append(Field("hidden", hidden.dtype, hidden.shape))
    html = page(written(tmp_path, {"x": CLIP[:4], "real": [1, 1, 1, 0], "hidden": hidden}, fields))
    darker = np.zeros((4, 16, 32), bool)
    darker[2:, 8:, 24:] = True
    assert np.array_equal((np.array(images(html)) < CLIP[:4]).any(-1), darker)
    assert re.findall(r"(\d): padding", html) == ["3"]


def test_a_ragged_field_is_drawn_at_its_length(tmp_path):
    with shardkit.Writer(tmp_path, fields=[Field("x", "uint8", (None, 16, 32, 3))]) as writer:
        writer.add({"x": CLIP[:2]})
        writer.add({"x": np.tile(CLIP, (20, 1, 1, 1))})
    assert np.array_equal(images(page(tmp_path)), CLIP[:2])


@pytest.mark.parametrize(
    ("frames", "time_axis", "is_declared"), [(3000, -1, False), (3000, -2, False), (20, -2, True), (20, -1, True)]
)
def test_a_spectrogram_has_time_across_and_low_bands_below(tmp_path, frames, time_axis, is_declared):
    mel = np.random.default_rng(0).random((frames, 80), np.float32)
    mel[: frames // 4, :8] += 100  # low and early
    kind = {"name": "spectrogram", "time_axis": time_axis, "rate_hz": 100} if is_declared else None
    html = shown(tmp_path, mel if time_axis == -2 else mel.T, kind=kind)
    [image] = images(html)
    bright = np.zeros((80, min(frames, 1200)), bool)
    bright[-8:, : bright.shape[1] // 4] = True
    assert np.array_equal(image.sum(-1) > 400, bright)
    assert ("guessed: spectrogram" in html, "guessed that time is the axis of 3,000" in html) == (not is_declared,) * 2
    assert ("0.20 s" if is_declared else "3,000 frames") in html


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "guessed"),
    [
        ("x", (3, 32, 32), "float32", ["picture"]),
        ("x", (28, 28), "uint8", ["picture"]),
        ("x", (1, 80, 200), "float16", ["spectrogram"]),
        ("mel", (30, 96), "uint8", ["spectrogram"]),
        ("audio", (2, 4000), "float32", ["waveform"]),
        ("x", (16000,), "int16", ["waveform"]),
        ("embedding", (1024,), "float32", []),
        ("attention_mask", (32, 32), "uint8", []),
        ("boxes", (100, 4), "float32", []),
    ],
)
def test_guesses_are_said(tmp_path, name, shape, dtype, guessed):
    value = (np.random.default_rng(0).random(shape) * 100).astype(dtype)
    assert re.findall(r"guessed: (\w+)", shown(tmp_path, value, name)) == guessed


def test_tokens_classes_and_runs_are_spelled_out(tmp_path):
    tokenizer = text.make_tokenizer(None, ["a cat sat"], special_tokens=["[PAD]", "[MASK]"])
    ids = [*tokenizer.encode(["a cat"])[0], 1, -100, -100, 0, 0, 0]
    fields = [
        Field("x", "int32", (len(ids),), kind={"name": "tokens", "tokenizer": "own.json"}),
        Field("y", "int32", kind={"name": "class", "classes": ["dog", "<b>cat"]}),
        Field("z", "int32", (32,)),
    ]
    values = {"x": ids, "y": 1, "z": [1] * 11 + [0] * 21}
    said = words(page(written(tmp_path, values, fields, assets={"own.json": tokenizer.data})))
    for part in ("a cat [MASK]-100 ×2[PAD] ×3", "&lt;b&gt;cat (1)", "0 at 11–31 (21 places)1 at 0–10 (11 places)"):
        assert part in said


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("kind", ["picture", "clip", "spectrogram", "waveform", "tokens", "class"])
def test_no_value_breaks_the_page(tmp_path, kind):
    odd = np.tile([np.nan, np.inf, -3e38, 3e38, 0], 12)
    values = {"scalar": np.float32("nan"), "complex": odd.astype(np.complex64), "flags": np.ones((4, 4, 3), bool)}
    values |= {f"odd{len(shape)}": odd.astype(np.float32).reshape(shape) for shape in ((60,), (6, 10), (2, 2, 5, 3))}
    fields = [Field(name, value.dtype, value.shape, kind=kind) for name, value in values.items()]
    said = words(page(written(tmp_path, values, fields)))
    assert all(name in said for name in values) and f"does not fit its kind, {kind}" in said


def test_a_kind_is_only_a_label(tmp_path):
    plain = [Field("sound", "int16", (None,)), Field("at", "int32", per="view"), Window("part", "sound", "at", 2000)]
    labelled = [replace(plain[0], kind={"name": "waveform", "rate_hz": 8000}), *plain[1:]]

    def write(name, fields, append=False):
        with shardkit.Writer(tmp_path / name, fields=fields, append=append) as writer:
            writer.add({"sound": np.arange(3000)}, [{"at": 5}])
        return json.loads(max((tmp_path / name / "manifests").iterdir()).read_text())

    without, with_kind = write("plain", plain), write("labelled", labelled)
    assert with_kind.pop("kinds") == {"sound": {"name": "waveform", "rate_hz": 8000}}
    assert {**with_kind, "checksum": ""} == {**without, "checksum": ""} and without["format_version"] == 1
    assert "kind" not in json.dumps(without)
    assert "kinds" in write("labelled", plain, append=True) and write("plain", labelled, append=True)["version"] == 2
    datasets = [shardkit.open(tmp_path / name) for name in ("plain", "labelled")]
    assert next(iter(shardkit.Loader(shardkit.mix(datasets), batch_size=4)))["part"][:, 0].tolist() == [5] * 4
    assert "0.25 s" in page(tmp_path / "labelled")


def test_released_datasets_need_no_guess(tmp_path):
    unpacked("format-1.tar.xz", tmp_path)
    drawn = {}
    for folder in tmp_path.glob("*/manifests"):
        if built_in_recipe((ds := shardkit.open(folder.parent))._manifest):
            html = page(folder.parent)
            assert "guessed" not in html and "does not fit" not in html, folder
            drawn[ds.recipe] = set(re.findall(r'class="(picture|tokens|label|track|player)"', html))
    assert len(drawn) == 22 and all(drawn.values())
    assert [drawn[name] for name in ("vit", "clip", "s2t", "cls")] == [
        {"picture", "label"},
        {"picture", "tokens"},
        {"track", "tokens"},
        {"label", "tokens"},
    ]
    assert "player" in drawn["clap"]


def test_a_kind_of_a_later_release_is_passed_over(tmp_path):
    written(tmp_path, {"x": CLIP})
    edit_manifest(tmp_path, ["kinds"], {"x": {"name": "point cloud"}})
    assert "guessed: clip" in page(tmp_path)


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        ("photo", "use one of picture, clip"),
        ({"rate_hz": 1}, "or a dict such as"),
        ({"name": "picture", "rate_hz": 1}, "has no 'rate_hz', only normalize"),
        ({"name": "spectrogram", "time_axis": 0}, r"-2 for \[time, bands\]"),
        ({"name": "waveform", "rate_hz": float("nan")}, "a positive number"),
        ({"name": "clip", "normalize": [0.5, 0.5]}, r"\[mean, std\]"),
    ],
)
def test_a_wrong_kind_is_explained(kind, advice):
    with pytest.raises(shardkit.UsageError, match=f"field 'x'.*{advice}"):
        Field("x", "uint8", kind=kind)


def test_a_picture_of_its_own_size_is_drawn_from_its_header(tmp_path):
    values = {"x": media.encode_picture(CLIP[0, :11, :29])}
    (found,) = images(page(written(tmp_path / "d", values, [media.picture_field("x")])))
    assert found.shape == (11, 29, 3) and np.abs(found - CLIP[0, :11, :29]).mean() < 4
