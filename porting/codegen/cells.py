"""The steps that add or move cells: pads, takes and slices. They remember where each cell came from."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from poolserve.porting.codegen import formulas
from poolserve.porting.codegen.expressions import Expression, Operand
from poolserve.porting.codegen.writer import Pads, Writer
from poolserve.schemas.messages import steps as kinds

MOST_COPIES = 16  # of an edge that are joined on one by one; more are gathered

Undo = Callable[[Expression], Expression]


def gathers_edges(pad: tuple[Operand, Operand] | kinds.SamePadding, dilation: int) -> bool:
    """Return whether an edge pad along one axis is written as a gather, and not as copies that are joined on.

    This is for a target that has no edge pad of its own. A pad of (1, 2) is joined. One that is long, is dilated or
    depends on a size that varies is gathered.
    """
    if dilation > 1 or isinstance(pad, kinds.SamePadding):
        return True
    return any(isinstance(count, Expression) or count > MOST_COPIES for count in pad)


class CellMover:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._undos: dict[int, list[Undo]] = defaultdict(list)

    def in_input(self, position: Expression, axis: int) -> Expression:
        """Return where the cells at these positions of an axis lay before they were padded and taken."""
        for undo in reversed(self._undos[axis]):
            position = undo(position)
        return position

    def pad(self, step: kinds.PadStep, y: Expression) -> Expression:
        pads = [self._counts(pad, y, axis) for axis, pad in enumerate(step.pad)]
        if all(pair == (0, 0) for pair in pads):
            return y
        if step.value == kinds.EDGE:
            return self._pad_with_edges(y, pads, step.dilations or [1] * len(pads))
        for axis, (before, _) in enumerate(pads):
            self._undos[axis].append(_shifted(before))
        if self._writer.pads_by_size:
            return self._writer.apply("pad", y, pads=pads, value=step.value)
        return self._pad_and_trim(step, y, pads)

    def _counts(self, pad: tuple[int, int] | kinds.SamePadding, y: Expression, axis: int) -> tuple[Operand, Operand]:
        """Return the number of cells to add before and after."""
        if isinstance(pad, tuple):
            return pad
        writer = self._writer
        total = pad.extent - 1 - (writer.size(y, axis) - 1) % pad.stride
        if isinstance(total, int):
            total = max(total, 0)
        elif pad.stride > pad.extent:
            total = writer.apply("not_negative", total)
        total = writer.named(writer.name_for("pad", axis), total)
        if pad.odd_cell == "first":
            return (total + 1) // 2, total // 2
        return total // 2, (total + 1) // 2

    def _pad_and_trim(self, step: kinds.PadStep, y: Expression, pads: Pads) -> Expression:
        """Where pads must be constants: add as many cells as any size needs, and keep those that this size needs."""
        writer = self._writer
        constant_pads = list(pads)
        kept = {}
        for axis, (pad, (before, after)) in enumerate(zip(step.pad, pads, strict=True)):
            if isinstance(pad, kinds.SamePadding) and isinstance(before, Expression):
                most = pad.extent // 2
                constant_pads[axis] = (most, most)
                cells = writer.arange(writer.size(y, axis) + before + after) + (most - before)
                kept[axis] = writer.named(writer.name_for("kept", axis), cells)
        y = writer.apply("pad", y, pads=constant_pads, value=step.value)
        for axis, cells in kept.items():
            y = writer.take(writer.named("y", y), cells, axis)
        return y

    def _pad_with_edges(self, y: Expression, pads: Pads, dilations: list[int]) -> Expression:
        writer = self._writer
        padded_axes = [axis for axis, pair in enumerate(pads) if pair != (0, 0)]
        if max(dilations) == 1 and writer.pads_edges(pads):
            for axis in padded_axes:
                self._undos[axis].append(self._clipped(pads[axis][0], axis))
            return writer.apply("pad_edges", y, pads=pads)
        shape = y.shape  # padding one axis leaves the others' sizes as they are
        for axis in padded_axes:
            if axis != padded_axes[0]:
                y = replace(writer.named("y", y), shape=shape)
            y = self._pad_one_axis(y, axis, pads[axis], dilations[axis])
        return y

    def _pad_one_axis(self, y: Expression, axis: int, pad: tuple[Operand, Operand], dilation: int) -> Expression:
        writer = self._writer
        before, after = pad
        if writer.joins_edges and not gathers_edges(pad, dilation):
            self._undos[axis].append(self._clipped(before, axis))
            return writer.apply("join_edges", y, axis=axis, before=before, after=after)
        size = writer.named(writer.name_for("size", axis), writer.size(y, axis))
        place = writer.named(writer.name_for("place", axis), writer.arange(size + (before + after)))
        cells = place - before
        if dilation > 1:
            # The windows that read a place have taps on one set of cells, `dilation` apart. Its ends stand in.
            first = (place + before * (dilation - 1)) % dilation
            first = writer.named(writer.name_for("first", axis), first)
            last = writer.named(writer.name_for("last", axis), size - 1 - (size + (dilation - 1) - first) % dilation)
            cells = writer.named(writer.name_for("own", axis), writer.clip(cells, first, last))
        cells = writer.named(writer.name_for("nearest", axis), writer.clip(cells, 0, size - 1))
        return self._gather(y, cells, axis)

    def _clipped(self, before: Operand, axis: int) -> Undo:
        writer = self._writer
        return lambda position: writer.clip(position - before, 0, writer.size(writer.input, axis) - 1)

    def take(self, step: kinds.TakeStep, y: Expression) -> Expression:
        writer = self._writer
        axis = step.take
        windows = step.of
        if isinstance(windows, kinds.AdaptiveWindows):
            definition, formula = formulas.adaptive_cells(step, windows)
            writer.define_first(definition)
            return self._gather(y, Expression(None, formula), axis)
        extent = (windows.kernel - 1) * windows.dilation + 1
        count = (writer.size(y, axis) + (windows.stride - extent)) // windows.stride
        tap = writer.named(writer.name_for("tap", axis), writer.arange(count * windows.kernel))
        cells = tap // windows.kernel * windows.stride + tap % windows.kernel * windows.dilation
        return self._gather(y, cells, axis)

    def _gather(self, y: Expression, cells: Expression, axis: int) -> Expression:
        self._undos[axis].append(lambda position: self._writer.take(cells, position, 0))
        return self._writer.take(y, cells, axis)

    def slice(self, step: kinds.SliceStep, y: Expression) -> Expression:
        writer = self._writer
        skips = list(step.slice)
        gathered = {}
        for axis, skip in enumerate(step.slice):
            if skip > 1 and not writer.slices_with_step(is_last_axis=axis == len(skips) - 1):
                gathered[axis] = writer.arange((writer.size(y, axis) + (skip - 1)) // skip) * skip
                skips[axis] = 1
        if max(skips) > 1:
            y = writer.apply("slice", y, stops=[None] * len(skips), skips=skips)
        for axis, cells in gathered.items():
            y = writer.take(y, cells, axis)
        return y


def _shifted(before: Operand) -> Undo:
    return lambda position: position - before
