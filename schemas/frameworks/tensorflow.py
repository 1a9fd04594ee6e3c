"""The pooling functions of tf.nn, which pool one to three axes and put channels last by default."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from poolserve.kernels.dtypes import FLOATS, NUMBERS
from poolserve.kernels.plan import Divisor, Reduction
from poolserve.schemas.frameworks.precision import narrow_sum
from poolserve.schemas.operator.common_rules import dtype_missing_on_cpu, output_not_empty, wrong_dtype
from poolserve.schemas.operator.declaration import Example, Framework, PlanOptions, Ties, WindowSpec
from poolserve.schemas.operator.geometry import Rounding, Sliding, Windows, skips_last_cells
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Choice, Integers, Ints, Json, items, like, per_axis
from poolserve.schemas.operator.rules import Cause, Fault, Level, gap, listed, rule, show

TENSORFLOW = Framework(
    name="TensorFlow",
    prefix="tf",
    source="https://www.tensorflow.org/api_docs/python/tf/nn/{last}",
    build="TensorFlow 2.22",
    imported_as=(("tensorflow", "tf"),),
)
FORMATS = ("NWC", "NCW", "NHWC", "NCHW", "NDHWC", "NCDHW")
DEPTHWISE = range(3, 4)  # the pooled axes of depthwise pooling: only the channels of NHWC
PADDING = "VALID adds no padding; SAME adds enough for ceil(size / stride) windows."
PER_AXIS = "one number, one for each pooled axis, or one for each of the input's axes. None means 1."
MAX_DTYPES = tuple(name for name in NUMBERS if name not in ("uint32", "uint64"))
MAX_3D_DTYPES = ("float16", "float32", "bfloat16")
MAXIMUM_QUIRKS = "TensorFlow's CPU build may drop NaN from a maximum, and in 3-D gives its gradient to every tied cell."
PAIR = Integers("", 0, lengths=lambda _: (2,), scalar=False)

DataFormat = Annotated[str | None, Choice("The axes' order; None is channels last.", FORMATS, nullable=True)]


@dataclass(frozen=True)
class ChoiceOrPairs(Choice):
    """A word, or explicit pads."""

    def nouns(self) -> list[str]:
        return ["a string", "a list of [before, after] integer pairs"]

    def has_type(self, value: Any) -> bool:
        if type(value) is tuple:
            return all(PAIR.has_type(pair) and len(pair) == 2 for pair in value)
        return super().has_type(value)

    def schemas(self, rank: int) -> list[Json]:
        (pair,) = PAIR.schemas(rank)
        return [*super().schemas(rank), {"type": "array", "items": pair, "minItems": 3, "maxItems": 4}]


def _format(rank: int, channels_first: bool) -> str:
    """Return the `data_format` with this many pooled axes, such as NHWC for two."""
    pooled = "DHW"[-rank:]
    return f"NC{pooled}" if channels_first else f"N{pooled}C"


@rule("`data_format` has a letter for each of the input's axes.", "data_format")
def format_matches_input(op: "Pool", x: Input) -> Fault | None:
    if op.data_format is None or len(x.shape) == len(op.data_format):
        return None
    wanted = _format(len(x.shape) - 2, op.channels_first)
    return Fault("data_format", f"data_format is '{op.data_format}', but rank {len(x.shape)} needs '{wanted}'", wanted)


@rule("A list's length is 1, the number of pooled axes or the input's rank.", "ksize", "strides", per_param=True)
def length_matches_input(op: "Pool", x: Input, name: str) -> Fault | None:
    lengths = sorted({1, len(x.shape) - 2, len(x.shape)})
    length = len(items(getattr(op, name)))
    if length in lengths:
        return None
    return Fault(name, f"{name} has length {length}, but rank {len(x.shape)} needs {listed(lengths)}", spoils=True)


@rule(
    "Entries for the batch and the channels are 1, except in depthwise max pooling.", "ksize", "strides", per_param=True
)
def spatial_only(op: "Pool", x: Input, name: str) -> Fault | None:
    ndim = len(x.shape)
    values = op.per_dim(name, ndim)
    dims = op.dims(ndim)
    legal = [value if dim in dims else 1 for dim, value in enumerate(values)]
    if legal == values:
        return None
    kind = "depthwise pooling" if dims == DEPTHWISE else "pooling"
    return Fault(name, f"{name} is {values}, but {kind} needs 1 on every other axis: {legal}", legal)


@rule("A depthwise window, on NHWC only, equals its stride, divides the channels and is unpadded.", "ksize", "strides")
def depthwise_tiles_channels(op: "MaxPool", x: Input) -> Fault | None:
    if x.dims != DEPTHWISE:
        return None
    kernel = op.per_dim("ksize", 4)[-1]
    stride = op.per_dim("strides", 4)[-1]
    channels = x.shape[-1]
    if kernel == stride and channels % kernel == 0 and type(op.padding) is str:
        return None
    requirement = f"equal its stride, divide the {channels} channels and have no explicit pads"
    return Fault("ksize", f"the depthwise window is {kernel} with stride {stride}, but must {requirement}")


@rule("Explicit `padding` has a pair for each axis of an input of rank 3 or 4.", "padding")
def padding_matches_input(op: "MaxPool", x: Input) -> Fault | None:
    if isinstance(op.padding, str):
        return None
    pairs = len(op.padding)
    ndim = len(x.shape)
    if ndim >= 5:
        requirement = "takes only 'VALID' or 'SAME'"
    elif pairs != ndim:
        requirement = f"needs {ndim}"
    else:
        return None
    return Fault("padding", f"padding has {pairs} pairs, but rank {ndim} {requirement}", spoils=True)


@rule("An explicit pad is from 0 to one less than the window, so 0 for the batch and the channels.", "padding")
def padding_below_window(op: "MaxPool", x: Input) -> Fault | None:
    if isinstance(op.padding, str):
        return None
    most = [kernel - 1 for kernel in op.per_dim("ksize", len(x.shape))]
    legal = []
    for pair, limit in zip(op.padding, most, strict=True):
        legal.append([min(max(pad, 0), limit) for pad in pair])
    if tuple(map(tuple, legal)) == op.padding:
        return None
    return Fault("padding", f"padding is {show(op.padding)}, but each axis allows from 0 to {most}", legal, spoils=True)


@rule(f"With three pooled axes, a maximum's input is {listed(MAX_3D_DTYPES)}.", cause=Cause.DTYPE)
def dtype_at_rank_five(op: "Node", x: Input) -> Fault | None:
    if op.reduction is not Reduction.MAX or len(x.shape) < 5 or x.dtype in MAX_3D_DTYPES:
        return None
    if x.dtype not in op.dtypes:
        return None  # `input_dtype` reports that
    return wrong_dtype(x, f"but at rank 5 {op.name} takes {listed(MAX_3D_DTYPES)}", MAX_3D_DTYPES)


@gap("The CPU build pools only channels last.", "data_format")
def channels_first_needs_gpu(op: "Pool", x: Input) -> Fault | None:
    if not op.channels_first:
        return None
    message = f"TensorFlow 2.22 refuses {op.data_format} on the CPU, unless oneDNN is on; transpose to channels last"
    return Fault("data_format", message)


@rule("TensorFlow Lite has no explicit padding.", "padding", level=Level.NOTE)
def explicit_padding_not_in_lite(op: "MaxPool", x: Input) -> Fault | None:
    message = op.export_obstacle(x)
    return Fault("padding", message) if message else None


@gap("With three pooled axes, the CPU build shifts SAME windows whose stride skips the last cells.", "padding")
def same_shifted_in_3d(op: Operator, x: Input) -> Fault | None:
    if len(x.axes) < 3 or str(op.parameter("padding")).upper() != "SAME":
        return None
    if not any(map(skips_last_cells, x.axes)):
        return None
    message = "can give another result: it makes the padding negative when the stride skips the last cells"
    return Fault("padding", f"{op.framework.build} {message}")


def cpu_dtypes_at_rank(rank: int, reduction: Reduction) -> tuple[str, ...]:
    """Return the dtypes in which the CPU build pools this many axes."""
    if rank == 3:
        return "float32", "bfloat16"
    return MAX_DTYPES if reduction is Reduction.MAX else FLOATS


class Node(Operator):
    """A function of tf.nn. Subclasses declare `data_format`."""

    framework = TENSORFLOW
    is_function = True
    ranks = (3, 4, 5)
    dtypes: ClassVar[tuple[str, ...]] = FLOATS
    build_rules = (dtype_missing_on_cpu,)

    @property
    def channels_first(self) -> bool:
        return str(self.parameter("data_format")).startswith("NC")

    def dims(self, ndim: int) -> range:
        return range(2, ndim) if self.channels_first else range(1, ndim - 1)

    def cpu_dtypes(self, x: Input) -> tuple[str, ...]:
        return cpu_dtypes_at_rank(len(x.shape) - 2, self.reduction)

    def keeps_non_finite(self, x: Input) -> bool:
        return self.reduction is Reduction.AVG and len(x.axes) < 3

    def ties(self, x: Input) -> Ties:
        return Ties.EACH if len(x.axes) == 3 else Ties.FIRST


_KSIZE_RULES = (format_matches_input, length_matches_input, spatial_only, channels_first_needs_gpu, same_shifted_in_3d)


class Pool(Node):
    """A function that takes `ksize`."""

    example = Example({"ksize": 2, "strides": 2, "padding": "VALID"}, (1, 4, 4, 1))
    roundings = (Rounding.SAME_UPPER, Rounding.FLOOR)
    has_channels_last = True

    ksize: Annotated[Ints | None, Integers(f"The window: {PER_AXIS}", 1, lengths=lambda _: range(1, 6), nullable=True)]
    strides: Annotated[Ints | None, Integers(f"The step: {PER_AXIS}", 1, lengths=lambda _: range(1, 6), nullable=True)]
    padding: Annotated[str | tuple[tuple[int, int], ...], Choice(PADDING, ("VALID", "SAME"))]
    data_format: DataFormat = None

    def per_dim(self, name: str, ndim: int) -> list[int]:
        """Return `ksize` or `strides` with an entry for each of the input's axes: for NHWC, 2 is [1, 2, 2, 1]."""
        values = items(getattr(self, name) or 1)
        if len(values) == ndim:
            return list(values)
        spatial = per_axis(values, ndim - 2)
        return [1, 1, *spatial] if self.channels_first else [1, *spatial, 1]

    def windows(self, x: Input) -> Sequence[Windows]:
        ndim = len(x.shape)
        kernels = self.per_dim("ksize", ndim)
        strides = self.per_dim("strides", ndim)
        pads = [(0, 0)] * ndim if isinstance(self.padding, str) else self.padding
        rounding = Rounding.SAME_UPPER if self.padding == "SAME" else Rounding.FLOOR
        return [Sliding(kernels[dim], strides[dim], 1, *pads[dim], rounding) for dim in x.dims]

    def smaller_kernel(self, kernels: list[int]) -> tuple[str, object]:
        return "ksize", like(self.ksize, kernels)

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        rank = len(spec.windows)
        # With three pooled axes, TensorFlow's gradient fails unless the format is named.
        names_format = rank >= 3 or not spec.channels_last
        return {
            "ksize": spec.packed("kernel"),
            "strides": spec.packed("stride"),
            "padding": _spell_padding(spec),
            "data_format": _format(rank, not spec.channels_last) if names_format else None,
        }


