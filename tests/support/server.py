"""Starts the real server for benchmarks and tests."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from poolserve.app.settings import Settings

ROOT = Path(__file__).parents[2]
SERVE = "-m", "poolserve.app.cli", "serve"
VARIABLES = {f"POOLSERVE_{name.upper()}" for name in Settings.model_fields}


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    http: httpx.Client  # has the base URL, and the key if one was set
    log_path: Path

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def log(self) -> str:
        return self.log_path.read_text()

    def events(self, name: str) -> list[dict[str, Any]]:
        lines = (json.loads(line) for line in self.log().splitlines() if line.startswith("{"))
        return [line for line in lines if line["event"] == name]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition: Callable[[], Any], seconds: float = 30) -> Any:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def running(
    env: dict[str, str] | None = None, command: tuple[str, ...] = SERVE, until: str = "ready", **settings: Any
) -> Iterator[Server]:
    """A server on a free loopback port. Keywords are settings; `command` is what follows `python`."""
    settings = {"port": free_port(), "drain_seconds": 0} | settings
    inherited = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    variables = inherited | {f"POOLSERVE_{name.upper()}": str(value) for name, value in settings.items()} | (env or {})
    headers = {"authorization": f"Bearer {settings['api_key']}"} if "api_key" in settings else {}
    url = f"http://127.0.0.1:{settings['port']}"
    with (
        tempfile.NamedTemporaryFile(suffix=".log") as log,
        subprocess.Popen([sys.executable, *command], env=variables, cwd=ROOT, stdout=log, stderr=log) as process,
        httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as http,
    ):
        server = Server(process, settings["port"], http, Path(log.name))
        try:
            wait_until(lambda: _answers(server, f"/health/{until}"), seconds=300)
            yield server
        finally:
            http.close()
            process.terminate()
            try:
                process.wait(40)
            finally:
                process.kill()


def _answers(server: Server, path: str) -> bool:
    assert server.process.poll() is None, f"the server has stopped:\n{server.log()}"
    with contextlib.suppress(httpx.TransportError):
        return server.http.get(path).status_code == 200
    return False
