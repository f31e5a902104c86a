"""Vector registers as values in numba code. Memory is named by plain addresses, which cost nothing to pass.

A tile is a few vectors. Its shape is encoded in the *type* of a `form`, so that numba compiles once for each shape.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

I16, I32, I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)
UPPER_HALF = -(2**16)
# NumPy and numba lack the 16-bit float types, so these integer types stand for them in a form.
STORED_AS = {"bfloat16": np.uint16, "float16": np.int16}


def form(dtype: str, lanes: int, vectors: int = 1) -> tuple[Any, ...]:
    """Return two empty arrays whose types describe a tile.

    Their dtype is the number type. The first has log2(lanes) + 1 dimensions, and the second has one per vector.
    """
    kind = STORED_AS.get(dtype, dtype)
    return np.empty((0,) * lanes.bit_length(), kind), np.empty((0,) * vectors, kind)


class Tile(types.Type):  # type: ignore[misc]
    def __init__(self, of: Any) -> None:
        self.stored, self.lanes, self.vectors = of[0].dtype, 2 ** (of[0].ndim - 1), of[1].ndim
        self.scalar = ir.DoubleType() if self.stored == types.float64 else ir.FloatType()
        self.vector = ir.VectorType(self.scalar, self.lanes)
        self.vector_bytes = self.lanes * self.stored.bitwidth // 8
        super().__init__(f"Tile({self.stored}, {self.lanes}, {self.vectors})")


@register_model(Tile)
class _TileModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, tile: Tile) -> None:
        super().__init__(manager, tile, ir.ArrayType(tile.vector, tile.vectors))


def _gather(builder: Any, tile: Tile, vectors: list[Any]) -> Any:
    return cgutils.pack_array(builder, vectors, tile.vector)


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(value.type, lanes), None), value, I32(0))
    return builder.shuffle_vector(single, single, ir.Constant(ir.VectorType(I32, lanes), None))


def _lanes(start: int, stop: int) -> Any:
    return ir.VectorType(I32, stop - start)(list(range(start, stop)))


def _places(builder: Any, tile: Tile, address: Any, last: Any) -> list[Any]:
    """Return a pointer to each vector. They are consecutive, except that the last starts `last` bytes in.

    This lets the last vector overlap its neighbour.
    """
    kind = ir.VectorType(I16, tile.lanes) if tile.stored.bitwidth == 16 else tile.vector
    start = builder.inttoptr(address, ir.IntType(8).as_pointer())
    offsets = [I64(index * tile.vector_bytes) for index in range(tile.vectors - 1)] + [last]
    return [builder.bitcast(builder.gep(start, [offset]), kind.as_pointer()) for offset in offsets]


def _widen(builder: Any, tile: Tile, stored: Any) -> Any:
    if tile.stored == types.int16:
        return builder.fpext(builder.bitcast(stored, ir.VectorType(ir.HalfType(), tile.lanes)), tile.vector)
    if tile.stored == types.uint16 and tile.lanes > 1:
        # The even elements come first, then the odd. That needs no shuffle, and storing restores the order.
        half = tile.lanes // 2
        pairs = builder.bitcast(stored, ir.VectorType(I32, half))
        even, odd = builder.shl(pairs, pairs.type([16] * half)), builder.and_(pairs, pairs.type([UPPER_HALF] * half))
        return builder.bitcast(builder.shuffle_vector(even, odd, _lanes(0, tile.lanes)), tile.vector)
    if tile.stored == types.uint16:
        words = ir.VectorType(I32, tile.lanes)
        return builder.bitcast(builder.shl(builder.zext(stored, words), words([16] * tile.lanes)), tile.vector)
    return stored


def _narrow(builder: Any, tile: Tile, vector: Any) -> Any:
    halves, words = ir.VectorType(I16, tile.lanes), ir.VectorType(I32, tile.lanes)
    if tile.stored == types.int16:
        return builder.bitcast(builder.fptrunc(vector, ir.VectorType(ir.HalfType(), tile.lanes)), halves)
    if tile.stored != types.uint16:
        return vector
    # Split every number into its upper and lower half, and put the halves in their stored order.
    bits, half = builder.bitcast(vector, ir.VectorType(I16, 2 * tile.lanes)), tile.lanes // 2
    order = [2 * (i // 2 + i % 2 * half) for i in range(tile.lanes)]
    lower, upper = (builder.shuffle_vector(bits, bits, words([i + part for i in order])) for part in (0, 1))
    # Ties round to even. A NaN survives this only if its lower half is zero.
    tipped = builder.or_(lower, builder.and_(upper, halves([1] * tile.lanes)))
    return builder.add(upper, builder.zext(builder.icmp_unsigned(">", tipped, halves([0x8000] * tile.lanes)), halves))


@intrinsic
def zeros(context: Any, of: Any) -> Any:
    tile = Tile(of)
    return tile(of), lambda _, builder, __, ___: _gather(builder, tile, [tile.vector(None)] * tile.vectors)


@intrinsic
def vector_bytes(context: Any, of: Any) -> Any:
    return types.int64(of), lambda *_: I64(Tile(of).vector_bytes)


@intrinsic
def tile_bytes(context: Any, of: Any) -> Any:
    return types.int64(of), lambda *_: I64(Tile(of).vector_bytes * Tile(of).vectors)


@intrinsic
def element_bytes(context: Any, of: Any) -> Any:
    return types.int64(of), lambda *_: I64(Tile(of).stored.bitwidth // 8)


@intrinsic
def opaque(context: Any, value: Any) -> Any:
    """Return the value unchanged but hidden from the optimiser, so that it does not unroll a usually short loop."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", values, side_effect=False)

    return types.int64(types.int64), generate


