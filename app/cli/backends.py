"""Where commands get their answers: in this process, or from a service that runs the same code."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from poolserve.app.cli.terminal import Status, Stop
from poolserve.kernels.plan import Array
from poolserve.schemas import validation
from poolserve.schemas.validation import TensorSpec, Verdict

if TYPE_CHECKING:
    from poolserve.client import Client
    from poolserve.client.job import Job
    from poolserve.schemas.catalog import OperatorInfo, OperatorSummary
    from poolserve.schemas.translation import Translation

Params = dict[str, Any]


class Local:
    def validate(self, operator: str, params: Params, spec: TensorSpec | None, strict: bool = True) -> Verdict:
        return validation.validate(operator, validation.ValidateRequest(params=params, input=spec, strict=strict))

    def translate(
        self, source: str, target: str, params: Params, spec: TensorSpec, strict: bool = True
    ) -> "Translation":
        from poolserve.schemas.translation import TranslateRequest, translate

        return translate(TranslateRequest(source=source, target=target, params=params, input=spec, strict=strict))

    def operators(self) -> list["OperatorSummary"]:
        from poolserve.schemas.catalog import list_operators

        return list_operators().operators

    def describe(self, operator: str) -> "OperatorInfo":
        from poolserve.schemas.catalog import describe

        return describe(operator)

    def pool(self, job: "Job", progress: Callable[[float], object]) -> list[Array]:
        from poolserve.app.cli.compute import compute

        return compute(job, progress)


class Remote:
    def __init__(self, client: "Client") -> None:
        self._client, self.operators, self.describe = client, client.operators, client.describe

    def validate(self, operator: str, params: Params, spec: TensorSpec | None, strict: bool = True) -> Verdict:
        return self._client.validate(operator, strict=strict, **dict(spec or {}), **params)

    def translate(
        self, source: str, target: str, params: Params, spec: TensorSpec, strict: bool = True
    ) -> "Translation":
        return self._client.translate(source, target, spec.shape, spec.dtype, strict=strict, **params)

    def pool(self, job: "Job", progress: Callable[[float], object]) -> list[Array]:
        options: Params = {"device": job.device, "cast": job.plan.dtype, "strict": job.strict, "progress": progress}
        result = self._client.pool(job.operator, job.x, job.positions, **options, **job.params)
        return list(result) if isinstance(result, tuple) else [result]


Backend = Local | Remote


@contextlib.contextmanager
def connect(url: str | None, api_key: str | None) -> Iterator[Backend]:
    if not url:
        yield Local()
        return
    from poolserve.client import Client, ServiceError

    try:
        client = Client(url, api_key=api_key)
    except ValueError as error:
        raise Stop(str(error), Status.USAGE) from None
    try:
        with client:
            yield Remote(client)
    except ServiceError as error:
        hint = "; give it with --api-key or POOLSERVE_API_KEY" * (error.status == 401)
        raise Stop(f"{error}{hint}", Status.INVALID if error.status == 422 else Status.FAILED) from None
