"""The request and the reply of `translate`."""

from typing import Literal

from pydantic import Field

from poolserve.schemas.messages.caveats import Caveat
from poolserve.schemas.messages.steps import Step
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.messages.validation import Params, Strict
from poolserve.schemas.operator.rules import Note, Record


class TranslateRequest(Record):
    source: str = Field(description="An operator's name, or a call.", examples=["torch.nn.MaxPool2d"])
    target: str = Field(
        description="An operator, or torch, mindspore, tf, keras, onnx or ascend.onnx.", examples=["onnx"]
    )
    params: Params = Field(default_factory=dict, examples=[{"kernel_size": 3, "stride": 2, "ceil_mode": True}])
    input: TensorSpec
    strict: Strict = True


class Translation(Record):
    verdict: Literal["exact", "approximate", "impossible"]
    steps: list[Step] = Field(default_factory=list)
    reason: str
    code: str | None = Field(None, description="Python that defines `pool(x)`, or for ONNX `model`.")
    any_size: bool = Field(False, description="Whether it holds for every size of the pooled axes.")
    caveats: list[Caveat] = Field(default_factory=list)
    notes: list[Note] = Field(default_factory=list, description="On the source's call, and then on the target's.")
