"""Drawn pictures that are hard for an encoding, or that it should keep exactly."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

PROSE = "Multimodal pretraining starves its accelerators, because loaders decode, resize, align and mask on every step."
SATURATED = ("red", "lime", "blue", "yellow", "magenta", "cyan")


def _lettered(size, paper, ink, points, shift=0):
    image = Image.new("RGB", size[::-1], paper)
    for number, top in enumerate(range(0, size[0], points + 2)):
        line = (PROSE * 2)[(7 * number + shift) % len(PROSE) :]
        ImageDraw.Draw(image).text((2, top), line, ink, ImageFont.load_default(points))
    return np.asarray(image)


def _slide(size, rng):
    image = Image.new("RGB", (1280, 720), "white")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 1280, 110), tuple(rng.integers(0, 160, 3).tolist()))
    draw.text((40, 20), PROSE[:32], "white", ImageFont.load_default(60))
    for line in range(7):
        draw.text((60, 150 + 70 * line), PROSE[rng.integers(60) :][:36], "black", ImageFont.load_default(36))
    for bar, colour in enumerate(SATURATED):
        draw.rectangle((800 + 70 * bar, rng.integers(180, 600), 850 + 70 * bar, 660), colour)
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def _squares(size, rng, side):
    corners = 255 * rng.integers(0, 2, (size[0] // side + 1, size[1] // side + 1, 3), np.uint8)
    return corners.repeat(side, 0).repeat(side, 1)[: size[0], : size[1]]


def hard_pictures(size):
    """Lists of pictures of a (height, width), by kind."""
    rng = np.random.default_rng(0)
    return {
        "slides": [_slide(size, rng) for _ in range(5)],
        "a page full of text": [_lettered(size, "white", "black", points) for points in (8, 10, 12, 16, 24)],
        "saturated text": [_lettered(size, SATURATED[n - 1], SATURATED[n], 10 + 3 * n, n) for n in range(5)],
        "saturated squares": [_squares(size, rng, side) for side in (5, 11, 23, 37, 50)],
        "uniform noise": [rng.integers(0, 256, (*size, 3), np.uint8) for _ in range(3)],
        "all black, all white": [np.full((*size, 3), level, np.uint8) for level in (0, 255)],
    }
