"""Judges the pooling layers of a model: whether each is legal, and what it becomes in a target."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from poolserve.core.answers import validation
from poolserve.core.typing import Progress
from poolserve.porting.models.reader import FoundLayer
from poolserve.schemas import OPERATORS
from poolserve.schemas.messages.findings import Finding, LayerVerdict, Unknown
from poolserve.schemas.messages.translation import Obstacle, Translation
from poolserve.schemas.messages.validation import ValidateRequest, Verdict
from poolserve.schemas.operator.rules import RuleError
from poolserve.schemas.targets import Target

LayerT = TypeVar("LayerT", bound=FoundLayer)


class Backend(Protocol):
    """What answers questions on one layer: this process, or a client of the service."""

    def validate(
        self, operator: str, shape: Any = None, dtype: Any = None, *, strict: bool = True, **params: Any
    ) -> Verdict:
        """Answer as `poolserve.validate` does."""

    def translate(
        self, source: str, target: str, shape: Any, dtype: Any = None, *, strict: bool = True, **params: Any
    ) -> Translation:
        """Answer as `poolserve.translate` does."""


def judge_layers(
    backend: Backend, layers: Sequence[FoundLayer], target: Target | None, progress: Progress | None = None
) -> list[Finding]:
    """Return a finding for each layer. The backend is asked only once about layers that are alike."""
    return judge_alike_once(layers, lambda layer: _judge(backend, layer, target), progress)


def judge_alike_once(
    layers: Sequence[LayerT], judge: Callable[[LayerT], Finding], progress: Progress | None = None
) -> list[Finding]:
    """Call `judge` on the first layer of each key, and return a finding for each layer, under its own name."""
    answers: dict[str, Finding] = {}
    findings = []
    for layer in layers:
        key = layer.key
        if key not in answers:
            answers[key] = judge(layer)
        findings.append(answers[key].model_copy(update={"name": layer.name}))
        if progress:
            progress(len(findings) / len(layers))
    return findings


def _judge(backend: Backend, layer: FoundLayer, target: Target | None) -> Finding:
    """Validate a layer and, if there is a target, port it."""
    finding = Finding(
        name=layer.name, op_type=layer.op_type, operator=layer.operator, params=layer.params, input=layer.input
    )
    if layer.unknown_because:
        return _as_unknown(finding, layer.unknown_because, layer.reason)
    if layer.operator not in OPERATORS:
        return _as_unknown(finding, Unknown.UNSUPPORTED, f"poolserve has no operator {layer.operator}.")

    validity = _validate(backend, layer)
    finding.output = validity.output
    finding.violations = validity.violations
    # A report shows the sizes that vary, so it need not say so again for each layer.
    finding.notes = layer.notes + [note for note in validity.notes if note.rule != validation.SIZES_VARY]
    if not validity.valid:
        finding.verdict = LayerVerdict.INVALID
        return finding
    if layer.input is None:
        return _as_unknown(finding, Unknown.INPUT_TYPE, "Its input's rank or dtype is not known.")
    if target is None:
        finding.verdict = LayerVerdict.VALID
        return finding
    return _with_port(finding, backend, layer, target)


def _validate(backend: Backend, layer: FoundLayer) -> Verdict:
    if layer.params.keys() - OPERATORS[layer.operator].parameters().keys():
        # As a keyword, an unknown attribute such as `strict` could be taken for an option of `validate` itself.
        return validation.validate(layer.operator, ValidateRequest(params=layer.params, input=layer.input))
    if layer.input is None:
        return backend.validate(layer.operator, **layer.params)
    return backend.validate(layer.operator, layer.input.shape, layer.input.dtype, **layer.params)


def _with_port(finding: Finding, backend: Backend, layer: FoundLayer, target: Target) -> Finding:
    """Return the finding on a valid layer with its translation added."""
    spec = layer.ported_input
    try:
        port = backend.translate(layer.operator, target.name, spec.shape, spec.dtype, **layer.params)
    except RuleError as error:  # the call is valid, so it is poolserve that lacks something
        return _as_unknown(finding, Unknown.UNSUPPORTED, f"It cannot be ported: {error}.")

    finding.verdict = LayerVerdict(port.verdict)
    finding.steps = port.steps
    finding.reason = port.reason
    finding.code = port.code
    finding.any_size = port.any_size
    finding.caveats = port.caveats
    finding.notes = layer.notes + port.notes
    # The user can give the sizes of the model's input, but not those of a loop's later turns.
    if port.obstacle is Obstacle.NEEDS_FIXED_SIZE and not layer.may_grow:
        return _as_unknown(finding, Unknown.INPUT_SIZE, port.reason)
    return finding


def _as_unknown(finding: Finding, cause: Unknown, reason: str) -> Finding:
    return finding.model_copy(update={"verdict": LayerVerdict.UNKNOWN, "unknown_because": cause, "reason": reason})
