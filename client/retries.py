"""Sends a request until the service answers it, and turns a refusal into an exception."""

import contextlib
import email.utils
import json
import random
import time
from http import HTTPStatus
from typing import NamedTuple

import httpx
import socksio

from poolserve.client.errors import ServiceError, TooLarge, Unavailable
from poolserve.client.steps import Pause, Steps
from poolserve.client.wire import IncomingReply, Request
from poolserve.schemas.operator.rules import RuleError, Violation

# In seconds.
_FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 10
_LONGEST_RETRY_AFTER = 60

_BUSY_STATUSES = (429, 502, 503, 504)  # the service itself sends 503, and a proxy the others
_DROPPED_CONNECTION = (httpx.NetworkError, httpx.RemoteProtocolError, httpx.ConnectTimeout)


class _Setback(NamedTuple):
    """A failure that may pass."""

    detail: str
    status: int | None = None
    retry_after: float = 0  # seconds


def send(request: Request, retries: int) -> Steps[IncomingReply]:
    """Return the reply to a request, if it is a success. No call changes the service, so any can be repeated."""
    attempts = 0
    while True:
        outcome = yield from _attempt(request)
        attempts += 1
        if isinstance(outcome, IncomingReply):
            return outcome
        if attempts > retries or outcome.retry_after > _LONGEST_RETRY_AFTER:
            detail = outcome.detail
            if attempts > 1:
                detail += f" (tried {attempts} times)"
            raise Unavailable(detail, outcome.status)
        yield Pause(outcome.retry_after + _backoff(attempts))


def _attempt(request: Request) -> Steps[IncomingReply | _Setback]:
    """Send a request once. Raise if it fails in a way that would only happen again."""
    try:
        reply: IncomingReply = yield request
    except _DROPPED_CONNECTION as error:
        return _Setback(f"cannot reach {_host_and_cause(error)}")
    except httpx.RequestError as error:
        raise ServiceError(f"no answer from {_host_and_cause(error)}") from error
    except socksio.SOCKSError as error:  # httpx does not wrap it
        raise ServiceError(f"the SOCKS proxy did not answer as one: {error}") from error
    if reply.status == HTTPStatus.OK:
        return reply
    if reply.status in _BUSY_STATUSES:
        return _Setback(str(_refusal(reply)), reply.status, _retry_after(reply))
    raise _refusal(reply)


def _backoff(attempts: int) -> float:
    """Return the seconds to wait: 0.1 to 0.2 after one attempt, 0.2 to 0.4 after two, and so on."""
    longest: float = min(_FIRST_PAUSE * 2 ** (attempts - 1), _LONGEST_PAUSE)
    return longest * random.uniform(0.5, 1)  # so that clients do not all come back at once


def _host_and_cause(error: httpx.RequestError) -> str:
    host = error.request.url.netloc.decode()
    cause = str(error) or type(error).__name__
    return f"{host}: {cause}"


def _retry_after(reply: IncomingReply) -> float:
    """Return the seconds that the header Retry-After asks for, as a number or as a date, or else 0."""
    text = reply.headers.get("retry-after", "")
    if text.isdecimal():
        return float(text)
    date = email.utils.parsedate_tz(text)
    if date is None:
        return 0
    return max(email.utils.mktime_tz(date) - time.time(), 0)


def _refusal(reply: IncomingReply) -> Exception:
    """Return the exception for the service's problem document or, as a proxy sends none, for the status alone."""
    detail = f"the server answered {reply.status} {reply.reason}"
    with contextlib.suppress(ValueError):
        match json.loads(reply.text):
            case {"violations": [_, *_] as violations}:
                return RuleError([Violation(**violation) for violation in violations])
            case {"detail": str(message), "allowed": allowed, "needed": needed}:
                return TooLarge(message, share=allowed / needed)
            case {"detail": str(message)}:
                detail = message
    if reply.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        return TooLarge(detail)
    return ServiceError(detail, reply.status)
