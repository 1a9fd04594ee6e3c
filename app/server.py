"""Runs the app on uvicorn, in one process or several."""

import contextlib
import functools
import os
import signal
import socket
import sys
import tempfile
from types import FrameType
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from poolserve.app import logs
from poolserve.app.metrics import SHARED_FOLDER
from poolserve.app.protocol import Connection
from poolserve.app.settings import Settings

_KEEP_ALIVE_SECONDS = 75  # longer than proxies keep an idle connection, so that they never reuse a closing one


def serve(settings: Settings) -> None:
    """Returns after SIGTERM or SIGINT, once the requests in flight are answered."""
    protocol: Any = functools.partial(Connection, settings.stall_seconds)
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


def _listen(host: str, port: int) -> socket.socket:
    family, name = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        sys.exit(f"cannot listen on {name}:{port}: {error.strerror}")
    logs.log("info", "listening", url=f"http://{name}:{listener.getsockname()[1]}")
    return listener


def _load_app(settings: Settings) -> ASGIApp:
    """Runs in each worker, after uvicorn has installed its signal handlers."""
    from poolserve.app.factory import create_app  # it loads Numba, which a supervising process does not need

    app = create_app(settings)
    uvicorn_handler: Any = signal.getsignal(signal.SIGTERM)

    def drain(number: int, frame: FrameType | None) -> None:
        app.state.service.draining = True
        uvicorn_handler(number, frame)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, drain)
    # The compiler is Python. By default it would keep the interpreter for 5 ms each time a request needs it.
    sys.setswitchinterval(0.0005)
    return app


if __name__ == "__main__":
    serve(Settings())