@intrinsic
def load(context: Any, of: Any, address: Any, last: Any) -> Any:
    tile = Tile(of)

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        places = _places(builder, tile, *values[1:])
        return _gather(builder, tile, [_widen(builder, tile, builder.load(place, align=1)) for place in places])

    return tile(of, types.int64, types.int64), generate


def _storer(streaming: bool) -> Any:
    def define(context: Any, tile: Any, address: Any, last: Any) -> Any:
        def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
            for index, place in enumerate(_places(builder, tile, *values[1:])):
                vector = _narrow(builder, tile, builder.extract_value(values[0], index))
                done = builder.store(vector, place, align=tile.vector_bytes if streaming else 1)
                if streaming:
                    done.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))

        return types.void(tile, types.int64, types.int64), generate

    return intrinsic(define)


store = _storer(streaming=False)
# This store bypasses the caches. It needs an aligned address, and a fence() after the last store.
stream = _storer(streaming=True)


@intrinsic
def fence(context: Any) -> Any:
    def generate(_: Any, builder: Any, *__: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        pointer = builder.inttoptr(values[0], ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # The arguments ask for a read, into the L2 cache, of data rather than code.
        builder.call(function, [pointer, I32(0), I32(2), I32(1)])

    return types.void(types.int64), generate


def _multiply_adder(fused: bool) -> Any:
    def define(context: Any, factor: Any, tile: Any, addend: Any) -> Any:
        def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
            spread, flags = _splat(builder, values[0], tile.lanes), ("contract",) if fused else ()
            pairs = ([builder.extract_value(value, i) for value in values[1:]] for i in range(tile.vectors))
            sums = [builder.fadd(builder.fmul(spread, x, flags=flags), y, flags=flags) for x, y in pairs]
            return _gather(builder, tile, sums)

        return tile(types.float64 if tile.stored == types.float64 else types.float32, tile, tile), generate

    return intrinsic(define)


multiply_add = _multiply_adder(fused=True)
multiply_then_add = _multiply_adder(fused=False)  # This rounds twice, as two separate torch operators do.


@intrinsic
def pointer(context: Any, address: Any, like: Any) -> Any:
    """Turn an address into a pointer to the element type of the array `like`, or to a type such as np.int32."""
    kind = types.CPointer(like.dtype)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(kind))

    return kind(types.int64, like), generate


@intrinsic
def move(context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        places = (builder.inttoptr(value, ir.IntType(8).as_pointer()) for value in values[:2])
        cgutils.raw_memmove(builder, *places, values[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate
