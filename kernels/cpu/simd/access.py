"""Reading and writing vectors, whole or in part."""

from llvmlite import ir
from numba.core import cgutils

from poolserve.kernels.cpu.simd import permute, target
from poolserve.kernels.cpu.simd.value import I8, I32, Value, bits_of, suffix


def opaque(value: Value, register: str = "r") -> Value:
    """Return the same value in a register, with LLVM blind to how it was made."""
    kind = ir.FunctionType(value.llvm.type, [value.llvm.type])
    call = value.builder.call(ir.InlineAsm(kind, "", f"={register},0"), [value.llvm])
    set.update(call.attributes, ["readnone", "nounwind", "willreturn"])
    return value.wrap(call)


def _pinned(mask: Value, vector: Value) -> Value:
    """Return an AVX2 mask that stays in its register. LLVM would otherwise repeat the comparison in each loop."""
    return opaque(mask.to(ir.IntType(bits_of(vector.element))), "x")


def zero_unless(mask: Value, vector: Value) -> Value:
    if not target.AVX2:
        return vector.like(0.0).where(opaque(mask, "^Yk") if target.AVX512 else mask, vector)
    bits = _pinned(mask, vector)
    return (vector.view(bits.element) & bits).view(vector.element)


def first_lanes(count: Value, lanes: int, repeat: int = 1) -> Value:
    """Return a mask of the first `count` of `lanes` lanes, each `repeat` elements wide."""
    count = count.apply("smax", 0).apply("smin", lanes)
    elements = lanes * repeat
    if target.AVX512:
        bits = ((count.like(1) << count * repeat) - 1).where(count.equals(64), -1)
        mask = ir.VectorType(ir.IntType(1), elements)
        return count.wrap(count.builder.bitcast(bits.to(ir.IntType(elements)).llvm, mask))
    element = I32 if lanes <= 16 else I8
    numbers = count.wrap(ir.VectorType(element, lanes * repeat)([lane // repeat for lane in range(lanes * repeat)]))
    return numbers < count.to(element)


def pointer(data: Value, offset_bytes: Value, kind: ir.Type) -> Value:
    start = data.builder.bitcast(data.llvm, I8.as_pointer())
    return data.wrap(data.builder.bitcast(data.builder.gep(start, [offset_bytes.llvm]), kind.as_pointer()))


def prefetch(address: Value) -> None:
    flags = 0, 3, 1  # to be read, into every cache level, as data
    address.call("llvm.prefetch.p0", address, *(address.wrap(I32(flag)) for flag in flags), returns=ir.VoidType())


def read(address: Value, kind: ir.VectorType) -> Value:
    return address.wrap(address.builder.load(address.llvm, align=1, typ=kind))


def write(address: Value, vector: Value) -> None:
    address.builder.store(vector.llvm, address.llvm, align=1)


def read_part(address: Value, kind: ir.VectorType, readable: Value, wanted: Value | None) -> Value:
    """Read the first `wanted` lanes, or all, touching no more than `readable` of them. The rest hold anything."""

    def masked(count: Value) -> Value:
        mask = first_lanes(count, kind.count)
        zeros = address.wrap(kind(None))
        return zeros.call(f"llvm.masked.load.{suffix(kind)}.p0", address, address.wrap(I32(1)), mask, zeros)

    if target.AVX512 and wanted:
        return masked(wanted)
    return (readable >= kind.count).branch(lambda: read(address, kind), lambda: masked(readable), likely=True)


def read_input(address: Value, kind: ir.VectorType, size: Value) -> Value:
    """Read a whole vector of the input.

    With AVX-512 that goes through a mask which LLVM cannot tell is full, as Zen 5 then reads memory a fifth faster.
    """
    is_whole = target.AVX512 and kind.count * bits_of(kind.element) == 8 * target.VECTOR_BYTES
    return read_part(address, kind, size, size + kind.count) if is_whole else read(address, kind)


def write_part(address: Value, vector: Value, count: Value) -> None:
    """Write the first `count` lanes, or all if there are no more."""
    if target.AVX512 or (target.AVX2 and bits_of(vector.element) >= 32):
        mask = first_lanes(count, vector.count)
        if target.AVX2 and vector.count * bits_of(vector.element) == 8 * target.VECTOR_BYTES:
            mask = _pinned(mask, vector) < 0
        arguments = vector, address, address.wrap(I32(1)), mask
        vector.call(f"llvm.masked.store.{suffix(vector.llvm.type)}.p0", *arguments, returns=ir.VoidType())
    else:
        _write_ends(address, vector, count, vector.count)


def _from_lane(vector: Value, lane: Value, kind: ir.VectorType) -> Value:
    """Return a vector's lanes from `lane` on.

    AVX2 permutes them. The way through memory is slow, as a load waits long for a store that it starts within.
    """
    size = bits_of(vector.element) // 8
    if target.AVX2:
        cells = vector.view(I8)
        order = lane.to(I8).lane_numbers(target.VECTOR_BYTES) + (lane * size).to(I8)
        padded = cells.shuffle(at % cells.count for at in range(target.VECTOR_BYTES))
        return permute.permute([padded], order, 1).view(vector.element).shuffle(range(kind.count))
    spilled = lane.wrap(cgutils.alloca_once(lane.builder, vector.llvm.type))
    write(spilled, vector)
    return read(pointer(spilled, lane * size, kind), kind)


def _write_ends(address: Value, vector: Value, count: Value, piece: int) -> None:
    """Write `count` lanes without a masked store, as two overlapping pieces of the largest size that fits."""
    kind = ir.VectorType(vector.element, piece)

    def both_ends() -> None:
        write(pointer(address, count.like(0), kind), vector.shuffle(range(piece)))
        if 1 < piece < vector.count:
            offset = (count - piece) * (bits_of(vector.element) // 8)
            write(pointer(address, offset, kind), _from_lane(vector, count - piece, kind))

    if piece:
        (count >= piece).branch(both_ends, lambda: _write_ends(address, vector, count, piece // 2))
