"""Pooling from Ascend's CANN operator list, which follows Caffe. Nothing here was run on Ascend hardware."""

from collections.abc import Sequence
from typing import Annotated, Any

from poolserve.kernels.plan import MAX_PARAMETER, Reduction
from poolserve.schemas.operator.common_rules import empty_window_value, output_not_empty
from poolserve.schemas.operator.declaration import Example, Framework, WindowSpec
from poolserve.schemas.operator.geometry import Adaptive, Rounding, Sliding, Windows, empty_window
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Integers, Json, Switch
from poolserve.schemas.operator.rules import Fault, Level, Unusable, listed, rule

ASCEND = Framework(
    "Ascend",
    "ascend",
    "https://www.hiascend.com/document/detail/zh/canncommercial/latest/API/aolapi/operatorlist_00136.html",
    "CANN",
)
MAX_KERNEL, MAX_STRIDE, BUFFER = 255, 63, 32768
LOWEST_FLOAT16 = -65504.0
KERNELS = ("kernel_size", "kernel_h", "kernel_w")
STRIDES = ("stride", "stride_h", "stride_w")
PADS = ("pad", "pad_h", "pad_w")
H, W = 1, 2  # positions in those triples
CONDITION = "for an average (pool=1) that is not global and whose padded width exceeds the kernel's width"
FORMULA = "kernel_h*kernel_w*32 + width*(31*stride_h + kernel_w)"


@rule("Without `global_pooling`, give either `kernel_size` or both `kernel_h` and `kernel_w`.", *KERNELS)
def one_kernel_spelling(op: "Pooling", x: Input) -> Fault | None:
    given = [name for name in KERNELS if op.has(name)]
    if op.global_pooling or given in (["kernel_size"], ["kernel_h", "kernel_w"]):
        return None
    name = {"kernel_h": "kernel_w", "kernel_w": "kernel_h"}.get(" ".join(given), "kernel_size")
    found = f"got {listed(given, 'and')}" if given else "got no kernel"
    return Fault(name, f"{found}, but without global_pooling give either kernel_size or both kernel_h and kernel_w")


@rule("With `global_pooling` there is no kernel, no padding and a stride of 1.", *KERNELS, *STRIDES, *PADS, each=True)
def global_takes_no_window(op: "Pooling", x: Input, name: str) -> Fault | None:
    if not op.global_pooling:
        return None
    legal = 1 if name in STRIDES else 0 if name in PADS else None
    if getattr(op, name) in (None, legal) or (name in ("stride", "pad") and not op.governed(name)):
        return None
    wanted = "left out" if legal is None else legal
    return Fault(name, f"{name} is {getattr(op, name)}, but must be {wanted} with global_pooling", legal)


@rule("A stride is at most twice the kernel on its axis.", *STRIDES, each=True)
def stride_within_twice_kernel(op: "Pooling", x: Input, name: str) -> Fault | None:
    kernel, size = op.tightest_kernel(name)
    if (stride := getattr(op, name)) <= 2 * size:
        return None
    return Fault(name, f"{name} is {stride}, but {kernel} {size} allows at most {2 * size}", min(2 * size, MAX_STRIDE))


@rule("A pad is less than the kernel on its axis.", *PADS, each=True)
def pad_below_kernel(op: "Pooling", x: Input, name: str) -> Fault | None:
    kernel, size = op.tightest_kernel(name)
    if (pad := getattr(op, name)) < size:
        return None
    return Fault(name, f"{name} is {pad}, but {kernel} {size} allows at most {size - 1}", size - 1)


@rule(f"A kernel is 1 to {MAX_KERNEL} {CONDITION}. Without a shape, an average is held to it.", *KERNELS, each=True)
def kernel_within_255(op: "Pooling", x: Input, name: str) -> Fault | None:
    if (size := getattr(op, name) or 0) <= MAX_KERNEL or op.exemption(x):
        return None
    return Fault(name, f"{name} is {size}, but must be at most {MAX_KERNEL} {CONDITION}", MAX_KERNEL)


@rule(f"Any other kernel is 1 to {MAX_KERNEL} too, unless `strict` is false.", *KERNELS, each=True, level=Level.LIMIT)
def kernel_over_255(op: "Pooling", x: Input, name: str) -> Fault | None:
    if (size := getattr(op, name) or 0) <= MAX_KERNEL or not (exemption := op.exemption(x)):
        return None
    message = f"{name} is {size}, but Ascend allows at most {MAX_KERNEL}. Its document says so only {CONDITION}"
    return Fault(name, f"{message}; here {exemption}, so the call passes if strict is false", MAX_KERNEL)


def _buffer_fault(op: "Pooling", x: Input, padded: bool) -> Fault | None:
    if op.exemption(x):
        return None
    padding = 2 * op.value(PADS, W) if padded else 0
    width = x.shape[3] + padding
    kernel_h, kernel_w, stride_h = op.value(KERNELS, H), op.value(KERNELS, W), op.value(STRIDES, H)
    fixed, per_column = kernel_h * kernel_w * 32, 31 * stride_h + kernel_w
    if (need := fixed + width * per_column) <= BUFFER:
        return None
    widest = (BUFFER - fixed) // per_column - padding
    allowed = f"these parameters allow a width of at most {widest}" if widest > 0 else "no width fits this kernel"
    numbers = f"{kernel_h}*{kernel_w}*32 + {width}*(31*{stride_h} + {kernel_w}) = {need}"
    message = f"{'with the padded width, ' * padded}{FORMULA} is {numbers}, but must be at most {BUFFER}; {allowed}"
    return Fault("input", message, [*x.shape[:3], widest] if widest > 0 else None)


