"""How a device's threads share the parts of jobs."""

import asyncio
import contextlib
import threading
import time

from poolserve.core.devices.workers import Workers


def test_a_small_job_gets_in_between_the_parts_of_a_large_one():
    order = []
    queued = threading.Event()

    def large(part):
        queued.wait(10)
        order.append(part)

    async def scenario(workers):
        jobs = [asyncio.create_task(workers.run(large, 4, 100))]
        await asyncio.sleep(0.05)
        jobs.append(asyncio.create_task(workers.run(lambda _: order.append("small"), 1, 0)))
        await asyncio.sleep(0)
        queued.set()
        await asyncio.gather(*jobs)

    with contextlib.closing(Workers("test", 1)) as workers:
        asyncio.run(scenario(workers))
    assert order.index("small") <= 1
    assert [part for part in order if part != "small"] == [0, 1, 2, 3]


def test_the_parts_of_one_job_run_side_by_side():
    together = threading.Barrier(3, timeout=10)
    done = []
    with contextlib.closing(Workers("test", 3)) as workers:
        asyncio.run(workers.run(lambda part: done.append((together.wait(), part)[1]), 9, 1))
    assert sorted(done) == list(range(9))


def test_a_caller_that_takes_part_counts_among_the_threads():
    threads = set()

    def run_part(part):
        threads.add(threading.get_ident())
        time.sleep(0.002)  # any other thread could take a part meanwhile

    with contextlib.closing(Workers("test", 3)) as workers:
        workers.run_blocking(run_part, parts=8, threads=1, takes_part=True, progress=None)
    assert threads == {threading.get_ident()}
