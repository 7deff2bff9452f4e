"""Host CPU and bytes of `video` and `image`, beside decoding in a DataLoader.

    python -m benchmarks.fresh [--images FOLDER] [--only video|image]

Both ways give each example a fresh clip, crop and flip, at 224x224. The usual way does that in two workers and sends
uint8. It gets its sources in two forms: as they are published, and shrunk beforehand as its users often do. FOLDER
holds JPEGs; without it, copies of the test data's photographs are used.
"""

import argparse
import statistics
from itertools import islice
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

import shardkit
from benchmarks.common import cpu_seconds, machine, pictures_in, scratch, shared_folder, table
from shardkit.builders import build
from shardkit.readers.torch import batches

FOOTAGE = ("tears_of_steel_battle.webm", "bike_ride.webm")
CLIP_S, SOURCE_FPS, FPS, FRAMES, SIDE = 10, 25, 4, 16, 224
VIDEO_COPIES, LEAST_IMAGES, ROUNDS = 16, 4000, 3


def write_clips(folder, height):
    """Ten seconds each, as in Kinetics, in H.264 with its defaults."""
    folder.mkdir()
    for name in FOOTAGE:
        with av.open(shared_folder() / "corpus/video" / name) as source, av.open(folder / f"{name}.mp4", "w") as out:
            stream = out.add_stream("libx264", SOURCE_FPS, width=height * 16 // 9 // 2 * 2, height=height)
            for number, frame in enumerate(islice(source.decode(video=0), CLIP_S * SOURCE_FPS)):
                # PyAV keeps its scaler, and a forked worker would wait for that scaler's threads for ever.
                frame = frame.reformat(stream.width, height, "yuv420p", threads=1)
                frame = av.VideoFrame.from_ndarray(frame.to_ndarray(), "yuv420p")
                frame.pts = number
                out.mux(stream.encode(frame))
            out.mux(stream.encode())
    return copied(folder, VIDEO_COPIES)


def write_images(folder, paths, copies, side=None):
    """As they are, or shrunk to a shorter side as JPEG 95, which is img2dataset's default."""
    folder.mkdir()
    for path in paths:
        if side:
            v2.Resize(side)(Image.open(path)).save(folder / path.name, "jpeg", quality=95)
        else:
            (folder / path.name).write_bytes(path.read_bytes())
    return copied(folder, copies)


def copied(folder, count):
    """So that the data does not fit in the processor's cache."""
    for path in list(folder.iterdir()):
        for number in range(1, count):
            (folder / f"{number}-{path.name}").write_bytes(path.read_bytes())
    return sorted(folder.iterdir())


def crop_and_flip(least_area):
    return v2.Compose([v2.RandomResizedCrop(SIDE, (least_area, 1)), v2.RandomHorizontalFlip()])


CROP_CLIP, CROP_IMAGE = crop_and_flip(0.3), crop_and_flip(0.08)


def decode_clip(path):
    with av.open(path) as file:
        stream = file.streams.video[0]
        stream.thread_count = 1
        start_s = torch.rand(()).item() * (file.duration / av.time_base - FRAMES / FPS)
        file.seek(int(start_s / stream.time_base), stream=stream)
        frames = []
        for frame in file.decode(stream):
            if frame.time >= start_s + len(frames) / FPS:
                frames.append(frame.to_ndarray(format="rgb24", threads=1))
                if len(frames) == FRAMES:
                    break
    return CROP_CLIP(torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2))


def decode_image(path):
    return v2.functional.pil_to_tensor(CROP_IMAGE(Image.open(path).convert("RGB")))


class Decoded(torch.utils.data.Dataset):
    def __init__(self, files, decode):
        self.files, self.decode = files, decode

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return self.decode(self.files[index])


def usual_cpu_s(files, decode, batch_size, steps):
    data = Decoded(files, decode)
    sampler = torch.utils.data.RandomSampler(data, num_samples=batch_size * steps)
    started = cpu_seconds()
    count = sum(map(len, torch.utils.data.DataLoader(data, batch_size, sampler=sampler, num_workers=2)))
    return (cpu_seconds() - started) / count


def our_cpu_s(path, batch_size, steps, seed):
    """With the opening and closing, and checksums on."""
    started = cpu_seconds()
    feed = batches(shardkit.Loader(shardkit.open(path), batch_size, seed=seed))
    count = sum(len(stored["row"]) for stored in islice(feed, steps))
    return (cpu_seconds() - started) / count


def compare(recipe, out, sources, decode, batch_size, steps, units_a_file):
    """`steps`: ours and theirs. Bytes are for each second of video, or each image."""
    files = next(iter(sources.values()))
    build(files[0].parent, out, recipe=recipe, settings={"target": "nothing"}, strict=True, progress=False)
    rounds = [
        [
            our_cpu_s(out, batch_size, steps[0], seed),
            *(usual_cpu_s(f, decode, batch_size, steps[1]) for f in sources.values()),
        ]
        for seed in range(ROUNDS)
    ]
    sizes = [
        sum(path.stat().st_size for path in each if path.is_file()) for each in (out.rglob("*"), *sources.values())
    ]
    for place, (name, size) in enumerate(zip([f"shardkit `{recipe}`", *sources], sizes, strict=True)):
        cpu_s = statistics.median(each[place] for each in rounds)
        ratios = sorted(round(each[place] / each[0]) for each in rounds)
        ratio = f"{statistics.median(ratios)} ({ratios[0]} to {ratios[-1]})" if place else 1
        yield [
            name,
            f"{cpu_s * 1e6:,.0f}" if cpu_s > 1e-4 else cpu_s * 1e6,
            ratio,
            size / len(files) / units_a_file / 1e3,
        ]


def pillow_cpu_s(files):
    started = cpu_seconds()
    for file in files:
        decode_image(file)
    return (cpu_seconds() - started) / len(files)


def of_video(folder, header):
    clips = {f"PyAV, H.264 at {height}p": write_clips(folder / f"{height}p", height) for height in (360, 256)}
    lines = compare("video", folder / "video", clips, decode_clip, 8, (1000, 16), CLIP_S)
    table(["Clips of 16 frames", *header, "kB a second"], lines)


def of_images(folder, header, paths):
    copies = -(-LEAST_IMAGES // len(paths))
    files, out = write_images(folder / "jpegs", paths, copies), folder / "image"
    images = {"Pillow, the JPEGs": files, "Pillow, JPEG 95 at 256": write_images(folder / "small", paths, copies, 256)}
    table(["Images", *header, "kB an image"], compare("image", out, images, decode_image, 256, (400, 10), 1))
    bare = sorted(pillow_cpu_s(files[:1000]) / our_cpu_s(out, 256, 400, seed) for seed in range(ROUNDS))
    print(f"Pillow alone, with no DataLoader: {statistics.median(bare):.0f} ({bare[0]:.0f} to {bare[-1]:.0f}) times")
    sent = sum(value.nbytes for value in next(iter(shardkit.Loader(shardkit.open(out), 1))).values())
    print(f"To the device: {sent / 1e3:.1f} kB an image\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=Path)
    parser.add_argument("--only", choices=("video", "image"))
    args, header = parser.parse_args(), ["Host CPU µs an example", "Times shardkit's"]
    torch.set_num_threads(1)
    print(machine(), "\n")
    with scratch() as folder:
        if args.only != "image":
            of_video(folder, header)
        if args.only != "video":
            paths = pictures_in(args.images) if args.images else [*(shared_folder() / "corpus/images").glob("0*.jpg")]
            of_images(folder, header, paths)


if __name__ == "__main__":
    main()
