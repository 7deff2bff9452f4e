"""Vectors of float32 for Numba, which by itself leaves short loops 2 to 4 times slower.

A vector stays in registers, and LLVM fits it to any processor.
"""

from collections.abc import Callable
from typing import Any

from shardkit._extras import require

numba, ir = require("numba", "build"), require("llvmlite.ir", "build")
_extending = require("numba.extending", "build")

Function = Callable[..., Any]
_intrinsic: Callable[[Function], Function] = _extending.intrinsic
_INT = ir.IntType(32)


class _Floats(numba.types.Type):  # type: ignore[misc, name-defined]
    def __init__(self, lanes: int) -> None:
        self.lanes, self.code = lanes, ir.VectorType(ir.FloatType(), lanes)
        super().__init__(f"float32x{lanes}")


_extending.register_model(_Floats)(lambda models, kind: _extending.models.PrimitiveModel(models, kind, kind.code))


def _repeated(builder: Any, number: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, lanes)(None), number, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, lanes)(None))


def _called(builder: Any, name: str, result: Any, *given: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in given])
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, kind, name), given)


def _loader(kind: _Floats) -> Function:
    def load(_: Any, values: Any, start: Any) -> Any:
        def code(_: Any, builder: Any, __: Any, given: Any) -> Any:
            return builder.load(builder.bitcast(builder.gep(given[0], given[1:]), kind.code.as_pointer()), align=4)

        return kind(values, numba.intp), code

    return _intrinsic(load)


load8, load16, load64 = (_loader(_Floats(lanes)) for lanes in (8, 16, 64))  # values[start : start + lanes]


@_intrinsic
def store(_: Any, values: Any, start: Any, vector: Any) -> Any:
    def code(_: Any, builder: Any, __: Any, given: Any) -> None:
        builder.store(given[2], builder.bitcast(builder.gep(given[0], [given[1]]), vector.code.as_pointer()), align=4)

    return numba.void(values, numba.intp, vector), code


@_intrinsic
def times(_: Any, vector: Any, factor: Any) -> Any:
    def code(_: Any, builder: Any, __: Any, given: Any) -> Any:
        return builder.fmul(given[0], _repeated(builder, given[1], vector.lanes), flags=["contract"])

    return vector(vector, numba.float32), code


@_intrinsic
def add(_: Any, vector: Any, other: Any) -> Any:
    return vector(vector, vector), lambda _, builder, __, given: builder.fadd(*given, flags=["contract"])


@_intrinsic
def beyond(_: Any, vector: Any, limit: Any) -> Any:
    """Of 64 lanes, a uint64 whose bit n says whether abs(vector[n]) >= limit."""

    def code(_: Any, builder: Any, __: Any, given: Any) -> Any:
        limits = _repeated(builder, builder.fmul(given[1], given[1]), vector.lanes)
        return builder.bitcast(builder.fcmp_ordered(">=", builder.fmul(given[0], given[0]), limits), ir.IntType(64))

    return numba.uint64(vector, numba.float32), code


@_intrinsic
def lowest(_: Any, vector: Any, first: Any) -> Any:
    """The least of positive floats as its bits, which sort as floats do. The last byte is `first` plus its lane."""

    def code(_: Any, builder: Any, __: Any, given: Any) -> Any:
        whole = ir.VectorType(_INT, lanes := vector.lanes)
        ranks = builder.and_(builder.bitcast(given[0], whole), whole([-256] * lanes))
        ranks = builder.or_(ranks, whole(list(range(lanes))))
        return builder.add(_called(builder, f"llvm.vector.reduce.smin.v{lanes}i32", _INT, ranks), given[1])

    return numba.int32(vector, numba.int32), code


@_intrinsic
def trailing_zeros(_: Any, bits: Any) -> Any:
    return numba.intp(numba.uint64), lambda _, builder, __, given: builder.cttz(given[0], ir.IntType(1)(1))


@_intrinsic
def prefetch(_: Any, values: Any, start: Any) -> Any:
    """Have the processor fetch values[start] into its nearest cache, without waiting for it."""

    def code(_: Any, builder: Any, __: Any, given: Any) -> None:
        _called(builder, "llvm.prefetch.p0", ir.VoidType(), builder.gep(given[0], given[1:]), *map(_INT, (0, 3, 1)))

    return numba.void(values, numba.intp), code
