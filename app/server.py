"""Runs the app on uvicorn, in one process or several."""

import contextlib
import functools
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from types import FrameType
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from poolserve.app.http.connection import Connection
from poolserve.app.settings import Settings
from poolserve.app.telemetry import logs
from poolserve.app.telemetry.metrics import SHARED_FOLDER
from poolserve.kernels import forking

_KEEP_ALIVE_SECONDS = 75  # longer than proxies keep an idle connection, so that they never reuse a closing one
_SPARE_FILES = 128


class ListenError(Exception):
    """The address cannot be listened on."""


def serve(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT, and then until the requests in flight are answered."""
    os.environ["PYTHONSAFEPATH"] = "1"  # or the processes that this starts would import from the working folder
    protocol: Any = functools.partial(Connection, settings.stall_seconds, _allow_files(settings))
    config = uvicorn.Config(
        functools.partial(_load_app, settings),
        factory=True,
        http=protocol,
        ws="none",
        workers=settings.workers,
        log_config=logs.configuration(settings.log_level),
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_lame_duck=settings.drain_seconds,
        timeout_graceful_shutdown=settings.shutdown_seconds,
        timeout_worker_healthcheck=30,
    )
    with _listen(settings.host, settings.port) as listener, contextlib.suppress(KeyboardInterrupt):
        if settings.workers == 1:
            # uvicorn raises the signal again after a clean stop, and this makes that an ordinary return.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            uvicorn.Server(config).run([listener])
            return
        with tempfile.TemporaryDirectory(prefix="poolserve-") as folder:
            os.environ[SHARED_FOLDER] = folder
            _Supervisor(config, [listener]).run()


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        """Also let go of the port, or it would go on taking connections that no worker is left to answer."""
        super().terminate_all()
        for listener in self.sockets:
            listener.close()


def _allow_files(settings: Settings) -> int:
    """Raise the limit on open files, and return how many connections fit. At that limit, nobody could connect."""
    if sys.platform == "win32":
        return settings.max_connections
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 4 * settings.max_connections + _SPARE_FILES  # a burst is accepted before any older one is closed
    if soft < 0 or soft >= wanted:  # a negative limit is no limit
        return settings.max_connections
    allowed = wanted if hard < 0 else min(wanted, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return max(min(settings.max_connections, allowed - _SPARE_FILES), 1)


def _listen(host: str, port: int) -> socket.socket:
    is_ipv6 = ":" in host
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    name = f"[{host}]" if is_ipv6 else host
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ListenError(f"cannot listen on {name}:{port}: {error.strerror}") from None
    logs.log("info", "listening", url=f"http://{name}:{listener.getsockname()[1]}")
    return listener


def _load_app(settings: Settings) -> ASGIApp:
    """Build a worker's app. uvicorn calls this after it has installed its signal handlers."""
    from poolserve.app.factory import create_app  # it loads Numba, which a supervising process does not need

    forking.never_wait()  # uvloop forks to start a program, and would hold up every request for the compiler
    app = create_app(settings)
    uvicorn_handler: Any = signal.getsignal(signal.SIGTERM)

    def drain(number: int, frame: FrameType | None) -> None:
        app.state.service.draining = True
        uvicorn_handler(number, frame)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, drain)
    logs.capture_python_output()
    if supervisor := multiprocessing.parent_process():
        threading.Thread(target=_stop_after, args=[supervisor], name="orphan-watch", daemon=True).start()
    # The compiler is Python. By default it would keep the interpreter for 5 ms each time a request needs it.
    sys.setswitchinterval(0.0005)
    return app


def _stop_after(supervisor: multiprocessing.process.BaseProcess) -> None:
    """Stop this worker once its supervisor has ended. One that is killed outright would leave it holding the port."""
    supervisor.join()
    signal.raise_signal(signal.SIGTERM)
