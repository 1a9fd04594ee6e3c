"""Decides what a module's copy shares with the original: what cannot change, and what could not work as a copy."""

import dis
import enum
from collections.abc import Iterator
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType

import torch

from poolserve.porting.models.torch.classes import is_own_code, needs_stand_in

_CONSTANTS = (type(None), bool, int, float, complex, str, bytes, object, CodeType)
_CODE = (ModuleType, enum.Enum, torch.fx.Graph, torch.jit.ScriptFunction)
# Their objects stand for threads, files and the like, and a copy of one would not work.
_RESOURCE_PACKAGES = {"asyncio", "concurrent", "logging", "multiprocessing", "socket", "tempfile", "threading"}


def is_shared(value: object) -> bool:
    """Return whether the copy uses this very value. For a Python function, ask `reaches_state`."""
    cls = type(value)
    if cls in _CONSTANTS or issubclass(cls, _CODE):
        return True
    if isinstance(value, type):
        return not needs_stand_in(value)
    if type(value) is BuiltinFunctionType:  # a method such as `outputs.append` is copied with its list
        return is_shared(value.__self__)
    if issubclass(cls, torch.nn.Module):
        return False
    module_name = str(cls.__module__)
    return module_name.partition(".")[0] in _RESOURCE_PACKAGES or module_name.startswith("torch._dynamo")


def reaches_state(function: FunctionType) -> bool:
    """Return whether a function leads to anything that can change, through its defaults, its globals or its closure.

    `lambda x: x * 2` does not. `lambda x: outputs.append(x)` does.
    """
    return _reaches_state(function, visited=set())


def _reaches_state(value: object, visited: set[int]) -> bool:
    if type(value) is tuple:
        return any(_reaches_state(item, visited) for item in value)
    if type(value) is not FunctionType:
        return not is_shared(value)
    if id(value) in visited:
        return False
    visited.add(id(value))

    global_names = own_global_names(value)
    cells = value.__closure__ or ()
    if (global_names or cells) and _assigns_outer_variable(value.__code__):
        return True
    held = [value.__defaults__, *(value.__kwdefaults__ or {}).values()]
    held += [value.__globals__.get(name) for name in global_names]
    held += [cell.cell_contents for cell in cells if is_filled(cell)]
    return any(_reaches_state(item, visited) for item in held)


def _assigns_outer_variable(code: CodeType) -> bool:
    """Return whether the code assigns to a `global` or a `nonlocal`. That is state, even if it is only a number."""
    for instruction in _instructions(code):
        if instruction.opname == "STORE_GLOBAL":
            return True
        if instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars:
            return True
    return False


def own_global_names(function: FunctionType) -> set[str]:
    """Return the globals that a function of the user's own uses. Those of a library are left to the library."""
    code = function.__code__
    if not is_own_code(function.__globals__.get("__name__"), code.co_filename):
        return set()
    return {instruction.argval for instruction in _instructions(code) if instruction.opname.endswith("_GLOBAL")}


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the code's instructions, and those of the functions and comprehensions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def is_filled(cell: CellType) -> bool:
    """Return whether a variable of a closure has been given a value yet."""
    try:
        _ = cell.cell_contents
    except ValueError:
        return False
    return True
