"""Inlines a model's local functions, so that each pooling layer has a node and a shape of its own."""

import graphlib

import onnx.inliner
from onnx import FunctionProto, ModelProto, NodeProto

from poolserve.porting.models.onnx import file as onnx_file
from poolserve.porting.models.onnx.file import ModelError, Names, name_of, opset_of
from poolserve.porting.models.onnx.opsets import OpsetChange, OpsetError

MOST_NODES = 1_000_000  # after inlining, which can double a small file's nodes at each level of calls

FunctionId = tuple[str, str, str]


def has_other_opsets(model: ModelProto) -> bool:
    """Return whether inlining changes the opset of some function's nodes."""
    opset = opset_of(model)
    return any(opset_of(function, default=opset) != opset for function in _called_functions(model))


def inlined(model: ModelProto) -> ModelProto:
    """Return the model without functions. The one that is given is used up."""
    if not model.functions:
        return model
    called = _called_functions(model)
    del model.functions[:]
    model.functions.extend(called)
    _check_calls(model)
    for function in model.functions:
        _adopt_imports(model, function)
    result: ModelProto = onnx.inliner.inline_local_functions(model)
    return result


def _called(node: NodeProto) -> FunctionId:
    return node.domain, node.op_type, node.overload


def _called_functions(model: ModelProto) -> list[FunctionProto]:
    """Return those that the graph calls, directly or through others."""
    uncalled = {(each.domain, each.name, each.overload): each for each in model.functions}
    bodies: list[onnx_file.Body] = [model.graph]
    called = []
    while bodies and uncalled:
        for node in onnx_file.nodes(bodies.pop()):
            if (function := uncalled.pop(_called(node), None)) is not None:
                called.append(function)
                bodies.append(function)
    return called


def _check_calls(model: ModelProto) -> None:
    calls = {}
    for function in model.functions:
        calls[function.domain, function.name, function.overload] = list(map(_called, onnx_file.nodes(function)))
    try:
        callees_first = list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as error:
        _, name, _ = error.args[1][0]
        raise ModelError(f"its function {name} calls itself, which ONNX does not allow") from None
    node_counts: dict[FunctionId, int] = {}
    for each in filter(calls.__contains__, callees_first):
        node_counts[each] = sum(node_counts.get(callee, 1) for callee in calls[each])
    if sum(node_counts.get(_called(node), 1) for node in onnx_file.nodes(model.graph)) > MOST_NODES:
        raise ModelError(f"with its functions inlined it has more than {MOST_NODES:,} nodes")


def _adopt_imports(model: ModelProto, function: FunctionProto) -> None:
    """Give a function the model's opsets, since ONNX's inliner passes over one that has others."""
    versions = {each.domain: each.version for each in model.opset_import}
    is_standard_imported = not versions.keys().isdisjoint(onnx_file.STANDARD_DOMAINS)
    local_domains = {each.domain for each in model.functions}
    for imported in function.opset_import:
        if imported.domain in onnx_file.STANDARD_DOMAINS and is_standard_imported:
            _change_opset(function, opset_of(model))
        elif imported.domain not in versions:
            model.opset_import.append(imported)
        elif imported.domain in local_domains:
            imported.version = versions[imported.domain]
        elif imported.version != versions[imported.domain]:
            raise ModelError(
                f"its function {function.name} imports version {imported.version} of {imported.domain}, "
                f"but the model imports version {versions[imported.domain]}"
            )


def _change_opset(function: FunctionProto, opset: int) -> None:
    change = OpsetChange(opset_of(function), opset, Names(function))

    def rewrite(position: int, node: NodeProto) -> list[NodeProto] | None:
        try:
            return change.rewrite(node, types={})
        except OpsetError as error:
            raise ModelError(
                f"its function {function.name} has opset {change.old} and the model has {change.new}, "
                f"but node {name_of(node)} cannot be in both: {error}"
            ) from None

    onnx_file.edit_nodes(function, rewrite)
    onnx_file.set_opset(function, opset)
