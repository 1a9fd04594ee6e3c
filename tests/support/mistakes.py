"""Porting mistakes, planted in a plan and computed by the oracle, so that they owe nothing to `compare`'s own code."""

import random
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import ml_dtypes
import numpy as np

import poolserve
from poolserve.core.answers.validation import plan_for
from poolserve.kernels.plan import Divisor, Plan, Reduction
from poolserve.schemas import OPERATORS
from poolserve.schemas.messages.comparison import CauseKind
from poolserve.schemas.operator.geometry import Rounding, Sliding
from poolserve.schemas.operator.review import Review
from tests.support import oracle
from tests.support.calls import valid_call
from tests.support.ports import sources
from tests.support.strategies import fixed_axis

POOLING = sources(Reduction.MAX, Reduction.AVG, Reduction.LP)


class Port(NamedTuple):
    """Another implementation of a layer."""

    plan: Plan
    x: np.ndarray
    finishing_steps: tuple[Callable, ...] = ()  # applied to the output in turn

    @property
    def first_pooled(self):
        after_pooled = self.x.ndim - 1 if self.plan.channels_last else self.x.ndim
        return after_pooled - len(self.plan.axes)

    def output(self):
        y = oracle.run(self.plan, self.x)[0]
        for step in self.finishing_steps:
            y = step(y)
        return y

    def with_axes(self, axes):
        leading = self.plan.input_shape[: self.first_pooled]
        trailing = self.plan.input_shape[self.first_pooled + len(axes) :]
        input_shape = (*leading, *(axis.size for axis in axes), *trailing)
        output_shape = (*leading, *(axis.out for axis in axes), *trailing)
        plan = replace(self.plan, axes=tuple(axes), input_shape=input_shape, output_shape=output_shape)
        return self._replace(plan=plan)

    def with_windows(self, **changed):
        """Change some arguments of `fixed_axis`, each given for every axis. The size is rounded down unless `ceil`."""
        axes = []
        for dim, axis in enumerate(self.plan.axes):
            arguments = {
                "kernel": axis.kernel,
                "stride": axis.stride,
                "dilation": axis.dilation,
                "before": axis.pad_before,
                "after": axis.pad_after,
            }
            arguments |= {name: values[dim] for name, values in changed.items()}
            axes.append(fixed_axis(axis.size, **arguments))
        return self.with_axes(axes)


# Each mistake takes a port and a random generator. It returns the spoilt port, or None where it does not apply.


def _other_size(field, largest):
    def mistake(port, rng):
        own = [getattr(axis, field) for axis in port.plan.axes]
        swapped = own[::-1]
        uniform = [rng.randint(1, largest)] * len(own)
        return port.with_windows(**{field: rng.choice([swapped, uniform])})

    return mistake


def _rounded_up(port, rng):
    return port.with_windows(ceil=[True] * len(port.plan.axes))


