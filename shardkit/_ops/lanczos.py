"""Resizes examples that each have their own size."""

from math import ceil

from shardkit._ops import arrays, on_jax, on_torch
from shardkit._ops.constants import matmul
from shardkit._ops.frameworks import Tensor, is_jax, namespace
from shardkit._ops.gathers import take_along_axis

_RADIUS = 3
_BAND = 32  # new lines that one small matrix product makes. A whole matrix of weights would be nearly all zeros.


def lanczos(x: Tensor, sizes: Tensor, length: int, shrink: float = 1) -> Tensor:
    """Resize axis 1 of each example from its own size to its own new size, with Pillow's Lanczos filter.

    Args:
        x: float32 [batch, lines, values]. An example's own lines come first.
        sizes: int32 [batch, 2 or more]: how many lines each has, and the sizes that it is brought to in turn. Only the
            last step may shrink it. All the steps together cost about as much as one.
        length: the lines of the result. Those past an example's last size repeat its last line.
        shrink: the most that the last step divides a size by.

    Returns float32 [batch, length, values], which may overshoot the range of `x`.

    Example:
        >>> ops.lanczos(np.float32([[[0], [8], [0]]]), np.int32([[2, 3]]), 3).round().tolist()
        [[[-1.0], [4.0], [9.0]]]
    """
    if is_jax(x):
        return on_jax.compiled(_lanczos, x, sizes, length=length, shrink=shrink)
    with on_torch.no_autocast(x):
        return _lanczos(x, sizes, length, shrink)


def _lanczos(x: Tensor, sizes: Tensor, length: int, shrink: float) -> Tensor:
    """Works back from each band of new lines to the old ones that it reads, multiplying the steps' weights."""
    sizes, bands, steps = arrays.clip(sizes, 1)[:, :, None, None], -(-length // _BAND), sizes.shape[1] - 1
    lines = arrays.arange(bands * _BAND, like=x).reshape(1, bands, _BAND)
    lines, weights = _step(lines, sizes[:, -2], sizes[:, -1], shrink)
    for step in range(steps - 2, -1, -1):
        lines, earlier = _step(lines, sizes[:, step], sizes[:, step + 1], 1)
        weights = matmul(weights, earlier)
    read = take_along_axis(x, arrays.clip(lines, 0, x.shape[1] - 1).reshape(len(x), -1, 1), 1)
    found = matmul(weights, read.reshape(*lines.shape, x.shape[2]))
    return found.reshape(len(x), bands * _BAND, x.shape[2])[:, :length]


def _step(lines: Tensor, old: Tensor, new: Tensor, shrink: float) -> tuple[Tensor, Tensor]:
    """For runs of new lines [batch, bands, n]: the runs of old ones [batch, bands, reach], and [..., n, reach]."""
    step = arrays.astype(old, "float32") / arrays.astype(new, "float32")
    centres, scale = (arrays.astype(arrays.clip(lines, 0, new - 1), "float32") + 0.5) * step, arrays.clip(step, 1)
    first = arrays.clip(arrays.astype(centres[..., :1] - _RADIUS * scale + 0.5, "int32"), 0)
    read = first + arrays.arange(ceil((lines.shape[2] - 1 + 2 * _RADIUS) * shrink) + 1, like=lines)
    distance = (arrays.astype(read, "float32")[..., None, :] + 0.5 - centres[..., None]) / scale[..., None]
    weights = namespace(distance).sinc(distance) * namespace(distance).sinc(distance / _RADIUS)
    weights = arrays.where((abs(distance) < _RADIUS) & (read < old)[..., None, :], weights, 0)
    return read, weights / arrays.clip(weights.sum(-1), 1e-6)[..., None]
