"""The accuracy of pretrained models on `image`'s default, beside that on the source files.

    python -m benchmarks.accuracy IMAGES [--models NAME...] [--keep FOLDER]

IMAGES holds one picture of each ImageNet class, with names that sort in the order of the classes, as in the repository
EliSchwartz/imagenet-sample-images. Both sides get the same boxes and flips. Each side takes one core about 5 minutes
for ResNet-50, and 15 for ViT.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import AutoModelForImageClassification

import shardkit
from benchmarks.common import pictures_in, scratch, table
from shardkit import ops
from shardkit.builders import build

MODELS = {"microsoft/resnet-50": "imagenet", "google/vit-base-patch16-224": "half"}  # with their normalisations
SIDE, EVAL_CROP, BATCH = 224, 0.875, 4


def source_crops(files, augment, normalize):
    mean, deviation = np.float32(ops.NORMALIZATIONS[normalize])[..., None, None]
    for row, file in enumerate(files):
        image = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
        seed, aspect = np.int32([row]), np.float32([image.width / image.height])
        if augment:
            box, flip = ops.random_box(seed, aspect), ops.uniform(seed, "flip") < 0.5
        else:
            sides = EVAL_CROP * min(image.size) / np.float32([image.height, image.width])
            box, flip = np.concatenate([(1 - sides) / 2, sides])[None], None
        planes = np.asarray(image).transpose(2, 0, 1)[None].astype(np.float32, order="C") / 255
        yield (ops.resized_crop(planes, box, (SIDE, SIDE), flip)[0] - mean) / deviation


def our_crops(ds, augment, normalize):
    for stored in shardkit.Loader(ds, 1, shuffle=False, epochs=1, augment=False):
        seeds = {"seed": stored["row"].astype(np.int32)} if augment else {}
        yield ds.finish(stored | seeds, normalize=normalize)["pixel_values"][0]


@torch.inference_mode()
def logits_of(name, crops):
    """[evaluation and training, pictures, classes]."""
    model, found = AutoModelForImageClassification.from_pretrained(name).to(memory_format=torch.channels_last), []
    for augment in (False, True):
        each = crops(augment, MODELS[name])
        while batch := [crop for _, crop in zip(range(BATCH), each, strict=False)]:
            pixels = torch.from_numpy(np.stack(batch)).contiguous(memory_format=torch.channels_last)
            found.append(model(pixel_values=pixels).logits.numpy())
    return np.stack(np.split(np.concatenate(found), 2))


def source_logits(name, files, folder):
    path = folder / f"{name.replace('/', '--')}.npy"
    if not path.exists():
        np.save(path, logits_of(name, partial(source_crops, files)))
    return np.load(path)


def lines(name, theirs, ours):
    for crop, *both in zip(("evaluation", "training"), theirs, ours, strict=True):
        was, now = (logits.argmax(1) == np.arange(len(logits)) for logits in both)
        scores = (f"{100 * right.mean():.1f}" for right in (was, now))
        yield [name, crop, *scores, int((was & ~now).sum()), int((now & ~was).sum())]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the source files' logits for the next run")
    args = parser.parse_args()
    if len(files := pictures_in(args.images)) != 1000:
        parser.error(f"{args.images} has {len(files)} pictures, and not one for each of 1,000 classes")
    with scratch() as folder:
        (keep := args.keep or folder).mkdir(parents=True, exist_ok=True)
        build(files, folder / "out", recipe="image", settings={"target": "nothing"}, strict=True, progress=False)
        sizes = [sum(p.stat().st_size for p in each if p.is_file()) for each in (files, (folder / "out").rglob("*"))]
        print(f"{sizes[1] / 1e6:.1f} kB a picture, {sizes[1] / sizes[0]:.3f} of the source files\n", flush=True)
        ours, found = partial(our_crops, shardkit.open(folder / "out")), []
        for name in args.models:
            found += lines(name, source_logits(name, files, keep), logits_of(name, ours))
    table(["Model", "Crop", "Source files", "shardkit", "Turned wrong", "Turned right"], found)


if __name__ == "__main__":
    main()
