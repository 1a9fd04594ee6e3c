"""Why an ONNX model cannot go to a target that reads ONNX as it is."""

from onnx import GraphProto

from poolserve.app.core.models.findings import Finding, nearest_opset
from poolserve.app.core.models.onnx_file import Names
from poolserve.app.core.models.onnx_layers import Model
from poolserve.app.core.models.onnx_opsets import OpsetChange, OpsetError
from poolserve.app.core.models.onnx_ports import NodePort
from poolserve.schemas.operator.rules import Note

_MOST_NAMED = 10  # nodes that cannot change opset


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
