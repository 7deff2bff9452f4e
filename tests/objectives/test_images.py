import json

import numpy as np
import pytest
from PIL import Image, ImageOps

import shardkit
from shardkit import ShardkitError
from tests.support.datasets import origin
from tests.support.objectives import CLS, PAD, SEP, TOKENS, digits, every_view, spelt
from tests.support.platforms import batch_sizes

MEAN = np.array([0.48145466, 0.4578275, 0.40821073])[:, None, None]
STD = np.array([0.26862954, 0.26130258, 0.27577711])[:, None, None]
SMALL = {"image_height": 16, "image_width": 24, "patch_size": 8}
PLAIN = {**SMALL, "pixels": "exact", "image_preprocess": []}
LENIENT = {"strict": False, "max_failed": "100%"}


def save(make, name, pixels):
    path = make.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels, np.uint8)).save(path)
    return path


def noise(seed, height=16, width=24):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def flat(level):
    return np.full((16, 24, 3), level)


def levels(images):
    return np.rint(images[:, 0, 0, 0] * 255).astype(int)


def test_vit_resizes_and_normalises_and_crop_does_nothing(make):
    picture = Image.open(save(make, "a.png", noise(0, 50, 40)))
    built = make("vit", "7\ta.png\n", pixels="exact", **SMALL)
    image, label, seg = built.ds.as_tuple(built.batch)
    expected = np.asarray(picture.resize((24, 16), Image.Resampling.BILINEAR)).transpose(2, 0, 1) / 255
    np.testing.assert_allclose(image[0], (expected - MEAN) / STD, atol=1e-5)
    assert (image.dtype, label.tolist(), digits(seg), built.ds.views) == (np.float32, [7], ["1111111"], 1)


def test_block_pixels_take_any_size_and_patch(make):
    y, x = np.mgrid[:28, :42]
    pixels = np.stack([4 * x, 8 * y, 2 * x + y], -1)
    save(make, "a.png", pixels)
    built = make("vit", "0\ta.png\n", image_height=28, image_width=42, patch_size=14, image_preprocess=[])
    assert np.abs(built["src"][0].transpose(1, 2, 0) * 255 - pixels).mean() < 3 and built["seg"].shape == (1, 7)


def test_a_folder_for_each_class(make):
    for level, name in enumerate(["set/dog/1.png", "set/cat/1.png", "set/cat/2.webp"]):
        save(make, name, flat(level * 100))
    for inputs in (make.folder / "set", [make.folder / "set/dog", make.folder / "set/cat"]):
        built = make("vit", inputs, **PLAIN)
        assert sorted(zip(built["tgt"], np.rint(levels(built["src"]) / 100), strict=True)) == [(0, 1), (0, 2), (1, 0)]
        assert list(built.ds.settings["classes"]) == ["cat", "dog"]


def test_odd_images_look_as_in_a_viewer(make, shared):
    names = ["exif_orientation6.jpg", "grey_camera.png", "cmyk.jpg", "alpha_balloon.png", "flower.webp"]
    built = make("vit", "".join(f"{n}\t{shared}/corpus/images/{name}\n" for n, name in enumerate(names)), **PLAIN)
    assert len(built.ds) == 5
    for image, label in zip(built["src"], built["tgt"], strict=True):
        seen = ImageOps.exif_transpose(Image.open(shared / "corpus/images" / names[label])).convert("RGBA")
        seen = Image.alpha_composite(Image.new("RGBA", seen.size, "white"), seen).convert("RGB")
        expected = np.asarray(seen.resize((24, 16), Image.Resampling.BILINEAR))
        assert np.abs(image.transpose(1, 2, 0) * 255 - expected).max() < 1.5


def test_half_the_views_are_mirrored(make):
    save(make, "a.png", noise(1))
    built = make("vit", "0\ta.png\n", **PLAIN | {"image_preprocess": ["horizontal_flip"]}, views=400)
    shown, flips = np.rint(built["src"].transpose(0, 2, 3, 1) * 255), built.stored["flip"]
    assert (shown[flips] == noise(1)[:, ::-1]).all() and (shown[~flips] == noise(1)).all()
    assert abs(flips.mean() - 0.5) < 0.1


