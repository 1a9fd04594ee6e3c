"""Every kernel variant through the real compiler, which refuses much that the simulator accepts. It needs no GPU."""

import contextlib
import itertools
import logging
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numba import cuda
from numba.cuda import codegen, dispatcher
from numba.cuda.cudadrv import devices, driver

from poolserve.kernels.cuda import runtime
from poolserve.kernels.cuda.schedule import Schedule
from poolserve.kernels.plan import Axis, Indexing, Norm
from tests.kernels.cuda.on_device import WINDOWS
from tests.support.strategies import DTYPES, FLOATS, make_plan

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
    found += [replace(plan, backward=True) for plan in found if dtype in FLOATS]
    return {runtime.identity(launch): launch for plan in found for launch in Schedule(plan, 1).launches}


LAUNCHES = {key: launch for dtype in DTYPES for key, launch in launches(dtype).items()}


def test_the_set_of_variants_is_as_documented():
    assert len(LAUNCHES) == 132


@pytest.fixture
def compiled(launch, monkeypatch):
    """By the service's own call. Only the GPU's architecture is made up, and the code is not loaded."""
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=HOPPER))
    monkeypatch.setattr(dispatcher._Kernel, "bind", lambda kernel: None)
    monkeypatch.setattr(codegen.CUDACodeLibrary, "_ensure_cc", lambda library, cc: cc or HOPPER)
    runtime.compile_for(SimpleNamespace(launches=[launch]))
    [kernel] = runtime._compiled[runtime.identity(launch)].overloads.values()
    return kernel


@pytest.mark.parametrize("launch", LAUNCHES.values())
def test_a_launch_gives_the_driver_what_numbas_own_would(launch, compiled, monkeypatch):
    def record(stream, config, function, *arguments):
        calls.append((stream, config.grid, config.block, function, list(map(repr, arguments))))

    calls, base = [], 1 << 40
    monkeypatch.setattr(codegen.CUDACodeLibrary, "get_cufunc", lambda library: SimpleNamespace(kernel=library))
    monkeypatch.setattr(driver, "_to_core_stream", lambda stream: stream)
    monkeypatch.setattr(dispatcher, "launch", record)
    monkeypatch.setattr(runtime.core, "launch", record)
    buffer = SimpleNamespace(__cuda_array_interface__={"data": (base, False)})
    runtime.enqueue(SimpleNamespace(launches=[launch]), buffer, "stream")
    pointers = [base + region.offset for region in launch.regions]
    compiled.launch([*pointers, *launch.constants], -(-launch.threads // 128), 128, "stream")
    assert calls[0] == calls[1]


@pytest.mark.parametrize("launch", LAUNCHES.values())
def test_compiles_and_links_to_lean_code(launch, compiled):
    assert bytes(compiled.library.get_cubin().code).startswith(b"\x7fELF")
    ptx = compiled.library.get_lto_ptx()  # raises unless link-time optimisation is on
    kernel = ptx[ptx.index(".entry") :].split("\n}")[0]
    assert ".target sm_90" in ptx
    assert ".local" not in kernel, "the lanes must stay in registers"
    # Division has a 32-bit shortcut for operands that it has found to be small. Nothing else may multiply so.
    assert len(re.findall(r"(mul|mad)\.lo\.s32", kernel)) <= kernel.count("div.u32")
    if getattr(launch.constants[0], "channel_step", 1) > 1:
        assert re.search(r"ld\.global\.v[24]", kernel)
        assert re.search(r"st\.global\.v[24]", kernel)


def test_a_growing_buffer_never_holds_more_than_its_budget(monkeypatch):
    """Numba's own memory manager, which frees in batches, over a driver that only counts."""
    held, peaks, addresses = {}, [], itertools.count(1 << 40, 1 << 32)

    def allocate(size):
        held[address := next(addresses)] = size
        peaks.append(sum(held.values()))
        return driver.binding.CUdeviceptr(address)

    def free(pointer):
        del held[int(pointer)]

    fake = SimpleNamespace(cuMemAlloc=allocate, cuMemFree=free, cuMemGetInfo=lambda: (80 << 30, 80 << 30))
    monkeypatch.setattr(driver, "driver", fake)
    monkeypatch.setattr(driver, "_logger", logging.getLogger(__name__), raising=False)
    context = driver.Context(None, None)
    context.memory_manager.initialize()
    monkeypatch.setattr(devices, "get_context", lambda *_: context)
    monkeypatch.setattr(devices._runtime, "ensure_context", contextlib.nullcontext)
    monkeypatch.setattr(cuda, "current_context", lambda: context)
    monkeypatch.setattr(cuda, "stream", lambda: 0)
    monkeypatch.setattr(cuda, "pinned_array", np.empty)
    worker = runtime.Worker(budget=1 << 30)
    for growth in range(10):
        worker.reserve(int((100 << 20) * 1.26**growth))
        assert worker.buffer[8:16].size == 8
    worker.buffer = None
    assert len(peaks) == 10
    assert max(peaks) <= worker.budget
