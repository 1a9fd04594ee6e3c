"""The client for asyncio. Long copies run on threads, so the event loop stays free."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, cast

import httpx

from poolserve.client.base import BaseClient, PoolMethod
from poolserve.client.session import Pair, Session
from poolserve.client.steps import Pause, Step, Steps, T, Together, Work
from poolserve.client.wire import IncomingReply, Request
from poolserve.kernels.plan import Array

P = ParamSpec("P")
Later = Coroutine[Any, Any, T]

_INSTANT_BYTES = 1 << 18


def _awaited(call: Callable[Concatenate[Session, P], Steps[T]]) -> Callable[Concatenate["AsyncClient", P], Later[T]]:
    @functools.wraps(call)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(call(self._session, *args, **kwargs))

    return method


class AsyncClient(BaseClient):
    """`Client` with calls to await. Close it, or use it in `async with`."""

    def _connect(self, options: dict[str, Any]) -> None:
        self._http = httpx.AsyncClient(**options)

    pool = cast("PoolMethod[Later[Array], Later[Pair]]", _awaited(Session.pool))
    backward = _awaited(Session.backward)
    compare = _awaited(Session.compare)
    validate = _awaited(Session.validate)
    translate = _awaited(Session.translate)
    operators = _awaited(Session.operators)
    describe = _awaited(Session.describe)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run(self, steps: Steps[T]) -> T:
        try:
            step = next(steps)
            while True:
                try:
                    outcome = await self._do(step)
                except Exception as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(outcome)
        except StopIteration as end:
            return cast(T, end.value)

    async def _do(self, step: Step) -> Any:
        match step:
            case Request():
                return await self._send(step)
            case Pause():
                return await asyncio.sleep(step.seconds)
            case Work():
                return step.function() if step.size <= _INSTANT_BYTES else await asyncio.to_thread(step.function)
            case Together():
                return await self._run_together(step)

    async def _send(self, request: Request) -> IncomingReply:
        async with self._http.stream(**request.arguments(asynchronous=True)) as response:
            reply = IncomingReply(request, response)
            async for chunk in response.aiter_bytes():
                reply.feed(chunk)
        return reply

    async def _run_together(self, step: Together) -> None:
        waiting, done = iter(step.tasks), 0

        async def lane() -> None:
            nonlocal done
            for task in waiting:
                await self._run(task)
                done += 1
                step.report(done / len(step.tasks))

        try:
            async with asyncio.TaskGroup() as lanes:
                for _ in range(self._concurrency):
                    lanes.create_task(lane())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
