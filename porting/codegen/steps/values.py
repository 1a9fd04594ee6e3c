"""The steps that change the tensor's values: scales, powers, and the division by pooled ones."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from poolserve.porting.codegen.expressions import Expression, constant
from poolserve.porting.codegen.operations import Operation, Sign
from poolserve.porting.codegen.steps import formulas
from poolserve.porting.codegen.writer import OUTPUT, Function, Writer
from poolserve.schemas.messages.steps import PowerStep, ScaleStep


def scale(writer: Writer, step: ScaleStep, y: Expression) -> Expression:
    """Multiply by a fraction, and divide by each window's count if the step has counts.

    A scale of (9, 4) gives `y * (9 / 4)`. With counts it gives `y * scale`, where `scale = 9 / 4 / counts_h / counts_w`
    is a constant.
    """
    fraction = Fraction(*step.scale)
    factor = str(fraction.numerator)
    if fraction.denominator != 1:
        factor += f" / {fraction.denominator}"
    if not step.counts:
        return writer.combine(y, Sign.TIMES, factor)
    for axis, windows in step.counts.items():
        formula = formulas.cell_counts(windows)
        writer.define_helper(formula.definition)
        counts = writer.named_for_axis("counts", axis, writer.along(constant(formula.call), axis))
        factor += f" / {counts}"
    return writer.combine(y, Sign.TIMES, writer.value_table("scale", factor))


def power(writer: Writer, step: PowerStep, y: Expression) -> Expression:
    """Raise each value to a power. The power (3, 1) of absolute values gives `abs(y) ** 3`."""
    if step.absolute:
        y = writer.apply(Operation.ABS, y)
    numerator, denominator = step.power
    exponent = f"{numerator:.15g}"
    if denominator != 1:
        exponent += f" / {denominator:.15g}"

    if exponent == "1":
        if step.flat_at_zero and writer.has_gradient:
            nonzero = writer.apply(Operation.NONZERO, y)
            return writer.apply(Operation.WHERE, y, condition=nonzero, otherwise=0.0)
        return y
    if writer.has_gradient and numerator / denominator <= 1:
        return _power_around_zero(writer, y, exponent, is_positive=numerator / denominator > 0)
    return writer.combine(y, Sign.POWER, exponent)


def _power_around_zero(writer: Writer, y: Expression, exponent: str, is_positive: bool) -> Expression:
    """Write a power whose slope at 0 is infinite, which would make the gradient NaN. So no 0 is raised to it.

    The square root of [0, 4] is taken of [1, 4], which gives [1, 2]. The 0 is then put back: [0, 2].
    """
    y = writer.named(OUTPUT, y)
    nonzero = writer.named("nonzero", writer.apply(Operation.NONZERO, y))
    base = writer.named(OUTPUT, writer.apply(Operation.WHERE, y, condition=nonzero, otherwise=1.0))
    raised = writer.combine(base, Sign.POWER, exponent)
    power_of_zero = 0.0 if is_positive else "Infinity"
    return writer.apply(Operation.WHERE, raised, condition=nonzero, otherwise=power_of_zero)


def divide_by_ones(writer: Writer, average: Function, pooled_axes: Sequence[int], x: Expression) -> Expression:
    """Take the padding out of an average's divisor at any size, as `average(x) / average(ones)`.

    A window over [pad, 3, 6] averages to 3, and over [pad, 1, 1] to 2/3. The quotient is 4.5, the mean of 3 and 6.
    """
    rank = len(x.shape)
    stops = [None if axis in pooled_axes else 1 for axis in range(rank)]
    first_plane = writer.apply(Operation.SLICE, x, stops=stops, skips=[1] * rank)
    ones = writer.named("ones", writer.apply(Operation.ONES_LIKE, first_plane, rank=rank))
    with_padding = average(x)
    share_of_input = average(ones)
    y = writer.named(OUTPUT, writer.combine(with_padding, Sign.DIVIDE, share_of_input))
    return replace(y, shape=with_padding.shape)
