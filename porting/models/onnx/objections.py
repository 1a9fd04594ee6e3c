"""Why an ONNX model cannot go to a target that reads ONNX as it is."""

import contextlib

from onnx import GraphProto

from poolserve.porting.codegen.graph import RANGE
from poolserve.porting.models.onnx.file import Names, WriteError
from poolserve.porting.models.onnx.layers import Model
from poolserve.porting.models.onnx.opsets import OpsetChange, OpsetError
from poolserve.porting.models.onnx.ports import NodePort
from poolserve.porting.models.onnx.runtime import newest_opset
from poolserve.schemas.frameworks import ascend_onnx
from poolserve.schemas.messages.caveats import Caveat
from poolserve.schemas.messages.findings import Finding
from poolserve.schemas.operator.rules import Note

_RESTRICTED = "restricted-node"
_MOST_NAMED = 10  # nodes that cannot change opset


def nearest_opset(target: str, opset: int) -> int:
    """Return the opset itself if the target takes it, and otherwise the nearest that it does."""
    if target == "ascend.onnx":
        return min(max(opset, ascend_onnx.OPSETS[0]), ascend_onnx.OPSETS[-1])
    return min(opset, newest_opset())


def to_opset(model: Model, findings: list[Finding], target: str) -> list[Note]:
    """Return a note if the target does not take the model's opset, and one for each node that cannot leave it."""
    opset = nearest_opset(target, model.opset)
    if opset == model.opset:
        return []
    message = f"the model has opset {model.opset}, and the nearest that {target} takes is {opset}"
    notes = [Note(rule=f"{target}.opset", message=message)]
    change = OpsetChange(model.opset, opset, Names(GraphProto()))
    replaced = {layer.position for layer, finding in zip(model.layers, findings, strict=True) if finding.objections}
    for position, (name, node, types) in enumerate(model.nodes):
        if position in replaced or len(notes) > _MOST_NAMED:
            continue
        try:
            change.rewrite(node, types)
        except OpsetError as error:
            notes.append(Note(rule=f"{target}.node-needs-its-opset", message=change.describe(name, error)))
    return notes


def without_what_the_runtime_takes(model: Model, findings: list[Finding]) -> list[Finding]:
    """Let a node stay if ONNX Runtime runs it, even against its definition: the model is used to that result."""
    is_taken: dict[str, bool] = {}
    settled = []
    for layer, finding in zip(model.layers, findings, strict=True):
        if finding.objections and finding.verdict == "exact":
            if layer.key not in is_taken:
                is_taken[layer.key] = NodePort(layer, "onnx").runtime_takes_original()
            if is_taken[layer.key]:
                notes = list({note.message: note for note in finding.notes + finding.objections}.values())
                finding = finding.as_it_is().model_copy(update={"notes": notes})
        settled.append(finding)
    return settled


def with_caveats_as_written(model: Model, findings: list[Finding]) -> list[Finding]:
    """Give ports for Ascend the caveat on restricted nodes that holds in this model.

    `translate` writes for the newest opset and any batch. An old opset may need such a node, a fixed batch not.
    """
    opset = nearest_opset("ascend.onnx", model.opset)
    as_written: dict[str, list[Caveat]] = {}
    settled = []
    for layer, finding in zip(model.layers, findings, strict=True):
        others = [each for each in finding.caveats if each.id != _RESTRICTED]
        may_differ = opset < RANGE or others != finding.caveats
        if finding.objections and finding.verdict == "exact" and may_differ:
            with contextlib.suppress(WriteError):  # writing reports that
                if layer.key not in as_written:
                    as_written[layer.key] = NodePort(layer, "ascend.onnx").caveats(opset)
                own = [each for each in as_written[layer.key] if each.id == _RESTRICTED]
                finding = finding.model_copy(update={"caveats": others + own})
        settled.append(finding)
    return settled
