"""LLVM scalars and vectors with Python's operators, so that generated code reads like NumPy."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils

Operand: TypeAlias = "Value | float"
F16 = ir.HalfType()
F32 = ir.FloatType()
F64 = ir.DoubleType()
FLOATS = {16: F16, 32: F32, 64: F64}
FLOAT_TYPES = {"float32": F32, "float64": F64}  # those that every CPU computes in
I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))


def bits_of(element: ir.Type) -> int:
    return next((bits for bits, kind in FLOATS.items() if kind == element), None) or element.width


def suffix(kind: ir.Type) -> str:
    """Return a type as the names of LLVM's overloaded intrinsics spell it, such as `v8f32`."""
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


def _arithmetic(on_integers: str, on_floats: str = "") -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        emit = getattr(self.builder, on_floats if self.is_float else on_integers)
        return self.wrap(emit(self.llvm, self.like(other).llvm))

    return apply


def _comparison(operator: str) -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        emit = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self.wrap(emit(operator, self.llvm, self.like(other).llvm))

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """An LLVM scalar or vector. Integers are signed and wrap, and a scalar right operand is broadcast."""

    builder: ir.IRBuilder
    llvm: ir.Value

    __add__ = _arithmetic("add", "fadd")
    __sub__ = _arithmetic("sub", "fsub")
    __mul__ = _arithmetic("mul", "fmul")
    __truediv__ = _arithmetic("", "fdiv")
    __and__ = _arithmetic("and_")
    __or__ = _arithmetic("or_")
    __xor__ = _arithmetic("xor")
    __lshift__ = _arithmetic("shl")
    __rshift__ = _arithmetic("lshr")
    __lt__, __le__, __gt__, __ge__, equals = (_comparison(operator) for operator in ("<", "<=", ">", ">=", "=="))

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    @property
    def is_vector(self) -> bool:
        return isinstance(self.llvm.type, ir.VectorType)

    @property
    def element(self) -> ir.Type:
        return self.llvm.type.element if self.is_vector else self.llvm.type

    @property
    def is_float(self) -> bool:
        return self.element in FLOATS.values()

    @property
    def count(self) -> int:
        return self.llvm.type.count if self.is_vector else 1

    def wrap(self, llvm: ir.Value) -> "Value":
        return Value(self.builder, llvm)

    def like(self, other: Operand) -> "Value":
        """Return `other` with this value's number of lanes and, if it is a Python number, its element type."""
        if not isinstance(other, Value):
            other = self.wrap(self.element(other))
        return other.splat(self.count) if self.is_vector and not other.is_vector else other

    def splat(self, count: int) -> "Value":
        single = self.builder.insert_element(ir.VectorType(self.llvm.type, 1)(ir.Undefined), self.llvm, I32(0))
        return self.wrap(single).shuffle([0] * count)

    def lane_numbers(self, count: int) -> "Value":
        """Return the vector 0 to `count - 1`, with this value's element type."""
        return self.wrap(ir.VectorType(self.element, count)(list(range(count))))

    def shuffle(self, lanes: Iterable[int], other: "Value | None" = None) -> "Value":
        """Return the given lanes, numbered through this vector and then through `other`."""
        order = list(lanes)
        mask = ir.VectorType(I32, len(order))(order)
        return self.wrap(self.builder.shuffle_vector(self.llvm, (other or self).llvm, mask))

    def where(self, condition: "Value", replacement: Operand) -> "Value":
        """Return this value, with `replacement` where `condition` holds."""
        return self.wrap(self.builder.select(condition.llvm, self.like(replacement).llvm, self.llvm))

    def view(self, element: ir.Type) -> "Value":
        count = self.count * bits_of(self.element) // bits_of(element)
        return self.wrap(self.builder.bitcast(self.llvm, ir.VectorType(element, count) if self.is_vector else element))

    def to(self, element: ir.Type, signed: bool = True) -> "Value":
        """Convert each lane, keeping its number."""
        if element == self.element:
            return self
        wider = bits_of(element) > bits_of(self.element)
        to_float = element in FLOATS.values()
        if self.is_float:
            emit = ("fpext" if wider else "fptrunc") if to_float else "fptosi"
        else:
            emit = "sitofp" if to_float else ("sext" if signed else "zext") if wider else "trunc"
        kind = ir.VectorType(element, self.count) if self.is_vector else element
        return self.wrap(getattr(self.builder, emit)(self.llvm, kind))

    def call(self, name: str, *arguments: "Value", returns: ir.Type | None = None) -> "Value":
        """Call a function that, unless told otherwise, returns this value's type."""
        values = [argument.llvm for argument in arguments]
        kind = ir.FunctionType(returns or self.llvm.type, [value.type for value in values])
        return self.wrap(self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), values))

    def apply(self, intrinsic: str, *others: Operand) -> "Value":
        """Call one of LLVM's lane-wise intrinsics, such as `smax` or `sqrt`."""
        return self.call(f"llvm.{intrinsic}.{suffix(self.llvm.type)}", self, *map(self.like, others))

    def any(self) -> "Value":
        """Return whether any lane of this vector of conditions holds."""
        return self.wrap(self.builder.bitcast(self.llvm, ir.IntType(self.count))).equals(0) ^ 1

    def is_nan(self) -> "Value":
        return self.wrap(self.builder.fcmp_unordered("uno", self.llvm, self.llvm))

    def is_constant(self) -> "Value":
        """Whether the compiler, after inlining, knows this value."""
        return self.call(f"llvm.is.constant.{suffix(self.llvm.type)}", self, returns=ir.IntType(1))

    def branch(self, then: Callable[[], Any], otherwise: Callable[[], Any], likely: bool | None = None) -> Any:
        """Run one of two pieces of code on this condition, and give the value that it gave, if any."""
        arms = []
        with self.builder.if_else(self.llvm, likely) as blocks:
            for block, emit in zip(blocks, (then, otherwise), strict=True):
                with block:
                    arms.append((emit(), self.builder.block))
        if not isinstance(arms[0][0], Value):
            return None
        merged = self.builder.phi(arms[0][0].llvm.type)
        for value, block in arms:
            merged.add_incoming(value.llvm, block)
        return self.wrap(merged)
