"""The innermost steps of the CPU's neighbour search, as vector instructions for any processor that LLVM knows.

numba would neither keep a tile's sums in registers nor insert without branches, and would take longer to compile.
Its cache does not watch this file: after a change here, touch the files whose loops use it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

ROWS = 4  # queries in a tile; its sums then fill half of the 16 vector registers of AVX2
PANEL = 16  # points in a tile
STRETCH = 16  # features between two checks of whether any pair of a tile can still be near enough
KEYS = 4  # in a vector; a row of keys is a whole number of them
PREFETCHED = 64  # numbers of a row, in lines of 16; the processor fetches ahead by itself in longer rows

LANE, WORD = ir.IntType(32), ir.IntType(64)
FLOATS, DOUBLES = ir.VectorType(ir.FloatType(), PANEL), ir.VectorType(ir.DoubleType(), KEYS)

intrinsic: Any = extending.intrinsic  # numba's annotation does not know that callers leave out the first argument


def _shuffled(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(LANE, len(lanes)), lanes))


def _repeated(builder: Any, value: Any, vector: Any) -> Any:
    one = builder.insert_element(vector(ir.Undefined), value, LANE(0))
    return _shuffled(builder, one, one, [0] * vector.count)


def _vector_at(builder: Any, start: Any, place: Any, vector: Any) -> Any:
    return builder.bitcast(builder.gep(start, [builder.mul(place, WORD(vector.count))]), vector.as_pointer())


def _call(builder: Any, name: str, *values: Any) -> Any:
    vector = values[0].type
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector] * len(values)), name)
    return builder.call(function, values, fastmath=("nnan",) if vector == DOUBLES else ())


def _add_power(builder: Any, total: Any, gap: Any, squares: bool) -> None:
    before = builder.load(total)
    after = (
        _call(builder, "fmuladd", gap, gap, before) if squares else builder.fadd(_call(builder, "fabs", gap), before)
    )
    builder.store(after, total)


def _for_power(builder: Any, p: Any, add: Callable[[bool], None]) -> None:
    """Emit a loop twice, for squares and for absolute values, so that it has no branch inside."""
    with builder.if_else(builder.icmp_signed("==", p, WORD(2))) as (euclidean, manhattan):
        with euclidean:
            add(True)
        with manhattan:
            add(False)


@intrinsic
def tile(typing: Any, queries: Any, rows: Any, bounds: Any, panels: Any, panel: Any, p: Any, out: Any) -> Any:
    """Sum |difference|^p from four `rows` of `queries` to the points of `panels[panel]`, into `out`.

    Returns a bit for each sum that is below its row's bound. If no bit is set, the sums may be unfinished.
    """

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = [context.make_array(signature.args[i])(context, builder, values[i]) for i in (0, 2, 3, 6)]
        all_queries, all_bounds, all_points, result = (array.data for array in arrays)
        features, chosen = builder.extract_value(arrays[0].shape, 1), cgutils.unpack_tuple(builder, values[1])
        starts = [builder.gep(all_queries, [builder.mul(row, features)]) for row in chosen]
        points = builder.gep(all_points, [builder.mul(builder.mul(values[4], features), WORD(PANEL))])
        sums = [cgutils.alloca_once_value(builder, FLOATS(None)) for _ in chosen]
        bits, done = cgutils.alloca_once_value(builder, WORD(0)), builder.append_basic_block()

        def add(first: Any, last: Any, squares: bool) -> None:
            with cgutils.for_range(builder, last, start=first) as feature:
                column = builder.load(_vector_at(builder, points, feature.index, FLOATS), align=4)
                for start, total in zip(starts, sums):
                    here = _repeated(builder, builder.load(builder.gep(start, [feature.index])), FLOATS)
                    _add_power(builder, total, builder.fsub(column, here), squares)

        with cgutils.for_range_slice(builder, WORD(0), features, WORD(STRETCH)) as (first, _):
            last = builder.add(first, WORD(STRETCH))
            last = builder.select(builder.icmp_signed("<", last, features), last, features)
            _for_power(builder, values[5], partial(add, first, last))
            below = WORD(0)
            for place, (row, total) in enumerate(zip(chosen, sums)):
                bound = _repeated(builder, builder.load(builder.gep(all_bounds, [row])), FLOATS)
                near = builder.bitcast(builder.fcmp_ordered("<", builder.load(total), bound), ir.IntType(PANEL))
                below = builder.or_(below, builder.shl(builder.zext(near, WORD), WORD(place * PANEL)))
            builder.store(below, bits)
            with builder.if_then(builder.icmp_signed("==", below, WORD(0))):
                builder.branch(done)
        for place, total in enumerate(sums):
            builder.store(builder.load(total), _vector_at(builder, result, WORD(place), FLOATS), align=4)
        builder.branch(done)
        builder.position_at_end(done)
        return builder.load(bits)

    return types.int64(queries, rows, bounds, panels, types.int64, types.int64, out), build


@intrinsic
def distance(typing: Any, points: Any, first: Any, second: Any, p: Any) -> Any:
    """The sum of |difference|^p between two rows of `points`."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, values[0])
        features = builder.extract_value(array.shape, 1)
        starts = [builder.gep(array.data, [builder.mul(row, features)]) for row in values[1:3]]
        whole, total = builder.udiv(features, WORD(PANEL)), cgutils.alloca_once_value(builder, FLOATS(None))

        def add(squares: bool) -> None:
            with cgutils.for_range(builder, whole) as loop:
                ends = (builder.load(_vector_at(builder, start, loop.index, FLOATS), align=4) for start in starts)
                _add_power(builder, total, builder.fsub(*ends), squares)
            with cgutils.for_range(builder, features, start=builder.mul(whole, WORD(PANEL))) as loop:
                gap = builder.fsub(*(builder.load(builder.gep(start, [loop.index])) for start in starts))
                _add_power(builder, total, builder.insert_element(FLOATS(None), gap, LANE(0)), squares)

        _for_power(builder, values[3], add)
        sums = builder.load(total)
        while (count := sums.type.count) > 1:
            halves = (
                _shuffled(builder, sums, sums, list(range(start, start + count // 2))) for start in (0, count // 2)
            )
            sums = builder.fadd(*halves)
        return builder.extract_element(sums, LANE(0))

    return types.float32(points, types.int64, types.int64, types.int64), build


@intrinsic
def prefetch(typing: Any, matrix: Any, row: Any) -> Any:
    """Start to load a row of 4-byte numbers into the cache."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, values[0])
        start = builder.gep(array.data, [builder.mul(values[1], builder.extract_value(array.shape, 1))])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, LANE, LANE, LANE])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for column in range(0, PREFETCHED, 16):
            line = builder.bitcast(builder.gep(start, [WORD(column)]), cgutils.voidptr_t)
            builder.call(function, [line, LANE(0), LANE(3), LANE(1)])  # data, to be read and kept
        return context.get_dummy_value()

    return types.void(matrix, types.int64), build


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""
    return types.int64(bits), lambda context, builder, signature, values: builder.cttz(values[0], cgutils.true_bit)


@intrinsic
def insert(typing: Any, keys: Any, row: Any, key: Any) -> Any:
    """Put `key` into the ascending `keys[row]`, and drop the last. Keys are the bits of positive doubles."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, values[0])
        width = builder.extract_value(array.shape, 1)
        start = builder.gep(array.data, [builder.mul(values[1], width)])
        new = _repeated(builder, builder.bitcast(values[2], ir.DoubleType()), DOUBLES)
        previous = cgutils.alloca_once_value(builder, DOUBLES(None))
        with cgutils.for_range(builder, builder.udiv(width, WORD(KEYS))) as loop:
            place = _vector_at(builder, start, loop.index, DOUBLES)
            old = builder.load(place, align=8)
            # Each place takes the median of its own key, the one before it and the new one.
            before = _shuffled(builder, builder.load(previous), old, list(range(KEYS - 1, 2 * KEYS - 1)))
            builder.store(_call(builder, "minnum", _call(builder, "maxnum", before, new), old), place, align=8)
            builder.store(old, previous)
        return context.get_dummy_value()

    return types.void(keys, types.int64, types.int64), build
