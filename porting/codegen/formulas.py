"""Functions that a port's code defines, so that it needs no table of numbers."""

from poolserve.schemas.messages.steps import AdaptiveWindows, ClippedWindows, TakeStep

_CELLS = '''def window_cells(size, windows, length):
    """Each adaptive window's cells, side by side. A short window is filled up with the padding, at `size`."""
    window, tap = np.divmod(np.arange(windows * length), length)
    cells = window * size // windows + tap
    return np.where(cells * windows < (window + 1) * size, cells, size)'''

_OWN_CELLS = '''def window_cells(size, windows, length):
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


def adaptive_cells(step: TakeStep, windows: AdaptiveWindows) -> tuple[str, str]:
    """A function's definition, and the call of it that gives the cells to take."""
    definition = _OWN_CELLS if step.repeats else _CELLS
    return definition, f"window_cells(size={windows.size}, windows={windows.windows}, length={step.length})"


def counts(windows: ClippedWindows | AdaptiveWindows) -> tuple[str, str]:
    """A function's definition, and the call of it that gives each window's count."""
    sizes = f"size={windows.size}, windows={windows.windows}"
    if isinstance(windows, AdaptiveWindows):
        return _ADAPTIVE_COUNTS, f"window_sizes({sizes})"
    taps = f"kernel={windows.kernel}, stride={windows.stride}, before={windows.before}"
    return _CLIPPED_COUNTS, f"counted_cells({sizes}, {taps}{f', dilation={windows.dilation}' * (windows.dilation > 1)})"
