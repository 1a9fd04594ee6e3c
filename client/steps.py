"""Lets the blocking and the async client share their logic. A call is a generator that yields these steps to either.

Request    send it; the generator gets the IncomingReply, or httpx's error is thrown into it
Pause      wait
Work       call the function, which may take a while; the generator gets its result
Together   run these generators, a few at a time, and stop at the first that fails
"""

import contextlib
import email.utils
import json
import random
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx
import socksio

from poolserve.client.errors import ServiceError, TooLarge, Unavailable
from poolserve.client.wire import IncomingReply, Request
from poolserve.schemas.operator.rules import RuleError, Violation

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_RETRY_AFTER = 0.2, 10, 60
_BUSY = (429, 502, 503, 504)  # 503 is the service's own word, and the others a proxy's
_DROPPED = (httpx.NetworkError, httpx.RemoteProtocolError, httpx.ConnectTimeout)


@dataclass
class Pause:
    seconds: float


@dataclass
class Work:
    function: Callable[[], Any]
    size: int  # the bytes that it passes over


@dataclass
class Together:
    tasks: Sequence["Steps[None]"]
    report: Callable[[float], object]  # takes the fraction done


Step = Request | Pause | Work | Together
Steps = Generator[Step, Any, T]


def send(request: Request, retries: int) -> Steps[IncomingReply]:
    """The reply, if it is a success. No call changes the service, so any can be repeated."""
    attempt = 0
    while True:
        try:
            reply: IncomingReply = yield request
        except _DROPPED as error:
            detail, status, asked = f"cannot reach {_origin(error)}: {_cause(error)}", None, 0.0
        except httpx.RequestError as error:
            raise ServiceError(f"no answer from {_origin(error)}: {_cause(error)}") from error
        except socksio.SOCKSError as error:  # httpx lets it through
            raise ServiceError(f"the SOCKS proxy did not answer as one: {error}") from error
        else:
            if reply.status == 200:
                return reply
            if reply.status not in _BUSY:
                raise _refusal(reply)
            detail, status, asked = str(_refusal(reply)), reply.status, _retry_after(reply)
        if attempt >= retries or asked > _LONGEST_RETRY_AFTER:
            raise Unavailable(detail + f" (tried {attempt + 1} times)" * (attempt > 0), status)
        yield Pause(asked + min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE) * random.uniform(0.5, 1))
        attempt += 1


def _origin(error: httpx.RequestError) -> str:
    return error.request.url.netloc.decode()


def _cause(error: httpx.RequestError) -> str:
    return str(error) or type(error).__name__


def _retry_after(reply: IncomingReply) -> float:
    """The header holds seconds or a date."""
    text = reply.headers.get("retry-after", "")
    if date := email.utils.parsedate_tz(text):
        return max(email.utils.mktime_tz(date) - time.time(), 0)
    return float(text) if text.isdecimal() else 0


def _refusal(reply: IncomingReply) -> Exception:
    """From the service's problem document or, as a proxy sends none, from the status alone."""
    with contextlib.suppress(ValueError):
        match problem := json.loads(reply.text):
            case {"violations": [_, *_]}:
                return RuleError([Violation(**violation) for violation in problem["violations"]])
            case {"detail": str(detail), "allowed": allowed, "needed": needed}:
                return TooLarge(detail, share=allowed / needed)
            case {"detail": str(detail)}:
                return (TooLarge if reply.status == 413 else ServiceError)(detail, reply.status)
    detail = f"the server answered {reply.status} {reply.reason}"
    return (TooLarge if reply.status == 413 else ServiceError)(detail, reply.status)
