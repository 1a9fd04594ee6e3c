"""Goes through a port's steps in order, and hands each to the code that writes it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import assert_never

from poolserve.porting.codegen.expressions import Expression
from poolserve.porting.codegen.operations import Operation
from poolserve.porting.codegen.shapes import shape_after, steps_to_follow
from poolserve.porting.codegen.steps import values
from poolserve.porting.codegen.steps.cells import CellMover
from poolserve.porting.codegen.steps.indices import Renumbering, locate
from poolserve.porting.codegen.writer import INDICES, OUTPUT, Function, Writer
from poolserve.schemas.messages import steps as kinds
from poolserve.schemas.messages.steps import Step

_REDUCTIONS = {"max": Operation.MAX, "mean": Operation.MEAN, "sum": Operation.SUM}


class Script:
    """Writes one port. The tensor `y` is passed from step to step, and any indices are kept beside it."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._mover = CellMover(writer)
        self._followed_steps: set[int] = set()  # the ids of the steps whose results' shapes are needed
        self._moved: Expression | None = None  # the result of the latest pad or take
        self._indices: Expression | None = None
        if writer.ends.takes_indices:
            self._indices = Expression(writer, INDICES, dtype="int64")

    def source(self, steps: Sequence[Step]) -> str:
        """Write the steps, and return the whole file."""
        writer = self._writer
        self._followed_steps = {id(step) for step in steps_to_follow(steps)}
        y = self._write_steps(steps, writer.input)
        if self._indices is None or writer.ends.index_dtype is None:
            return writer.source([y])
        if writer.ends.index_dtype == "int64":
            return writer.source([y, writer.widened(self._indices)])
        return writer.source([y, self._indices])

    def _write_steps(self, steps: Sequence[Step], y: Expression) -> Expression:
        """Write steps on `y`, and return their result.

        Two kinds of step run some of those before them twice, so these become a function. In
        [cast, pad, pool, OnesStep(divide_by_ones=2)], the cast is written as usual, and the pad and the pool become
        `padded_average`.
        """
        for position, step in enumerate(steps):
            if isinstance(step, kinds.LocateStep):
                start = position - step.locate
                y = self._write_steps(steps[:start], y)
                maximum = self._as_function("maximum", steps[start:position], like=y)
                y, self._indices = locate(self._writer, maximum, step.lengths, y)
                return self._write_steps(steps[position + 1 :], y)
            if isinstance(step, kinds.OnesStep):
                start = position - step.divide_by_ones
                y = self._write_steps(steps[:start], y)
                average = self._as_function("padded_average", steps[start:position], like=y)
                y = values.divide_by_ones(self._writer, average, step.pooled_axes, y)
                return self._write_steps(steps[position + 1 :], y)
        for step in steps:
            y = self._write_and_follow(step, y)
        return y

    def _as_function(self, name: str, steps: Sequence[Step], like: Expression) -> Function:
        """Return steps as a function of any tensor whose pooled axes have the sizes of `like`."""

        def body(x: Expression) -> Expression:
            return self._write_steps(steps, replace(x, shape=like.shape))

        return self._writer.function(name, body)

    def _write_and_follow(self, step: Step, y: Expression) -> Expression:
        """Write one step. Its result carries its shape, if that will be needed."""
        if id(step) not in self._followed_steps:
            return self._write_step(step, y)
        shape = shape_after(step, y.shape, self._writer.dtype)
        result = replace(self._write_step(step, y), shape=shape)
        if isinstance(step, kinds.PadStep | kinds.TakeStep):
            self._moved = result
        return result

    def _write_step(self, step: Step, y: Expression) -> Expression:
        """Write one step as a statement, such as `y = y.permute(0, 2, 3, 1)` for a transpose in torch."""
        writer = self._writer
        name = OUTPUT
        match step:
            case kinds.OperatorStep():
                y = self._call(step, y)
            case kinds.CastStep():
                y = writer.apply(Operation.CAST, y, dtype=step.cast)
                writer.dtype = step.cast
            case kinds.TransposeStep():
                y = writer.apply(Operation.TRANSPOSE, y, order=step.transpose)
            case kinds.ReshapeStep():
                y = writer.apply(Operation.RESHAPE, y, shape=step.reshape)
            case kinds.ReduceStep():
                y = writer.apply(_REDUCTIONS[step.reduce], y, axes=step.axes, keepdims=step.keepdims)
            case kinds.UnsqueezeStep() | kinds.SqueezeStep():
                y = writer.named(OUTPUT, self._change_unit_axes(step, y))
                if self._indices is not None:
                    self._indices = writer.named(INDICES, self._change_unit_axes(step, self._indices))
            case kinds.PadStep():
                y = self._mover.pad(step, y)
                name = self._name_for_moved("padded")
            case kinds.TakeStep():
                y = self._mover.take(step, y)
                name = self._name_for_moved("taken")
            case kinds.SliceStep():
                y = self._mover.slice(step, y)
            case kinds.ScaleStep():
                y = values.scale(writer, step, y)
            case kinds.PowerStep():
                y = values.power(writer, step, y)
            case kinds.IndexStep():
                self._renumber(step)
                return y
            case kinds.LocateStep() | kinds.OnesStep():
                raise AssertionError("this step is written together with those that it repeats")
            case _:
                assert_never(step)
        return writer.named(name, y)

    def _call(self, step: kinds.OperatorStep, y: Expression) -> Expression:
        """Call an operator. It uses up any indices, and may give new ones."""
        operands = [y]
        if self._indices is not None:
            operands.append(self._indices)
        result = self._writer.call(step, operands)
        self._indices = result.indices
        return result.output

    def _change_unit_axes(self, step: kinds.UnsqueezeStep | kinds.SqueezeStep, y: Expression) -> Expression:
        """Remove or add axes of size 1. Unsqueezing at [0, 2] turns the shape (3, 8) into (1, 3, 1, 8)."""
        if isinstance(step, kinds.SqueezeStep):
            return self._writer.apply(Operation.SQUEEZE, y, axes=step.squeeze)
        for axis in step.unsqueeze:
            y = self._writer.apply(Operation.UNSQUEEZE, y, axis=axis)
        return y

    def _name_for_moved(self, own_name: str) -> str:
        """Return the name for a pad's or a take's result. It must outlive `y` if its shape will convert indices."""
        if self._writer.ends.index_dtype:
            return own_name
        return OUTPUT

    def _renumber(self, step: kinds.IndexStep) -> None:
        assert self._indices is not None
        renumbering = Renumbering(self._writer, step, self._mover, self._moved)
        self._indices = self._writer.named(INDICES, renumbering.apply(self._indices))
