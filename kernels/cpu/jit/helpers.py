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
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar

Item = TypeVar("Item")


class Helpers:
    """Each starts when it is first needed, and ends with this process, however that ends."""

    def __init__(self, count: int, niceness: int = 0) -> None:
        self._count, self._niceness, self._is_open = count, niceness, True
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes] | None] = queue.SimpleQueue()
        self._next_in_line = threading.Lock()
        for _ in range(count):
            self._idle.put(None)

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
        """In a helper or, should that fail, here."""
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
        """In order, and as many at a time as there are helpers. So any other thread's call is the next to get one."""
        waiting, errors = iter(list(items)), []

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

    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-c", f"import {__name__} as helpers; helpers.serve({self._niceness})"]
        pipe, variables = subprocess.PIPE, os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=variables)


def _stop(helper: subprocess.Popen[bytes] | None) -> int | None:
    if not helper:
        return None
    helper.kill()
    with contextlib.suppress(OSError):
        helper.communicate()
    return helper.returncode


def serve(niceness: int) -> None:
    """A helper's life. Its input ends when its parent does."""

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
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    threading.Thread(target=listen, daemon=True).start()
    try:
        while True:
            function, arguments = calls.get()
            replies.write(pickle.dumps(function(*arguments)))
            replies.flush()
    finally:
        os._exit(1)  # the parent then makes the call itself, and so sees the error
