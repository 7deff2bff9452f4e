"""`image`: the corpora that it reads, and its batches against torchvision's transforms."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision import transforms

import shardkit
from shardkit import Loader, ShardkitError, UsageError, ops
from shardkit.builders._registry import built_in
from shardkit.builders.text import Tokenizer
from tests.support.fresh import built, first_batch, image_bytes, in_each_framework, origins, vocabulary, write_tar

SMALL = {"stored_size": [32, 32], "size": 16}


def save(folder, *names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(image_bytes(seed))
    return folder


def labels_of(ds):
    stored = first_batch(ds)
    return {ds.describe(row)["source"]: label for row, label in enumerate(ds.finish(stored)["labels"].tolist())}


def captions_of(ds):
    return {origin["source"]: origin["captions"] for origin in origins(ds)}


@pytest.fixture(scope="module")
def captioned(tmp_path_factory):
    folder = save(tmp_path_factory.mktemp("captioned"), "a.jpg", "b.jpg", "c.jpg")
    rows = ["a.jpg,a cat", "b.jpg,the dog", "a.jpg,the red cat sits", "a.jpg,one", "c.jpg," + "a blue dog runs " * 5]
    (folder / "captions.csv").write_text("\n".join(["image,caption", *rows]))
    return built("image", folder / "captions.csv", folder / "ds", tokenizer=vocabulary(folder), text_length=8, **SMALL)


def test_imagenet_folders_give_sorted_classes(tmp_path):
    save(tmp_path / "train", "n02/x.JPEG", "n01/y.JPEG", "n01/z.JPEG")
    (tmp_path / "train/scores.csv").write_text("path,score\nn02/x.JPEG,7\n")
    ds = built("image", tmp_path / "train", tmp_path / "ds", **SMALL)
    assert labels_of(ds) == {"n01/y.JPEG": 0, "n01/z.JPEG": 0, "n02/x.JPEG": 1}
    assert ds.settings["classes"] == ["n01", "n02"]
    assert any("folders are taken for their classes" in note for note in ds.summary.notes)
    assert set(ds.finish(first_batch(ds))) == {"pixel_values", "labels", "row", "view", "valid"}


def test_imagenets_own_tars_are_classes_on_request(tmp_path):
    for number in (2, 1):
        write_tar(tmp_path / f"n0{number}.tar", {f"n0{number}_7.JPEG": image_bytes(number)})
    ds = built("image", tmp_path / "*.tar", tmp_path / "ds", target="label", **SMALL)
    assert labels_of(ds) == {"n01.tar/n01_7.JPEG": 0, "n02.tar/n02_7.JPEG": 1}


def test_images_with_nothing_beside_them_are_stored_alone(tmp_path):
    ds = built("image", save(tmp_path / "in", "a.jpg", "b.jpg"), tmp_path / "ds", **SMALL)
    assert set(ds.finish(ds[0])) == {"pixel_values"}
    assert any("no labels or captions" in note for note in ds.summary.notes)


def test_img2datasets_tars(tmp_path):
    (tmp_path / "in").mkdir()
    members = {"000000000.jpg": image_bytes(0), "000000000.json": {"caption": "a red\ncat", "key": "000000000"}}
    members |= {
        "000000000.txt": "a red\ncat",
        "000000001.jpg": image_bytes(1),
        "000000001.txt": "one\r\ntwo\r\n\r\none",
    }
    write_tar(tmp_path / "in/00000.tar", members | {"000000002.jpg": image_bytes(2), "000000002.txt": " "})
    (tmp_path / "in/00000_stats.json").write_text("{}")
    ds = built("image", tmp_path / "in", tmp_path / "ds", False, tokenizer=vocabulary(tmp_path), **SMALL)
    assert captions_of(ds) == {"00000.tar/000000000.jpg": ["a red\ncat"], "00000.tar/000000001.jpg": ["one", "two"]}
    assert ds.summary.dropped == {"inputs: no caption": 1}


def test_coco_with_the_default_tokenizer_gives_siglips_ids(shared, tmp_path):
    from transformers import AutoTokenizer

    coco = json.loads((shared / "corpus/images/captions_val2017.json").read_text())
    ds = built("image", shared / "corpus/images", tmp_path / "ds", False, **SMALL)
    names = {image["file_name"]: image["id"] for image in coco["images"]}
    assert len(ds) == 10
    for source, captions in captions_of(ds).items():
        assert captions == [
            each["caption"].strip() for each in coco["annotations"] if each["image_id"] == names[source]
        ]
    firsts = [ds.describe(row)["captions"][0] for row in range(len(ds))]
    theirs = AutoTokenizer.from_pretrained("google/siglip-base-patch16-224")(firsts, padding="max_length")
    assert ds.finish(first_batch(ds, augment=False))["input_ids"].tolist() == theirs["input_ids"]


def test_hugging_face_parquet_keeps_its_class_numbers_and_lists_of_captions(tmp_path):
    import datasets

    images = [{"bytes": image_bytes(seed, "png"), "path": None} for seed in range(2)]
    table = datasets.Dataset.from_dict({"image": images, "label": [1, 0], "caption": [["a cat", "one"], ["a dog"]]})
    table = table.cast_column("image", datasets.Image()).cast_column("label", datasets.ClassLabel(names=["z", "y"]))
    table.to_parquet(tmp_path / "train.parquet")
    ds = built("image", tmp_path / "train.parquet", tmp_path / "a", target="label", **SMALL)
    assert (list(labels_of(ds).values()), ds.settings["classes"]) == ([1, 0], ["z", "y"])
    ds = built("image", tmp_path / "train.parquet", tmp_path / "b", tokenizer=vocabulary(tmp_path), **SMALL)
    assert list(captions_of(ds).values()) == [["a cat", "one"], ["a dog"]]
    assert any("captions and labels" in note for note in ds.summary.notes)


@pytest.mark.parametrize("recipe", ["image", "vit"])
@pytest.mark.parametrize(("other", "is_twin"), [("Red fox", True), ("red  fox", True), ("red box", False)])
def test_classes_that_differ_only_in_case_or_spaces_are_warned_of(tmp_path, recipe, other, is_twin):
    save(tmp_path, "a.jpg", "b.jpg")
    (tmp_path / "t.csv").write_text(f"path,label\na.jpg,red fox\nb.jpg,{other}\n", "utf-8")
    ds = built(recipe, tmp_path / "t.csv", tmp_path / "ds", pixels="exact")
    assert len(ds.settings["classes"]) == 2
    assert any("differ only in case or spaces" in note for note in ds.summary.notes) == is_twin


def test_labels_that_disagree_are_several_or_cost_their_image(tmp_path):
    save(tmp_path, "a.jpg", "b.jpg")
    (tmp_path / "t.csv").write_text("path,label,by\na.jpg,cat,1\na.jpg,dog,2\nb.jpg,cat,1\nb.jpg,cat,2\n")
    ds = built("image", tmp_path / "t.csv", tmp_path / "several", **SMALL)
    assert labels_of(ds) == {"a.jpg": [1, 1], "b.jpg": [1, 0]}
    assert any(note.startswith("Warning: some inputs have several labels") for note in ds.summary.notes)
    ds = built("image", tmp_path / "t.csv", tmp_path / "ds", False, multi_label=False, **SMALL)
    assert (labels_of(ds), ds.summary.dropped) == ({"b.jpg": 0}, {"inputs: several labels": 1})


def test_an_image_is_one_row_and_each_example_draws_one_caption(captioned):
    ds, tokenizer = captioned, Tokenizer(captioned.asset("tokenizer.json"))
    assert len(ds) == 3
    stored = first_batch(ds, 900)
    batch = ds.finish(stored)
    texts = [
        tokenizer.decode(ids[mask == 1]) for ids, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)
    ]
    sources = [ds.describe(row)["source"] for row in range(3)]
    found = Counter(zip((sources[row] for row in stored["row"]), texts, strict=True))
    assert found.pop(("b.jpg", "[CLS] the dog [SEP]")) == 300
    assert found.pop(("c.jpg", "[CLS] a blue dog runs a blue [SEP]")) == 300
    assert set(found) == {("a.jpg", f"[CLS] {text} [SEP]") for text in ("a cat", "the red cat sits", "one")}
    assert min(found.values()) > 75
    assert ds.summary.counts["captions cut to fit text_length"] == 1
    assert tokenizer.decode(ds.finish(ds[sources.index("a.jpg")])["input_ids"][:4]) == "[CLS] a cat [SEP]"


def test_batches_are_equal_in_every_framework_and_differ_in_every_epoch(captioned):
    stored = first_batch(captioned, 30)
    first, *others = in_each_framework(captioned.finish, stored)
    for other in others:
        np.testing.assert_allclose(other["pixel_values"], first["pixel_values"], atol=2e-4)
        assert np.array_equal(other["input_ids"], first["input_ids"])
    assert len({pixels.tobytes() for pixels in first["pixel_values"]}) == 30


@pytest.mark.parametrize(("height", "width"), [(60, 180), (200, 100)])
def test_a_crop_shows_its_box_of_the_true_picture(tmp_path, height, width):
    """Red tells the line and green the column, so each crop tells where it was cut."""
    down, across = np.meshgrid((np.arange(height) + 0.5) / height, (np.arange(width) + 0.5) / width, indexing="ij")
    Image.fromarray(np.uint8(np.stack([down, across, 0 * down], 2) * 255 + 0.5)).save(tmp_path / "a.png")
    ds = built("image", tmp_path / "a.png", tmp_path / "ds", stored_size=[64, 64], size=8, pixels="exact")
    stored = first_batch(ds, 400)
    crops = ds.finish(stored, normalize=None, crop_scale=(0.2, 0.4), crop_ratio=(1, 1))["pixel_values"]
    tall, wide = (crops[:, 0, 6, 0] - crops[:, 0, 1, 0]) * 1.6, (crops[:, 1, 0, 6] - crops[:, 1, 0, 1]) * 1.6
    np.testing.assert_allclose(tall * height, np.abs(wide) * width, atol=2)
    assert 0.19 < np.abs(tall * wide).min() < np.abs(tall * wide).max() < 0.41
    assert 160 < (wide < 0).sum() < 240
    unflipped = ds.finish(stored, flip=False)["pixel_values"]
    assert (unflipped[:, 1, 0, 6] > unflipped[:, 1, 0, 1]).all()
    for position, wanted in ((0, 0), (1, 1)):
        crop = ds.finish(ds[0], normalize=None, eval_crop=1, crop_position=position)["pixel_values"]
        half = min(height, width) / max(height, width) / 2
        assert crop[int(width > height)].mean() == pytest.approx(abs(wanted - half), abs=0.005)
        assert crop[int(width < height)].mean() == pytest.approx(0.5, abs=0.005)


@pytest.mark.parametrize(("pixels", "most_error"), [("exact", 0.012), ("block", 0.013), ("dense", 0.016)])
def test_evaluation_gives_torchvisions_centre_crop(shared, tmp_path, pixels, most_error):
    files = [
        shared / "corpus/images" / name for name in ("000000006818.jpg", "000000122745.jpg", "exif_orientation6.jpg")
    ]
    ds = built("image", files, tmp_path / "ds", pixels=pixels, size=112, target="nothing")
    mean, spread = ops.NORMALIZATIONS["imagenet"]
    theirs = transforms.Compose(
        [transforms.Resize(128), transforms.CenterCrop(112), transforms.ToTensor(), transforms.Normalize(mean, spread)]
    )
    wanted = torch.stack([theirs(ImageOps.exif_transpose(Image.open(file)).convert("RGB")) for file in files]).numpy()
    found = ds.finish(first_batch(ds, augment=False))["pixel_values"]
    assert np.abs(found - wanted).mean() * spread[0] < most_error


def test_the_names_of_normalisations_are_those_of_transformers(captioned):
    from transformers import image_utils as theirs

    stored = captioned[0]
    plain = captioned.finish(stored, normalize=None)["pixel_values"]
    for name, prefix in (("imagenet", "IMAGENET_DEFAULT"), ("half", "IMAGENET_STANDARD"), ("clip", "OPENAI_CLIP")):
        mean, spread = (getattr(theirs, f"{prefix}_{part}") for part in ("MEAN", "STD"))
        wanted = (plain - np.reshape(mean, (3, 1, 1))) / np.reshape(spread, (3, 1, 1))
        for given in (name, (mean, spread)):
            np.testing.assert_allclose(captioned.finish(stored, normalize=given)["pixel_values"], wanted, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"size": 0},
        {"size": "big"},
        {"eval_crop": 2},
        {"eval_crop": "all"},
        {"normalize": "vit"},
        {"crop_position": 3},
        {"szie": 8},
    ],
    ids=str,
)
def test_a_wrong_option_is_named(captioned, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        captioned.finish(captioned[0], **options)


def test_wrong_settings_are_refused(tmp_path):
    save(tmp_path, "a.jpg")
    (tmp_path / "a.txt").write_text("a cat")
    for settings in (
        {"size": [1, 2, 3]},
        {"crop_scale": [1, 0.5]},
        {"pad_token": "<nope>"},
        {"pixel_ratio": 8, "pixels": "block"},
    ):
        with pytest.raises(UsageError, match=next(iter(settings))):
            built("image", tmp_path / "a.jpg", tmp_path / "ds", tokenizer=vocabulary(tmp_path), **settings)


def test_datasets_mix_unless_their_classes_differ(tmp_path):
    a, b, c = (
        built("image", save(tmp_path / name, *files), tmp_path / f"{name}.ds", **SMALL)
        for name, files in {
            "a": ("x/1.jpg", "y/1.jpg"),
            "b": ("x/2.jpg", "y/2.jpg"),
            "c": ("y/1.jpg", "z/1.jpg"),
        }.items()
    )
    mixed = shardkit.mix([a, b])
    assert mixed.finish(next(iter(Loader(mixed, 4))))["pixel_values"].shape == (4, 3, 16, 16)
    with pytest.raises(ShardkitError, match="classes"):
        shardkit.mix([a, c])


@pytest.mark.parametrize(
    ("key", "place", "value", "fault"),
    [
        ("aspect", 0, np.nan, "not a positive number"),
        ("captions", (0, 0, 1), 200, "an id outside the vocabulary"),
        ("captions", (0, 0, 7), 5, "text in the padding"),
        ("caption_lengths", (0, 0), 9, "over text_length"),
        ("captions/length", 0, 0, "none, or not one length each"),
    ],
)
def test_each_invariant_can_fail(captioned, key, place, value, fault):
    kind = built_in("image")
    recipe = kind(
        kind.settings_type.from_values(captioned.settings), {"tokenizer.json": captioned.asset("tokenizer.json")}
    )
    stored = first_batch(captioned)
    assert shardkit.verify(captioned._storage.where).ok
    stored[key][place] = value
    assert [(found, wrong.tolist()) for _, found, wrong in recipe.check(stored) if wrong.any()] == [
        (fault, [True, False, False])
    ]
