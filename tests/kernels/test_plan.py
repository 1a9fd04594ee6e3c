from dataclasses import replace

import numpy as np
import pytest

from poolserve.kernels import cpu
from poolserve.kernels.plan import Axis, Reduction
from tests.support.strategies import make_plan

PLAN = make_plan("max", "float16", [Axis.whole(4)])


@pytest.mark.parametrize(
    "change",
    [
        {"dtype": np.dtype("V2")},
        {"dtype": np.dtype("complex64")},
        {"dtype": np.dtype("int16"), "reduction": Reduction.AVG},
    ],
)
def test_a_dtype_that_no_kernel_knows_is_refused(change):
    with pytest.raises(ValueError, match="no kernel computes"):
        replace(PLAN, **change)


def test_a_reduction_that_no_kernel_knows_is_refused():
    with pytest.raises(ValueError, match="not a Reduction"):
        replace(PLAN, reduction="median")
    with pytest.raises(ValueError, match="no lanes compute"):
        cpu.run(replace(PLAN, reduction=Reduction.LP), np.ones((1, 4), np.float16))
