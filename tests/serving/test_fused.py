"""The Triton kernels for dense pixels: their values in the interpreter, their machine code and their first check."""

import re
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import triton
from PIL import Image
from triton.backends.compiler import GPUTarget

from benchmarks.every_recipe import Maker
from benchmarks.traffic import use_interpreter
from shardkit import UsageError, ops
from shardkit._encodings import dense_format, dense_fused, fused_check
from shardkit._ops import on_torch
from shardkit.builders import media
from tests.support import interpreted

LEVEL = 1 / 255
LARGEST = (50, 40)


@pytest.fixture(scope="module")
def interpret():
    """Triton settles on its interpreter when it is imported, so that needs a process of its own."""
    with ProcessPoolExecutor(1, get_context("spawn"), use_interpreter) as pool:
        yield lambda function, *arguments, **options: pool.submit(function, *arguments, **options).result()


def picture(height, width, seed=0):
    cloud = Image.fromarray(np.random.default_rng(seed).integers(1, 256, (12, 10, 3), np.uint8))
    return np.array(cloud.resize((width, height), Image.Resampling.BICUBIC))


def own_size_rows(*sizes):
    """What follows a picture in its row is noise."""
    x = np.random.default_rng(1).integers(0, 256, (len(sizes), 1601), np.uint8)
    for row, size in zip(x, sizes, strict=True):
        stored = media.encode_dense(picture(*size), 4)
        row[: len(stored)] = stored
    return x


