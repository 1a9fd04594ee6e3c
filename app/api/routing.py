"""A route without FastAPI's wrapping, which is a large part of the time of a small request."""

from collections.abc import Awaitable, Callable, Sequence

from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from poolserve.app.http.exchange import Exchange


class OperatorRoute(Route):
    """Serves a path that holds `{operator}`. `answer` gets the exchange and the query string."""

    def __init__(
        self, path: str, answer: Callable[[Exchange, bytes], Awaitable[Response]], methods: Sequence[str] = ("POST",)
    ) -> None:
        super().__init__(path, self, methods=list(methods))
        self._answer = answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["route"] = self
        exchange = Exchange.of(scope)
        exchange.begin(scope["path_params"]["operator"])
        reply = await self._answer(exchange, scope["query_string"])
        await reply(scope, receive, send)
