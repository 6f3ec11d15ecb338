"""A Numba type for `LANES` floats that are computed side by side, and stay in the processor's registers.

Numba's own vectoriser keeps its sums in memory, and spends much of a short loop on its ends. Loops that are written
with this type are several times faster, and LLVM fits them to whatever vector units the processor has.

Lanes take +, -, *, /, `abs` and `at_least`, with each other or with a number. Nothing checks the bounds, so an array's
last axis must be contiguous, and a multiple of `LANES` long.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16
CACHE_LINE = 64  # bytes
FUSED = ["contract"]  # LLVM may fuse a product with a sum.

intrinsic: Callable[[Any], Any] = extending.intrinsic  # Callers leave out the first argument, which is Numba's own.


def in_lanes(count: int) -> int:
    """Round a length up to whole lanes."""
    return count + -count % LANES


def aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """Return zeros that start on a line of the processor's cache. Lanes that straddle two lines load half as fast."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % CACHE_LINE)


def padded(array: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """Return an aligned copy, whose last axis is filled up with zeros to whole lanes."""
    result = aligned((*array.shape[:-1], in_lanes(array.shape[-1])), dtype)
    result[..., : array.shape[-1]] = array
    return result


def tiled(array: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """Cut the last axis into tiles of one set of lanes each: (..., n) becomes (n_tiles, ..., LANES)."""
    return padded(np.moveaxis(padded(array, dtype).reshape(*array.shape[:-1], -1, LANES), -2, 0), dtype)


class Lanes(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Vector(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return a pointer to the lanes that start at an index. The first two arguments are the array and that index."""
    kind, index_kinds = signature.args[:2]
    pairs = zip(cgutils.unpack_tuple(builder, arguments[1]), index_kinds, strict=True)
    index = [context.cast(builder, each, own, types.intp) for each, own in pairs]
    first = cgutils.get_item_pointer(
        context, builder, kind, context.make_array(kind)(context, builder, arguments[0]), index
    )
    return builder.bitcast(first, context.get_value_type(Lanes(kind.dtype)).as_pointer())


def _converted(context: Any, builder: Any, value: Any, kind: Any, wanted: Lanes) -> Any:
    """Return a number in every lane, or other lanes in the `wanted` precision."""
    vector = context.get_value_type(wanted)
    if kind == wanted:
        return value
    if isinstance(kind, Lanes):
        return (builder.fptrunc if kind.dtype > wanted.dtype else builder.fpext)(value, vector)
    number, first = context.cast(builder, value, kind, wanted.dtype), ir.IntType(32)
    single = builder.insert_element(vector(None), number, first(0))
    return builder.shuffle_vector(single, single, ir.VectorType(first, LANES)(None))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`load(array, (i, j))` is array[i, j : j + LANES]."""
    return Lanes(array.dtype)(array, index), lambda *call: call[1].load(_address(*call), align=1)


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """`store(array, (i, j), value)` sets array[i, j : j + LANES] to lanes or to a number."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = _converted(context, builder, arguments[2], signature.args[2], Lanes(array.dtype))
        builder.store(lanes, _address(context, builder, signature, arguments), align=1)

    return types.void(array, index, value), emit


def at_least(lanes: Any, floor: Any) -> Any:
    """Return the greater of the two in each lane, and the floor for NaN. Only compiled code can call this."""
    raise NotImplementedError


def root(lanes: Any) -> Any:
    """Return the square roots, likewise."""
    raise NotImplementedError


def rounded(lanes: Any) -> Any:
    """Return the nearest whole numbers, likewise."""
    raise NotImplementedError


@intrinsic
def power_of_two(_: Any, exponents: Any) -> Any:
    """`power_of_two(k)` is 2ᵏ for whole numbers of float32 with |k| < 127. It writes them into the exponent's bits."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = ir.VectorType(ir.IntType(32), LANES)
        biased = builder.add(builder.fptosi(arguments[0], whole), whole([127] * LANES))
        return builder.bitcast(builder.shl(biased, whole([23] * LANES)), arguments[0].type)

    return exponents(exponents), emit


def _define(function: Callable[..., Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    """Teach Numba a function of two operands, of which at least one is lanes."""

    def result_type(left: Any, right: Any) -> Lanes | None:
        return next((each for each in (left, right) if isinstance(each, Lanes)), None)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_converted(context, builder, *pair, signature.return_type) for pair in pairs))

    type_callable(function)(lambda _: result_type)
    for kinds in (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes):
        lower_builtin(function, *kinds)(lower)


for _add in operator.add, operator.iadd:
    _define(_add, lambda builder, a, b: builder.fadd(a, b, flags=FUSED))
for _subtract in operator.sub, operator.isub:
    _define(_subtract, lambda builder, a, b: builder.fsub(a, b, flags=FUSED))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=FUSED))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(at_least, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _define_unary(function: Callable[..., Any], name: str) -> None:
    """Teach Numba a function of lanes that LLVM has under this `name`."""

    def lower(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, full_name = arguments[0].type, f"llvm.{name}.v{LANES}f{signature.return_type.dtype.bitwidth}"
        declared = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector]), full_name)
        return builder.call(declared, arguments)

    type_callable(function)(lambda _: lambda lanes: lanes if isinstance(lanes, Lanes) else None)
    lower_builtin(function, Lanes)(lower)


_define_unary(abs, "fabs")
_define_unary(root, "sqrt")
_define_unary(rounded, "rint")
