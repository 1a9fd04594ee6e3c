"""A device's queue, health and figures, seen through the service."""

import asyncio
import threading

import httpx
import pytest
from numpy.testing import assert_array_equal

from poolserve.app.factory import create_app
from poolserve.app.http import service
from poolserve.app.settings import Settings
from poolserve.core.devices import cpu
from poolserve.core.devices.base import Device
from poolserve.core.devices.errors import DeviceFailure, OutOfMemory
from poolserve.porting.comparison.comparer import Comparer
from tests.app.wire import halved, problem
from tests.support.messages import HALVE, from_npy, tensor, to_npy

BODY = to_npy(tensor())


class Scripted(Device):
    """Looks faster than the CPU. Its jobs and its compiler wait for the test, and its jobs fail on demand."""

    kind = "scripted"

    def __init__(self, settings):
        super().__init__("scripted", 1, settings)
        self.may_run = threading.Event()
        self.compiled = threading.Event()
        self.error = None
        self.runs = 0

    def estimate_seconds(self, plan):
        return 0

    def execute(self, job, part, parts):
        self.runs += 1
        self.may_run.wait(10)
        if self.error:
            raise self.error
        job.outputs["output"][...] = halved(job.arrays[0])

    def warm_up(self):
        pass

    def is_compiled(self, plan):
        return plan.dtype == "float32" or self.compiled.is_set()

    def compile_for(self, plan):
        self.compiled.wait(10)


@pytest.fixture
def play(monkeypatch):
    """Runs `scenario(http, device, app)` against an app that has a scripted device beside the CPU."""
    monkeypatch.setattr(service, "find_devices", lambda settings: [cpu.CpuDevice(settings), Scripted(settings)])

    async def run(scenario):
        app = create_app(Settings(max_queued_jobs=2, room_wait_seconds=0.05))
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as http:
            await scenario(http, app.state.service.devices["scripted"], app)

    return lambda scenario: asyncio.run(run(scenario))


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.002)


@pytest.mark.parametrize(
    ("error", "status", "next_device"),
    [(OutOfMemory("full"), 503, "scripted"), (KeyError("bug"), 500, "scripted"), (DeviceFailure("lost"), 503, "cpu")],
)
def test_a_failing_job_costs_only_its_own_request(play, error, status, next_device):
    async def scenario(http, device, app):
        device.may_run.set()
        device.error = error
        assert "bug" not in problem(await http.post(HALVE, content=BODY), status)
        device.error = None
        reply = await http.post(HALVE, content=BODY)
        assert_array_equal(from_npy(reply.content), halved(tensor()))
        assert reply.headers["x-device"] == next_device
        shown = (await http.get("/v1/devices")).json()["devices"][1]
        assert shown["healthy"] == (next_device == "scripted")
        assert shown["failed"] == 1
        assert shown["active"] == 0

    play(scenario)


def test_auto_never_picks_a_simulated_device(play):
    async def scenario(http, device, app):
        device.simulated = True
        device.may_run.set()
        replies = [await http.post(HALVE + option, content=BODY) for option in ("", "&device=scripted")]
        assert [reply.headers["x-device"] for reply in replies] == ["cpu", "scripted"]

    play(scenario)


def test_a_full_queue_sheds_and_leaves_other_devices_alone(play):
    async def scenario(http, device, app):
        queued = [asyncio.create_task(http.post(HALVE, content=BODY)) for _ in range(2)]
        await until(lambda: device.info().active == 2)
        assert "max_queued_jobs" in problem(await http.post(HALVE, content=BODY), 503)
        assert (await http.post(f"{HALVE}&device=cpu", content=BODY)).status_code == 200
        device.may_run.set()
        assert [reply.status_code for reply in await asyncio.gather(*queued)] == [200, 200]
        assert device.info().rejected == 1
        assert device.info().completed == 2

    play(scenario)


def test_compiling_holds_up_nobody(play):
    async def scenario(http, device, app):
        device.may_run.set()
        compiling = asyncio.create_task(http.post(HALVE, content=to_npy(tensor(dtype="int16"))))
        await until(lambda: device.info().active)
        assert (await http.post(HALVE, content=BODY)).headers["x-device"] == "scripted"
        assert not compiling.done()
        device.compiled.set()
        assert (await compiling).status_code == 200

    play(scenario)


def test_work_whose_client_has_gone_is_dropped(play):
    async def scenario(http, device, app):
        first = asyncio.create_task(http.post(HALVE, content=BODY))
        await until(lambda: device.runs)
        messages = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": BODY})
        path, query = HALVE.split("?")
        scope = {"type": "http", "method": "POST", "path": path, "query_string": query.encode(), "headers": []}
        second = asyncio.create_task(app(scope, messages.get, pytest.fail))
        await until(lambda: device.info().active == 2)
        messages.put_nowait({"type": "http.disconnect"})
        await second
        await until(lambda: device.info().dropped)
        device.may_run.set()
        await asyncio.gather(first, http.post(HALVE, content=BODY))
        assert device.runs == 2

    play(scenario)


def test_a_comparison_whose_client_has_gone_stops(play, monkeypatch):
    steps = []
    monkeypatch.setattr(Comparer, "advance", lambda _: steps.append(None) or True)

    async def scenario(http, device, app):
        device.may_run.set()
        messages = asyncio.Queue()
        body = b'{"input": [[[1, 2], [3, 4]]], "observed": [[[5]]], "kernel_size": 2}'
        messages.put_nowait({"type": "http.request", "body": body})
        path = "/v1/compare/torch.nn.MaxPool2d"
        scope = {"type": "http", "method": "POST", "path": path, "query_string": b"", "headers": []}
        request = asyncio.create_task(app(scope, messages.get, pytest.fail))
        await until(lambda: len(steps) > 3)
        messages.put_nowait({"type": "http.disconnect"})
        await request
        taken = len(steps)
        for _ in range(3):
            await http.post(HALVE, content=BODY)
        assert len(steps) <= taken + 1

    play(scenario)


def test_a_job_split_into_many_parts_is_whole(play, monkeypatch):
    monkeypatch.setattr(cpu.cpu, "estimate_seconds", lambda plan: 0.1)
    monkeypatch.setattr(cpu.cpu, "most_parts", lambda plan: 99)

    async def scenario(http, device, app):
        x = tensor(1, 3, 64, 64)
        assert app.state.service.devices["cpu"].parts(None) >= 10
        assert_array_equal(from_npy((await http.post(f"{HALVE}&device=cpu", content=to_npy(x))).content), halved(x))

    play(scenario)
