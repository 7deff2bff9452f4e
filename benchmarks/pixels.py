"""What each encoding of pixels loses and saves at 192x320, beside JPEG; and what mel4 loses.

No profile of dense pixels was learnt from the corpus or from Kodak's photographs.
"""

import argparse
import io
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import shardkit
from benchmarks.common import cpu_seconds, machine, scratch, shared_folder, table
from benchmarks.hard_pictures import hard_pictures
from shardkit import ops
from shardkit.builders import File, build, media

SIZE, ODD_SIZE, PATCH = (192, 320), (187, 315), 16
DINO = "facebook/dinov2-small"


def corpus_pictures(corpus, frames_each):
    """Evenly spaced frames of every video, and every image."""
    for path in sorted([*(corpus / "video").iterdir(), *(corpus / "images").iterdir()]):
        file = File(path.name, str(path), path.stat().st_size)
        if path.suffix in media.IMAGE_SUFFIXES:
            yield "images", media.read_image(file)
        elif path.suffix in media.VIDEO_SUFFIXES:
            with media.open_media(file) as video:
                times_s = [(i + 0.5) / frames_each * video.duration_s for i in range(frames_each)]
                yield from (("video frames", Image.fromarray(frame)) for frame in video.frames(times_s))


def stretched(image, size=SIZE):
    """Padding would be free of error, and flatter every encoding, so the picture fills the frame."""
    return np.asarray(image.convert("RGB").resize(size[::-1], Image.Resampling.BILINEAR))


def block(picture):
    height, width, _ = picture.shape
    padded = np.pad(picture, [(0, -height % PATCH), (0, -width % PATCH), (0, 0)], "edge")
    stored = media.encode_block(padded, PATCH)
    return stored.size, 255 * ops.from_patches(ops.decode_block(stored, PATCH), PATCH, padded.shape[:2])[
        :height, :width
    ]


def dense(picture, ratio):
    stored = media.encode_dense(picture, ratio)
    return stored.size, 255 * ops.decode_dense(stored, picture.shape[:2])


def jpeg(picture, quality):
    stream = io.BytesIO()
    Image.fromarray(picture).save(stream, "JPEG", quality=quality)
    return stream.tell(), np.asarray(Image.open(stream), np.float32)


ENCODINGS = {
    "Block": block,
    **{f"Dense, {ratio}x": partial(dense, ratio=ratio) for ratio in (4, 8, 12, 24)},
    "JPEG 90": partial(jpeg, quality=90),
}


def quality(pictures, decoded):
    """The median PSNR in dB and, in brackets, the lowest."""
    errors = np.mean(np.square(np.array(decoded) - np.array(pictures)), axis=(1, 2, 3))
    if errors.max() < 1e-6:
        return "exact"
    psnrs = 10 * np.log10(255**2 / np.maximum(errors, 1e-6))
    return f"{np.median(psnrs):.1f} ({psnrs.min():.1f})"


def drifts(pictures, versions):
    """For each version of the pictures, the median and highest cosine distance of DINOv2's pooled features."""
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(DINO).eval()

    def features(levels):
        pixels = (np.array(levels) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        with torch.no_grad():
            return model(pixel_values=torch.from_numpy(pixels).float().permute(0, 3, 1, 2)).pooler_output

    exact = features(pictures)
    for version in versions:
        distances = (1 - torch.cosine_similarity(exact, features(version))).numpy()
        yield f"{np.median(distances):.4f} ({distances.max():.3f})"


def pixels(sets, with_drift):
    lines, for_drift = [], []
    for name, pictures in sets.items():
        results = [list(zip(*map(encoding, pictures), strict=True)) for encoding in ENCODINGS.values()]
        lines.append([f"{name} ({len(pictures)})", *(quality(pictures, decoded) for _, decoded in results)])
        if name == next(iter(sets)):
            lines.append(["smaller by", *(f"{np.size(pictures) / sum(sizes):.1f}x" for sizes, _ in results)])
        if name in ("Kodak", "images"):
            for_drift.append([pictures, *(decoded for _, decoded in results)])
    if with_drift:
        pictures, *versions = (np.concatenate(parts) for parts in zip(*for_drift, strict=True))
        lines.append([f"Drift on {len(pictures)} photographs (highest)", *drifts(pictures, versions)])
    table(["Median PSNR, dB (lowest)", *ENCODINGS], lines)


def encoding_costs(frames):
    lines = []
    for name, encode in {
        "Block": partial(media.encode_block, patch_size=PATCH),
        "Dense, 12x": media.encode_dense,
    }.items():
        start = cpu_seconds()
        encode(np.array(frames))
        lines.append([name, 1000 * (cpu_seconds() - start) / len(frames)])
    table(["To encode", "CPU-ms a frame"], lines)


def mels(folders):
    lines = []
    for videos in folders:
        with scratch() as out:
            settings = {"num_segments": 4, "output_grid": [1, 1]}
            build([videos], out / "built", settings=settings, views=1, max_failed="100%")  # many have no transcript
            levels = np.concatenate([row["mel"] for row in shardkit.open(out / "built")])
        squares = np.square(ops.decode_mel4(media.encode_mel4(levels), levels.shape[1:]) - levels.astype(float))
        lines.append([videos.name, len(levels), squares.mean() ** 0.5, squares.mean((1, 2)).max() ** 0.5])
    table(["mel4 on", "Segments", "RMS error in levels (target 1.4)", "In the worst segment"], lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kodak", type=Path, help="a folder with the 24 PNG files of Kodak's PhotoCD sampler")
    parser.add_argument("--talks", type=Path, help="more captioned videos for mel4")
    parser.add_argument("--quick", action="store_true", help="one frame of each video in place of six, and no drift")
    arguments, corpus = parser.parse_args(), shared_folder() / "corpus"
    photographs = [Image.open(path) for path in sorted(arguments.kodak.glob("*.png"))] if arguments.kodak else []
    sets = {"Kodak": list(map(stretched, photographs))} if photographs else {}
    for kind, image in corpus_pictures(corpus, 1 if arguments.quick else 6):
        sets.setdefault(kind, []).append(stretched(image))
    if photographs:
        sets["Kodak at {}x{}".format(*ODD_SIZE)] = [stretched(image, ODD_SIZE) for image in photographs]
    print(machine(), end="\n\n")
    pixels(sets | hard_pictures(SIZE), with_drift=not arguments.quick)
    encoding_costs(sets["video frames"])
    mels([corpus / "video", *([arguments.talks] if arguments.talks else [])])


if __name__ == "__main__":
    main()
