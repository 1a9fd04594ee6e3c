"""`poolserve.pool` and the other calls on one layer, in this process. The clients have the same calls."""

import functools
from typing import TYPE_CHECKING, Any, Literal, overload

from numpy.typing import ArrayLike

from poolserve.core import destination
from poolserve.core.answers import catalog, questions, validation
from poolserve.core.call import Call, Tensors, as_result
from poolserve.core.job import Job, is_ready
from poolserve.core.typing import DTypeSpec, LayerLike, Progress, ShapeLike, Tensor, TensorLike, TorchTensor, Writable
from poolserve.kernels import forking
from poolserve.kernels.plan import Array
from poolserve.schemas.messages.catalog import OperatorInfo, OperatorSummary
from poolserve.schemas.messages.validation import Verdict

if TYPE_CHECKING:
    from poolserve.core.devices.base import Device


# A torch tensor is also `ArrayLike`, so its overloads come first. The last one takes all other combinations.
@overload
def pool(
    operator: LayerLike,
    x: TorchTensor[Tensor],
    indices: TensorLike | None = None,
    *,
    return_indices: Literal[False] = False,
    device: str = "auto",
    cast: DTypeSpec | None = None,
    strict: bool = True,
    out: TorchTensor[Tensor] | None = None,
    progress: Progress | None = None,
    threads: int | None = None,
    **params: Any,
) -> Tensor: ...
@overload
def pool(
    operator: LayerLike,
    x: TorchTensor[Tensor],
    indices: TensorLike | None = None,
    *,
    return_indices: Literal[True],
    device: str = "auto",
    cast: DTypeSpec | None = None,
    strict: bool = True,
    out: tuple[TorchTensor[Tensor], TorchTensor[Tensor]] | None = None,
    progress: Progress | None = None,
    threads: int | None = None,
    **params: Any,
) -> tuple[Tensor, Tensor]: ...
@overload
def pool(
    operator: LayerLike,
    x: ArrayLike,
    indices: TensorLike | None = None,
    *,
    return_indices: Literal[False] = False,
    device: str = "auto",
    cast: DTypeSpec | None = None,
    strict: bool = True,
    out: Array | None = None,
    progress: Progress | None = None,
    threads: int | None = None,
    **params: Any,
) -> Array: ...
@overload
def pool(
    operator: LayerLike,
    x: ArrayLike,
    indices: TensorLike | None = None,
    *,
    return_indices: Literal[True],
    device: str = "auto",
    cast: DTypeSpec | None = None,
    strict: bool = True,
    out: tuple[Array, Array] | None = None,
    progress: Progress | None = None,
    threads: int | None = None,
    **params: Any,
) -> tuple[Array, Array]: ...
@overload
def pool(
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
) -> Any: ...
def pool(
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
) -> Any:
    """Pool `x`, and return the result or, with `return_indices=True`, that and its indices.

    `operator` is a name, a call as text, or a live torch, MindSpore or Keras layer, here and in the other functions.
    Further keywords are its parameters, and `indices` is for unpooling. A NumPy array or a list gives NumPy arrays, and
    a torch tensor gives torch tensors. Type checkers expect a pair only if `return_indices=True` is a keyword here.

    `cast` converts the input first, and `out` receives the result. `progress` is told the fraction done, and `threads`
    bounds the cores that a large job uses.
    """
    call = Call.from_python(operator, params, x, cast, strict, indices=indices)
    return _compute(call, x, device, out, progress, threads)


@overload
def backward(
    operator: LayerLike,
    x: TorchTensor[Tensor],
    grad_output: TensorLike,
    indices: TensorLike | None = None,
    *,
    device: str = "auto",
    cast: DTypeSpec | None = None,
    strict: bool = True,
    out: TorchTensor[Tensor] | None = None,
    progress: Progress | None = None,
    threads: int | None = None,
    **params: Any,
) -> Tensor: ...
@overload
def backward(
    operator: LayerLike,
    x: ArrayLike,
    grad_output: TensorLike,
    indices: TensorLike | None = None,
    *,
    device: str = "auto",
    cast: DTypeSpec | None = None,
    strict: bool = True,
    out: Array | None = None,
    progress: Progress | None = None,
    threads: int | None = None,
    **params: Any,
) -> Array: ...
@overload
def backward(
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
) -> Any: ...
def backward(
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
) -> Any:
    """Return the gradient of `x`, given that of the layer's output. The other arguments are those of `pool`."""
    call = Call.from_python(operator, params, x, cast, strict, indices=indices, grad_output=grad_output)
    return _compute(call, x, device, out, progress, threads)


def _compute(
    call: Call,
    x: TensorLike,
    device_name: str,
    out: Writable | tuple[Writable, ...] | None,
    progress: Progress | None,
    threads: int | None,
) -> Any:
    """Run a call, and return `out` or else new tensors of the same kind as `x`."""
    if threads is not None and threads < 1:
        raise ValueError(f"threads is {threads}, but must be at least 1")
    device = shared_device(device_name)
    if out is None:
        job = Job(call)
        device.run_blocking(job, threads, progress)
        return as_result(job.outputs, x)

    views = destination.open_out(call, out)
    if destination.writes_in_place(call, views) and _kernels_can_write(call, views):
        device.run_blocking(Job(call, outputs=views), threads, progress)
    else:
        job = Job(call)
        device.run_blocking(job, threads, progress)
        destination.copy_into(views, job.outputs)
    return out


def _kernels_can_write(call: Call, views: Tensors) -> bool:
    return all(is_ready(view, call.plan.outputs[name]) for name, view in views.items())


@functools.cache
@forking.postponed()
def shared_device(name: str) -> "Device":
    """Return the device of this name that all calls in this process share. The first call starts it."""
    from poolserve.core.devices.discovery import start_one  # this loads Numba

    return start_one(name)


forking.in_child(shared_device.cache_clear)  # a child has none of its parent's threads


def validate(
    operator: LayerLike,
    shape: ShapeLike | None = None,
    dtype: DTypeSpec | None = None,
    *,
    strict: bool = True,
    **params: Any,
) -> Verdict:
    """Return every rule that the call breaks, or else what it gives. A tensor can stand for the shape and the dtype."""
    question = questions.validate_question(operator, shape, dtype, strict, params)
    return validation.validate(question.operator, question.request, question.notes)


def operators() -> list[OperatorSummary]:
    """List the operators, each with a summary."""
    return catalog.list_operators().operators


def describe(operator: str) -> OperatorInfo:
    """Return an operator's parameters and rules."""
    return catalog.describe(operator)
