"""Tells the user's own code from a library's, and makes the subclasses that stand in for the user's classes in a copy.

A stand-in comes just before its original in the order of lookup, and so do those of its bases.
"""

import abc
import sys
import sysconfig
import typing
from pathlib import PurePath
from types import UnionType
from typing import Any

import torch

_LIBRARIES = {"poolserve", "torch", *sys.stdlib_module_names}
_STANDARD_FOLDER = sysconfig.get_path("stdlib")
_ORIGINAL = "_poolserve_original"


def is_own_code(module_name: object, file: str) -> bool:
    """Return whether code is the user's own, rather than Python's or that of an installed package."""
    if str(module_name).partition(".")[0] in _LIBRARIES or file.startswith(_STANDARD_FOLDER):
        return False
    return {"site-packages", "dist-packages"}.isdisjoint(PurePath(file).parts)


def needs_stand_in(kind: type) -> bool:
    """Return True for the user's modules and plain classes. Others, such as exceptions, must keep their identity."""
    if issubclass(kind, torch.nn.Module):
        return any(map(_is_own_class, kind.__mro__))
    if type(kind) not in (type, abc.ABCMeta) or not _is_own_class(kind):
        return False
    return all(_is_own_class(base) or base in (object, abc.ABC, typing.Generic) for base in kind.__mro__)


def _is_own_class(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return not file.endswith((".so", ".pyd")) and is_own_code(kind.__module__, file)


def stand_in_for(kind: type, base_stand_ins: list[type]) -> type:
    """Return an empty subclass. Neither a metaclass nor `__init_subclass__` is told, as they may keep a registry."""
    silencer = type("Silencer", (), {"__init_subclass__": lambda _: None})
    members = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, _ORIGINAL: kind}
    maker: Any = abc.ABCMeta if isinstance(kind, abc.ABCMeta) else type
    stand_in: type = maker.__new__(type(kind), kind.__name__, (silencer, kind, *base_stand_ins), members)
    return stand_in


def _original(kind: Any) -> Any:
    """`kind` is a class, or a tuple or a union of them."""
    if isinstance(kind, UnionType):
        kind = kind.__args__
    if isinstance(kind, tuple):
        return tuple(map(_original, kind))
    return getattr(kind, "__dict__", {}).get(_ORIGINAL, kind)


def _super(*arguments: Any) -> Any:
    """Go on after the original class, whose method has just run as a copy."""
    if not arguments:
        caller = sys._getframe(1)
        arguments = (caller.f_locals["__class__"], caller.f_locals[caller.f_code.co_varnames[0]])
    return super(_original(arguments[0]), *arguments[1:])


# Copied functions get these, so that naming a stand-in means the same as naming its original.
BUILTINS = {
    "super": _super,
    "isinstance": lambda value, kind: isinstance(value, _original(kind)),
    "issubclass": lambda value, kind: issubclass(value, _original(kind)),
}
