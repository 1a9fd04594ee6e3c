"""`poolserve.pool` and the other calls on one layer, in this process. The clients have the same calls."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from poolserve.core import catalog, destination, questions, validation
from poolserve.core.call import Call, Tensors, as_result
from poolserve.core.job import Job, is_ready
from poolserve.kernels import forking
from poolserve.schemas.messages.catalog import OperatorInfo, OperatorSummary
from poolserve.schemas.messages.validation import Verdict

if TYPE_CHECKING:
    from poolserve.core.devices.base import Device


def pool(
    operator: Any,
    x: Any,
    indices: Any = None,
    *,
    device: str = "auto",
    cast: Any = None,
    strict: bool = True,
    out: Any = None,
    progress: Callable[[float], object] | None = None,
    threads: int | None = None,
    **params: Any,
) -> Any:
    """The pooled tensor or, with `return_indices=True`, that and its indices. `indices` is for unpooling.

    `operator` is a name, a call as text, or a live torch, MindSpore or Keras layer, here and in the other functions.

    A NumPy array gives NumPy arrays, and a torch tensor gives torch tensors. `out` receives the result, `progress` is
    told the fraction done, and `threads` bounds the cores that a large job uses.
    """
    return _compute(
        Call.from_python(operator, params, x, cast, strict, indices=indices), x, device, out, progress, threads
    )


def backward(
    operator: Any,
    x: Any,
    grad_output: Any,
    indices: Any = None,
    *,
    device: str = "auto",
    cast: Any = None,
    strict: bool = True,
    out: Any = None,
    progress: Callable[[float], object] | None = None,
    threads: int | None = None,
    **params: Any,
) -> Any:
    """The gradient of `x`, given that of the layer's output. The other arguments are those of `pool`."""
    call = Call.from_python(operator, params, x, cast, strict, indices=indices, grad_output=grad_output)
    return _compute(call, x, device, out, progress, threads)


def _compute(
    call: Call, x: Any, device: str, out: Any, progress: Callable[[float], object] | None, threads: int | None
) -> Any:
    if threads is not None and threads < 1:
        raise ValueError(f"threads is {threads}, but must be at least 1")
    if out is None:
        shared_device(device).run_blocking(job := Job(call), threads, progress)
        return as_result(job.outputs, x)
    chosen = shared_device(device)
    views = destination.open_out(call, out)
    is_direct = destination.writes_in_place(call, views) and _kernels_can_write(call, views)
    job = Job(call, outputs=views if is_direct else None)
    chosen.run_blocking(job, threads, progress)
    if not is_direct:
        destination.copy_into(views, job.outputs)
    return out


def _kernels_can_write(call: Call, views: Tensors) -> bool:
    return all(is_ready(view, call.plan.outputs[name]) for name, view in views.items())


@functools.cache
@forking.postponed()
def shared_device(name: str) -> "Device":
    from poolserve.core.devices.discovery import start_one  # this loads Numba

    return start_one(name)


forking.in_child(shared_device.cache_clear)  # a child has none of its parent's threads


def validate(operator: Any, shape: Any = None, dtype: Any = None, *, strict: bool = True, **params: Any) -> Verdict:
    """Every rule that the call breaks, or what it gives. A tensor can stand for the shape and the dtype."""
    return validation.validate(*questions.validate_request(operator, shape, dtype, strict, params))


def operators() -> list[OperatorSummary]:
    return catalog.list_operators().operators


def describe(operator: str) -> OperatorInfo:
    """An operator's parameters and rules."""
    return catalog.describe(operator)
