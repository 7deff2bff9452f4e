"""Block pixels, against a plain decoder that follows docs/format.md line by line."""

import tracemalloc

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from PIL import Image

from shardkit import UsageError
from shardkit.builders.media import block_bytes, encode_block, read_image, to_patches
from shardkit.ops import decode_block
from tests.support.media import as_file
from tests.support.xla import OPTIMISED


def plain_decode(data, p):
    data, n = [int(byte) for byte in data], 3 * p * p // 32

    def level(plane, y, x):
        side = p if plane == 0 else p // 2
        start = (0, p * p, 5 * p * p // 4)[plane]
        block = start // 16 + (y // 4) * (side // 4) + x // 4
        i = start + y * side + x
        step = data[2 * n + i] & 15 if i < 8 * n else data[2 * n + i - 8 * n] >> 4
        return 15 * data[block] + (data[n + block] - data[block]) * step

    def chroma(plane, y, x):
        def tap(at):
            """The weights of the samples before, at and after this pixel's."""
            side = 1 if at % 2 else -1
            return (max(at // 2 - 1, 0), -side), (at // 2, 8), (min(at // 2 + 1, p // 2 - 1), side)

        return (sum(a * b * (level(plane, v, u) - 1920) for v, a in tap(y) for u, b in tap(x)) + 32) // 64

    out = []
    for y in range(p):
        for x in range(p):
            luma = 4096 * level(0, y, x)
            cb, cr = chroma(1, y, x), chroma(2, y, x)
            for value in (luma + 5743 * cr, luma - 1410 * cb - 2925 * cr, luma + 7258 * cb):
                out.append(min(max(value, 0), 9 * luma, 15667200))
    return np.array(out, np.float32) * np.float32(1 / 15667200)


def random_bytes(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def round_trip(frame, patch=16):
    """The decoded frame, in levels."""
    height, width, _ = frame.shape
    patches = decode_block(encode_block(frame, patch), patch, "float32")
    return 255 * patches.reshape(height // patch, -1, patch, patch, 3).swapaxes(1, 2).reshape(height, width, 3)


@pytest.mark.parametrize("patch", [8, 16, 24, 32])
def test_the_decoder_follows_the_specification(patch):
    data = np.concatenate([random_bytes(4, block_bytes(patch)), encode_block(random_bytes(patch, patch, 3), patch)])
    assert np.array_equal(decode_block(data, patch, "float32"), [plain_decode(each, patch) for each in data])


def test_the_bytes_are_pinned():
    frame = np.repeat(np.arange(64, dtype=np.uint8).reshape(8, 8, 1) * 4, 3, axis=2)
    assert encode_block(frame, 8).tobytes().hex() == (
        "0010809080806c7cecfc80809091a1b29091a1b2d4e5e6f6d4e5e6f609090a0b09090a0b0d0e0e0f0d0e0e0f00010102000101020405060604050606"
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_every_framework_gives_the_same_bits(dtype):
    data = random_bytes(2, 3, 200, 240)  # several pieces of the eager decoders
    expected = decode_block(data, 16, "float32").astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    assert expected.shape == (2, 3, 200, 768) and (expected.min(), expected.max()) == (0, 1)
    in_torch = decode_block(torch.from_numpy(data), 16, dtype)
    assert in_torch.dtype == getattr(torch, dtype) and np.array_equal(in_torch.float(), expected.astype("float32"))
    for decoded in (
        decode_block(data, 16, dtype),
        decode_block(jnp.asarray(data), 16, dtype),
        jax.jit(lambda x: decode_block(x, 16, dtype), compiler_options=OPTIMISED)(data),
        jax.pmap(lambda x: decode_block(x, 16, dtype))(data),
    ):
        assert decoded.dtype == expected.dtype and np.array_equal(decoded, expected)


def test_torch_can_trace_the_decoder_as_one_graph():
    data = torch.from_numpy(random_bytes(3, 240))
    traced = torch.compile(lambda x: decode_block(x, 16, "float32"), backend="eager", fullgraph=True)
    assert torch.equal(traced(data), decode_block(data, 16, "float32"))


def test_eager_decoding_needs_little_more_than_its_output():
    data = random_bytes(3, 3840, 240)
    tracemalloc.start()
    out = decode_block(data, 16, "float32")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * out.nbytes


def test_black_stays_exactly_zero_even_beside_colour():
    frame = random_bytes(64, 96, 3)
    frame[37:], frame[:, 51:], frame[::5, ::3] = 0, 0, 0
    assert not round_trip(frame)[~frame.any(axis=2)].any()


def test_flat_greys_are_exact_and_flat_colours_near():
    greys = np.arange(256, dtype=np.uint8).repeat(8 * 8 * 3).reshape(-1, 8, 3)
    np.testing.assert_allclose(round_trip(greys, 8), greys, atol=1e-4)
    corners = np.array(np.meshgrid(*[[0, 255]] * 3), np.uint8).reshape(3, -1).T
    colours = np.concatenate([corners, random_bytes(500, 3)])[:, None].repeat(64, 1).reshape(-1, 8, 3)
    assert np.abs(round_trip(colours, 8) - colours).max() < 1.5


def test_grey_detail_is_within_half_a_step():
    frame = random_bytes(32, 48, 1).repeat(3, axis=2)
    assert np.abs(round_trip(frame) - frame).max() <= 255 / 30 + 1e-3


def test_patches_go_by_row_then_column():
    frames = random_bytes(2, 16, 24, 3)
    assert np.array_equal(to_patches(frames, 8)[1, 4], frames[1, 8:16, 8:16].ravel())
    assert np.array_equal(encode_block(frames, 8)[1, 4], encode_block(frames[1, 8:16, 8:16], 8)[0])
    assert encode_block(frames[:0], 8).shape == (0, 6, 60)
    assert decode_block(encode_block(frames[:0], 8), 8, "float32").shape == (0, 6, 192)


def test_wrong_sizes_are_refused():
    with pytest.raises(UsageError, match="--pixels exact"):
        block_bytes(14)
    with pytest.raises(UsageError, match="20x16"):
        encode_block(random_bytes(20, 16, 3), 16)
    with pytest.raises(UsageError, match="240 bytes"):
        decode_block(random_bytes(768), 16, "float32")


def test_size_and_quality_on_real_photographs(shared):
    psnrs = []
    for path in sorted((shared / "corpus/images").glob("0*.jpg")):
        frame = np.asarray(read_image(as_file(path)).resize((320, 192), Image.Resampling.BILINEAR))
        assert frame.size / encode_block(frame, 16).size == 3.2
        psnrs.append(10 * np.log10(255**2 / np.mean((round_trip(frame) - frame) ** 2)))
    assert len(psnrs) == 10 and np.median(psnrs) > 40  # photographs have more detail than video frames do
