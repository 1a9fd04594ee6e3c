"""The layers of mindspore.nn that are given their output's size: adaptive pooling and unpooling."""

from typing import Annotated

import numpy as np

from poolserve.kernels.dtypes import NUMPY_NUMBERS
from poolserve.kernels.plan import Indexing, Reduction
from poolserve.schemas.frameworks import torch_style as style
from poolserve.schemas.frameworks.mindspore import MINDSPORE, ops_function
from poolserve.schemas.operator.common_rules import empty_batch_refused
from poolserve.schemas.operator.declaration import OtherName
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.parameters import Integers, Ints
from poolserve.schemas.operator.rules import Fault, rule

OutputSizes = Annotated[
    int | tuple[int | None, ...],
    Integers(f"{style.OUTPUT_SIZE} None in a list keeps that axis's size.", 1, lengths=style.one_each, holes=True),
]


@rule("`output_size` divides the input's length.", "output_size")
def output_size_divides_input(op: "Adaptive1d", x: Input) -> Fault | None:
    if x.sizes[0] % op.output_size == 0:
        return None
    return Fault("output_size", f"output_size is {op.output_size}, but must divide the input's length, {x.sizes[0]}")


class Sized(style.TorchStyle):
    framework = MINDSPORE
    build_rules = (empty_batch_refused,)

    def takes_empty_batch(self, x: Input) -> bool:
        return False

    def keeps_non_finite(self, x: Input) -> bool:
        return self.reduction is not Reduction.MAX

    def export_obstacle(self, x: Input) -> str | None:
        return MINDSPORE.not_exported(self.name)


class Adaptive1d(Sized, style.AdaptiveStyle):
    dtypes = ("float16", "float32")
    rules = (output_size_divides_input,)

    output_size: Annotated[int, Integers(style.OUTPUT_SIZE, 1)]

    def export_obstacle(self, x: Input) -> str | None:
        return None


class AdaptiveAvgPool1d(Adaptive1d):
    reductions = (Reduction.AVG,)

    def takes_empty_batch(self, x: Input) -> bool:
        return True


class AdaptiveMaxPool1d(Adaptive1d):
    reductions = (Reduction.MAX,)


class AdaptiveAvgPool(Sized, style.AdaptiveStyle):
    reductions = (Reduction.AVG,)

    output_size: OutputSizes


class AdaptiveMaxPool(AdaptiveAvgPool):
    reductions = (Reduction.MAX,)

    return_indices: style.ReturnIndices = False


class AdaptiveMaxPool2d(AdaptiveMaxPool):
    def takes_empty_batch(self, x: Input) -> bool:
        return True


class AdaptiveMaxPool3d(AdaptiveMaxPool):
    dtypes = NUMPY_NUMBERS
    indexing = Indexing(np.dtype(np.int32))

    output_size: Annotated[Ints, Integers(style.OUTPUT_SIZE, 1, lengths=style.one_each)]


class MaxUnpool(Sized, style.UnpoolStyle):
    dtypes = NUMPY_NUMBERS

    output_size: Annotated[tuple[int, ...] | None, style.unpooled_size(lambda rank: range(rank, rank + 3))] = None


def _layer(
    model: type[Sized], name: str, rank: int, function: str, primitive: str | None = None, **settings: object
) -> type[Sized]:
    """Return a layer of mindspore.nn. A function of mindspore.ops does the same, and so may a primitive."""
    other_names = [ops_function(function)]
    if primitive:
        other_names.append(OtherName(f"mindspore.ops.{primitive}"))
    return model.at_rank(f"mindspore.nn.{name}", rank, other_names=tuple(other_names), **settings)


OPERATORS = [
    _layer(AdaptiveAvgPool1d, "AdaptiveAvgPool1d", 1, "adaptive_avg_pool1d", ranks=(3,)),
    _layer(AdaptiveAvgPool, "AdaptiveAvgPool2d", 2, "adaptive_avg_pool2d", primitive="AdaptiveAvgPool2D"),
    _layer(
        AdaptiveAvgPool,
        "AdaptiveAvgPool3d",
        3,
        "adaptive_avg_pool3d",
        primitive="AdaptiveAvgPool3D",
        uncomputed_dtypes=style.SIGNED_AND_BYTES,
    ),
    _layer(AdaptiveMaxPool1d, "AdaptiveMaxPool1d", 1, "adaptive_max_pool1d", ranks=(3,)),
    _layer(AdaptiveMaxPool2d, "AdaptiveMaxPool2d", 2, "adaptive_max_pool2d"),
    _layer(AdaptiveMaxPool3d, "AdaptiveMaxPool3d", 3, "adaptive_max_pool3d"),
    _layer(MaxUnpool, "MaxUnpool1d", 1, "max_unpool1d"),
    _layer(MaxUnpool, "MaxUnpool2d", 2, "max_unpool2d"),
    _layer(MaxUnpool, "MaxUnpool3d", 3, "max_unpool3d"),
]
