"""Tells the user's own code from a library's, and makes the subclasses that stand in for the user's classes in a copy.

A class can hold state too, in its attributes and in what its methods refer to. So an object's copy belongs to a
*stand-in*: a subclass that holds copies of both. Each stand-in comes just before its original in the order of lookup.
For `Derived(Base)` that order is: Derived's stand-in, Derived, Base's stand-in, Base.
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
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_EXTENSION_SUFFIXES = (".so", ".pyd")
_PLAIN_METACLASSES = (type, abc.ABCMeta)
_PLAIN_BASES = (object, abc.ABC, typing.Generic)
_ORIGINAL = "_poolserve_original"  # the attribute in which a stand-in keeps its original


def is_own_code(module_name: object, file: str) -> bool:
    """Return whether code is the user's own, rather than Python's or that of an installed package."""
    package = str(module_name).partition(".")[0]
    if package in _LIBRARIES or file.startswith(_STANDARD_FOLDER):
        return False
    return _PACKAGE_FOLDERS.isdisjoint(PurePath(file).parts)


def needs_stand_in(cls: type) -> bool:
    """Return True for the user's modules and plain classes. Others, such as exceptions, must keep their identity."""
    if issubclass(cls, torch.nn.Module):
        return any(_is_own_class(base) for base in cls.__mro__)
    if type(cls) not in _PLAIN_METACLASSES or not _is_own_class(cls):
        return False
    return all(_is_own_class(base) or base in _PLAIN_BASES for base in cls.__mro__)


def _is_own_class(cls: type) -> bool:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    return not file.endswith(_EXTENSION_SUFFIXES) and is_own_code(cls.__module__, file)


def stand_in_for(cls: type, base_stand_ins: list[type]) -> type:
    """Return an empty subclass. Neither a metaclass nor `__init_subclass__` is told, as they may keep a registry."""
    # Python calls only the first `__init_subclass__` among the bases.
    silencer = type("Silencer", (), {"__init_subclass__": lambda _: None})
    bases = (silencer, cls, *base_stand_ins)
    members = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, _ORIGINAL: cls}
    # The stand-in has the user's metaclass, but only Python's own part of that builds it.
    builder: Any = abc.ABCMeta if isinstance(cls, abc.ABCMeta) else type
    stand_in: type = builder.__new__(type(cls), cls.__name__, bases, members)
    return stand_in


def _originals(classes: Any) -> Any:
    """Replace each stand-in by its original: in a single class, or in a tuple or a union of them."""
    if isinstance(classes, UnionType):
        classes = classes.__args__
    if isinstance(classes, tuple):
        return tuple(_originals(cls) for cls in classes)
    return getattr(classes, "__dict__", {}).get(_ORIGINAL, classes)


def _super(*arguments: Any) -> Any:
    """Act as `super`, but go on after the original class, as a copy of its method is the one that is running."""
    if not arguments:  # find them as `super()` does
        caller = sys._getframe(1)
        first_parameter = caller.f_code.co_varnames[0]
        arguments = (caller.f_locals["__class__"], caller.f_locals[first_parameter])
    cls, *instance = arguments
    return super(_originals(cls), *instance)


def _isinstance(value: object, classes: Any) -> bool:
    return isinstance(value, _originals(classes))


def _issubclass(cls: type, classes: Any) -> bool:
    return issubclass(cls, _originals(classes))


# Copied functions get these, so that naming a stand-in means the same as naming its original.
STAND_IN_BUILTINS = {"super": _super, "isinstance": _isinstance, "issubclass": _issubclass}
