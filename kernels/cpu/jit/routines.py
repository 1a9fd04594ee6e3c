"""A routine is one loop with one kind of lanes. It is compiled in two steps, and the cache keeps the work of both.

The slow step, from Python to LLVM IR, is shared by all the routines of a loop. The second gives the loop's operations
their meaning for the lanes, and makes machine code.
"""

import contextlib
import operator
import os
import pickle
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numba
from llvmlite import binding as llvm
from numba.core.compiler_lock import global_compiler_lock

from poolserve.kernels import forking
from poolserve.kernels.cpu.jit import binding, cache, linking, machine
from poolserve.kernels.cpu.jit.machine import Entry
from poolserve.kernels.cpu.lanes.base import Lanes
from poolserve.kernels.forking import cached_property

_loaded: dict[str, Entry] = {}
_loading = threading.Lock()

# Another thread may hold these for code of its own, or to free what a compiler left.
forking.wait_for(global_compiler_lock)
forking.wait_for(llvm.ffi.lib._lock)


@dataclass(frozen=True)
class Routine:
    loop: str  # its name in the cache
    lanes: Lanes | None
    function: Callable[[], Callable[..., Any]]  # gives what Numba compiles; it can be pickled
    example: Callable[[], tuple[Any, ...]]  # gives arguments of the right types

    @cached_property
    def name(self) -> str:
        return f"{self.loop}-{self.lanes.name}" if self.lanes else self.loop

    @property
    def is_loaded(self) -> bool:
        return self.name in _loaded

    @property
    def run(self) -> Entry:
        """The machine code, which runs without the GIL. It checks hardly any types, which keeps a call short."""
        if self.name not in _loaded:
            code = Builder.current.machine_code(self)
            with forking.postponed(), _loading:
                _loaded[self.name] = _loaded.get(self.name) or machine.load(code, self.name)
        return _loaded[self.name]


@forking.postponed()
def _loop_code(function: Callable[[], Callable[..., Any]], arguments: linking.Types) -> bytes:
    module, entry = linking.to_module(function(), arguments)
    machine.optimise(module, entry, 2)
    return pickle.dumps((module.as_bitcode(), entry, binding.operations_in(module)))


@forking.postponed()
def _machine_code(loop_code: bytes, lanes: Lanes | None, name: str) -> bytes:
    bitcode, entry, operations = pickle.loads(loop_code)
    module = llvm.parse_bitcode(bitcode)
    module.get_function(entry).name = name
    if lanes:
        module.link_in(linking.parsed(binding.definitions(operations, lanes), like=module))
    machine.optimise(module, name, 2)
    return machine.object_code(module)


class Builder:
    """Takes code from the cache, or has `call` compile it. Threads that want the same code wait for one of them."""

    current: "Builder"

    def __init__(self, call: Callable[..., bytes] = operator.call) -> None:
        self._call = call
        self._locks: dict[tuple[int, str], threading.Lock] = {}
        self._unstored: dict[str, bytes] = {}

    def loop_code(self, routine: Routine) -> bytes:
        def build() -> bytes:
            with forking.postponed():  # Numba imports some of its types only now
                arguments = tuple(map(numba.typeof, routine.example()))
            return self._call(_loop_code, routine.function, arguments)

        return self._once(loop_file(routine), build)

    def machine_code(self, routine: Routine) -> bytes:
        return self._once(
            routine.name, lambda: self._call(_machine_code, self.loop_code(routine), routine.lanes, routine.name)
        )

    def _lock_for(self, name: str) -> threading.Lock:
        """Return this process's own lock. One that a child inherits may be held by a thread which it lacks."""
        return self._locks.setdefault((os.getpid(), name), threading.Lock())

    def _once(self, name: str, build: Callable[[], bytes]) -> bytes:
        with self._lock_for(name):
            if not (code := self._unstored.get(name) or cache.read(name)):
                cache.write(name, code := build())
                if not cache.holds(name):
                    self._unstored[name] = code
            return code

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        """Make every thread of the process use this builder until the block ends."""
        Builder.current, before = self, Builder.current
        try:
            yield
        finally:
            Builder.current = before


Builder.current = Builder()


def loop_file(routine: Routine) -> str:
    return f"{routine.loop}.ir"
