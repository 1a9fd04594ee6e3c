"""Chooses the passes over the data that pool it: one, or one per axis, and more where threads share a window."""

import math
from typing import NamedTuple

from poolserve.kernels.cuda.folds import SMALL
from poolserve.kernels.plan import Axis, Plan

FULL_GPU = 2**19  # outputs that keep a large GPU busy
_OUTPUT_COST = 16  # of finding, storing and reloading an output, in taps
_LONG = 32  # taps that are worth sharing
_FEWEST_SHARES = 8  # neighbours that read a whole 32-byte sector of float32


class Pass(NamedTuple):
    """Pools a (planes, *axes, channels) source."""

    planes: int
    axes: tuple[Axis, ...]
    channels: int
    shares: int = 1  # a window's last axis is cut into this many outputs, which the next pass joins
    joins: bool = False

    @property
    def outputs(self) -> int:
        return self.planes * math.prod(axis.out for axis in self.axes) * self.shares * self.channels

    @property
    def small(self) -> bool:
        return all(axis.most_taps <= SMALL for axis in self.axes)

    @property
    def cost(self) -> int:
        """The estimated work in taps. Too few outputs take as long as enough to fill the GPU."""
        taps = -(-math.prod(axis.most_taps for axis in self.axes) // self.shares)
        return max(self.outputs, FULL_GPU) * (taps + _OUTPUT_COST)


def choose_passes(plan: Plan, planes: int) -> list[Pass]:
    direct = Pass(planes, _merged(plan.axes), plan.inner)
    if direct.small:
        return [direct]
    separate = [shared for step in one_per_axis(direct) for shared in _shared(step)]
    return separate if len(direct.axes) == 1 or sum(step.cost for step in separate) < direct.cost else [direct]


def one_per_axis(whole: Pass) -> list[Pass]:
    """Split a pass into one for each axis. The last goes first, so that ties are settled in row-major order."""
    steps: list[Pass] = []
    channels = whole.channels
    for at, axis in reversed(list(enumerate(whole.axes))):
        if axis != Axis(axis.size, axis.size) or not (at or steps):
            steps.append(Pass(whole.planes * math.prod(before.size for before in whole.axes[:at]), (axis,), channels))
        channels *= axis.out
    return steps


def _merged(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """Return the axes with any trailing ones that are pooled whole made into one."""
    if len(axes) > 1 and all(_is_whole(axis) for axis in axes[-2:]):
        return _merged((*axes[:-2], Axis.whole(axes[-2].size * axes[-1].size)))
    return axes


def _is_whole(axis: Axis) -> bool:
    return axis.out == 1 and axis.kernel == axis.size and axis.interior == range(1)


def _shared(step: Pass) -> list[Pass]:
    """Split a pass so that threads share each long window, if that fills the GPU or makes their reads adjacent."""
    (axis,) = step.axes
    scattered = step.channels == 1 and axis.size >= _LONG * axis.out
    if axis.most_taps <= _LONG or not (scattered or step.outputs < FULL_GPU // _FEWEST_SHARES):
        return [step]
    shares = max(min(axis.most_taps // _LONG, FULL_GPU // step.outputs), _FEWEST_SHARES)
    join = Pass(step.planes * axis.out, (Axis.whole(shares),), step.channels, joins=True)
    return [step._replace(shares=shares), *_shared(join)]
