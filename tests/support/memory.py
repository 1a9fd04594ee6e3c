"""Measures what Python and NumPy allocate."""

import contextlib
import tracemalloc
from dataclasses import dataclass


@dataclass
class Usage:
    peak: int = 0


@contextlib.contextmanager
def traced():
    """Give a `Usage` that holds the block's peak bytes once the block has ended."""
    usage = Usage()
    tracemalloc.start()
    try:
        yield usage
        usage.peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
