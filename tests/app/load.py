"""The overload, soak and crowd checks. `python -m tests.app.load` runs them at full size, and test_load.py in brief."""

import collections
import concurrent.futures
import gzip
import json
import random
import time

import numpy as np
import psutil

from poolserve.core.tensors import documents
from tests.app import crowds
from tests.app.wire import halved, read_reply, request
from tests.support.messages import HALVE, POOL, post, tensor, to_npy
from tests.support.server import running

MB = 10**6
# A server that keeps every request's record, to show that the soak notices.
LEAKY = """
from poolserve.app import server, settings
from poolserve.app.http.exchange import Exchange
kept, begin = [], Exchange.begin
Exchange.begin = lambda self, name: (kept.append(self), begin(self, name))
server.serve(settings.Settings())
"""


def resident(server):
    return psutil.Process(server.process.pid).memory_info().rss


def overload(server, clients, shape, seconds):
    """Returns how many answers were right, shed or wrong, the peak memory, and the slowest health check."""
    inputs = [tensor(*shape, seed=seed) for seed in range(4)]
    exchanges = [(request(x), to_npy(halved(x))) for x in inputs]
    deadline = time.monotonic() + seconds

    def client(number):
        (sent, expected) = exchanges[number % 4]
        outcomes = collections.Counter()
        with server.connect() as connection:
            while time.monotonic() < deadline:
                connection.sendall(sent)
                reply = read_reply(connection)
                shed = reply.status_code == 503 and "retry-after" in reply.headers
                outcomes["right" if reply.content == expected else "shed" if shed else "wrong"] += 1
        return outcomes

    peak = slowest = 0
    with concurrent.futures.ThreadPoolExecutor(clients) as threads:
        results = [threads.submit(client, number) for number in range(clients)]
        while concurrent.futures.wait(results, timeout=0.02).not_done:
            slowest = max(slowest, server.http.get("/health/ready").raise_for_status().elapsed.total_seconds())
            peak = max(peak, resident(server))
    return sum((result.result() for result in results), collections.Counter()), peak, slowest


def _mixed_request(rng):
    """Bytes to send, and the statuses that may come back; none if the client hangs up instead."""
    x = np.ones((1, rng.choice([1, 1, 1, 3, 40]), rng.randint(8, 64), rng.randint(8, 64)), rng.choice(["f2", "f4"]))
    target = f"{POOL}?kernel_size={rng.randint(2, 8)}&stride={rng.randint(1, 9)}&return_indices={rng.random() < 0.2}"
    form = rng.choice(documents.FORMS)
    check = json.dumps({"params": {"kernel_size": rng.randint(-9, 9999)}}).encode()
    return rng.choice(
        [
            lambda: (request(x, target), {200}),
            lambda: (request(np.asfortranarray(x), target), {200}),
            lambda: (post(target, b"".join(documents.write({"input": x[:, :2]}, form)[1])), {200}),
            lambda: (post(target, gzip.compress(to_npy(x), 1), content_encoding="gzip"), {200}),
            lambda: (post("/v1/validate/ascend.Pooling", check), {200}),
            lambda: (request(x, f"{HALVE}&padding={rng.randint(2, 10**9)}"), {422}),
            lambda: (request(x, f"/v1/pool/{rng.random()}"), {404}),
            lambda: (post(target, to_npy(x)[: rng.randrange(x.nbytes)]), {400}),
            lambda: (post(target, b"{" + rng.randbytes(50)), {400}),
            lambda: (request(x, target)[: rng.choice([rng.randrange(x.nbytes), None])], None),
        ]
    )()


def _send_mixed(server, count, rng):
    connection = server.connect()
    for _ in range(count):
        sent, statuses = _mixed_request(rng)
        connection.sendall(sent)
        if statuses:
            reply = read_reply(connection)
            assert reply.status_code in statuses, reply.text
        else:
            connection.close()
            connection = server.connect()
    connection.close()


def soak(server, count, warm_up):
    """Returns the growth of the server's memory over `count` mixed requests, after `warm_up` of them."""
    rng = random.Random(0)
    _send_mixed(server, warm_up, rng)
    before = resident(server)
    _send_mixed(server, count, rng)
    assert "Traceback" not in server.log()
    return resident(server) - before


def main():
    with running() as server:
        outcomes, peak, slowest = overload(server, 64, (8, 64, 112, 112), 10)
    print(f"64 clients x 26 MB: {dict(outcomes)}, peak {peak / 2**20:.0f} MiB, slowest health check {slowest:.3f} s")
    with running() as server:
        growth = soak(server, 100_000, 1000)
    with running(command=("-c", LEAKY)) as server:
        leak = soak(server, 10_000, 1000)
    print(f"100,000 mixed requests: {growth / MB:+.1f} MB; 10,000 with a planted leak: {leak / MB:+.1f} MB")
    return int(not crowds.report() or bool(outcomes["wrong"]) or peak >= 2**30 or not growth < 20 * MB <= leak)


if __name__ == "__main__":
    raise SystemExit(main())
