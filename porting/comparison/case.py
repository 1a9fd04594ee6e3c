"""All that one comparison is about: the layer that was meant, its input, and both outputs."""

from dataclasses import dataclass

from poolserve.core.call import Signature
from poolserve.core.job import Job
from poolserve.kernels.forking import cached_property
from poolserve.kernels.plan import Array, Indexing, Plan, Reduction, Shape
from poolserve.porting.comparison.closeness.tolerance import Tolerance
from poolserve.porting.comparison.observation import Observation
from poolserve.porting.comparison.variants import layouts
from poolserve.porting.comparison.variants.variant import Variant
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.geometry import Adaptive, Unpooling, Windows
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.review import Review


@dataclass(frozen=True)
class Case:
    signature: Signature
    operator: type[Operator]
    meant: Variant
    x: Array  # C-ordered, and in the layer's dtype
    expected: Array  # what `meant` gives, in its output shape
    observed: Array  # in whatever shape it came
    observed_indices: Array | None
    tolerance: Tolerance
    keeps_pooled_axes: bool  # false for a global pooling that drops them

    @classmethod
    def of(cls, signature: Signature, job: Job, observation: Observation) -> "Case":
        """Gather the case from a job that has run."""
        plan = job.plan
        x, expected, _ = job.arrays
        operator = find_operator(signature.operator)
        review = Review(operator, signature.params, plan.input_shape, plan.dtype, strict=signature.strict)
        windows = tuple(review.x.windows)
        meant = Variant(windows, plan.input_shape, review.x.dims.start, plan.reduction, plan.divisor, plan.norm)
        observed = observation.values
        if len(windows) > len(plan.axes):
            meant = _folded(meant, plan)
            if observed.shape == plan.output_shape:
                observed = observed.reshape(meant.output_shape)
        return cls(
            signature=signature,
            operator=operator,
            meant=meant,
            x=x.reshape(meant.input_shape),
            expected=expected.reshape(meant.output_shape),
            observed=observed,
            observed_indices=observation.indices,
            tolerance=Tolerance.of(operator, plan.dtype, observation.rtol, observation.atol),
            keeps_pooled_axes=review.operator.keeps_pooled_axes(),
        )

    @cached_property
    def shapes_agree(self) -> bool:
        return self.fits_shape(self.meant)

    @cached_property
    def indexing(self) -> Indexing:
        """Return how the layer counts its indices, also if the call did not ask for them."""
        plan = self.signature.plan
        if plan.indexing is None and "return_indices" in self.operator.parameters():
            params = self.signature.params | {"return_indices": True}
            review = Review(self.operator, params, plan.input_shape, plan.dtype, strict=self.signature.strict)
            if not review.violations:
                plan = review.plan()
        return plan.indexing or Indexing()

    def fits_shape(self, variant: Variant) -> bool:
        """Return whether a variant gives an output of the observed shape."""
        return self._written_shape(variant) is not None

    def arranged_for(self, variant: Variant, observed: Array) -> Array | None:
        """Return the observed values or indices in a variant's output shape, or None if they do not go into it."""
        shape = self._written_shape(variant)
        if shape is None:
            return None
        return layouts.arranged(variant, observed, shape)

    def input_for(self, variant: Variant) -> Array:
        """Return the input in the shape that a variant takes it to have."""
        return self.x.reshape(variant.input_shape)

    def _written_shape(self, variant: Variant) -> Shape | None:
        return layouts.written_shape(variant, self.observed.shape, self.keeps_pooled_axes)


def _folded(meant: Variant, plan: Plan) -> Variant:
    """Fold more than three pooled axes into three, as the plan does. Only global pooling and unpooling have so many."""
    windows: list[Windows] = []
    for axis in plan.axes:
        if plan.reduction is Reduction.UNPOOL:
            windows.append(Unpooling(kernel=1, stride=1, before=0, after=0, out=axis.out))
        else:
            windows.append(Adaptive(1))
    sizes = [axis.size for axis in plan.axes]
    return meant._replace(windows=tuple(windows), input_shape=(*plan.input_shape[: meant.first_pooled], *sizes))
