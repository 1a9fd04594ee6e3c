"""Copies a torch module with all that it holds, so that running the copy cannot change the original.

`copy.deepcopy` does not do for that. It shares functions, so a hook or a lambda would still reach the original, and it
fails on a lock, or on a tensor that was computed from a parameter.
"""

import copy
import queue
import weakref
from collections.abc import Callable, Iterable
from types import CellType, FunctionType, MethodType
from typing import Any, NamedTuple, TypeVar, cast

import torch

from poolserve.porting.models.torch.classes import STAND_IN_BUILTINS, needs_stand_in, stand_in_for
from poolserve.porting.models.torch.memory import memories_in, memory_of
from poolserve.porting.models.torch.sharing import is_filled, is_shared, own_global_names, reaches_state

_Copy = TypeVar("_Copy")

_CLASS_STATE = (list, dict, set, torch.Tensor, torch.nn.Module)
_QUEUE_CONDITIONS = ("not_empty", "not_full", "all_tasks_done")
_PICKLE_PROTOCOL = 4


class _Recipe(NamedTuple):
    """How `pickle` would rebuild an object: the tuple that `__reduce_ex__` returns."""

    make: Callable[..., Any]
    arguments: tuple[Any, ...]
    state: Any = None
    list_items: Iterable[Any] | None = None
    dict_items: Iterable[tuple[Any, Any]] | None = None
    state_setter: Any = None  # not used: the state is set in the usual way


class Copier:
    """Makes copies that refer to each other as their originals do. Weak references hold only as long as it lives.

    Each `_copy_...` method remembers its new object before it fills it, as the contents may lead back to the object.
    """

    def __init__(self) -> None:
        self.devices: set[torch.device] = set()  # of the tensors that were copied
        self._copies: dict[int, Any] = {}  # by the original's id, so that it also serves as `copy.deepcopy`'s memo
        self._originals: list[object] = []  # kept alive, so that no id is used again
        self._globals: dict[int, dict[str, Any]] = {}  # by the id of the original globals
        self._first_tensors: dict[int, torch.Tensor] = {}  # the first that was met on each memory

    def memories(self) -> set[int]:
        """Return the memory of each tensor that was made so far, as `memory_of` gives it."""
        return memories_in([value for value in self._copies.values() if isinstance(value, torch.Tensor)])

    def copy(self, value: Any) -> Any:
        """Return a deep copy. A library's classes, and what Python cannot copy, such as a lock, are shared."""
        cls = type(value)
        if id(value) in self._copies:
            return self._copies[id(value)]
        if cls in weakref.ProxyTypes:
            return self.copy(value.__repr__.__self__)  # a bound method is the only way to a proxy's object
        if is_shared(value):
            return value
        if cls is weakref.ref:
            return self._copy_weak_reference(value)
        if cls is tuple:
            return tuple(map(self.copy, value))
        if issubclass(cls, type):
            return self._copy_class(value)
        if cls in (staticmethod, classmethod):
            return cls(self.copy(value.__func__))
        if cls is property:
            return property(self.copy(value.fget), self.copy(value.fset), self.copy(value.fdel))
        if cls is FunctionType:
            return self._copy_function(value)
        if cls is MethodType:
            return MethodType(self.copy(value.__func__), self.copy(value.__self__))
        if isinstance(value, torch.Tensor):
            return self._copy_tensor(value)
        if isinstance(value, torch.nn.Module) and not isinstance(value, torch.jit.ScriptModule):
            return self._copy_module(value)
        if isinstance(value, queue.Queue):
            return self._copy_queue(value)
        if hasattr(cls, "__deepcopy__"):
            return copy.deepcopy(value, self._copies)
        return self._copy_as_pickle_would(value)

    def _remember(self, original: object, copied: _Copy) -> _Copy:
        self._originals.append(original)
        self._copies[id(original)] = copied
        return copied

    def _copy_weak_reference(self, reference: weakref.ref[Any]) -> weakref.ref[Any]:
        referent = reference()
        if referent is None:
            return reference
        return weakref.ref(self.copy(referent))

    def _copy_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copy a tensor with its class and its attributes, but without its gradient and its history."""
        self.devices.add(tensor.device)
        cls: Any = type(tensor)
        if torch.nn.parameter.is_lazy(tensor):  # it has no cells yet
            lazy: torch.Tensor = cls(tensor.requires_grad, tensor.device, tensor.dtype)
            return self._remember(tensor, lazy)
        copied = self._copy_cells(tensor)
        if type(copied) is not cls:
            copied = torch.Tensor._make_subclass(cls, copied)
        copied.requires_grad_(tensor.requires_grad)
        self._remember(tensor, copied)
        for name, value in vars(tensor).items():
            if name not in vars(copied):
                vars(copied)[name] = self.copy(value)
        return copied

    def _copy_cells(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copy a tensor's values. Tensors on one storage stay on one, as `copy.deepcopy` copies a storage once.

        A small slice that is alone on its storage, such as one image of a data set, does not bring all of it along.
        """
        cells = tensor.detach()
        if not _is_plain(cells):
            return cells.clone()
        first = self._first_tensors.setdefault(memory_of(cells), tensor)
        if first is tensor and _is_small_slice(cells):
            return cells.clone()
        if _is_small_slice(first):  # it was not alone after all, so its copy moves onto the whole storage's
            self._copies[id(first)].data = copy.deepcopy(first.detach(), self._copies)
        return copy.deepcopy(cells, self._copies)

    def _copy_class(self, cls: type) -> type:
        """Return the class's stand-in, which has copies of its attributes and methods."""
        base_stand_ins = [self.copy(base) for base in cls.__bases__ if needs_stand_in(base)]
        if id(cls) in self._copies:  # a base has led back to it
            return cast(type, self._copies[id(cls)])
        stand_in = self._remember(cls, stand_in_for(cls, base_stand_ins))
        for name, member in list(vars(cls).items()):
            if name.startswith("__") and name.endswith("__") and not callable(member):
                continue  # Python's own records, such as `__dict__`
            copied = self.copy(member)
            if copied is not member:
                type.__setattr__(stand_in, name, copied)
        return stand_in

    def _empty_instance(self, original: object) -> Any:
        """Return an object of the original's class, or of its stand-in, on which no `__init__` has run."""
        return self._remember(original, object.__new__(self.copy(type(original))))

    def _copy_queue(self, original: queue.Queue[Any]) -> Any:
        """Copy a queue, with locks of its own. No thread serves the copy, so a wait on it raises an error."""
        copied = self._empty_instance(original)
        queue.Queue.__init__(copied, original.maxsize)
        for name, value in vars(original).items():
            if name in _QUEUE_CONDITIONS:
                getattr(copied, name).wait = _refuse_to_wait
            elif name != "mutex":
                setattr(copied, name, self.copy(value))
        return copied

    def _copy_module(self, module: torch.nn.Module) -> Any:
        """Copy a module's attributes. Its own ways of being copied may drop, share or refuse some, so none is used."""
        copied = self._empty_instance(module)
        _disable_finaliser(copied)
        # A library's class has no stand-in to hold copies of its state, so the object gets them as attributes.
        for cls in reversed(type(module).__mro__):
            for name, value in vars(cls).items():
                is_state = isinstance(value, _CLASS_STATE) and not name.startswith("__")
                if is_state and getattr(type(copied), name) is value:
                    vars(copied)[name] = self.copy(value)
        _set_attributes(copied, self.copy(object.__getstate__(module)))
        return copied

    def _copy_function(self, function: FunctionType) -> FunctionType:
        """Return the same code, with copies of its defaults, its closure and the globals that it uses."""
        if not reaches_state(function):
            return function  # code may ask whether an attribute `is` this function
        global_names = own_global_names(function)
        scope = function.__globals__
        calls_super = "__class__" in function.__code__.co_freevars
        if global_names or calls_super:
            # Functions of one Python module go on sharing their globals.
            scope = self._globals.setdefault(id(scope), STAND_IN_BUILTINS | scope)
        cells = function.__closure__ or ()
        new_cells = [cell for cell in cells if id(cell) not in self._copies]
        for cell in new_cells:
            self._remember(cell, CellType())
        copied = FunctionType(function.__code__, scope, function.__name__, closure=self.copy(cells))
        self._remember(function, copied)

        copied.__defaults__ = self.copy(function.__defaults__)
        copied.__kwdefaults__ = self.copy(function.__kwdefaults__)
        copied.__dict__ = self.copy(function.__dict__)
        for name in global_names & function.__globals__.keys():
            scope[name] = self.copy(function.__globals__[name])
        for cell in new_cells:
            if is_filled(cell):
                self._copies[id(cell)].cell_contents = self.copy(cell.cell_contents)
        return copied

    def _copy_as_pickle_would(self, value: Any) -> Any:
        """Rebuild an object from copies of its parts. One that cannot be pickled is shared."""
        recipe = _recipe_for(value)
        if recipe is None:
            return value
        copied = self._remember(value, recipe.make(*self.copy(recipe.arguments)))
        if copied is value:  # a singleton
            return value
        _disable_finaliser(copied)
        if recipe.state is not None:
            state = self.copy(recipe.state)
            if hasattr(type(copied), "__setstate__"):
                copied.__setstate__(state)
            else:
                _set_attributes(copied, state)
        for item in recipe.list_items or ():
            copied.append(self.copy(item))
        for key, item in recipe.dict_items or ():
            copied[self.copy(key)] = self.copy(item)
        return copied


