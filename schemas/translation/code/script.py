"""What each step does, in the operations that every writer has."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial, reduce

from poolserve.schemas.translation import steps as kinds
from poolserve.schemas.translation.code import formulas
from poolserve.schemas.translation.code.writer import Expression, Operand, Writer
from poolserve.schemas.translation.steps import IndexNumbering, SamePadding, Step

Function = Callable[[Expression], Expression]


class Script:
    def __init__(self, writer: Writer) -> None:
        self._writer, self._rank = writer, len(writer.ends.input)
        self._x = self._pooled_input = Expression(writer, "x")
        self._indices = Expression(writer, "indices") if writer.ends.takes_indices else None
        # How the cells that were pooled lie in the input, by axis.
        self._pads_before: dict[int, Operand] = {}
        self._taken_cells: dict[int, Expression] = {}

    def source(self, steps: Sequence[Step]) -> str:
        y = self._run(steps, self._x)
        return self._writer.source([y, self._indices] if self._indices and self._writer.ends.index_dtype else [y])

    def _run(self, steps: Sequence[Step], y: Expression) -> Expression:
        for end, step in enumerate(steps):
            if isinstance(step, kinds.OnesStep | kinds.LocateStep):
                start = end - (step.locate if isinstance(step, kinds.LocateStep) else step.divide_by_ones)
                y, repeated = self._run(steps[:start], y), partial(self._run, steps[start:end])
                if isinstance(step, kinds.LocateStep):
                    y = self._locate(self._writer.function("maximum", repeated), step.lengths, y)
                else:
                    y = self._over_ones(self._writer.function("padded_average", repeated), step.pooled_axes, y)
                return self._run(steps[end + 1 :], y)
        for step in steps:
            y = self._apply(step, y)
        return y

    def _locate(self, maximum: Function, lengths: dict[int, int], x: Expression) -> Expression:
        writer, taps = self._writer, math.prod(lengths.values())
        windows = writer.named("windows", x) if x.text == "y" else x
        y = repeated = writer.named("y", maximum(windows))
        ranks: list[Expression] = []
        for axis, length in lengths.items():
            cell = writer.named(self._for_axis("cell", axis), writer.apply("arange", self._size(windows, axis)))
            repeated = writer.named("repeated", writer.apply("take", repeated, cells=cell // length, axis=axis))
            ranks = [*(each * length for each in ranks), self._along(cell % length, axis)]
        earliness = writer.named("earliness", writer.apply("cast", taps - sum(ranks[1:], ranks[0]), dtype=writer.dtype))
        hits = writer.apply("cast", writer.apply("equal", windows, other=repeated), dtype=writer.dtype)
        scores = writer.named("scores", writer.combine(hits, "*", earliness))
        tap = writer.named("tap", taps - writer.apply("cast", maximum(scores), dtype="int64"))
        for axis, length in lengths.items():
            taps //= length
            position = self._along(writer.apply("arange", self._size(y, axis)), axis) * length + tap // taps % length
            earlier = self._indices * self._size(windows, axis) if self._indices else 0
            self._indices = writer.named("indices", position + earlier)
        return y

    def _along(self, vector: Expression, axis: int) -> Expression:
        """So that it broadcasts along that axis."""
        trailing = self._rank - 1 - axis
        return self._writer.apply("reshape", vector, shape=[-1, *[1] * trailing]) if trailing else vector

    def _over_ones(self, average: Function, pooled_axes: list[int], x: Expression) -> Expression:
        writer = self._writer
        stops = [None if axis in pooled_axes else 1 for axis in range(self._rank)]
        plane = writer.apply("slice", x, stops=stops, skips=[1] * self._rank)
        ones = writer.named("ones", writer.apply("ones_like", plane))
        return writer.named("y", writer.combine(average(x), "/", average(ones)))

    def _apply(self, step: Step, y: Expression) -> Expression:
        writer = self._writer
        match step:
            case kinds.OperatorStep():
                y, *indices = writer.call(step, [y, self._indices] if self._indices else [y])
                self._indices = indices[0] if indices else None
            case kinds.CastStep(cast=dtype):
                y, writer.dtype = writer.apply("cast", y, dtype=dtype), dtype
            case kinds.TransposeStep(transpose=order):
                y = writer.apply("transpose", y, order=order)
            case kinds.ReshapeStep(reshape=shape):
                y = writer.apply("reshape", y, shape=shape)
            case kinds.UnsqueezeStep() | kinds.SqueezeStep():
                y = writer.named("y", self._with_unit_axes(step, y))
                self._indices = self._indices and writer.named("indices", self._with_unit_axes(step, self._indices))
            case kinds.PadStep():
                return self._prepared("padded", self._pad(step, y))
            case kinds.TakeStep():
                return self._prepared("taken", self._take(step, y))
            case kinds.SliceStep(slice=skips):
                y = writer.apply("slice", y, stops=[None] * len(skips), skips=skips)
            case kinds.ScaleStep():
                y = self._scale(step, y)
            case kinds.PowerStep(power=(numerator, denominator)):
                y = writer.apply("abs", y) if step.absolute else y
                exponent = f"{numerator:.15g}{f' / {denominator:.15g}' * (denominator != 1)}"
                y = y if exponent == "1" else writer.combine(y, "**", exponent)
            case kinds.ReduceStep():
                y = writer.apply(step.reduce, y, axes=step.axes, keepdims=step.keepdims)
            case kinds.IndexStep():
                self._indices = writer.named("indices", self._renumber(step))
                return y
        return writer.named("y", y)

    def _prepared(self, name: str, y: Expression) -> Expression:
        """Under a name of its own where its shape is needed later, to convert the indices."""
        self._pooled_input = self._writer.named(name if self._writer.ends.index_dtype else "y", y)
        return self._pooled_input

    def _for_axis(self, name: str, axis: int) -> str:
        return f"{name}_{self._writer.ends.axis_names[axis]}"

    def _size(self, x: Expression, axis: int) -> Expression:
        return self._writer.apply("size", x, axis=axis)

    def _with_unit_axes(self, step: kinds.UnsqueezeStep | kinds.SqueezeStep, y: Expression) -> Expression:
        if isinstance(step, kinds.SqueezeStep):
            return self._writer.apply("squeeze", y, axes=step.squeeze)
        return reduce(lambda tensor, axis: self._writer.apply("unsqueeze", tensor, axis=axis), step.unsqueeze, y)

    def _pad(self, step: kinds.PadStep, y: Expression) -> Expression:
        pads = [self._same(pad, y, axis) if isinstance(pad, SamePadding) else pad for axis, pad in enumerate(step.pad)]
        self._pads_before = {axis: before for axis, (before, _) in enumerate(pads)}
        return self._writer.apply("pad", y, pads=pads, value=step.value)

    def _same(self, pad: SamePadding, y: Expression, axis: int) -> tuple[Operand, Operand]:
        total = pad.extent - 1 - (self._size(y, axis) - 1) % pad.stride
        total = self._writer.apply("not_negative", total) if pad.stride > pad.extent else total
        total = self._writer.named(self._for_axis("pad", axis), total)
        less, more = total // 2, (total + 1) // 2
        return (more, less) if pad.odd_cell == "first" else (less, more)

    def _take(self, step: kinds.TakeStep, y: Expression) -> Expression:
        writer, axis, windows = self._writer, step.take, step.of
        if isinstance(windows, kinds.AdaptiveWindows):
            definition, formula = formulas.adaptive_cells(step, windows)
            writer.define_first(definition)
            cells = writer.table("cells", formula, is_index=True)
        else:
            extent = (windows.kernel - 1) * windows.dilation + 1
            count = (self._size(y, axis) + (windows.stride - extent)) // windows.stride
            tap = writer.named(self._for_axis("tap", axis), writer.apply("arange", count * windows.kernel))
            cells = tap // windows.kernel * windows.stride + tap % windows.kernel * windows.dilation
        self._taken_cells[axis] = cells
        return writer.apply("take", y, cells=cells, axis=axis)

    def _scale(self, step: kinds.ScaleStep, y: Expression) -> Expression:
        writer, factor = self._writer, Fraction(*step.scale)
        number = str(factor).replace("/", " / ")
        if not step.counts:
            return writer.combine(y, "*", number)
        calls = []
        for axis, windows in step.counts.items():
            definition, call = formulas.counts(windows)
            writer.define_first(definition)
            trailing = self._rank - 1 - axis
            calls.append((self._for_axis("counts", axis), call + f"[:{', None' * trailing}]" * bool(trailing)))
        for name, call in calls:
            writer.define(f"{name} = {call}")
        formula = " / ".join([number, *(name for name, _ in calls)])
        return writer.combine(y, "*", writer.table("scale", formula, is_index=False))

    def _renumber(self, step: kinds.IndexStep) -> Expression:
        assert self._indices
        index, given, wanted, axes = self._indices, step.given, step.indices, step.pooled_axes
        index = index if given.dtype == "int64" else self._writer.apply("cast", index, dtype="int64")
        if given.over == "tensor" and (wanted.over == "plane" or self._pooled_input is not self._x):
            index, given = index % self._cells(step, self._pooled_input), given.model_copy(update={"over": "plane"})
        if self._pooled_input is not self._x or given.order != wanted.order:
            index = self._traced(self._writer.named("indices", index), given, wanted, axes)
        if given.over != wanted.over:
            index = self._plane_starts(step) + index
        return index if wanted.dtype == "int64" else self._writer.apply("cast", index, dtype=wanted.dtype)

    def _cells(self, step: kinds.IndexStep, x: Expression) -> Operand:
        """The size of a plane that the indices point into."""
        growths = zip(step.pooled_axes, step.unpooled or [(1, 0)] * len(step.pooled_axes), strict=True)
        return math.prod(self._size(x, axis) * times + plus if times else plus for axis, (times, plus) in growths)

    def _plane_starts(self, step: kinds.IndexStep) -> Expression:
        writer, axes = self._writer, step.pooled_axes
        outer = [self._size(self._x, axis) for axis in range(axes[0])]
        planes = writer.apply("arange", reduce(Expression.__mul__, outer))
        planes = writer.named("planes", writer.apply("reshape", planes, shape=[*outer, *[1] * len(axes)]))
        return planes * self._cells(step, self._x)

    def _traced(self, index: Expression, given: IndexNumbering, wanted: IndexNumbering, axes: list[int]) -> Expression:
        """Splits an index within the pooled plane into positions, moves each back to the input, and joins them."""
        writer, positions = self._writer, {}
        *faster, slowest = axes[::-1] if given.order == "row-major" else axes
        for axis in [*faster, slowest]:
            position = index if axis == slowest else index % self._size(self._pooled_input, axis)
            if axis in self._taken_cells:
                position = writer.apply("take", self._taken_cells[axis], cells=position, axis=0)
            name = ("column", "row", "level")[axes[-1] - axis]
            positions[axis] = writer.named(name, position - self._pads_before.get(axis, 0))
            index = index if axis == slowest else index // self._size(self._pooled_input, axis)
        slowest, *faster = axes if wanted.order == "row-major" else axes[::-1]
        return reduce(lambda flat, axis: flat * self._size(self._x, axis) + positions[axis], faster, positions[slowest])
