import time
from collections.abc import Callable, Hashable
from typing import TypeVar

Name = TypeVar("Name", bound=Hashable)


def best_times(runners: dict[Name, Callable[[], object]], rounds: int = 5, pause: float = 0) -> dict[Name, float]:
    """The shortest time of each runner in seconds. They take turns, so that noise reaches all alike."""
    best = dict.fromkeys(runners, float("inf"))
    for turn in range(rounds):
        for name, run in runners.items():
            if turn and best[name] > max(0.05, 4 * sorted(best.values())[:3][-1]):
                continue  # slow, and far behind
            time.sleep(pause)
            spent = 0.0
            while spent < 0.01 + pause / 4:  # after a pause, the cores must wake again
                began = time.perf_counter()
                run()
                elapsed = time.perf_counter() - began
                best[name], spent = min(best[name], elapsed), spent + elapsed
    return best
