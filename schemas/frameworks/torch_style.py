"""The parameters that torch defined and MindSpore borrowed: one number for all axes, or one for each."""

from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Any, ClassVar, Self

from poolserve.kernels.plan import MAX_PARAMETER, Divisor, Indexing, Reduction
from poolserve.schemas.operator.common_rules import output_not_empty
from poolserve.schemas.operator.declaration import Example, PlanOptions, Roundings, Rules, WindowSpec
from poolserve.schemas.operator.geometry import Adaptive, Rounding, Sliding, Unpooling, Windows
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Flag, Integers, Ints, Json, json_number, like, per_axis
from poolserve.schemas.operator.rules import Fault, rule, show

KERNEL = "The window's size."
STRIDE = "The step between windows."
STRIDE_OR_KERNEL = f"{STRIDE} None means `kernel_size`."
PADDING = "Cells added at both ends of each pooled axis."
DILATION = "The step between a window's taps."
DIVISOR = "Divide each sum by this instead of the window's size."
OUTPUT_SIZE = "The output's size."
SIGNED_AND_BYTES = ("int8", "int16", "int32", "int64", "uint8")
INDICES = Indexing()


def one_or_each(rank: int) -> tuple[int, ...]:
    """Return the lengths of a list that has one entry for all pooled axes, or one for each."""
    return 1, rank


def one_each(rank: int) -> tuple[int, ...]:
    """Return the length of a list that has one entry for each pooled axis."""
    return (rank,)


Kernel = Annotated[Ints, Integers(KERNEL, 1, lengths=one_or_each)]
FullKernel = Annotated[Ints, Integers(KERNEL, 1, lengths=one_each)]
Stride = Annotated[Ints | None, Integers(STRIDE_OR_KERNEL, 1, lengths=one_or_each, nullable=True)]
Padding = Annotated[Ints, Integers(PADDING, 0, lengths=one_or_each)]
Dilation = Annotated[Ints, Integers(DILATION, 1, lengths=one_or_each)]
CeilMode = Annotated[bool, Flag("Round the output's size up instead of down.")]
ReturnIndices = Annotated[bool, Flag("Also return where each maximum lies, counted flat within its plane.")]
CountIncludePad = Annotated[bool, Flag("Count padding in the divisor. What `ceil_mode` adds never counts.")]
DivisorOverride = Annotated[int | None, Integers(DIVISOR, -MAX_PARAMETER, nullable=True)]


class TorchStyle(Operator):
    """An operator with some of torch's parameters. Those that a subclass does not declare act as torch's defaults."""

    roundings: ClassVar[Roundings] = (Rounding.FLOOR, Rounding.CEIL)
    indexing: ClassVar[Indexing] = INDICES
    example_params: ClassVar[Json] = {"kernel_size": 2, "stride": 2}

    @classmethod
    def at_rank(cls, name: str, rank: int, **settings: object) -> type[Self]:
        """Return the operator with this name that pools `rank` axes. By default, its batch axis is optional."""
        usual = {"rank": rank, "ranks": (rank + 1, rank + 2), "example": cls.example_at(rank)}
        return cls.named(name, **usual | settings)

    @classmethod
    def example_at(cls, rank: int) -> Example:
        return Example(cls.example_params, (1, 1, *[4] * rank))

    def per_axis(self, name: str, otherwise: object = None) -> tuple[Any, ...]:
        """Return a parameter with an entry for each pooled axis. A stride that is left out is the kernel."""
        value = self.parameter(name, otherwise)
        if name == "stride" and not value:
            return self.per_axis("kernel_size")
        return per_axis(value, self.rank)

    def rounding(self) -> Rounding:
        return Rounding.CEIL if self.parameter("ceil_mode") else Rounding.FLOOR

    def divisor(self) -> Divisor | int:
        override: int | None = self.parameter("divisor_override")
        if override:
            return override
        return Divisor.PADDED if self.parameter("count_include_pad") else Divisor.REAL

    def windows(self, x: Input) -> Sequence[Windows]:
        pads = self.per_axis("padding", 0)
        roundings = [self.rounding()] * self.rank
        kernels = self.per_axis("kernel_size")
        strides = self.per_axis("stride")
        dilations = self.per_axis("dilation", 1)
        return list(map(Sliding, kernels, strides, dilations, pads, pads, roundings))

    def options(self, x: Input) -> PlanOptions:
        if self.reduction is Reduction.AVG:
            return {"divisor": self.divisor()}
        if self.if_usable("return_indices"):
            return {"indexing": self.indexing}
        return {}

    def smaller_kernel(self, kernels: list[int]) -> tuple[str, object]:
        return "kernel_size", like(self.parameter("kernel_size"), kernels)

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        """Return every parameter of this style. Translation keeps those that the operator has."""
        return {
            "norm_type": json_number(float(spec.power)),
            "kernel_size": spec.packed("kernel"),
            "stride": spec.packed("stride"),
            "padding": spec.packed("before"),
            "dilation": spec.packed("dilation"),
            "ceil_mode": spec.rounding is Rounding.CEIL,
            "count_include_pad": spec.divisor is not Divisor.REAL,
            "divisor_override": None if isinstance(spec.divisor, Divisor) else spec.divisor,
            "return_indices": spec.indexing is not None,
        }