def _recipe_for(value: object) -> _Recipe | None:
    """Return None if the object refuses to be pickled, or is pickled as the name of a global."""
    try:
        parts = value.__reduce_ex__(_PICKLE_PROTOCOL)
    except Exception:  # classes refuse with errors of every kind
        return None
    if isinstance(parts, str):
        return None
    return _Recipe(*parts)


def _is_plain(tensor: torch.Tensor) -> bool:
    return type(tensor) is torch.Tensor and tensor.layout is torch.strided and not tensor.is_nested


def _is_small_slice(tensor: torch.Tensor) -> bool:
    """Return whether the tensor covers less than half of its storage."""
    return bool(2 * tensor.nbytes < tensor.untyped_storage().nbytes())


def _refuse_to_wait(timeout: float | None = None) -> None:
    raise TypeError("the module waits on a queue, and no thread serves the queue's copy")


def _set_attributes(instance: object, state: Any) -> None:
    """Set what `object.__getstate__` gives: a dict of attributes, or a pair of that and a dict of slots."""
    attributes = state
    slots = {}
    if isinstance(state, tuple):
        attributes, slots = state
    if attributes:
        vars(instance).update(attributes)
    for name, value in slots.items():
        object.__setattr__(instance, name, value)


def _disable_finaliser(copied: object) -> None:
    """Keep a copy's `__del__` from closing a file, say, that it shares with its original."""
    cls = type(copied)
    if isinstance(getattr(cls, "__del__", None), FunctionType):
        members = {"__del__": lambda _: None, "__slots__": (), "__module__": cls.__module__}
        object.__setattr__(copied, "__class__", type(cls.__name__, (cls,), members))
