"""Keras 3's pooling layers, which put channels last by default. Its usual build runs on TensorFlow."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

from poolserve.kernels.dtypes import FLOATS, NUMBERS
from poolserve.kernels.plan import Divisor, Reduction
from poolserve.schemas.frameworks import torch_style as style
from poolserve.schemas.frameworks.precision import narrow_sum
from poolserve.schemas.frameworks.tensorflow import cpu_dtypes_at_rank, same_shifted_in_3d
from poolserve.schemas.operator.common_rules import (
    INTEGERS,
    dtype_missing_on_cpu,
    empty_batch_refused,
    output_not_empty,
)
from poolserve.schemas.operator.declaration import Example, Framework, OtherName, PlanOptions, Rules, Ties, WindowSpec
from poolserve.schemas.operator.geometry import Adaptive, Rounding, Sliding, Windows, ceil_div
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Choice, Flag, Integers, Ints, Json, like, per_axis
from poolserve.schemas.operator.rules import Fault, Level, gap, rule

KERAS = Framework(
    name="Keras",
    prefix="keras",
    source="https://www.tensorflow.org/api_docs/python/tf/keras/layers/{last}",
    build="Keras 3.16 on TensorFlow",
    imported_as=(("tf.keras", "keras"), ("tf_keras", "keras")),
)
FORMATS = ("channels_last", "channels_first")
PADDING = "`valid` adds no padding; `same` adds enough for ceil(size / stride) windows."

DataFormat = Annotated[str | None, Choice("Where the channels are; None is last.", FORMATS, nullable=True)]


@rule("A layer casts other floats to float32, unless it is made with their dtype.", level=Level.NOTE)
def layer_dtype(op: "Layer", x: Input) -> Fault | None:
    if x.dtype not in FLOATS or x.dtype == "float32":
        return None
    message = f"this is the result of a layer made with dtype='{x.dtype}'; by default Keras casts to float32"
    return Fault("input", message)


@gap("A maximum's gradient is wrong where a window can be as long as the input.", "output_size")
def gradient_uninitialised(op: "AdaptivePooling", x: Input) -> Fault | None:
    if op.reduction is not Reduction.MAX:
        return None
    if all(ceil_div(axis.size, axis.out) < axis.size for axis in x.axes):
        return None
    return Fault("output_size", f"{KERAS.build} gives a wrong gradient where an input or output size is 1")


class Layer(Operator):
    """A family of layers, which has a maximum and an average at each rank. In `summary`, `{}` is one of those words."""

    framework = KERAS
    has_channels_last = True
    rules: ClassVar[Rules] = (layer_dtype,)
    build_rules: ClassVar[Rules] = (dtype_missing_on_cpu,)
    example_params: ClassVar[Json] = {}
    averaged_integers: ClassVar[tuple[str, ...]] = ()  # those that the average takes
    average_rules: ClassVar[Rules] = (narrow_sum,)  # those that only the average has

    @classmethod
    def maximum_quirks(cls, rank: int) -> str:
        """Return what the description of a maximum adds about the usual build."""
        return " On TensorFlow's CPU build it may drop NaN."

    @classmethod
    def maximum(cls, name: str, rank: int, short_name: str | None = None) -> type[Self]:
        """Return the family's maximum with `rank` pooled axes."""
        return cls._layer(
            name,
            rank,
            short_name,
            reductions=(Reduction.MAX,),
            summary=cls.summary.format("maximum") + cls.maximum_quirks(rank),
            dtypes=NUMBERS,
        )

    @classmethod
    def average(cls, name: str, rank: int, short_name: str | None = None) -> type[Self]:
        """Return the family's average with `rank` pooled axes."""
        return cls._layer(
            name,
            rank,
            short_name,
            reductions=(Reduction.AVG,),
            summary=cls.summary.format("average"),
            dtypes=FLOATS,
            uncomputed_dtypes=cls.averaged_integers,
            rules=(*cls.rules, *cls.average_rules),
        )

    @classmethod
    def _layer(cls, name: str, rank: int, short_name: str | None, **settings: object) -> type[Self]:
        if short_name:
            settings["other_names"] = (OtherName(f"keras.layers.{short_name}{rank}D"),)
        example = Example(cls.example_params, (1, *[4] * rank, 1))
        return cls.named(f"keras.layers.{name}{rank}D", rank=rank, ranks=(rank + 2,), example=example, **settings)

    def dims(self, ndim: int) -> range:
        if self.parameter("data_format") == "channels_first":
            return range(2, ndim)
        return range(1, ndim - 1)

    def cpu_dtypes(self, x: Input) -> tuple[str, ...]:
        return cpu_dtypes_at_rank(self.rank, self.reduction)

    def keeps_non_finite(self, x: Input) -> bool:
        return self.reduction is Reduction.AVG and self.rank < 3

    def options(self, x: Input) -> PlanOptions:
        return {"divisor": Divisor.REAL}

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        # Left out, it would be whatever `keras.config.image_data_format()` is.
        return {"data_format": "channels_last" if spec.channels_last else "channels_first"}


