"""The pooling calls of a live torch module, found by running a copy of it once."""

import contextlib
import random
import re
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from poolserve.core.layers.parsing import WrittenCall
from poolserve.porting.models.reader import FoundLayer
from poolserve.porting.models.torch.copying import Copier
from poolserve.porting.models.torch.writes import memories_in, written_by
from poolserve.schemas.dtype_names import dtype_name
from poolserve.schemas.messages.findings import Unknown
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.names import spellings
from poolserve.schemas.operator.parameters import plain

_POOLING = re.compile(r"pool\dd")


def layers_of(module: torch.nn.Module, example_input: Any) -> list[FoundLayer]:
    """Return the pooling calls that a copy of the module makes in eval mode, in their order.

    `example_input` is a tensor, a tuple of arguments or a dict of keywords. Raises `TypeError` if calls cannot be seen,
    or before a write to a tensor that the copy does not own.
    """
    _refuse_graphs(module)
    copier = Copier()
    module = copier.copy(module)
    arguments, keywords = _as_call(copier.copy(example_input))
    recorder = _Recorder()
    guard = _Guard(recorder, copier.memories())
    with _same_random_state(copier.devices), _uncompiled(), torch.no_grad():
        with guard:
            module.eval()
        with _named_by_module(module, recorder), guard, recorder:
            module(*arguments, **keywords)
    if recorder.unseen:
        raise TypeError(recorder.unseen[0])
    return recorder.layers


def _refuse_graphs(module: torch.nn.Module) -> None:
    advice = "give the module that it was made from"
    for path, each in module.named_modules():
        if isinstance(each, torch.jit.ScriptModule):
            raise TypeError(f"{_described(path)} is TorchScript, whose calls cannot be seen; {advice}")
        graph = vars(each).get("_graph") or vars(each).get("graph")
        if isinstance(graph, torch.fx.Graph) and any(isinstance(node.target, OpOverload) for node in graph.nodes):
            raise TypeError(f"{_described(path)} is exported, which turns some pooling into other operators; {advice}")


def _described(path: str) -> str:
    return path or "the module"


def _as_call(example_input: Any) -> tuple[list[Any], dict[str, Any]]:
    """Return the arguments and the keywords."""
    if isinstance(example_input, Mapping):
        return [], {name: _as_argument(value) for name, value in example_input.items()}
    if isinstance(example_input, tuple):
        return [_as_argument(value) for value in example_input], {}
    return [_as_argument(example_input)], {}


def _as_argument(value: Any) -> Any:
    return torch.as_tensor(value) if isinstance(value, np.ndarray | np.generic) else value


class _Recorder(TorchFunctionMode):
    """Sees each outermost torch function, so a norm is not counted again as the average within it."""

    def __init__(self) -> None:
        super().__init__()
        self.layers: list[FoundLayer] = []
        self.unseen: list[str] = []  # why `layers` is not complete; the module could catch an error
        self.running: list[tuple[str, torch.nn.Module]] = []
        self.is_in_function = False
        self._uses: Counter[str] = Counter()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, HigherOrderOperator) and func.name() in ("cond", "while_loop"):
            args = [self._watched(each) if callable(each) else each for each in args]
        was_in_function = self.is_in_function
        self.is_in_function = True
        try:
            result = func(*args, **kwargs)
        finally:
            self.is_in_function = was_in_function
        function = re.sub(r"^_|_with_indices|\..*", "", getattr(func, "__name__", ""))
        if _POOLING.search(function):
            layer = _as_layer(self._name(function), function, args, kwargs, result)
            if isinstance(func, OpOverload | OpOverloadPacket) and "unpool" in function:
                layer.params = {}
                layer.mark_unknown(Unknown.RUN_TIME_PARAMETER, f"{func} is not told the kernel and the stride.")
            self.layers.append(layer)
        return result

    def _watched(self, branch: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any) -> Any:
            with self:
                return branch(*args)

        return run

    def _name(self, function: str) -> str:
        """A pooling module's own, or the function's within its module. A second use is numbered."""
        path, module = self.running[-1] if self.running else ("", None)
        if not path:
            name = function
        elif type(module).__module__.startswith("torch.nn.modules.pooling"):
            name = path
        else:
            name = f"{path}.{function}"
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"


