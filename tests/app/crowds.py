"""Crowds of cheap requests that are costly to answer, sent on loopback for a few seconds beside an ordinary client."""

import asyncio
import collections
import contextlib
import gzip
import json
import multiprocessing
import resource
import socket
import time
from typing import NamedTuple

import numpy as np
import psutil

from tests.app.wire import LONG_JOB, read_reply, request
from tests.support.messages import HALVE, head, post, tensor, to_npy
from tests.support.server import running
from tests.support.tensor_files import claiming

MIB = 1 << 20
SIZING_MIB = 768 + 96  # as serving.md gives it for the defaults, without connections and translations


class Crowd(NamedTuple):
    """Each member sends `make()`, then sends and reads so many bytes ten times a second, and starts again when done."""

    make: object
    members: int
    drip: int = 0
    sip: int = MIB
    leaves_after: float = 99
    most_mib: int = SIZING_MIB
    address: str = "127.0.0.1"  # by default that of the ordinary client, so that nothing tells them apart


class Outcome(NamedTuple):
    statuses: collections.Counter  # of the ordinary client
    slowest: float
    slowest_health: float
    peak: int


def zipped(target, body):
    return post(target, gzip.compress(body, 1), content_encoding="gzip")


def padded(size):
    return request(np.ones((1, 1, 1), np.int8), f"/v1/pool/onnx.MaxPool?kernel_shape=1&pads=0,{size}")


def begun_upload():
    start = claiming((1, 8, 512, 512))
    return head(content_length=len(start) + 8 * MIB) + start + bytes(20_000)


def long_window():
    target = "/v1/pool/torch.nn.AvgPool1d?kernel_size=32000001&stride=1&padding=16000000"
    return zipped(target, to_npy(np.zeros((1, 32_000_000), np.float32)))


def counterparts():
    fields = {"output_size": "7,11,13"}
    draft = {"operator": "torch.nn.AdaptiveAvgPool3d", "fields": fields, "shape": "1,1,300,500,700", "dtype": "float32"}
    return post("/playground/counterparts", json.dumps(draft | {"url": ""}).encode())


def numbers(side):
    return json.dumps({"input": {"dtype": "float32", "data": np.zeros((1, side, side), int).tolist()}}).encode()


