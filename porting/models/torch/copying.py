"""Copies a torch module with all that it holds, so that running the copy cannot change the original.

`copy.deepcopy` does not do for that. It shares functions, so a hook or a lambda would still reach the original, and it
fails on a lock, or on a tensor that was computed from a parameter.
"""

import contextlib
import copy
import dis
import enum
import queue
import weakref
from collections.abc import Iterator
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, cast

import torch

from poolserve.porting.models.torch.classes import BUILTINS, is_own_code, needs_stand_in, stand_in_for
from poolserve.porting.models.torch.writes import memories_in, memory_of

_CONSTANTS = (type(None), bool, int, float, complex, str, bytes, object, CodeType)
_CODE = (ModuleType, enum.Enum, torch.fx.Graph, torch.jit.ScriptFunction)
_CLASS_STATE = (list, dict, set, torch.Tensor, torch.nn.Module)
# Their objects stand for threads, files and the like, and a copy of one would not work.
_RESOURCE_PACKAGES = {"asyncio", "concurrent", "logging", "multiprocessing", "socket", "tempfile", "threading"}


class Copier:
    """Makes copies that refer to each other as their originals do. Weak references hold only as long as it lives."""

    def __init__(self) -> None:
        self.devices: set[torch.device] = set()  # of the tensors that were copied
        self._copies: dict[int, Any] = {}  # by the original's id, as the memo of `copy.deepcopy` is
        self._originals: list[object] = []  # so that no id is used again
        self._globals: dict[int, dict[str, Any]] = {}
        self._first_on: dict[int, torch.Tensor] = {}  # the first tensor that was met on each storage

    def memories(self) -> set[int]:
        """Return the memory of each tensor that was made so far, as `memory_of` gives it."""
        return memories_in([each for each in self._copies.values() if isinstance(each, torch.Tensor)])

    def copy(self, value: Any) -> Any:
        """Return a deep copy. A library's classes, and what Python cannot copy, such as a lock, are shared."""
        kind = type(value)
        if id(value) in self._copies:
            return self._copies[id(value)]
        if kind in weakref.ProxyTypes:
            return self.copy(value.__repr__.__self__)
        if _is_shared(value):
            return value
        if kind is weakref.ref:
            return value if value() is None else weakref.ref(self.copy(value()))
        if kind is tuple:
            return tuple(map(self.copy, value))
        if issubclass(kind, type):
            return self._copy_class(value)
        if kind in (staticmethod, classmethod):
            return kind(self.copy(value.__func__))
        if kind is property:
            return property(*self.copy((value.fget, value.fset, value.fdel)))
        if kind is FunctionType:
            return self._copy_function(value)
        if kind is MethodType:
            return MethodType(self.copy(value.__func__), self.copy(value.__self__))
        if isinstance(value, torch.Tensor):
            return self._copy_tensor(value)
        if isinstance(value, torch.nn.Module) and not isinstance(value, torch.jit.ScriptModule):
            return self._copy_module(value)
        if isinstance(value, queue.Queue):
            return self._copy_queue(value)
        if hasattr(kind, "__deepcopy__"):
            return copy.deepcopy(value, self._copies)
        return self._copy_as_pickle_would(value)

    def _remember(self, original: object, copied: Any) -> Any:
        self._originals.append(original)
        self._copies[id(original)] = copied
        return copied

    def _copy_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        """Its gradient and its history are left out."""
        self.devices.add(tensor.device)
        if torch.nn.parameter.is_lazy(tensor):
            return self._remember(tensor, type(tensor)(tensor.requires_grad, tensor.device, tensor.dtype))
        copied = self._copy_cells(tensor)
        if type(copied) is not type(tensor):
            copied = torch.Tensor._make_subclass(type(tensor), copied)
        self._remember(tensor, copied.requires_grad_(tensor.requires_grad))
        for name, value in vars(tensor).items():
            if name not in vars(copied):
                vars(copied)[name] = self.copy(value)
        return copied

    def _copy_cells(self, tensor: torch.Tensor) -> torch.Tensor:
        """Tensors on one storage stay so. A small slice that is alone on its storage does not bring all of it along."""
        cells = tensor.detach()
        if not _is_plain(cells):
            return cells.clone()
        first = self._first_on.setdefault(memory_of(cells), tensor)
        if first is tensor and _is_small_slice(cells):
            return cells.clone()
        if _is_small_slice(first):  # it was taken to be alone
            self._copies[id(first)].data = copy.deepcopy(first.detach(), self._copies)
        return copy.deepcopy(cells, self._copies)

    def _copy_class(self, kind: type) -> type:
        """Return a subclass that has copies of its attributes and methods."""
        bases = [self.copy(base) for base in kind.__bases__ if needs_stand_in(base)]
        if id(kind) not in self._copies:  # or a base has led back to it
            stand_in = self._remember(kind, stand_in_for(kind, bases))
            for name, member in list(vars(kind).items()):
                if name.startswith("__") and name.endswith("__") and not callable(member):
                    continue  # Python's own records
                copied = self.copy(member)
                if copied is not member:
                    type.__setattr__(stand_in, name, copied)
        return cast(type, self._copies[id(kind)])

    def _copy_queue(self, original: queue.Queue[Any]) -> Any:
        """The copy has locks of its own. No thread serves it, so to wait on it would be to hang."""
        copied = self._remember(original, object.__new__(self.copy(type(original))))
        queue.Queue.__init__(copied, original.maxsize)
        for name, value in vars(original).items():
            if name in ("not_empty", "not_full", "all_tasks_done"):
                getattr(copied, name).wait = _refuse_to_wait
            elif name != "mutex":
                setattr(copied, name, self.copy(value))
        return copied

    def _copy_module(self, module: torch.nn.Module) -> torch.nn.Module:
        """Its own ways of being copied are passed over, as they may drop, share or refuse some of its state."""
        copied = self._remember(module, object.__new__(self.copy(type(module))))
        _disarm(copied)
        for kind in reversed(type(module).__mro__):  # a library's class has no stand-in to hold its state
            for name, value in vars(kind).items():
                is_state = isinstance(value, _CLASS_STATE) and not name.startswith("__")
                if is_state and getattr(type(copied), name) is value:
                    vars(copied)[name] = self.copy(value)
        _set_attributes(copied, self.copy(object.__getstate__(module)))
        return copied

    def _copy_function(self, function: FunctionType) -> FunctionType:
        if not _reaches_state(function, set()):
            return function  # code may ask whether an attribute `is` this function
        names = _own_global_names(function)
        scope = function.__globals__
        if names or "__class__" in function.__code__.co_freevars:  # which `super` reads
            scope = self._globals.setdefault(id(scope), BUILTINS | scope)
        # The cells are filled last, as they may lead back to this function.
        cells = function.__closure__ or ()
        new_cells = [cell for cell in cells if id(cell) not in self._copies]
        for cell in new_cells:
            self._remember(cell, CellType())
        copied = FunctionType(function.__code__, scope, function.__name__, None, self.copy(cells))
        self._remember(function, copied)
        for name in "__defaults__", "__kwdefaults__", "__dict__":
            setattr(copied, name, self.copy(getattr(function, name)))
        for name in names & function.__globals__.keys():
            scope[name] = self.copy(function.__globals__[name])
        for cell in new_cells:
            for value in _contents(cell):
                self._copies[id(cell)].cell_contents = self.copy(value)
        return copied

    def _copy_as_pickle_would(self, value: Any) -> Any:
        try:
            recipe = value.__reduce_ex__(4)
        except Exception:  # classes refuse with errors of every kind
            return value
        if isinstance(recipe, str):  # the name of a global
            return value
        make, arguments, *optional = recipe
        state, items, pairs = (*optional, None, None, None)[:3]
        copied = self._remember(value, make(*self.copy(arguments)))
        if copied is value:
            return value
        _disarm(copied)
        if state is not None and hasattr(type(copied), "__setstate__"):
            copied.__setstate__(self.copy(state))
        elif state is not None:
            _set_attributes(copied, self.copy(state))
        for item in items or ():
            copied.append(self.copy(item))
        for key, item in pairs or ():
            copied[self.copy(key)] = self.copy(item)
        return copied


