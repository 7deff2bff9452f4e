"""The accuracy of a pretrained model on stored pixels, beside that on the source files.

    python -m benchmarks.accuracy IMAGES [--model NAME]

IMAGES holds one picture of each ImageNet class, with names that sort in the order of the classes, as in the repository
EliSchwartz/imagenet-sample-images. `image` gets the same boxes and flips as the source files. Recipes such as `reserve`
and `vit` store pictures at the model's size, so for their encodings the evaluation crop itself is encoded.
"""

import argparse
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import AutoModelForImageClassification

import shardkit
from benchmarks.common import pictures_in, scratch, table
from benchmarks.pixels import ENCODINGS
from shardkit import ops
from shardkit.builders import build

MODELS = {"microsoft/resnet-50": "imagenet", "google/vit-base-patch16-224": "half"}  # with their normalisations
SIDE, EVAL_CROP, BATCH = 224, 0.875, 4


def source_crops(files, augment):
    for row, file in enumerate(files):
        image = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
        seed, aspect = np.int32([row]), np.float32([image.width / image.height])
        if augment:
            box, flip = ops.random_box(seed, aspect), ops.uniform(seed, "flip") < 0.5
        else:
            sides = EVAL_CROP * min(image.size) / np.float32([image.height, image.width])
            box, flip = np.concatenate([(1 - sides) / 2, sides])[None], None
        planes = np.asarray(image).transpose(2, 0, 1)[None].astype(np.float32, order="C") / 255
        yield ops.resized_crop(planes, box, (SIDE, SIDE), flip)[0]


def our_crops(ds, augment):
    for stored in shardkit.Loader(ds, 1, shuffle=False, epochs=1, augment=False):
        seeds = {"seed": stored["row"].astype(np.int32)} if augment else {}
        yield ds.finish(stored | seeds, normalize=None)["pixel_values"][0]


def encoded_crops(files, encoding):
    for crop in source_crops(files, False):
        _, decoded = ENCODINGS[encoding](np.uint8(np.rint(255 * crop.clip(0, 1))).transpose(1, 2, 0))
        yield decoded.transpose(2, 0, 1) / 255


@torch.inference_mode()
def is_right(name, crops):
    """Whether the model gives each crop the class of its place."""
    model, found = AutoModelForImageClassification.from_pretrained(name).to(memory_format=torch.channels_last), []
    mean, deviation = np.float32(ops.NORMALIZATIONS[MODELS[name]])[..., None, None]
    while batch := list(islice(crops, BATCH)):
        pixels = torch.from_numpy((np.float32(batch) - mean) / deviation).contiguous(memory_format=torch.channels_last)
        found += model(pixel_values=pixels).logits.argmax(1).tolist()
    return np.equal(found, range(len(found)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("--model", choices=MODELS, default=next(iter(MODELS)))
    args, lines = parser.parse_args(), []
    if len(files := pictures_in(args.images)) != 1000:
        parser.error(f"{args.images} has {len(files)} pictures, and not one for each of 1,000 classes")
    with scratch() as folder:
        build(files, folder / "out", recipe="image", settings={"target": "nothing"}, strict=True, progress=False)
        ds, source = (
            shardkit.open(folder / "out"),
            [is_right(args.model, source_crops(files, a)) for a in (False, True)],
        )
        cases = {
            "`image`, evaluation crops": (source[0], our_crops(ds, False)),
            "`image`, training crops": (source[1], our_crops(ds, True)),
            **{
                f"{name}, at the model's size": (source[0], encoded_crops(files, name))
                for name in ("Block", "Dense, 12x")
            },
        }
        for name, (was, crops) in cases.items():
            now = is_right(args.model, crops)
            scores = (f"{100 * right.mean():.1f}" for right in (was, now))
            lines.append([name, *scores, int((was & ~now).sum()), int((now & ~was).sum())])
    table([args.model, "Source files", "shardkit", "Turned wrong", "Turned right"], lines)


if __name__ == "__main__":
    main()
