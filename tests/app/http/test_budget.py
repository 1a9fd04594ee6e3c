import asyncio
from types import SimpleNamespace

import pytest

from poolserve.app.http.memory import budget as budget_module
from poolserve.app.http.memory.budget import Budget, Lease
from poolserve.app.http.pace import Pace
from poolserve.app.http.problems import Problem
from poolserve.app.http.turns import Turns
from poolserve.core.tensors.elements import LimitError

MIB = 1 << 20


@pytest.fixture
def play(monkeypatch):
    """Runs `scenario(lease)` with a limit of 100 MiB and a ceiling of 200. `lease(size)` holds so many MiB."""

    async def run(scenario, wait_seconds):
        budget = Budget(100 * MIB, 200 * MIB, wait_seconds)

        async def lease(size=0, client="one"):
            made = Lease(budget, Pace(15, Turns()), client)
            made.pace.moved(size * MIB)
            await made.reserve(size * MIB)
            return made

        await scenario(lease)
        assert budget.used <= budget.ceiling

    def play(scenario, wait_seconds=0.3, linger=99, overstay=99):
        monkeypatch.setattr(budget_module, "_LINGER_SECONDS", linger)
        monkeypatch.setattr(budget_module, "_OVERSTAY_SECONDS", overstay)
        monkeypatch.setattr(budget_module, "_REVIEW_SECONDS", 0.01)
        asyncio.run(run(scenario, wait_seconds))

    return play


def test_the_budget_waits_sheds_and_never_deadlocks(play):
    async def scenario(lease):
        first = await lease(40)
        second = await lease(30)
        third = await lease()
        with pytest.raises(Problem, match="max_inflight_bytes"):
            await third.reserve(MIB, later=50 * MIB)  # it could start but not finish
        await third.reserve(100)
        # Each now needs more than is left: one goes past the limit, and the other follows when that one is done.
        waiting = asyncio.create_task(second.reserve(45 * MIB))
        await first.reserve(35 * MIB)
        assert not waiting.done()
        first.keep(0)
        await waiting

    play(scenario)


def test_a_request_over_the_limit_leaves_room_and_one_over_the_ceiling_is_refused(play):
    async def scenario(lease):
        large = await lease(130)
        _ = await lease(25)
        with pytest.raises(LimitError, match="max_inflight_bytes"):
            await large.reserve(71 * MIB)

    play(scenario)


def test_lingering_requests_stop_counting_and_are_left_alone_while_there_is_room(play):
    async def scenario(lease):
        slow = [await lease(50), await lease(50)]
        await lease(60)
        assert [each.pace.evicted for each in slow] == [False, False]

    play(scenario, linger=0)


def test_a_request_that_still_grows_still_counts(play, monkeypatch):
    """Or a busy second would let more uploads in, which makes the next second busier."""

    async def scenario(lease):
        monkeypatch.setattr(budget_module, "time", SimpleNamespace(monotonic=lambda: 0))
        stuck = await lease(10)
        growing = await lease(50)
        budget_module.time.monotonic = lambda: 5
        await growing.reserve(10 * MIB)
        with pytest.raises(Problem, match="max_inflight_bytes"):
            await lease(50)
        assert stuck.lingers
        assert not growing.lingers

    play(scenario, linger=1)


def test_the_newest_lingering_request_gives_way_when_they_take_too_much(play):
    async def scenario(lease):
        slow = [await lease(60), await lease(60), await lease(60)]
        waiting = asyncio.create_task(lease(50))
        while not slow[-1].pace.evicted:
            assert not waiting.done()
            await asyncio.sleep(0.01)
        slow[-1].keep(0)
        await waiting
        assert [each.pace.evicted for each in slow] == [False, False, True]

    play(scenario, linger=0)


@pytest.mark.parametrize(("overstay", "is_upload", "evicted"), [(0, True, True), (99, True, False), (0, False, False)])
def test_a_request_that_overstays_gives_way_to_a_smaller_upload(play, overstay, is_upload, evicted):
    async def scenario(lease):
        slow = await lease(130)
        other = await lease()
        other.pace.moved(MIB)
        with pytest.raises(Problem, match="max_inflight_bytes"):
            await (other.reserve(MIB, later=99 * MIB) if is_upload else other.reserve(100 * MIB))
        assert slow.pace.evicted == evicted

    play(scenario, linger=0, overstay=overstay)


def test_uploads_and_clients_that_hold_little_go_first(play):
    async def scenario(lease):
        full = await lease(70)
        _ = await lease(30)
        order = []

        async def ask(name, client, size, later=0):
            asking = await lease(client=client)
            asking.pace.moved(bool(later) * MIB)
            await asking.reserve(size * MIB, later * MIB)
            order.append(name)
            asking.keep(0)

        asks = [("inflating", "two", 5), ("same client", "one", 1, 9), ("other client", "two", 1, 40)]
        waiting = asyncio.gather(*(ask(*each) for each in asks))
        await asyncio.sleep(0.02)
        full.keep(0)
        await waiting
        assert order == ["other client", "same client", "inflating"]

    play(scenario, wait_seconds=30)


def test_a_request_that_asks_for_far_more_than_it_sent_leaves_a_quarter_of_the_limit(play):
    async def scenario(lease):
        await lease(50)
        inflating = await lease()
        with pytest.raises(Problem, match="max_inflight_bytes"):
            await inflating.reserve(30 * MIB)
        await inflating.reserve(20 * MIB)

    play(scenario, wait_seconds=0.02)
