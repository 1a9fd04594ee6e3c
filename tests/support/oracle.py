"""A naive NumPy implementation of plans, which lists the cells of every window.

It shares no geometry with the product.
"""

import collections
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


def _alike_on_axis(axis):
    """Group an axis's windows by their counts of taps. Each group has its windows, their cells and the padded count."""
    groups = collections.defaultdict(dict)
    for o in range(axis.out):
        cells, padded = taps(axis, o)
        groups[len(cells), padded][o] = cells
    return [
        (np.array(list(group)), np.array(list(group.values()), np.int64), padded)
        for (_, padded), group in groups.items()
    ]


def alike_windows(axes):
    """Yield windows that NumPy can take together: their flat numbers, each one's flat cells, the padded count."""
    for groups in itertools.product(*map(_alike_on_axis, axes)):
        windows = np.zeros(1, np.int64)
        cells = np.zeros((1, 1), np.int64)
        for axis, (own_windows, own_cells, _) in zip(axes, groups, strict=True):
            windows = (windows[:, None] * axis.out + own_windows).ravel()
            cells = cells[:, None, :, None] * axis.size + own_cells[None, :, None, :]
            cells = cells.reshape(len(windows), -1)
        yield windows, cells, math.prod(padded for _, _, padded in groups)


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
    order = "F" if plan.indexing and plan.indexing.column_major else "C"
    labels = np.arange(math.prod(sizes)).reshape(sizes, order=order).ravel()
    output = np.empty((plan.outer, math.prod(axis.out for axis in plan.axes), plan.inner), plan.dtype)
    indices = np.full(output.shape, -1, np.int64)
    for windows, cells, padded in alike_windows(plan.axes):
        values = x[:, cells.T]  # by plane, tap, window and channel
        if plan.reduction is not Reduction.MAX:
            output[:, windows] = summed(plan, values, padded)
        elif cells.size == 0:
            output[:, windows] = lowest(plan.dtype) if plan.empty_maximum is None else plan.empty_maximum
        else:
            best = argmax(values)
            output[:, windows] = np.take_along_axis(values, best[:, None], 1)[:, 0]
            indices[:, windows] = labels[cells[np.arange(len(windows))[:, None], best]]
            if plan.indexing and plan.indexing.whole_tensor:
                indices[:, windows] += np.arange(plan.outer)[:, None, None] * labels.size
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
