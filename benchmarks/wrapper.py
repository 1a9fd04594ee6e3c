"""Time the service beside the FastAPI route that a user would write instead: python -m benchmarks.wrapper

The peers call `np.load`, then ONNX Runtime or torch, then `np.save`, on uvicorn. The requests and the floor are those
of `benchmarks.service`. All take turns, and each figure is a median. It fails if a speed-up misses its goal.
"""

import base64
import contextlib
import functools
import json
import multiprocessing
import socket
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace

import httpx
import numpy as np
import uvicorn
from fastapi import FastAPI, Request, Response

from benchmarks import service
from benchmarks.cases import STEM
from benchmarks.peers import PEERS
from poolserve.kernels.plan import Array
from tests.support.messages import POOL, from_npy, tensor, to_npy
from tests.support.server import running

WRAPPED = "onnxruntime-opt", "torch"
ROUNDS = 3
WORK = [  # interface, shape, and the goal as a speed-up over the faster peer
    ("npy", service.TINY, 1.0),
    ("npy", service.SMALL, 1.2),
    ("npy", service.MEDIUM, 3.0),
    ("npy", service.LARGE, 3.0),
    ("base64", service.MEDIUM, 4.0),
]


def _decode(given: dict) -> Array:
    return np.frombuffer(base64.b64decode(given["b64"]), given["dtype"]).reshape(given["shape"])


def _encode(x: Array) -> dict:
    return {"dtype": x.dtype.name, "shape": x.shape, "b64": base64.b64encode(x.tobytes()).decode()}


def _serve(listener: socket.socket, peer: str) -> None:
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    app = FastAPI()
    pool_for = functools.cache(lambda shape: PEERS[peer](replace(STEM, shape=shape)))

    @app.post(POOL)
    async def pool(request: Request) -> Response:
        if (body := await request.body()).startswith(b"{"):
            x = _decode(json.loads(body)["input"])
            return Response(json.dumps({"output": _encode(pool_for(x.shape)(x))}), media_type="application/json")
        x = from_npy(body)
        return Response(to_npy(pool_for(x.shape)(x)), media_type="application/x-npy")

    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


@contextlib.contextmanager
def wrapping(peer: str) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=(listener, peer))
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.terminate()


def _output(port: int, request: bytes) -> Array:
    body = request.partition(b"\r\n\r\n")[2]
    reply = httpx.post(f"http://127.0.0.1:{port}{service.TARGET}", content=body, timeout=120, trust_env=False)
    return _decode(reply.json()["output"]) if body.startswith(b"{") else from_npy(reply.content)


def measure(ports: list[int], request: bytes) -> list[float]:
    """The median milliseconds at each port, which must all give the same result, and then those of the floor."""
    for port in ports[1:]:
        np.testing.assert_array_equal(_output(port, request), _output(ports[0], request))
    times: dict[int, list[float]] = {port: [] for port in ports}
    for port in ports * ROUNDS:
        more, reply_length = service.time_requests(port, request)
        times[port] += more
    return [seconds * 1e3 for seconds in (*map(np.median, times.values()), service.time_floor(request, reply_length))]


def main() -> int:
    print("| request | shape | faster peer, ms | floor | ours | speed-up |\n" + "|---" * 6 + "|")
    missed = False
    with contextlib.ExitStack() as stack:
        ports = [*(stack.enter_context(wrapping(peer)) for peer in WRAPPED), stack.enter_context(running()).port]
        for name, shape, goal in WORK:
            *peers, ours, floor = measure(ports, service.INTERFACES[name](tensor(*shape)))
            figures = f"{min(peers):.2f} | {floor:.2f} | {ours:.2f} | {min(peers) / ours:.1f}x"
            print(f"| {name} | {'x'.join(map(str, shape))} | {figures} |", flush=True)
            missed |= min(peers) / ours < goal
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
