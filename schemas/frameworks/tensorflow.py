"""tf.nn.max_pool and tf.nn.avg_pool, which pool one to three axes and put channels last by default."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from poolserve.kernels.dtypes import NUMBERS
from poolserve.kernels.plan import Divisor, Reduction
from poolserve.schemas.operator.common_rules import output_not_empty
from poolserve.schemas.operator.declaration import Example, Framework, Rules, WindowSpec
from poolserve.schemas.operator.geometry import Rounding, Sliding, Windows
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Choice, Integers, Ints, Json, items, like
from poolserve.schemas.operator.rules import Fault, listed, rule, show

TENSORFLOW = Framework("TensorFlow", "tf", "https://www.tensorflow.org/api_docs/python/tf/nn/{last}")
FORMATS = ("NWC", "NCW", "NHWC", "NCHW", "NDHWC", "NCDHW")
PADDING = "VALID adds no padding; SAME adds enough for ceil(size / stride) windows."
PER_AXIS = "one number, one for each pooled axis, or one for each of the input's axes. None means 1."
PAIR = Integers("", 0, lengths=lambda _: (2,), scalar=False)


@dataclass(frozen=True)
class ChoiceOrPairs(Choice):
    def nouns(self) -> list[str]:
        return ["a string", "a list of [before, after] integer pairs"]

    def has_type(self, value: Any) -> bool:
        if type(value) is tuple:
            return all(PAIR.has_type(pair) and len(pair) == 2 for pair in value)
        return super().has_type(value)

    def schemas(self, rank: int) -> list[Json]:
        return [*super().schemas(rank), {"type": "array", "items": PAIR.schemas(rank)[0], "minItems": 3, "maxItems": 4}]


def _format(rank: int, channels_first: bool) -> str:
    return FORMATS[2 * (rank - 1) + channels_first]


@rule("`data_format` has a letter for each of the input's axes.", "data_format")
def format_matches_input(op: "Pool", x: Input) -> Fault | None:
    if op.data_format is None or len(x.shape) == len(op.data_format):
        return None
    wanted = _format(len(x.shape) - 2, op.channels_first)
    return Fault("data_format", f"data_format is '{op.data_format}', but rank {len(x.shape)} needs '{wanted}'", wanted)


@rule("A list's length is 1, the number of pooled axes or the input's rank.", "ksize", "strides", each=True)
def length_matches_input(op: "Pool", x: Input, name: str) -> Fault | None:
    lengths, length = sorted({1, len(x.shape) - 2, len(x.shape)}), len(items(getattr(op, name)))
    if length in lengths:
        return None
    return Fault(name, f"{name} has length {length}, but rank {len(x.shape)} needs {listed(lengths)}", spoils=True)


@rule("Entries for the batch and the channels are 1, except in depthwise max pooling.", "ksize", "strides", each=True)
def spatial_only(op: "Pool", x: Input, name: str) -> Fault | None:
    ndim = len(x.shape)
    values, dims = op.per_dim(name, ndim), op.dims(ndim)
    legal = [value if dim in dims else 1 for dim, value in enumerate(values)]
    if legal == values:
        return None
    kind = "depthwise pooling" if dims.start == 3 else "pooling"
    return Fault(name, f"{name} is {values}, but {kind} needs 1 on every other axis: {legal}", legal)


@rule("A depthwise window, on NHWC only, equals its stride, divides the channels and is unpadded.", "ksize", "strides")
def depthwise_tiles_channels(op: "MaxPool", x: Input) -> Fault | None:
    if x.dims.start != 3:
        return None
    kernel, stride, channels = op.per_dim("ksize", 4)[3], op.per_dim("strides", 4)[3], x.shape[3]
    if kernel == stride and channels % kernel == 0 and type(op.padding) is str:
        return None
    found = f"the depthwise window is {kernel} with stride {stride}"
    return Fault(
        "ksize", f"{found}, but must equal its stride, divide the {channels} channels and have no explicit pads"
    )


@rule("Explicit `padding` has a pair for each axis of an input of rank 3 or 4.", "padding")
def padding_matches_input(op: "MaxPool", x: Input) -> Fault | None:
    if type(op.padding) is str or len(op.padding) == len(x.shape) < 5:
        return None
    wanted = f"needs {len(x.shape)}" if len(x.shape) < 5 else "takes only 'VALID' or 'SAME'"
    return Fault("padding", f"padding has {len(op.padding)} pairs, but rank {len(x.shape)} {wanted}", spoils=True)


@rule("An explicit pad is from 0 to one less than the window, so 0 for the batch and the channels.", "padding")
def padding_below_window(op: "MaxPool", x: Input) -> Fault | None:
    if isinstance(op.padding, str):
        return None
    most = [kernel - 1 for kernel in op.per_dim("ksize", len(x.shape))]
    legal = [[min(max(pad, 0), limit) for pad in pair] for pair, limit in zip(op.padding, most, strict=True)]
    if tuple(map(tuple, legal)) == op.padding:
        return None
    return Fault("padding", f"padding is {show(op.padding)}, but each axis allows from 0 to {most}", legal, spoils=True)


class Pool(Operator):
    framework = TENSORFLOW
    example = Example({"ksize": 2, "strides": 2, "padding": "VALID"}, (1, 4, 4, 1))
    ranks = (3, 4, 5)
    roundings = (Rounding.SAME_UPPER, Rounding.FLOOR)
    has_channels_last = True
    rules: ClassVar[Rules] = (format_matches_input, length_matches_input, spatial_only, output_not_empty)

    ksize: Annotated[Ints | None, Integers(f"The window: {PER_AXIS}", 1, lengths=lambda _: range(1, 6), nullable=True)]
    strides: Annotated[Ints | None, Integers(f"The step: {PER_AXIS}", 1, lengths=lambda _: range(1, 6), nullable=True)]
    padding: Annotated[str | tuple[tuple[int, int], ...], Choice(PADDING, ("VALID", "SAME"))]
    data_format: Annotated[str | None, Choice("The axes' order; None is channels last.", FORMATS, nullable=True)] = None

    @property
    def channels_first(self) -> bool:
        return self.data_format is not None and self.data_format.startswith("NC")

    def dims(self, ndim: int) -> range:
        return range(2, ndim) if self.channels_first else range(1, ndim - 1)

    def per_dim(self, name: str, ndim: int) -> list[int]:
        """`ksize` or `strides` with an entry for each of the input's axes."""
        values = items(getattr(self, name) or 1)
        if len(values) == ndim:
            return list(values)
        spatial = values * (ndim - 2) if len(values) == 1 else values
        return [1, 1, *spatial] if self.channels_first else [1, *spatial, 1]

    def windows(self, x: Input) -> Sequence[Windows]:
        ndim = len(x.shape)
        kernels, strides = self.per_dim("ksize", ndim), self.per_dim("strides", ndim)
        pads = [(0, 0)] * ndim if isinstance(self.padding, str) else self.padding
        rounding = Rounding.SAME_UPPER if self.padding == "SAME" else Rounding.FLOOR
        return [Sliding(kernels[dim], strides[dim], 1, *pads[dim], rounding) for dim in x.dims]

    def smaller_kernel(self, kernels: list[int]) -> tuple[str, Any]:
        return "ksize", like(self.ksize, kernels)

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        pairs = [[window.before, window.after] for window in spec.windows]
        explicit = [[0, 0], *pairs, [0, 0]] if spec.channels_last else [[0, 0], [0, 0], *pairs]
        padding = "SAME" if spec.rounding is Rounding.SAME_UPPER else explicit
        return {
            "ksize": spec.packed("kernel"),
            "strides": spec.packed("stride"),
            "padding": padding if any(map(any, pairs)) else "VALID",
            "data_format": None if spec.channels_last else _format(len(pairs), channels_first=True),
        }


class AvgPool(Pool):
    summary = "The average of each window's real cells; padding never counts."
    reductions = (Reduction.AVG,)

    def options(self, x: Input) -> Json:
        return {"divisor": Divisor.REAL}


class MaxPool(Pool):
    summary = "The maximum of each window."
    reductions = (Reduction.MAX,)
    dtypes = NUMBERS
    rules = (*Pool.rules[:-1], depthwise_tiles_channels, padding_matches_input, padding_below_window, output_not_empty)

    padding: Annotated[
        str | tuple[tuple[int, int], ...],
        ChoiceOrPairs(f"{PADDING} A list gives [before, after] for each of the input's axes.", ("VALID", "SAME")),
    ]

    def dims(self, ndim: int) -> range:
        depthwise = ndim == 4 and not self.channels_first and self.per_dim("ksize", ndim)[-1] > 1
        return range(3, 4) if depthwise else super().dims(ndim)


OPERATORS: list[type[Pool]] = [MaxPool.named("tf.nn.max_pool"), AvgPool.named("tf.nn.avg_pool")]
