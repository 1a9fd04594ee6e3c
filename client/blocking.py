"""The client that blocks. It sends the pieces of a large tensor on threads."""

import functools
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import Any, Concatenate, ParamSpec, Self, cast

import httpx

from poolserve.client.base import BaseClient
from poolserve.client.overloads import BackwardMethod, PoolMethod
from poolserve.client.session import Session
from poolserve.client.steps import Copy, Pause, Result, Step, Steps, Together
from poolserve.client.wire import IncomingReply, Request

Parameters = ParamSpec("Parameters")


def _blocking(
    call: Callable[Concatenate[Session, Parameters], Steps[Result]],
) -> Callable[Concatenate["Client", Parameters], Result]:
    """Return one of a session's calls as a method that runs its steps."""

    @functools.wraps(call)
    def method(self: "Client", /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        steps = call(self._session, *args, **kwargs)
        return self._run(steps, abandoned=threading.Event())

    return method


class Client(BaseClient):
    """Calls the service at `url`. Threads may share one client."""

    def _connect(self, options: dict[str, Any]) -> None:
        self._http = httpx.Client(**options)
        weakref.finalize(self, self._http.close)

    pool = cast(PoolMethod, _blocking(Session.pool))
    backward = cast(BackwardMethod, _blocking(Session.backward))
    compare = _blocking(Session.compare)
    validate = _blocking(Session.validate)
    translate = _blocking(Session.translate)
    operators = _blocking(Session.operators)
    describe = _blocking(Session.describe)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, steps: Steps[Result], abandoned: threading.Event) -> Result:
        """Carry out a call's steps, and return its result. Stop early if another thread sets `abandoned`."""
        try:
            step = next(steps)
            while not abandoned.is_set():
                try:
                    outcome = self._carry_out(step, abandoned)
                except Exception as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(outcome)
        except StopIteration as end:
            return cast(Result, end.value)
        raise CancelledError

    def _carry_out(self, step: Step, abandoned: threading.Event) -> object:
        match step:
            case Request():
                return self._send(step)
            case Pause():
                abandoned.wait(step.seconds)
            case Copy():
                return step.function()
            case Together():
                self._run_together(step)
        return None

    def _send(self, request: Request) -> IncomingReply:
        with self._http.stream(**request.httpx_arguments(asynchronous=False)) as response:
            reply = IncomingReply(request, response)
            for chunk in response.iter_bytes():
                reply.feed(chunk)
        return reply

    def _run_together(self, step: Together) -> None:
        threads = ThreadPoolExecutor(self._concurrency, thread_name_prefix="poolserve")
        abandoned = threading.Event()
        try:
            futures = [threads.submit(self._run, task, abandoned) for task in step.tasks]
            for done, future in enumerate(as_completed(futures), 1):
                future.result()  # raises the task's error
                step.report(done / len(futures))
        finally:
            abandoned.set()
            threads.shutdown(wait=False, cancel_futures=True)  # an error or Ctrl-C waits for no reply
