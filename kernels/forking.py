"""Lets a process fork while its other threads use poolserve.

A child has only the thread that forked. Whatever another thread had locked stays locked there, and whatever it had
half changed stays so. A fork therefore waits until no other thread is in such a state.
"""

import contextlib
import logging  # noqa: F401  # its own hook must run after ours, as a thread that we wait for may log
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

_entrance = threading.RLock()
_changed = threading.Condition(_entrance)
_busy_threads: list[int] = []
_waiting_forks: set[int] = set()
_locks: list[AbstractContextManager[Any]] = []
_forker = threading.local()
_children_run_python = True


class _Postponement(contextlib.ContextDecorator):
    """The block of `postponed`. It is a class, as a generator would add microseconds to small calls."""

    def __enter__(self) -> None:
        with _entrance:
            _busy_threads.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        with _entrance:
            _busy_threads.remove(threading.get_ident())
            if _waiting_forks:
                _changed.notify_all()


def postponed() -> _Postponement:
    """Make forks wait for the end of a block or a function in which there is an import or a compiler's work.

    Any number of threads may be in such blocks at once.
    """
    return _Postponement()


def wait_for(lock: AbstractContextManager[Any]) -> None:
    """Make every fork take this lock, and give it back in both processes. Locks are taken in the order of the calls."""
    _locks.append(lock)


def in_child(reset: Callable[[], object]) -> None:
    """Have `reset` called in the child of every fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def never_wait() -> None:
    """Declare that this process forks only to start other programs, which inherit no locks."""
    global _children_run_python
    _children_run_python = False


def _before_fork() -> None:
    _forker.held = contextlib.ExitStack()
    if not _children_run_python:
        return
    thread = threading.get_ident()
    _forker.held.enter_context(_entrance)
    _waiting_forks.add(thread)
    _changed.wait_for(lambda: set(_busy_threads) <= {thread})
    _waiting_forks.remove(thread)
    for lock in _locks:
        _forker.held.enter_context(lock)


def _after_fork() -> None:
    _forker.held.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        """As `functools.cached_property`, but without the lock for all instances that it has in Python 3.11."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute = compute
            self.__doc__ = compute.__doc__

        def __set_name__(self, owner: type, name: str) -> None:
            self._name = name

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self._name, self._compute(instance))
