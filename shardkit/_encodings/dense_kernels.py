"""Triton kernels that decode dense pixels. Only `dense_fused.py` launches them, and it describes their constants.

They work on *strips*: a few tiles, one above the other. Any bytes are valid input, so every load beyond a picture's
header is masked by the length of its row.
"""

# mypy: disallow-untyped-decorators=False

import triton
import triton.language as tl

from shardkit._encodings import dense_format as code
from shardkit._format.encodings import DENSE_HEADER_BYTES

# With larger sizes than these, the sums and a strip no longer fit in the registers.
STRIP = tl.constexpr(2)  # tiles
PART_HEIGHT, PART_WIDTH = tl.constexpr(128), tl.constexpr(32)  # of the part of a crop that one program makes
_RUN = tl.constexpr(1024)  # blocks whose lengths are summed at a time
_HEADER = tl.constexpr(DENSE_HEADER_BYTES)
_PROFILES = tl.constexpr(code.PROFILES)
_SHRINK = tl.constexpr(64)  # keeps any coefficient, and any sum of 16, within the range of float16
_UNIT = tl.constexpr(_SHRINK.value * code.STEP_UNIT * code.SCALE_UNIT / 2 * code.AXIS_UNIT / 255)

# Triton would compile again for a number that is 1 or a multiple of 16, and that code would not have been checked.
_ANY_VALUE = ["x", "stride", "length", "height", "width", "own_size", "blocks"]


@triton.jit(do_not_specialize=_ANY_VALUE)
def find_starts(
    x: tl.tensor,
    stride: tl.tensor,
    length: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    own_size: tl.tensor,
    starts: tl.tensor,
    blocks: tl.tensor,
    lengths: tl.tensor,
) -> None:
    """Writes the first bit of each block to `starts` [pictures, blocks]. A program takes one picture."""
    picture = tl.program_id(0).to(tl.int64)
    x, starts = x + picture * stride, starts + picture * blocks
    height, width = _size(x, height, width, own_size)
    tiles = tl.cdiv(height, 16) * tl.cdiv(width, 16)
    before = tl.zeros((), tl.int32)
    for first in range(0, 6 * tiles, _RUN):
        block = first + tl.arange(0, _RUN)
        exists = block < 6 * tiles
        profile = _byte(x, length, _HEADER + block, exists) + tl.where(block < 4 * tiles, 0, _PROFILES)
        bits = tl.load(lengths + profile, exists, 0).to(tl.int32)
        tl.store(starts + block, before + tl.cumsum(bits, 0) - bits, exists)
        before += tl.sum(bits, 0)


