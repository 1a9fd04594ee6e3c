"""The vector operations that kernels are written in. Kernels call them without the first parameter."""

from llvmlite import ir
from numba import types

from poolserve.kernels.cpu.jit.binding import CELLS, SCRATCH, SOURCE, TARGET, VECTOR, Memory, Variant, operation
from poolserve.kernels.cpu.simd import access, nan_flag, permute
from poolserve.kernels.cpu.simd.value import I8, I32, I64, Value, bits_of

# An offset in cells may be (base, delta). The base's address is then computed once, and shared among the accesses.
Offset = Value | list[Value]


@operation(types.intp)
def width(variant: Variant) -> Value:
    """Return the cells in a vector. This and the other facts about the lanes are constants to the compiler."""
    return variant.constant(I64, variant.lanes.count)


@operation(types.intp)
def cache_line(variant: Variant) -> Value:
    """Return the input cells in one cache line."""
    return variant.constant(I64, 64 // variant.lanes.dtype.itemsize)


@operation(types.boolean)
def is_sum(variant: Variant) -> Value:
    return variant.constant(ir.IntType(1), variant.lanes.is_sum)


@operation(types.boolean)
def is_cheap(variant: Variant) -> Value:
    return variant.constant(ir.IntType(1), variant.lanes.is_cheap)


@operation(types.boolean)
def is_common(variant: Variant) -> Value:
    return variant.constant(ir.IntType(1), variant.lanes.is_common)


@operation(types.boolean)
def is_widened(variant: Variant) -> Value:
    return variant.constant(ir.IntType(1), variant.lanes.is_widened)


@operation(VECTOR)
def identity(variant: Variant) -> Value:
    return variant.constant(variant.lanes.vector, variant.lanes.identity)


@operation(VECTOR)
def combine(variant: Variant, a: Value, b: Value) -> Value:
    return variant.lanes.combine(a, b)


@operation()
def watch_for_nan(variant: Variant) -> None:
    if variant.lanes.may_drop_nan:
        nan_flag.take(variant.builder)


@operation(types.boolean)
def may_have_dropped_nan(variant: Variant) -> Value:
    """Return whether a maximum may have dropped a NaN since `watch_for_nan` was called."""
    if variant.lanes.may_drop_nan:
        return nan_flag.may_have_met_nan(variant.builder)
    return variant.constant(ir.IntType(1), False)


@operation(VECTOR)
def keep_first(variant: Variant, vector: Value, count: Value) -> Value:
    """Return the vector with the identity in all but its first `count` cells."""
    mask = access.first_lanes(count, variant.lanes.count, vector.count // variant.lanes.count)
    return identity(variant).where(mask, vector)


def _locate(data: Value, offset: Offset, cell_bytes: int, kind: ir.Type) -> tuple[Value, Value]:
    """Return an offset as one number, and its address."""
    if isinstance(offset, Value):
        return offset, access.pointer(data, offset * cell_bytes, kind)
    shared, own = offset
    start = access.opaque(access.pointer(data, shared * cell_bytes, I8))
    return shared + own, access.pointer(start, own * cell_bytes, kind)


def _scratch_pointer(variant: Variant, scratch: Memory, offset: Offset, kind: ir.VectorType) -> Value:
    at, address = _locate(scratch.data, offset, variant.lanes.cell_bytes, kind)
    start = at * variant.lanes.cell_bytes
    scratch.check(start, start + kind.count * bits_of(kind.element) // 8)
    return address


@operation(types.intp)
def cells_from(variant: Variant, memory: Memory, at: Value) -> Value:
    """Return how many cells may be read from `at` on. Scratch space has margins, so a vector always fits there."""
    return memory.size - at if memory.kind is SOURCE else at.like(variant.lanes.count)


@operation(VECTOR)
def load(variant: Variant, memory: Memory, offset: Offset) -> Value:
    """Load a vector that lies wholly within the scratch space or the input."""
    lanes = variant.lanes
    if memory.kind is not SOURCE:
        return access.read(_scratch_pointer(variant, memory, offset, lanes.vector), lanes.vector)
    at, address = _locate(memory.data, offset, lanes.dtype.itemsize, lanes.raw_vector)
    memory.check(at, at + lanes.count)
    return lanes.encode(access.read_input(address, lanes.raw_vector, memory.size), at, memory.options)


@operation(VECTOR)
def load_part(variant: Variant, memory: Memory, offset: Offset, wanted: Value | None = None) -> Value:
    """Load a vector within which the input may end. Lanes past that end, or past `wanted`, hold anything."""
    lanes = variant.lanes
    if memory.kind is not SOURCE:
        return load(variant, memory, offset)
    at, address = _locate(memory.data, offset, lanes.dtype.itemsize, lanes.raw_vector)
    memory.check(at, wanted.apply("smin", lanes.count) + at if wanted else at.apply("smin", memory.size))
    return lanes.encode(access.read_part(address, lanes.raw_vector, memory.size - at, wanted), at, memory.options)


@operation(VECTOR)
def constant(variant: Variant, table: Memory, at: Value) -> Value:
    """Load a vector that nothing writes to, and that may therefore stay in a register."""
    vector: Value = load(variant, table, at)
    vector.llvm.set_metadata("invariant.load", variant.builder.module.add_metadata([]))
    return vector


@operation()
def prefetch(variant: Variant, memory: Memory, offset: Offset) -> None:
    """Ask for the cache line of an input or output cell, which need not exist."""
    if memory.kind in (SCRATCH, CELLS):
        return
    cell_bytes = variant.lanes.dtype.itemsize if memory.kind is SOURCE else variant.lanes.output_bytes
    access.prefetch(_locate(memory.data, offset, cell_bytes, I8)[1])
    if memory.kind is TARGET and variant.lanes.writes_indices:
        _, address = _locate(memory.indices, offset, 8, I8)
        for line in range(0, 8 * variant.lanes.count, 64):
            access.prefetch(access.pointer(address, variant.constant(I64, line), I8))


@operation()
def store(variant: Variant, scratch: Memory, offset: Offset, vector: Value) -> None:
    if scratch.kind is CELLS:
        vector = vector.shuffle(range(vector.count // variant.lanes.count))
    access.write(_scratch_pointer(variant, scratch, offset, vector.llvm.type), vector)


def _write_results(
    variant: Variant, output: Memory, offset: Offset, cells: Value, divisors: Value, count: Value | None, lanes: int
) -> None:
    """Decode the first `lanes` lanes, and write `count` of them, or all, with their indices."""

    def write(data: Value, values: Value) -> None:
        values = values.shuffle(range(lanes))
        at, address = _locate(data, offset, bits_of(values.element) // 8, values.llvm.type)
        output.check(at, at + (lanes if count is None else count.apply("smin", lanes)))
        access.write(address, values) if count is None else access.write_part(address, values, count)

    options = output.options
    bits, indices = variant.lanes.decode(cells, divisors, options)
    write(output.data, bits)
    if indices:
        narrow = indices.to(I32)
        wide = indices.to(I64)
        options.narrow_indices.branch(lambda: write(output.indices, narrow), lambda: write(output.indices, wide))


@operation()
def emit(
    variant: Variant, output: Memory, offset: Offset, vector: Value, divisors: Value, count: Value | None = None
) -> None:
    """Finish and write up to `count` cells, and their indices. LLVM can overrun on a `count` that is a constant."""
    _write_results(variant, output, offset, vector, divisors, count, variant.lanes.count)


@operation()
def emit_first(variant: Variant, output: Memory, offset: Offset, vector: Value, divisors: Value) -> None:
    _write_results(variant, output, offset, vector, divisors, None, 1)


@operation()
def add_cell(variant: Variant, scratch: Memory, offset: Offset, source: Memory, at: Value, is_first: Value) -> None:
    """Combine one cell of the input into one of the scratch space, which is not read if it `is_first` there."""
    lanes = variant.lanes
    raw, cell = (ir.VectorType(each, 1) for each in (variant.lanes.raw, variant.lanes.element))
    source.check(at, at + 1)
    address = _scratch_pointer(variant, scratch, offset, cell)
    term = lanes.encode(access.read(_locate(source.data, at, lanes.dtype.itemsize, raw)[1], raw), at, source.options)
    access.write(address, is_first.branch(lambda: term, lambda: lanes.combine(access.read(address, cell), term)))


@operation(VECTOR)
def divisors_of(variant: Variant, number: Value) -> Value:
    """Return a vector with `number` in every lane. For lanes that are no sum, this and `scaled` cost nothing."""
    return number.to(variant.lanes.element).splat(variant.lanes.count) if variant.lanes.is_sum else identity(variant)


@operation(VECTOR)
def scaled(variant: Variant, divisors: Value, factors: Value) -> Value:
    return divisors * factors if variant.lanes.is_sum else divisors


@operation(VECTOR)
def divided(variant: Variant, sums: Value, divisors: Value) -> Value:
    return sums / divisors


@operation(VECTOR)
def pick(variant: Variant, low: Value, high: Value, vectors: Value, order: Value) -> Value:
    """Permute the cells of `low`, or of both if `vectors` is 2, by `order`. In a sum, a negative order picks 0."""

    def among(*sources: Value) -> Value:
        return permute.permute(list(sources), order, variant.lanes.cell_bytes)

    picked: Value = vectors.equals(1).branch(lambda: among(low), lambda: among(low, high))
    if variant.lanes.is_sum:
        return access.zero_unless(order.view(ir.IntType(8 * variant.lanes.cell_bytes)) >= 0, picked)
    return picked


@operation(VECTOR)
def evens(variant: Variant, low: Value, high: Value) -> Value:
    """Return every other cell of two vectors."""
    cell = low.count // variant.lanes.count
    return low.shuffle((element + element // cell * cell for element in range(low.count)), high)


def _stored(variant: Variant, scratch: Memory, at: Value, count: int) -> list[Value]:
    return [load(variant, scratch, at + number * variant.lanes.count) for number in range(count)]


@operation(VECTOR)
def pair(variant: Variant, a: Value, b: Value) -> Value:
    """Combine each of two vectors into half its lanes, and return both halves as one vector, for `totals`."""
    return permute.transposed([a, b], variant.lanes.count, variant.lanes.combine)[0]


@operation(VECTOR)
def totals(variant: Variant, scratch: Memory, at: Value) -> Value:
    """Finish `width / 2` stored results of `pair`: return one lane for each vector that went into them."""
    width = variant.lanes.count
    return permute.transposed(_stored(variant, scratch, at, width // 2), width, variant.lanes.combine, skipped=1)[0]


@operation()
def load_planes(
    variant: Variant, source: Memory, at: Value, apart: Value, planes: Value, wanted: Value, scratch: Memory, to: Value
) -> None:
    """Store `width` vectors whose lanes are the same cell of `planes` planes. Spare lanes repeat the last plane."""
    width = variant.lanes.count
    rows = [load_part(variant, source, at + (planes - 1).apply("smin", lane) * apart, wanted) for lane in range(width)]
    for cell, vector in enumerate(permute.transposed(rows, width)):
        store(variant, scratch, to + cell * width, vector)


@operation()
def emit_planes(
    variant: Variant,
    output: Memory,
    at: Value,
    apart: Value,
    planes: Value,
    count: Value,
    scratch: Memory,
    read: Value,
    divisors: Value,
) -> None:
    """Transpose what `load_planes` stored back into planes, and write them out."""
    width = variant.lanes.count
    for lane, vector in enumerate(permute.transposed(_stored(variant, scratch, read, width), width)):
        emit(variant, output, at + (planes - 1).apply("smin", lane) * apart, vector, divisors, count)
