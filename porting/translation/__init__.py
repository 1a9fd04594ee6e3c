"""Translate a layer into steps and code for another operator or framework.

There is no table of pairs. The source (`layer`) becomes work, with a line for each pooled axis (`lines`). `search`
tries `routes` in order of preference. Each ends in `calls` that the target spells itself, in one of its `layouts`.
"""

from functools import partial

from poolserve.core.layers import resolve
from poolserve.porting import codegen as code
from poolserve.porting.translation import reasons
from poolserve.porting.translation.layer import Layer
from poolserve.porting.translation.search import Port, best_port
from poolserve.schemas.messages.tensors import TensorSpec, varies
from poolserve.schemas.messages.translation import TranslateRequest, Translation
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.common_rules import layout_looks_swapped
from poolserve.schemas.operator.geometry import Adaptive
from poolserve.schemas.operator.rules import Note
from poolserve.schemas.targets import find_target


def translate(request: TranslateRequest) -> Translation:
    """Raises `RuleError` if the source's own call is not valid."""
    source, params, notes_for = resolve(request.source, request.params)
    on_text = notes_for(request.input.shape)
    target = find_target(request.target)
    at_size = partial(Layer, find_operator(source), params, strict=request.strict)
    layer = at_size(request.input)
    if not (port := best_port(layer, target)):
        fixed = TensorSpec(shape=list(layer.x.shape), dtype=layer.x.dtype)
        holds_at_one_size = any(map(varies, request.input.shape[1:])) and bool(best_port(at_size(fixed), target))
        reason = reasons.obstacle(layer, target, holds_at_one_size)
        return Translation(verdict="impossible", reason=reason, notes=on_text + layer.review.notes)
    differences = list(reasons.differences(layer, port))
    on_calls = [note for call in port.calls for note in call.notes if layout_looks_swapped.name not in note.rule]
    prefix = target.framework.prefix
    on_export = [Note(rule=f"{prefix}.no-export", message=message) for message in port.export_obstacles]
    written = code.write_with_caveats(port.steps, ends_of(layer, port), target.operators[0].name)
    return Translation(
        verdict="approximate" if differences else "exact",
        steps=port.steps,
        reason=" ".join([*(differences or [reasons.agreement(layer)]), *reasons.remarks(layer, port)]),
        code=written.text,
        any_size=port.any_size,
        notes=list({note.message: note for note in on_text + layer.review.notes + on_export + on_calls}.values()),
        caveats=[*reasons.caveats(layer, port), *written.caveats],
    )


def ends_of(layer: Layer, port: Port) -> code.Ends:
    """The first axis, and every size that the port does not depend on, goes by a name."""
    lines, inputs, outputs = port.work.lines, list[int | str](), list[int | str | None]()
    names = {axis: layer.x.axis_name(index).lower() for index, axis in enumerate(lines)}
    for axis, (size, given) in enumerate(zip(layer.x.shape, layer.spec.shape, strict=True)):
        if line := lines.get(axis):
            name, is_free = names[axis].upper(), line.varies
        else:
            name, is_free = f"C{axis}" if axis else "N", axis == 0 or varies(given)
        inputs.append(size if not is_free else given if isinstance(given, str) and given not in ("", "?") else name)
        if not line:
            outputs.append(inputs[-1])
        elif layer.review.operator.keeps_pooled_axes():
            outputs.append(line.axis.out if not is_free or isinstance(line.form, Adaptive) else None)
    index_dtype = layer.plan.index_dtype.name if layer.plan.index_dtype and port.work.indexing else None
    return code.Ends(layer.x.dtype, inputs, outputs, "indices" in layer.plan.inputs, index_dtype, names)
