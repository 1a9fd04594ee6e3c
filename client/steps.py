"""The steps that a call asks of a client. They let the blocking and the async client share all their logic.

A call is a generator. It yields a step, and is sent the step's outcome or has its error thrown into it:

    reply = yield Request("/v1/limits")   # the client sends it, and gives back the `IncomingReply`
    yield Pause(0.2)
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from poolserve.client.wire import Request
from poolserve.core.typing import Progress

Result = TypeVar("Result")


@dataclass
class Pause:
    seconds: float


@dataclass
class Copy:
    """Call a function that copies tensors, which may take a while. The outcome is its result."""

    function: Callable[[], object]
    byte_count: int


@dataclass
class Together:
    """Run other generators, a few at a time, and stop at the first that fails."""

    tasks: Sequence["Steps[None]"]
    report: Progress


Step = Request | Pause | Copy | Together
Steps = Generator[Step, Any, Result]
