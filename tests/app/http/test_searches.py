import asyncio
import functools
import os
import time

import pytest

from poolserve.app.http.problems import Problem
from poolserve.app.http.searches import Searches


def stuck_until(path):
    while not path.exists():
        time.sleep(0.01)
    return os.getpid()


def test_batches_leave_a_process_for_translations_and_their_queue_is_bounded(tmp_path):
    async def scenario():
        searches = Searches(most_waiting=5, wait_seconds=60)
        stuck = functools.partial(stuck_until, tmp_path / "go")
        batches = [asyncio.create_task(searches.run(stuck, "one", is_batch=True)) for _ in range(20)]
        try:
            assert await searches.run(os.getpid, "one", is_batch=False) != os.getpid()
        finally:
            (tmp_path / "go").touch()
        outcomes = await asyncio.gather(*batches, return_exceptions=True)
        assert [getattr(each, "status", 200) for each in outcomes] == [200] * 6 + [503] * 14

    asyncio.run(scenario())


def test_clients_take_turns():
    async def scenario():
        searches = Searches(most_waiting=99, wait_seconds=60)
        order = []

        async def ask(client):
            await searches.run(os.getpid, client, is_batch=False)
            order.append(client)

        await asyncio.gather(*map(ask, ["busy"] * 50 + ["other"]))
        assert order.index("other") < 5

    asyncio.run(scenario())


def test_a_process_that_dies_costs_only_its_own_search():
    async def scenario():
        searches = Searches(most_waiting=5, wait_seconds=60)
        with pytest.raises(Problem, match="stopped"):
            await searches.run(functools.partial(os._exit, 1), "one", is_batch=False)
        assert await searches.run(functools.partial(abs, -3), "one", is_batch=False) == 3

    asyncio.run(scenario())