def crops_of(boxes, size):
    box = np.array(boxes, np.float32)
    return ops.Crops(box, np.arange(box.size // 4).reshape(box.shape[:2]) % 2 == 0, size)


def assert_as_in_numpy(interpret, function, *arguments, rtol=0, **options):
    found, moved = interpret(interpreted.counted, function, *arguments, **options)
    assert moved["out"] > 0
    for ours, expected in zip(found, function(*arguments, **options | {"dtype": "float32"}), strict=True):
        np.testing.assert_allclose(ours, expected, rtol, LEVEL / 100)
    return found, moved


def test_several_crops_of_pictures_of_their_own_sizes(interpret):
    x = own_size_rows((50, 23), (17, 40), (1, 1))
    two = [[[0, 0, 1, 1], [0.7, 0.1, 0.3, 0.5]], [[0.2, 0.41, 0.5, 0.59], [0.5, 0.5, 0.01, 0.01]], [[0, 0, 1, 1]] * 2]
    crops = [crops_of(two, (5, 3)), crops_of([[[0.1, 0.2, 0.6, 0.3]]] * 3, (9, 33))]
    assert_as_in_numpy(interpret, ops.decode_dense_crops, x, LARGEST, crops, own_size=True)


@pytest.mark.parametrize(("dtype", "rtol"), [("bfloat16", 2**-7), ("float16", 2**-10)])
def test_frames_of_one_size_with_padding_share_their_box(interpret, dtype, rtol):
    frames = np.stack([picture(30, 20, seed) for seed in range(4)]).reshape(2, 2, 30, 20, 3)
    frames[0, 1, 19:] = frames[1, 0, :, 7:] = 0
    crops = [crops_of([[[0.1, 0, 0.9, 0.7]], [[0.6, 0.1, 0.4, 0.5]]], (40, 6))]
    look = {"interpolation": "bicubic", "normalize": ((0.1, 0.5, 0.7), (0.9, 1.1, 2)), "dtype": dtype}
    assert_as_in_numpy(
        interpret, ops.decode_dense_crops, media.encode_dense(frames), (30, 20), crops, rtol=rtol, **look
    )


def test_tiles_with_padding_and_with_the_largest_coefficients(interpret):
    padded = picture(40, 45)
    padded[21:] = padded[:, 30:] = 0
    x = np.stack([media.encode_dense(padded, 4), *[media.encode_dense(picture(40, 45), 4)] * 2])
    luma, chroma = (((2**book.widths - 1) * book.scales).sum(1).argmax() for book in dense_format.books())
    x[2, 4:6], x[2, 18:54], x[2, 54:72], x[2, 72:] = (1, 0), luma, chroma, 255
    assert_as_in_numpy(interpret, ops.decode_dense, x, (40, 45))


@pytest.mark.parametrize("width", [18, 40, 300])
def test_any_bytes_give_numpys_values_and_no_access_out_of_bounds(interpret, width):
    x = np.random.default_rng(width).integers(0, 256, (3, width), np.uint8)
    x[0], x[1, :4], x[2, :4], x[:, 5] = 0, (9, 0, 0, 0), 255, 0
    crops = [crops_of([[[0, 0, 1, 1]]] * 3, (4, 4))]
    assert_as_in_numpy(interpret, ops.decode_dense_crops, x, (35, 20), crops, own_size=True)


def test_no_box_leads_out_of_bounds(interpret):
    boxes = [[[np.nan] * 4, [-5, -5, 1e30, 1e30], [7, 7, 1, 1], [0.9, 0.9, -np.inf, 0]]]
    arguments = own_size_rows((20, 16)), LARGEST, [crops_of(boxes, (2, 2))]
    [found], moved = interpret(interpreted.counted, ops.decode_dense_crops, *arguments, own_size=True)
    assert moved["out"] == found.nbytes


@pytest.mark.parametrize(("rows", "strides"), [(3, (2**30 + 1, 1)), (2, (1, 2)), (0, (1601, 1))])
def test_strides_beyond_int32_or_between_bytes_and_an_empty_batch(interpret, rows, strides):
    x = own_size_rows((9, 9), (12, 7), (16, 16))[:rows]
    crops = [crops_of(np.tile([0, 0, 1, 1], (rows, 1, 1)), (4, 5))]
    [found], moved = interpret(interpreted.counted, interpreted.crops_of_strided, x, LARGEST, crops, *strides)
    np.testing.assert_allclose(found, ops.decode_dense_crops(x, LARGEST, crops, own_size=True)[0], 0, LEVEL / 100)
    assert moved["out"] == found.nbytes


def test_it_moves_at_most_four_times_its_output(interpret, shared):
    """One program's part of an evaluation crop, which shrinks 328 pixels to 224, of a photograph in 70 kB."""
    photograph = Image.open(shared / "corpus/images/000000252219.jpg").convert("RGB").resize((500, 375))
    x = media.encode_dense(np.array(photograph)[None], 8)
    crops = [crops_of([[[0.2, 0.4, 128 / 224 * 328 / 375, 32 / 224 * 328 / 500]]], (128, 32))]
    arguments = ops.decode_dense_crops, x, (512, 512), crops
    [found], moved = assert_as_in_numpy(interpret, *arguments, own_size=True)
    assert moved["out"] == found.nbytes and moved["books"] > moved["x"] > 0
    assert moved.total() <= 4 * found.nbytes


@pytest.mark.parametrize(("name", "operator"), [("image", "fused_crops"), ("clip, dense", "fused_tiles")])
def test_after_its_check_a_kernel_is_part_of_one_compiled_graph(interpret, tmp_path, name, operator):
    maker = Maker(tmp_path, toy=True)
    ds, stored = maker.dataset(name), maker.stored(name, 1)[1]
    [found], operators = interpret(interpreted.compiled_finish, tmp_path / name, [stored])
    assert operators == {f"shardkit.{operator}"}
    for key, expected in ds.finish(stored).items():
        np.testing.assert_allclose(found[key], expected, rtol=0, atol=2e-4, err_msg=key)


def test_a_wrong_kernel_is_reported_once_and_not_used(interpret):
    x = media.encode_dense(picture(20, 20))
    results, said = interpret(interpreted.with_a_wrong_table, x, (20, 20))
    np.testing.assert_array_equal(results, [ops.decode_dense(x, (20, 20))] * 2)
    assert len(said) == 1 and "differs from NumPy" in said[0]


@pytest.fixture
def first_use(monkeypatch):
    """The CPU counts as a GPU that has not been checked. Gives a call that compares a crop there with NumPy's."""
    monkeypatch.setattr(fused_check, "is_supported", lambda device: True)
    monkeypatch.setattr(fused_check, "_failed", set())
    monkeypatch.setattr(on_torch, "_kept", on_torch._Kept())
    x, crops = own_size_rows((20, 30)), crops_of([[[0, 0, 1, 1]]], (4, 4))

    def crop(x, box, flip, dtype="float32"):
        return ops.decode_dense_crops(x, LARGEST, [ops.Crops(box, flip, crops.size)], dtype, own_size=True)[0]

    def use(wrap=lambda function: function, **options):
        found = wrap(crop)(*map(torch.from_numpy, (x, *crops[:2])), **options)
        np.testing.assert_allclose(found, crop(x, *crops[:2], **options), 0, LEVEL / 100)

    return use


def raising(error):
    def launch(*arguments, **options):
        raise error

    return launch


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (raising(RuntimeError("Failed to find C compiler")), "failed.*C compiler"),
        (lambda kernel, programs, out=None, **arguments: out is None or out.fill_(np.nan), "differs from NumPy by nan"),
    ],
)
def test_a_kernel_that_fails_is_reported_once_even_while_torch_compiles(first_use, monkeypatch, launch, message):
    monkeypatch.setattr(dense_fused, "_launch", launch)
    torch.compiler.reset()
    with pytest.warns(UserWarning, match=message) as said:
        first_use(lambda function: torch.compile(function, fullgraph=True, backend="eager"))
        first_use()
        first_use(dtype="float16")
    assert sum("fused kernel" in str(warning.message) for warning in said) == 1


