import asyncio
import contextlib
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
from poolserve.core.devices.workers import Workers
from poolserve.porting.comparison.comparer import Comparer
from tests.app.wire import halved, problem
from tests.support.messages import HALVE, from_npy, tensor, to_npy

BODY = to_npy(tensor())


class Scripted(Device):
    """Looks faster than the CPU. Its jobs and its compiler wait for the test, and its jobs fail on demand."""

    kind = "scripted"

    def __init__(self, settings):
        super().__init__("scripted", 1, settings)
        self.may_run, self.compiled, self.error, self.runs = threading.Event(), threading.Event(), None, 0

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
        assert (shown["healthy"], shown["failed"], shown["active"]) == (next_device == "scripted", 1, 0)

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
        assert (device.info().rejected, device.info().completed) == (1, 2)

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


def test_a_small_job_gets_in_between_the_parts_of_a_large_one():
    order, queued = [], threading.Event()

    def large(part):
        queued.wait(10)
        order.append(part)

    async def scenario(workers):
        jobs = [asyncio.create_task(workers.run(large, 4, 100))]
        await asyncio.sleep(0.05)
        jobs.append(asyncio.create_task(workers.run(lambda _: order.append("small"), 1, 0)))
        await asyncio.sleep(0)
        queued.set()
        await asyncio.gather(*jobs)

    with contextlib.closing(Workers("test", 1)) as workers:
        asyncio.run(scenario(workers))
    assert order.index("small") <= 1
    assert [part for part in order if part != "small"] == [0, 1, 2, 3]


def test_the_parts_of_one_job_run_side_by_side():
    together, done = threading.Barrier(3, timeout=10), []
    with contextlib.closing(Workers("test", 3)) as workers:
        asyncio.run(workers.run(lambda part: done.append((together.wait(), part)[1]), 9, 1))
    assert sorted(done) == list(range(9))


def test_a_job_split_into_many_parts_is_whole(play, monkeypatch):
    monkeypatch.setattr(cpu.cpu, "estimate_seconds", lambda plan: 0.1)
    monkeypatch.setattr(cpu.cpu, "most_parts", lambda plan: 99)

    async def scenario(http, device, app):
        x = tensor(1, 3, 64, 64)
        assert app.state.service.devices["cpu"].parts(None) >= 10
        assert_array_equal(from_npy((await http.post(f"{HALVE}&device=cpu", content=to_npy(x))).content), halved(x))

    play(scenario)


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "9900000 100000"}, 16),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, 1),
        ("3:cpu,cpuacct:/docker/1", {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 16),
    ],
)
def test_cores_follow_the_cgroup_quota_and_affinity(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(cpu.os, "sched_getaffinity", lambda _: range(16), raising=False)
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu.usable_cores(tmp_path, tmp_path / "membership") == cores
