"""How commands wait for the compiler."""

import contextlib
import functools
import sys
from collections.abc import Iterator

from poolserve.app.cli.terminal import say


@contextlib.contextmanager
def explained(is_local: bool) -> Iterator[None]:
    """The first job of all also does the slow part of every other kind's compiling."""
    if not is_local:
        yield
        return
    from poolserve.core.devices.cpu import usable_cores
    from poolserve.kernels.cpu.warmup import ForesightedBuilder

    with ForesightedBuilder(usable_cores(), functools.cache(_announce)).as_current():
        yield


def _announce() -> None:
    if sys.stderr.isatty():
        say("Compiling for this kind of job. Later runs reuse that; `poolserve compile` does every kind.", err=True)
