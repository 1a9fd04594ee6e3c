"""Notes each pooling call that a running module makes, under the name of the module that makes it."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch.overrides import TorchFunctionMode

from poolserve.porting.models.reader import FoundLayer
from poolserve.porting.models.torch.calls import TorchCall, as_layer, is_pooling, public_name

_CONTROL_FLOW = ("cond", "while_loop")
_COMPILE_WRAPPER = "_orig_mod"  # the level that `torch.compile` adds to a module's path


def described(path: str) -> str:
    """Return what a message calls the module at this path. The outermost module's path is empty."""
    return path or "the module"


class Recorder(TorchFunctionMode):
    """Sees only the outermost torch functions, so that a norm is not counted again as the average within it."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.layers: list[FoundLayer] = []
        # Why `layers` cannot be trusted. These are kept until the run ends, as the module could catch an error.
        self.refusals: list[str] = []
        self.is_in_function = False
        self._module = module
        self._paths: dict[torch.nn.Module, str] = {}
        self._running: list[torch.nn.Module] = []  # the innermost comes last
        self._uses: Counter[str] = Counter()
        self._thread = threading.get_ident()

    @property
    def current_path(self) -> str:
        """The path of the innermost module that is running."""
        return self._paths[self._running[-1]] if self._running else ""

    @contextlib.contextmanager
    def following_modules(self) -> Iterator[None]:
        """Keep track of which submodule is running, through hooks that are removed afterwards."""
        with contextlib.ExitStack() as hooks:
            for path, submodule in self._module.named_modules():
                self._paths[submodule] = ".".join(part for part in path.split(".") if part != _COMPILE_WRAPPER)
                hooks.enter_context(submodule.register_forward_pre_hook(self._enter_module, prepend=True))
                hooks.enter_context(submodule.register_forward_hook(self._leave_module, always_call=True))
            yield

    def _enter_module(self, module: torch.nn.Module, inputs: object) -> None:
        if threading.get_ident() != self._thread:  # torch applies a mode only on the thread that entered it
            self.refusals.append(f"{described(self._paths[module])} runs on another thread, whose calls cannot be seen")
        self._running.append(module)

    def _leave_module(self, module: torch.nn.Module, inputs: object, output: object) -> None:
        self._running.pop()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, HigherOrderOperator) and func.name() in _CONTROL_FLOW:
            args = [self._recorded(argument) if callable(argument) else argument for argument in args]
        was_in_function = self.is_in_function
        self.is_in_function = True
        try:
            result = func(*args, **kwargs)
        finally:
            self.is_in_function = was_in_function
        if is_pooling(func):
            name = self._numbered(self._layer_name(public_name(func)))
            self.layers.append(as_layer(name, TorchCall(func, args, kwargs, result)))
        return result

    def _recorded(self, branch: Callable[..., Any]) -> Callable[..., Any]:
        """Return a branch of control flow whose calls are seen, although it runs within a torch function."""

        def run(*args: Any) -> Any:
            with self:
                return branch(*args)

        return run

    def _layer_name(self, function_name: str) -> str:
        """Return `stem.3` for one of torch's pooling modules, and `stem.max_pool2d` for a call in another module."""
        path = self.current_path
        if not path:
            return function_name
        if type(self._running[-1]).__module__ == torch.nn.modules.pooling.__name__:
            return path
        return f"{path}.{function_name}"

    def _numbered(self, name: str) -> str:
        """Return `pool` for the first use of that name, `pool#2` for the second, and so on."""
        self._uses[name] += 1
        if self._uses[name] == 1:
            return name
        return f"{name}#{self._uses[name]}"
