"""Errors as RFC 9457 problem documents."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from starlette.exceptions import HTTPException

from poolserve.core.call import OperandError
from poolserve.core.devices.errors import DeviceUnavailable, UnknownDevice
from poolserve.core.tensors.documents import TextTooLong
from poolserve.core.tensors.elements import CastError, LimitError, TensorError
from poolserve.kernels.plan import PositionError
from poolserve.schemas.names import UnknownOperator
from poolserve.schemas.operator.rules import RuleError, Violation

MEDIA_TYPE = "application/problem+json"
_STATUSES = {
    TextTooLong: 413,
    TensorError: 400,
    UnknownOperator: 404,
    CastError: 422,
    OperandError: 422,
    PositionError: 422,
    UnknownDevice: 422,
    DeviceUnavailable: 503,
}


class ProblemDocument(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="The cause.")
    violations: list[Violation] | None = Field(None, description="With 422: every broken rule.")
    closest: str | None = Field(None, description="With 404 for an operator's description: the most similar name.")
    limit: str | None = Field(None, description="With 413: the setting that was passed.")
    allowed: float | None = Field(None, description="With 413: that setting's value.")
    needed: float | None = Field(None, description="With 413: what the request needs, if that is known.")
    error: str | None = Field(None, description="Under /v2: `detail` again, where that protocol's clients look.")


class Problem(Exception):
    """Raise it anywhere within a request to answer with a problem document."""

    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None, **members: Any) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail
        self.members = members
        self.headers = {"retry-after": "1"} if status == 503 else {}
        self.headers.update(headers or {})

    def render(self, path: str) -> tuple[str, bytes]:
        """Return the media type and the text of the reply to a request for `path`."""
        title = HTTPStatus(self.status).phrase
        document = ProblemDocument(title=title, status=self.status, detail=self.detail, **self.members)
        media_type = MEDIA_TYPE
        if path.startswith("/v2"):
            document.error = self.detail
            media_type = "application/json"  # KServe's client reads no other error
        absent = {name for name, value in document if value is None}
        return media_type, document.model_dump_json(exclude=absent).encode()


class ClientGone(Problem):
    """Nobody is left to answer. 499 is what logs and metrics call this, after nginx."""

    def __init__(self) -> None:
        super().__init__(499, "the client has gone")


def as_problem(error: Exception) -> Problem:
    """Return the answer to any error. One that no request should be able to cause is logged, and becomes a 500."""
    match error:
        case Problem():
            return error
        case RuleError():
            advice = getattr(error, "__notes__", ())
            return Problem(422, "; ".join([str(error), *advice]), violations=error.violations)
        case LimitError():
            return Problem(413, str(error), None, **error.figures)
        case HTTPException():
            return Problem(error.status_code, error.detail, error.headers)
        case ValidationError():
            faults = []
            for fault in error.errors()[:10]:
                place = ".".join(map(str, fault["loc"]))
                faults.append(f"{place[:80]}: {fault['msg']}")
            return Problem(422, "; ".join(faults))
        case MemoryError():
            return Problem(503, "the server is out of memory")
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return Problem(status, str(error))
    logging.getLogger("poolserve").error("a request failed", exc_info=error)
    return Problem(500, "the request failed inside the server; its log has the cause")
