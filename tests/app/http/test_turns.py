import asyncio
import time

from poolserve.app.http.turns import Turns


def test_the_loop_goes_round_between_long_turns_which_keep_their_order():
    events = []
    turns = Turns()
    turns.connections = 12

    async def work(number):
        if not turns.is_free():
            await turns.wait()
        time.sleep(0.011)
        events.append(number)

    async def scenario():
        crowd = asyncio.gather(*map(work, range(12)))
        for _ in range(3):
            await asyncio.sleep(0)
        events.append("health")
        await crowd

    asyncio.run(scenario())
    assert events.index("health") <= 3
    assert [event for event in events if event != "health"] == list(range(12))
