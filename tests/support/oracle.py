"""A naive NumPy implementation of plans, one window at a time. It shares no geometry with the product."""

import itertools
import math

import ml_dtypes
import numpy as np

from poolserve.kernels.plan import Divisor, Reduction

TOLERANCE = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 2e-6, "float64": 1e-12}


def taps(axis, o):
    """Window o's cells on the input, and how many it has on the input or its declared padding."""
    if axis.adaptive:
        cells = list(range(o * axis.size // axis.out, -(-(o + 1) * axis.size // axis.out)))
        return cells, len(cells)
    start = o * axis.stride - axis.pad_before
    end = start + axis.kernel * axis.dilation
    padded = range(start, min(end, axis.size + axis.pad_after), axis.dilation)
    return [cell for cell in range(max(start, 0), min(end, axis.size)) if cell in padded], len(padded)


def lowest(dtype):
    return np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


def plain(array):
    """NumPy's comparisons do not know that bfloat16 has NaN."""
    return array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array


def argmax(window):
    """Along axis 1: the last NaN if there is one, else the first maximum."""
    nan = window != window
    last_nan = window.shape[1] - 1 - nan[:, ::-1].argmax(1)
    return np.where(nan.any(1), last_nan, window.argmax(1))


def summed(plan, window, padded):
    window, real = window.astype(np.float64), window.shape[1]
    if plan.reduction is Reduction.AVG:
        divisor = {Divisor.REAL: real, Divisor.PADDED: padded}.get(plan.divisor, plan.divisor)
        return window.sum(1) / float(divisor) if divisor else 0
    if math.isinf(plan.norm.power):
        return abs(window).max(1) if plan.norm.power > 0 else abs(window).min(1)
    total = ((abs(window) if plan.norm.absolute else window) ** plan.norm.power).sum(1)
    scale = math.prod(axis.kernel for axis in plan.axes) / max(real, 1) if plan.norm.rescale else 1
    return (total * scale) ** (1 / plan.norm.power)


def unpool(plan, x, positions):
    outs = tuple(axis.out for axis in plan.axes)
    output = np.zeros((plan.outer, *outs), plan.dtype)
    for cell, (value, position) in enumerate(zip(x.ravel(), positions.ravel().tolist(), strict=True)):
        if not plan.indexing.whole_tensor:
            position += cell // (x.size // plan.outer) * math.prod(outs)
        output.flat[position] = value
    return output.reshape(plan.output_shape)


@np.errstate(all="ignore")
def run(plan, x, positions=None):
    if plan.reduction is Reduction.UNPOOL:
        return unpool(plan, x, positions), None
    sizes = [axis.size for axis in plan.axes]
    x = (x.astype(np.float16) if plan.through_float16 else plain(x)).reshape(plan.outer, math.prod(sizes), plan.inner)
    cell_ids = np.arange(math.prod(sizes)).reshape(sizes)
    labels = np.arange(cell_ids.size).reshape(sizes, order="F" if plan.indexing and plan.indexing.column_major else "C")
    output = np.empty((plan.outer, math.prod(axis.out for axis in plan.axes), plan.inner), plan.dtype)
    indices = np.full(output.shape, -1, np.int64)
    for o, spans in enumerate(itertools.product(*([taps(axis, o) for o in range(axis.out)] for axis in plan.axes))):
        cells = cell_ids[np.ix_(*(real for real, _ in spans))].ravel()
        window = x[:, cells]
        if plan.reduction is not Reduction.MAX:
            output[:, o] = summed(plan, window, math.prod(padded for _, padded in spans))
        elif cells.size == 0:
            output[:, o] = lowest(plan.dtype) if plan.empty_maximum is None else plan.empty_maximum
        else:
            best = argmax(window)
            output[:, o] = np.take_along_axis(window, best[:, None], 1)[:, 0]
            indices[:, o] = labels.ravel()[cells[best]]
            if plan.indexing and plan.indexing.whole_tensor:
                indices[:, o] += np.arange(plan.outer)[:, None] * cell_ids.size
    indices = None if plan.indexing is None else indices.astype(plan.indexing.dtype).reshape(plan.output_shape)
    return output.reshape(plan.output_shape), indices


def expect(plan, x, positions=None):
    """A check of a back end's (output, indices): exact for maxima, to the rounding of their terms for sums."""
    expected, expected_indices = run(plan, x, positions)
    is_exact = plan.reduction in (Reduction.MAX, Reduction.UNPOOL)
    magnitude = None if is_exact else np.nan_to_num(plain(abs(run(plan, abs(x))[0]))).astype(np.float64)

    @np.errstate(all="ignore")
    def check(result):
        output, indices = result
        assert (output.dtype, output.shape) == (expected.dtype, expected.shape)
        if is_exact:
            np.testing.assert_array_equal(plain(output), plain(expected))
        else:
            finite = np.isfinite(expected)
            np.testing.assert_array_equal(plain(output[~finite]), plain(expected[~finite]))
            error = abs(output.astype(np.float64) - expected) / (magnitude + float(ml_dtypes.finfo(plan.dtype).tiny))
            np.testing.assert_array_less(error[finite], TOLERANCE[plan.dtype.name])
        assert (indices is None) == (expected_indices is None)
        if indices is not None:
            np.testing.assert_array_equal(indices, expected_indices, strict=True)

    return check


def assert_matches(plan, x, result, positions=None):
    expect(plan, x, positions)(result)


def _window_gradient(plan, window, padded, grad):
    """For each cell of one window: its share of the gradient, but for a p-norm's factor of the cell itself."""
    if plan.reduction is Reduction.AVG:
        return grad[:, None] / float(
            {Divisor.REAL: window.shape[1], Divisor.PADDED: padded}.get(plan.divisor, plan.divisor)
        )
    if plan.reduction is Reduction.MAX or math.isinf(plan.norm.power):
        best = argmax(np.sign(plan.norm.power) * abs(window) if plan.norm else window)
        return np.where(np.arange(window.shape[1])[:, None] == best[:, None], grad[:, None], 0)
    y = summed(plan, window, padded)
    scale = math.prod(axis.kernel for axis in plan.axes) / window.shape[1] if plan.norm.rescale else 1
    return np.where(y == 0, 0, grad * scale * y ** (1 - plan.norm.power))[:, None]


@np.errstate(all="ignore")
def gradient(plan, x, grad):
    """In float64, with the sum of its terms' sizes. For unpooling, `x` is the indices."""
    grad = grad.astype(np.float64)
    if plan.reduction is Reduction.UNPOOL:
        groups = 1 if plan.indexing.whole_tensor else plan.outer
        return np.take_along_axis(grad.reshape(groups, -1), x.reshape(groups, -1), 1).reshape(x.shape), 0
    sizes = [axis.size for axis in plan.axes]
    x, grad = x.astype(np.float64).reshape(plan.outer, -1, plan.inner), grad.reshape(plan.outer, -1, plan.inner)
    cell_ids, total, size = np.arange(math.prod(sizes)).reshape(sizes), np.zeros(x.shape), np.zeros(x.shape)
    for o, spans in enumerate(itertools.product(*([taps(axis, o) for o in range(axis.out)] for axis in plan.axes))):
        if (cells := cell_ids[np.ix_(*(real for real, _ in spans))].ravel()).size:
            terms = _window_gradient(plan, x[:, cells], math.prod(padded for _, padded in spans), grad[:, o])
            total[:, cells] += terms
            size[:, cells] += abs(terms)
    slope = 1
    if plan.norm:
        slope = 1 if math.isinf(plan.norm.power) else (abs(x) if plan.norm.absolute else x) ** (plan.norm.power - 1)
        slope = slope * np.nan_to_num(np.sign(x)) if plan.norm.absolute else slope
    return (total * slope).reshape(plan.input_shape), abs(size * slope).reshape(plan.input_shape)


def expect_gradient(plan, x, grad):
    exact, magnitude = gradient(plan, x, grad)

    @np.errstate(all="ignore")
    def check(result):
        assert (result.dtype, result.shape) == (plan.dtype, plan.input_shape)
        expected, result = exact.astype(plan.dtype).astype(np.float64), result.astype(np.float64)
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(result[~finite], expected[~finite])
        error = abs(result - expected) / (magnitude + float(ml_dtypes.finfo(plan.dtype).tiny))
        np.testing.assert_array_less(error[finite], TOLERANCE[plan.dtype.name])

    return check