class _Guard(TorchDispatchMode):
    """Watches what reaches torch's kernels.

    It notices pooling that gets past the recorder, as that in a scripted function does, and stops a write to a tensor
    that was neither copied nor made during the run.
    """

    supports_higher_order_operators = True

    def __init__(self, recorder: _Recorder, owned: set[int]) -> None:
        super().__init__()
        self._recorder = recorder
        self._owned = owned

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would take seconds to import its compiler

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        path = self._recorder.running[-1][0] if self._recorder.running else ""
        if not self._recorder.is_in_function and _may_be_pooling(func, args):
            caller = traceback.extract_stack(limit=2)[0]  # TorchScript has no frames of its own
            self._recorder.unseen.append(
                f"{_described(path)} pools inside TorchScript or an extension, whose calls cannot be seen: {func} in "
                f"`{caller.line}` ({caller.filename}, line {caller.lineno}); call the plain Python function there"
            )
        if not memories_in(list(written_by(func, args, kwargs))) <= self._owned:
            refusal = (
                f"{_described(path)} would change a tensor that could not be copied, with {func}; "
                "make that tensor, or its layer, an attribute of the module"
            )
            self._recorder.unseen.append(refusal)
            raise TypeError(refusal)
        given = memories_in([*args, *kwargs.values()])
        result = func(*args, **kwargs)
        self._owned |= memories_in(result) - given
        if func is torch.ops.aten.lift_fresh.default:  # which is how `torch.tensor` hands over a new one
            self._owned |= given
        return result


def _may_be_pooling(operator: Any, args: Any) -> bool:
    if operator is torch.ops.aten.mean.dim:
        # torch turns an adaptive average to one cell into a mean with just these arguments: the last axes, counted
        # backwards, and `keepdim`. Any other mean was written as one, and is no more a layer here than in Python.
        return args[1:] in (([-1, -2], True), ([-1, -2, -3], True))
    return bool(_POOLING.search(operator.__name__))


def _as_layer(name: str, function: str, args: Any, kwargs: Mapping[str, Any], result: Any) -> FoundLayer:
    x = args[0] if args else kwargs["input"]
    spec = TensorSpec(shape=list(x.shape), dtype=dtype_name(x.dtype))
    operator = f"torch.nn.functional.{function}"
    if x.is_quantized:
        reason = "poolserve does not compute torch's quantised pooling."
        return FoundLayer(
            name, function, operator, params={}, input=spec, unknown_because=Unknown.UNSUPPORTED, reason=reason
        )
    spelling = spellings().get(operator)
    if not spelling:
        return FoundLayer(name=name, op_type=function, operator=operator, params={}, input=spec)
    keywords = {key: plain(value) for key, value in kwargs.items() if key not in ("input", "indices")}
    params = WrittenCall(operator, tuple(plain(args[spelling.tensors :])), keywords).params(spelling, {})
    if isinstance(result, tuple):
        params["return_indices"] = True
    defaults = spelling.model.defaults()
    params = {key: value for key, value in params.items() if value != defaults.get(key, ...)}
    return FoundLayer(name=name, op_type=function, operator=spelling.model.name, params=params, input=spec)


@contextlib.contextmanager
def _same_random_state(devices: Iterable[torch.device]) -> Iterator[None]:
    """The generators of torch, NumPy and Python belong to the process, so a copy of a module draws from them too."""
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state(legacy=False))
        restore.enter_context(torch.random.fork_rng([]))
        for device in devices:
            if device.type not in ("cpu", "meta"):
                restore.enter_context(torch.random.fork_rng([device], device_type=device.type))
        yield


def _uncompiled() -> contextlib.AbstractContextManager[Any]:
    """Have what went through `torch.compile` run as the Python that it was made from."""
    if "torch._dynamo" not in sys.modules:  # nothing is compiled, and importing it takes seconds
        return contextlib.nullcontext()
    if not hasattr(torch.compiler, "set_stance"):  # before torch 2.6
        return contextlib.nullcontext()
    return torch.compiler.set_stance("force_eager")


@contextlib.contextmanager
def _named_by_module(module: torch.nn.Module, recorder: _Recorder) -> Iterator[None]:
    """Tell the recorder which module is running. The level that `torch.compile` adds is left out of its path."""
    paths = {}
    for path, each in module.named_modules():
        paths[each] = ".".join(part for part in path.split(".") if part != "_orig_mod")
    thread = threading.get_ident()

    def enter(each: torch.nn.Module, _: Any) -> None:
        if threading.get_ident() != thread:
            recorder.unseen.append(f"{_described(paths[each])} runs on another thread, whose calls cannot be seen")
        recorder.running.append((paths[each], each))

    def leave(*_: Any) -> None:
        recorder.running.pop()

    with contextlib.ExitStack() as hooks:
        for each in paths:
            hooks.enter_context(each.register_forward_pre_hook(enter, prepend=True))
            hooks.enter_context(each.register_forward_hook(leave, always_call=True))
        yield
