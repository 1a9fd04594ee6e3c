"""Functions that a port's code defines, so that it needs no table of numbers."""

from typing import NamedTuple

from poolserve.schemas.messages.steps import AdaptiveWindows, ClippedWindows, TakeStep

_CELLS_WITH_PADDING = '''def window_cells(size, windows, length):
    """Each adaptive window's cells, side by side. A short window is filled up with the padding, at `size`."""
    window, tap = np.divmod(np.arange(windows * length), length)
    cells = window * size // windows + tap
    return np.where(cells * windows < (window + 1) * size, cells, size)'''

_CELLS_WITH_REPEATS = '''def window_cells(size, windows, length):
    """Each adaptive window's cells, side by side. A short window repeats its last cell."""
    window, tap = np.divmod(np.arange(windows * length), length)
    return np.minimum(window * size // windows + tap, ((window + 1) * size - 1) // windows)'''

_ADAPTIVE_COUNTS = '''def window_sizes(size, windows):
    """The number of cells in each adaptive window."""
    window = np.arange(windows)
    return ((window + 1) * size - 1) // windows + 1 - window * size // windows'''

_CLIPPED_COUNTS = '''def counted_cells(size, windows, kernel, stride, before, dilation=1):
    """The number of cells that each window's sum is to be divided by."""
    start = np.arange(windows) * stride - before
    skipped, reached = (np.clip(-((start - edge) // dilation), 0, kernel) for edge in (0, size))
    return np.maximum(reached - skipped, 1)'''


class Formula(NamedTuple):
    definition: str  # of a function
    call: str  # of that function


def adaptive_cells(step: TakeStep, windows: AdaptiveWindows) -> Formula:
    """Return the formula for the cells of adaptive windows, side by side.

    3 windows of length 3 over 5 cells give [0, 1, 5, 1, 2, 3, 3, 4, 5], where cell 5 is padding. If the step repeats
    cells, they give [0, 1, 1, 1, 2, 3, 3, 4, 4].
    """
    call = f"window_cells(size={windows.size}, windows={windows.windows}, length={step.length})"
    if step.repeats:
        return Formula(_CELLS_WITH_REPEATS, call)
    return Formula(_CELLS_WITH_PADDING, call)


def cell_counts(windows: ClippedWindows | AdaptiveWindows) -> Formula:
    """Return the formula for the number of cells in each window. 3 adaptive windows over 5 cells give [2, 3, 2]."""
    arguments = f"size={windows.size}, windows={windows.windows}"
    if isinstance(windows, AdaptiveWindows):
        return Formula(_ADAPTIVE_COUNTS, f"window_sizes({arguments})")
    arguments += f", kernel={windows.kernel}, stride={windows.stride}, before={windows.before}"
    if windows.dilation > 1:
        arguments += f", dilation={windows.dilation}"
    return Formula(_CLIPPED_COUNTS, f"counted_cells({arguments})")
