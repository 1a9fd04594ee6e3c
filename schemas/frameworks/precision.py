"""Notes on calls that a framework's usual build computes in too narrow a type. Ports widen them first."""

import math

from poolserve.kernels.plan import Reduction
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.rules import Fault, gap


@gap("On the CPU, an average of 16-bit floats is summed in 16 bits.")
def narrow_sum(op: Operator, x: Input) -> Fault | None:
    if op.reduction is not Reduction.AVG or x.dtype not in ("float16", "bfloat16"):
        return None
    effect = "so a large sum overflows or stops growing"
    return Fault("input", f"on the CPU, {op.framework.build} sums in {x.dtype}, {effect}; cast to float32 first")


@gap("The powers of a float16 norm are taken in float16.", "norm_type")
def narrow_powers(op: Operator, x: Input) -> Fault | None:
    power = float(op.parameter("norm_type"))
    if x.dtype != "float16" or power == 1 or math.isinf(power):
        return None
    effect = "where they overflow or underflow although the norm would fit"
    return Fault("input", f"{op.framework.build} takes the powers in float16, {effect}; cast to float32 first")
