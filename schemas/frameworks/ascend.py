"""Pooling from Ascend's CANN operator list, which follows Caffe. Nothing here was run on Ascend hardware."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from poolserve.kernels.plan import MAX_PARAMETER, Reduction
from poolserve.schemas.operator.common_rules import empty_window_value, output_not_empty
from poolserve.schemas.operator.declaration import Example, Framework, PlanOptions, WindowSpec
from poolserve.schemas.operator.geometry import Adaptive, Rounding, Sliding, WindowLimit, Windows, empty_window
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Integers, Json, Switch
from poolserve.schemas.operator.rules import Fault, Level, Unusable, listed, rule

ASCEND = Framework(
    name="Ascend",
    prefix="ascend",
    source="https://www.hiascend.com/document/detail/zh/canncommercial/latest/API/aolapi/operatorlist_00136.html",
    build="CANN",
    keywords_only=True,
)
MAX_KERNEL = 255
MAX_STRIDE = 63
BUFFER = 32768
LOWEST_FLOAT16 = -65504.0
CONDITION = "for an average (pool=1) that is not global and whose padded width exceeds the kernel's width"
FORMULA = "kernel_h*kernel_w*32 + width*(31*stride_h + kernel_w)"

Side = Literal["H", "W"]
SIDES: tuple[Side, ...] = ("H", "W")


class Trio(NamedTuple):
    """The three parameters that can give one quantity: on both axes, on the height alone and on the width alone."""

    both: str
    height: str
    width: str

    def own(self, side: Side) -> str:
        """Return the parameter that is for this axis alone."""
        return self.height if side == "H" else self.width

    def spell(self, height: int, width: int) -> Json:
        """Return the fewest parameters that give these values."""
        if height == width:
            return {self.both: height}
        return {self.height: height, self.width: width}


KERNELS = Trio("kernel_size", "kernel_h", "kernel_w")
STRIDES = Trio("stride", "stride_h", "stride_w")
PADS = Trio("pad", "pad_h", "pad_w")


def _trio_of(stride_or_pad: str) -> Trio:
    return STRIDES if stride_or_pad in STRIDES else PADS


@rule("Without `global_pooling`, give either `kernel_size` or both `kernel_h` and `kernel_w`.", *KERNELS)
def one_kernel_spelling(op: "Pooling", x: Input) -> Fault | None:
    names = [name for name in KERNELS if op.has(name)]
    if op.global_pooling or names in (["kernel_size"], ["kernel_h", "kernel_w"]):
        return None
    if names == ["kernel_h"]:
        blamed = "kernel_w"
    elif names == ["kernel_w"]:
        blamed = "kernel_h"
    else:
        blamed = "kernel_size"
    got = listed(names, "and") if names else "no kernel"
    message = f"got {got}, but without global_pooling give either kernel_size or both kernel_h and kernel_w"
    return Fault(blamed, message)


@rule(
    "With `global_pooling` there is no kernel, no padding and a stride of 1.", *KERNELS, *STRIDES, *PADS, per_param=True
)
def global_takes_no_window(op: "Pooling", x: Input, name: str) -> Fault | None:
    if not op.global_pooling:
        return None
    value = getattr(op, name)
    if value is None:
        return None
    if name in KERNELS:
        return Fault(name, f"{name} is {value}, but must be left out with global_pooling")
    legal = 1 if name in STRIDES else 0
    if value == legal or not op.sides_ruled_by(name):
        return None
    return Fault(name, f"{name} is {value}, but must be {legal} with global_pooling", legal)


@rule("A stride is at most twice the kernel on its axis.", *STRIDES, per_param=True)
def stride_within_twice_kernel(op: "Pooling", x: Input, name: str) -> Fault | None:
    kernel_name, kernel = op.tightest_kernel(name)
    stride = getattr(op, name)
    most = 2 * kernel
    if stride <= most:
        return None
    return Fault(name, f"{name} is {stride}, but {kernel_name} {kernel} allows at most {most}", min(most, MAX_STRIDE))


@rule("A pad is less than the kernel on its axis.", *PADS, per_param=True)
def pad_below_kernel(op: "Pooling", x: Input, name: str) -> Fault | None:
    kernel_name, kernel = op.tightest_kernel(name)
    pad = getattr(op, name)
    most = kernel - 1
    if pad <= most:
        return None
    return Fault(name, f"{name} is {pad}, but {kernel_name} {kernel} allows at most {most}", most)


@rule(
    f"A kernel is 1 to {MAX_KERNEL} {CONDITION}. Without a shape, an average is held to it.", *KERNELS, per_param=True
)
def kernel_within_255(op: "Pooling", x: Input, name: str) -> Fault | None:
    kernel = getattr(op, name)
    if kernel is None or kernel <= MAX_KERNEL or op.exemption(x):
        return None
    return Fault(name, f"{name} is {kernel}, but must be at most {MAX_KERNEL} {CONDITION}", MAX_KERNEL)


@rule(
    f"Any other kernel is 1 to {MAX_KERNEL} too, unless `strict` is false.", *KERNELS, per_param=True, level=Level.LIMIT
)
def kernel_over_255(op: "Pooling", x: Input, name: str) -> Fault | None:
    kernel = getattr(op, name)
    if kernel is None or kernel <= MAX_KERNEL:
        return None
    exemption = op.exemption(x)
    if not exemption:
        return None  # `kernel_within_255` reports that
    message = f"{name} is {kernel}, but Ascend allows at most {MAX_KERNEL}. Its document says so only {CONDITION}"
    return Fault(name, f"{message}; here {exemption}, so the call passes if strict is false", MAX_KERNEL)


def _buffer_fault(op: "Pooling", x: Input, padded: bool) -> Fault | None:
    """Return a fault if `FORMULA` exceeds the buffer. The document does not say if its width includes the padding."""
    if op.exemption(x):
        return None
    padding = 2 * op.value(PADS, "W") if padded else 0
    width = x.shape[3] + padding
    kernel_h = op.value(KERNELS, "H")
    kernel_w = op.value(KERNELS, "W")
    stride_h = op.value(STRIDES, "H")
    for_kernel = kernel_h * kernel_w * 32
    per_column = 31 * stride_h + kernel_w
    need = for_kernel + width * per_column
    if need <= BUFFER:
        return None

    numbers = f"{kernel_h}*{kernel_w}*32 + {width}*(31*{stride_h} + {kernel_w}) = {need}"
    message = f"{FORMULA} is {numbers}, but must be at most {BUFFER}"
    if padded:
        message = f"with the padded width, {message}"
    widest = (BUFFER - for_kernel) // per_column - padding
    if widest < 1:
        return Fault("input", f"{message}; no width fits this kernel")
    return Fault("input", f"{message}; these parameters allow a width of at most {widest}", [*x.shape[:3], widest])


@rule(f"`{FORMULA}` is at most {BUFFER}, with the unpadded width, {CONDITION}.", *KERNELS, "stride", "stride_h")
def buffer_fits(op: "Pooling", x: Input) -> Fault | None:
    return _buffer_fault(op, x, padded=False)


@rule("The formula holds with the padded width too, unless `strict` is false.", "pad", "pad_w", level=Level.LIMIT)
def padded_buffer_fits(op: "Pooling", x: Input) -> Fault | None:
    if _buffer_fault(op, x, padded=False):
        return None  # `buffer_fits` reports that
    return _buffer_fault(op, x, padded=True)


@rule(
    "`_h` and `_w` values win on their own axis; Caffe refuses a mix.",
    "stride",
    "pad",
    per_param=True,
    level=Level.NOTE,
)
def mixed_spellings(op: "Pooling", x: Input, name: str) -> Fault | None:
    trio = _trio_of(name)
    one_sided = [own for own in (trio.height, trio.width) if op.has(own)]
    if not one_sided:
        return None
    if len(one_sided) == 2 and name not in op.model_fields_set:
        return None
    height = op.value(trio, "H")
    width = op.value(trio, "W")
    message = f"{listed(one_sided, 'and')} and {name} give {height} on H and {width} on W, as _h and _w values win"
    return Fault(name, f"{message}; Caffe takes only {name} alone or {trio.height} with {trio.width}")


def _optional(about: str, low: int, high: int = MAX_PARAMETER) -> Integers:
    return Integers(about, low, high, nullable=True)


def _kernel(about: str) -> Integers:
    return Integers(about, 1, limit=MAX_KERNEL, nullable=True)


class Pooling(Operator):
    framework = ASCEND
    summary = "The maximum or average of each window of a float16 NCHW tensor, within the accelerator's limits."
    example = Example({"kernel_size": 2, "stride": 2}, (1, 1, 4, 4), "float16")
    reductions = (Reduction.MAX, Reduction.AVG)
    rank = 2
    ranks = (4,)
    dtypes = ("float16",)
    roundings = (None, Rounding.FLOOR, Rounding.CEIL, Rounding.CEIL_KEEP)
    largest_window = WindowLimit(MAX_KERNEL, MAX_STRIDE)
    rules = (
        one_kernel_spelling,
        global_takes_no_window,
        stride_within_twice_kernel,
        pad_below_kernel,
        kernel_within_255,
        buffer_fits,
        output_not_empty,
        kernel_over_255,
        padded_buffer_fits,
        mixed_spellings,
        empty_window_value,
    )

    pool: Annotated[int, Switch("0 takes the maximum and 1 the average.", names=("MAX", "AVE"))] = 0
    kernel_size: Annotated[int | None, _kernel("The window's height and width.")] = None
    kernel_h: Annotated[int | None, _kernel("The window's height.")] = None
    kernel_w: Annotated[int | None, _kernel("The window's width.")] = None
    stride: Annotated[int, Integers("The step between windows on both axes.", 1, MAX_STRIDE)] = 1
    stride_h: Annotated[int | None, _optional("The step down. It wins over `stride`.", 1, MAX_STRIDE)] = None
    stride_w: Annotated[int | None, _optional("The step across. It wins over `stride`.", 1, MAX_STRIDE)] = None
    pad: Annotated[int, Integers("Cells added at both ends of both axes.", 0)] = 0
    pad_h: Annotated[int | None, _optional("Rows added above and below. It wins over `pad`.", 0)] = None
    pad_w: Annotated[int | None, _optional("Columns added left and right. It wins over `pad`.", 0)] = None
    global_pooling: Annotated[bool | int, Switch("Pool each whole plane.", boolean=True)] = False
    round_mode: Annotated[int, Switch("0 rounds the output's size up and 1 down.", names=("CEIL", "FLOOR"))] = 0

    @property
    def reduction(self) -> Reduction:
        return Reduction.AVG if self.pool else Reduction.MAX

    def has(self, name: str) -> bool:
        """Return whether an optional parameter was given, even if it has been discarded as broken."""
        return self.if_usable(name, otherwise="broken") is not None

    def ruling(self, trio: Trio, side: Side) -> str:
        """Return the parameter that is in effect on an axis: the axis's own if that is given, or the one for both."""
        own = trio.own(side)
        return own if self.has(own) else trio.both

    def value(self, trio: Trio, side: Side) -> int:
        """Return the kernel, stride or pad on an axis."""
        value: int | None = getattr(self, self.ruling(trio, side))
        if value is None:
            raise Unusable(trio.own(side))  # `one_kernel_spelling` reports that
        return value

    def sides_ruled_by(self, stride_or_pad: str) -> list[Side]:
        """Return the axes on which a parameter is in effect. With `stride_h` given, `stride` rules only W."""
        trio = _trio_of(stride_or_pad)
        return [side for side in SIDES if self.ruling(trio, side) == stride_or_pad]

    def tightest_kernel(self, stride_or_pad: str) -> tuple[str, int]:
        """Return the name and size of the smallest usable kernel on the axes that a parameter rules."""
        kernels: dict[str, int] = {}
        for side in self.sides_ruled_by(stride_or_pad):
            name = self.ruling(KERNELS, side)
            if kernel := self.if_usable(name):
                kernels[name] = kernel
        if not kernels:
            raise Unusable(stride_or_pad)  # there is nothing to compare it with
        return min(kernels.items(), key=lambda item: item[1])

    def exemption(self, x: Input) -> str | None:
        """Return why the document's `CONDITION` for the limits on kernel and buffer does not hold, if it does not."""
        if self.reduction is Reduction.MAX:
            return "the pooling is MAX"
        if self.global_pooling:
            return "the pooling is global"
        if not x.has_shape:
            return None
        width = x.shape[3] + 2 * self.value(PADS, "W")
        kernel = self.value(KERNELS, "W")
        if width <= kernel:
            return f"the padded width {width} does not exceed the kernel's width {kernel}"
        return None

    def windows(self, x: Input) -> Sequence[Windows]:
        if self.global_pooling:
            return [Adaptive(1), Adaptive(1)]
        pads = [self.value(PADS, side) for side in SIDES]
        if self.round_mode:
            rounding = Rounding.FLOOR
        elif any(pads):  # as in Caffe, a last window past the input is dropped only if there is padding
            rounding = Rounding.CEIL
        else:
            rounding = Rounding.CEIL_KEEP
        return [
            Sliding(self.value(KERNELS, side), self.value(STRIDES, side), 1, pad, pad, rounding)
            for side, pad in zip(SIDES, pads, strict=True)
        ]

    def options(self, x: Input) -> PlanOptions:
        if self.reduction is Reduction.MAX and any(empty_window(axis) is not None for axis in x.axes):
            return {"empty_maximum": LOWEST_FLOAT16}
        return {}

    def empty_value(self, x: Input) -> float | None:
        return LOWEST_FLOAT16 if self.reduction is Reduction.MAX else 0

    def smaller_kernel(self, kernels: list[int]) -> tuple[str, object]:
        height, width = kernels
        side: Side = "H" if height < self.value(KERNELS, "H") else "W"
        name = self.ruling(KERNELS, side)
        if name == KERNELS.both:
            return name, min(height, width)
        return name, height if side == "H" else width

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        params: Json = {"pool": int(spec.reduction is Reduction.AVG)}
        if spec.rounding is None:
            return params | {"global_pooling": True}
        params |= KERNELS.spell(*spec.per_axis("kernel"))
        params |= STRIDES.spell(*spec.per_axis("stride"))
        params |= PADS.spell(*spec.per_axis("before"))
        params["round_mode"] = int(spec.rounding is Rounding.FLOOR)
        return params


OPERATORS = [Pooling.named("ascend.Pooling")]
