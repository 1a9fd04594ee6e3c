"""ONNX's pooling nodes under the limits of Ascend's ATC converter, as the vendor's pages state them.

Nothing here was run through that converter.
"""

import math
from typing import Any

from poolserve.kernels.plan import Reduction
from poolserve.schemas.frameworks import onnx
from poolserve.schemas.frameworks.ascend import MAX_KERNEL, MAX_STRIDE
from poolserve.schemas.operator.declaration import Framework, Rules
from poolserve.schemas.operator.geometry import Sliding
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.rules import Fault, Rule, gap, listed, rule, show

PAGES = "https://www.hiascend.com/document/detail/zh/canncommercial/850/API/aolapi/atlasoxol_09_{:04}.html"
# Its build is the one in which its ports can be run.
ASCEND_ONNX = Framework("Ascend ONNX", "ascend.onnx", "", onnx.ONNX.build, wants_fixed_sizes=True)
OPSETS = range(8, 19)
LONGEST_SIDE, WIDEST, LARGEST_PRIME_BATCH = 32768, 4096, 65534
LARGEST_AREA = 255  # one page says 256
HALF, HALF_OR_SINGLE = ("float16",), ("float16", "float32")


def _left_out(*names: str) -> Rule:
    @rule(f"These are not supported, so they keep their defaults: {', '.join(names)}.", *names, each=True)
    def not_supported(op: Operator, x: Input, name: str) -> Fault | None:
        value, default = getattr(op, name), op.defaults()[name]
        # Up to opset 18, an average does not even have that attribute.
        if value == default or (name == "dilations" and max(value) == 1 and op.reductions[0] is not Reduction.AVG):
            return None
        return Fault(
            name, f"{name} is {show(value)}, which Ascend's {op.name.split('.')[-1]} does not support", default
        )

    return not_supported


@rule(f"A side of the kernel is at most {LONGEST_SIDE}.", "kernel_shape")
def kernel_side(op: onnx.Pool, x: Input) -> Fault | None:
    if max(op.kernel_shape) <= LONGEST_SIDE:
        return None
    legal = [min(side, LONGEST_SIDE) for side in op.kernel_shape]
    return Fault(
        "kernel_shape", f"kernel_shape is {list(op.kernel_shape)}, but a side is at most {LONGEST_SIDE}", legal
    )


@rule(f"The input is at most {WIDEST} wide, and a batch size that is prime is at most {LARGEST_PRIME_BATCH}.")
def input_within_limits(op: onnx.Pool, x: Input) -> Fault | None:
    batch, width = x.shape[0], x.shape[-1]
    if width > WIDEST:
        return Fault("input", f"the input's width is {width}, but must be at most {WIDEST}", [*x.shape[:-1], WIDEST])
    # Fermat's test is wrong for a few numbers, and then only refuses a batch that might pass.
    if batch > LARGEST_PRIME_BATCH and all(pow(base, batch - 1, batch) == 1 for base in (2, 3, 5, 7)):
        return Fault("input", f"the batch size {batch} is prime, so it must be at most {LARGEST_PRIME_BATCH}")
    return None


@rule("`auto_pad` does not go with `pads`, and a maximum's VALID needs `ceil_mode` 0.", "auto_pad")
def auto_pad_alone(op: onnx.Pool, x: Input) -> Fault | None:
    if op.reductions[0] is not Reduction.MAX or op.auto_pad == "NOTSET":
        return None
    if op.pads:
        return Fault("pads", f"pads is given, even if it is all 0, but auto_pad is '{op.auto_pad}'")
    if op.ceil_mode and op.auto_pad == "VALID":
        return Fault("ceil_mode", "ceil_mode is 1, but auto_pad 'VALID' needs 0", 0)
    return None


@rule("`auto_pad` is not SAME_LOWER.", "auto_pad")
def no_same_lower(op: onnx.Pool, x: Input) -> Fault | None:
    if op.auto_pad != "SAME_LOWER":
        return None
    return Fault("auto_pad", "auto_pad is 'SAME_LOWER', which Ascend does not support; give pads instead", "NOTSET")


