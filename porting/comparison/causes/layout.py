"""The mistake of reading or writing the channels in another place."""

from collections.abc import Iterator

from poolserve.core.sizes import dims_text
from poolserve.kernels.dtypes import DType
from poolserve.kernels.plan import Reduction
from poolserve.porting.comparison.causes.cause import Aspect, Cause, Change, Clues, register
from poolserve.porting.comparison.variants import layouts
from poolserve.porting.comparison.variants.variant import OutputLayout, Variant
from poolserve.schemas.messages.comparison import CauseKind


@register
class WrongLayout(Cause):
    """The output is (1, 4, 4, 3) where (1, 3, 4, 4) was meant, or the input was read in such a layout."""

    kind = CauseKind.LAYOUT
    aspect = Aspect.GEOMETRY
    applies_to_unpooling = True

    def changes(self, variant: Variant, clues: Clues) -> Iterator[Change]:
        squeezed = variant._replace(output_layout=OutputLayout.SQUEEZED)
        yield Change(self, "the values agree, but the shapes differ in axes of size 1", squeezed)

        has_channels = variant.channels_last or variant.first_pooled > 0
        if not has_channels:
            return
        own_end = _end(variant.channels_last)
        other_end = _end(not variant.channels_last)
        yield self._only_written(variant, OutputLayout.TRANSPOSED, f"with the channels {other_end}")
        yield self._only_written(variant, OutputLayout.BLOCKED, "in Ascend's NC1HWC0, with the channels in blocks")

        if variant.reduction is Reduction.UNPOOL:
            return
        other_axes = variant._replace(first_pooled=layouts.first_pooled_if_transposed(variant))
        yield Change(self, f"the input is taken to have its channels {other_end}, so other axes are pooled", other_axes)

        shape = layouts.transposed_shape(variant.input_shape, variant.first_pooled, variant.channels_last)
        misread = other_axes._replace(input_shape=shape, output_layout=OutputLayout.RELABELLED)
        message = f"the input's memory is read and written with its channels {other_end}, but it has them {own_end}"
        yield Change(self, message, misread)

    def advice(self, meant: Variant, dtype: DType) -> str:
        return f"keep the channels {_end(meant.channels_last)}, in the shape {dims_text(meant.output_shape)}"

    def _only_written(self, variant: Variant, layout: OutputLayout, how: str) -> Change:
        return Change(
            self,
            f"the values agree, but are written {how}",
            variant._replace(output_layout=layout),
            message_beside_others=f"the output is written {how}",
        )


def _end(is_last: bool) -> str:
    return "last" if is_last else "first"
