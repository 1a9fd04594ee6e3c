"""Every call of the API, written once for both clients."""

import functools
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from poolserve.client.errors import ServiceError, TooLarge
from poolserve.client.job import Box, Job, dtype_name, to_json
from poolserve.client.steps import Steps, T, Together, Work, send
from poolserve.client.wire import Request
from poolserve.kernels.plan import Array
from poolserve.schemas.catalog import OperatorInfo, OperatorList, OperatorSummary
from poolserve.schemas.translation import Translation
from poolserve.schemas.validation import Verdict, find_operator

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
        operator: str,
        x: ArrayLike,
        indices: ArrayLike | None = None,
        *,
        device: str = "auto",
        cast: DTypeLike | None = None,
        strict: bool = True,
        out: Array | Pair | None = None,
        progress: Progress | None = None,
        **params: Any,
    ) -> Steps[Array | tuple[Array, ...]]:
        """The pooled tensor or, with `return_indices=True`, that and its indices. `indices` is for unpooling.

        A large tensor goes in pieces. `out` receives the result, and `progress` the fraction done.
        """
        job = Job(operator, params, x, indices, device, cast, strict)
        given = None if out is None else job.results(out)
        boxes = job.boxes((yield from self._planes_per_request(job)))
        while True:
            try:
                results = yield from self._pool_boxes(job, boxes, given, progress or (lambda _: None))
            except TooLarge as error:  # only the service knows the work, and only a proxy its own limit
                if not error.share:
                    raise
                if (planes := max(map(job.planes_in, boxes))) <= 1:
                    raise _plane_too_large(str(error)) from None
                boxes = job.boxes(int(planes * min(error.share, 1) * 0.9))
            else:
                return results[0] if len(results) == 1 else tuple(results)

    def validate(
        self,
        /,
        operator: str,
        shape: Iterable[int] | Array | None = None,
        dtype: DTypeLike | None = None,
        *,
        strict: bool = True,
        **params: Any,
    ) -> Steps[Verdict]:
        """Every rule that the call breaks; an invalid call does not raise. An array can stand for shape and dtype."""
        spec = None if shape is None and dtype is None else _tensor_spec(operator, shape, dtype)
        body = {"params": params, "input": spec, "strict": strict}
        return self._ask(f"/v1/validate/{find_operator(operator).name}", Verdict.model_validate_json, body)

    def translate(
        self,
        /,
        source: str,
        target: str,
        shape: Iterable[int] | Array,
        dtype: DTypeLike | None = None,
        *,
        strict: bool = True,
        **params: Any,
    ) -> Steps[Translation]:
        """The steps that give the result of `source`, with these parameters, by means of `target`."""
        spec = _tensor_spec(source, shape, dtype)
        body = {
            "source": source,
            "target": find_operator(target).name,
            "params": params,
            "input": spec,
            "strict": strict,
        }
        return self._ask("/v1/translate", Translation.model_validate_json, body)

    def operators(self) -> Steps[list[OperatorSummary]]:
        return (yield from self._ask("/v1/operators", OperatorList.model_validate_json)).operators

    def describe(self, operator: str) -> Steps[OperatorInfo]:
        """An operator's parameters and rules."""
        return self._ask(f"/v1/operators/{find_operator(operator).name}", OperatorInfo.model_validate_json)

    def _ask(self, path: str, parse: Callable[[bytes], T], body: Mapping[str, Any] | None = None) -> Steps[T]:
        reply = yield from send(Request(path, [to_json(body).encode()] if body else ()), self._retries)
        try:
            return parse(reply.text)
        except ValueError as error:
            raise ServiceError(f"the reply to {path} is not what a poolserve service sends", reply.status) from error

    def _planes_per_request(self, job: Job) -> Steps[int]:
        size = job.input_bytes + job.plan.output_bytes
        if size <= _SMALL_BYTES:
            return job.planes
        if not self._limits or self._planes_within_limits(job) < job.planes:
            self._limits = yield from self._ask("/v1/limits", json.loads)
        for name, needed in ("max_body_bytes", job.input_bytes), ("max_output_bytes", job.plan.output_bytes):
            if (plane := needed // job.planes) > self._limits[name]:
                raise _plane_too_large(f"it needs {plane} bytes, over the limit of {self._limits[name]} ({name})")
        allowed = self._planes_within_limits(job)
        may_not_split = job.counts_across_planes and job.positions is not None
        if allowed >= job.planes and (size <= _WHOLE_BYTES or may_not_split):
            return job.planes
        return min(allowed, job.planes * _PIECE_BYTES // size)

    def _planes_within_limits(self, job: Job) -> int:
        body: int = (self._limits["max_body_bytes"] - _HEADER_BYTES) * job.planes // job.input_bytes
        output: int = self._limits["max_output_bytes"] * job.planes // max(job.plan.output_bytes, 1)
        return min(body, output)

    def _pool_boxes(self, job: Job, boxes: list[Box], out: list[Array] | None, report: Progress) -> Steps[list[Array]]:
        if len(boxes) == 1 and out is None:
            results = yield from self._pool_box(job, boxes[0])
            report(1.0)
            return results
        results = out or job.results()

        def fill(box: Box) -> Steps[None]:
            piece = yield from self._pool_box(job, box)
            yield Work(functools.partial(job.place, box, piece, results), piece[0].nbytes)

        yield Together([fill(box) for box in boxes], report)
        return results

    def _pool_box(self, job: Job, box: Box) -> Steps[list[Array]]:
        x = job.x[box]
        is_ready = x.flags.c_contiguous and x.dtype.isnative and job.positions is None
        request = yield Work(functools.partial(job.request, box), 0 if is_ready else x.nbytes)
        reply = yield from send(request, self._retries)
        job.check(box, reply.arrays[:-1] if reply.unfilled else reply.arrays)
        return reply.arrays


def _plane_too_large(why: str) -> TooLarge:
    return TooLarge(f"one plane alone is too large for the service, and a plane cannot be split: {why}")


def _tensor_spec(operator: str, shape: Iterable[int] | Array | None, dtype: DTypeLike | None) -> dict[str, Any]:
    if shape is None:
        raise TypeError("a dtype is checked only together with a shape")
    usual = find_operator(operator).example.dtype
    if isinstance(shape, np.ndarray) and shape.ndim > 1:
        usual, shape = shape.dtype.name, shape.shape
    return {"shape": list(shape), "dtype": dtype_name(dtype or usual)}
