"""What each step does, in the operations that every writer has."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from poolserve.porting.codegen import formulas
from poolserve.porting.codegen.cells import CellMover
from poolserve.porting.codegen.expressions import Expression
from poolserve.porting.codegen.indices import Renumbering, locate
from poolserve.porting.codegen.shapes import shape_after, steps_to_follow
from poolserve.porting.codegen.writer import Function, Writer
from poolserve.schemas.messages import steps as kinds
from poolserve.schemas.messages.steps import Step


class Script:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._mover = CellMover(writer)
        self._followed: set[int] = set()  # the ids of the steps whose results' shapes are needed
        self._moved: Expression | None = None  # the result of the latest pad or take
        self._indices = Expression(writer, "indices", dtype="int64") if writer.ends.takes_indices else None

    def source(self, steps: Sequence[Step]) -> str:
        writer = self._writer
        self._followed = set(map(id, steps_to_follow(steps)))
        outputs = [self._run(steps, writer.input)]
        if self._indices and writer.ends.index_dtype == "int64":
            outputs.append(writer.widened(self._indices))
        elif self._indices and writer.ends.index_dtype:
            outputs.append(self._indices)
        return writer.source(outputs)

    def _run(self, steps: Sequence[Step], y: Expression) -> Expression:
        for end, step in enumerate(steps):
            if isinstance(step, kinds.LocateStep):
                y = self._run(steps[: end - step.locate], y)
                maximum = self._function("maximum", steps[end - step.locate : end], y)
                y, self._indices = locate(self._writer, maximum, step.lengths, y)
                return self._run(steps[end + 1 :], y)
            if isinstance(step, kinds.OnesStep):
                y = self._run(steps[: end - step.divide_by_ones], y)
                average = self._function("padded_average", steps[end - step.divide_by_ones : end], y)
                return self._run(steps[end + 1 :], self._over_ones(average, step.pooled_axes, y))
        for step in steps:
            if id(step) not in self._followed:
                y = self._apply(step, y)
                continue
            shape = shape_after(step, y.shape, self._writer.dtype)
            y = replace(self._apply(step, y), shape=shape)
            if isinstance(step, kinds.PadStep | kinds.TakeStep):
                self._moved = y
        return y

    def _function(self, name: str, steps: Sequence[Step], like: Expression) -> Function:
        """Return steps that can be applied to any tensor whose pooled axes have the sizes of `like`."""
        return self._writer.function(name, lambda x: self._run(steps, replace(x, shape=like.shape)))

    def _over_ones(self, average: Function, pooled_axes: list[int], x: Expression) -> Expression:
        writer = self._writer
        rank = len(x.shape)
        stops = [None if axis in pooled_axes else 1 for axis in range(rank)]
        plane = writer.apply("slice", x, stops=stops, skips=[1] * rank)
        ones = writer.named("ones", writer.apply("ones_like", plane, rank=rank))
        sums = average(x)
        return replace(writer.named("y", writer.combine(sums, "/", average(ones))), shape=sums.shape)

    def _apply(self, step: Step, y: Expression) -> Expression:
        writer = self._writer
        match step:
            case kinds.OperatorStep():
                y, *indices = writer.call(step, [y, self._indices] if self._indices else [y])
                self._indices = indices[0] if indices else None
            case kinds.CastStep(cast=dtype):
                y = writer.apply("cast", y, dtype=dtype)
                writer.dtype = dtype
            case kinds.TransposeStep(transpose=order):
                y = writer.apply("transpose", y, order=order)
            case kinds.ReshapeStep(reshape=shape):
                y = writer.apply("reshape", y, shape=shape)
            case kinds.UnsqueezeStep() | kinds.SqueezeStep():
                y = writer.named("y", self._with_unit_axes(step, y))
                if self._indices:
                    self._indices = writer.named("indices", self._with_unit_axes(step, self._indices))
            case kinds.PadStep():
                return self._kept_for_indices("padded", self._mover.pad(step, y))
            case kinds.TakeStep():
                return self._kept_for_indices("taken", self._mover.take(step, y))
            case kinds.SliceStep():
                y = self._mover.slice(step, y)
            case kinds.ScaleStep():
                y = self._scale(step, y)
            case kinds.PowerStep():
                y = self._power(step, y)
            case kinds.ReduceStep():
                y = writer.apply(step.reduce, y, axes=step.axes, keepdims=step.keepdims)
            case kinds.IndexStep():
                assert self._indices
                renumbering = Renumbering(writer, step, self._mover, self._moved)
                self._indices = writer.named("indices", renumbering.apply(self._indices))
                return y
        return writer.named("y", y)

    def _kept_for_indices(self, name: str, y: Expression) -> Expression:
        """Give a tensor a name of its own if its shape is needed later, to convert the indices."""
        return self._writer.named(name if self._writer.ends.index_dtype else "y", y)

    def _with_unit_axes(self, step: kinds.UnsqueezeStep | kinds.SqueezeStep, y: Expression) -> Expression:
        if isinstance(step, kinds.SqueezeStep):
            return self._writer.apply("squeeze", y, axes=step.squeeze)
        for axis in step.unsqueeze:
            y = self._writer.apply("unsqueeze", y, axis=axis)
        return y

    def _power(self, step: kinds.PowerStep, y: Expression) -> Expression:
        writer = self._writer
        numerator, denominator = step.power
        if step.absolute:
            y = writer.apply("abs", y)
        exponent = f"{numerator:.15g}"
        if denominator != 1:
            exponent += f" / {denominator:.15g}"
        if exponent == "1" and step.flat_at_zero and writer.has_gradient:
            return writer.apply("where", y, condition=writer.apply("nonzero", y), otherwise=0.0)
        if exponent == "1":
            return y
        if numerator / denominator > 1 or not writer.has_gradient:
            return writer.combine(y, "**", exponent)
        # This power's slope at 0 is infinite, which would make the gradient NaN. So no 0 is raised to it.
        y = writer.named("y", y)
        nonzero = writer.named("nonzero", writer.apply("nonzero", y))
        base = writer.named("y", writer.apply("where", y, condition=nonzero, otherwise=1.0))
        at_zero = 0.0 if numerator / denominator > 0 else "Infinity"
        return writer.apply("where", writer.combine(base, "**", exponent), condition=nonzero, otherwise=at_zero)

    def _scale(self, step: kinds.ScaleStep, y: Expression) -> Expression:
        writer = self._writer
        number = str(Fraction(*step.scale)).replace("/", " / ")
        if not step.counts:
            return writer.combine(y, "*", number)
        terms = [number]
        for axis, windows in step.counts.items():
            definition, call = formulas.counts(windows)
            writer.define_first(definition)
            counts = writer.along(Expression(None, call), axis)
            terms.append(writer.named(writer.name_for("counts", axis), counts).text)
        return writer.combine(y, "*", writer.table("scale", " / ".join(terms), is_index=False))
