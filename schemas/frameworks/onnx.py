"""ONNX's pooling operators. Parameters are their attributes."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar

from poolserve.kernels.dtypes import FLOATS, NUMPY_FLOATS
from poolserve.kernels.plan import MAX_PARAMETER, Divisor, Indexing, Norm, Reduction
from poolserve.schemas.operator.common_rules import dtype_missing_on_cpu, empty_window_value, output_not_empty
from poolserve.schemas.operator.declaration import Example, Framework, PlanOptions, Roundings, Rules, WindowSpec
from poolserve.schemas.operator.geometry import SAME, Adaptive, Rounding, Sliding, Unpooling, Windows, skips_last_cells
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Choice, Flag, Integers, Json, Switch
from poolserve.schemas.operator.rules import Fault, Level, Rule, gap, rule, show

ONNX = Framework(
    name="ONNX",
    prefix="onnx",
    source="https://onnx.ai/onnx/operators/onnx__{last}.html",
    build="ONNX Runtime 1.32",
    keywords_only=True,
)
NEWEST_OPSET = 22  # the one that this file describes
LAST_GLOBAL_LP_OPSET = 21  # ONNX Runtime lacks GlobalLpPool in later ones
ANY_RANK = range(3, 65)  # as far as NumPy goes
ANY_LENGTH = range(1, 63)  # an entry for each pooled axis
ANY_PADS_LENGTH = range(2, 125)  # two for each
AUTO_PADS = {"VALID": Rounding.FLOOR, "SAME_UPPER": Rounding.SAME_UPPER, "SAME_LOWER": Rounding.SAME_LOWER}
AUTO_PAD = "NOTSET uses `pads`. The SAME modes give ceil(size / stride) windows, with an odd pad last or first."
KERNEL = "The window's size on each pooled axis."
STRIDES = "The step between windows on each pooled axis; 1 if left out."
PADS = "Cells added at the start of each pooled axis, then at the end of each; 0 if left out."
DROPS_NAN = "ONNX Runtime may drop NaN."

List = tuple[int, ...]
Power = Annotated[int, Integers("The power p.", 1)]


def _list(about: str, low: int, lengths: Sequence[int], nullable: bool = True) -> Integers:
    return Integers(about, low, lengths=lambda _: lengths, scalar=False, nullable=nullable)


def _whole_power(spec: WindowSpec) -> int:
    """Return the nearest power that the attribute `p`, a positive integer, can hold."""
    return round(min(max(spec.power, 1), MAX_PARAMETER))


def _lengths_agree(*names: str) -> Rule:
    """Return the rule that these lists fit `kernel_shape`."""

    @rule("Lists have one entry for each axis of `kernel_shape`, and `pads` has two.", *names, per_param=True)
    def lengths_agree(op: "Windowed", x: Input, name: str) -> Fault | None:
        value = getattr(op, name)
        if value is None:
            return None
        length = len(op.kernel_shape)
        if name == "pads":
            length *= 2
        if len(value) == length:
            return None
        repeats, remainder = divmod(length, len(value))
        suggestion = None if remainder else list(value) * repeats
        message = f"{name} has length {len(value)}, but kernel_shape {list(op.kernel_shape)} needs {length}"
        return Fault(name, message, suggestion, spoils=True)

    return lengths_agree


@rule("`kernel_shape` has one entry for each of the input's axes after the batch and the channels.", "kernel_shape")
def kernel_matches_input(op: "Windowed", x: Input) -> Fault | None:
    rank = len(x.sizes)
    kernel = op.kernel_shape
    if len(kernel) == rank:
        return None
    message = f"kernel_shape has length {len(kernel)}, but the input {show(x.shape)} needs {rank}"
    suggestion = [kernel[0]] * rank if len(set(kernel)) == 1 else None
    return Fault("kernel_shape", message, suggestion, spoils=True)


@rule("`pads` is left out, or all 0, unless `auto_pad` is NOTSET.", "pads", "auto_pad")
def pads_or_auto_pad(op: "Pool", x: Input) -> Fault | None:
    if op.auto_pad == "NOTSET" or not op.pads or not any(op.pads):
        return None
    return Fault("auto_pad", f"auto_pad is '{op.auto_pad}', but pads {list(op.pads)} needs 'NOTSET'", "NOTSET")


@gap("The specification allows a pad as large as the kernel, but ONNX Runtime does not.", "pads")
def pads_reach_kernel(op: "Windowed", x: Input) -> Fault | None:
    if not op.pads or all(pad < kernel for pad, kernel in zip(op.pads, op.kernel_shape * 2, strict=True)):
        return None
    return Fault("pads", f"ONNX Runtime refuses pads {list(op.pads)}: it needs each below {list(op.kernel_shape)}")


@gap("ONNX Runtime departs from the specification for some `auto_pad` cases.", "auto_pad")
def runtime_auto_pad_differs(op: "Pool", x: Input) -> Fault | None:
    is_same = AUTO_PADS.get(op.auto_pad) in SAME
    if op.auto_pad == "VALID" and op.ceil_mode:
        cause = "it obeys ceil_mode under VALID"
    elif is_same and op.pads:
        cause = "shape inference obeys pads, even if they are all 0, and ignores auto_pad"
    elif is_same and max(op.dilations or (1,)) > 1:
        cause = "it pads as if there were no dilation"
    elif is_same and any(map(skips_last_cells, x.axes)):
        cause = "it makes the padding negative when the stride skips the last cells"
    else:
        return None
    return Fault("auto_pad", f"ONNX Runtime 1.32 can give another result: {cause}")


@rule("`output_shape` has the input's rank, batch and channels.", "output_shape")
def output_shape_matches_input(op: "MaxUnpool", x: Input) -> Fault | None:
    asked = op.output_shape
    if asked is None:
        return None
    if len(asked) == len(x.shape) and asked[:2] == x.shape[:2]:
        return None
    message = f"output_shape is {show(asked)}, but must have length {len(x.shape)} and start with {x.shape[:2]}"
    rank = len(x.sizes)
    suggestion = [*x.shape[:2], *asked[-rank:]] if len(asked) >= rank else None
    return Fault("output_shape", message, suggestion, spoils=True)


@gap("ONNX Runtime needs an `output_shape` at least as large as the one that the attributes give.", "output_shape")
def runtime_needs_room(op: "MaxUnpool", x: Input) -> Fault | None:
    naturals = [window.natural(size) for size, window in zip(x.sizes, op.windows(x), strict=True)]
    if min(naturals) > 0 and math.prod(naturals) <= math.prod(x.output_shape[2:]):
        return None
    why = "each must be at least 1, and output_shape must hold as many cells"
    return Fault("output_shape", f"ONNX Runtime 1.32 refuses this: the attributes give the sizes {naturals}, but {why}")


@rule("poolserve slides windows over at most three axes.", level=Level.UNCOMPUTED)
def axes_not_computed(op: "Pool", x: Input) -> Fault | None:
    if len(x.sizes) <= 3:
        return None
    message = f"{op.name} takes {len(x.sizes)} pooled axes, but poolserve and ONNX Runtime compute at most 3"
    return Fault("input", message)


@gap("ONNX Runtime takes at most three pooled axes.")
def axes_beyond_runtime(op: "Node", x: Input) -> Fault | None:
    if len(x.sizes) <= 3:
        return None
    return Fault("input", "ONNX Runtime 1.32 refuses more than 3 pooled axes")


@rule(f"ONNX Runtime has this operator only up to opset {LAST_GLOBAL_LP_OPSET}.", level=Level.NOTE)
def runtime_needs_older_opset(op: "GlobalLpPool", x: Input) -> Fault | None:
    return Fault(None, f"ONNX Runtime 1.32 runs GlobalLpPool only in a model of opset {LAST_GLOBAL_LP_OPSET} or lower")


class Node(Operator):
    framework = ONNX
    ranks = ANY_RANK
    dtypes: ClassVar[tuple[str, ...]] = FLOATS
    build_rules = (dtype_missing_on_cpu,)

    def cpu_dtypes(self, x: Input) -> tuple[str, ...]:
        return "float16", "float32"

    def keeps_non_finite(self, x: Input) -> bool:
        return self.reduction is not Reduction.MAX


class Windowed(Node):
    """A node with a kernel: one that pools, or MaxUnpool."""

    example = Example({"kernel_shape": [2, 2], "strides": [2, 2]}, (1, 1, 4, 4))
    roundings: ClassVar[Roundings] = (Rounding.FLOOR,)

    kernel_shape: Annotated[List, _list(KERNEL, 1, ANY_LENGTH, nullable=False)]
    strides: Annotated[List | None, _list(STRIDES, 1, ANY_LENGTH)] = None
    pads: Annotated[List | None, _list(PADS, 0, ANY_PADS_LENGTH)] = None

    def or_ones(self, values: List | None) -> List:
        """Return strides or dilations, which are 1 on each axis if they are left out."""
        return values or (1,) * len(self.kernel_shape)

    def pads_before_and_after(self) -> tuple[List, List]:
        rank = len(self.kernel_shape)
        pads = self.pads or (0,) * (2 * rank)
        return pads[:rank], pads[rank:]

    def smaller_kernel(self, kernels: list[int]) -> tuple[str, object]:
        return "kernel_shape", kernels

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        """Return every attribute of the family. Translation keeps those that the operator has."""
        pads = spec.per_axis("before") + spec.per_axis("after")
        dilations = spec.per_axis("dilation")
        is_same = spec.rounding in SAME
        is_padded = is_same or any(pads)
        return {
            "kernel_shape": spec.per_axis("kernel"),
            "strides": spec.per_axis("stride"),
            "pads": pads if is_padded and not is_same else None,
            "dilations": dilations if max(dilations) > 1 else None,
            "auto_pad": spec.rounding.name if spec.rounding and is_same else "NOTSET",
            "ceil_mode": int(spec.rounding is Rounding.CEIL),
            "count_include_pad": int(spec.divisor is Divisor.PADDED and is_padded),
            "p": _whole_power(spec),
            "return_indices": spec.indexing is not None,
            "storage_order": int(spec.indexing is not None and spec.indexing.column_major),
            "output_shape": list(spec.output_shape) if spec.output_shape else None,
        }


class Pool(Windowed):
    roundings = (Rounding.FLOOR, Rounding.CEIL, *SAME)
    rules = (
        _lengths_agree("strides", "pads", "dilations"),
        pads_or_auto_pad,
        kernel_matches_input,
        axes_not_computed,
        output_not_empty,
        empty_window_value,
        pads_reach_kernel,
        runtime_auto_pad_differs,
    )

    dilations: Annotated[List | None, _list("The step between a window's taps; 1 if left out.", 1, ANY_LENGTH)] = None
    auto_pad: Annotated[str, Choice(AUTO_PAD, ("NOTSET", *AUTO_PADS))] = "NOTSET"
    ceil_mode: Annotated[int, Switch("1 rounds the output's size up instead of down.")] = 0

    def rounding(self) -> Rounding:
        if self.auto_pad in AUTO_PADS:
            return AUTO_PADS[self.auto_pad]
        return Rounding.CEIL if self.ceil_mode else Rounding.FLOOR

    def windows(self, x: Input) -> Sequence[Windows]:
        strides = self.or_ones(self.strides)
        dilations = self.or_ones(self.dilations)
        before, after = self.pads_before_and_after()
        roundings = [self.rounding()] * len(strides)
        return list(map(Sliding, self.kernel_shape, strides, dilations, before, after, roundings))


class MaxPool(Pool):
    summary = f"The maximum of each window. {DROPS_NAN}"
    reductions = (Reduction.MAX,)
    dtypes = (*FLOATS, "int8", "uint8")

    storage_order: Annotated[int, Switch("1 counts indices column by column within a plane.")] = 0
    return_indices: Annotated[bool, Flag("Also return the second output: indices into the whole tensor.")] = False

    def cpu_dtypes(self, x: Input) -> tuple[str, ...]:
        return *NUMPY_FLOATS, "int8", "uint8"

    def options(self, x: Input) -> PlanOptions:
        if not self.if_usable("return_indices"):
            return {}
        return {"indexing": Indexing(whole_tensor=True, column_major=bool(self.storage_order))}


class AveragePool(Pool):
    summary = "The average of each window."
    reductions = (Reduction.AVG,)

    count_include_pad: Annotated[int, Switch("1 counts padding in the divisor, but not what `ceil_mode` adds.")] = 0

    def options(self, x: Input) -> PlanOptions:
        return {"divisor": Divisor.PADDED if self.count_include_pad else Divisor.REAL}


class LpPool(Pool):
    summary = "The p-norm of each window's absolute values."
    reductions = (Reduction.LP,)

    p: Power = 2

    def options(self, x: Input) -> PlanOptions:
        return {"norm": Norm(float(self.p), absolute=True, rescale=False)}


class MaxUnpool(Windowed):
    summary = "Puts each value back at its index, counted flat over the whole output, and zeros elsewhere."
    example = Example(Windowed.example.params, (1, 1, 1, 2), operands={"indices": [1, 2]})
    reductions = (Reduction.UNPOOL,)
    operands = ("indices",)
    rules = (
        _lengths_agree("strides", "pads"),
        kernel_matches_input,
        output_shape_matches_input,
        output_not_empty,
        pads_reach_kernel,
        runtime_needs_room,
    )

    output_shape: Annotated[List | None, _list("The third input: the output's whole shape.", 0, ANY_RANK)] = None

    def windows(self, x: Input) -> Sequence[Unpooling]:
        outs = self.output_shape[2:] if self.output_shape else [None] * len(x.sizes)
        before, after = self.pads_before_and_after()
        return list(map(Unpooling, self.kernel_shape, self.or_ones(self.strides), before, after, outs))

    def options(self, x: Input) -> PlanOptions:
        return {"indexing": Indexing(whole_tensor=True)}


class GlobalPool(Node):
    example = Example({}, (1, 2, 4, 4))
    rules: ClassVar[Rules] = (axes_beyond_runtime,)

    def windows(self, x: Input) -> Sequence[Windows]:
        return [Adaptive(1)] * len(x.sizes)


class GlobalMaxPool(GlobalPool):
    summary = f"The maximum of each whole plane. {DROPS_NAN}"
    reductions = (Reduction.MAX,)


class GlobalAveragePool(GlobalPool):
    summary = "The average of each whole plane."
    reductions = (Reduction.AVG,)


class GlobalLpPool(GlobalPool):
    summary = "The p-norm of each whole plane's absolute values."
    reductions = (Reduction.LP,)
    rules = (*GlobalPool.rules, runtime_needs_older_opset)

    p: Power = 2

    def options(self, x: Input) -> PlanOptions:
        return {"norm": Norm(float(self.p), absolute=True, rescale=False)}

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        return {"p": _whole_power(spec)}


OPERATORS: list[type[Operator]] = [
    MaxPool.named("onnx.MaxPool"),
    AveragePool.named("onnx.AveragePool"),
    LpPool.named("onnx.LpPool"),
    GlobalMaxPool.named("onnx.GlobalMaxPool"),
    GlobalAveragePool.named("onnx.GlobalAveragePool"),
    GlobalLpPool.named("onnx.GlobalLpPool"),
    MaxUnpool.named("onnx.MaxUnpool"),
]
