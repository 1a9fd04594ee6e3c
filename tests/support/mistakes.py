"""Porting mistakes, planted in a plan and computed by the oracle. Each returns None where it does not apply."""

from dataclasses import replace
from typing import NamedTuple

import ml_dtypes
import numpy as np

from poolserve.kernels.plan import Divisor, Plan, Reduction
from tests.support import oracle
from tests.support.strategies import fixed_axis


class Port(NamedTuple):
    plan: Plan
    x: np.ndarray
    finish: tuple = ()  # applied to the output in turn

    def output(self):
        y = oracle.run(self.plan, self.x)[0]
        for step in self.finish:
            y = step(y)
        return y

    def with_axes(self, axes):
        plan = self.plan
        last = [plan.input_shape[-1]] * plan.channels_last
        outer = plan.input_shape[: -len(axes) - len(last)]
        shapes = {
            name: (*outer, *(getattr(axis, side) for axis in axes), *last)
            for name, side in (("input_shape", "size"), ("output_shape", "out"))
        }
        return self._replace(plan=replace(plan, axes=tuple(axes), **shapes))

    def rebuilt(self, **changed):
        """With other windows, whose number is rounded down."""
        windows = [
            {
                "kernel": a.kernel,
                "stride": a.stride,
                "dilation": a.dilation,
                "before": a.pad_before,
                "after": a.pad_after,
            }
            | {name: values[at] for name, values in changed.items()}
            for at, a in enumerate(self.plan.axes)
        ]
        return self.with_axes([fixed_axis(a.size, **each) for a, each in zip(self.plan.axes, windows, strict=True)])


def _resized(field, largest):
    def mistake(port, rng):
        own = [getattr(axis, field) for axis in port.plan.axes]
        return port.rebuilt(**{field: rng.choice([own[::-1], [rng.randint(1, largest)] * len(own)])})

    return mistake


def rounding(port, rng):
    return port.rebuilt(ceil=[True] * 3)


def padding(port, rng):
    before, after = ([rng.randint(0, axis.kernel // 2) for axis in port.plan.axes] for _ in range(2))
    return port.rebuilt(before=before, after=after)


def adaptive(port, rng):
    strides = [axis.size // axis.out for axis in port.plan.axes]
    pairs = zip(port.plan.axes, strides, strict=True)
    return port.with_axes([fixed_axis(axis.size, axis.size - (axis.out - 1) * step, step) for axis, step in pairs])


def pad_value(port, rng):
    plan, pads = port.plan, [(axis.pad_before, axis.pad_after) for axis in port.plan.axes]
    first = port.x.ndim - len(pads) - plan.channels_last
    mode = "edge" if plan.reduction is not Reduction.MAX else rng.choice(["constant", "edge"])
    x = np.pad(port.x, [(0, 0)] * first + pads + [(0, 0)] * plan.channels_last, mode)
    sizes = zip(plan.axes, x.shape[first:], strict=False)
    return port._replace(x=x).with_axes([replace(a, size=size, pad_before=0, pad_after=0) for a, size in sizes])


def divisor(port, rng):
    if port.plan.reduction is Reduction.AVG:
        return port._replace(plan=replace(port.plan, divisor=rng.choice([*Divisor, 1])))
    return None


def reduction(port, rng):
    other = Reduction.AVG if port.plan.reduction is Reduction.MAX else Reduction.MAX
    return port._replace(plan=replace(port.plan, reduction=other, norm=None, divisor=Divisor.REAL))


def nan(port, rng):
    return port._replace(x=np.nan_to_num(port.x, nan=-np.inf if port.plan.reduction is Reduction.MAX else 0))


def precision(port, rng):
    narrow = rng.choice([np.float16, ml_dtypes.bfloat16])

    def rounded(x):
        return x.astype(narrow).astype(x.dtype)

    return port._replace(x=rounded(port.x), finish=(rounded, *port.finish))


def layout(port, rng):
    first = port.x.ndim - len(port.plan.axes) - 1

    def blocked(y):
        y = np.pad(y, [(0, -size % 16 * (at == first)) for at, size in enumerate(y.shape)])
        return np.moveaxis(y.reshape(*y.shape[:first], -1, 16, *y.shape[first + 1 :]), first + 1, -1)

    if port.plan.channels_last:
        return port._replace(finish=(*port.finish, lambda y: np.moveaxis(y, -1, first)))
    return port._replace(finish=(*port.finish, rng.choice([blocked, lambda y: np.moveaxis(y, first, -1)])))


# In the order in which two are planted.
MISTAKES = {
    "adaptive": adaptive,
    "kernel": _resized("kernel", 4),
    "stride": _resized("stride", 3),
    "dilation": _resized("dilation", 2),
    "padding": padding,
    "rounding": rounding,
    "reduction": reduction,
    "divisor": divisor,
    "pad-value": pad_value,
    "nan": nan,
    "precision": precision,
    "layout": layout,
}
