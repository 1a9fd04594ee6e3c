"""Time the service through each of its interfaces: python -m benchmarks.service [FILTER]

Each row is 3x3 stride 2 max pooling over loopback, on kept-alive connections. The floor is a bare
socket in another process that takes the same request and returns as many bytes.
"""

import concurrent.futures
import gzip
import json
import multiprocessing
import socket
import sys
import time
from collections.abc import Callable

import httpx
import numpy as np

from poolserve.core.tensors import documents
from poolserve.kernels.plan import Array
from tests.support import messages
from tests.support.messages import POOL, head, tensor, to_npy
from tests.support.server import running

PARAMS = {"kernel_size": 3, "stride": 2, "padding": 1}
TARGET = str(httpx.URL(POOL, params=PARAMS))
SECONDS = 0.6
TINY = (1, 1, 8, 8)
SMALL = (1, 16, 64, 64)
MEDIUM = (1, 64, 112, 112)
LARGE = (8, 64, 112, 112)


def post(body: bytes, target: str = TARGET, **headers: str) -> bytes:
    return messages.post(target, body, **headers)


def multipart(x: Array) -> bytes:
    form = httpx.Request("POST", "http://test", files={"input": to_npy(x)})
    return post(form.read(), content_type=form.headers["content-type"])


def chunked(x: Array) -> bytes:
    body = to_npy(x)
    size = 1 << 16
    chunks = [body[at : at + size] for at in range(0, len(body), size)]
    return head(TARGET, transfer_encoding="chunked") + b"".join(b"%x\r\n%b\r\n" % (len(c), c) for c in [*chunks, b""])


def inference(x: Array) -> bytes:
    given = {"name": "input", "datatype": "FP32", "shape": x.shape, "parameters": {"binary_data_size": x.nbytes}}
    text = json.dumps({"parameters": PARAMS | {"binary_data_output": True}, "inputs": [given]}).encode()
    target = POOL.replace("v1/pool", "v2/models") + "/infer"
    return post(text + x.tobytes(), target, inference_header_content_length=str(len(text)))


def gradient(x: Array) -> bytes:
    form = httpx.Request("POST", "http://test", files={"input": to_npy(x), "grad_output": to_npy(x[..., ::2, ::2])})
    return post(form.read(), TARGET.replace("pool", "backward", 1), content_type=form.headers["content-type"])


def validation(x: Array) -> bytes:
    body = {"params": PARAMS, "input": {"shape": x.shape, "dtype": x.dtype.name}}
    return post(json.dumps(body).encode(), POOL.replace("pool", "validate", 1))


INTERFACES: dict[str, Callable[[Array], bytes]] = {
    "npy": lambda x: post(to_npy(x)),
    "npz with indices": lambda x: post(to_npy(x), f"{TARGET}&return_indices=true"),
    "multipart": multipart,
    "base64": lambda x: post(b"".join(documents.write({"input": x}, "b64")[1])),
    "data": lambda x: post(b"".join(documents.write({"input": x}, "data")[1])),
    "OIP binary": inference,
    "chunked": chunked,
    "Fortran npy": lambda x: post(to_npy(np.asfortranarray(x))),
    "gzip": lambda x: post(gzip.compress(to_npy(np.maximum(x, 0)), 1), content_encoding="gzip"),
    "bfloat16 npy": lambda x: post(to_npy(x.astype("bfloat16"))),
    "gradient, multipart": gradient,
    "validation": validation,
}
ROWS = [  # interface, shape, connections
    *(("npy", shape, connections) for connections in (1, 16) for shape in (TINY, SMALL, MEDIUM, LARGE)),
    *(
        (name, shape, 1)
        for name in ("npz with indices", "multipart", "base64", "OIP binary", "bfloat16 npy", "gradient, multipart")
        for shape in (TINY, MEDIUM, LARGE)
    ),
    *(("data", shape, 1) for shape in (TINY, SMALL, MEDIUM)),
    *((name, LARGE, 1) for name in ("chunked", "Fortran npy", "gzip")),
    *(("validation", LARGE, connections) for connections in (1, 16)),
    ("base64", MEDIUM, 16),
]


def exchange(connection: socket.socket, request: bytes, buffer: memoryview) -> int:
    """Returns the reply's length."""
    connection.sendall(request)
    filled = connection.recv_into(buffer[:4096])
    start = bytes(buffer[:filled]).partition(b"\r\n\r\n")[0]
    assert start.startswith(b"HTTP/1.1 200"), bytes(buffer[:filled])
    length = len(start) + 4 + int(start.split(b"content-length: ")[1].split()[0])
    if filled < length:
        connection.recv_into(buffer[filled:length], 0, socket.MSG_WAITALL)
    return length


def connect(port: int) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def time_requests(port: int, request: bytes) -> tuple[list[float], int]:
    buffer = memoryview(np.empty(32 << 20, np.uint8))
    times = []
    with connect(port) as connection:
        length = exchange(connection, request, buffer)
        while len(times) < 5 or time.perf_counter() - times[0][0] < SECONDS:
            began = time.perf_counter()
            exchange(connection, request, buffer)
            times.append((began, time.perf_counter()))
    return [ended - began for began, ended in times], length


def serve_floor(listener: socket.socket, request_length: int, reply_length: int) -> None:
    buffer = bytearray(request_length)
    reply = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % reply_length
    reply += bytes(reply_length)
    with listener.accept()[0] as connection:
        while connection.recv_into(buffer, 0, socket.MSG_WAITALL):
            connection.sendall(reply)


def time_floor(request: bytes, reply_length: int) -> float:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        floor = multiprocessing.Process(target=serve_floor, args=(listener, len(request), reply_length), daemon=True)
        floor.start()
        return float(np.median(time_requests(listener.getsockname()[1], request)[0]))


def measure(port: int, name: str, shape: tuple[int, ...], connections: int) -> str:
    request = INTERFACES[name](tensor(*shape))
    with concurrent.futures.ThreadPoolExecutor(connections) as threads:
        results = list(threads.map(time_requests, [port] * connections, [request] * connections))
    p50, p99 = np.percentile(np.concatenate([times for times, _ in results]), [50, 99]) * 1e3
    rate = sum(len(times) / sum(times) for times, _ in results)
    floor = f"{time_floor(request, results[0][1]) * 1e3:.3f}" if connections == 1 else ""
    size = "x".join(map(str, shape))
    megabytes = rate * len(request) / 1e6
    return f"| {name} | {size} | {connections} | {p50:.3f} | {p99:.3f} | {floor} | {rate:.0f} | {megabytes:.0f} |"


def main() -> None:
    print(
        "| interface | shape | connections | p50 ms | p99 ms | floor ms | requests/s | MB/s in |\n" + "|---" * 8 + "|"
    )
    with running() as server:
        for row in ROWS:
            if all(word in row[0] for word in sys.argv[1:]):
                print(measure(server.port, *row), flush=True)


if __name__ == "__main__":
    main()
