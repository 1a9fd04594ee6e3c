"""What each way of computing one block's gradient offers."""

from abc import ABC, abstractmethod

from poolserve.kernels.cpu.jit.routines import Routine
from poolserve.kernels.plan import Array

NUMPY_SECONDS = 0.5e-9  # for one cell in one of NumPy's passes


class Method(ABC):
    seconds: float  # an estimate
    routines: list[Routine]
    scratch_bytes: int

    @abstractmethod
    def fill(self, gradient: Array, x: Array, result: Array) -> None:
        """From the output's gradient and the input, to the input's gradient. The arrays are flat.

        The first two run on past the block, as kernels are slower near the end of what they may read.
        """