def _spell_padding(spec: WindowSpec) -> str | list[list[int]]:
    if spec.rounding is Rounding.SAME_UPPER:
        return "SAME"
    befores = spec.per_axis("before")
    afters = spec.per_axis("after")
    if not any(befores + afters):
        return "VALID"
    pairs = [[before, after] for before, after in zip(befores, afters, strict=True)]
    if spec.channels_last:
        return [[0, 0], *pairs, [0, 0]]
    return [[0, 0], [0, 0], *pairs]


class AvgPool(Pool):
    summary = "The average of each window's real cells; padding never counts."
    reductions = (Reduction.AVG,)
    rules = (*_KSIZE_RULES, output_not_empty, narrow_sum)

    def options(self, x: Input) -> PlanOptions:
        return {"divisor": Divisor.REAL}


class MaxPool(Pool):
    summary = f"The maximum of each window. {MAXIMUM_QUIRKS}"
    reductions = (Reduction.MAX,)
    dtypes = MAX_DTYPES
    rules = (
        dtype_at_rank_five,
        *_KSIZE_RULES,
        depthwise_tiles_channels,
        padding_matches_input,
        padding_below_window,
        output_not_empty,
        explicit_padding_not_in_lite,
    )

    padding: Annotated[
        str | tuple[tuple[int, int], ...],
        ChoiceOrPairs(f"{PADDING} A list gives [before, after] for each of the input's axes.", ("VALID", "SAME")),
    ]

    def export_obstacle(self, x: Input) -> str | None:
        if isinstance(self.padding, str):
            return None
        return "TensorFlow Lite cannot convert explicit padding; for it, repeat the edge cells and use 'VALID'"

    def dims(self, ndim: int) -> range:
        is_depthwise = ndim == 4 and not self.channels_first and self.per_dim("ksize", ndim)[-1] > 1
        return DEPTHWISE if is_depthwise else super().dims(ndim)


