"""A route without FastAPI's wrapping, which is a large part of the time of a small request."""

from collections.abc import Awaitable, Callable

from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from poolserve.app.http.exchange import Exchange


class OperatorRoute(Route):
    """Serves POST at a path that holds `{operator}`. `answer` gets the exchange and the query string."""

    def __init__(self, path: str, answer: Callable[[Exchange, bytes], Awaitable[Response]]) -> None:
        super().__init__(path, self, methods=["POST"])
        self._answer = answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["route"], exchange = self, Exchange.of(scope)
        exchange.begin(scope["path_params"]["operator"])
        reply = await self._answer(exchange, scope["query_string"])
        await reply(scope, receive, send)
