"""A loader that decodes on each step, as MERLOT Reserve's does: JPEG frames, resizing, mel cuts and masks.

It is a lower bound on that work: it hands over 8-bit pixels, and neither aligns words nor shortens token rows.
"""

import io
import pickle

import numpy as np
from PIL import Image, ImageOps

SEGMENTS, HEIGHT, WIDTH, PATCH = 16, 192, 320, 16


def _jpeg(image, quality):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def _cloud(random, height, width, *channels):
    coarse = random.integers(0, 256, (height // 8, width // 8, *channels), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def write_records(folder, rows, pictures=()):
    """One file a row. Frames come from `pictures`, or else are smooth noise."""
    random = np.random.default_rng(0)
    images = [ImageOps.fit(Image.open(path).convert("RGB"), (512, 288)) for path in pictures]
    frames = [_jpeg(image, 75) for image in images or [_cloud(random, 288, 512, 3) for _ in range(SEGMENTS)]]
    mels = [_jpeg(_cloud(random, 64, 188), 95) for _ in range(SEGMENTS)]
    for number in range(rows):
        record = {
            "frames": [frames[i] for i in random.integers(len(frames), size=SEGMENTS)],
            "mels": mels,
            "tokens": random.integers(10, 32768, (3 * SEGMENTS, 6), dtype=np.int32),
        }
        (folder / str(number)).write_bytes(pickle.dumps(record))


def _patches(data, random):
    image = Image.open(io.BytesIO(data))
    scale = random.uniform(1.05, 1.1) * max(HEIGHT / image.height, WIDTH / image.width)
    height, width = int(image.height * scale), int(image.width * scale)
    top, left = random.integers(height - HEIGHT + 1), random.integers(width - WIDTH + 1)
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    grid = pixels[top : top + HEIGHT, left : left + WIDTH].reshape(HEIGHT // PATCH, PATCH, WIDTH // PATCH, PATCH, 3)
    return grid.swapaxes(1, 2).reshape(-1, PATCH * PATCH * 3)


def _spans(data, random):
    mel = np.asarray(Image.open(io.BytesIO(data))).T
    gaps = random.random(4)
    starts = 60 * np.arange(3) + (8 * gaps.cumsum()[:3] / gaps.sum()).astype(int)
    return mel[starts[:, None] + np.arange(60)]


def _masked(tokens, random):
    hidden = random.permutation(len(tokens)) < len(tokens) // 4
    return np.where(hidden[:, None], 3, tokens)


def _example(path, random):
    record = pickle.loads(path.read_bytes())
    return {
        "images": np.stack([_patches(frame, random) for frame in record["frames"]]),
        "audio": np.stack([_spans(mel, random) for mel in record["mels"]]),
        "masked": np.stack([_masked(record["tokens"], random) for _ in range(4)]),
    }


def online_batch(folder, numbers):
    random = np.random.default_rng(numbers)
    examples = [_example(folder / str(number), random) for number in numbers]
    return {key: np.stack([example[key] for example in examples]) for key in examples[0]}