@pytest.mark.parametrize("pixels", ["exact", "dense"])
@pytest.mark.parametrize("scale", [1, 2])
def test_a_crop_shows_its_box(make, scale, pixels):
    # Red and green tell each pixel's place.
    y, x = np.mgrid[:128, :256]
    save(make, "a.png", np.stack([2 * y + 0.5, x, 0 * x], -1))
    size = {"image_height": 32, "image_width": 32, "stored_scale": scale, "pixels": pixels}
    built = make("vit", "0\ta.png\n", **PLAIN | size, random_crop=True, views=300)
    top, left, height, width = built.stored["crop"].T
    centres = (np.arange(32) + 0.5) / 32
    assert np.abs(built["src"][:, 0, :, 9] - (top[:, None] + height[:, None] * centres)).max() < 0.025
    assert np.abs(built["src"][:, 1, 9, :] - (left[:, None] + width[:, None] * centres)).max() < 0.025
    areas, ratios = height * width, 2 * width / height
    assert 0.08 <= areas.min() < 0.1 and areas.max() > 0.5
    assert 0.749 < ratios.min() < 0.8 and 1.25 < ratios.max() < 1.334


def test_dense_pixels_that_are_stored_larger_are_resized_as_pillow_does(make):
    save(make, "a.png", noise(4, 32, 48))
    dense = {"pixels": "dense", "stored_scale": 2, "image_preprocess": ["horizontal_flip"]}
    built = make("vit", "0\ta.png\n", **SMALL | dense, views=8)
    stored = shardkit.ops.decode_dense_planes(built.stored["pixels"][0], (32, 48))
    expected = np.stack([Image.fromarray(plane).resize((24, 16), Image.Resampling.BILINEAR) for plane in stored])
    assert set(built.stored["flip"]) == {False, True}
    for image, flip in zip(built["src"], built.stored["flip"], strict=True):
        np.testing.assert_allclose(image[..., ::-1] if flip else image, expected, atol=1e-5)


def test_clip_keeps_sep_and_skips_a_header(make):
    save(make, "a.png", flat(10)), save(make, "b.png", flat(20))
    built = make("clip", "text\tpath\na b\ta.png\nc d e f g\tb.png\n", seq_length=5, **PLAIN)
    text, image, text_seg, image_seg = built.ds.as_tuple(built.batch)
    assert (spelt(text), levels(image).tolist()) == (["<ab>_", "<cde>"], [10, 20])
    assert (digits(text_seg), digits(image_seg)) == (["11110", "11111"], ["1111111"] * 2)
    assert built.summary.dropped == {"tokens cut to fit seq_length": 2}
    assert origin(built.ds, 1) == {"source": "b.png", "text": "c d e f g"}


def test_captions_come_from_lists_and_sidecars_and_stay_in_one_split(make):
    records = [{"path": save(make, f"{n}.png", flat(n)).name, "text": ["a", "b"]} for n in range(12)]
    manifest = make.file("all.jsonl", "\n".join(map(json.dumps, records)))
    built = make("clip", manifest, options={"holdout": 0.5}, **PLAIN)
    held = shardkit.open(built.path, "validation")
    train, validation = levels(built["src_image"]), levels(held.finish(every_view(held))["src_image"])
    assert sorted([*train, *validation]) == sorted([*range(12)] * 2) and not {*train} & {*validation}

    save(make, "set/a.png", flat(1)), save(make, "set/b.png", flat(2)), make.file("set/a.txt", "x y\n")
    built = make("clip", make.folder / "set", seq_length=5, options=LENIENT, **PLAIN)
    assert (spelt(built["src_text"]), built.summary.dropped) == (["<xy>_"], {"inputs: no text": 1})


def test_vilt_never_shows_a_rows_own_image_as_a_negative(make):
    for name, level in (("a", 10), ("copy", 10), ("b", 20), ("c", 30)):
        save(make, f"{name}.png", flat(level))
    built = make("vilt", "a\ta.png\nA\ta.png\na\tcopy.png\nb\tb.png\nc\tc.png\n", seq_length=5, views=200, **PLAIN)
    text, image, target, matched, seg = built.ds.as_tuple(built.batch)
    own, shown = 10 * (target[:, 1] - TOKENS.index("a") + 1), levels(image)
    assert np.array_equal(matched, own == shown) and abs(matched.mean() - 0.5) < 0.07
    assert set(zip(own, shown, strict=True)) == {(a, b) for a in (10, 20, 30) for b in (10, 20, 30)}
    assert set(digits(seg)) == {"111002222222"} and target.shape == seg.shape and not target[:, 2:].any()
    assert (text[:, [0, 2, 3]] == [CLS, SEP, PAD]).all() and shardkit.verify(built.path).ok


def test_vilt_with_one_image_always_matches(make):
    save(make, "a.png", flat(10))
    assert make("vilt", "a\ta.png\nb\ta.png\n", **PLAIN)["tgt_match"].tolist() == [1] * 20


