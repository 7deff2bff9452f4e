"""What it costs to find a million inputs, against merely listing them and asking each file's size."""

import argparse
import multiprocessing
import os
import re
import resource
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.common import cpu_seconds, machine, scratch, table
from shardkit.builders._sources.files import TRANSCRIPT_SUFFIXES, VIDEO_SUFFIXES, Accepts
from shardkit.builders._sources.finding import find

FILES_A_FOLDER = 1000


def make_inputs(root: Path, count: int, with_transcripts: bool) -> None:
    """Links to a few small files, which are quick to make and use no inodes. Nothing opens them."""
    root.mkdir()
    with open(root.with_suffix(".csv"), "w") as manifest:
        manifest.write("path,text\n")
        for index in range(count):
            folder = f"{root}/{index // FILES_A_FOLDER:04d}"
            if index % FILES_A_FOLDER == 0:
                os.mkdir(folder)
                Path(folder, ".content").write_text("x")
            for suffix in (".mp4", ".en.vtt")[: 1 + with_transcripts]:
                os.link(f"{folder}/.content", f"{folder}/clip-{index:07d}{suffix}")
            manifest.write(f"{root.name}/{folder[-4:]}/clip-{index:07d}.mp4,The caption of clip number {index}\n")


def floor_cpu(root: Path) -> float:
    start = cpu_seconds()
    for folder in os.scandir(root):
        for entry in os.scandir(folder):
            entry.stat()
    return cpu_seconds() - start


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage reports the parent's peak if that was higher
        return int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def plan(spec: Path) -> tuple[int, float, float, float]:
    """Inputs, CPU-seconds to find them and to fingerprint them, and peak memory."""
    start = cpu_seconds()
    sources = find([str(spec)], Accepts(VIDEO_SUFFIXES, TRANSCRIPT_SUFFIXES)).sources
    found = cpu_seconds()
    for source in sources:
        _ = source.fingerprint
    return len(sources), found - start, cpu_seconds() - found, peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run at toy size")
    count = 2000 if parser.parse_args().quick else 1_000_000
    rows = []
    with scratch() as folder:
        make_inputs(folder / "bare", count, with_transcripts=False)
        make_inputs(folder / "paired", count // 4, with_transcripts=True)
        cases = {"folder": "bare", "CSV manifest with captions": "bare.csv", "folder with transcripts": "paired"}
        for case, name in cases.items():
            floor = floor_cpu((folder / name).with_suffix(""))
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                found, find_s, fingerprint_s, peak = fresh.submit(plan, folder / name).result()
            ratio = f"{find_s / floor:.1f}x"
            rows.append((case, f"{found:,}", find_s, ratio, fingerprint_s, f"{peak:.0f}", "seconds; under 1,000 MB"))
    print(f"{machine()}, file system cache warm\n")
    table(["Inputs", "Count", "Finding, CPU-s", "Against listing", "Fingerprints, CPU-s", "Peak MB", "Target"], rows)


if __name__ == "__main__":
    main()
