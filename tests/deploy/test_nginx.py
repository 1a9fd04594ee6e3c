"""A real nginx with the shipped configuration, in front of two real replicas on loopback."""

import contextlib
import http.server
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.app.wire import halved, problem, read_reply
from tests.support.messages import HALVE, POOL, head, tensor, to_npy
from tests.support.server import ROOT, Server, free_port, running, wait_until

NGINX = shutil.which("nginx", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not NGINX and "CI" not in os.environ, reason="nginx is not installed"),
]


@contextlib.contextmanager
def nginx(ports):
    """Only the addresses differ from what is shipped."""
    port, text = free_port(), (ROOT / "deploy/nginx.conf").read_text()
    text, listeners = re.subn("listen 8080;", f"listen 127.0.0.1:{port};", text)
    text, servers = re.subn("server replica:8000(.*)", "".join(rf"server 127.0.0.1:{each}\1" for each in ports), text)
    assert listeners == servers == 1
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)  # started by root, nginx works as another user
        (folder / "nginx.conf").write_text(text)
        with (
            subprocess.Popen([NGINX, "-p", folder, "-e", "stderr", "-c", "nginx.conf"]) as process,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http,
        ):
            try:
                wait_until(lambda: process.poll() is not None or (folder / "nginx.pid").exists())
                yield Server(process, port, http, None)
            finally:
                process.terminate()


def exchanges(large_replies):
    """Targets, bodies and the replies they must get. nginx keeps bodies over 4 MiB in a file."""
    small, large = tensor(1, 3, 64, 64), tensor(1, 8, 512, 512)
    sparse = f"{POOL}?kernel_size=2&stride=16", large, halved(large)[..., ::8, ::8]
    cases = [(HALVE, small, halved(small)), (HALVE, large, halved(large)) if large_replies else sparse]
    return [(target, to_npy(x), to_npy(y)) for target, x, y in cases]


# nginx cannot take back a reply that it has begun to pass on, so only a clean stop is sure to spare large replies.
@pytest.mark.parametrize(("how", "large_replies"), [(signal.SIGKILL, False), (signal.SIGTERM, True)])
def test_killing_a_replica_under_load_loses_no_request(how, large_replies):
    done, answered = threading.Event(), []

    def client(target, body, expected):
        while not done.is_set():
            reply = front.http.post(target, content=body)
            answered.append((reply.status_code, reply.content == expected))

    with (
        running(drain_seconds=1) as victim,
        running() as survivor,
        nginx([victim.port, survivor.port]) as front,
        ThreadPoolExecutor(8) as threads,
    ):
        clients = [threads.submit(client, *exchange) for exchange in exchanges(large_replies) * 4]
        try:
            wait_until(lambda: sum(event["received"] > 2**22 for event in victim.events("request")) >= 5)
            victim.process.send_signal(how)
            victim.process.wait()
            before = len(answered)
            wait_until(lambda: len(answered) > before + 100)
        finally:
            done.set()
        for each in clients:
            each.result()
    assert set(answered) == {(200, True)}


def test_a_request_that_kills_replicas_reaches_only_two():
    deaths = []

    class Replica(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")

        def do_POST(self):
            deaths.append(self.server.server_port)
            self.close_connection = True

    with contextlib.ExitStack() as stack:
        replicas = [stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Replica)) for _ in range(5)]
        for replica in replicas:
            threading.Thread(target=replica.serve_forever, args=[0.01]).start()
            stack.callback(replica.shutdown)
        front = stack.enter_context(nginx([replica.server_port for replica in replicas]))
        for _ in range(10):  # so that any connections that nginx keeps are there
            assert front.http.get("/").status_code == 204
        problem(front.http.post(HALVE, content=b"x"), 503)
    assert len(set(deaths)) == len(deaths) == 2


def test_the_proxys_own_errors_are_problem_documents():
    with nginx([free_port()]) as front, front.connect() as connection:
        assert "no replica" in problem(front.http.post(HALVE, content=b"x"), 503)
        connection.sendall(head(content_length=2**28 + 1))
        assert "larger" in problem(read_reply(connection), 413)
        reply = front.http.post("/v2/models/torch.nn.MaxPool2d/infer", content=b"x")
        assert (reply.headers["content-type"], reply.json()["error"]) == ("application/json", "no replica answered")
