"""The TPU compiler's estimates for a function on one v5e chip, with no TPU at hand.

Where JAX finds libtpu, it asks a cloud's metadata server for a TPU. So libtpu stays in a folder outside every
environment, that look-up is switched off, and the process runs in a network namespace that reaches nothing.
"""

import os
import re
import sys
import tempfile
from math import prod
from typing import NamedTuple

_INSIDE = "SHARDKIT_BENCHMARK_OFFLINE"
_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}


class Estimate(NamedTuple):
    cycles: int  # the compiler counts none for a gather
    gathered_values: int  # fetched one by one
    gathered_slices: int  # of more than one value
    loops: int  # each body is counted once
    accessed_bytes: int
    output_bytes: int
    program: str


def go_offline(libtpu_folder):
    """Start this program again without a network, and only then let JAX find libtpu."""
    if _INSIDE not in os.environ:
        environment = os.environ | _ENVIRONMENT | {_INSIDE: "1", "TPU_LOG_DIR": tempfile.mkdtemp()}
        os.execvpe("unshare", ["unshare", "-rn", sys.executable, *sys.orig_argv[1:]], environment)
    sys.path.append(str(libtpu_folder))


def estimate(function, arrays):
    import jax
    from jax.experimental import topologies

    chip = jax.sharding.SingleDeviceSharding(topologies.get_topology_desc("v5e:2x2", "tpu").devices[0])
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype), sharding=chip), arrays
    )
    compiled = jax.jit(function).lower(shapes).compile()
    program = compiled.as_text()
    gathers = [
        [prod(map(int, re.findall(r"\d+", sizes))) for sizes in found]
        for found in re.findall(r"\[([\d,]*)\]\S* gather\(.*?slice_sizes=(\S*)", program)
    ]
    return Estimate(
        cycles=sum(map(int, re.findall(r'"estimated_cycles":"(\d+)"', program))),
        gathered_values=sum(values for values, size in gathers if size == 1),
        gathered_slices=sum(values // size for values, size in gathers if size > 1),
        loops=program.count(" while("),
        accessed_bytes=int(compiled.cost_analysis()["bytes accessed"]),
        output_bytes=compiled.memory_analysis().output_size_in_bytes,
        program=program,
    )