class Pooling(Layer):
    summary = "The {} of each window's real cells."
    roundings = (Rounding.FLOOR, Rounding.SAME_UPPER)
    rules = (output_not_empty, same_shifted_in_3d, *Layer.rules)
    example_params: ClassVar[Json] = {"pool_size": 2}
    always_spelled = ("pool_size",)

    pool_size: Annotated[Ints, Integers(style.KERNEL, 1, lengths=style.one_each)] = 2
    strides: Annotated[
        Ints | None, Integers(f"{style.STRIDE} None means `pool_size`.", 1, lengths=style.one_each, nullable=True)
    ] = None
    padding: Annotated[str, Choice(PADDING, ("valid", "same"), any_case=True)] = "valid"
    data_format: DataFormat = None

    def windows(self, x: Input) -> Sequence[Windows]:
        rounding = Rounding.SAME_UPPER if self.padding.lower() == "same" else Rounding.FLOOR
        kernels = per_axis(self.pool_size, self.rank)
        strides = per_axis(self.strides or self.pool_size, self.rank)
        return [Sliding(kernel, stride, rounding=rounding) for kernel, stride in zip(kernels, strides, strict=True)]

    @classmethod
    def maximum_quirks(cls, rank: int) -> str:
        if rank < 3:
            return super().maximum_quirks(rank)
        return f"{super().maximum_quirks(rank)} Its gradient goes to every tied cell."

    def ties(self, x: Input) -> Ties:
        return Ties.EACH if self.rank == 3 else Ties.FIRST

    def smaller_kernel(self, kernels: list[int]) -> tuple[str, object]:
        return "pool_size", like(self.pool_size, kernels)

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        padding = "same" if spec.rounding is Rounding.SAME_UPPER else "valid"
        return super().spell(spec) | {
            "pool_size": spec.packed("kernel"),
            "strides": spec.packed("stride"),
            "padding": padding,
        }


class AveragePooling(Pooling):
    """Unlike the maximum, the average has no default for `pool_size`."""

    pool_size: Annotated[Ints, Integers(style.KERNEL, 1, lengths=style.one_each)]


class GlobalPooling(Layer):
    summary = "The {} of each whole plane."
    averaged_integers = INTEGERS
    average_rules = ()
    build_rules = (dtype_missing_on_cpu, empty_batch_refused)

    data_format: DataFormat = None
    keepdims: Annotated[bool, Flag("Keep the pooled axes, with size 1.")] = False

    def windows(self, x: Input) -> Sequence[Windows]:
        return [Adaptive(1)] * self.rank

    def cpu_dtypes(self, x: Input) -> tuple[str, ...]:
        return self.dtypes + self.uncomputed_dtypes

    def takes_empty_batch(self, x: Input) -> bool:
        return self.reduction is Reduction.AVG

    def keeps_non_finite(self, x: Input) -> bool:
        return True

    @classmethod
    def maximum_quirks(cls, rank: int) -> str:
        return " Tied cells share its gradient."

    def ties(self, x: Input) -> Ties:
        return Ties.SHARED

    def output_dtype(self, x: Input) -> str:
        if x.dtype not in INTEGERS:
            return x.dtype
        return "float64" if x.dtype in ("int64", "uint64") else "float32"

    def keeps_pooled_axes(self) -> bool:
        return self.keepdims

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        return super().spell(spec) | {"keepdims": True}


class AdaptivePooling(Layer):
    summary = "The {} of each of a given number of windows, spread over the input. It is new in Keras 3.13."
    rules = (gradient_uninitialised, *Layer.rules)
    example_params: ClassVar[Json] = {"output_size": 3}

    output_size: Annotated[Ints, Integers("The output's size.", 1, lengths=style.one_each)]
    data_format: DataFormat = None

    def windows(self, x: Input) -> Sequence[Windows]:
        return list(map(Adaptive, per_axis(self.output_size, self.rank)))

    def ties(self, x: Input) -> Ties:
        return Ties.FIRST if self.rank == 1 else Ties.ANY

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        return super().spell(spec) | {"output_size": spec.packed("out")}


RANKS = (1, 2, 3)
OPERATORS: list[type[Layer]] = [
    *(Pooling.maximum("MaxPooling", rank, short_name="MaxPool") for rank in RANKS),
    *(AveragePooling.average("AveragePooling", rank, short_name="AvgPool") for rank in RANKS),
    *(GlobalPooling.maximum("GlobalMaxPooling", rank, short_name="GlobalMaxPool") for rank in RANKS),
    *(GlobalPooling.average("GlobalAveragePooling", rank, short_name="GlobalAvgPool") for rank in RANKS),
    *(AdaptivePooling.maximum("AdaptiveMaxPooling", rank) for rank in RANKS),
    *(AdaptivePooling.average("AdaptiveAveragePooling", rank) for rank in RANKS),
]
