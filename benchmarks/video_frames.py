"""What `video`'s stored frames cost a model, beside what H.264 at CRF 23 costs it.

    python -m benchmarks.video_frames [VIDEOS]

ResNet-50 classifies the centre square of 4 frames a second, from the start of each video. The table compares its
answers with those on the source's frames. Without a folder, the videos are those of the test data.
"""

import argparse
from functools import partial
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageClassification

import shardkit
from benchmarks.common import scratch, shared_folder, table
from shardkit import ops
from shardkit.builders import Accepts, File, build, find_inputs, media

MODEL, SIDE, SECONDS, FPS = "microsoft/resnet-50", 224, 12, 4
ENCODED_FPS = 7 * FPS  # an odd multiple, so that the frames which are compared are among those encoded
SHORT_SIDES = {"H.264, CRF 23, at the source's size": None, "H.264, CRF 23, 256 on the short side": 256}
STORED = {"256x448, the default": {}, "360x640": {"stored_size": [360, 640]}}


def times_s(count, fps=FPS):
    return (np.arange(count) + 0.5) / fps


def centre(frame):
    (height, width), side = frame.shape[:2], min(frame.shape[:2])
    box = (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2
    return np.asarray(Image.fromarray(frame).resize((SIDE, SIDE), Image.Resampling.BILINEAR, box)).transpose(2, 0, 1)


def source_side(file, count, _):
    with media.open_media(file) as video:
        return np.stack([centre(frame) for frame in video.frames(times_s(count))]) / 255, np.nan


def h264_side(short_side, file, count, folder):
    def fit(*size):
        return tuple(round(side * min((short_side or min(size)) / min(size), 1) / 2) * 2 for side in size)

    with media.open_media(file) as video, av.open(path := folder / "copy.mp4", "w") as out:
        stream = out.add_stream("libx264", ENCODED_FPS, {"crf": "23", "threads": "1"}, colorspace=1, color_range=1)
        for number, pixels in enumerate(video.frames(times_s(count * ENCODED_FPS // FPS, ENCODED_FPS), fit)):
            if not number:
                stream.height, stream.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            out.mux(stream.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG")))
        out.mux(stream.encode())
    size = path.stat().st_size
    return source_side(File(path.name, str(path), size), count, folder)[0], size


def stored_side(settings, file, count, folder):
    (folder / "cut.csv").write_text(f'path,start,end\n"{file.location}",0,{count / FPS}\n')
    settings = settings | {"target": "nothing", "fps": FPS, "frames": count, "row_seconds": SECONDS}
    build(folder / "cut.csv", folder / "ds", recipe="video", settings=settings, workers=0, progress=False)
    ds = shardkit.open(folder / "ds")
    return ds.finish(ds[0], size=SIDE, normalize=None)["pixel_values"], ds[0]["clip"].nbytes


@torch.inference_mode()
def measured(model, side, videos):
    """The logits and the pixels of each frame, and the bytes of all."""
    (mean, deviation), logits, kept, total = np.float32(ops.NORMALIZATIONS["imagenet"])[..., None, None], [], [], 0
    for file, count in videos:
        with scratch() as folder:
            frames, size = side(file, count, folder)
        kept.append(np.uint8(np.rint(frames * 255)))
        total += size
        for some in torch.from_numpy((np.float32(frames) - mean) / deviation).split(4):
            logits.append(model(pixel_values=some.contiguous(memory_format=torch.channels_last)).logits.numpy())
    return {"logits": np.concatenate(logits), "pixels": np.concatenate(kept), "bytes": total}


def line(name, ours, source):
    same = ours["logits"].argmax(1) == source["logits"].argmax(1)
    own, true = (torch.from_numpy(each["logits"]).softmax(1).numpy() for each in (ours, source))
    errors = [np.square(a - np.float32(b)).mean() for a, b in zip(ours["pixels"], source["pixels"], strict=True)]
    psnr = 10 * np.log10(255**2 / np.median(errors))
    shares = same.mean(), same[true.max(1) > 0.5].mean(), np.abs(own - true).sum(1).mean() / 2
    return [name, float(ours["bytes"] / len(same) * FPS / 1e3), float(psnr), *(f"{each:.1%}" for each in shares)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("videos", type=Path, nargs="?")
    args, videos = parser.parse_args(), []
    for item in find_inputs(args.videos or shared_folder() / "corpus/video", Accepts(media=media.VIDEO_SUFFIXES)):
        with media.open_media(item.file) as video:
            videos.append((item.file, max(int(min(video.duration_s, SECONDS) * FPS), 1)))
    model = AutoModelForImageClassification.from_pretrained(MODEL).to(memory_format=torch.channels_last)
    sides = {"source": source_side} | {name: partial(h264_side, side) for name, side in SHORT_SIDES.items()}
    sides |= {name: partial(stored_side, each) for name, each in STORED.items()}
    results = {name: measured(model, side, videos) for name, side in sides.items()}
    source = results.pop("source")
    print(f"{len(source['logits'])} frames of {len(videos)} videos\n")
    header = ["Frames", "kB a second", "Median PSNR", "Same class", "Same, where over 50% sure", "Probability moved"]
    table(header, (line(name, each, source) for name, each in results.items()))


if __name__ == "__main__":
    main()