@rule("A dilation over 1 needs strides of 1 and 'VALID', and a stride is at most the window.", "strides")
def general_pool_is_supported(op: "GeneralPool", x: Input) -> Fault | None:
    is_same = op.padding == "SAME"
    windows = op.windows(x)
    is_dilated = any(window.dilation > 1 for window in windows)
    is_strided = any(window.stride > 1 for window in windows)
    if is_dilated and (is_same or is_strided):
        return Fault("dilations", f"dilations is {show(op.dilations)}, which needs strides of 1 and padding 'VALID'")
    if any(window.stride > window.kernel for window in windows):
        return Fault("strides", f"strides is {show(op.strides)}, but may not exceed window_shape")
    return None


@rule("Each list has one entry for each pooled axis.", "window_shape", "strides", "dilations", per_param=True)
def one_for_each_axis(op: "GeneralPool", x: Input, name: str) -> Fault | None:
    value = getattr(op, name)
    if value is None or len(value) == len(x.shape) - 2:
        return None
    return Fault(name, f"{name} has length {len(value)}, but rank {len(x.shape)} needs {len(x.shape) - 2}", spoils=True)


@rule(f"An average's input is {listed(FLOATS)}.", "pooling_type", cause=Cause.DTYPE)
def average_of_floats(op: "GeneralPool", x: Input) -> Fault | None:
    if op.reduction is Reduction.MAX or x.dtype in FLOATS:
        return None
    if x.dtype not in op.dtypes:
        return None  # `input_dtype` reports that
    return wrong_dtype(x, f"but with 'AVG' {op.name} takes {listed(FLOATS)}", FLOATS)


