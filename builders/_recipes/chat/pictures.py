"""A conversation's pictures: where they are, and how they are stored."""

import base64
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from shardkit import ops
from shardkit.builders import Field, File, InputError, Job
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.chat.conversation import Unusable
from shardkit.builders._recipes.chat.families._family import Family, Grid
from shardkit.builders.media import dense_bytes, encode_picture, read_image

NOT_FOUND = "conversations whose picture is not found"
FIELDS = (
    Field("pictures", np.uint8, (None,), encoding="dense_pieces"),
    Field("piece_bytes", np.int32, (None,)),
    Field("grids", np.int32, (None, 4)),
)
FindFile = Callable[[str], File | None]


def most_bytes(family: Family) -> int:
    """Of a piece: 3/4 of the largest in 8-bit RGB. Each has its tokens, so a row's length bounds its bytes too."""
    return 3 * dense_bytes((family.piece_size[0], family.piece_size[1]), 4)


def read_picture(cell: Any, find: FindFile, job: Job) -> tuple[Any, str | None]:
    """A Pillow image, and its name if it has one."""
    name = cell.get("path") if isinstance(cell, dict) else None
    source = (cell.get("bytes") or name or cell.get("url")) if isinstance(cell, dict) else cell
    if isinstance(source, str) and source.startswith("data:"):
        try:
            source = base64.b64decode(source.partition(",")[2])
        except ValueError:
            source = b""
    if isinstance(source, str) and (file := find(source.strip())):
        source, name = file, file.name
    if not isinstance(source, File | bytes):
        raise Unusable(NOT_FOUND, f"It names {source!r:.200}.")
    try:
        return read_image(source, job=job), name
    except InputError as error:
        raise Unusable(f"conversations with a bad picture ({error.reason})", str(error)) from error


def encoded(image: Any, grid: Grid, family: Family, step: float) -> list[Array]:
    pieces = family.pieces(image, grid)
    return [encode_picture(each, max(each.shape), max_bytes=most_bytes(family), step=step) for each in pieces]


def faults(stored: Mapping[str, Array], family: Family, is_placeholder: Array) -> Iterator[tuple[str, str, Any]]:
    grid, sizes = Grid(*np.moveaxis(stored["grids"].astype(np.int64), 2, 0)), stored["piece_bytes"].astype(np.int64)
    is_picture = np.arange(grid.rows.shape[1]) < stored["grids/length"][:, None]
    is_piece = np.arange(sizes.shape[1]) < stored["piece_bytes/length"][:, None]
    yield "grids", "a picture has no size", (is_picture & (stored["grids"] < 1).any(2)).any(1)
    placeholders = (family.placeholder_count(grid) * is_picture).sum(1)
    yield "tokens", "its placeholders are not as many as its pictures need", placeholders != is_placeholder.sum(1)
    pieces = (family.piece_count(grid) * is_picture).sum(1)
    yield "piece_bytes", "the pieces are not as many as its pictures need", pieces != is_piece.sum(1)
    yield "piece_bytes", "they do not add up to the pictures' bytes", sizes.sum(1) != stored["pictures/length"]
    places = ((sizes.cumsum(1) - sizes)[..., None] + np.arange(4)).clip(0, stored["pictures"].shape[1] - 1)
    size = ops.dense_size(np.take_along_axis(stored["pictures"][:, None], places, 2))
    is_wrong = ((size < 1) | (size > family.piece_size)).any(2) | (sizes > most_bytes(family))
    yield "pictures", "a piece is empty or too large", (is_piece & is_wrong).any(1)
