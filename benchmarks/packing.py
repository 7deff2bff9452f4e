"""What `Loader(pack=)` fills and costs.

    python -m benchmarks.packing [ROWS]

It makes up its rows: 100,000 for each kind of lengths, and ROWS (10 million, 1 GB) to time the making of a loader.
"""

import statistics
import sys
import time
import tracemalloc
from collections import deque
from itertools import islice

import numpy as np

import shardkit
from benchmarks.common import cpu_seconds, machine, scratch, table

PACK, ROWS, ROUNDS = 4096, 100_000, 9
RNG = np.random.default_rng(0)
LENGTHS = {
    "log-normal, median 150": lambda: RNG.lognormal(5, 1, ROWS),
    "log-normal, median 1,100": lambda: RNG.lognormal(7, 0.5, ROWS),
    "peaks at 100 and 1,200": lambda: RNG.normal(1, 0.1, ROWS) * RNG.choice([100, 1200], ROWS),
    "peaks at 700 and 900": lambda: RNG.normal(RNG.choice([700, 900], ROWS), 10),
    "all 200": lambda: np.full(ROWS, 200),
}


def written(path, lengths, dtype="uint16"):
    tokens = RNG.integers(1, 100, lengths.max(), dtype)
    with shardkit.Writer(path, fields=[shardkit.Field("tokens", dtype, (None,))]) as writer:
        for length in lengths.tolist():
            writer.add({"tokens": tokens[:length]})
    return shardkit.open(path)


def microseconds_a_row(loader, rows):
    started = cpu_seconds()
    deque(islice(loader, len(loader)), 0)
    return 1e6 * (cpu_seconds() - started) / rows


def reading_line(name, path):
    """The copying is that of the same rows in buckets, where there is little padding to clear."""
    ds = written(path, lengths := np.clip(LENGTHS[name](), 1, PACK).astype(int))
    packed = shardkit.Loader(ds, 8, pack=PACK, epochs=1)
    plain = shardkit.Loader(ds, tokens_per_batch=8 * PACK, buckets=16, epochs=1)
    rounds = [[microseconds_a_row(loader, len(ds)) for loader in (plain, packed)] for _ in range(ROUNDS)]
    filled = (lengths.mean() / lengths.max(), lengths.sum() / (len(packed) * 8 * PACK))
    costs = [statistics.median(each) for each in (*zip(*rounds, strict=True), [b - a for a, b in rounds])]
    return [name, *(f"{share:.1%}" for share in filled), *costs]


def making_line(name, ds, pack):
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        shardkit.Loader(ds, 8, pack=pack)
        seconds.append(time.perf_counter() - started)
    tracemalloc.start()
    loader = shardkit.Loader(ds, 8, pack=pack)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return [name, loader.shapes[0].widths["tokens"], statistics.median(seconds), kept / len(ds), peak / len(ds)]


def main(rows=10_000_000):
    print(machine(), end="\n\n")
    with scratch() as folder:
        header = ["Lengths", "Padding fills", "Packing fills", "µs a row in buckets", "in packs", "Packing adds"]
        table(header, (reading_line(name, folder / str(number)) for number, name in enumerate(LENGTHS)))
        ds = written(folder / "large", np.clip(RNG.lognormal(3.8, 0.8, rows), 1, 512).astype(int), "uint8")
        shorter = ds.select(ds.lengths() <= 500)  # 500 lies within a length bin, so the rows must be measured
        lines = [("from the manifest", ds, PACK), ("measured", shorter, 500)]
        table([f"{rows:,} rows", "pack", "Seconds", "Bytes a row", "at the peak"], (making_line(*at) for at in lines))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
