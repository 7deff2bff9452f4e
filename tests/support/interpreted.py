"""Calls for a process in which Triton's interpreter runs the fused kernels. Arrays come and go as NumPy's."""

import warnings
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

import shardkit
from benchmarks.traffic import counting
from shardkit import ops
from shardkit._encodings import fused_check
from shardkit._ops import on_torch


def _tensors(arrays):
    return tree_map_only(np.ndarray, torch.from_numpy, arrays)


def counted(function, *arguments, **options):
    """The result in float32, and the bytes moved. The first use's check is left out, to save time."""
    with mock.patch.object(fused_check, "passes"), counting() as moved:
        found = function(*_tensors(arguments), **options)
    return _arrays(found), moved


def _arrays(tensors):
    return tree_map_only(torch.Tensor, lambda x: (x.float() if x.is_floating_point() else x).numpy(), tensors)


def crops_of_strided(x, size, crops, row_stride, byte_stride):
    """Memory that is never touched costs nothing, so the rows may be far apart."""
    spread = torch.empty_strided(x.shape, (row_stride, byte_stride), dtype=torch.uint8).copy_(x)
    return ops.decode_dense_crops(spread, size, crops, own_size=True)


def compiled_finish(path, batches):
    """Also gives the names of shardkit's operators in the graphs."""
    from torch._dynamo.backends.debugging import aot_eager

    operators = set()

    def backend(graph, inputs):
        operators.update(str(node.target) for node in graph.graph.nodes if str(node.target).startswith("shardkit."))
        return aot_eager(graph, inputs)

    torch.compiler.reset()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "shardkit")
        finish = torch.compile(shardkit.open(path).finish, fullgraph=True, backend=backend)
        return [_arrays(finish(_tensors(stored))) for stored in batches], operators


def with_a_wrong_table(x, size):
    """Two results of `decode_dense` from a fresh start, and what was said meanwhile."""
    from shardkit._encodings import dense_fused

    wrong = dense_fused.tile_bases()
    wrong[1, 3, 5] *= -1
    with (
        mock.patch.object(dense_fused, "tile_bases", lambda: wrong),
        mock.patch.object(on_torch, "_kept", on_torch._Kept()),
        mock.patch.object(fused_check, "_failed", set()),
        warnings.catch_warnings(record=True) as said,
    ):
        warnings.simplefilter("always")
        return [ops.decode_dense(torch.from_numpy(x), size).numpy() for _ in range(2)], [str(w.message) for w in said]
