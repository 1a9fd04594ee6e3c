"""The pooling calls of a live torch module, found by running it once."""

import contextlib
import copy
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from poolserve.app.core.models.findings import FoundLayer
from poolserve.schemas.layers.names import spellings
from poolserve.schemas.layers.parsing import WrittenCall
from poolserve.schemas.operator.parameters import plain
from poolserve.schemas.sizes import TensorSpec
from poolserve.schemas.tensors.spelled import dtype_name


class _Recorder(TorchFunctionMode):
    """Sees each outermost torch function, so a norm is not counted again as the average within it."""

    def __init__(self) -> None:
        super().__init__()
        self.layers: list[FoundLayer] = []
        self.running: list[tuple[str, torch.nn.Module]] = []
        self._uses: Counter[str] = Counter()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        function = re.sub(r"^_|_with_indices|\..*", "", getattr(func, "__name__", ""))
        if re.search(r"pool\dd", function):
            self.layers.append(_as_layer(self._name(function), function, args, kwargs or {}, result))
        return result

    def _name(self, function: str) -> str:
        """A pooling module's own, or the function's within its module. A second use is numbered."""
        path, module = self.running[-1] if self.running else ("", None)
        is_own = type(module).__module__.startswith("torch.nn.modules.pooling") and path
        name = path if is_own else f"{path}{'.' * bool(path)}{function}"
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"


def _as_layer(name: str, function: str, args: Any, kwargs: Mapping[str, Any], result: Any) -> FoundLayer:
    x = args[0] if args else kwargs["input"]
    spec, operator = TensorSpec(shape=list(x.shape), dtype=dtype_name(x.dtype)), f"torch.nn.functional.{function}"
    if not (spelling := spellings().get(operator)):
        return FoundLayer(name, function, operator, {}, spec)
    keywords = {key: plain(value) for key, value in kwargs.items() if key not in ("input", "indices")}
    params = WrittenCall(operator, tuple(plain(args[spelling.tensors :])), keywords).params(spelling, {})
    params |= {"return_indices": True} if isinstance(result, tuple) else {}
    defaults = spelling.model.defaults()
    params = {key: value for key, value in params.items() if value != defaults.get(key, ...)}
    return FoundLayer(name, function, spelling.model.name, params, spec)


def layers_of(module: torch.nn.Module, example_input: Any) -> list[FoundLayer]:
    """`example_input` is a tensor, a tuple of arguments or a dict of keywords. The module runs in eval mode."""
    if scripted := [
        name or "the module" for name, each in module.named_modules() if isinstance(each, torch.jit.ScriptModule)
    ]:
        raise TypeError(
            f"{scripted[0]} is TorchScript, whose calls cannot be seen; give the module that it was made from"
        )
    if any(map(torch.nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
        module = copy.deepcopy(module)  # a first run would build them
    keywords = example_input if isinstance(example_input, Mapping) else {}
    arguments = () if keywords else example_input if isinstance(example_input, tuple) else (example_input,)
    recorder = _Recorder()
    with _left_as_it_was(module), _named_by_module(module, recorder), torch.no_grad(), torch.random.fork_rng([]):
        arguments, keywords = tuple(map(_copied, arguments)), {key: _copied(each) for key, each in keywords.items()}
        module.eval()
        with recorder:
            module(*arguments, **keywords)
    return recorder.layers


def _copied(value: Any) -> Any:
    """A layer may work in place."""
    return torch.as_tensor(value).clone() if hasattr(value, "shape") else value


@contextlib.contextmanager
def _left_as_it_was(module: torch.nn.Module) -> Iterator[None]:
    states = [(each, dict(vars(each)), dict(each._buffers)) for each in module.modules()]
    values = [(buffer, buffer.clone()) for buffer in module.buffers()]
    try:
        yield
    finally:
        for each, attributes, buffers in states:
            vars(each).clear()
            vars(each).update(attributes)
            each._buffers.clear()
            each._buffers.update(buffers)
        for buffer, value in values:
            if not torch.equal(buffer, value):
                buffer.detach().copy_(value)


@contextlib.contextmanager
def _named_by_module(module: torch.nn.Module, recorder: _Recorder) -> Iterator[None]:
    paths = {each: path for path, each in module.named_modules()}

    def enter(each: torch.nn.Module, _: Any) -> None:
        recorder.running.append((paths[each], each))

    def leave(*_: Any) -> None:
        recorder.running.pop()

    with contextlib.ExitStack() as hooks:
        for each in paths:
            hooks.enter_context(each.register_forward_pre_hook(enter))
            hooks.enter_context(each.register_forward_hook(leave, always_call=True))
        yield
