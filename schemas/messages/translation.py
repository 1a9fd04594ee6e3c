"""The request and the reply of `translate`."""

from pydantic import Field

from poolserve.schemas.messages.caveats import Caveat
from poolserve.schemas.messages.steps import Step
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.messages.validation import Params, Strict
from poolserve.schemas.messages.words import Word
from poolserve.schemas.operator.rules import Note, Record, listed
from poolserve.schemas.targets import FRAMEWORKS


class Fidelity(Word):
    """How near a port comes to its source."""

    EXACT = "exact"  # only rounding, and the input that a caveat names, can differ
    APPROXIMATE = "approximate"  # the reason says what differs, and by how much
    IMPOSSIBLE = "impossible"  # there is no port


class Obstacle(Word):
    """Why a layer has no port."""

    NEEDS_FIXED_SIZE = "needs-fixed-size"  # there would be one if the input's sizes were given
    OTHER_REDUCTION = "other-reduction"  # the target computes something else, such as an average and no maximum
    EMPTY_OUTPUT = "empty-output"  # the target refuses an output of no cells
    NO_CALLS_FIT = "no-calls-fit"


class TranslateRequest(Record):
    source: str = Field(description="An operator's name, or a call.", examples=["torch.nn.MaxPool2d"])
    target: str = Field(description=f"An operator, or {listed(FRAMEWORKS)}.", examples=["onnx"])
    params: Params = Field(default_factory=dict, examples=[{"kernel_size": 3, "stride": 2, "ceil_mode": True}])
    input: TensorSpec
    strict: Strict = True


class Translation(Record):
    verdict: Fidelity
    steps: list[Step] = Field(default_factory=list)
    reason: str
    obstacle: Obstacle | None = Field(None, description="Why there is no port, if the verdict is `impossible`.")
    code: str | None = Field(None, description="Python that defines `pool(x)`, or for ONNX `model`.")
    any_size: bool = Field(False, description="Whether it holds for every size of the pooled axes.")
    caveats: list[Caveat] = Field(default_factory=list)
    notes: list[Note] = Field(default_factory=list, description="On the source's call, and then on the target's.")