def test_the_check_waits_for_memory_and_for_the_end_of_a_capture(first_use, monkeypatch):
    monkeypatch.setattr(dense_fused, "_launch", raising(torch.OutOfMemoryError()))
    with monkeypatch.context() as patch, pytest.raises(UsageError, match="before you capture"):
        patch.setattr(torch.cuda, "is_initialized", lambda: True)
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
        first_use()
    for _ in range(2):
        with pytest.raises(torch.OutOfMemoryError):
            first_use()


def test_a_variable_switches_the_kernels_off(first_use, monkeypatch):
    monkeypatch.setattr(dense_fused, "_launch", raising(RuntimeError()))
    monkeypatch.setenv("SHARDKIT_FUSED", "0")
    with warnings.catch_warnings(action="error"):
        first_use()


def test_only_nvidias_recent_gpus_with_triton_are_supported(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: [(8, 0), (7, 5)][device.index])
    devices = [torch.device(name) for name in ("cuda:0", "cuda:1", "cpu", "mps", "meta")]
    assert [fused_check.is_supported(device) for device in devices] == [True, False, False, False, False]
    with monkeypatch.context() as patch:
        patch.setattr(torch.version, "hip", "7.0")
        assert not fused_check.is_supported(devices[0])
    monkeypatch.setitem(sys.modules, "triton", None)
    assert not fused_check.is_supported(devices[0])


@pytest.mark.parametrize(
    ("capability", "dtype", "interpolation"), [(80, "bfloat16", "bilinear"), (90, "float32", "bicubic")]
)
def test_all_shapes_share_machine_code_that_fits_a_gpu(monkeypatch, tmp_path, capability, dtype, interpolation):
    """So the first use's check holds for every later call."""
    driver = SimpleNamespace(
        get_current_device=lambda: capability,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    compiled, run = {}, triton.JITFunction.run

    def only_compile(kernel, **arguments):
        code = run(kernel, **arguments | {"warmup": True})
        compiled[code.hash] = code

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "run", only_compile)
    monkeypatch.setattr(fused_check, "passes", lambda *arguments: True)
    for lead, size, own_size, skipped in (((1,), (1, 1), True, 0), ((3, 16), (64, 37), False, 1)):
        x, flip = torch.zeros((*lead, 1024), dtype=torch.uint8)[..., skipped:], torch.zeros((lead[0], 1), dtype=bool)
        crops = [ops.Crops(torch.zeros((*flip.shape, 4)), flip, size)]
        ops.decode_dense_crops(x, size, crops, dtype, own_size=own_size, interpolation=interpolation)
        ops.decode_dense(x, size, dtype)
    assert sorted(code.name for code in compiled.values()) == ["decode_crops", "decode_tiles", "find_starts"]
    for code in compiled.values():
        (tmp_path / "code.cubin").write_bytes(code.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", tmp_path / "code.cubin"])
        assert int(re.search(rb"STACK:(\d+)", usage)[1]) <= 64  # bytes of spilled registers
        assert code.metadata.shared <= 48 * 1024 and f".target sm_{capability}" in code.asm["ptx"]
        assert "tf32" not in code.asm["ptx"]


def test_numpy_and_jax_load_neither_torch_nor_triton():
    program = """
import sys, jax.numpy as jnp, numpy as np
from shardkit import ops
for arrays in (np, jnp):
    x, crops = arrays.zeros((1, 99), "uint8"), ops.Crops(arrays.ones((1, 1, 4)) / 2, arrays.zeros((1, 1), bool), (2, 2))
    ops.decode_dense_crops(x, (16, 16), [crops]), ops.decode_dense(x, (16, 16))
print([name for name in ("jax", "torch", "triton") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "['jax']\n"
