"""x86's float maximum may drop a NaN, but it then raises the "invalid" flag: a test for NaN that costs nothing."""

from llvmlite import binding, ir
from numba.core import cgutils

from poolserve.kernels.cpu.simd.value import F32, I32, Value

binding.initialize_native_asmparser()


def _assemble(builder: ir.IRBuilder, code: str, constraints: str, returns: ir.Type, argument: ir.Value) -> Value:
    kind = ir.FunctionType(returns, [argument.type])
    return Value(builder, builder.asm(kind, code, f"{constraints},~{{memory}},~{{cc}}", [argument], side_effect=True))


def take(builder: ir.IRBuilder) -> Value:
    """Return whether this thread's flag is raised, and lower it."""
    code = "stmxcsr ($1); movl ($1), $0; andl $$-2, ($1); ldmxcsr ($1)"
    return (_assemble(builder, code, "=&r,r", I32, cgutils.alloca_once(builder, I32)) & 1).equals(1)


def may_have_met_nan(builder: ir.IRBuilder) -> Value:
    """Return whether a NaN may have been met since the last `take`.

    An emulator might not keep the flag, so the answer is also yes if a real NaN fails to raise it.
    """
    raised = take(builder)
    _assemble(builder, "maxss $0, $0", "=x,0", F32, F32(float("nan")))
    return raised | (take(builder) ^ 1)
