"""Judges the pooling layers of a model: whether each is legal, and what it becomes in a target."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from poolserve.core import validation
from poolserve.porting.translation.calls import reviews
from poolserve.porting.translation.layer import Layer
from poolserve.schemas import OPERATORS
from poolserve.schemas.messages.findings import Finding
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.messages.validation import ValidateRequest
from poolserve.schemas.operator.geometry import empty_window
from poolserve.schemas.operator.rules import Note, RuleError

GRAPH_TARGETS = ("onnx", "ascend.onnx")  # those that a whole model can be written for
_FIRST_LP_POOL_ON_ASCEND = 11  # an opset


@dataclass
class FoundLayer:
    name: str
    op_type: str
    operator: str
    params: dict[str, Any]
    input: TensorSpec | None
    position: int = 0  # among all nodes of an ONNX model
    opset: int = 0
    may_grow: bool = False  # within a loop, whose later turns can have other sizes
    has_fixed_batch: bool = False  # otherwise the input's first size only stands for any
    has_unread_output: bool = False  # a MaxPool node lists its indices, but nothing uses them
    unknown_because: str = ""
    notes: list[Note] = field(default_factory=list)

    @property
    def key(self) -> str:
        """Equal for layers that get the same answer."""
        flags = [self.may_grow, self.has_fixed_batch, self.has_unread_output]
        return json.dumps([self.op_type, self.operator, self.params, str(self.input), flags, str(self.notes)])

    @property
    def ported_input(self) -> TensorSpec:
        """What a port has to take."""
        assert self.input
        shape = [None] * len(self.input.shape) if self.may_grow else self.input.shape
        return TensorSpec(shape=list(shape), dtype=self.input.dtype)


def lacks_kernel(operator: str, opset: int) -> bool:
    """Return whether the operator's target has it only in other opsets."""
    if operator == "ascend.onnx.LpPool":
        return opset < _FIRST_LP_POOL_ON_ASCEND
    return operator == "onnx.GlobalLpPool" and opset > 21


def judge_all(
    backend: Any, layers: Sequence[FoundLayer], target: str | None, progress: Callable[[float], object] | None = None
) -> list[Finding]:
    """`backend` is `poolserve` itself or a client. Layers that are alike are asked about once."""
    answers: dict[str, Finding] = {}
    findings = []
    for layer in layers:
        if (key := layer.key + layer.unknown_because) not in answers:
            answers[key] = _judge(backend, layer, target)
        findings.append(answers[key].model_copy(update={"name": layer.name}))
        if progress:
            progress(len(findings) / len(layers))
    return findings


def _judge(backend: Any, layer: FoundLayer, target: str | None) -> Finding:
    operator, params, x = layer.operator, layer.params, layer.input
    found = Finding(name=layer.name, op_type=layer.op_type, operator=operator, params=params, input=x)
    if layer.unknown_because or operator not in OPERATORS:
        found.reason = layer.unknown_because or f"poolserve has no operator {operator}."
        return found
    if params.keys() <= OPERATORS[operator].parameters().keys():
        verdict = backend.validate(operator, **dict(x or {}), **params)
    else:  # as a keyword, an unknown attribute could be taken for one of the call's own options
        verdict = validation.validate(operator, ValidateRequest(params=params, input=x))
    notes = [note for note in verdict.notes if note.rule != "poolserve.sizes-vary"]
    found.output, found.violations, found.notes = verdict.output, verdict.violations, layer.notes + notes
    if not verdict.valid:
        found.verdict = "invalid"
    elif x is None:
        found.reason = "Its input's rank or dtype is not known."
    elif target:
        return _ported(backend, layer, target, found)
    else:
        found.verdict = "valid"
    return found


def _ported(backend: Any, layer: FoundLayer, target: str, found: Finding) -> Finding:
    try:
        port = backend.translate(layer.operator, target, **dict(layer.ported_input), **layer.params)
    except RuleError as error:  # the call is valid, so it is poolserve that lacks something
        found.reason = f"It cannot be ported: {error}."
        return found
    found = found.model_copy(update=dict(port) | {"notes": layer.notes + port.notes})
    if target in GRAPH_TARGETS and layer.operator.startswith("onnx."):
        found.objections = _objections(layer, target)
        if not found.objections:
            return found.as_it_is()
    if port.verdict == "impossible" and "every size" in port.reason and not layer.may_grow:
        found.verdict = "unknown"
    return found


def _objections(layer: FoundLayer, target: str) -> list[Note]:
    """At any size that the layer can have."""
    if not layer.operator.endswith(f".{layer.op_type}"):
        return []  # a reduction, which is no pooling node
    name = f"{target}.{layer.op_type}"
    if name not in OPERATORS or lacks_kernel(name, layer.opset):
        return [Note(rule=f"{target}.no-such-operator", message=f"{target} has no {layer.op_type} here")]
    if layer.has_unread_output and target != "onnx":
        return [Note(rule=f"{target}.one-output", message="it has a second output, although nothing reads that")]
    source = Layer(OPERATORS[layer.operator], layer.params, layer.ported_input, strict=True)
    for review in reviews(OPERATORS[name], layer.params, source.work(any_size=False).dims, source.x.dtype):
        if not review.runs:
            return [Note(rule=each.rule, message=each.message) for each in review.violations] + review.gaps
        if target != "onnx" and "Unpool" not in name and any(empty_window(each) is not None for each in review.x.axes):
            return [note for note in review.notes if note.rule.endswith("empty-window-value")]
    return []
