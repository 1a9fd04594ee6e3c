"""torch.nn's pooling layers and their functions, as torch 2.13 has them."""

import math
from dataclasses import replace
from typing import Annotated, ClassVar

from poolserve.kernels.dtypes import FLOATS, NUMBERS
from poolserve.kernels.plan import MAX_PARAMETER, Norm, Reduction
from poolserve.schemas.frameworks import torch_style as style
from poolserve.schemas.frameworks.precision import narrow_powers, narrow_sum
from poolserve.schemas.frameworks.torch_style import (
    SIGNED_AND_BYTES,
    TorchStyle,
    divisor_not_zero,
    padding_within_half_kernel,
)
from poolserve.schemas.operator.common_rules import INTEGERS, dtype_missing_on_cpu, empty_window_value, output_not_empty
from poolserve.schemas.operator.declaration import Framework, OtherName, PlanOptions, Rules
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.parameters import Integers, Ints, Json, Number
from poolserve.schemas.operator.rules import Fault, rule, show

TORCH = Framework(
    name="PyTorch",
    prefix="torch",
    source="https://docs.pytorch.org/docs/stable/generated/{name}.html",
    build="torch 2.13",
    value_error="RuntimeError",
    dtype_error="RuntimeError",
    imported_as=(("F", "torch.nn.functional"),),
)
# The function takes the last two in the opposite order to the layer.
MAX_POOL_FUNCTION_ORDER = ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices")

# To torch, an empty list is another way to leave the stride out.
Stride = Annotated[Ints | None, Integers(style.STRIDE_OR_KERNEL, 1, lengths=lambda rank: (0, 1, rank), nullable=True)]
OutputSizes = Annotated[
    int | tuple[int | None, ...],
    Integers(f"{style.OUTPUT_SIZE} None in a list keeps that axis's size.", 0, lengths=style.one_each, holes=True),
]


@rule("`kernel_size` is at most the unpadded input's size.", "kernel_size")
def kernel_within_input(op: TorchStyle, x: Input) -> Fault | None:
    if math.isinf(float(op.parameter("norm_type", 1))):
        return None  # torch computes that norm as a maximum, which has no such limit
    sizes = x.sizes
    kernels = op.per_axis("kernel_size")
    legal = list(map(min, kernels, sizes))
    if tuple(legal) == kernels:
        return None
    name, value = op.smaller_kernel(legal)
    return Fault(name, f"kernel_size is {show(kernels)}, but the input allows at most {sizes}, padded or not", value)


@rule(f"`norm_type` is infinite, or within {MAX_PARAMETER} of 0 but not 0.", "norm_type")
def norm_type_range(op: "LPPool", x: Input) -> Fault | None:
    if isinstance(op.norm_type, str) or abs(op.norm_type) == math.inf or 0 < abs(op.norm_type) <= MAX_PARAMETER:
        return None
    message = f"norm_type is {show(op.norm_type)}, but must be infinite, or within {MAX_PARAMETER} of 0 but not 0"
    return Fault("norm_type", message, spoils=True)


def _narrow_sum_unless_global(op: TorchStyle, x: Input) -> Fault | None:
    """Apply `narrow_sum`, except to a single window, for which torch takes a mean with a wide sum."""
    fault = narrow_sum.check(op, x)
    if fault is None or all(axis.out == 1 for axis in x.axes):
        return None
    return fault


class Torch(TorchStyle):
    framework = TORCH
    dtypes: ClassVar[tuple[str, ...]] = FLOATS


class MaxPool(Torch):
    summary = "The maximum of each window."
    reductions = (Reduction.MAX,)
    dtypes = NUMBERS
    rules = (padding_within_half_kernel, output_not_empty, empty_window_value)
    build_rules = (dtype_missing_on_cpu,)

    kernel_size: style.Kernel
    stride: Stride = None
    padding: style.Padding = 0
    dilation: style.Dilation = 1
    return_indices: style.ReturnIndices = False
    ceil_mode: style.CeilMode = False

    def cpu_dtypes(self, x: Input) -> tuple[str, ...]:
        if self.rank == 1 and not self.return_indices:
            return FLOATS
        return FLOATS + SIGNED_AND_BYTES

    def empty_value(self, x: Input) -> float | None:
        return -math.inf if x.dtype in FLOATS else None


class AvgPool1d(Torch):
    summary = "The average of each window."
    reductions = (Reduction.AVG,)
    uncomputed_dtypes = ("int64",)
    rules: ClassVar[Rules] = (padding_within_half_kernel, output_not_empty)

    kernel_size: style.Kernel
    stride: Stride = None
    padding: style.Padding = 0
    ceil_mode: style.CeilMode = False
    count_include_pad: style.CountIncludePad = True


