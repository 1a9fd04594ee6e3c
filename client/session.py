"""Every call of the API, written once for both clients. Each gives the steps that a client then carries out."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import BaseModel

from poolserve.client.errors import ServiceError, TooLarge
from poolserve.client.pieces import Box, Pieces
from poolserve.client.retries import send
from poolserve.client.steps import Copy, Result, Steps, Together
from poolserve.client.wire import Request
from poolserve.core import destination
from poolserve.core.answers import questions
from poolserve.core.call import Call, Tensors, as_result
from poolserve.core.roles import Role
from poolserve.core.tensors import npz
from poolserve.core.text import value_text
from poolserve.core.typing import DTypeSpec, LayerLike, ObservedLike, Progress, ShapeLike, TensorLike, Writable
from poolserve.porting.comparison.observation import Observation
from poolserve.schemas.messages.catalog import OperatorInfo, OperatorList, OperatorSummary
from poolserve.schemas.messages.comparison import Comparison
from poolserve.schemas.messages.translation import Translation
from poolserve.schemas.messages.validation import Verdict
from poolserve.schemas.names import find_operator

# Sizes of the input and the result together.
_SMALL_BYTES = 1 << 20  # up to this, a call is sent without asking for the service's limits
_WHOLE_BYTES = 128 << 20  # above this, a call is split even if the limits allow it
_PIECE_BYTES = 32 << 20

_HEADER_BYTES = 1024  # room for the headers of an npy or npz body
_MARGIN = 0.9  # of the share that a refusal allows, which is only an estimate


class _Limits(BaseModel, defer_build=True):
    """Those of the service's limits that decide how a tensor is split."""

    max_body_bytes: int
    max_output_bytes: int

    def planes_allowed(self, pieces: Pieces) -> int:
        """Return how many of a call's planes fit in one request."""
        by_body = (self.max_body_bytes - _HEADER_BYTES) * pieces.planes // pieces.input_bytes
        by_output = self.max_output_bytes * pieces.planes // max(pieces.plan.output_bytes, 1)
        return min(by_body, by_output)

    def check_one_plane(self, pieces: Pieces) -> None:
        """Raise `TooLarge` if even a single plane is over a limit."""
        for name, limit, total_bytes in (
            ("max_body_bytes", self.max_body_bytes, pieces.input_bytes),
            ("max_output_bytes", self.max_output_bytes, pieces.plan.output_bytes),
        ):
            plane_bytes = total_bytes // pieces.planes
            if plane_bytes > limit:
                raise _plane_too_large(f"it needs {plane_bytes} bytes, over the limit of {limit} ({name})")


