"""Makes seeded edits to copies of a dataset, and uses each copy in every way. Prints what went wrong, as JSON.

python -m tests.support.fuzzing DATASET manifest|info|record CASES SEED [INPUTS_TO_APPEND]
"""

import json
import random
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from itertools import islice
from pathlib import Path

import numpy as np

import shardkit
from shardkit._cli.info import info
from shardkit._failures import is_out_of_memory
from shardkit._preview import page
from shardkit.builders import build
from shardkit.builders._engine.redraw import redraw
from shardkit.builders._engine.request.args import BuildArgs
from tests.support import editing
from tests.support.installed import remember_what_is_installed
from tests.support.toy_recipes import Everything

MEMORY_BYTES, CASE_S = 3 << 30, 120
NUMBERS = [0, -1, 1, 3, 65536, 2**31 - 1, 2**31, 2**40, 2**63, 2**64 - 1, -(2**63), 10**30]
OTHERS = [..., None, True, 1.5, float("inf"), float("nan"), "", "x", "7", "../x", "a\0", "\ud800", "400 9", [], [[]]]
OTHERS += [[None], [2**40], ["x"], {}, {"x": None}, {"x": 1}, json.loads("[" * 600 + "]" * 600)]


class Hung(BaseException):
    pass


def some_path(data, rng):
    """Walks down at random, so that a long list is no likelier than a single key."""
    path = []
    while isinstance(data, dict | list) and data and (not path or rng.random() < 0.9):
        path.append(rng.choice(list(data)) if isinstance(data, dict) else rng.randrange(len(data)))
        data = data[path[-1]]
    return path, data


def edit(root, kind, rng):
    if kind == "record":
        table = rng.choice(["row", "view"])
        field, (_, size) = rng.choice(list(editing.record_layout(root, table)[1].items()))
        width = min(8, size & -size)
        value, word = np.dtype(f"u{width}").type(rng.choice(NUMBERS) % 256**width), rng.randrange(size // width)
        editing.edit_record(root, table, rng.randrange(2), field, value, word)
        return [table, field, word], value
    info = json.loads((editing.first_shard(root) / "zarr.json").read_text())
    path, old = some_path(editing.read_manifest(root) if kind == "manifest" else info["attributes"], rng)
    value = rng.choice(NUMBERS if type(old) is int and rng.random() < 0.7 else NUMBERS + OTHERS)
    if kind == "manifest":
        editing.edit_manifest(root, path, value)
    else:
        editing.edit_shard_info(root, ["attributes", *path], value)
    return path, value


def uses(root, recipe, inputs):
    def load(io="auto", **options):
        return list(islice(shardkit.Loader(shardkit.open(root, io=io), epochs=1, prefetch=0, **options), 3))

    def finish():
        ds = shardkit.open(root)
        return ds.as_tuple(ds.finish(ds[0]))

    return {
        "Loader": lambda: load(batch_size=2, shuffle=False),
        "unchecked": lambda: load(batch_size=2, shuffle=False, check=False),
        "unmapped": lambda: load("read", batch_size=2, shuffle=False, check=False),
        "buckets": lambda: load(batch_size=2, buckets=2),
        "describe": lambda: shardkit.open(root).describe(0),
        "finish": finish,
        "info": lambda: info.main([str(root)], standalone_mode=False),
        "verify": lambda: list(map(str, shardkit.verify(root, recipe=recipe, workers=0).problems)),
        "preview": lambda: page(shardkit.open(root), "title", [0]),
        "views": lambda: redraw(root, root.with_name("views"), BuildArgs(recipe=recipe, views=2, workers=0)),
        "append": lambda: inputs and build(inputs, root, recipe=recipe, append=True, workers=0),
    }


def fuzz(dataset, kind, cases, seed, inputs=None):
    recipe = Everything if editing.read_manifest(dataset)["recipe"] == Everything.name else None
    faults, refused = [], 0
    for case in range(cases):
        with tempfile.TemporaryDirectory() as folder:
            root = shutil.copytree(dataset, Path(folder, "copy"))
            path, value = edit(root, kind, random.Random(f"{seed} {case}"))
            for name, use in uses(root, recipe, inputs).items():
                signal.alarm(CASE_S)
                try:
                    use()
                except (Exception, Hung) as error:
                    refused += 1
                    # A recipe's own settings can ask for any amount of memory, in a real build too.
                    too_large = is_out_of_memory(error) and path[0] not in ("finish", "settings")
                    if too_large or not isinstance(error, shardkit.ShardkitError):
                        faults.append(f"{name}, {path} = {value!r:.30}: {traceback.format_exc(-2, False)[-500:]}")
    return {"faults": faults, "refused": refused}


def hung(*_):
    raise Hung


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGALRM, hung)
    warnings.simplefilter("ignore")
    remember_what_is_installed()
    dataset, kind, cases, seed, *inputs = sys.argv[1:]
    print(json.dumps(fuzz(Path(dataset), kind, int(cases), seed, *inputs)))
