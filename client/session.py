"""Every call of the API, written once for both clients."""

import functools
import json
from collections.abc import Callable
from typing import Any

from poolserve.client.errors import ServiceError, TooLarge
from poolserve.client.pieces import Box, Pieces
from poolserve.client.steps import Steps, T, Together, Work, send
from poolserve.client.wire import Request
from poolserve.core import destination, questions
from poolserve.core.call import Call, Tensors, as_result
from poolserve.core.tensors import npz
from poolserve.core.text import value_text
from poolserve.kernels.plan import Array
from poolserve.porting.comparison.observation import Observation
from poolserve.schemas.messages.catalog import OperatorInfo, OperatorList, OperatorSummary
from poolserve.schemas.messages.comparison import Comparison
from poolserve.schemas.messages.translation import Translation
from poolserve.schemas.messages.validation import Verdict
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.rules import Record

Pair = tuple[Array, Array]
Progress = Callable[[float], object]

# Sizes of the input and the result together.
_SMALL_BYTES = 1 << 20  # is sent without asking for the limits
_WHOLE_BYTES = 128 << 20
_PIECE_BYTES = 32 << 20
_HEADER_BYTES = 1024  # room for the headers of an npy or npz body


class Session:
    def __init__(self, retries: int) -> None:
        self._retries = retries
        self._limits: dict[str, Any] = {}

    def pool(
        self,
        /,
        operator: Any,
        x: Any,
        indices: Any = None,
        *,
        device: str = "auto",
        cast: Any = None,
        strict: bool = True,
        out: Any = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> Steps[Any]:
        """As `poolserve.pool`. A large tensor goes in pieces. `threads` has no effect, as the service has its own."""
        job = Pieces(Call.from_python(operator, params, x, cast, strict, indices=indices), device)
        return self._compute(job, x, out, progress)

    def backward(
        self,
        /,
        operator: Any,
        x: Any,
        grad_output: Any,
        indices: Any = None,
        *,
        device: str = "auto",
        cast: Any = None,
        strict: bool = True,
        out: Any = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> Steps[Any]:
        """As `poolserve.backward`, and in pieces as `pool` is."""
        call = Call.from_python(operator, params, x, cast, strict, indices=indices, grad_output=grad_output)
        return self._compute(Pieces(call, device), x, out, progress)

    def _compute(self, job: Pieces, x: Any, out: Any, progress: Progress | None) -> Steps[Any]:
        if out is None:
            return as_result((yield from self._pool_all(job, None, progress)), x)
        views = destination.open_out(job.call, out)
        if destination.writes_in_place(job.call, views):
            yield from self._pool_all(job, views, progress)
        else:
            outputs = yield from self._pool_all(job, None, progress)
            yield Work(functools.partial(destination.copy_into, views, outputs), job.plan.output_bytes)
        return out

    def _pool_all(self, job: Pieces, out: Tensors | None, progress: Progress | None) -> Steps[Tensors]:
        boxes = job.boxes((yield from self._planes_per_request(job)))
        while True:
            try:
                return (yield from self._pool_boxes(job, boxes, out, progress or (lambda _: None)))
            except TooLarge as error:  # only the service knows the work, and only a proxy its own limit
                if not error.share:
                    raise
                if (planes := max(map(job.planes_in, boxes))) <= 1:
                    raise _plane_too_large(str(error)) from None
                boxes = job.boxes(int(planes * min(error.share, 1) * 0.9))

    def compare(
        self,
        /,
        operator: Any,
        x: Any,
        observed: Any,
        observed_indices: Any = None,
        *,
        indices: Any = None,
        rtol: float | None = None,
        atol: float | None = None,
        cast: Any = None,
        strict: bool = True,
        **params: Any,
    ) -> Steps[Comparison]:
        """As `poolserve.compare`. The tensors go in one request."""
        call = Call.from_python(operator, params, x, cast, strict, indices=indices)
        seen = Observation.from_python(call, observed, observed_indices, rtol, atol)
        tensors = (
            call.inputs
            | {"observed": seen.values}
            | ({} if seen.indices is None else {"observed_indices": seen.indices})
        )
        options = {"cast": call.plan.dtype.name, "strict": strict, "rtol": seen.rtol, "atol": seen.atol}
        query = {name: value_text(each) for name, each in (call.signature.params | options).items()}
        body = yield Work(functools.partial(npz.write, tensors), sum(each.nbytes for each in tensors.values()))
        request = Request(f"/v1/compare/{call.signature.operator}", body, npz.MEDIA_TYPE, query)
        return (yield from self._parsed(request, Comparison.model_validate_json))

    def validate(
        self, /, operator: Any, shape: Any = None, dtype: Any = None, *, strict: bool = True, **params: Any
    ) -> Steps[Verdict]:
        """As `poolserve.validate`. An invalid call does not raise."""
        name, request, on_text = questions.validate_request(operator, shape, dtype, strict, params)
        verdict = yield from self._ask(f"/v1/validate/{name}", Verdict.model_validate_json, request)
        verdict.notes = on_text + verdict.notes
        return verdict

    def translate(
        self, /, source: Any, target: str, shape: Any, dtype: Any = None, *, strict: bool = True, **params: Any
    ) -> Steps[Translation]:
        """As `poolserve.translate`."""
        request = questions.translate_request(source, target, shape, dtype, strict, params)
        return self._ask("/v1/translate", Translation.model_validate_json, request)

    def operators(self) -> Steps[list[OperatorSummary]]:
        return (yield from self._ask("/v1/operators", OperatorList.model_validate_json)).operators

    def describe(self, operator: str) -> Steps[OperatorInfo]:
        """An operator's parameters and rules."""
        return self._ask(f"/v1/operators/{find_operator(operator).name}", OperatorInfo.model_validate_json)

    def _ask(self, path: str, parse: Callable[[bytes], T], body: Record | None = None) -> Steps[T]:
        # Pydantic's own JSON would turn an infinite parameter into null.
        return self._parsed(Request(path, [json.dumps(body.model_dump()).encode()] if body else ()), parse)

    def _parsed(self, request: Request, parse: Callable[[bytes], T]) -> Steps[T]:
        reply = yield from send(request, self._retries)
        try:
            return parse(reply.text)
        except ValueError as error:
            raise ServiceError(
                f"the reply to {request.path} is not what a poolserve service sends", reply.status
            ) from error

    def _planes_per_request(self, job: Pieces) -> Steps[int]:
        size = job.input_bytes + job.plan.output_bytes
        if size <= _SMALL_BYTES:
            return job.planes
        if not self._limits or self._planes_within_limits(job) < job.planes:
            self._limits = yield from self._ask("/v1/limits", json.loads)
        for name, needed in ("max_body_bytes", job.input_bytes), ("max_output_bytes", job.plan.output_bytes):
            if (plane := needed // job.planes) > self._limits[name]:
                raise _plane_too_large(f"it needs {plane} bytes, over the limit of {self._limits[name]} ({name})")
        allowed = self._planes_within_limits(job)
        if allowed >= job.planes and (size <= _WHOLE_BYTES or job.shifts_input):
            return job.planes
        return min(allowed, job.planes * _PIECE_BYTES // size)

    def _planes_within_limits(self, job: Pieces) -> int:
        body: int = (self._limits["max_body_bytes"] - _HEADER_BYTES) * job.planes // job.input_bytes
        output: int = self._limits["max_output_bytes"] * job.planes // max(job.plan.output_bytes, 1)
        return min(body, output)

    def _pool_boxes(self, job: Pieces, boxes: list[Box], out: Tensors | None, report: Progress) -> Steps[Tensors]:
        if len(boxes) == 1 and out is None:
            outputs = yield from self._pool_box(job, boxes[0])
            report(1.0)
            return outputs
        outputs = out or job.call.new_outputs()

        def fill(box: Box) -> Steps[None]:
            piece = yield from self._pool_box(job, box)
            yield Work(functools.partial(job.place, box, piece, outputs), piece["output"].nbytes)

        yield Together([fill(box) for box in boxes], report)
        return outputs

    def _pool_box(self, job: Pieces, box: Box) -> Steps[Tensors]:
        x = job.x[box]
        is_ready = x.flags.c_contiguous and x.dtype.isnative and len(job.call.inputs) == 1
        request = yield Work(functools.partial(job.request, box), 0 if is_ready else x.nbytes)
        reply = yield from send(request, self._retries)
        return job.name(box, reply.arrays[:-1] if reply.unfilled else reply.arrays)


def _plane_too_large(why: str) -> TooLarge:
    return TooLarge(f"one plane alone is too large for the service, and a plane cannot be split: {why}")
