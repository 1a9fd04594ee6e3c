from tests.app.load import LEAKY, MB, overload, resident, soak
from tests.service import running


def test_overload_gives_right_answers_or_503_within_the_budget():
    with running(max_inflight_bytes="16MiB", room_wait_seconds=0.02) as server:
        before = resident(server)
        outcomes, peak, _ = overload(server, 32, (2, 64, 112, 112), seconds=1.5)
    assert outcomes.keys() == {"right", "shed"}
    assert peak - before < 64 * MB


def test_a_soak_leaves_memory_flat(server):
    assert soak(server, 2000, warm_up=500) < 8 * MB


def test_the_soak_notices_a_planted_leak():
    with running(command=("-c", LEAKY)) as server:
        assert soak(server, 2000, warm_up=500) > 8 * MB