class Session:
    """The public methods are the clients' own, and have the parameters of the functions in `poolserve`."""

    def __init__(self, retries: int) -> None:
        self._retries = retries
        self._limits: _Limits | None = None

    def pool(
        self,
        /,
        operator: LayerLike,
        x: TensorLike,
        indices: TensorLike | None = None,
        *,
        device: str = "auto",
        cast: DTypeSpec | None = None,
        strict: bool = True,
        out: Writable | tuple[Writable, ...] | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> Steps[Any]:
        """Pool `x` as `poolserve.pool` does. A large tensor goes in pieces.

        `threads` has no effect, as the service has its own.
        """
        call = Call.from_python(operator, params, x, cast, strict, indices=indices)
        return self._compute(Pieces(call, device), x, out, progress)

    def backward(
        self,
        /,
        operator: LayerLike,
        x: TensorLike,
        grad_output: TensorLike,
        indices: TensorLike | None = None,
        *,
        device: str = "auto",
        cast: DTypeSpec | None = None,
        strict: bool = True,
        out: Writable | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> Steps[Any]:
        """Return the gradient of `x`, as `poolserve.backward` does. A large tensor goes in pieces."""
        call = Call.from_python(operator, params, x, cast, strict, indices=indices, grad_output=grad_output)
        return self._compute(Pieces(call, device), x, out, progress)

    def compare(
        self,
        /,
        operator: LayerLike,
        x: TensorLike,
        observed: ObservedLike | tuple[ObservedLike, ObservedLike],
        observed_indices: ObservedLike | None = None,
        *,
        indices: TensorLike | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        cast: DTypeSpec | None = None,
        strict: bool = True,
        **params: Any,
    ) -> Steps[Comparison]:
        """Explain how `observed` differs from the layer's output, as `poolserve.compare` does, in one request."""
        call = Call.from_python(operator, params, x, cast, strict, indices=indices)
        observation = Observation.from_python(call, observed, observed_indices, rtol, atol)
        tensors = dict(call.inputs)
        tensors[Role.OBSERVED.value] = observation.values
        if observation.indices is not None:
            tensors[Role.OBSERVED_INDICES.value] = observation.indices
        byte_count = sum(tensor.nbytes for tensor in tensors.values())
        body = yield Copy(partial(npz.write, tensors), byte_count)

        options = {"cast": call.plan.dtype.name, "strict": strict, "rtol": observation.rtol, "atol": observation.atol}
        query = {name: value_text(value) for name, value in (call.signature.params | options).items()}
        request = Request(f"/v1/compare/{call.signature.operator}", body, npz.MEDIA_TYPE, query)
        return (yield from self._ask(request, Comparison.model_validate_json))

    def validate(
        self,
        /,
        operator: LayerLike,
        shape: ShapeLike | None = None,
        dtype: DTypeSpec | None = None,
        *,
        strict: bool = True,
        **params: Any,
    ) -> Steps[Verdict]:
        """Return every rule that the call breaks, or else what it gives, as `poolserve.validate` does."""
        question = questions.validate_question(operator, shape, dtype, strict, params)
        request = _json_request(f"/v1/validate/{question.operator}", question.request)
        verdict = yield from self._ask(request, Verdict.model_validate_json)
        verdict.notes = question.notes + verdict.notes
        return verdict

    def translate(
        self,
        /,
        source: LayerLike,
        target: str,
        shape: ShapeLike,
        dtype: DTypeSpec | None = None,
        *,
        strict: bool = True,
        **params: Any,
    ) -> Steps[Translation]:
        """Return steps and code that give the result of `source` in `target`, as `poolserve.translate` does."""
        question = questions.translate_question(source, target, shape, dtype, strict, params)
        request = _json_request("/v1/translate", question.request)
        translation = yield from self._ask(request, Translation.model_validate_json)
        translation.notes = question.notes + translation.notes
        return translation

    def operators(self) -> Steps[list[OperatorSummary]]:
        """List the operators, each with a summary."""
        listing = yield from self._ask(Request("/v1/operators"), OperatorList.model_validate_json)
        return listing.operators

    def describe(self, operator: str) -> Steps[OperatorInfo]:
        """Return an operator's parameters and rules."""
        request = Request(f"/v1/operators/{find_operator(operator).name}")
        return self._ask(request, OperatorInfo.model_validate_json)

    def _ask(self, request: Request, parse: Callable[[bytes], Result]) -> Steps[Result]:
        """Send a request whose reply is JSON, and return that parsed."""
        reply = yield from send(request, self._retries)
        try:
            return parse(reply.text)
        except ValueError as error:
            detail = f"the reply to {request.path} is not what a poolserve service sends"
            raise ServiceError(detail, reply.status) from error

    # Sending a tensor in pieces.

    def _compute(
        self, pieces: Pieces, x: TensorLike, out: Writable | tuple[Writable, ...] | None, progress: Progress | None
    ) -> Steps[Any]:
        """Run a call, and return `out` or else new tensors of the same kind as `x`."""
        report = progress or _ignore_progress
        if out is None:
            outputs = yield from self._send_all(pieces, None, report)
            return as_result(outputs, x)
        views = destination.open_out(pieces.call, out)
        if destination.writes_in_place(pieces.call, views):
            yield from self._send_all(pieces, views, report)
        else:
            outputs = yield from self._send_all(pieces, None, report)
            yield Copy(partial(destination.copy_into, views, outputs), pieces.plan.output_bytes)
        return out

    def _send_all(self, pieces: Pieces, out: Tensors | None, report: Progress) -> Steps[Tensors]:
        """Send all of a call, and start again with smaller pieces whenever one is refused as too large.

        That can happen within the known limits, as only the service knows the work, and only a proxy its own limit.
        If a piece of 100 planes is refused and half of it would be allowed, the next pieces have at most 45.
        """
        most_planes = yield from self._planes_per_request(pieces)
        while True:
            boxes = pieces.boxes(most_planes)
            try:
                return (yield from self._send_boxes(pieces, boxes, out, report))
            except TooLarge as refusal:
                if refusal.share == 0:
                    raise
                refused_planes = max(map(pieces.planes_in, boxes))
                if refused_planes <= 1:
                    raise _plane_too_large(str(refusal)) from None
                most_planes = int(refused_planes * min(refusal.share, 1) * _MARGIN)

    def _planes_per_request(self, pieces: Pieces) -> Steps[int]:
        """Return the most planes to put in one request."""
        total_bytes = pieces.input_bytes + pieces.plan.output_bytes
        if total_bytes <= _SMALL_BYTES:
            return pieces.planes
        # Limits that would force a split are asked for again, as they may have been raised.
        if self._limits is None or self._limits.planes_allowed(pieces) < pieces.planes:
            self._limits = yield from self._ask(Request("/v1/limits"), _Limits.model_validate_json)
        self._limits.check_one_plane(pieces)
        planes_allowed = self._limits.planes_allowed(pieces)
        # Indices that count across planes may forbid a split, so such a call goes whole if it can.
        is_better_whole = total_bytes <= _WHOLE_BYTES or pieces.shifts_input_indices
        if is_better_whole and planes_allowed >= pieces.planes:
            return pieces.planes
        return min(planes_allowed, pieces.planes * _PIECE_BYTES // total_bytes)

    def _send_boxes(self, pieces: Pieces, boxes: list[Box], out: Tensors | None, report: Progress) -> Steps[Tensors]:
        """Send each box, and gather the results in `out` or else in new arrays."""
        if len(boxes) == 1 and out is None:  # the reply's own arrays will do
            outputs = yield from self._send_box(pieces, boxes[0])
            report(1.0)
            return outputs
        outputs = out or pieces.call.new_outputs()

        def fill(box: Box) -> Steps[None]:
            piece = yield from self._send_box(pieces, box)
            yield Copy(partial(pieces.place, box, piece, outputs), piece[Role.OUTPUT].nbytes)

        yield Together([fill(box) for box in boxes], report)
        return outputs

    def _send_box(self, pieces: Pieces, box: Box) -> Steps[Tensors]:
        request = yield Copy(partial(pieces.request, box), pieces.bytes_to_copy(box))
        reply = yield from send(request, self._retries)
        return pieces.outputs_of(box, reply.arrays)


def _json_request(path: str, body: BaseModel) -> Request:
    text = json.dumps(body.model_dump())  # Pydantic's own JSON would turn an infinite parameter into null
    return Request(path, [text.encode()])


def _ignore_progress(fraction: float) -> None:
    pass


def _plane_too_large(why: str) -> TooLarge:
    return TooLarge(f"one plane alone is too large for the service, and a plane cannot be split: {why}")
