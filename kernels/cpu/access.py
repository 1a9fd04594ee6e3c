"""Reading and writing vectors, whole or in part."""

from llvmlite import ir
from numba.core import cgutils

from poolserve.kernels.cpu import target
from poolserve.kernels.cpu.value import I8, I32, Value, bits_of, suffix


def pinned(mask: Value) -> Value:
    """Keep a mask in its register: LLVM would otherwise repeat the comparison inside each loop that uses it."""
    if not target.AVX512 or mask.count < 8:
        return mask
    kind = ir.FunctionType(mask.llvm.type, [mask.llvm.type])
    call = mask.builder.call(ir.InlineAsm(kind, "", "=^Yk,0"), [mask.llvm])
    set.update(call.attributes, ["readnone", "nounwind", "willreturn"])
    return mask.wrap(call)


def first_lanes(count: Value, lanes: int, repeat: int = 1) -> Value:
    """A mask of the first `count` of `lanes` lanes, each `repeat` elements wide."""
    element = I32 if lanes <= 16 else I8
    numbers = count.wrap(ir.VectorType(element, lanes * repeat)([lane // repeat for lane in range(lanes * repeat)]))
    return pinned(numbers < count.apply("smax", 0).apply("smin", lanes).to(element))


def pointer(data: Value, offset_bytes: Value, kind: ir.Type) -> Value:
    return data.wrap(data.builder.bitcast(data.builder.gep(data.llvm, [offset_bytes.llvm]), kind.as_pointer()))


def read(address: Value, kind: ir.VectorType) -> Value:
    return address.wrap(address.builder.load(address.llvm, align=1, typ=kind))


def write(address: Value, vector: Value) -> None:
    address.builder.store(vector.llvm, address.llvm, align=1)


def read_part(address: Value, kind: ir.VectorType, wanted: Value, readable: Value) -> Value:
    """The first `wanted` lanes, touching no more than `readable` of them. The rest hold anything."""

    def masked(count: Value) -> Value:
        mask, zeros = first_lanes(count, kind.count), address.wrap(kind(None))
        return zeros.call(f"llvm.masked.load.{suffix(kind)}.p0", address, address.wrap(I32(1)), mask, zeros)

    if target.AVX512:
        return masked(wanted)
    return (readable >= kind.count).branch(lambda: read(address, kind), lambda: masked(readable), likely=True)


def write_part(address: Value, vector: Value, count: Value) -> None:
    """The first `count` lanes, or all if there are no more."""
    if target.AVX512 or (target.AVX2 and bits_of(vector.element) >= 32):
        arguments = vector, address, address.wrap(I32(1)), first_lanes(count, vector.count)
        vector.call(f"llvm.masked.store.{suffix(vector.llvm.type)}.p0", *arguments, returns=ir.VoidType())
    else:
        spilled = address.wrap(cgutils.alloca_once(address.builder, vector.llvm.type))
        write(spilled, vector)
        _write_ends(address, spilled, vector, count, vector.count)


def _write_ends(address: Value, spilled: Value, vector: Value, count: Value, piece: int) -> None:
    """Without masked stores: two pieces of the largest size that fits, one from each end."""
    kind, builder = ir.VectorType(vector.element, piece), address.builder

    def both_ends() -> None:
        write(
            pointer(address.wrap(builder.bitcast(address.llvm, I8.as_pointer())), count.like(0), kind),
            vector.shuffle(range(piece)),
        )
        if 1 < piece < vector.count:
            offset = (count - piece) * (bits_of(vector.element) // 8)
            to, source = (
                pointer(at.wrap(builder.bitcast(at.llvm, I8.as_pointer())), offset, kind) for at in (address, spilled)
            )
            write(to, read(source, kind))

    if piece:
        (count >= piece).branch(both_ends, lambda: _write_ends(address, spilled, vector, count, piece // 2))
