"""Reading and writing vectors, whole or in part."""

from llvmlite import ir

from poolserve.kernels.cpu.value import I8, I32, Value, suffix


def first_lanes(count: Value, lanes: int, repeat: int = 1) -> Value:
    """A mask of the first `count` of `lanes` lanes, each `repeat` elements wide."""
    element = I32 if lanes <= 16 else I8
    numbers = count.wrap(ir.VectorType(element, lanes * repeat)([lane // repeat for lane in range(lanes * repeat)]))
    return numbers < count.apply("smax", 0).apply("smin", lanes).to(element)


def pointer(data: Value, offset_bytes: Value, kind: ir.Type) -> Value:
    return data.wrap(data.builder.bitcast(data.builder.gep(data.llvm, [offset_bytes.llvm]), kind.as_pointer()))


def read(address: Value, kind: ir.VectorType, count: Value | None = None) -> Value:
    """A whole vector or, touching nothing beyond them, its first `count` lanes."""
    if count is None:
        return address.wrap(address.builder.load(address.llvm, align=1, typ=kind))
    mask, zeros = first_lanes(count, kind.count), address.wrap(kind(None))
    return zeros.call(f"llvm.masked.load.{suffix(kind)}.p0", address, address.wrap(I32(1)), mask, zeros)


def write(address: Value, vector: Value, count: Value | None = None) -> None:
    if count is None:
        address.builder.store(vector.llvm, address.llvm, align=1)
    else:
        arguments = vector, address, address.wrap(I32(1)), first_lanes(count, vector.count)
        vector.call(f"llvm.masked.store.{suffix(vector.llvm.type)}.p0", *arguments, returns=ir.VoidType())
