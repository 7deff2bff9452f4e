"""What a `reserve` batch costs the host, beside the floor.

Every figure is from a freshly opened dataset of 8 or more shards, shuffled, with a warm page cache. The cases take
turns, and the median of the rounds is given.
"""

import argparse
from pathlib import Path

import numpy as np

import shardkit
from benchmarks.common import BUILDS, machine, scratch, table
from benchmarks.floor import floor_cpu, loader_cpu
from shardkit.builders import build

BATCH = 16


def enlarged(built: Path, out: Path, rows: int, compressor: str) -> Path:
    """The built rows, repeated until the dataset is far larger than the processor's caches."""
    if not out.exists():
        ds = shardkit.open(built)
        fields = [field for field in ds._manifest.schema.fields.values() if field.per != "basis"]
        by_row, by_view = ([field.name for field in fields if field.per == per] for per in ("row", "view"))
        size = rows // 8 * sum(value.nbytes for value in ds[0].values())
        with shardkit.Writer(out, size, fields=fields, compressor=compressor) as writer:
            for index in range(rows):
                views = [ds.get(index % len(ds), view) for view in range(ds.views)]
                writer.add({key: views[0][key] for key in by_row}, [{key: v[key] for key in by_view} for v in views])
    return out


def reading(block: Path, compact: Path, others: dict[str, Path], rows: int, rounds: int) -> None:
    steps = 2 * rows // BATCH
    cases = {
        "floor": lambda: floor_cpu(block, BATCH, steps),
        "loader, checksums on (target 1.5)": lambda: loader_cpu(block, steps, batch_size=BATCH),
        "loader, checksums off (target 1.3)": lambda: loader_cpu(block, steps, batch_size=BATCH, check=False),
        "--compact (target 0.4 of the loader)": lambda: loader_cpu(compact, steps, batch_size=BATCH),
        **{name: lambda path=path: loader_cpu(path, steps // 2, batch_size=BATCH) for name, path in others.items()},
    }
    seconds = np.array([[case() for case in cases.values()] for _ in range(rounds)])
    ratios = (np.median(seconds / seconds[:, [base]], axis=0) for base in range(2))  # each within its round
    paths = [block] * 3 + [compact, *others.values()]
    sizes = [sum(ds._manifest.shards["bytes"]) / len(ds) / 1e6 for ds in map(shardkit.open, paths)]
    table(
        ["", "CPU µs an example", "Times the floor", "Times the loader", "MB a row"],
        zip(cases, np.median(seconds * 1e6, axis=0).astype(int), *ratios, sizes, strict=True),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, help="captioned videos, enough for a few rows")
    parser.add_argument("--work", type=Path, help="keep the datasets here between runs")
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    rows, rounds = (16, 1) if arguments.quick else (1024, 15)
    print(f"{rows} rows, batch {BATCH}; {machine()}\n")
    with scratch() as folder:
        work = arguments.work or folder
        for name, options in BUILDS.items():
            build([arguments.videos], work / name, **options)
        others = {
            f"--pixels {pixels} --compressor {compressor}": enlarged(
                work / pixels, work / f"{pixels}-{compressor}-{rows}", max(16, rows // 8), compressor
            )
            for pixels, compressor in [("block", "lz4"), ("block", "zstd"), ("exact", "none"), ("exact", "zstd")]
        }
        block, compact = (enlarged(work / name, work / f"{name}-{rows}", rows, "none") for name in ("block", "compact"))
        reading(block, compact, others, rows, rounds)


if __name__ == "__main__":
    main()
