"""The client that blocks. It sends the pieces of a large tensor on threads."""

import functools
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import Any, Concatenate, ParamSpec, Self, cast

import httpx

from poolserve.client.base import BaseClient, PoolMethod
from poolserve.client.session import Pair, Session
from poolserve.client.steps import Pause, Step, Steps, T, Together, Work
from poolserve.client.wire import IncomingReply, Request
from poolserve.kernels.plan import Array

P = ParamSpec("P")


def _blocking(call: Callable[Concatenate[Session, P], Steps[T]]) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(call)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(call(self._session, *args, **kwargs), threading.Event())

    return method


class Client(BaseClient):
    """Calls the service at `url`. Threads may share one client."""

    def _connect(self, options: dict[str, Any]) -> None:
        self._http = httpx.Client(**options)
        weakref.finalize(self, self._http.close)

    pool = cast("PoolMethod[Array, Pair]", _blocking(Session.pool))
    backward = _blocking(Session.backward)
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

    def _run(self, steps: Steps[T], abandoned: threading.Event) -> T:
        try:
            step = next(steps)
            while not abandoned.is_set():
                try:
                    outcome = self._do(step, abandoned)
                except Exception as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(outcome)
        except StopIteration as end:
            return cast(T, end.value)
        raise CancelledError

    def _do(self, step: Step, abandoned: threading.Event) -> Any:
        match step:
            case Request():
                return self._send(step)
            case Pause():
                return abandoned.wait(step.seconds)
            case Work():
                return step.function()
            case Together():
                return self._run_together(step)

    def _send(self, request: Request) -> IncomingReply:
        with self._http.stream(**request.arguments(asynchronous=False)) as response:
            reply = IncomingReply(request, response)
            for chunk in response.iter_bytes():
                reply.feed(chunk)
        return reply

    def _run_together(self, step: Together) -> None:
        threads, abandoned = ThreadPoolExecutor(self._concurrency, "poolserve"), threading.Event()
        try:
            futures = [threads.submit(self._run, task, abandoned) for task in step.tasks]
            for done, future in enumerate(as_completed(futures), 1):
                future.result()
                step.report(done / len(futures))
        finally:
            abandoned.set()
            threads.shutdown(wait=False, cancel_futures=True)  # an error or Ctrl-C waits for no reply