class AdaptiveStyle(TorchStyle):
    """Pooling to a given number of windows. Subclasses declare `output_size`."""

    roundings: ClassVar[Roundings] = (None,)
    example_params: ClassVar[Json] = {"output_size": 2}

    @classmethod
    def at_rank(cls, name: str, rank: int, **settings: object) -> type[Self]:
        noun = "maximum" if cls.reductions[0] is Reduction.MAX else "average"
        summary = f"The {noun} of each of a given number of windows, spread over the input."
        return super().at_rank(name, rank, summary=summary, **settings)

    def windows(self, x: Input) -> Sequence[Windows]:
        return list(map(Adaptive, self.per_axis("output_size")))

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        return {"output_size": spec.packed("out"), "return_indices": spec.indexing is not None}


@rule("`output_size` is less than one stride away from the size that the other parameters give.", "output_size")
def output_size_within_stride(op: "UnpoolStyle", x: Input) -> Fault | None:
    if op.output_size is None:
        return None
    lows = []
    highs = []
    for size, window in zip(x.sizes, op.windows(x), strict=True):
        natural = window.natural(size)
        lows.append(max(natural - window.stride + 1, 1))
        highs.append(natural + window.stride - 1)
    asked = list(op.output_size[-op.rank :])
    legal = [min(max(size, low), high) for size, low, high in zip(asked, lows, highs, strict=True)]
    if legal == asked:
        return None
    suggestion = legal if min(legal) > 0 and max(legal) <= MAX_PARAMETER else None
    return Fault("output_size", f"output_size is {asked}, but must be from {lows} to {highs}", suggestion)


def unpooled_size(lengths: Callable[[int], Collection[int]]) -> Integers:
    """Return the kind of unpooling's `output_size`, a list with one of these lengths."""
    about = f"{OUTPUT_SIZE} A batch and channels in front are ignored."
    return Integers(about, 0, lengths=lengths, scalar=False, nullable=True)


class UnpoolStyle(TorchStyle):
    summary = "Puts each value back at its index, counted flat within its plane, and zeros elsewhere."
    reductions = (Reduction.UNPOOL,)
    operands = ("indices",)
    call_parameters = ("output_size",)
    rules: ClassVar[Rules] = (output_size_within_stride, output_not_empty)

    kernel_size: FullKernel
    stride: Annotated[Ints | None, Integers(STRIDE_OR_KERNEL, 1, lengths=one_each, nullable=True)] = None
    padding: Annotated[Ints, Integers("The padding that pooling had.", 0, lengths=one_each)] = 0
    output_size: Annotated[tuple[int, ...] | None, unpooled_size(lambda rank: (rank, rank + 2))] = None

    @classmethod
    def example_at(cls, rank: int) -> Example:
        return Example(cls.example_params, (*[1] * (rank + 1), 2), operands={"indices": [1, 2]})

    def windows(self, x: Input) -> Sequence[Unpooling]:
        pads = self.per_axis("padding")
        outs = self.per_axis("output_size")[-self.rank :]
        return list(map(Unpooling, self.per_axis("kernel_size"), self.per_axis("stride"), pads, pads, outs))

    def options(self, x: Input) -> PlanOptions:
        return {"indexing": self.indexing}

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        output_size = list(spec.output_shape[-cls.rank :]) if spec.output_shape else None
        return super().spell(spec) | {"output_size": output_size}


@rule("`padding` is at most half of `kernel_size`, whatever the dilation.", "padding")
def padding_within_half_kernel(op: TorchStyle, x: Input) -> Fault | None:
    pads = op.per_axis("padding")
    kernels = op.per_axis("kernel_size")
    legal = [min(pad, kernel // 2) for pad, kernel in zip(pads, kernels, strict=True)]
    if tuple(legal) == pads:
        return None
    padding = op.parameter("padding")
    kernel_size = op.parameter("kernel_size")
    most = like(kernel_size, [kernel // 2 for kernel in kernels])
    message = f"padding is {show(padding)}, but kernel_size {show(kernel_size)} allows at most {most}"
    return Fault("padding", message, like(padding, legal))


@rule("`divisor_override` is not 0.", "divisor_override")
def divisor_not_zero(op: TorchStyle, x: Input) -> Fault | None:
    if op.parameter("divisor_override") != 0:
        return None
    return Fault("divisor_override", "divisor_override is 0, but must be another integer or None", 1)
