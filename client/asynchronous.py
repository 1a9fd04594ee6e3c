"""The client for asyncio. Long copies run on threads, so the event loop stays free."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, cast

import httpx

from poolserve.client.base import BaseClient
from poolserve.client.overloads import AsyncBackwardMethod, AsyncPoolMethod
from poolserve.client.session import Session
from poolserve.client.steps import Copy, Pause, Result, Step, Steps, Together
from poolserve.client.wire import IncomingReply, Request

Parameters = ParamSpec("Parameters")

_INSTANT_BYTES = 1 << 18  # a copy up to this size is not worth a thread


def _awaited(
    call: Callable[Concatenate[Session, Parameters], Steps[Result]],
) -> Callable[Concatenate["AsyncClient", Parameters], Coroutine[Any, Any, Result]]:
    """Return one of a session's calls as an async method that runs its steps."""

    @functools.wraps(call)
    async def method(self: "AsyncClient", /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        steps = call(self._session, *args, **kwargs)
        return await self._run(steps)

    return method


class AsyncClient(BaseClient):
    """`Client` with calls to await. Close it, or use it in `async with`."""

    def _connect(self, options: dict[str, Any]) -> None:
        self._http = httpx.AsyncClient(**options)

    pool = cast(AsyncPoolMethod, _awaited(Session.pool))
    backward = cast(AsyncBackwardMethod, _awaited(Session.backward))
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

    async def _run(self, steps: Steps[Result]) -> Result:
        """Carry out a call's steps, and return its result."""
        try:
            step = next(steps)
            while True:
                try:
                    outcome = await self._carry_out(step)
                except Exception as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(outcome)
        except StopIteration as end:
            return cast(Result, end.value)

    async def _carry_out(self, step: Step) -> object:
        match step:
            case Request():
                return await self._send(step)
            case Pause():
                await asyncio.sleep(step.seconds)
            case Copy():
                if step.byte_count <= _INSTANT_BYTES:
                    return step.function()
                return await asyncio.to_thread(step.function)
            case Together():
                await self._run_together(step)
        return None

    async def _send(self, request: Request) -> IncomingReply:
        async with self._http.stream(**request.httpx_arguments(asynchronous=True)) as response:
            reply = IncomingReply(request, response)
            async for chunk in response.aiter_bytes():
                reply.feed(chunk)
        return reply

    async def _run_together(self, step: Together) -> None:
        waiting = iter(step.tasks)  # shared, so that each task goes to the first worker that is free
        done = 0

        async def worker() -> None:
            nonlocal done
            for task in waiting:
                await self._run(task)
                done += 1
                step.report(done / len(step.tasks))

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(self._concurrency):
                    workers.create_task(worker())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
