"""Why an ONNX model cannot go, as it is, to a target that reads ONNX: for its pooling nodes, or for its opset."""

import itertools

from poolserve.kernels.plan import Reduction
from poolserve.porting.codegen.graph import RANGE
from poolserve.porting.models.findings import judge_alike_once
from poolserve.porting.models.onnx.file import WriteError
from poolserve.porting.models.onnx.model import Model
from poolserve.porting.models.onnx.node import NodeLayer
from poolserve.porting.models.onnx.trials.ports import NodePort
from poolserve.porting.models.onnx.trials.runtime import newest_opset
from poolserve.porting.models.reader import Objections
from poolserve.porting.translation import SourceLayer
from poolserve.schemas import OPERATORS
from poolserve.schemas.frameworks.onnx import ONNX
from poolserve.schemas.messages.caveats import Caveat, CaveatKind
from poolserve.schemas.messages.findings import Finding, LayerVerdict, Unknown
from poolserve.schemas.operator.common_rules import empty_window_value
from poolserve.schemas.operator.geometry import empty_window
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import Note
from poolserve.schemas.targets import Quirk, Target

_MOST_NAMED = 10  # nodes that cannot change their opset


def find_objections(model: Model, findings: list[Finding], target: Target) -> Objections:
    """Return the findings with the target's objections to each node, and its objections to the model's opset."""
    by_position = {layer.position: finding for layer, finding in zip(model.layers, findings, strict=True)}
    settled = judge_alike_once(model.layers, lambda layer: _with_objections(by_position[layer.position], layer, target))
    return Objections(settled, to_model=_objections_to_opset(model, settled, target))


def nearest_opset(target: Target, opset: int) -> int:
    """Return the opset nearest to this one that the target takes: for opsets 8 to 18, 7 gives 8 and 11 gives 11."""
    if Quirk.IS_ONNX_RUNTIME in target.quirks:
        return min(opset, newest_opset())
    assert target.opsets
    return min(max(opset, target.opsets[0]), target.opsets[-1])


def _with_objections(finding: Finding, layer: NodeLayer, target: Target) -> Finding:
    """Return the finding with `objections` filled in, unless too little is known of the node to have any.

    Ascend objects to a dilated MaxPool, which keeps its port. A plain one gets an empty list, and loses its port.
    """
    if not _is_valid_standard_node(finding):
        return finding
    objections = _objections_to_node(layer, target)
    if not objections:
        return _as_it_is(finding)
    if _runs_despite_objections(finding, layer, target):
        # The model is used to the runtime's result, even where that departs from the definition. So the node stays.
        notes_by_message = {note.message: note for note in finding.notes + objections}
        return _as_it_is(finding).model_copy(update={"notes": list(notes_by_message.values())})
    return _as_refused(finding, objections, layer, target)


def _runs_despite_objections(finding: Finding, layer: NodeLayer, target: Target) -> bool:
    """Return whether the target is ONNX Runtime, and runs the node. Only a node with an exact port can be tried."""
    can_be_tried = Quirk.IS_ONNX_RUNTIME in target.quirks and finding.verdict is LayerVerdict.EXACT
    return can_be_tried and NodePort(layer, target).runtime_takes_original()


def _as_refused(finding: Finding, objections: list[Note], layer: NodeLayer, target: Target) -> Finding:
    """Return the finding on a node that has to give way to its port."""
    refused = finding.model_copy(update={"objections": objections})
    may_restrict_nodes = Quirk.IS_ONNX_RUNTIME not in target.quirks
    if may_restrict_nodes and finding.verdict is LayerVerdict.EXACT:
        return _with_caveats_as_written(refused, layer, target)
    return refused


def _is_valid_standard_node(finding: Finding) -> bool:
    """Return whether the node is a valid call of one of ONNX's own operators. Only its sizes may be unknown."""
    if finding.verdict is LayerVerdict.INVALID:
        return False
    if finding.unknown_because not in (None, Unknown.INPUT_SIZE):
        return False
    return OPERATORS[finding.operator].framework is ONNX