@triton.jit(do_not_specialize=_ANY_VALUE)
def decode_tiles(
    x: tl.tensor,
    stride: tl.tensor,
    length: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    starts: tl.tensor,
    blocks: tl.tensor,
    books: tl.tensor,
    bases: tl.tensor,
    out: tl.tensor,
) -> None:
    """Writes `out` [pictures, tiles, 16, 16, RGB]. A program takes one strip of consecutive tiles."""
    columns, tiles = tl.cdiv(width, 16), blocks // 6
    strips = tl.cdiv(tiles, STRIP)
    picture, first = (tl.program_id(0) // strips).to(tl.int64), tl.program_id(0) % strips * STRIP
    x, starts = x + picture * stride, starts + picture * blocks
    line = 16 * first + tl.arange(0, 16 * STRIP)
    old_y = line // 16 // columns * 16 + line % 16
    old_x = (line // 16 % columns * 16)[:, None] + tl.arange(0, 16)[None, :]
    source = (x, length, starts, tiles, books)
    red, green, blue = _strip(source, _header(x), _bases(bases), (first, 1, tiles - first), old_y, old_x)
    pixels = tl.reshape(tl.join(tl.join(red, blue), tl.join(green, blue)), (16 * STRIP, 64))  # 3 is no power of two
    place = tl.arange(0, 64)[None, :]
    out += picture * tiles * 768 + line[:, None] * 48 + place // 4 * 3 + place % 4
    tl.store(out, pixels.to(out.dtype.element_ty), (line[:, None] < 16 * tiles) & (place % 4 < 3))


@triton.jit(do_not_specialize=[*_ANY_VALUE, "boxes", "flips", "crops", "frames", "new_height", "new_width"])
def decode_crops(
    x: tl.tensor,
    stride: tl.tensor,
    length: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    own_size: tl.tensor,
    starts: tl.tensor,
    blocks: tl.tensor,
    books: tl.tensor,
    bases: tl.tensor,
    boxes: tl.tensor,
    flips: tl.tensor,
    means: tl.tuple,
    deviations: tl.tuple,
    out: tl.tensor,
    crops: tl.tensor,
    frames: tl.tensor,
    new_height: tl.tensor,
    new_width: tl.tensor,
    bicubic: tl.constexpr,
) -> None:
    """Writes `out` [examples, crops, frames, RGB, new_height, new_width]. A program makes one part of one crop.

    It decodes the tiles under its part, column by column, and adds each one's share to sums that stay in registers.
    """
    parts_down, parts_across = tl.cdiv(new_height, PART_HEIGHT), tl.cdiv(new_width, PART_WIDTH)
    left = tl.program_id(0) % parts_across * PART_WIDTH
    top = tl.program_id(0) // parts_across % parts_down * PART_HEIGHT
    result = (tl.program_id(0) // (parts_down * parts_across)).to(tl.int64)
    crop = result // frames
    picture = crop // crops * frames + result % frames
    x, starts = x + picture * stride, starts + picture * blocks
    height, width = _size(x, height, width, own_size)
    columns = tl.cdiv(width, 16)
    source = (x, length, starts, tl.cdiv(height, 16) * columns, books)
    header, transforms = _header(x), _bases(bases)

    down = _axis(boxes + 4 * crop, height, new_height)
    across = _axis(boxes + 4 * crop + 1, width, new_width)
    new_y, new_x = top + tl.arange(0, PART_HEIGHT), left + tl.arange(0, PART_WIDTH)
    centre_y, centre_x = tl.minimum(new_y, new_height - 1) + 0.5, tl.minimum(new_x, new_width - 1) + 0.5
    centre_x = tl.where(tl.load(flips + crop) != 0, new_width - centre_x, centre_x)
    first_row, end_row = _tiles_under(down, centre_y, bicubic)
    first_column, end_column = _tiles_under(across, centre_x, bicubic)

    red = tl.zeros((PART_HEIGHT, PART_WIDTH), tl.float32)
    green, blue = red, red
    for column in range(first_column, end_column):
        thin_red = tl.zeros((PART_HEIGHT, 16), tl.float32)
        thin_green, thin_blue = thin_red, thin_red
        old_x = 16 * column + tl.arange(0, 16)
        for row in range(first_row, end_row, STRIP):
            old_y, which = 16 * row + tl.arange(0, 16 * STRIP), (row * columns + column, columns, end_row - row)
            pixels = _strip(source, header, transforms, which, old_y, old_x[None, :])
            of_rows = _weights(down, centre_y[:, None], old_y[None, :], bicubic)
            thin_red = _product(of_rows, pixels[0], thin_red)
            thin_green = _product(of_rows, pixels[1], thin_green)
            thin_blue = _product(of_rows, pixels[2], thin_blue)
        of_columns = _weights(across, centre_x[None, :], old_x[:, None], bicubic)
        red = _product(thin_red, of_columns, red)
        green = _product(thin_green, of_columns, green)
        blue = _product(thin_blue, of_columns, blue)

    share_y = 1 / _total_weight(down, centre_y, first_row, end_row, bicubic)
    share_x = 1 / _total_weight(across, centre_x, first_column, end_column, bicubic)
    share = share_y[:, None] * share_x[None, :]
    plane = new_height.to(tl.int64) * new_width
    out += 3 * plane * result + new_y[:, None].to(tl.int64) * new_width + new_x[None, :]
    exists = (new_y[:, None] < new_height) & (new_x[None, :] < new_width)
    _store_normalised(out, red * share, exists, means[0], deviations[0])
    _store_normalised(out + plane, green * share, exists, means[1], deviations[1])
    _store_normalised(out + 2 * plane, blue * share, exists, means[2], deviations[2])


@triton.jit
def _store_normalised(
    out: tl.tensor, values: tl.tensor, exists: tl.tensor, mean: tl.tensor, deviation: tl.tensor
) -> None:
    values = (_clip(values, 0.0, 1.0) - mean) * (1 / deviation)
    tl.store(out, values.to(out.dtype.element_ty), exists)


@triton.jit
def _clip(values: tl.tensor, least: tl.tensor, most: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(values, least), most)


@triton.jit
def _product(a: tl.tensor, b: tl.tensor, add_to: tl.tensor) -> tl.tensor:
    """`add_to + a @ b` to about 22 bits. Tensor cores take 11 bits of a factor, so each is split in two."""
    high_a, high_b = a.to(tl.float16), b.to(tl.float16)
    low_a, low_b = (a - high_a.to(tl.float32)).to(tl.float16), (b - high_b.to(tl.float32)).to(tl.float16)
    return tl.dot(high_a, high_b, tl.dot(high_a, low_b, tl.dot(low_a, high_b, add_to)))


@triton.jit
def _axis(box: tl.tensor, pixels: tl.tensor, new_pixels: tl.tensor) -> tl.tuple:
    """Along one side: the box's start and end, the distance between new pixels, and how many old ones there are."""
    start, extent = tl.load(box) * pixels, tl.load(box + 2) * pixels
    return start, start + extent, extent / new_pixels, pixels


@triton.jit
def _tiles_under(axis: tl.tuple, centres: tl.tensor, bicubic: tl.constexpr) -> tl.tuple:
    """The first tile that has any weight, and the one after the last. They lie in the picture, whatever the box."""
    start, end, step, pixels = axis
    reach = tl.maximum(step, 1.0) * (2 if bicubic else 1)
    first = tl.maximum(start + tl.min(centres, 0) * step - reach + 0.5, start)
    last = tl.minimum(start + tl.max(centres, 0) * step + reach - 0.5, end)
    return _clip(first.to(tl.int32), 0, pixels - 1) // 16, _clip(last.to(tl.int32), 0, pixels - 1) // 16 + 1


@triton.jit
def _weights(axis: tl.tuple, centres: tl.tensor, old: tl.tensor, bicubic: tl.constexpr) -> tl.tensor:
    """Those of `shardkit/_ops/crops.py`, before they are divided by their sum."""
    start, end, step, pixels = axis
    inside = tl.where(old < pixels, _clip(end - old, 0.0, 1.0) - _clip(start - old, 0.0, 1.0), 0.0)
    distance = tl.abs(old + 0.5 - start - centres * step) * (1 / tl.maximum(step, 1.0))
    if bicubic:
        near = (1.5 * distance - 2.5) * distance * distance + 1
        far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
        weights = tl.where(distance < 1, near, tl.where(distance < 2, far, 0.0))
    else:
        weights = tl.maximum(1 - distance, 0.0)
    return weights * inside


@triton.jit
def _total_weight(
    axis: tl.tuple, centres: tl.tensor, first: tl.tensor, end: tl.tensor, bicubic: tl.constexpr
) -> tl.tensor:
    total = tl.zeros((centres.shape[0], 16), tl.float32)
    for tile in range(first, end):
        total += _weights(axis, centres[:, None], 16 * tile + tl.arange(0, 16)[None, :], bicubic)
    return tl.sum(total, 1)


@triton.jit
def _byte(x: tl.tensor, length: tl.tensor, at: tl.tensor, is_needed: tl.tensor) -> tl.tensor:
    return tl.load(x + at, is_needed & (at < length), 0).to(tl.int32)


@triton.jit
def _uint16(x: tl.tensor) -> tl.tensor:
    return tl.load(x).to(tl.int32) | tl.load(x + 1).to(tl.int32) << 8


@triton.jit
def _size(x: tl.tensor, height: tl.tensor, width: tl.tensor, own_size: tl.tensor) -> tl.tuple:
    return (
        tl.where(own_size != 0, _clip(_uint16(x), 1, height), height),
        tl.where(own_size != 0, _clip(_uint16(x + 2), 1, width), width),
    )


@triton.jit
def _header(x: tl.tensor) -> tl.tuple:
    """The shown height and width, and what makes red, green and blue."""
    step = _uint16(x + 4) * _UNIT
    return _uint16(x), _uint16(x + 2), _colouring(x + 6, step), _colouring(x + 7, step), _colouring(x + 8, step)


@triton.jit
def _colouring(x: tl.tensor, step: tl.tensor) -> tl.tuple:
    """A channel's mean, and its part of each plane's axis."""
    return tl.load(x).to(tl.float32) * (1 / 255), _int8(x + 3) * step, _int8(x + 6) * step, _int8(x + 9) * step


@triton.jit
def _int8(x: tl.tensor) -> tl.tensor:
    return (tl.load(x).to(tl.int32) ^ 128) - 128


@triton.jit
def _bases(bases: tl.tensor) -> tl.tuple:
    bases += 16 * tl.arange(0, 16)[:, None] + tl.arange(0, 16)[None, :]
    return tl.load(bases), tl.load(bases + 256)


@triton.jit
def _strip(
    source: tl.tuple, header: tl.tuple, bases: tl.tuple, which: tl.tuple, y: tl.tensor, x: tl.tensor
) -> tl.tuple:
    """Red, green and blue, each [tiles x 16, 16], of the pixels at `y` and `x`.

    which: the first tile's number, the distance to the next, and how many to read at most.
    """
    tiles = source[3]
    first, apart, count = which
    quarter, whole = tl.arange(0, 4 * STRIP), tl.arange(0, STRIP)
    luma = _coefficients(source, 4 * (first + quarter // 4 * apart) + quarter % 4, quarter // 4 < count, 8)
    luma = _plane(tl.permute(tl.reshape(luma, (STRIP, 2, 2, 8, 8)), (0, 2, 4, 1, 3)), bases[0])
    second = _chroma(source, 4 * tiles + first + whole * apart, whole < count, bases[1])
    third = _chroma(source, 5 * tiles + first + whole * apart, whole < count, bases[1])
    is_shown = (y[:, None] < header[0]) & (x < header[1])
    return (
        _channel(header[2], luma, second, third, is_shown),
        _channel(header[3], luma, second, third, is_shown),
        _channel(header[4], luma, second, third, is_shown),
    )


@triton.jit
def _channel(
    colouring: tl.tuple, luma: tl.tensor, second: tl.tensor, third: tl.tensor, is_shown: tl.tensor
) -> tl.tensor:
    value = colouring[0] + luma * colouring[1] + second * colouring[2] + third * colouring[3]
    return tl.where(is_shown, _clip(value, 0.0, 1.0), 0.0)


@triton.jit
def _chroma(source: tl.tuple, block: tl.tensor, is_needed: tl.tensor, basis: tl.tensor) -> tl.tensor:
    coefficients = _coefficients(source, block, is_needed, 16)
    return _plane(tl.permute(tl.reshape(coefficients, (STRIP, 16, 16)), (0, 2, 1)), basis)


@triton.jit
def _plane(coefficients: tl.tensor, basis: tl.tensor) -> tl.tensor:
    """Pixels [tiles x 16, 16], from coefficients by tile, frequency across and frequency down."""
    zeros = tl.zeros((16 * STRIP, 16), tl.float32)
    halfway = _product(tl.reshape(coefficients, (16 * STRIP, 16)), basis, zeros)
    halfway = tl.permute(tl.reshape(halfway, (STRIP, 16, 16)), (0, 2, 1))
    return _product(tl.reshape(halfway, (16 * STRIP, 16)), basis, zeros)


@triton.jit
def _coefficients(source: tl.tuple, block: tl.tensor, is_needed: tl.tensor, side: tl.constexpr) -> tl.tensor:
    """[blocks, side x side]. Nothing is loaded for those beyond the last row and column that have bits."""
    x, length, starts, tiles, books = source
    book = books + (0 if side == 8 else _PROFILES * (1 + 64))
    profile = _byte(x, length, _HEADER + block, is_needed)
    extent = tl.load(book + profile, is_needed, 0).to(tl.int32)[:, None]
    number = tl.arange(0, side * side)[None, :]
    has_bits = (number // side < extent >> 8) & (number % side < extent & 255)
    entry = tl.load(book + _PROFILES + profile[:, None] * (side * side) + number, has_bits, 0).to(tl.int32)
    bits, scale = entry & 15, entry >> 4
    place = tl.load(starts + block, is_needed, 0)[:, None] + tl.cumsum(bits, 1) - bits
    at, shift = _HEADER + 6 * tiles + (place >> 3), place & 7
    word = _byte(x, length, at, bits > 0)
    word |= _byte(x, length, at + 1, shift + bits > 8) << 8
    word |= _byte(x, length, at + 2, shift + bits > 16) << 16
    most = (1 << bits) - 1
    return ((2 * (word >> shift & most) - most) * scale).to(tl.float32) * (1 / _SHRINK)
