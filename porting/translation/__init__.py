"""Translate a layer into steps and code for another operator or framework.

There is no table of operator pairs. A layer becomes a description of its windows, and the target's operators are asked
to spell those. Take `torch.nn.MaxPool2d(3, stride=2, padding=1)`, for Keras:

1. `layer` checks the call, and describes it as a `PoolingSpec` (see `spec`): a maximum, with a kernel of 3, a stride of
   2 and a pad of (1, 1) along two axes.
2. `search` lists attempts, the most wanted first. Each names a strategy from `lowering`. No single call of Keras has
   those windows at every size, so `single_call` fails. `pad_and_call` works: it pads, and pools with no padding.
3. `assembly` puts steps for casts, powers and indices around the strategy's, and so makes a `Port` (see `port`). If
   `exporting` knows that the framework could not export it, the search looks for an equal one.
4. `reasons` and `caveats` say how far the port can be trusted, and `porting.codegen` writes it as code.

A new target is a record in `schemas.targets`, and needs nothing here. A new construction is a function in
`lowering.strategies`, and a place in the order of `search`.
"""

from collections.abc import Sequence

from poolserve.core.layers import resolve
from poolserve.porting.translation import reasons
from poolserve.porting.translation.caveats import caveats_of
from poolserve.porting.translation.exporting import export_obstacles
from poolserve.porting.translation.layer import SourceLayer
from poolserve.porting.translation.port import Port
from poolserve.porting.translation.search import best_port
from poolserve.schemas.messages.tensors import varies
from poolserve.schemas.messages.translation import Fidelity, Obstacle, TranslateRequest, Translation
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.common_rules import layout_looks_swapped
from poolserve.schemas.operator.rules import Note
from poolserve.schemas.targets import Target, find_target

__all__ = ["Port", "SourceLayer", "best_port", "translate"]


def translate(request: TranslateRequest) -> Translation:
    """Return steps and code that give the source's result in the target, or say why there are none.

    Raises `RuleError` if the source's own call is not valid.
    """
    name, params, notes_for = resolve(request.source, request.params)
    notes_on_text = notes_for(request.input.shape)
    target = find_target(request.target)
    layer = SourceLayer(find_operator(name), params, request.input, request.strict)
    notes_on_source = notes_on_text + layer.review.notes
    if port := best_port(layer, target):
        return _describe_port(port, notes_on_source)
    obstacle = _find_obstacle(layer, target)
    reason = reasons.describe_obstacle(obstacle, layer, target)
    return Translation(verdict=Fidelity.IMPOSSIBLE, reason=reason, obstacle=obstacle, notes=notes_on_source)


def _describe_port(port: Port, notes_on_source: Sequence[Note]) -> Translation:
    if differences := list(reasons.differences(port)):
        verdict = Fidelity.APPROXIMATE
        sentences = differences
    else:
        verdict = Fidelity.EXACT
        sentences = [reasons.agreement(port.layer)]
    sentences += reasons.remarks(port)
    notes_by_message = {note.message: note for note in (*notes_on_source, *_notes_on_port(port))}
    code = port.write()
    return Translation(
        verdict=verdict,
        steps=port.steps,
        reason=" ".join(sentences),
        code=code.text,
        any_size=port.any_size,
        caveats=[*caveats_of(port), *code.caveats],
        notes=list(notes_by_message.values()),
    )


def _notes_on_port(port: Port) -> list[Note]:
    rule = f"{port.target.framework.prefix}.no-export"
    notes = [Note(rule=rule, message=message) for message in export_obstacles(port)]
    for call in port.calls:
        false_alarms = call.notes_of(layout_looks_swapped)  # the search chose that layout on purpose
        notes += [note for note in call.notes if note not in false_alarms]
    return notes


def _find_obstacle(layer: SourceLayer, target: Target) -> Obstacle:
    has_varying_sizes = any(map(varies, layer.input.shape[1:]))
    if has_varying_sizes and best_port(layer.with_fixed_sizes(), target):
        return Obstacle.NEEDS_FIXED_SIZE
    return reasons.obstacle_at_every_size(layer, target)
