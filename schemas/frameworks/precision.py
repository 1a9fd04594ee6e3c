"""Notes on calls that a framework's usual build computes in too narrow a type. Ports widen them first."""

import math

from poolserve.kernels.plan import Reduction
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.rules import Fault, gap

_16_BIT_FLOATS = ("float16", "bfloat16")


@gap("On the CPU, an average of 16-bit floats is summed in 16 bits.")
def narrow_sum(op: Operator, x: Input) -> Fault | None:
    if op.reduction is not Reduction.AVG or x.dtype not in _16_BIT_FLOATS:
        return None
    effect = "so a large sum overflows or stops growing"
    return Fault("input", f"on the CPU, {op.framework.build} sums in {x.dtype}, {effect}; cast to float32 first")


@gap("The powers of a norm of 16-bit floats are taken in 16 bits.", "norm_type")
def narrow_powers(op: Operator, x: Input) -> Fault | None:
    power = float(op.parameter("norm_type"))
    if x.dtype not in _16_BIT_FLOATS or power == 1 or math.isinf(power):
        return None
    if x.dtype == "float16":
        effect = "where they overflow or underflow although the norm would fit"
    else:
        effect = "where rounding can put the norm several percent off"
    return Fault("input", f"{op.framework.build} takes the powers in {x.dtype}, {effect}; cast to float32 first")
