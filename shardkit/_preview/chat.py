"""The pictures of a conversation, where the model takes them as a list of patches."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shardkit._format.fields import Array
from shardkit._format.kinds import Kind
from shardkit._preview.markup import Markup, join
from shardkit._preview.pictures import pictures


def from_grids(key: str, patches: Array, kind: Kind, grids: Array, settings: Mapping[str, Any]) -> Markup:
    """patches: as Qwen2-VL takes them, token by token. grids: each picture's (1, rows, columns) of patches."""
    side, merge, grids = settings["patch"], settings["merge"], grids[grids[:, 0] > 0]
    drawn = []
    for own, (_, rows, columns) in zip(np.split(patches, grids.prod(1).cumsum()[:-1]), grids, strict=True):
        own = own.reshape(rows // merge, columns // merge, merge, merge, 3, -1, side, side)[..., 0, :, :]
        picture = own.transpose(0, 2, 5, 1, 3, 6, 4).reshape(rows * side, columns * side, 3)
        drawn.append(pictures(key, picture, kind, {}, None))
    return join(drawn)
