"""Shortening a list of steps."""

import pytest

from poolserve.porting.steps import simplify_steps
from poolserve.schemas.messages.steps import (
    AdaptiveWindows,
    PadStep,
    PowerStep,
    ReduceStep,
    ReshapeStep,
    ScaleStep,
    SliceStep,
    SqueezeStep,
    TransposeStep,
    UnsqueezeStep,
)

TO_NHWC = TransposeStep(transpose=[0, 2, 3, 1])
TO_NCHW = TransposeStep(transpose=[0, 3, 1, 2])


@pytest.mark.parametrize(
    ("steps", "simplified"),
    [
        ([TO_NHWC, TO_NCHW], []),
        ([TO_NHWC, TransposeStep(transpose=[1, 0, 2, 3])], [TransposeStep(transpose=[2, 0, 3, 1])]),
        ([TO_NHWC, SqueezeStep(squeeze=[1]), UnsqueezeStep(unsqueeze=[1]), TO_NCHW], []),
        ([TO_NHWC, SqueezeStep(squeeze=[1, 2])], [SqueezeStep(squeeze=[2, 3])]),
        ([ReshapeStep(reshape=[-1, 2]), ReshapeStep(reshape=[-1, 4])], [ReshapeStep(reshape=[-1, 4])]),
        (
            [ReduceStep(reduce="max", axes=[2]), SqueezeStep(squeeze=[2])],
            [ReduceStep(reduce="max", axes=[2], keepdims=False)],
        ),
        ([PadStep(pad=[(0, 0)], value=0), SliceStep(slice=[1]), ScaleStep(scale=(1, 1)), PowerStep(power=(1, 1))], []),
    ],
)
def test_neighbours_merge_and_idle_steps_go(steps, simplified):
    assert simplify_steps(steps) == simplified


@pytest.mark.parametrize(
    "steps",
    [
        [TO_NHWC, SqueezeStep(squeeze=[1])],
        [SqueezeStep(squeeze=[1]), UnsqueezeStep(unsqueeze=[2])],
        [PowerStep(power=(1, 1), absolute=True)],
        [PowerStep(power=(1, 1), flat_at_zero=True)],
        [ScaleStep(scale=(1, 1), counts={2: AdaptiveWindows(size=5, windows=3)})],
    ],
)
def test_steps_that_do_something_stay(steps):
    assert simplify_steps(steps) == steps
