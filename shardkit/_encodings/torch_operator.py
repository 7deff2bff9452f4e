"""The NumPy decoders as an operator of torch, so that they can be part of a compiled graph on a CPU."""

from typing import Any

import numpy as np
import torch

from shardkit._encodings.decoders import decode_in_numpy


def _decode(name: str, x: Any, sizes: list[int], shape: list[int], dtype: str) -> Any:
    out = decode_in_numpy(name, x.numpy(), tuple(sizes), tuple(shape), dtype)
    return torch.from_numpy(out.view(np.uint8)).view(getattr(torch, dtype))


def _result(name: str, x: Any, sizes: list[int], shape: list[int], dtype: str) -> Any:
    return x.new_empty((*x.shape[:-1], *shape), dtype=getattr(torch, dtype))


torch.library.define("shardkit::decode", "(str name, Tensor x, SymInt[] sizes, SymInt[] shape, str dtype) -> Tensor")
torch.library.impl("shardkit::decode", "cpu", _decode)
torch.library.register_fake("shardkit::decode", _result)
decode_on_cpu = torch.ops.shardkit.decode
