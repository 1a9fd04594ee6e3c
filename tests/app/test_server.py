import collections
import contextlib
import json
import re
import signal

import psutil
import pytest
from numpy.testing import assert_array_equal
from prometheus_client.parser import text_string_to_metric_families

from poolserve.app.settings import Settings
from poolserve.core.devices.cpu import usable_cores
from tests.app.wire import halved, problem, read_reply, request
from tests.support.messages import HALVE, from_npy, tensor, to_npy
from tests.support.server import ROOT, SERVE, running, wait_until

BODY = to_npy(tensor())
JOB = {"operator": "torch.nn.MaxPool2d", "device": "cpu"}
ROUTE = "/v1/pool/{operator}"


def totals(server):
    """Sum each metric over its series for JOB."""
    lines = [line for line in server.http.get("/metrics").text.splitlines() if JOB["operator"] in line]
    sums = collections.Counter()
    for family in text_string_to_metric_families("\n".join(lines)):
        for sample in family.samples:
            if JOB.items() <= sample.labels.items():
                sums[sample.name.removeprefix("poolserve_")] += sample.value
    return sums


def test_metrics_count_requests_bytes_and_times(server):
    before = totals(server)
    reply = server.http.post(f"{HALVE}&device=cpu", content=BODY)
    growth = totals(server) - before
    assert growth["requests_total"] == 1
    assert growth["request_bytes_total"] == len(BODY)
    assert growth["response_bytes_total"] == len(reply.content)
    assert growth["queue_seconds_count"] == 1
    assert growth["compute_seconds_count"] == 1


def test_a_clients_text_reaches_neither_metrics_nor_logs(tight):
    for url in ("/v1/pool/secret", "/secret", f"{HALVE}&device=secret", f"{HALVE}&secret=1"):
        tight.http.post(url, content=BODY)
    tight.http.get("/v1/operators/secret")
    tight.http.post(HALVE, json={"input": {"dtype": "float32", "data": ["secret"]}})
    assert not re.search("secret|sesame", tight.http.get("/metrics").text + tight.log())
    assert all(json.loads(line)["time"] for line in tight.log().splitlines())


@pytest.mark.parametrize(("given", "kept"), [("order-7.a:1", True), ('a"b', False), ("<i>", False), ("x" * 200, False)])
def test_a_request_id_is_reused_only_if_it_is_safe(server, given, kept):
    reply = server.http.post(HALVE, content=BODY, headers={"x-request-id": given})
    name = reply.headers["x-request-id"]
    assert name == given if kept else re.fullmatch("[0-9a-f]{32}", name)
    assert re.fullmatch(r"queue;dur=[\d.]+, compute;dur=[\d.]+, total;dur=[\d.]+", reply.headers["server-timing"])
    [event] = wait_until(lambda: [event for event in server.events("request") if event["id"] == name])
    assert event["route"] == ROUTE
    assert event["status"] == 200
    assert event["received"] == len(BODY)


@pytest.mark.parametrize(
    "header", [b"", b"Bearer sesam", b"Bearer sesame2", b"Basic sesame", b"sesame", b"Bearer \xff"]
)
def test_the_key_guards_all_but_health_and_documentation(tight, header):
    headers = {"authorization": header}
    for path in (HALVE, "/v1/devices", "/metrics", "/health/live/x", "/unknown"):
        reply = tight.http.post(path, content=BODY, headers=headers)
        problem(reply, 401)
        assert reply.headers["www-authenticate"] == "Bearer"
    for path in ("/health/live", "/health/ready", "/docs", "/static/docs/swagger-ui.css"):
        assert tight.http.get(path, headers=headers).status_code == 200
    assert tight.http.post(HALVE, content=BODY, headers={"authorization": "bearer  sesame"}).status_code == 200


def listening(server):
    sockets = psutil.net_connections("tcp")
    return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN and each.laddr.port == server.port}


def test_it_listens_on_loopback_only(server):
    assert listening(server) == {"127.0.0.1"}


def assert_sigterm_turns_readiness_off_and_finishes_a_request_in_flight(server):
    x = tensor(1, 8, 512, 512)
    with server.connect() as connection:
        connection.sendall(request(x)[:-100])
        server.http.get("/health/ready")
        server.process.terminate()
        wait_until(lambda: server.http.get("/health/ready").status_code == 503)
        assert "shutting down" in problem(server.http.post(HALVE, content=BODY), 503)
        wait_until(lambda: not listening(server), seconds=10)
        connection.sendall(request(x)[-100:])
        assert_array_equal(from_npy(read_reply(connection).content), halved(x))
        assert server.process.wait(30) == 0


def test_one_worker_serves_with_its_flags_until_sigterm():
    with running(command=(*SERVE, "--max-body-bytes", "9MB"), drain_seconds=1) as server:
        assert server.http.get("/v1/limits").json()["max_body_bytes"] == 9_000_000
        assert_sigterm_turns_readiness_off_and_finishes_a_request_in_flight(server)


def test_two_workers_share_the_cores_and_the_metrics_until_sigterm():
    with running(workers=2, drain_seconds=1) as server:
        assert len(wait_until(lambda: server.events("ready")[1:])) == 1
        assert server.http.get("/v1/devices").json()["devices"][0]["workers"] == max(usable_cores() // 2, 1)
        # Stopping each worker in turn leaves the other to accept the connection.
        for worker in (psutil.Process(event["pid"]) for event in server.events("ready")):
            worker.suspend()
            with server.connect() as connection:
                connection.sendall(request(tensor(), f"{HALVE}&device=cpu"))
                assert read_reply(connection).status_code == 200
            worker.resume()
        wait_until(lambda: totals(server)["requests_total"] == 2)
        assert_sigterm_turns_readiness_off_and_finishes_a_request_in_flight(server)


def test_every_setting_is_documented():
    manual = (ROOT / "docs/serving.md").read_text()
    assert [name for name in Settings.model_fields if f"| `{name}` |" not in manual] == []


def test_an_empty_variable_means_the_default(monkeypatch):
    monkeypatch.delenv("POOLSERVE_API_KEY", raising=False)
    monkeypatch.setenv("POOLSERVE_WORKERS", "")
    assert Settings().workers == 1
    assert Settings().api_key is None


def all_have_ended(processes):
    def is_running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return not any(map(is_running, processes))


def test_nothing_outlives_a_supervisor_that_is_killed():
    with running(workers=2, until="live") as server:
        port = {
            "source": "onnx.GlobalMaxPool",
            "target": "onnx.MaxPool",
            "input": {"shape": [1, 1, 4], "dtype": "float32"},
        }
        server.http.post("/v1/translate", json=port).raise_for_status()
        family = psutil.Process(server.process.pid).children(recursive=True)
        assert len(family) >= 3
        server.process.kill()
        wait_until(lambda: all_have_ended(family))
        with pytest.raises(ConnectionRefusedError):
            server.connect()


@pytest.mark.parametrize(("how", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_server_that_is_compiling_ends_at_once_and_its_helpers_with_it(tmp_path, how, status):
    with running(until="live", env={"POOLSERVE_CACHE_DIR": str(tmp_path)}) as server:
        assert "compiled" in problem(server.http.get("/health/ready"), 503)
        helpers = wait_until(psutil.Process(server.process.pid).children)
        server.process.send_signal(how)
        assert server.process.wait(60) == status
        assert not server.events("ready")
        wait_until(lambda: all_have_ended(helpers))
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) < 5
