"""Translate a layer into steps and code for another operator or framework.

There is no table of pairs. The source (`layer`) becomes work, with a line for each pooled axis (`lines`). `search`
tries `routes` in order of preference. Each ends in `calls` that the target spells itself, in one of its `layouts`.
"""

from functools import partial

from poolserve.core.layers import resolve
from poolserve.porting import codegen as code
from poolserve.porting.translation import reasons
from poolserve.porting.translation.layer import SourceLayer
from poolserve.porting.translation.search import Port, best_port
from poolserve.schemas.messages.tensors import TensorSpec, varies
from poolserve.schemas.messages.translation import Fidelity, TranslateRequest, Translation
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.common_rules import layout_looks_swapped
from poolserve.schemas.operator.rules import Note
from poolserve.schemas.targets import find_target

__all__ = ["Port", "SourceLayer", "best_port", "ends_of", "translate"]


def translate(request: TranslateRequest) -> Translation:
    """Raises `RuleError` if the source's own call is not valid."""
    source, params, notes_for = resolve(request.source, request.params)
    on_text = notes_for(request.input.shape)
    target = find_target(request.target)
    at_size = partial(SourceLayer, find_operator(source), params, strict=request.strict)
    layer = at_size(request.input)
    if not (port := best_port(layer, target)):
        fixed = TensorSpec(shape=list(layer.x.shape), dtype=layer.x.dtype)
        holds_at_one_size = any(map(varies, request.input.shape[1:])) and bool(best_port(at_size(fixed), target))
        obstacle, reason = reasons.obstacle(layer, target, holds_at_one_size)
        return Translation(
            verdict=Fidelity.IMPOSSIBLE, reason=reason, obstacle=obstacle, notes=on_text + layer.review.notes
        )
    differences = list(reasons.differences(layer, port))
    on_calls = [note for call in port.calls for note in call.notes if layout_looks_swapped.name not in note.rule]
    prefix = target.framework.prefix
    on_export = [Note(rule=f"{prefix}.no-export", message=message) for message in port.export_obstacles]
    written = port.write()
    return Translation(
        verdict=Fidelity.APPROXIMATE if differences else Fidelity.EXACT,
        steps=port.steps,
        reason=" ".join([*(differences or [reasons.agreement(layer)]), *reasons.remarks(layer, port)]),
        code=written.text,
        any_size=port.any_size,
        notes=list({note.message: note for note in on_text + layer.review.notes + on_export + on_calls}.values()),
        caveats=[*reasons.caveats(layer, port), *written.caveats],
    )


def ends_of(layer: SourceLayer, port: Port) -> code.Ends:
    return port.ends
