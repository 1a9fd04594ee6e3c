"""The steps that add or move cells: pads, takes and slices."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from poolserve.porting.codegen.expressions import Expression, Operand, constant
from poolserve.porting.codegen.operations import Operation
from poolserve.porting.codegen.steps import formulas
from poolserve.porting.codegen.writer import NO_PAD, OUTPUT, Pad, Pads, Writer
from poolserve.schemas.messages.steps import EDGE, AdaptiveWindows, PadStep, SamePadding, SliceStep, TakeStep
from poolserve.schemas.operator.geometry import Sliding

_MOST_COPIES = 16  # of an edge that are joined on one by one; more are gathered

Undo = Callable[[Expression], Expression]  # from positions on an axis after a step, to those before it


def gathers_edges(pad: Pad | SamePadding, dilation: int) -> bool:
    """Return whether an edge pad along one axis is written as a gather, and not as copies that are joined on.

    This is for a target that has no edge pad of its own. A pad of (1, 2) is joined. One that is long, is dilated or
    depends on a size that varies is gathered.
    """
    if dilation > 1 or isinstance(pad, SamePadding):
        return True
    return any(isinstance(count, Expression) or count > _MOST_COPIES for count in pad)


class CellMover:
    """Writes these steps for one port. It remembers where pads and takes put each cell, to trace indices back."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._undos: dict[int, list[Undo]] = defaultdict(list)  # by axis

    def position_in_input(self, position: Expression, axis: int) -> Expression:
        """Return where the cells at these positions of an axis came from. After a pad of (2, 0), 5 came from 3."""
        for undo in reversed(self._undos[axis]):
            position = undo(position)
        return position

    def pad(self, step: PadStep, y: Expression) -> Expression:
        """Add cells around the tensor. A pad of (1, 2) with 0 turns [a, b] into [0, a, b, 0, 0]."""
        pads = [self._counts(pad, y, axis) for axis, pad in enumerate(step.pad)]
        if all(pad == NO_PAD for pad in pads):
            return y
        if step.value == EDGE:
            dilations = step.dilations or [1] * len(pads)
            return self._pad_with_edges(y, pads, dilations)
        for axis, (before, _) in enumerate(pads):
            self._remember_pad(axis, before)
        if self._writer.pads_by_size:
            return self._writer.apply(Operation.PAD, y, pads=pads, value=step.value)
        return self._pad_and_trim(step, y, pads)

    def _counts(self, pad: tuple[int, int] | SamePadding, y: Expression, axis: int) -> Pad:
        """Return the number of cells to add before and after an axis.

        SAME windows of extent 3 and stride 2 need 1 more cell on an axis of 8, and 2 more on one of 7.
        """
        if not isinstance(pad, SamePadding):
            return pad
        writer = self._writer
        total = pad.extent - 1 - (writer.size(y, axis) - 1) % pad.stride
        if isinstance(total, int):
            total = max(total, 0)
        elif pad.stride > pad.extent:  # only then can the last window stop short of the end
            total = writer.apply(Operation.NOT_NEGATIVE, total)
        total = writer.named_for_axis("pad", axis, total)
        if pad.odd_cell == "first":
            return (total + 1) // 2, total // 2
        return total // 2, (total + 1) // 2

    def _pad_and_trim(self, step: PadStep, y: Expression, pads: Pads) -> Expression:
        """Pad for a writer whose counts must be constants: add what any size needs, and keep what this size needs.

        Windows of extent 3 never need more than (1, 1). If an axis of 8 needs (0, 1), cells 1 to 9 of the 10 are kept.
        """
        writer = self._writer
        constant_pads = list(pads)
        kept_cells = {}
        for axis, pad in enumerate(step.pad):
            before, after = pads[axis]
            if isinstance(pad, SamePadding) and isinstance(before, Expression):
                most = pad.extent // 2
                constant_pads[axis] = (most, most)
                padded_size = writer.size(y, axis) + before + after
                cells = writer.arange(padded_size) + (most - before)
                kept_cells[axis] = writer.named_for_axis("kept", axis, cells)
        y = writer.apply(Operation.PAD, y, pads=constant_pads, value=step.value)
        for axis, cells in kept_cells.items():
            y = writer.take(writer.named(OUTPUT, y), cells, axis)
        return y

    def _pad_with_edges(self, y: Expression, pads: Pads, dilations: Sequence[int]) -> Expression:
        """Pad with copies of the nearest cell. A pad of (1, 2) turns [a, b] into [a, a, b, b, b]."""
        writer = self._writer
        padded_axes = [axis for axis, pad in enumerate(pads) if pad != NO_PAD]
        if max(dilations) == 1 and writer.can_pad_edges(pads):
            for axis in padded_axes:
                before, _ = pads[axis]
                self._remember_edge_pad(axis, before)
            return writer.apply(Operation.PAD_EDGES, y, pads=pads)

        shape = y.shape  # still right for each axis when its turn comes
        for axis in padded_axes:
            if axis != padded_axes[0]:
                y = replace(writer.named(OUTPUT, y), shape=shape)
            if writer.supports(Operation.JOIN_EDGES) and not gathers_edges(pads[axis], dilations[axis]):
                y = self._join_edges(y, axis, pads[axis])
            else:
                y = self._gather_edges(y, axis, pads[axis], dilations[axis])
        return y

    def _join_edges(self, y: Expression, axis: int, pad: Pad) -> Expression:
        before, after = pad
        self._remember_edge_pad(axis, before)
        return self._writer.apply(Operation.JOIN_EDGES, y, axis=axis, before=before, after=after)

    def _gather_edges(self, y: Expression, axis: int, pad: Pad, dilation: int) -> Expression:
        """Pad one axis by gathering the nearest cells. A pad of (2, 1) on 4 cells takes [0, 0, 0, 1, 2, 3, 3].

        Under a dilation, the copy must be of a cell that the same windows read anyway: one that is a multiple of the
        dilation away. So a dilation of 2 takes [0, 1, 0, 1, 2, 3, 2].
        """
        writer = self._writer
        before, after = pad
        size = writer.named_for_axis("size", axis, writer.size(y, axis))
        place = writer.named_for_axis("place", axis, writer.arange(size + (before + after)))
        cells = place - before
        if dilation > 1:
            # The first and the last such cell. Multiples of the dilation are added, to keep `%` from negative numbers.
            first = (place + before * (dilation - 1)) % dilation
            first = writer.named_for_axis("first", axis, first)
            last = size - 1 - (size + (dilation - 1) - first) % dilation
            last = writer.named_for_axis("last", axis, last)
            cells = writer.named_for_axis("own", axis, writer.clip(cells, first, last))
        cells = writer.named_for_axis("nearest", axis, writer.clip(cells, 0, size - 1))
        return self._gather(y, cells, axis)

    def take(self, step: TakeStep, y: Expression) -> Expression:
        """Put each window's cells side by side. Windows of 3 at stride 2 on 5 cells take [0, 1, 2, 2, 3, 4]."""
        writer = self._writer
        axis = step.take
        windows = step.of
        if isinstance(windows, AdaptiveWindows):
            formula = formulas.adaptive_cells(step, windows)
            writer.define_helper(formula.definition)
            return self._gather(y, constant(formula.call), axis)
        extent = Sliding(windows.kernel, windows.stride, windows.dilation).extent
        window_count = (writer.size(y, axis) + (windows.stride - extent)) // windows.stride
        tap = writer.named_for_axis("tap", axis, writer.arange(window_count * windows.kernel))
        window_start = tap // windows.kernel * windows.stride
        within_window = tap % windows.kernel * windows.dilation
        return self._gather(y, window_start + within_window, axis)

    def slice(self, step: SliceStep, y: Expression) -> Expression:
        """Keep every n-th cell. Where the writer's slice cannot skip, a skip of 3 on 7 cells gathers [0, 3, 6]."""
        writer = self._writer
        rank = len(step.slice)
        skips = list(step.slice)
        gathered_cells = {}
        for axis, skip in enumerate(step.slice):
            if skip > 1 and not writer.can_skip_cells(is_last_axis=axis == rank - 1):
                kept_count = (writer.size(y, axis) + (skip - 1)) // skip
                gathered_cells[axis] = writer.arange(kept_count) * skip
                skips[axis] = 1
        if max(skips) > 1:
            y = writer.apply(Operation.SLICE, y, stops=[None] * rank, skips=skips)
        for axis, cells in gathered_cells.items():
            y = writer.take(y, cells, axis)
        return y

    def _gather(self, y: Expression, cells: Expression, axis: int) -> Expression:
        """Take cells along an axis, and remember which."""
        self._undos[axis].append(lambda position: self._writer.take(cells, position, 0))
        return self._writer.take(y, cells, axis)

    def _remember_pad(self, axis: int, before: Operand) -> None:
        self._undos[axis].append(lambda position: position - before)

    def _remember_edge_pad(self, axis: int, before: Operand) -> None:
        """Remember an edge pad. A position in the padding stands for the edge that it copies."""
        writer = self._writer

        def undo(position: Expression) -> Expression:
            shifted = position - before
            last_cell = writer.size(writer.input, axis) - 1
            return writer.clip(shifted, 0, last_cell)

        self._undos[axis].append(undo)