PORT = {"source": "onnx.GlobalMaxPool", "target": "onnx.MaxPool", "input": {"shape": [1, 1, 4], "dtype": "float32"}}
JUNK = b'{"":0},' * 4_000_000
CROWDS = {
    "long jobs": Crowd(lambda: request(tensor(1, 1, 1000, dtype="float16"), LONG_JOB), 8),
    "long jobs that are left": Crowd(lambda: request(tensor(1, 1, 1000, dtype="float16"), LONG_JOB), 8, 0, MIB, 0.3),
    "much scratch space": Crowd(long_window, 4, sip=64 * MIB),
    "dripping uploads": Crowd(begun_upload, 500, drip=10),
    "compressed uploads that stall": Crowd(lambda: zipped(HALVE, to_npy(np.zeros((8, 512, 512), "f4")))[:-9], 300),
    "junk in JSON": Crowd(lambda: zipped(HALVE, b'{"params":{"a":[%b0]}}' % JUNK), 16),
    "junk in data": Crowd(lambda: zipped(HALVE, b'{"input":{"dtype":"int8","data":[%b0]}}' % (b"[]," * 10**7)), 16),
    "huge replies read slowly": Crowd(lambda: padded(500_000_000), 4, sip=MIB // 10),
    "large replies read slowly": Crowd(lambda: padded(250_000_000), 8, sip=MIB // 10),
    "many replies read slowly": Crowd(lambda: padded(20_000_000), 200, sip=MIB // 20),
    "counterparts": Crowd(counterparts, 100, most_mib=200),
    "numbers as text": Crowd(lambda: zipped(HALVE, numbers(200)), 300, most_mib=200),
    "more numbers as text": Crowd(lambda: post(HALVE, numbers(400)), 300),
    "descriptions": Crowd(lambda: head("/v1/operators/ascend.Pooling", "GET"), 900, most_mib=200),
    "metrics": Crowd(lambda: head("/metrics", "GET"), 500, most_mib=200),
    "more connections than are kept": Crowd(
        lambda: head(HALVE, x="x" * 60_000, content_length=65_000) + b" " * 64_000,
        1500,
        most_mib=350,
        address="127.0.0.2",
    ),
    "chunks of one byte": Crowd(lambda: head(transfer_encoding="chunked") + b"1\r\n \r\n" * 200_000, 100),
    "requests sent ahead": Crowd(lambda: head("/openapi.json", "GET", x="x" * 2000) * 500, 300, sip=0, most_mib=200),
}


async def _member(port, crowd, sent):
    loop = asyncio.get_running_loop()
    while True:
        with socket.socket() as connection, contextlib.suppress(OSError):
            connection.setblocking(False)
            connection.bind((crowd.address, 0))
            async with asyncio.timeout(crowd.leaves_after):
                await loop.sock_connect(connection, ("127.0.0.1", port))
                await loop.sock_sendall(connection, sent)
                await _sip(connection, crowd)


async def _sip(connection, crowd):
    left = None
    while left is None or left > 0:
        await asyncio.sleep(0.1)
        with contextlib.suppress(BlockingIOError):
            connection.send(bytes(crowd.drip))
            for start in range(0, crowd.sip, MIB):
                if not (data := connection.recv(min(crowd.sip - start, MIB))):
                    return
                left = int(data.partition(b"content-length: ")[2].split()[0]) if left is None else left
                left -= len(data)


def _gather(port, name, seconds, ready):
    async def members():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.gather(*(_member(port, crowd, sent) for _ in range(crowd.members)))

    crowd = CROWDS[name]
    sent = crowd.make()
    resource.setrlimit(resource.RLIMIT_NOFILE, (2048, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    ready.set()
    asyncio.run(members())


def run(server, name, seconds):
    spawn = multiprocessing.get_context("spawn")
    process = psutil.Process(server.process.pid)
    crowd = spawn.Process(target=_gather, args=(server.port, name, seconds, ready := spawn.Event()), daemon=True)
    crowd.start()
    assert ready.wait(60)
    ordinary = request(tensor(8, 64, 112, 112)), post("/v1/translate", json.dumps(PORT).encode())

    def timed(sent):
        began = time.monotonic()
        with server.connect() as connection:
            connection.sendall(sent)
            return read_reply(connection).status_code, time.monotonic() - began

    async def while_crowded(function, *arguments):
        results = []
        while crowd.is_alive():
            results.append(await asyncio.to_thread(function, *arguments))
            await asyncio.sleep(0.02)
        return results

    async def watch():
        clients = (while_crowded(timed, sent) for sent in (*ordinary, head("/health/ready", "GET")))
        return await asyncio.gather(*clients, while_crowded(lambda: process.memory_info().rss))

    pooled, translated, health, sizes = asyncio.run(watch())
    assert crowd.exitcode == 0
    statuses = collections.Counter(status for status, _ in pooled + translated + health)
    return Outcome(statuses, *(max(taken for _, taken in each) for each in (pooled, health)), max(sizes))


def report():
    """Returns whether every promise held."""
    held = True
    for name in CROWDS:
        with running(log_level="warning") as server:
            idle = psutil.Process(server.process.pid).memory_info().rss
            statuses, slowest, health, peak = run(server, name, 15)
        figures = (
            f"slowest 26 MB request {slowest:.2f} s, health {health:.2f} s, {(peak - idle) / MIB:.0f} MiB over idle"
        )
        print(f"{name}: {dict(statuses)}, {figures}", flush=True)
        held &= statuses.keys() == {200} and health < 1 and peak - idle < SIZING_MIB * MIB
    return held
