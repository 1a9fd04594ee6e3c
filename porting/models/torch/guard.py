"""Watches what reaches torch's kernels while a module's copy runs."""

import traceback
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from poolserve.porting.models.torch.calls import is_pooling
from poolserve.porting.models.torch.memory import memories_in
from poolserve.porting.models.torch.recorder import Recorder, described

# torch turns an adaptive average to one cell into a mean with just these arguments: the last axes, counted backwards,
# and `keepdim`. Any other mean was written as one, and is no more a layer in TorchScript than in Python.
_ADAPTIVE_MEAN_ARGUMENTS = (([-1, -2], True), ([-1, -2, -3], True))


class Guard(TorchDispatchMode):
    """Stops a write to a tensor that was neither copied nor made during the run, as that may be the user's.

    It also notices pooling that gets past the recorder, as that in a scripted function does.
    """

    supports_higher_order_operators = True

    def __init__(self, recorder: Recorder, owned_memories: set[int]) -> None:
        super().__init__()
        self._recorder = recorder
        self._owned_memories = owned_memories

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would take seconds to import its compiler

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self._recorder.is_in_function and _may_be_pooling(func, args):
            # TorchScript has no frames of its own, so the frame before this one is the line that called it.
            self._report_hidden_pooling(func, caller=traceback.extract_stack(limit=2)[0])
        if not memories_in(_written_arguments(func, args, kwargs)) <= self._owned_memories:
            self._refuse_write(func)

        argument_memories = memories_in([*args, *kwargs.values()])
        result = func(*args, **kwargs)
        # A view of an argument is not new, and belongs to whoever owns that argument.
        self._owned_memories |= memories_in(result) - argument_memories
        if func is torch.ops.aten.lift_fresh.default:  # this is how `torch.tensor` hands over a new tensor
            self._owned_memories |= argument_memories
        return result

    def _report_hidden_pooling(self, operator: object, caller: traceback.FrameSummary) -> None:
        module = described(self._recorder.current_path)
        self._recorder.refusals.append(
            f"{module} pools inside TorchScript or an extension, whose calls cannot be seen: {operator} in "
            f"`{caller.line}` ({caller.filename}, line {caller.lineno}); call the plain Python function there"
        )

    def _refuse_write(self, operator: object) -> None:
        module = described(self._recorder.current_path)
        refusal = (
            f"{module} would change a tensor that could not be copied, with {operator}; "
            "make that tensor, or its layer, an attribute of the module"
        )
        self._recorder.refusals.append(refusal)
        raise TypeError(refusal)


def _may_be_pooling(operator: object, args: tuple[Any, ...]) -> bool:
    if operator is torch.ops.aten.mean.dim:
        return args[1:] in _ADAPTIVE_MEAN_ARGUMENTS
    return is_pooling(operator)


def _written_arguments(operator: object, args: Sequence[object], kwargs: Mapping[str, object]) -> list[object]:
    """Return the arguments that a call will write to, such as `x` in `add_(x, 1)`."""
    if not isinstance(operator, OpOverload):
        return []
    parameters = operator._schema.arguments
    arguments = {parameter.name: value for parameter, value in zip(parameters, args, strict=False)}
    arguments.update(kwargs)
    written = [parameter.name for parameter in parameters if parameter.alias_info and parameter.alias_info.is_write]
    if arguments.get("training"):  # batch normalisation does not declare these writes
        written += ["running_mean", "running_var"]
    return [arguments.get(name) for name in written]
