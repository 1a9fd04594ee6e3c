"""The parameters that torch defined and MindSpore borrowed: one number for all axes, or one for each."""

from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Any, ClassVar, Self

from poolserve.kernels.plan import MAX_PARAMETER, Divisor, Indexing, Reduction
from poolserve.schemas.operator.common_rules import output_not_empty
from poolserve.schemas.operator.declaration import Example, Roundings, Rules, WindowSpec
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
    return 1, rank


def one_each(rank: int) -> tuple[int, ...]:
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
    """Subclasses declare those of the parameters that they have; the rest keep torch's defaults."""

    roundings: ClassVar[Roundings] = (Rounding.FLOOR, Rounding.CEIL)
    indexing: ClassVar[Indexing] = INDICES
    example_params: ClassVar[Json] = {"kernel_size": 2, "stride": 2}

    @classmethod
    def at_rank(cls, name: str, rank: int, **settings: Any) -> type[Self]:
        example = Example(cls.example_params, (1, 1, *[4] * rank))
        if cls.operands:
            example = Example(cls.example_params, (*[1] * (rank + 1), 2), operands={"indices": [1, 2]})
        return cls.named(name, **{"rank": rank, "ranks": (rank + 1, rank + 2), "example": example} | settings)

    def per_axis(self, name: str, otherwise: Any = None) -> tuple[Any, ...]:
        value = self.given(name, otherwise)
        return self.per_axis("kernel_size") if name == "stride" and not value else per_axis(value, self.rank)

    def rounding(self) -> Rounding:
        return Rounding.CEIL if self.given("ceil_mode") else Rounding.FLOOR

    def divisor(self) -> Divisor | int:
        return self.given("divisor_override") or (Divisor.PADDED if self.given("count_include_pad") else Divisor.REAL)

    def windows(self, x: Input) -> Sequence[Windows]:
        pads, roundings = self.per_axis("padding", 0), (self.rounding(),) * self.rank
        kernels, strides, dilations = (
            self.per_axis("kernel_size"),
            self.per_axis("stride"),
            self.per_axis("dilation", 1),
        )
        return list(map(Sliding, kernels, strides, dilations, pads, pads, roundings))

    def options(self, x: Input) -> Json:
        if self.reductions[0] is Reduction.AVG:
            return {"divisor": self.divisor()}
        return {"indexing": self.indexing} if self.__dict__.get("return_indices") else {}

    def smaller_kernel(self, kernels: list[int]) -> tuple[str, Any]:
        return "kernel_size", like(self.given("kernel_size"), kernels)

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        """Every parameter of this style. Translation keeps those that the operator has."""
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
    """Subclasses declare `output_size`."""

    roundings: ClassVar[Roundings] = (None,)
    example_params: ClassVar[Json] = {"output_size": 2}

    @classmethod
    def at_rank(cls, name: str, rank: int, **settings: Any) -> type[Self]:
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
    naturals = [window.natural(size) for size, window in zip(x.sizes, op.windows(x), strict=True)]
    lows = [max(size - stride + 1, 1) for size, stride in zip(naturals, op.per_axis("stride"), strict=True)]
    highs = [size + stride - 1 for size, stride in zip(naturals, op.per_axis("stride"), strict=True)]
    asked = op.output_size[-op.rank :]
    legal = tuple(map(min, map(max, asked, lows), highs))
    if legal == asked:
        return None
    suggestion = list(legal) if min(legal) > 0 and max(legal) <= MAX_PARAMETER else None
    return Fault("output_size", f"output_size is {list(asked)}, but must be from {lows} to {highs}", suggestion)


def unpooled_size(lengths: Callable[[int], Collection[int]]) -> Integers:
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

    def windows(self, x: Input) -> Sequence[Unpooling]:
        pads, outs = self.per_axis("padding"), self.per_axis("output_size")[-self.rank :]
        return list(map(Unpooling, self.per_axis("kernel_size"), self.per_axis("stride"), pads, pads, outs))

    def options(self, x: Input) -> Json:
        return {"indexing": self.indexing}

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        return super().spell(spec) | {"output_size": spec.output_shape and list(spec.output_shape[-cls.rank :])}


@rule("`padding` is at most half of `kernel_size`, whatever the dilation.", "padding")
def padding_within_half_kernel(op: TorchStyle, x: Input) -> Fault | None:
    pads, kernels = op.per_axis("padding"), op.per_axis("kernel_size")
    legal = [min(pad, kernel // 2) for pad, kernel in zip(pads, kernels, strict=True)]
    if tuple(legal) == pads:
        return None
    padding, kernel = op.given("padding"), op.given("kernel_size")
    most = like(kernel, [kernel // 2 for kernel in kernels])
    message = f"padding is {show(padding)}, but kernel_size {show(kernel)} allows at most {most}"
    return Fault("padding", message, like(padding, legal))


@rule("`divisor_override` is not 0.", "divisor_override")
def divisor_not_zero(op: TorchStyle, x: Input) -> Fault | None:
    if op.given("divisor_override") != 0:
        return None
    return Fault("divisor_override", "divisor_override is 0, but must be another integer or None", 1)
