"""What block pixels lose and save on the corpus at 192x320, beside JPEG and exact pixels under Zstd."""

import argparse
import io
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numcodecs import Zstd
from numpy.typing import NDArray
from PIL import Image

from benchmarks.common import cpu_seconds, machine, shared_folder, table
from shardkit.builders._sources.input import IMAGE_SUFFIXES, VIDEO_SUFFIXES, File
from shardkit.builders._sources.media import open_media, read_image
from shardkit.builders.media import encode_block, to_patches
from shardkit.ops import decode_block

HEIGHT, WIDTH, PATCH = 192, 320, 16
Pixels = NDArray[np.uint8]


def pictures(corpus: Path, frames_each: int) -> Iterator[tuple[str, Image.Image]]:
    """Evenly spaced frames of every video, and every image."""
    for path in sorted([*(corpus / "video").iterdir(), *(corpus / "images").iterdir()]):
        file = File(path.name, str(path), path.stat().st_size)
        if path.suffix in IMAGE_SUFFIXES:
            yield "images", read_image(file)
        elif path.suffix in VIDEO_SUFFIXES:
            with open_media(file) as media:
                times_s = [(i + 0.5) / frames_each * media.duration_s for i in range(frames_each)]
                yield from (("video frames", Image.fromarray(frame)) for frame in media.frames(times_s))


def stretched(image: Image.Image) -> Pixels:
    """Padding would be free of error, and flatter every encoding, so the picture fills the frame."""
    return np.asarray(image.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR))


def block(frame: Pixels) -> tuple[int, NDArray[np.float32]]:
    encoded = encode_block(frame, PATCH)
    return encoded.size, 255 * decode_block(encoded, PATCH, "float32")


def jpeg(frame: Pixels) -> tuple[int, Pixels]:
    stream = io.BytesIO()
    Image.fromarray(frame).save(stream, "JPEG", quality=90)
    return stream.tell(), to_patches(np.asarray(Image.open(stream)), PATCH)


def exact(frame: Pixels) -> tuple[int, Pixels]:
    patches = to_patches(frame, PATCH)
    return len(Zstd(3).encode(patches)), patches


def measure(frames: list[Pixels], encoding: Callable[[Pixels], tuple[int, NDArray[np.generic]]]) -> list[str]:
    sizes, decoded = zip(*map(encoding, frames), strict=True)
    errors = np.mean((np.array(decoded, np.float32) - to_patches(np.array(frames), PATCH)) ** 2, axis=(1, 2))
    with np.errstate(divide="ignore"):
        psnrs = 10 * np.log10(255**2 / errors)
    quality = [f"{value:.1f}" if errors.any() else "exact" for value in (np.median(psnrs), psnrs.min())]
    return [f"{len(frames) * frames[0].size / sum(sizes):.2f}x", *quality]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one frame of each video in place of six")
    frames_each = 1 if parser.parse_args().quick else 6
    found = [(kind, stretched(image)) for kind, image in pictures(shared_folder() / "corpus", frames_each)]
    frames = [frame for _, frame in found]
    rows = [["block", f"all {len(frames)}", *measure(frames, block), "3.2x, median 44 dB"]]
    for group in ("video frames", "images"):
        some = [frame for kind, frame in found if kind == group]
        rows.append(["block", f"{len(some)} {group}", *measure(some, block), ""])
    for name, encoding in (("JPEG 90", jpeg), ("exact, Zstd 3", exact)):
        rows.append([name, f"all {len(frames)}", *measure(frames, encoding), ""])
    print(machine(), end="\n\n")
    table(["Stored as", "Pictures", "Smaller by", "Median PSNR, dB", "Lowest PSNR, dB", "Target"], rows)

    start = cpu_seconds()
    encoded = encode_block(np.array(frames), PATCH)
    middle = cpu_seconds()
    decode_block(encoded, PATCH, "float32")
    costs_ms = [1000 * seconds / len(frames) for seconds in (middle - start, cpu_seconds() - middle)]
    table(["Block pixels in NumPy", "CPU-ms a frame"], zip(("encode", "decode"), costs_ms, strict=True))


if __name__ == "__main__":
    main()
