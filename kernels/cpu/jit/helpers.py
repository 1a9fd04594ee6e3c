"""Processes that compile. Threads could not share that work, and would slow down everything else in Python."""

import contextlib
import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar

from poolserve.kernels import forking

Item = TypeVar("Item")


class Helpers:
    """A pool of compiling processes. Each starts when first needed, and ends with this process, however that ends."""

    def __init__(self, count: int, niceness: int = 0) -> None:
        self._count = count
        self._niceness = niceness
        self._is_open = True
        self._begin_without_processes()
        _instances.add(self)

    def _begin_without_processes(self) -> None:
        self._started: list[subprocess.Popen[bytes]] = []
        self._next_in_line = threading.Lock()
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes] | None] = queue.SimpleQueue()
        for _ in range(self._count):
            self._idle.put(None)

    def leave_to_parent(self) -> None:
        """Let go of the helpers in a forked child, which then does its work itself.

        With their pipes open, it could take its parent's replies, and the helpers would outlive the parent.
        """
        for helper in self._started:
            for pipe in helper.stdin, helper.stdout:
                pipe.raw.close()  # type: ignore[union-attr]  # the buffer may be locked, and must not be flushed
            helper.returncode = 0  # it is not this process's to wait for
        self._is_open = False
        self._begin_without_processes()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_open = False
        with self._next_in_line:
            helpers = [self._idle.get() for _ in range(self._count)]
        for helper in helpers:
            _stop(helper)
            self._idle.put(None)

    def call(self, function: Callable[..., bytes], *arguments: Any) -> bytes:
        """Call `function` in a helper process or, if that fails, in this one."""
        with self._next_in_line:  # or a thread that gives a helper back could take it again at once
            helper = self._idle.get()
        try:
            if self._is_open:
                helper = helper or self._start()
                assert helper.stdin
                assert helper.stdout
                helper.stdin.write(pickle.dumps((function, arguments)))
                helper.stdin.flush()
                return pickle.load(helper.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            self._is_open = False
            message = "the compiler's helper process failed, so compiling is slower: %r, status %s"
            logging.getLogger("poolserve").warning(message, error, _stop(helper))
            helper = None
        finally:
            self._idle.put(helper)
        return function(*arguments)

    def share(self, work: Callable[[Item], object], items: Iterable[Item]) -> None:
        """Do `work` on each item in order, on as many threads as there are helpers.

        No more calls than that are ever waiting, so a call from another thread gets the next free helper.
        """
        waiting = iter(list(items))
        errors = []

        def take_turns() -> None:
            try:
                for item in waiting:
                    work(item)
            except Exception as error:
                errors.append(error)

        threads = [threading.Thread(target=take_turns, daemon=True) for _ in range(self._count)]
        for step in threading.Thread.start, threading.Thread.join:
            for thread in threads:
                step(thread)
        if errors:
            raise errors[0]

    @forking.postponed()  # so that a child knows of every pipe that it has
    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-c", f"import {__name__} as helpers; helpers.serve({self._niceness})"]
        variables = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        pipe = subprocess.PIPE
        helper = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=variables)
        self._started.append(helper)
        return helper


def _leave_all_to_parent() -> None:
    for helpers in _instances:
        helpers.leave_to_parent()


_instances = weakref.WeakSet[Helpers]()
forking.in_child(_leave_all_to_parent)


def _stop(helper: subprocess.Popen[bytes] | None) -> int | None:
    if not helper:
        return None
    helper.kill()
    with contextlib.suppress(OSError):
        helper.communicate()
    return helper.returncode


def serve(niceness: int) -> None:
    """Run as a helper: answer the calls on standard input until the parent ends."""

    def listen() -> None:
        try:
            while True:
                calls.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to the parent too
    if niceness and hasattr(os, "nice"):
        os.nice(niceness)
    calls: queue.SimpleQueue[tuple[Callable[..., bytes], tuple[Any, ...]]] = queue.SimpleQueue()
    replies = sys.stdout.buffer
    sys.stdout = sys.stderr
    threading.Thread(target=listen, daemon=True).start()
    try:
        while True:
            function, arguments = calls.get()
            replies.write(pickle.dumps(function(*arguments)))
            replies.flush()
    finally:
        os._exit(1)  # the parent then makes the call itself, and so sees the error
