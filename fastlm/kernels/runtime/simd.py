"""Short vectors for kernels, as portable LLVM vector types.

LLVM splits or widens each operation to fit the processor, so the same source runs on SSE2, AVX2,
AVX-512 and NEON. Vectors support `+ - * / & | ^ << >>`, with a scalar allowed on the right.
Loads and stores take a flat index into a C-contiguous array, and obey `NUMBA_BOUNDSCHECK`.
"""

import operator
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from fastlm.kernels.runtime.internals import cgutils, cpu_features, operation

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_FAST = ("fast",)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(f"Vector({dtype}x{lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def shuffle_lanes(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_I32, len(order)), list(order))
    return builder.shuffle_vector(first, second, mask)


def _broadcast(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, given, vector.dtype)
    return shuffle_lanes(
        builder, builder.insert_element(empty, scalar, _I32(0)), empty, [0] * vector.lanes
    )


def _call(builder: Any, name: str, vector: Vector, result: Any, *args: Any) -> Any:
    suffix = f"v{vector.lanes}{'f' if vector.is_float else 'i'}{vector.dtype.bitwidth}"
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, args, fastmath=_FAST if vector.is_float else ())


def _address(context: Any, builder: Any, sig: Any, args: Any, lanes: int) -> Any:
    """Point at `lanes` elements of the array in `args[0]`, from the flat index in `args[1]`."""
    array = context.make_array(sig.args[0])(context, builder, args[0])
    index = context.cast(builder, args[1], sig.args[1], types.intp)
    if context.enable_boundscheck:
        for end in (index, builder.add(index, index.type(lanes - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    vector = context.get_value_type(Vector(sig.args[0].dtype, lanes))
    return builder.bitcast(builder.gep(array.data, [index]), vector.as_pointer())


@operation
def array_at(_: Any, address: Any, size: Any, dtype: Any) -> Any:
    """View memory as an array. Numba's `carray` would need reference counting."""
    array_type = types.Array(dtype.dtype, 1, "C")

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        array = context.make_array(array_type)(context, builder)
        step = cgutils.intp_t(dtype.dtype.bitwidth // 8)
        data = builder.inttoptr(args[0], array.data.type)
        context.populate_array(
            array, data=data, shape=[args[1]], strides=[step], itemsize=step, meminfo=None
        )
        return array._getvalue()

    return array_type(address, size, dtype), emit


@operation
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Read a constant number of consecutive elements."""
    if not isinstance(lanes, types.IntegerLiteral) or array.layout != "C":
        return None

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, sig, args, lanes.literal_value), align=1)

    return Vector(array.dtype, lanes.literal_value)(array, index, lanes), emit


@operation
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector to consecutive elements."""
    if vector.dtype != array.dtype or array.layout != "C":
        return None

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, sig, args, vector.lanes), align=1)

    return types.void(array, index, vector), emit


@operation
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for an element's cache line ahead of its use. Any index is harmless."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])

    return types.void(array, types.intp), emit


@operation
def gather_words(_: Any, array: Any, indices: Any) -> Any:
    """Read the 32 bits that start at each of a vector of int32 flat indices."""
    result = Vector(types.int32, indices.lanes)

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        words = ir.Constant(context.get_value_type(result), ir.Undefined)
        span = 32 // array.dtype.bitwidth
        # Moving two indices at a time out of the vector beats one, and the hardware's gather.
        pairs = builder.bitcast(args[1], ir.VectorType(_I64, indices.lanes // 2))
        for lane in range(indices.lanes):
            pair = builder.extract_element(pairs, _I32(lane // 2))
            index = builder.and_(builder.lshr(pair, _I64(lane % 2 * 32)), _I64(0xFFFFFFFF))
            address = _address(context, builder, result(array, types.intp), (args[0], index), span)
            word = builder.bitcast(builder.load(address, align=1), _I32)
            words = builder.insert_element(words, word, _I32(lane))
        return words

    return result(array, indices), emit


@operation
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """Repeat a scalar, keeping its type."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    result = Vector(types.unliteral(value), lanes.literal_value)
    return result(value, lanes), lambda context, builder, sig, args: _broadcast(
        context, builder, args[0], value, result
    )


@operation
def ramp(_: Any, lanes: Any) -> Any:
    """Return 0, 1, 2, ... as float32."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    result = Vector(types.float32, lanes.literal_value)
    return result(lanes), lambda context, *_: ir.Constant(
        context.get_value_type(result), [float(lane) for lane in range(result.lanes)]
    )


@operation
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Convert each lane as C would: floats round toward zero, and narrowing wraps."""
    result = Vector(dtype.dtype, vector.lanes)
    widens = result.dtype.bitwidth > vector.dtype.bitwidth
    if vector.is_float:
        name = ("fpext" if widens else "fptrunc") if result.is_float else "fptosi"
    elif result.is_float:
        name = "sitofp" if vector.dtype.signed else "uitofp"
    else:
        name = ("sext" if vector.dtype.signed else "zext") if widens else "trunc"
    return result(vector, dtype), lambda context, builder, sig, args: getattr(builder, name)(
        args[0], context.get_value_type(result)
    )


@operation
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """Read a vector's bits as another element type."""
    result = Vector(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)
    return result(vector, dtype), lambda context, builder, sig, args: builder.bitcast(
        args[0], context.get_value_type(result)
    )


@operation
def sqrt(_: Any, vector: Any) -> Any:
    return vector(vector), lambda context, builder, sig, args: _call(
        builder, "sqrt", vector, args[0].type, args[0]
    )


@operation
def total(_: Any, vector: Any) -> Any:
    """Add up the lanes."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        element = args[0].type.element
        if vector.is_float:
            return _call(builder, "vector.reduce.fadd", vector, element, element(0.0), args[0])
        return _call(builder, "vector.reduce.add", vector, element, args[0])

    return vector.dtype(vector), emit


@operation
def absolute(_: Any, vector: Any) -> Any:
    """Drop the signs of a float vector."""
    return vector(vector), lambda context, builder, sig, args: _call(
        builder, "fabs", vector, args[0].type, args[0]
    )


@operation
def largest(_: Any, vector: Any) -> Any:
    """Return the greatest lane of a float vector."""
    return vector.dtype(vector), lambda context, builder, sig, args: _call(
        builder, "vector.reduce.fmax", vector, args[0].type.element, args[0]
    )


@operation
def where_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Lane-wise `then if left < right else otherwise`, for float vectors `left` and `right`."""
    return then(left, left, then, then), lambda context, builder, sig, args: builder.select(
        builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3]
    )


@operation
def wide_lanes(_: Any, array: Any) -> Any:
    """Return, as a constant, a number of lanes at which seven vectors fill most of the registers.

    The answer divides 64 for float32 and float64 arrays.
    """
    bits = 4 * 512 if "+avx512f" in cpu_features() else 512  # two AVX registers, or four of NEON
    lanes = bits // array.dtype.bitwidth
    return types.literal(lanes)(array), lambda *_: cgutils.intp_t(lanes)


@operation
def pair_dot(_: Any, first: Any, second: Any) -> Any:
    """Multiply two integer vectors and add neighbouring products, in 32 bits."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        wide = ir.VectorType(_I32, first.lanes)
        products = builder.mul(builder.sext(args[0], wide), builder.sext(args[1], wide))
        even, odd = (
            shuffle_lanes(builder, products, products, range(i, first.lanes, 2)) for i in (0, 1)
        )
        return builder.add(even, odd)

    return Vector(types.int32, first.lanes // 2)(first, second), emit


@operation
def high_product(_: Any, first: Any, second: Any) -> Any:
    """Multiply two uint16 vectors and divide by 65536, rounding down."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        wide = ir.VectorType(_I32, first.lanes)
        products = builder.mul(builder.zext(args[0], wide), builder.zext(args[1], wide))
        return builder.trunc(builder.lshr(products, wide([16] * first.lanes)), args[0].type)

    return first(first, first), emit


def shuffler(order: Sequence[int]) -> Any:
    """Make `shuffle(a, b)`, which picks the given lanes from `a` followed by `b`."""

    @operation
    def shuffle(_: Any, first: Any, second: Any) -> Any:
        return Vector(first.dtype, len(order))(first, second), (
            lambda context, builder, sig, args: shuffle_lanes(builder, args[0], args[1], order)
        )

    return shuffle


def interleaver(lanes: int, block: int, run: int, half: int) -> Any:
    """Make a shuffle that zips runs of lanes from one half of each block of two vectors.

    With blocks of 128 bits, that is one instruction anywhere.
    """
    return shuffler(
        [
            lanes * vector + start + first + lane
            for start in range(half * block // 2, lanes, block)
            for first in range(0, block // 2, run)
            for vector in (0, 1)
            for lane in range(run)
        ]
    )


def minimum(vector: Any, other: Any) -> Any:
    """Lane-wise minimum; kernels only."""


def maximum(vector: Any, other: Any) -> Any:
    """Lane-wise maximum; kernels only."""


def excess(vector: Any, other: Any) -> Any:
    """Lane-wise `max(vector - other, 0)` of unsigned integers; kernels only."""


def _define_binary(function: Any, floating: str, signed: str, unsigned: str) -> None:
    @type_callable(function)
    def infer(_: Any) -> Any:
        def typer(vector: Any, other: Any) -> Any:
            fits = other == vector or isinstance(other, types.Number)
            return vector if isinstance(vector, Vector) and fits else None

        return typer

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        vector = sig.args[0]
        left, right = args[0], _broadcast(context, builder, args[1], sig.args[1], vector)
        name = floating if vector.is_float else signed if vector.dtype.signed else unsigned
        if not hasattr(builder, name):
            return _call(builder, name, vector, left.type, left, right)
        return getattr(builder, name)(left, right, flags=_FAST if vector.is_float else ())


for _function, *_names in (
    (operator.add, "fadd", "add", "add"),
    (operator.iadd, "fadd", "add", "add"),
    (operator.sub, "fsub", "sub", "sub"),
    (operator.isub, "fsub", "sub", "sub"),
    (operator.mul, "fmul", "mul", "mul"),
    (operator.truediv, "fdiv", "sdiv", "udiv"),
    (operator.and_, "", "and_", "and_"),
    (operator.or_, "", "or_", "or_"),
    (operator.xor, "", "xor", "xor"),
    (operator.lshift, "", "shl", "shl"),
    (operator.rshift, "", "ashr", "lshr"),
    (minimum, "minnum", "smin", "umin"),
    (maximum, "maxnum", "smax", "umax"),
    (excess, "", "", "usub.sat"),
):
    _define_binary(_function, *_names)
