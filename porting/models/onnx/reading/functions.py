"""Inlines a model's local functions, so that each pooling layer has a node and a shape of its own.

ONNX's own inliner does that. The one in onnx-ir takes a time that grows with the square of the number of calls, and
refuses a call that leaves out an output. ONNX's own ignores the defaults of attributes, so those are filled in first.
"""

import graphlib
from typing import NamedTuple

import onnx.inliner
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, helper

from poolserve.porting.models.onnx import file as onnx_file
from poolserve.porting.models.onnx.file import STANDARD_DOMAINS, ModelError, opset_of
from poolserve.porting.models.onnx.graph.editing import Names
from poolserve.porting.models.onnx.graph.opsets import OpsetChange, OpsetError
from poolserve.porting.models.onnx.graph.view import name_of_node, view_of, write_back

MOST_NODES = 1_000_000  # after inlining, which can double a small file's nodes at each level of calls


class FunctionId(NamedTuple):
    domain: str
    name: str
    overload: str


class Inlined(NamedTuple):
    """A model without functions, and the way back to the model as its file has it."""

    model: ModelProto
    has_changed_opsets: bool = False  # some function's nodes were moved to the model's opset
    replaced_parts: ModelProto | None = None  # what inlining changed, which leaves out the initializers

    def as_stored(self) -> ModelProto:
        """Return a copy of the model with its functions, and the calls of them, back in place."""
        stored = onnx_file.copy_of(self.model)
        if self.replaced_parts is not None:
            del stored.functions[:]
            del stored.opset_import[:]
            del stored.graph.node[:]
            del stored.graph.value_info[:]
            stored.MergeFrom(self.replaced_parts)
        return stored


def inline(model: ModelProto) -> Inlined:
    """Inline the functions that a model calls, and drop the others. The model that is given is used up."""
    _check_imports(model, "it")
    if not model.functions:
        return Inlined(model)
    replaced_parts = ModelProto(
        functions=model.functions,
        opset_import=model.opset_import,
        graph=GraphProto(node=model.graph.node, value_info=model.graph.value_info),
    )
    called = _called_functions(model)
    opset = opset_of(model)
    has_changed_opsets = any(opset_of(function, default=opset) != opset for function in called)
    for function in called:
        _check_imports(function, f"its function {function.name}")
    _check_calls(model.graph, called)
    variants = _bind_attributes(model.graph, called)
    del model.functions[:]
    model.functions.extend(variants)
    for function in model.functions:
        _adopt_imports(model, function)
    try:
        return Inlined(onnx.inliner.inline_local_functions(model), has_changed_opsets, replaced_parts)
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise ModelError(f"its functions cannot be inlined: {error}") from None


def _check_imports(owner: ModelProto | FunctionProto, subject: str) -> None:
    """Raise `ModelError` if one domain is imported in two versions. Tools differ in which of them they follow."""
    versions: dict[str, int] = {}
    for imported in owner.opset_import:
        domain = "ai.onnx" if imported.domain in STANDARD_DOMAINS else imported.domain
        first_version = versions.setdefault(domain, imported.version)
        if imported.version != first_version:
            raise ModelError(
                f"{subject} imports both version {first_version} and version {imported.version} of {domain}, "
                "so what its nodes compute is not clear; keep one of the two in its opset_import"
            )


def _id_of(function: FunctionProto) -> FunctionId:
    return FunctionId(function.domain, function.name, function.overload)


def _callee_of(node: NodeProto) -> FunctionId:
    return FunctionId(node.domain, node.op_type, node.overload)


def _called_functions(model: ModelProto) -> list[FunctionProto]:
    """Return the functions that the graph calls, directly or through others."""
    uncalled = {_id_of(function): function for function in model.functions}
    called = []
    to_search: list[GraphProto | FunctionProto] = [model.graph]
    while to_search and uncalled:
        for node in onnx_file.nodes(to_search.pop()):
            function = uncalled.pop(_callee_of(node), None)
            if function is not None:
                called.append(function)
                to_search.append(function)
    return called