def _as_it_is(finding: Finding) -> Finding:
    """Return the finding on a node that the target takes without a port."""
    changes = {
        "verdict": LayerVerdict.EXACT,
        "unknown_because": None,
        "reason": "The target takes it as it is.",
        "steps": [],
        "objections": [],
        # A limit on the width binds the node itself. Every other caveat is about the port.
        "caveats": [caveat for caveat in finding.caveats if caveat.id is CaveatKind.WIDTH],
    }
    if finding.verdict is not LayerVerdict.EXACT:
        changes["code"] = None
    return finding.model_copy(update=changes)


def _objections_to_node(layer: NodeLayer, target: Target) -> list[Note]:
    """Return what the target has against the node, at the first of its possible sizes at which there is anything."""
    if layer.is_reduction:
        return []
    operator = _counterpart(layer, target)
    if operator is None:
        return [Note(rule=f"{target.name}.no-such-operator", message=f"{target.name} has no {layer.op_type} here")]
    if layer.has_unread_output and Quirk.REFUSES_UNREAD_OUTPUT in target.quirks:
        return [Note(rule=f"{target.name}.one-output", message="it has a second output, although nothing reads that")]

    source = SourceLayer(OPERATORS[layer.operator], layer.params, layer.ported_input)
    for review in source.check_at_probe_sizes(operator, layer.params):
        if not review.runs:
            broken_rules = [Note(rule=violation.rule, message=violation.message) for violation in review.violations]
            return broken_rules + review.gaps
        if Quirk.EMPTY_WINDOW_UNDEFINED in target.quirks and _pools_an_empty_window(review):
            return review.notes_of(empty_window_value)
    if target.is_too_new(operator, layer.params, layer.ported_input.dtype):
        message = f"this {layer.op_type} needs a newer opset than {target.name} takes"
        return [Note(rule=f"{target.name}.needs-newer-opset", message=message)]
    return []


def _counterpart(layer: NodeLayer, target: Target) -> type[Operator] | None:
    """Return the target's operator for this node, or None if it has none in the model's opset."""
    operators = target.in_opset(layer.opset).operators
    by_node_type = {operator.short_name: operator for operator in operators}
    return by_node_type.get(layer.op_type)


def _pools_an_empty_window(review: Review) -> bool:
    if Reduction.UNPOOL in review.operator.reductions:
        return False
    return any(empty_window(axis) is not None for axis in review.x.axes)


def _with_caveats_as_written(finding: Finding, layer: NodeLayer, target: Target) -> Finding:
    """Return the finding with the caveat on restricted nodes that holds for its port in this very model.

    `translate` writes for the newest opset and any batch. A port in an old opset may need a restricted node where that
    one does not, and a port for a fixed batch may do without.
    """
    opset = nearest_opset(target, layer.opset)
    if opset >= RANGE and not _on_restricted_nodes(finding.caveats):
        return finding
    try:
        as_written = NodePort(layer, target).caveats(opset)
    except WriteError:  # which is reported if the model is written
        return finding
    others = [caveat for caveat in finding.caveats if caveat.id is not CaveatKind.RESTRICTED_NODE]
    return finding.model_copy(update={"caveats": others + _on_restricted_nodes(as_written)})


def _on_restricted_nodes(caveats: list[Caveat]) -> list[Caveat]:
    return [caveat for caveat in caveats if caveat.id is CaveatKind.RESTRICTED_NODE]


def _objections_to_opset(model: Model, findings: list[Finding], target: Target) -> list[Note]:
    """Return a note if the target does not take the model's opset, and one for each node that cannot leave it."""
    opset = nearest_opset(target, model.opset)
    if opset == model.opset:
        return []
    message = f"the model has opset {model.opset}, and the nearest that {target.name} takes is {opset}"
    notes = [Note(rule=f"{target.name}.opset", message=message)]
    replaced = {layer.position for layer, finding in zip(model.layers, findings, strict=True) if finding.objections}
    for obstacle in itertools.islice(model.opset_obstacles(opset, replaced), _MOST_NAMED):
        notes.append(Note(rule=f"{target.name}.node-needs-its-opset", message=obstacle))
    return notes
