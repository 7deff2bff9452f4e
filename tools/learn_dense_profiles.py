"""Learns the profiles of dense pixels from folders of pictures, and prints them.

    python tools/learn_dense_profiles.py CID22/ clic2025/ > profiles.txt

shardkit/_encodings/dense_profiles.txt came from this script. That file is part of the format, so never replace it:
better profiles need a new encoding with a name of its own.
"""

import argparse
import string
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from shardkit._encodings.dense_format import PROFILES, Book
from shardkit.builders._features import dense_pixels as encoder

HEIGHT, WIDTH = 192, 320
CROPS, DRAWINGS, ROUNDS, KEPT_SHARE = 4, 120, 20, 0.3
RATIOS = (4, 6, 8, 8, 10, 12, 12, 12, 14, 16, 20, 24)
MOST_BITS = {64: 608, 256: 1376}  # of a profile, by its coefficients. A TPU's cost grows with these.
FILTERS = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.BOX, Image.Resampling.LANCZOS)
DIGITS = string.digits + string.ascii_lowercase


def crops(path, rng):
    """At several scales, since a picture's statistics depend on how far it was shrunk."""
    image = Image.open(path).convert("RGB")
    for _ in range(CROPS):
        share = rng.uniform(0.4, 1)
        width, height = image.width * share, image.height * share * rng.uniform(0.6, 1)
        left, top = rng.uniform(0, image.width - width), rng.uniform(0, image.height - height)
        box = left, top, left + width, top + height
        yield np.asarray(image.resize((WIDTH, HEIGHT), FILTERS[rng.integers(len(FILTERS))], box))


def drawing(rng):
    """Something like a slide: text and flat shapes, in plain or saturated colours, and at times noise."""

    def colour():
        return tuple((rng.integers(0, 256, 3) if rng.random() < 0.5 else 255 * rng.integers(0, 2, 3)).tolist())

    zoom = int(rng.integers(1, 4))
    image = Image.new("RGB", (WIDTH * zoom, HEIGHT * zoom), colour() if rng.random() < 0.5 else "white")
    draw = ImageDraw.Draw(image)
    for _ in range(rng.integers(8)):
        corners = np.sort(rng.integers(0, image.size, (2, 2)), 0).ravel().tolist()
        (draw.rectangle if rng.random() < 0.6 else draw.ellipse)(corners, colour())
    for _ in range(rng.integers(3, 14)):
        words = "".join(rng.choice(list(string.ascii_letters + " " * 10), rng.integers(5, 50)))
        font = ImageFont.load_default(int(rng.integers(7, 28)) * zoom)
        draw.text(rng.integers(0, [image.width // 2, image.height]).tolist(), words, colour(), font)
    pixels = np.asarray(image.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))
    noise = rng.normal(0, rng.choice([0, 0, 0, 0, 0, 0, 3, 10, 60]), pixels.shape)
    return np.clip(pixels + noise, 0, 255).astype(np.uint8)


def sample(picture, rng):
    """Some of a picture's blocks of luma, and of chroma: their coefficients in steps, and their weights."""
    found = encoder.transform(picture, (HEIGHT, WIDTH))
    step = encoder.guess_step(found.coefficients, 8 * (picture.size / rng.choice(RATIOS) - HEIGHT * WIDTH * 6 / 256))
    for x, weights in zip(found.coefficients, found.weights, strict=True):
        kept = (rng.random(len(x)) < KEPT_SHARE) & (weights > 0)
        yield x[kept] / np.float32(step), weights[kept]


def fixed_profiles(count):
    """Those that are not learnt, so that flat and extreme blocks are served whatever the pictures were."""
    side = round(count**0.5)
    frequency = np.hypot(*np.mgrid[:side, :side]).ravel()
    flat = [(np.where(frequency == 0, width, 0), scale) for width, scale in ((0, 0), (8, 10), (10, 10), (12, 35))]
    falling = []
    for share in (0.6, 0.8, 1):
        tries = (np.clip(top - np.log2(1 + frequency), 0, 12).astype(int) for top in np.arange(14, 0, -0.05))
        falling.append((next(widths for widths in tries if widths.sum() <= share * MOST_BITS[count]), 35))
    return flat + falling


def fit_profile(histogram, members):
    """The best widths and scales for one profile's blocks, from their weighted [coefficients, sizes]."""
    errors = np.tensordot(histogram, encoder.expected_errors(), 1)
    errors[:, :, :5] = np.inf  # finer scales than these would only fit noise
    price = encoder.PRICE * members + 1e-6
    while (widths := (errors.min(2) + price * np.arange(errors.shape[1])).argmin(1)).sum() > MOST_BITS[len(errors)]:
        price *= 1.1
    return widths, errors[np.arange(len(errors)), widths].argmin(1) * (widths > 0)


def learn(x, weights, rng):
    """Lloyd's algorithm on error + PRICE x bits, started from random blocks' energies."""
    sizes, count, levels = encoder.size_numbers(x), x.shape[1], len(encoder.SIZES)
    energies = np.log2(1 + encoder.SIZES**2)[sizes]
    chances = np.sqrt(energies.sum(1, dtype=np.float64) + 1)
    centres = energies[rng.choice(len(sizes), PROFILES, replace=False, p=chances / chances.sum())]
    chosen = (np.square(centres).sum(1) - 2 * energies @ centres.T).argmin(1)
    for _ in range(ROUNDS):
        cells = (chosen[:, None] * count + np.arange(count)) * levels + sizes
        histograms = np.bincount(cells.ravel(), weights.repeat(count), PROFILES * count * levels)
        members = np.bincount(chosen, minlength=PROFILES)
        fitted = list(map(fit_profile, histograms.reshape(PROFILES, count, levels).astype(np.float32), members))
        for number, (widths, scale) in enumerate(fixed_profiles(count)):
            fitted[number] = widths, scale * (widths > 0)
        book = Book(*map(np.array, zip(*fitted, strict=True)))
        chooser = encoder.ProfileChooser(book)
        chosen = chooser.cheapest(chooser.errors(x, weights), encoder.PRICE).astype(int)
    return book


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+", help="with PNG files at any depth")
    paths = [path for folder in parser.parse_args().folders for path in sorted(folder.rglob("*.png"))]
    rng = np.random.default_rng(0)
    pictures = [crop for path in paths for crop in crops(path, rng)] + [drawing(rng) for _ in range(DRAWINGS)]
    samples = [list(sample(picture, rng)) for picture in pictures if picture.any()]
    print("# The profiles of dense pixels: 256 for luma, then 256 for chroma. docs/format.md explains them.")
    print(f"# Learnt by tools/learn_dense_profiles.py from {len(paths)} pictures. Part of the format: never change it.")
    for kind in zip(*samples, strict=True):
        book = learn(*map(np.concatenate, zip(*kind, strict=True)), rng)
        for profile in zip(*book, strict=True):
            print(*("".join(DIGITS[digit] for digit in part) for part in profile))


if __name__ == "__main__":
    main()