class AvgPool(AvgPool1d):
    rules = (divisor_not_zero, *AvgPool1d.rules)

    divisor_override: style.DivisorOverride = None


class AvgPool3d(AvgPool):
    rules = (*AvgPool.rules, kernel_within_input)
    build_rules = (dtype_missing_on_cpu,)

    def cpu_dtypes(self, x: Input) -> tuple[str, ...]:
        return "float32", "float64", "int64"


class LPPool(Torch):
    summary = "The p-norm of each window, with no absolute value taken; a clipped window is scaled up to a whole one."
    reductions = (Reduction.LP,)
    uncomputed_dtypes = INTEGERS
    rules: ClassVar[Rules] = (norm_type_range, output_not_empty, narrow_powers)
    build_rules: ClassVar[Rules] = (dtype_missing_on_cpu,)
    example_params: ClassVar[Json] = {"norm_type": 2, "kernel_size": 2}

    norm_type: Annotated[float | str, Number("The power p. Infinite, it takes the largest or smallest absolute value.")]
    kernel_size: style.FullKernel
    stride: Stride = None
    ceil_mode: style.CeilMode = False

    def options(self, x: Input) -> PlanOptions:
        power = float(self.norm_type)
        return {"norm": Norm(power, absolute=math.isinf(power), rescale=math.isfinite(power))}

    def cpu_dtypes(self, x: Input) -> tuple[str, ...]:
        if math.isinf(float(self.norm_type)):  # torch computes that norm as a maximum
            return FLOATS if self.rank == 1 else FLOATS + SIGNED_AND_BYTES
        if self.rank == 3:
            return "float32", "float64", *INTEGERS
        return super().cpu_dtypes(x)

    def output_dtype(self, x: Input) -> str:
        if x.dtype in INTEGERS and math.isfinite(float(self.norm_type)):
            return "float32"
        return x.dtype


class LPPool3d(LPPool):
    rules = (*LPPool.rules, kernel_within_input)


class LPPool1d(LPPool):
    kernel_size: Annotated[int, Integers(style.KERNEL, 1)]


class AdaptiveAvgPool1d(Torch, style.AdaptiveStyle):
    reductions = (Reduction.AVG,)
    example_params: ClassVar[Json] = {"output_size": 3}

    output_size: Annotated[int | tuple[int | None, ...], Integers(style.OUTPUT_SIZE, 0, lengths=style.one_each)]


class AdaptiveAvgPool(AdaptiveAvgPool1d):
    output_size: OutputSizes


class AdaptiveAvgPool3d(AdaptiveAvgPool):
    rules = (replace(narrow_sum, check=_narrow_sum_unless_global),)


class AdaptiveMaxPool1d(AdaptiveAvgPool1d):
    reductions = (Reduction.MAX,)

    return_indices: style.ReturnIndices = False


class AdaptiveMaxPool(AdaptiveMaxPool1d):
    output_size: OutputSizes


class MaxUnpool(Torch, style.UnpoolStyle):
    pass


def _family(
    layer: str, function: str, models: list[type[Torch]], function_order: tuple[str, ...] | None = None
) -> list[type[Torch]]:
    """Return the layers with one, two and three pooled axes, from a model for each. Each is also a function."""
    operators = []
    for rank, model in enumerate(models, 1):
        function_name = f"torch.nn.functional.{function}{rank}d"
        as_function = OtherName(function_name, is_function=True, argument_order=function_order)
        operators.append(model.at_rank(f"torch.nn.{layer}{rank}d", rank, other_names=(as_function,)))
    return operators


OPERATORS = [
    *_family("MaxPool", "max_pool", [MaxPool, MaxPool, MaxPool], MAX_POOL_FUNCTION_ORDER),
    *_family("AvgPool", "avg_pool", [AvgPool1d, AvgPool, AvgPool3d]),
    *_family("AdaptiveAvgPool", "adaptive_avg_pool", [AdaptiveAvgPool1d, AdaptiveAvgPool, AdaptiveAvgPool3d]),
    *_family("AdaptiveMaxPool", "adaptive_max_pool", [AdaptiveMaxPool1d, AdaptiveMaxPool, AdaptiveMaxPool]),
    *_family("LPPool", "lp_pool", [LPPool1d, LPPool, LPPool3d]),
    *_family("MaxUnpool", "max_unpool", [MaxUnpool, MaxUnpool, MaxUnpool]),
]
