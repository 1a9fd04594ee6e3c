"""The layers of mindspore.nn that are given their output's size: adaptive pooling and unpooling."""

from typing import Annotated

import numpy as np

from poolserve.kernels.dtypes import NUMPY_NUMBERS
from poolserve.kernels.plan import Indexing, Reduction
from poolserve.schemas.frameworks import torch_style as style
from poolserve.schemas.frameworks.mindspore import MINDSPORE, not_exported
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

    def takes_empty_batch(self, x: Input) -> bool:
        return self.name.endswith(("AdaptiveAvgPool1d", "AdaptiveMaxPool2d"))

    def keeps_non_finite(self, x: Input) -> bool:
        return self.reductions[0] is not Reduction.MAX

    def export_obstacle(self, x: Input) -> str | None:
        return not_exported(self.name)


class Adaptive1d(Sized, style.AdaptiveStyle):
    dtypes = ("float16", "float32")
    rules = (output_size_divides_input,)

    output_size: Annotated[int, Integers(style.OUTPUT_SIZE, 1)]

    def export_obstacle(self, x: Input) -> str | None:
        return None


class AdaptiveAvgPool1d(Adaptive1d):
    reductions = (Reduction.AVG,)


class AdaptiveMaxPool1d(Adaptive1d):
    reductions = (Reduction.MAX,)


class AdaptiveAvgPool(Sized, style.AdaptiveStyle):
    reductions = (Reduction.AVG,)

    output_size: OutputSizes


class AdaptiveMaxPool2d(AdaptiveAvgPool):
    reductions = (Reduction.MAX,)

    return_indices: style.ReturnIndices = False


class AdaptiveMaxPool3d(AdaptiveMaxPool2d):
    dtypes = NUMPY_NUMBERS
    indexing = Indexing(np.dtype(np.int32))

    output_size: Annotated[Ints, Integers(style.OUTPUT_SIZE, 1, lengths=style.one_each)]


class MaxUnpool(Sized, style.UnpoolStyle):
    dtypes = NUMPY_NUMBERS

    output_size: Annotated[tuple[int, ...] | None, style.unpooled_size(lambda rank: range(rank, rank + 3))] = None


OPERATORS: list[type[style.TorchStyle]] = [
    AdaptiveAvgPool1d.at_rank("mindspore.nn.AdaptiveAvgPool1d", 1, ranks=(3,)),
    AdaptiveAvgPool.at_rank("mindspore.nn.AdaptiveAvgPool2d", 2),
    AdaptiveAvgPool.at_rank("mindspore.nn.AdaptiveAvgPool3d", 3, uncomputed_dtypes=style.SIGNED_AND_BYTES),
    AdaptiveMaxPool1d.at_rank("mindspore.nn.AdaptiveMaxPool1d", 1, ranks=(3,)),
    AdaptiveMaxPool2d.at_rank("mindspore.nn.AdaptiveMaxPool2d", 2),
    AdaptiveMaxPool3d.at_rank("mindspore.nn.AdaptiveMaxPool3d", 3),
    *(MaxUnpool.at_rank(f"mindspore.nn.MaxUnpool{rank}d", rank) for rank in (1, 2, 3)),
]
