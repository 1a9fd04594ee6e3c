"""Time the clients against a raw socket that talks to the same service: python -m benchmarks.client

The socket sends a request that was built beforehand and receives into a buffer that it keeps. The clients start from
an array and end with new arrays. All take turns on kept-alive loopback connections, and each figure is a median.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any

import httpx
import numpy as np

from benchmarks.service import LARGE, MEDIUM, TINY, connect, exchange, post
from poolserve.client import AsyncClient, Client
from tests.support.messages import tensor, to_npy
from tests.support.server import Server, running

OPERATOR = "torch.nn.MaxPool2d"
ROUNDS = 25
HALVING = {"kernel_size": 3, "stride": 2, "padding": 1}
ROWS: list[tuple[str, tuple[int, ...], dict[str, Any]]] = [
    ("3x3 stride 2", TINY, HALVING),
    ("3x3 stride 2", MEDIUM, HALVING),
    ("3x3 stride 2", LARGE, HALVING),
    ("with indices", LARGE, HALVING | {"return_indices": True}),
    ("3x3 stride 1", LARGE, HALVING | {"stride": 1}),
    ("whole plane", LARGE, {"kernel_size": 112}),
]


def medians(runners: list[Callable[[], object]]) -> list[float]:
    times = np.empty((ROUNDS, len(runners)))
    for turn, column in np.ndindex(times.shape):
        began = time.perf_counter()
        runners[column]()
        times[turn, column] = time.perf_counter() - began
    return list(np.median(times, axis=0))


def measure(server: Server, shape: tuple[int, ...], params: dict[str, Any]) -> list[float]:
    x = tensor(*shape)
    buffer = memoryview(np.empty(32 << 20, np.uint8))
    request = post(to_npy(x), str(httpx.URL(f"/v1/pool/{OPERATOR}", params=params)))
    with connect(server.port) as socket, Client(server.url) as client, asyncio.Runner() as loop:
        twin = AsyncClient(server.url)

        async def pool_and_drop() -> None:  # asyncio.Runner would format a result that it was given
            await twin.pool(OPERATOR, x, **params)

        times = medians(
            [
                lambda: exchange(socket, request, buffer),
                lambda: client.pool(OPERATOR, x, **params),
                lambda: loop.run(pool_and_drop()),
            ]
        )
        loop.run(twin.aclose())
    return times


def main() -> None:
    print("| job | shape | socket ms | Client ms | ratio | AsyncClient ms | ratio |\n" + "|---" * 7 + "|")
    with running(log_level="warning") as server:
        for name, shape, params in ROWS:
            raw, *clients = measure(server, shape, params)
            cells = " | ".join(f"{seconds * 1e3:.2f} | {seconds / raw:.2f}" for seconds in clients)
            print(f"| {name} | {'x'.join(map(str, shape))} | {raw * 1e3:.2f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