def _other_padding(port, rng):
    before = [rng.randint(0, axis.kernel // 2) for axis in port.plan.axes]
    after = [rng.randint(0, axis.kernel // 2) for axis in port.plan.axes]
    return port.with_windows(before=before, after=after)


def _fixed_for_adaptive(port, rng):
    if not all(axis.adaptive and axis.out <= axis.size for axis in port.plan.axes):
        return None
    axes = []
    for axis in port.plan.axes:
        stride = axis.size // axis.out
        axes.append(fixed_axis(axis.size, axis.size - (axis.out - 1) * stride, stride))
    return port.with_axes(axes)


def _padding_takes_part(port, rng):
    mode = "edge"
    if port.plan.reduction is Reduction.MAX:
        mode = rng.choice(["constant", "edge"])
    widths = [(0, 0)] * port.x.ndim
    axes = []
    for dim, axis in enumerate(port.plan.axes, port.first_pooled):
        widths[dim] = (axis.pad_before, axis.pad_after)
        axes.append(replace(axis, size=axis.size + sum(widths[dim]), pad_before=0, pad_after=0))
    return port._replace(x=np.pad(port.x, widths, mode)).with_axes(axes)


def _other_divisor(port, rng):
    if port.plan.reduction is not Reduction.AVG:
        return None
    return port._replace(plan=replace(port.plan, divisor=rng.choice([*Divisor, 1])))


def _other_reduction(port, rng):
    other = Reduction.AVG if port.plan.reduction is Reduction.MAX else Reduction.MAX
    return port._replace(plan=replace(port.plan, reduction=other, norm=None, divisor=Divisor.REAL))


def _nan_ignored(port, rng):
    neutral = -np.inf if port.plan.reduction is Reduction.MAX else 0
    return port._replace(x=np.nan_to_num(port.x, nan=neutral))


def _in_16_bits(port, rng):
    narrow = rng.choice([np.float16, ml_dtypes.bfloat16])

    def rounded(y):
        return y.astype(narrow).astype(port.x.dtype)

    # Pool in float32, or a float16 layer's output would be rounded twice, which is a further mistake.
    plan = replace(port.plan, dtype=np.dtype(np.float32))
    return Port(plan, port.x.astype(narrow).astype(np.float32), (rounded, *port.finishing_steps))


def _other_layout(port, rng):
    def channels_first(y):
        return np.moveaxis(y, -1, port.first_pooled)

    def channels_last(y):
        return np.moveaxis(y, port.first_pooled - 1, -1)

    def blocked(y):
        return in_blocks(y, port.first_pooled - 1)

    step = channels_first if port.plan.channels_last else rng.choice([blocked, channels_last])
    return port._replace(finishing_steps=(*port.finishing_steps, step))


def in_blocks(y, channel_dim=1):
    """Write an output whose channels come first in Ascend's NC1HWC0, in blocks of 16."""
    widths = [(0, 0)] * y.ndim
    widths[channel_dim] = (0, -y.shape[channel_dim] % 16)
    blocks = np.pad(y, widths).reshape(*y.shape[:channel_dim], -1, 16, *y.shape[channel_dim + 1 :])
    return np.moveaxis(blocks, channel_dim + 1, -1)


# In the order in which two are planted.
MISTAKES = {
    CauseKind.ADAPTIVE: _fixed_for_adaptive,
    CauseKind.KERNEL: _other_size("kernel", largest=4),
    CauseKind.STRIDE: _other_size("stride", largest=3),
    CauseKind.DILATION: _other_size("dilation", largest=2),
    CauseKind.PADDING: _other_padding,
    CauseKind.ROUNDING: _rounded_up,
    CauseKind.REDUCTION: _other_reduction,
    CauseKind.DIVISOR: _other_divisor,
    CauseKind.PAD_VALUE: _padding_takes_part,
    CauseKind.NAN: _nan_ignored,
    CauseKind.PRECISION: _in_16_bits,
    CauseKind.LAYOUT: _other_layout,
}
# Planting these keeps the padding and rounds down, which would be a further mistake in any other layer.
_NEED_PLAIN_WINDOWS = {
    CauseKind.KERNEL,
    CauseKind.STRIDE,
    CauseKind.DILATION,
    CauseKind.PADDING,
    CauseKind.ROUNDING,
    CauseKind.PAD_VALUE,
}


class Planted(NamedTuple):
    """A call of `compare` whose observed output is wrong."""

    operator: str
    params: dict
    x: np.ndarray
    observed: np.ndarray

    def compare(self):
        return poolserve.compare(self.operator, self.x, self.observed, **self.params)


def planted_cases(kinds, count):
    """Return up to `count` seeded calls of random operators, each with all these mistakes."""
    rng = random.Random(" ".join(kinds))
    cases = []
    for operator in rng.sample(POOLING * 3, 3 * len(POOLING)):
        if case := _plant(rng, operator, kinds):
            cases.append(case)
        if len(cases) == count:
            break
    return cases


def right_port(rng, operator):
    """Return the parameters of a random usual layer and a right port of it, or None twice if none turns up."""
    dtype = "float32" if "float32" in OPERATORS[operator].dtypes else "float16"
    for _ in range(300):
        params, shape, _ = valid_call(rng, operator, 14)
        if not poolserve.validate(operator, shape, dtype, **params).valid:
            continue
        plan = plan_for(operator, params, shape, dtype)
        if is_usual(plan) and len(plan.output_shape) == len(shape) > len(plan.axes) and plan.indexing is None:
            x = np.random.default_rng(rng.getrandbits(32)).random(shape) - 2  # negative, so that zeros would show
            return params, Port(plan, x.astype(dtype))
    return None, None


def is_usual(plan):
    """Return whether a plan has several outputs, no empty window, and no window longer than the input."""
    for axis in plan.axes:
        if not all(oracle.taps(axis, window)[0] for window in range(axis.out)):
            return False
        if not axis.adaptive and axis.extent > axis.size:
            return False
    return plan.output_size > 1


def plainly_differ(first, second):
    return first.shape != second.shape or not np.allclose(first, second, rtol=1e-5, atol=0, equal_nan=True)


def _plant(rng, operator, kinds):
    """Return a random call with these mistakes, or None unless each of them, and all together, change the output."""
    params, port = right_port(rng, operator)
    if port is None or port.plan.through_float16:
        return None
    if _NEED_PLAIN_WINDOWS.intersection(kinds) and not _has_plain_windows(operator, params, port.x):
        return None
    if CauseKind.NAN in kinds:
        port.x.flat[:: rng.randint(5, 9)] = np.nan
    x = port.x
    outputs = [port.output()]
    for kind in kinds:
        port = MISTAKES[kind](port, rng)
        if port is None or not is_usual(port.plan):
            return None
        outputs.append(port.output())
        if not plainly_differ(outputs[-2], outputs[-1]):
            return None
    if not plainly_differ(outputs[0], outputs[-1]):
        return None
    return Planted(operator, params, x, outputs[-1])


def _has_plain_windows(operator, params, x):
    windows = Review(OPERATORS[operator], params, x.shape, x.dtype).x.windows
    return all(isinstance(window, Sliding) and window.rounding is Rounding.FLOOR for window in windows)