def _check_calls(graph: GraphProto, functions: list[FunctionProto]) -> None:
    """Raise `ModelError` if inlining would never end, or would give too many nodes."""
    callees = {}
    for function in functions:
        callees[_id_of(function)] = [_callee_of(node) for node in onnx_file.nodes(function)]
    try:
        callees_first = list(graphlib.TopologicalSorter(callees).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise ModelError(f"its function {cycle[0].name} calls itself, which ONNX does not allow") from None
    node_counts: dict[FunctionId, int] = {}  # an operator that is no function counts as one node
    for caller in callees_first:
        if caller in callees:
            node_counts[caller] = sum(node_counts.get(callee, 1) for callee in callees[caller])
    total = sum(node_counts.get(_callee_of(node), 1) for node in onnx_file.nodes(graph))
    if total > MOST_NODES:
        raise ModelError(f"with its functions inlined it has more than {MOST_NODES:,} nodes")


def _bind_attributes(graph: GraphProto, functions: list[FunctionProto]) -> list[FunctionProto]:
    """Write the defaults into each call, and point it to a variant of its function for the attributes that it has.

    Return the variants. One lacks the references to attributes that its calls leave out. So if `F<b>` calls
    `G<a=@b>`, whose `a` is 0.5 by default, the variant of F for calls without `b` calls `G<a=0.5>`.
    """
    functions_by_id = {_id_of(function): function for function in functions}
    variants: dict[tuple[FunctionId, frozenset[str]], FunctionProto] = {}
    to_search: list[GraphProto | FunctionProto] = [graph]
    while to_search:
        for node in onnx_file.nodes(to_search.pop()):
            function = functions_by_id.get(_callee_of(node))
            if function is None:
                continue
            _add_defaults(node, function)
            attribute_names = frozenset(attribute.name for attribute in node.attribute)
            key = (_id_of(function), attribute_names)
            if key not in variants:
                variants[key] = _variant(function, attribute_names, overload=str(len(variants)))
                to_search.append(variants[key])
            node.overload = variants[key].overload
    return list(variants.values())


def _add_defaults(call: NodeProto, function: FunctionProto) -> None:
    passed_names = {attribute.name for attribute in call.attribute}
    for default in function.attribute_proto:
        if default.name in passed_names:
            continue
        if default.HasField("g") or default.graphs:  # its nodes would escape the checks on a function's own
            raise ModelError(
                f"its function {function.name} has a graph as the default of {default.name}, "
                "which cannot be inlined; pass the graph in the call"
            )
        call.attribute.append(default)


def _variant(function: FunctionProto, attribute_names: frozenset[str], overload: str) -> FunctionProto:
    """Return a copy of a function that refers to none but the named attributes."""
    variant = FunctionProto()
    variant.CopyFrom(function)
    variant.overload = overload
    for node in onnx_file.nodes(variant):
        for attribute in list(node.attribute):
            if attribute.ref_attr_name and attribute.ref_attr_name not in attribute_names:
                node.attribute.remove(attribute)
    return variant


def _adopt_imports(model: ModelProto, function: FunctionProto) -> None:
    """Give a function the model's opsets, since ONNX's inliner passes over one that has others."""
    versions = {imported.domain: imported.version for imported in model.opset_import}
    model_imports_standard = any(domain in versions for domain in STANDARD_DOMAINS)
    local_domains = {local.domain for local in model.functions}
    for imported in function.opset_import:
        if imported.domain in STANDARD_DOMAINS and model_imports_standard:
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
    change = OpsetChange(opset_of(function), opset)
    if change.old == change.new:
        return
    inputs = [helper.make_empty_tensor_value_info(name) for name in function.input]
    body = GraphProto(input=inputs, node=function.node)
    view = view_of(body)
    names = Names(body)
    for node in list(view.all_nodes()):
        try:
            change.apply(node, names)
        except OpsetError as error:
            raise ModelError(
                f"its function {function.name} has opset {change.old} and the model has {change.new}, "
                f"but node {name_of_node(node)} cannot be in both: {error}"
            ) from None
    write_back(view, body)
    del function.node[:]
    function.node.extend(body.node)
    onnx_file.set_opset(function, opset)
