"""Steps that make some work easier: afterwards its windows need no padding, or lie side by side, or are small."""

import math
from dataclasses import replace

from poolserve.core.lines import IDENTITY, WHOLE, Assignment, Line
from poolserve.kernels.plan import Divisor, Reduction
from poolserve.schemas.messages.steps import EDGE, AdaptiveWindows, PadStep, SamePadding, SlidingWindows, Step, TakeStep
from poolserve.schemas.operator.geometry import SAME, Rounding, Sliding, ceil_div
from poolserve.schemas.operator.parameters import json_number

Pad = tuple[int, int] | SamePadding
LONGEST_PAD = 4096  # or the axis's size. A longer one is cut down to the taps that matter, at the given size only.
MOST_STAGES = 32


def summed(work: Assignment) -> tuple[Assignment, int]:
    """The work with no divisors, and the product of the weights that were the same for all windows."""
    even = math.prod(line.weight for line in work.lines.values() if isinstance(line.weight, int))
    return work.with_lines({axis: replace(line, divisor=None) for axis, line in work.lines.items()}), even


def _pad_step(work: Assignment, pads: dict[int, Pad]) -> PadStep:
    every_axis = [pads.get(axis, (0, 0)) for axis in range(len(work.dims))]
    if not work.repeats_cells:
        return PadStep(pad=every_axis, value=json_number(work.fill) if isinstance(work.fill, float) else work.fill)
    dilations = [1] * len(work.dims)
    for axis, line in work.lines.items():
        if isinstance(line.form, Sliding) and every_axis[axis] != (0, 0):
            dilations[axis] = line.form.dilation
    return PadStep(pad=every_axis, value=EDGE, dilations=dilations if max(dilations) > 1 else None)


def with_counted_padding(work: Assignment) -> tuple[PadStep, Assignment]:
    """The padding that an average counts becomes real cells, so that only real cells are left to count."""
    pads: dict[int, Pad] = {}
    lines = {}
    for axis, line in work.lines.items():
        form = line.form
        if line.divisor is not Divisor.PADDED:
            continue
        if line.is_whole or not isinstance(form, Sliding):  # its weight is a constant, which needs no padding
            continue
        after = form.after if isinstance(line.window, Sliding) and line.window.rounding in SAME else line.axis.pad_after
        pads[axis] = before, after = form.before, min(after, form.after)
        window = form._replace(before=0, after=form.after - after)
        lines[axis] = Line(window, tuple(size + before + after for size in line.sizes), Divisor.REAL)
    return _pad_step(work, pads), work.with_lines(lines)


def with_padding(work: Assignment) -> tuple[PadStep, Assignment] | None:
    """For work with no divisors: all padding becomes real cells."""
    pads: dict[int, Pad] = {}
    lines = {}
    for axis, line in work.lines.items():
        if not isinstance(form := line.form, Sliding):
            continue
        if form.rounding in SAME:
            odd_cell = "first" if form.rounding is Rounding.SAME_LOWER else "last"
            pads[axis] = SamePadding(extent=form.extent, stride=form.stride, odd_cell=odd_cell)
            sizes = [(each := form.lower(size)).size + each.pad_before + each.pad_after for size in line.sizes]
        else:
            form = form if line.varies else _trimmed(form, line)
            pads[axis], sizes = (form.before, form.after), [size + form.before + form.after for size in line.sizes]
        if line.varies and sizes[0] - line.sizes[0] > max(LONGEST_PAD, line.sizes[0]):
            return None
        lines[axis] = Line(Sliding(*form[:3]), tuple(sizes))
    return _pad_step(work, pads), work.with_lines(lines)


def _trimmed(form: Sliding, line: Line) -> Sliding:
    """Without the taps that lie on the padding in every window."""
    travel = (line.axis.out - 1) * form.stride
    first, last = (max(pad - travel, 0) // form.dilation for pad in (form.before, form.after))
    if first + last >= form.kernel:
        return form
    before, after = form.before - first * form.dilation, form.after - last * form.dilation
    return form._replace(kernel=form.kernel - first - last, before=before, after=after)


def side_by_side(work: Assignment, pad: PadStep) -> tuple[list[Step], Assignment] | None:
    """For work with no divisors, once `pad` is added: each window's cells are gathered, so that the windows tile."""
    pads = dict(enumerate(pad.pad))
    takes: list[Step] = []
    lines = {}
    for axis, line in work.lines.items():
        form, size, out = line.form, line.axis.size, line.axis.out
        # Cells left over at the end do no harm, except to the search for indices.
        fits = not work.indexing if line.varies else form == WHOLE or out * line.axis.kernel == size
        if line.is_idle or (line.is_tiling and fits):
            continue
        if isinstance(form, Sliding):
            length, windows = (
                form.kernel,
                SlidingWindows(kernel=form.kernel, stride=form.stride, dilation=form.dilation),
            )
            takes.append(TakeStep(take=axis, of=windows, length=length))
        elif line.varies:
            return None  # the longest window, and so the kernel, would depend on the size
        else:
            length = line.longest
            if length > ceil_div(size, out) and not work.repeats_cells:
                pads[axis] = (0, 1)
            adaptive = AdaptiveWindows(size=size, windows=out)
            takes.append(TakeStep(take=axis, of=adaptive, length=length, repeats=work.repeats_cells))
        lines[axis] = Line(Sliding(length, length), tuple(out * length for out in line.done().sizes))
    return [_pad_step(work, pads), *takes], work.with_lines(lines)


def stages(work: Assignment, largest: Sliding) -> tuple[list[Assignment], list[int]] | None:
    """For work with no divisors and no padding: a chain of smaller windows, and then which outputs to keep."""
    chains, skips = {}, [1] * len(work.dims)
    for axis, line in work.lines.items():
        form = Sliding(line.axis.size, line.axis.size) if line.is_whole else line.form
        if not isinstance(form, Sliding) or form.dilation > 1:
            return None
        chains[axis], skips[axis] = _chain(form, largest, overlaps=work.reduction is Reduction.MAX)
    works: list[Assignment] = []
    for depth in range(max(map(len, chains.values()))):
        lines = {axis: line.done() if works else line for axis, line in (works[-1] if works else work).lines.items()}
        windows = {axis: chain[depth] if depth < len(chain) else IDENTITY for axis, chain in chains.items()}
        works.append(work.with_lines({axis: Line(windows[axis], line.sizes) for axis, line in lines.items()}))
    return works, skips


def _chain(window: Sliding, largest: Sliding, overlaps: bool) -> tuple[list[Sliding], int]:
    """Kernel `a` with stride `s`, and then kernel `b` with stride `t`, is kernel `a + (b - 1) * s` with stride `s * t`.

    A sum must see each cell once, so its first windows tile. Those of a maximum may overlap.
    """
    kernel, stride, chain = window.kernel, window.stride, list[Sliding]()
    while (kernel > largest.kernel or stride > largest.stride) and len(chain) < MOST_STAGES:
        if (tile := _largest_divisor(math.gcd(kernel, stride), largest.stride)) > 1:
            chain.append(Sliding(tile, tile))
            kernel, stride = kernel // tile, stride // tile
        elif overlaps and kernel > largest.kernel:
            chain.append(Sliding(largest.kernel))
            kernel -= largest.kernel - 1
        else:
            break
    step = _largest_divisor(stride, min(largest.stride, kernel))
    return [*chain, Sliding(kernel, step)], stride // step


def _largest_divisor(number: int, most: int) -> int:
    return next(divisor for divisor in range(most, 0, -1) if number % divisor == 0)