@rule(f"`{FORMULA}` is at most {BUFFER}, with the unpadded width, {CONDITION}.", *KERNELS, "stride", "stride_h")
def buffer_fits(op: "Pooling", x: Input) -> Fault | None:
    return _buffer_fault(op, x, padded=False)


@rule("The formula holds with the padded width too, unless `strict` is false.", "pad", "pad_w", level=Level.LIMIT)
def padded_buffer_fits(op: "Pooling", x: Input) -> Fault | None:
    return None if _buffer_fault(op, x, padded=False) else _buffer_fault(op, x, padded=True)


@rule("`_h` and `_w` values win on their own axis; Caffe refuses a mix.", "stride", "pad", each=True, level=Level.NOTE)
def mixed_spellings(op: "Pooling", x: Input, name: str) -> Fault | None:
    own = [side for side in (f"{name}_h", f"{name}_w") if op.has(side)]
    if not own or (len(own) == 2 and name not in op.model_fields_set):
        return None
    height, width = (op.value(STRIDES if name == "stride" else PADS, side) for side in (H, W))
    message = f"{listed(own, 'and')} and {name} give {height} on H and {width} on W, as _h and _w values win"
    return Fault(name, f"{message}; Caffe takes only {name} alone or {name}_h with {name}_w")


def _optional(about: str, low: int, high: int = MAX_PARAMETER) -> Integers:
    return Integers(about, low, high, nullable=True)


def _kernel(about: str) -> Integers:
    return Integers(about, 1, limit=MAX_KERNEL, nullable=True)


class Pooling(Operator):
    framework = ASCEND
    summary = "The maximum or average of each window of a float16 NCHW tensor, within the accelerator's limits."
    example = Example({"kernel_size": 2, "stride": 2}, (1, 1, 4, 4), "float16")
    reductions = (Reduction.MAX, Reduction.AVG)
    rank, ranks, dtypes = 2, (4,), ("float16",)
    roundings = (None, Rounding.FLOOR, Rounding.CEIL, Rounding.CEIL_KEEP)
    largest_window = Sliding(MAX_KERNEL, MAX_STRIDE)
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

    def has(self, name: str) -> bool:
        """Whether an optional parameter was given, even if it is broken."""
        return self.__dict__.get(name, "broken") is not None

    def ruling(self, names: tuple[str, ...], side: int) -> str:
        return names[side] if self.has(names[side]) else names[0]

    def value(self, names: tuple[str, ...], side: int) -> int:
        value: int | None = getattr(self, self.ruling(names, side))
        if value is None:
            raise Unusable(names[side])
        return value

    def governed(self, name: str) -> list[int]:
        """The axes on which a stride or pad is in effect."""
        return [side for side in (H, W) if self.ruling(STRIDES if name in STRIDES else PADS, side) == name]

    def tightest_kernel(self, name: str) -> tuple[str, int]:
        """The smallest usable kernel on the axes that a stride or pad governs."""
        kernels = [self.ruling(KERNELS, side) for side in self.governed(name)]
        sizes = {kernel: size for kernel in kernels if (size := self.__dict__.get(kernel))}
        if not sizes:
            raise Unusable(name)
        return min(sizes.items(), key=lambda item: item[1])

    def exemption(self, x: Input) -> str | None:
        """Why the document's condition for the kernel and buffer limits does not hold."""
        if self.pool == 0:
            return "the pooling is MAX"
        if self.global_pooling:
            return "the pooling is global"
        if "shape" in x.__dict__ and (width := x.shape[3] + 2 * self.value(PADS, W)) <= self.value(KERNELS, W):
            return f"the padded width {width} does not exceed the kernel's width {self.value(KERNELS, W)}"
        return None

    def windows(self, x: Input) -> Sequence[Windows]:
        if self.global_pooling:
            return [Adaptive(1)] * 2
        pads = self.value(PADS, H), self.value(PADS, W)
        rounding = Rounding.FLOOR if self.round_mode else Rounding.CEIL if any(pads) else Rounding.CEIL_KEEP
        return [
            Sliding(self.value(KERNELS, side), self.value(STRIDES, side), 1, pad, pad, rounding)
            for side, pad in zip((H, W), pads, strict=True)
        ]

    def options(self, x: Input) -> Json:
        if self.pool:
            return {"reduction": Reduction.AVG}
        return {"empty_maximum": LOWEST_FLOAT16} if any(empty_window(axis) is not None for axis in x.axes) else {}

    def empty_value(self, x: Input) -> float | None:
        return 0 if self.pool else LOWEST_FLOAT16

    def smaller_kernel(self, kernels: list[int]) -> tuple[str, Any]:
        side = H if kernels[0] < self.value(KERNELS, H) else W
        name = self.ruling(KERNELS, side)
        return name, min(kernels) if name == "kernel_size" else kernels[side - 1]

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        params: Json = {"pool": int(spec.reduction is Reduction.AVG)}
        if spec.rounding is None:
            return params | {"global_pooling": True}
        for names, field in ((KERNELS, "kernel"), (STRIDES, "stride"), (PADS, "before")):
            height, width = spec.each(field)
            params |= {names[0]: height} if height == width else {names[H]: height, names[W]: width}
        return params | {"round_mode": int(spec.rounding is Rounding.FLOOR)}


OPERATORS = [Pooling.named("ascend.Pooling")]