def test_beit(make):
    save(make, "set/a.png", flat(10))
    codes = np.arange(256) * 64
    np.save(make.folder / "set/a.npy", codes.reshape(16, 16))
    built = make("beit", make.folder / "set", image_height=32, image_width=32, patch_size=2, views=100)
    image, target, seg, mask = built.ds.as_tuple(built.batch)
    assert (image.shape, seg.shape, mask.shape) == ((100, 3, 32, 32), (100, 257), (100, 38)) and seg.all()
    for row, positions, counted in zip(target, mask, built["loss_mask"], strict=True):
        assert np.flatnonzero(counted).tolist() == sorted(positions)
        assert np.array_equal(row[positions], codes[positions - 1]) and not row[~counted].any()
    assert set(mask.ravel()) == set(range(1, 257)) and any("code 0" in note for note in built.summary.notes)


@pytest.mark.parametrize("fixed", [False, True])
def test_dalle(make, fixed):
    save(make, "a.png", flat(10))
    manifest = make.file("all.tsv", "text\tpath\tcodes\na\ta.png\t0 1023\nb c d e\ta.png\t[7, 8]\n")
    built = make("dalle", manifest, seq_length=5, codes_per_image=2, sep_after_codes=fixed)
    (a, b, c, d), size = range(5, 9), len(TOKENS)
    assert built["src"].tolist() == [
        [CLS, a, SEP, size, size + 1023, PAD, PAD],
        [CLS, b, c, d, SEP, size + 7, size + 8],
    ]
    ending = [SEP, PAD, PAD] if fixed else [PAD, PAD, SEP]
    assert built["tgt"].tolist() == [[a, SEP, size, size + 1023, *ending], [b, c, d, SEP, size + 7, size + 8, SEP]]
    assert digits(built["seg"]) == ["1112200", "1111122"]
    assert digits(built["loss_mask"]) == ["1111100" if fixed else "1111000", "1111111"]
    assert "pixels" not in built.stored


def test_bad_codes_are_named(make):
    save(make, "a.png", flat(10))
    rows = "".join(f"a\ta.png\t{codes}\n" for codes in ("1 2", "1", "1 1024", "1 -1", "1 2.5", "1 x", ""))
    built = make("dalle", make.file("all.tsv", "text\tpath\tcodes\n" + rows), codes_per_image=2, options=LENIENT)
    assert built.summary.dropped == {
        "inputs: wrong number of codes": 1,
        "inputs: codes outside the codebook": 3,
        "inputs: codes that are not numbers": 1,
        "inputs: no codes": 1,
    }
    with pytest.raises(ShardkitError, match="horizontal_flip needs"):
        make("beit", "a.png\n", image_preprocess=["horizontal_flip"])


def test_codes_from_a_vq_model(make, monkeypatch):
    import torch
    from diffusers import VQModel

    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
    model = VQModel(**blocks, block_out_channels=[8] * 3, norm_num_groups=4, num_vq_embeddings=300).eval()
    model.quantize.embedding.weight.data.normal_(std=0.3)
    model.save_pretrained(make.folder / "pipeline/vqvae")

    def nearest(images):
        with torch.no_grad():
            latents = model.encode(torch.tensor(2 * images - 1, dtype=torch.float32)).latents
            return torch.cdist(latents.flatten(2).mT, model.quantize.embedding.weight).argmin(-1).numpy()

    save(make, "a.png", noise(2))
    vq = {**SMALL, "vq_model": make.folder / "pipeline", "vq_subfolder": "vqvae"}
    flipping = vq | {"patch_size": 4, "pixels": "exact", "image_preprocess": ["horizontal_flip"]}
    built = make("beit", "a.png\n", **flipping, mask_rate=1)
    assert np.array_equal(built["tgt"][:, 1:], nearest(built["src"])) and len(np.unique(built["tgt"])) > 10
    assert set(built.stored["flip"]) == {False, True} and built.ds.settings["codebook_size"] == 300

    save(make, "b.png", noise(3))
    with batch_sizes(monkeypatch) as sizes:
        built = make("beit", "a.png\nb.png\n", **flipping, mask_rate=1)
    assert sizes == [2] and np.array_equal(built["tgt"][:, 1:], nearest(built["src"]))

    pixels = noise(2).transpose(2, 0, 1)[None] / 255
    for normalize, given in ((False, pixels), (True, (pixels - MEAN) / STD)):
        built = make("dalle", "a\ta.png\n", **vq, vq_normalize=normalize)
        assert np.array_equal(built["src"][:, 3:27] - len(TOKENS), nearest(given))

    with pytest.raises(ShardkitError, match="24 codes and 6 patches"):
        make("beit", "a.png\n", **vq)
    with pytest.raises(ShardkitError, match=r"cannot be loaded.*vq_subfolder"):
        make("beit", "a.png\n", vq_model=make.folder / "pipeline")
