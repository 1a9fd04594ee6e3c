"""The pooling calls of a live torch module, found by running a copy of it once."""

import contextlib
import random
import sys
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import torch
from torch._ops import OpOverload

from poolserve.porting.models.reader import FoundLayer
from poolserve.porting.models.torch.copying import Copier
from poolserve.porting.models.torch.guard import Guard
from poolserve.porting.models.torch.recorder import Recorder, described


def layers_of(module: torch.nn.Module, example_input: object) -> list[FoundLayer]:
    """Return the pooling calls that a copy of the module makes in eval mode, in their order.

    `example_input` is a tensor, a tuple of arguments or a dict of keywords. Raises `TypeError` if calls cannot be seen,
    or before a write to a tensor that the copy does not own.
    """
    _refuse_graphs(module)
    copier = Copier()
    module_copy = copier.copy(module)
    arguments, keywords = _as_call(copier.copy(example_input))
    recorder = Recorder(module_copy)
    guard = Guard(recorder, copier.memories())
    with _random_state_kept(copier.devices), _uncompiled(), torch.no_grad():
        with guard:  # a module may change its weights when its mode changes
            module_copy.eval()
        with recorder.following_modules(), guard, recorder:
            module_copy(*arguments, **keywords)
    if recorder.refusals:
        raise TypeError(recorder.refusals[0])
    return recorder.layers


def _refuse_graphs(module: torch.nn.Module) -> None:
    """Raise `TypeError` if some part of the module is no longer the Python that its author wrote."""
    advice = "give the module that it was made from"
    for path, submodule in module.named_modules():
        if isinstance(submodule, torch.jit.ScriptModule):
            raise TypeError(f"{described(path)} is TorchScript, whose calls cannot be seen; {advice}")
        if _is_exported(submodule):
            raise TypeError(f"{described(path)} is exported, which turns some pooling into other operators; {advice}")


def _is_exported(module: torch.nn.Module) -> bool:
    """Return whether the module is a graph of torch's low-level operators. One that fx only traced is not."""
    graph = vars(module).get("_graph") or vars(module).get("graph")
    return isinstance(graph, torch.fx.Graph) and any(isinstance(node.target, OpOverload) for node in graph.nodes)


def _as_call(example_input: object) -> tuple[list[object], dict[str, object]]:
    """Return the arguments and the keywords with which to call the module."""
    if isinstance(example_input, Mapping):
        return [], {name: _as_argument(value) for name, value in example_input.items()}
    if isinstance(example_input, tuple):
        return [_as_argument(value) for value in example_input], {}
    return [_as_argument(example_input)], {}


def _as_argument(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return torch.as_tensor(value)
    return value


@contextlib.contextmanager
def _random_state_kept(devices: Iterable[torch.device]) -> Iterator[None]:
    """Put back the generators of Python, NumPy and torch. They belong to the process, so a copy draws from them too."""
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state(legacy=False))
        restore.enter_context(torch.random.fork_rng([]))  # the CPU's
        for device in devices:
            if device.type not in ("cpu", "meta"):
                restore.enter_context(torch.random.fork_rng([device], device_type=device.type))
        yield


def _uncompiled() -> contextlib.AbstractContextManager[object]:
    """Have what went through `torch.compile` run as the Python that it was made from."""
    if "torch._dynamo" not in sys.modules:  # nothing is compiled, and importing it takes seconds
        return contextlib.nullcontext()
    if not hasattr(torch.compiler, "set_stance"):  # before torch 2.6
        return contextlib.nullcontext()
    return torch.compiler.set_stance("force_eager")
