"""ONNX's pooling nodes under the limits of Ascend's ATC converter, as the vendor's pages state them.

Nothing here was run through that converter.
"""

import math

from poolserve.kernels.plan import Reduction
from poolserve.schemas.frameworks import onnx
from poolserve.schemas.frameworks.ascend import MAX_KERNEL, MAX_STRIDE
from poolserve.schemas.frameworks.onnx_limits import kernel_at_most, left_out, limited, onnx_toolchain
from poolserve.schemas.operator.declaration import Rules
from poolserve.schemas.operator.geometry import Sliding, WindowLimit
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.rules import Fault, gap, listed, rule

PAGES = "https://www.hiascend.com/document/detail/zh/canncommercial/850/API/aolapi/atlasoxol_09_{:04}.html"
ASCEND_ONNX = onnx_toolchain("Ascend ONNX", "ascend.onnx")
OPSETS = range(8, 19)
LONGEST_SIDE = 32768
WIDEST = 4096
LARGEST_PRIME_BATCH = 65534
LARGEST_AREA = 255  # one page says 256
HALF = ("float16",)
HALF_OR_SINGLE = ("float16", "float32")


def _is_probably_prime(number: int) -> bool:
    """Apply Fermat's test. It takes a few other numbers for primes, and then refuses a batch that might pass."""
    return all(pow(base, number - 1, number) == 1 for base in (2, 3, 5, 7))


@rule(f"The input is at most {WIDEST} wide, and a batch size that is prime is at most {LARGEST_PRIME_BATCH}.")
def input_within_limits(op: onnx.Pool, x: Input) -> Fault | None:
    batch = x.shape[0]
    width = x.shape[-1]
    if width > WIDEST:
        return Fault("input", f"the input's width is {width}, but must be at most {WIDEST}", [*x.shape[:-1], WIDEST])
    if batch > LARGEST_PRIME_BATCH and _is_probably_prime(batch):
        return Fault("input", f"the batch size {batch} is prime, so it must be at most {LARGEST_PRIME_BATCH}")
    return None


@rule("`auto_pad` does not go with `pads`, and a maximum's VALID needs `ceil_mode` 0.", "auto_pad")
def auto_pad_alone(op: onnx.Pool, x: Input) -> Fault | None:
    if op.reduction is not Reduction.MAX or op.auto_pad == "NOTSET":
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
    area = math.prod(op.kernel_shape)
    stride = max(op.strides or (1,))
    causes = []
    if area > LARGEST_AREA:
        causes.append(f"a window of {area} cells, over {LARGEST_AREA},")
    if stride > MAX_STRIDE:
        causes.append(f"a stride of {stride}, over {MAX_STRIDE},")
    if not causes:
        return None
    return Fault(None, f"with {listed(causes, 'and')} this node falls back to the slow AI CPU")


@gap(f"Up to opset {OPSETS[-1]}, ONNX's formula keeps a last window that starts past the input.", "ceil_mode")
def last_window_in_doubt(op: onnx.Pool, x: Input) -> Fault | None:
    pairs = zip(x.windows, x.sizes, strict=True)
    if not any(isinstance(window, Sliding) and window.dropped(size) is not None for window, size in pairs):
        return None
    return Fault("ceil_mode", f"the last window is dropped here, but ONNX's formula up to opset {OPSETS[-1]} keeps it")


_SLIDING_LIMITS: Rules = (
    kernel_at_most(LONGEST_SIDE),
    input_within_limits,
    auto_pad_alone,
    auto_pad_in_doubt,
    falls_back_to_ai_cpu,
    last_window_in_doubt,
)
_LARGEST_WINDOW = WindowLimit(MAX_KERNEL, MAX_STRIDE)

OPERATORS = [
    limited(
        ASCEND_ONNX,
        onnx.MaxPool,
        source=PAGES.format(94),
        dtypes=HALF_OR_SINGLE,
        limits=(left_out("dilations", "storage_order", "return_indices", vendor="Ascend"), *_SLIDING_LIMITS),
        summary="The maximum of each window.",
        rank=2,
        largest_window=_LARGEST_WINDOW,
        widest=WIDEST,
    ),
    limited(
        ASCEND_ONNX,
        onnx.AveragePool,
        source=PAGES.format(22),
        dtypes=HALF_OR_SINGLE,
        limits=(left_out("dilations", "count_include_pad", vendor="Ascend"), no_same_lower, *_SLIDING_LIMITS),
        rank=2,
        largest_window=_LARGEST_WINDOW,
        widest=WIDEST,
    ),
    limited(
        ASCEND_ONNX,
        onnx.LpPool,
        source=PAGES.format(88),
        dtypes=HALF,
        limits=(left_out("dilations", "ceil_mode", vendor="Ascend"), no_same_lower),
        rank=2,
    ),
    limited(
        ASCEND_ONNX,
        onnx.GlobalMaxPool,
        source=PAGES.format(68),
        dtypes=HALF,
        summary="The maximum of each whole plane.",
    ),
    limited(ASCEND_ONNX, onnx.GlobalAveragePool, source=PAGES.format(66), dtypes=HALF_OR_SINGLE, ranks=range(4, 9)),
    limited(ASCEND_ONNX, onnx.MaxUnpool, source=PAGES.format(96), dtypes=HALF_OR_SINGLE),
]
