"""Runs the inner loops of the encoder of dense pixels, and keeps their machine code on disk.

Numba's own cache would do, but Numba takes each worker half a second and 100 MB to start, even then. So it only
compiles, and later processes load the code with llvmlite alone.
"""

import ctypes
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from shardkit._extras import require
from shardkit._format.disk import write_atomically
from shardkit._format.fields import Array
from shardkit._user_cache import user_cache

# Each loop's arguments. A star marks a contiguous array.
_BLOCKS = "float32* float32* int64 int64 float32 float32 uint8* int64 float32* int64* float32* float32*"
_ARGUMENTS = {
    "colour_sums": "uint8* int64 int64 float64*",
    "transform": "uint8* int64 int64 int64 int64 float32* float32* float32* float32* float32*",
    "all_errors": f"{_BLOCKS} float32*",
    "choose_among_all": "float32* int64 float32* float32 uint8*",
    "choose": f"{_BLOCKS} float32* float32 uint8*",
    "pack": "float32* uint8* int64 int64 float32 int64* uint8* float32* uint8* int64",
}
_C_TYPES: dict[str, Any] = {"int64": ctypes.c_int64, "float32": ctypes.c_float}
_UNUSED = ctypes.pointer(ctypes.c_void_p())  # Numba's functions start with places for a result and for an exception
_HERE = Path(__file__).parent


def call(name: str, *arguments: Any) -> None:
    """Run a function of loops.py. An array of the wrong type or layout is refused."""
    functions, _engine = _functions()  # held here, since the cache may keep that of another thread
    function, dtypes = functions[name]
    given = [own if dtype is None else _address(own, dtype) for own, dtype in zip(arguments, dtypes, strict=True)]
    function(_UNUSED, _UNUSED, *given)


def _address(array: Array, dtype: np.dtype[Any]) -> int:
    if array.dtype != dtype or not array.flags.c_contiguous:
        raise TypeError(f"a compiled loop takes contiguous {dtype}, not {array.dtype} with strides {array.strides}")
    return array.ctypes.data


@cache
def _functions() -> tuple[dict[str, Any], Any]:
    """By name, each with the types of its arrays; and what holds their code."""
    llvm = require("llvmlite.binding", "build")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    places = list(_places(llvm))
    code = next(filter(None, map(_read, places)), None) or _compiled(llvm, places)
    engine, functions = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(llvm)), {}
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    for name, kinds in _ARGUMENTS.items():
        dtypes = [np.dtype(kind[:-1]) if kind[-1] == "*" else None for kind in kinds.split()]
        c_types = [_C_TYPES.get(kind, ctypes.c_void_p) for kind in ("*", "*", *kinds.split())]
        functions[name] = ctypes.CFUNCTYPE(ctypes.c_int, *c_types)(engine.get_function_address(name)), dtypes
    return functions, engine


def _processor(llvm: Any) -> dict[str, str]:
    features = ""
    with suppress(RuntimeError):  # LLVM cannot list them on every system
        features = llvm.get_host_cpu_features().flatten()
    return {"cpu": llvm.get_host_cpu_name(), "features": features}


def _machine(llvm: Any) -> Any:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(**_processor(llvm), opt=3, jit=True)


def _places(llvm: Any) -> Iterator[Path]:
    """Beside the source, or in the user's cache. The name differs with all that the code depends on."""
    sources = [path.read_bytes() for path in sorted(_HERE.glob("*.py"))]
    key = repr((sources, llvm.llvm_version_info, llvm.get_process_triple(), _processor(llvm)))
    name = f"dense-loops-{xxh3_128_digest(key.encode()).hex()}"
    yield _HERE / "__pycache__" / name
    yield user_cache("shardkit-code", name)


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        data = path.read_bytes()
        return data[16:] if xxh3_128_digest(data[16:]) == data[:16] else None
    return None


def _write(path: Path, code: bytes) -> bool:
    with suppress(OSError):
        write_atomically(path, xxh3_128_digest(code) + code)
        return True
    return False


def _compiled(llvm: Any, places: list[Path]) -> bytes:
    def numba_type(kind: str) -> Any:
        return numba.types.CPointer(getattr(numba, kind[:-1])) if kind[-1] == "*" else getattr(numba, kind)

    numba, loops, joined = require("numba", "build"), import_module(f"{__name__}.loops"), llvm.parse_assembly("")
    for name, kinds in _ARGUMENTS.items():
        types = tuple(map(numba_type, kinds.split()))
        function = numba.njit(types, **loops.OPTIONS)(getattr(loops, name))
        module = llvm.parse_assembly(function.inspect_llvm(types))
        module.get_function(function.overloads[types].fndesc.mangled_name).name = name
        joined.link_in(module)
    code = bytes(_machine(llvm).emit_object(joined))
    # Code that calls into Numba could not run without it. None does, but another version of Numba may differ.
    if all(each.name.startswith("llvm.") for each in joined.functions if each.is_declaration):
        any(_write(path, code) for path in places)
    return code