def _axis_list(about: str, nullable: bool = True) -> Integers:
    return Integers(about, 1, lengths=lambda _: (1, 2, 3), scalar=False, nullable=nullable)


class GeneralPool(Node):
    summary = f"The maximum or average of each window's real cells. {MAXIMUM_QUIRKS}"
    example = Example({"window_shape": [2, 2], "pooling_type": "MAX"}, (1, 4, 4, 1))
    reductions = (Reduction.MAX, Reduction.AVG)
    roundings = ()  # ports are written with the plainer two
    dtypes = MAX_DTYPES
    rules = (
        average_of_floats,
        dtype_at_rank_five,
        format_matches_input,
        one_for_each_axis,
        general_pool_is_supported,
        channels_first_needs_gpu,
        output_not_empty,
        narrow_sum,
    )

    window_shape: Annotated[tuple[int, ...], _axis_list("The window's size on each pooled axis.", nullable=False)]
    pooling_type: Annotated[str, Choice("What is taken of each window.", ("MAX", "AVG"))]
    strides: Annotated[tuple[int, ...] | None, _axis_list("The step between windows; 1 if left out.")] = None
    padding: Annotated[str, Choice(PADDING, ("VALID", "SAME"))] = "VALID"
    data_format: DataFormat = None
    dilations: Annotated[tuple[int, ...] | None, _axis_list("The step between a window's taps; 1 if left out.")] = None

    @property
    def reduction(self) -> Reduction:
        return Reduction(self.pooling_type.lower())

    def windows(self, x: Input) -> Sequence[Sliding]:
        ones = (1,) * len(x.sizes)
        strides = self.strides or ones
        dilations = self.dilations or ones
        rounding = Rounding.SAME_UPPER if self.padding == "SAME" else Rounding.FLOOR
        return [
            Sliding(kernel, stride, dilation, rounding=rounding)
            for kernel, stride, dilation in zip(self.window_shape, strides, dilations, strict=True)
        ]

    def options(self, x: Input) -> PlanOptions:
        return {"divisor": Divisor.REAL}

    def smaller_kernel(self, kernels: list[int]) -> tuple[str, object]:
        return "window_shape", kernels


def _at_rank(model: type[Pool], name: str, rank: int) -> type[Pool]:
    """Return the function that takes only inputs with this many pooled axes."""
    example = Example(Pool.example.params, (1, *[4] * rank, 1))
    return model.named(f"tf.nn.{name}{rank}d", ranks=(rank + 2,), example=example, in_menu=False)


OPERATORS: list[type[Node]] = [
    MaxPool.named("tf.nn.max_pool"),
    AvgPool.named("tf.nn.avg_pool"),
    GeneralPool.named("tf.nn.pool", in_menu=False),
    *(_at_rank(MaxPool, "max_pool", rank) for rank in (1, 2, 3)),
    *(_at_rank(AvgPool, "avg_pool", rank) for rank in (1, 2, 3)),
]
