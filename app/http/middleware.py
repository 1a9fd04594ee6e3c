"""What happens around every request: the key, its id, errors as problem documents, metrics and the log."""

import hashlib
import hmac
import random
import re
import time
import traceback

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from poolserve.app.http import problems
from poolserve.app.http.exchange import Exchange
from poolserve.app.http.problems import ClientGone, Problem
from poolserve.app.http.service import Service
from poolserve.app.telemetry.logs import log

# Every other path needs the key, if one is set.
OPEN_PATHS = re.compile(r"/|/docs|/openapi\.json|/(v2/)?health/(live|ready)|/static/.*")
_HEALTH_PATHS = ("/health/", "/v2/health/")
_SAFE_ID = re.compile(rb"[\w.:=-]{1,128}")


class Middleware:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        key = service.settings.api_key
        self._key_digest = hashlib.sha256(key.get_secret_value().encode()).digest() if key else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        exchange = Exchange(self._service, scope, receive)
        scope["poolserve.exchange"] = exchange
        answer = _Answer(exchange, scope, send)
        problem = None
        try:
            if not scope["path"].startswith(_HEALTH_PATHS):
                await exchange.pace.take_turn()
            self._check_key(exchange, scope["path"])
            await self._app(scope, receive, answer.send)
        except Exception as error:
            problem = problems.as_problem(error)
            _forget_frames(error)
        finally:
            exchange.lease.keep(0)
            del scope["poolserve.exchange"]
        if problem:
            await answer.refuse(problem)
        answer.record(problem)

    def _check_key(self, exchange: Exchange, path: str) -> None:
        if self._key_digest and not OPEN_PATHS.fullmatch(path):
            scheme, _, key = exchange.headers.get(b"authorization", b"").partition(b" ")
            # Digests are compared so that the time tells nothing of the key's length either.
            matches = hmac.compare_digest(hashlib.sha256(key.strip()).digest(), self._key_digest)
            if not matches or scheme.lower() != b"bearer":
                detail = "the header Authorization: Bearer KEY is missing, or its key is wrong"
                raise Problem(401, detail, {"www-authenticate": "Bearer"})


def _forget_frames(error: BaseException | None) -> None:
    """Drop the frames of an exception and of each that led to it, as they hold the request's tensors."""
    if error:
        traceback.clear_frames(error.__traceback__)
        causes = {error.__cause__, error.__context__}
        error.__traceback__ = error.__cause__ = error.__context__ = None
        for cause in causes:
            _forget_frames(cause)


class _Answer:
    """Sends one request's reply with the service's own headers, and records it afterwards."""

    def __init__(self, exchange: Exchange, scope: Scope, send: Send) -> None:
        self._exchange = exchange
        self._scope = scope
        self._send = send
        request_id = exchange.headers.get(b"x-request-id")
        if not request_id or not _SAFE_ID.fullmatch(request_id):
            request_id = b"%032x" % random.getrandbits(128)
        self._id = request_id
        self._status = 0  # until the reply has begun
        self._sent = 0

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._status = message["status"]
            message["headers"] = [*message.get("headers", ()), *self._headers()]
        else:
            self._sent += len(message.get("body", b""))
        await self._send(message)

    def _headers(self) -> list[tuple[bytes, bytes]]:
        exchange = self._exchange
        timing = b"total;dur=%.3f" % ((time.perf_counter() - exchange.began) * 1e3)
        if exchange.timings:
            queued, computed = exchange.timings
            timing = b"queue;dur=%.3f, compute;dur=%.3f, %b" % (queued * 1e3, computed * 1e3, timing)
        headers = [(b"x-request-id", self._id), (b"server-timing", timing)]
        if exchange.device:
            headers.append((b"x-device", exchange.device.encode()))
        return headers

    async def refuse(self, problem: Problem) -> None:
        """Send the error at once. Then read the rest of the body, as closing now would destroy the reply."""
        if self._status or isinstance(problem, ClientGone):
            self._status = problem.status
            self._hang_up()
            return
        body = self._exchange.body
        media_type, text = problem.render(self._scope["path"])
        headers = {"content-type": media_type, "content-length": str(len(text)), **problem.headers}
        if not body.all_received and (problem.status in (408, 413) or b"expect" in self._exchange.headers):
            headers["connection"] = "close"
        raw_headers = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        await self.send({"type": "http.response.start", "status": problem.status, "headers": raw_headers})
        await self.send({"type": "http.response.body", "body": text, "more_body": True})
        ended = body.all_received or await body.discard()
        await self.send({"type": "http.response.body"})
        if not ended:
            self._hang_up()

    def _hang_up(self) -> None:
        if self._exchange.body.connection:
            self._exchange.body.connection.abort()

    def record(self, problem: Problem | None) -> None:
        """Count the request in the metrics, and log it."""
        exchange = self._exchange
        scope = self._scope
        route = getattr(scope.get("route"), "path", "other")
        seconds = time.perf_counter() - exchange.began
        received = exchange.body.received
        metrics = exchange.service.metrics
        metrics.record_request(route, exchange.operator, exchange.device, self._status, received, self._sent, seconds)
        if exchange.timings:
            metrics.record_job(exchange.operator, exchange.device, *exchange.timings)
        if route.startswith(_HEALTH_PATHS):
            level = "debug"
        elif self._status >= 500:
            level = "warning"
        else:
            level = "info"
        log(
            level,
            "request",
            id=self._id.decode(),
            method=scope["method"],
            route=route,
            operator=exchange.operator or None,
            device=exchange.device or None,
            status=self._status,
            received=received,
            sent=self._sent,
            ms=round(seconds * 1e3, 3),
            # Only the service's own troubles: the details of a 4xx may quote a client's values.
            detail=problem.detail if problem and problem.status >= 500 else None,
        )