@gap("The vendor's pages disagree on a maximum's SAME_LOWER, and `ceil_mode` acts only under NOTSET.", "auto_pad")
def auto_pad_in_doubt(op: onnx.Pool, x: Input) -> Fault | None:
    if op.auto_pad == "SAME_LOWER":
        return Fault("auto_pad", "only some versions of Ascend's pages list SAME_LOWER")
    if op.auto_pad != "NOTSET" and (op.ceil_mode or op.pads):
        return Fault("auto_pad", f"on Ascend, ceil_mode and pads act only under NOTSET, and not '{op.auto_pad}'")
    return None


@gap(f"A stride over {MAX_STRIDE}, or a window of over {LARGEST_AREA} cells, falls back to the slow AI CPU.")
def falls_back_to_ai_cpu(op: onnx.Pool, x: Input) -> Fault | None:
    area, stride = math.prod(op.kernel_shape), max(op.strides or (1,))
    causes = [f"a window of {area} cells, over {LARGEST_AREA},"] * (area > LARGEST_AREA)
    causes += [f"a stride of {stride}, over {MAX_STRIDE},"] * (stride > MAX_STRIDE)
    return Fault(None, f"with {listed(causes, 'and')} this node falls back to the slow AI CPU") if causes else None


@gap(f"Up to opset {OPSETS[-1]}, ONNX's formula keeps a last window that starts past the input.", "ceil_mode")
def last_window_in_doubt(op: onnx.Pool, x: Input) -> Fault | None:
    pairs = zip(x.windows, x.sizes, strict=True)
    if not any(isinstance(window, Sliding) and window.dropped(size) is not None for window, size in pairs):
        return None
    return Fault("ceil_mode", f"the last window is dropped here, but ONNX's formula up to opset {OPSETS[-1]} keeps it")


def _limited(
    model: type[Operator], page: int, dtypes: tuple[str, ...], *rules: Rule, **settings: Any
) -> type[Operator]:
    example = model.example._replace(dtype=dtypes[-1])
    settings |= {"framework": ASCEND_ONNX, "source": PAGES.format(page), "dtypes": dtypes}
    settings["summary"] = model.summary.removesuffix(onnx.DROPS_NAN).strip()
    own = [each for each in model.rules if each not in (onnx.axes_not_computed, onnx.runtime_needs_older_opset)]
    return model.named(f"ascend.{model.name}", rules=(*own, *rules), example=example, **settings)


_ONNX = {model.name.removeprefix("onnx."): model for model in onnx.OPERATORS}
_SLIDING: Rules = (
    kernel_side,
    input_within_limits,
    auto_pad_alone,
    auto_pad_in_doubt,
    falls_back_to_ai_cpu,
    last_window_in_doubt,
)
_PLANES: dict[str, Any] = {"rank": 2, "ranks": (4,)}
_LIMITS = _PLANES | {"largest_window": Sliding(MAX_KERNEL, MAX_STRIDE), "widest": WIDEST}

OPERATORS = [
    _limited(
        _ONNX["MaxPool"],
        94,
        HALF_OR_SINGLE,
        _left_out("dilations", "storage_order", "return_indices"),
        *_SLIDING,
        **_LIMITS,
    ),
    _limited(
        _ONNX["AveragePool"],
        22,
        HALF_OR_SINGLE,
        _left_out("dilations", "count_include_pad"),
        no_same_lower,
        *_SLIDING,
        **_LIMITS,
    ),
    _limited(_ONNX["LpPool"], 88, HALF, _left_out("dilations", "ceil_mode"), no_same_lower, **_PLANES),
    _limited(_ONNX["GlobalMaxPool"], 68, HALF),
    _limited(_ONNX["GlobalAveragePool"], 66, HALF_OR_SINGLE, ranks=range(4, 9)),
    _limited(_ONNX["MaxUnpool"], 96, HALF_OR_SINGLE),
]
