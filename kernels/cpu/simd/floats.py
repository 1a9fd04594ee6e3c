"""Vector float maths that LLVM would otherwise leave to library calls: 16-bit floats and powers."""

import math
from collections.abc import Callable

from llvmlite import ir

from poolserve.kernels.cpu.simd import target
from poolserve.kernels.cpu.simd.value import F16, F32, F64, I16, I32, I64, Value, suffix


def from_float16(bits: Value) -> Value:
    if target.CONVERTS_FLOAT16:
        return bits.view(F16).to(F32)
    wide = bits.to(I32, signed=False)
    magnitude = (wide & 0x7FFF) << 13
    finite = (magnitude.view(F32) * 2.0**112).view(I32)
    return (finite.where(magnitude >= 0x7C00 << 13, magnitude | 0x7F800000) | (wide >> 15 << 31)).view(F32)


def _as_float32(number: Value) -> Value:
    """Narrow to float32 on the way to 16 bits. Rounding to odd keeps the two steps from rounding twice."""
    if number.element == F32:
        return number
    bits = number.view(I64)
    dropped = 2**29 - 1
    return ((bits | ((bits & dropped) + dropped)) & ~dropped).view(F64).to(F32)


def to_float16(number: Value) -> Value:
    """Return the bits of the nearest float16, with ties to even."""
    number = _as_float32(number)
    if target.CONVERTS_FLOAT16:
        return number.to(F16).view(I16)
    magnitude = number.view(I32) & 0x7FFFFFFF
    normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13
    subnormal = (magnitude.view(F32) + 0.5).view(I32) - 0x3F000000
    half = normal.where(magnitude < 113 << 23, subnormal).where(magnitude >= 143 << 23, 0x7C00)
    return (half.where(magnitude > 0x7F800000, 0x7E00) | (number.view(I32) >> 31 << 15)).to(I16)


def from_bfloat16(bits: Value) -> Value:
    return (bits.to(I32, signed=False) << 16).view(F32)


def to_bfloat16(number: Value) -> Value:
    """Return the bits of the nearest bfloat16, with ties to even.

    A NaN that arithmetic made from bfloat16 has no low bits, so rounding cannot carry into its sign.
    """
    bits = _as_float32(number).view(I32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).to(I16)


# For each float dtype: from its bits to a number that the CPU computes with, and back.
CONVERSIONS: dict[str, tuple[Callable[[Value], Value], Callable[[Value], Value]]] = {
    "float16": (from_float16, to_float16),
    "bfloat16": (from_bfloat16, to_bfloat16),
    "float32": (lambda bits: bits.view(F32), lambda number: number.to(F32).view(I32)),
    "float64": (lambda bits: bits.view(F64), lambda number: number.view(I64)),
}


def larger(a: Value, b: Value) -> Value:
    """Call x86's maximum by name. LLVM may turn a comparison into one that leaves the NaN flag alone."""
    kind = "ps" if a.element == F32 else "pd"
    if target.AVX512:
        return a.call(f"llvm.x86.avx512.max.{kind}.512", a, b, a.wrap(I32(4)))
    return a.call(f"llvm.x86.avx.max.{kind}.256", a, b)


def power(base: Value, exponent: Value, precise: bool) -> Value:
    """`base ** exponent` for a float64 vector and a finite scalar that is not 0: to 13 digits if `precise`, else 8."""

    def other() -> Value:
        general = _power_function(base, precise)
        return exponent.equals(0.5).branch(
            lambda: base.apply("sqrt"), lambda: base.call(general, base, exponent), likely=True
        )

    return exponent.equals(1.0).branch(lambda: base, other)


def _power_function(like: Value, precise: bool) -> str:
    """Define the general power once per module, as it is too long to repeat at each load."""
    kind = like.llvm.type
    module = like.builder.module
    name = f"poolserve_power_{suffix(kind)}"
    if name not in module.globals:
        function = ir.Function(module, ir.FunctionType(kind, [kind, F64]), name)
        function.linkage = "linkonce_odr"
        function.attributes.add("noinline")
        builder = ir.IRBuilder(function.append_basic_block())
        base, exponent = (Value(builder, argument) for argument in function.args)
        is_whole = _nearest(exponent).equals(exponent)
        result = is_whole.branch(
            lambda: _whole_power(base, exponent), lambda: _fractional_power(base, exponent, precise)
        )
        builder.ret(result.llvm)
    return name


def _whole_power(base: Value, exponent: Value) -> Value:
    """Raise to a whole power by repeated squaring."""
    builder = base.builder
    size = exponent.apply("fabs")
    factor = (exponent < 0.0).branch(lambda: base.like(1.0) / base, lambda: base)
    starts = base.like(1.0), factor, size.where(size > 2.0**62, 2.0**62).to(I64)
    before = builder.block
    loop = builder.append_basic_block()
    after = builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    product, factor, bits = state = [base.wrap(builder.phi(start.llvm.type)) for start in starts]
    following = product.where((bits & 1).equals(1), product * factor), factor * factor, bits >> 1
    for value, start, step in zip(state, starts, following, strict=True):
        value.llvm.add_incoming(start.llvm, before)
        value.llvm.add_incoming(step.llvm, loop)
    builder.cbranch((bits > 1).llvm, loop, after)
    builder.position_at_end(after)
    return following[0]


def _fractional_power(base: Value, exponent: Value, precise: bool) -> Value:
    size = base.apply("fabs")
    logarithm = _log2(size, 10 if precise else 6).where(size.equals(0.0), -math.inf).where(size.equals(math.inf), size)
    result = _exp2(logarithm * exponent, 13 if precise else 8)
    return result.like(math.nan).where((base >= 0.0) | size.equals(math.inf), result)


def _nearest(number: Value) -> Value:
    return number.apply("rint") if target.CONVERTS_FLOAT16 else number + 1.5 * 2.0**52 - 1.5 * 2.0**52


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    """Evaluate a polynomial by Estrin's scheme, whose chain of dependent steps is far shorter than Horner's."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        paired = [high.apply("fmuladd", x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms = paired + terms[2 * len(paired) :]
        x = x * x
    return terms[0]


def _log2(x: Value, terms: int) -> Value:
    subnormal = x < 2.0**-1022
    bits = x.where(subnormal, x * 2.0**64).view(I64)
    # Split into 2**k * m with m within a factor of sqrt(2) of 1, where the series for atanh is short.
    biased = (bits + 0x00095F619980C433) >> 52
    m = (bits - ((biased - 1023) << 52)).view(F64)
    z = (m - 1.0) / (m + 1.0)
    k = biased.to(I32).to(F64) - x.like(1023.0).where(subnormal, 1087.0)
    return k + z * _polynomial(z * z, [2 / math.log(2) / (2 * n + 1) for n in range(terms)])


def _exp2(y: Value, terms: int) -> Value:
    y = y.like(1100.0).where(y < 1100.0, y).where(y < -1100.0, -1100.0)
    whole = _nearest(y)
    fraction = _polynomial(y - whole, [math.log(2) ** n / math.factorial(n) for n in range(terms)])
    # Two factors, so that results beyond the normal range overflow or fade as they should.
    biased = (whole + 2046.0).to(I32).to(I64)
    return fraction * (biased >> 1 << 52).view(F64) * ((biased - (biased >> 1)) << 52).view(F64)
