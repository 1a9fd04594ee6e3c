"""Every kernel variant through the real compiler, which refuses much that the simulator accepts. It needs no GPU."""

import re
from types import SimpleNamespace

import pytest
from numba import cuda
from numba.cuda import dispatcher

from poolserve.kernels.cuda import runtime
from poolserve.kernels.cuda.schedule import Schedule
from poolserve.kernels.plan import Axis, Indexing, Norm
from tests.kernels.cuda.on_device import WINDOWS
from tests.strategies import DTYPES, FLOATS, make_plan

HOPPER = (9, 0)


def launches(dtype):
    """One launch of each variant that this dtype can lead to."""
    kinds = [{"reduction": "max"}, {"reduction": "max", "indexing": Indexing()}]
    if dtype in FLOATS:
        norms = Norm(2.0, absolute=True, rescale=False), Norm(float("inf"), absolute=True, rescale=False)
        kinds += [{"reduction": "avg"}, *({"reduction": "lp", "norm": norm} for norm in norms)]
    found = [make_plan("unpool", dtype, [Axis(2, 4)], indexing=Indexing())]
    for kind in kinds:
        for channels in [None] if "indexing" in kind else [None, 3, 4]:
            found += [make_plan(dtype=dtype, axes=axes, channels=channels, **kind) for axes in WINDOWS.values()]
    return {runtime.identity(launch): launch for plan in found for launch in Schedule(plan, 1).launches}


LAUNCHES = {key: launch for dtype in DTYPES for key, launch in launches(dtype).items()}


def test_the_set_of_variants_is_as_documented():
    assert len(LAUNCHES) == 112


@pytest.mark.parametrize("launch", LAUNCHES.values())
def test_compiles_to_lean_ptx(launch, monkeypatch):
    # Numba asks the current GPU for its architecture whenever a kernel calls a function.
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=HOPPER))
    ptx, _ = cuda.compile_ptx(launch.kernel, runtime.signature(launch), cc=HOPPER)
    kernel = ptx[ptx.index(".entry") :].split("\n}")[0]
    assert ".target sm_90" in ptx
    assert ".local" not in kernel, "the lanes must stay in registers"
    # Division has a 32-bit shortcut for operands that it has found to be small. Nothing else may multiply so.
    assert len(re.findall(r"(mul|mad)\.lo\.s32", kernel)) <= kernel.count("div.u32")
    if getattr(launch.constants[0], "channel_step", 1) > 1:
        assert re.search(r"ld\.global\.v[24]", kernel)
        assert re.search(r"st\.global\.v[24]", kernel)
