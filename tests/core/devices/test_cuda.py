"""The CUDA device behind the real server, on Numba's simulator."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from poolserve.core.devices import discovery
from tests.app.wire import halved, problem
from tests.cases.record import FILES, decode
from tests.kernels.cuda.test_cuda import needs_numba_cuda
from tests.support.messages import HALVE, POOL, from_npy, tensor, to_npy
from tests.support.oracle import TOLERANCE
from tests.support.server import running, wait_until

pytestmark = [pytest.mark.slow, needs_numba_cuda]
SIMULATOR = {"NUMBA_ENABLE_CUDASIM": "1"}
ON_GPU = f"{HALVE}&device=cuda:0"
# Passes the simulator off as a real GPU, and lets a test plant the driver's errors: for float16 only, or for all.
DISGUISED = """
import pathlib, sys
from poolserve.app import server, settings
from poolserve.core.devices.cuda import CudaDevice
from poolserve.kernels.cuda import costs, runtime
CudaDevice.simulated, fault, enqueue = False, pathlib.Path(sys.argv[1]), runtime.enqueue
def faulty(schedule, *others):
    if (text := fault.read_text()) and (schedule.x.dtype == "float16" or text.endswith("for all")):
        raise RuntimeError(text)
    enqueue(schedule, *others)
runtime.enqueue = faulty
if sys.argv[2] == "fast":
    costs.Costs.of = lambda fill: costs.Costs(1e-12, 1e-15, 1e-18)
server.serve(settings.Settings())
"""


@pytest.fixture(scope="module")
def simulator():
    with running(SIMULATOR, cuda_memory_bytes="256KiB", cuda_streams=2) as server:
        yield server


def disguised(fault, speed):
    fault.write_text("")
    return running(SIMULATOR, command=("-c", DISGUISED, str(fault), speed))


def gpu(server):
    return next(device for device in server.http.get("/v1/devices").json()["devices"] if device["name"] == "cuda:0")


def device_chosen(server):
    x = tensor()
    reply = server.http.post(HALVE, content=to_npy(x))
    assert_array_equal(from_npy(reply.content), halved(x))
    return reply.headers["x-device"]


def test_the_simulator_is_offered_but_never_picked(simulator):
    assert gpu(simulator).items() >= {"simulated": True, "healthy": True, "workers": 2}.items()
    assert device_chosen(simulator) == "cpu"


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_stored_cases(simulator, file):
    cases = [case for case in map(json.loads, file.read_text().splitlines()) if "output" in case]
    cases = [case for case in cases if "b64" in case["input"] and len(case["input"]["b64"]) < 4000]
    assert cases
    for case in cases[::10]:
        body = {"input": case["input"], "params": case["params"], "strict": case.get("strict", True)}
        body |= {"indices": case["positions"]} if "positions" in case else {}
        reply = simulator.http.post(f"/v1/pool/{case['op']}?device=cuda:0", json=body).raise_for_status()
        assert reply.headers["x-device"] == "cuda:0"
        for name in case.keys() & {"output", "indices"}:
            got = decode(reply.json()[name])
            expected = decode(case[name])
            if tolerance := TOLERANCE.get(expected.dtype.name):
                assert_allclose(got, expected, tolerance, tolerance, strict=True, err_msg=str(case["id"]))
            else:
                assert_array_equal(got, expected, strict=True, err_msg=str(case["id"]))
    assert "Warning" not in simulator.log()


def test_jobs_over_a_streams_budget_run_in_parts_side_by_side(simulator):
    inputs = [tensor(1, 7, 64, 80, seed=seed) for seed in range(3)]
    url = f"{POOL}?kernel_size=2&stride=16&device=cuda:0"
    assert inputs[0].nbytes > gpu(simulator)["details"]["stream_memory_bytes"]
    with ThreadPoolExecutor(3) as threads:
        replies = threads.map(lambda x: simulator.http.post(url, content=to_npy(x)), inputs)
    for x, reply in zip(inputs, replies, strict=True):
        assert_array_equal(from_npy(reply.content), halved(x)[..., ::8, ::8])


def test_a_plane_over_the_budget_fails_alone(simulator):
    assert "out of memory" in problem(simulator.http.post(ON_GPU, content=to_npy(tensor(1, 1, 200, 200))), 503)
    assert simulator.http.post(ON_GPU, content=to_npy(tensor())).status_code == 200


def test_work_that_only_the_cpu_does_quickly_is_refused(simulator):
    url = "/v1/pool/torch.nn.MaxPool1d?kernel_size=400000&stride=1&device=cuda:0"
    assert "on cuda:0" in problem(simulator.http.post(url, content=to_npy(tensor(1, 800_000))), 413)


def test_an_index_out_of_range_is_refused(simulator):
    tensors = {"input": {"dtype": "float32", "data": [[1, 2]]}, "indices": {"dtype": "int64", "data": [[0, 4]]}}
    body = tensors | {"params": {"kernel_size": 2}}
    assert "holds 4" in problem(simulator.http.post("/v1/pool/torch.nn.MaxUnpool1d?device=cuda:0", json=body), 422)


def test_an_absent_device_lists_those_present(simulator):
    assert "cpu, cuda:0" in problem(simulator.http.post(f"{HALVE}&device=cuda:1", content=to_npy(tensor())), 422)


def test_auto_stays_on_the_cpu_when_the_gpu_measures_slower(tmp_path):
    with disguised(tmp_path / "fault", "measured") as server:
        assert gpu(server)["details"]["seconds_per_byte"] > 0
        assert device_chosen(server) == "cpu"


def test_auto_uses_a_faster_gpu_until_it_fails(tmp_path):
    half = to_npy(tensor(dtype=np.float16))
    fault = tmp_path / "fault"
    with disguised(fault, "fast") as server:
        wait_until(lambda: device_chosen(server) == "cuda:0")  # once it has compiled in the background
        for text, status in ("CUDA_ERROR_OUT_OF_MEMORY", 503), ("a fault of this job", 500):
            fault.write_text(text)
            problem(server.http.post(ON_GPU, content=half), status)
            assert device_chosen(server) == "cuda:0"
        fault.write_text("CUDA_ERROR_ILLEGAL_ADDRESS for all")
        assert "has failed" in problem(server.http.post(ON_GPU, content=half), 503)
        assert not gpu(server)["healthy"]
        assert device_chosen(server) == "cpu"


@pytest.mark.skipif(discovery._has_driver(), reason="this machine has an NVIDIA driver")
def test_without_a_driver_numba_cuda_is_never_imported(monkeypatch):
    monkeypatch.delenv("NUMBA_ENABLE_CUDASIM", raising=False)
    script = """
import sys
from poolserve.app import factory, settings
factory.create_app(settings.Settings())
sys.exit("numba.cuda" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True)
    assert result.returncode == 0
    assert result.stdout == b""
    assert result.stderr == b""