def _is_shared(value: object) -> bool:
    kind = type(value)
    if kind in _CONSTANTS or issubclass(kind, _CODE):
        return True
    if isinstance(value, type):
        return not needs_stand_in(value)
    if kind is BuiltinFunctionType:  # a method such as `outputs.append` is copied with its list
        return _is_shared(value.__self__)  # type: ignore[attr-defined]
    if issubclass(kind, torch.nn.Module):
        return False
    home = str(kind.__module__)
    return home.partition(".")[0] in _RESOURCE_PACKAGES or home.startswith("torch._dynamo")


def _is_plain(tensor: torch.Tensor) -> bool:
    return type(tensor) is torch.Tensor and tensor.layout is torch.strided and not tensor.is_nested


def _is_small_slice(tensor: torch.Tensor) -> bool:
    return bool(2 * tensor.nbytes < tensor.untyped_storage().nbytes())


def _refuse_to_wait(timeout: float | None = None) -> None:
    raise TypeError("the module waits on a queue, and no thread serves the queue's copy")


def _set_attributes(target: object, state: Any) -> None:
    """`state` is as `object.__getstate__` gives it: a dict, or that and the values of slots."""
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(target).update(attributes)
    for name, value in slots.items():
        object.__setattr__(target, name, value)


def _disarm(copied: object) -> None:
    """Keep a copy's `__del__` from closing a file, say, that it shares with its original."""
    kind = type(copied)
    if isinstance(getattr(kind, "__del__", None), FunctionType):
        members = {"__del__": lambda _: None, "__slots__": (), "__module__": kind.__module__}
        object.__setattr__(copied, "__class__", type(kind.__name__, (kind,), members))


def _reaches_state(value: object, seen: set[int]) -> bool:
    """Return whether the value can change or, if it is a function, whether it leads to anything that can."""
    if type(value) is tuple:
        return any(_reaches_state(each, seen) for each in value)
    if type(value) is not FunctionType:
        return not _is_shared(value)
    if id(value) in seen:
        return False
    seen.add(id(value))
    names = _own_global_names(value)
    for step in _instructions(value.__code__) if names or value.__closure__ else ():
        if step.opname == "STORE_GLOBAL" or (
            step.opname == "STORE_DEREF" and step.argval in value.__code__.co_freevars
        ):
            return True
    held = [value.__defaults__, *(value.__kwdefaults__ or {}).values()]
    held += [value.__globals__.get(name) for name in names]
    held += [each for cell in value.__closure__ or () for each in _contents(cell)]
    return _reaches_state(tuple(held), seen)


def _own_global_names(function: FunctionType) -> set[str]:
    """Return the globals that a function of the user's own uses. Those of a library are left to the library."""
    if not is_own_code(function.__globals__.get("__name__"), function.__code__.co_filename):
        return set()
    return {step.argval for step in _instructions(function.__code__) if step.opname.endswith("_GLOBAL")}


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """With those of the functions and comprehensions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _contents(cell: CellType) -> Iterator[Any]:
    with contextlib.suppress(ValueError):  # its variable has no value yet
        yield cell.cell_contents
