"""Whether a pretrained ViT predicts from `image`'s evaluation batches what it does from its own processor's.

    python -m benchmarks.agreement [IMAGES]

Without a folder of images, it takes the test data's photographs and frames of its videos. For scale, it also gives the
agreement of the processor with itself, once the images have been saved as JPEG.
"""

import argparse
from pathlib import Path

import torch
from PIL import Image, ImageOps
from transformers import AutoImageProcessor, ViTForImageClassification

import shardkit
from benchmarks.common import scratch, shared_folder, table
from shardkit.builders import Accepts, build, find_inputs, media
from shardkit.readers.torch import batches

MODEL = "google/vit-base-patch16-224"
SETTINGS = {"target": "nothing", "normalize": "half", "eval_crop": "whole"}  # its processor stretches the whole image
ENCODINGS = {
    "Their own size (default)": {},
    "256x256, exact": {"pixels": "exact"},
    "256x256, block": {"pixels": "block"},
    "256x256, dense, 6x": {"pixel_ratio": 6},
    "256x256, dense, 12x": {"pixel_ratio": 12},
}


def upright(file):
    return ImageOps.exif_transpose(Image.open(file)).convert("RGB")


@torch.no_grad()
def logits_of_processor(model, files):
    processor = AutoImageProcessor.from_pretrained(MODEL)
    return torch.cat([model(**processor(upright(file), return_tensors="pt")).logits for file in files])


@torch.no_grad()
def logits_of_dataset(model, ds):
    loader = shardkit.Loader(ds, min(len(ds), 8), shuffle=False, epochs=1, augment=False)
    return torch.cat([model(**ds.finish(stored)).logits[stored["valid"]] for stored in batches(loader)])


def collect(folder, frames_a_video=4):
    corpus = shared_folder() / "corpus"
    for item in find_inputs(corpus / "images", Accepts(media=media.IMAGE_SUFFIXES)):
        media.read_image(item.file).save(folder / f"{item.name}.png", compress_level=1)
    for item in find_inputs(corpus / "video", Accepts(media=media.VIDEO_SUFFIXES)):
        with media.open_media(item.file) as video:
            times_s = [video.duration_s * (number + 0.5) / frames_a_video for number in range(frames_a_video)]
            for number, frame in enumerate(video.frames(times_s)):
                Image.fromarray(frame).save(folder / f"{item.name}-{number}.png", compress_level=1)


def line(name, size, ours, theirs):
    same, is_sure = ours.argmax(1) == theirs.argmax(1), theirs.softmax(1).amax(1) > 0.5
    in_five = (ours.topk(5).indices == theirs.argmax(1, keepdim=True)).any(1)
    counts = (f"{int(each.sum())} of {len(each)}" for each in (same, same[is_sure], in_five))
    return [name, size / 1e3, *counts, float((ours - theirs).abs().mean())]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path, nargs="?")
    images, model, lines = parser.parse_args().images, ViTForImageClassification.from_pretrained(MODEL), []
    with scratch() as folder:
        if images is None:
            (images := folder / "images").mkdir()
            collect(images)
        files = [item.file.location for item in find_inputs(images, Accepts(media=media.IMAGE_SUFFIXES))]
        theirs = logits_of_processor(model, files)
        for name, settings in ENCODINGS.items():
            build(files, folder / name, recipe="image", settings=SETTINGS | settings, strict=True, progress=False)
            ds = shardkit.open(folder / name)
            size = sum(row.get("image/length", row["image"].nbytes) for row in ds) / len(ds)
            lines.append(line(name, size, logits_of_dataset(model, ds), theirs))
        copies = [folder / f"{number}.jpg" for number in range(len(files))]
        for file, copy in zip(files, copies, strict=True):
            upright(file).resize((256, 256), Image.Resampling.BICUBIC).save(copy, quality=90)
        size = sum(copy.stat().st_size for copy in copies) / len(copies)
        lines.append(line("The processor, on JPEG 90 at 256x256", size, logits_of_processor(model, copies), theirs))
    header = ["Pixels", "kB an image", "Same class", "Same, where the model is over 50% sure", "In the top five"]
    table([*header, "Mean difference of logits"], lines)


if __name__ == "__main__":
    main()
