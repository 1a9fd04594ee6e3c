"""What the form shows once the user has picked another operator, or pasted a call.

The layer is translated to the new operator. Where that gives no single call, fields of the same name are kept.
"""

import re
from collections.abc import Sequence
from enum import StrEnum, auto
from typing import NamedTuple

from poolserve.app.playground.draft import Axes, Draft
from poolserve.app.playground.layouts import Rearranged, layouts_for, pooled_axes, ranks_nearest_first, rearrange
from poolserve.core.layers import resolve
from poolserve.core.sizes import review_of
from poolserve.core.text import value_text
from poolserve.porting.translation import translate
from poolserve.schemas import OPERATORS
from poolserve.schemas.messages import steps
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.messages.translation import Fidelity, TranslateRequest
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import Record, RuleError, Unusable

_BARE_NAME = re.compile(r"[\w.\s]*")
# The form's shape and dtype can stand in for these steps.
_LAYOUT_STEPS = (steps.TransposeStep, steps.UnsqueezeStep, steps.SqueezeStep, steps.CastStep)
# If these keep a layer from being one call of the new framework, its kernel and stride are carried over without them.
_OFTEN_LACKING = ("return_indices", "dilation", "dilations")


class Origin(StrEnum):
    """Where the new fields come from."""

    UNCHANGED = auto()
    PASTED = auto()
    EXACT_PORT = auto()
    APPROXIMATE_PORT = auto()
    PART_OF_PORT = auto()  # the only call in a port that also pads, scales or the like
    SAME_NAMES = auto()
    SAME_NAMES_OF_INVALID = auto()  # the old call breaks a rule, so it cannot be translated


_REMARKS = {
    Origin.UNCHANGED: "",
    Origin.PASTED: "Filled in from the pasted call.",
    Origin.EXACT_PORT: "This computes the same as {old}.",
    Origin.APPROXIMATE_PORT: "This computes nearly the same as {old}.",
    Origin.PART_OF_PORT: "This call alone does not compute the same as {old}: the port has further steps.",
    Origin.SAME_NAMES: "No single call was found that computes the same as {old}. The fields that fit are kept.",
    Origin.SAME_NAMES_OF_INVALID: "The call of {old} cannot be translated, so only fields of the same name are kept.",
}


class NewForm(Record):
    operator: str
    fields: dict[str, str]
    dtype: str
    input: Rearranged | None = None  # None leaves the shape as it is typed
    origin: Origin
    remark: str


class _Layer(NamedTuple):
    operator: type[Operator]
    params: Json
    axes: Axes  # that make its input of the tensor in the old form
    origin: Origin


def change_operator(draft: Draft, text: str) -> NewForm:
    """Return the form for `text`: an operator's name, or a call, which brings its own parameters."""
    name, pasted_params, _ = resolve(text)
    operator = find_operator(name)
    change = _Change(draft, operator)
    if not _BARE_NAME.fullmatch(text):
        layer = change.lay_out(pasted_params, Origin.PASTED)
    elif operator is change.old.operator:
        return NewForm(operator=name, fields=draft.fields, dtype=draft.dtype, origin=Origin.UNCHANGED, remark="")
    else:
        layer = change.carry_over()
    return change.form_of(layer)


class _Change:
    """Turns the layer in the form into one of the operator `new`."""

    def __init__(self, draft: Draft, new: type[Operator]) -> None:
        operator = find_operator(draft.operator)
        self.draft = draft
        self.new = new
        self.dtype = _dtype_for(draft, operator, new)
        self.has_shape = len(draft.sizes or ()) in operator.ranks
        # Without a shape, sizes that vary stand in, so that the parameters are still carried over.
        sizes = draft.sizes if self.has_shape else [None] * len(operator.example.shape)
        self.input = TensorSpec(shape=sizes, dtype=draft.dtype)
        review = review_of(operator, draft.params, self.input, strict=draft.strict)
        self.is_valid = not review.violations
        self.pooled = pooled_axes(review) or range(0)
        self.checked_shape = list(review.x.shape) if self.pooled else []  # with a number for each size that varies
        self.old = _Layer(operator, draft.params, list(range(len(self.input.shape))), Origin.UNCHANGED)

    def carry_over(self) -> _Layer:
        """Return the old layer in the new operator's parameters.

        torch's MaxPool2d(3, 2) has no port to Keras's AveragePooling2D, and shares no field with it. So it is
        translated to MaxPooling2D, whose pool_size=3 and strides=2 are then kept.
        """
        if not self.is_valid:
            return self._keep_same_names(self.old, Origin.SAME_NAMES_OF_INVALID)
        params = self.draft.params
        port = self._translate(self.new, params)
        if port:
            return port
        sibling = self._sibling()
        if sibling and sibling is not self.old.operator:
            plain_params = {name: value for name, value in params.items() if name not in _OFTEN_LACKING}
            port = self._translate(sibling, params) or self._translate(sibling, plain_params)
        return self._keep_same_names(port or self.old, Origin.SAME_NAMES)

    def _translate(self, operator: type[Operator], params: Json) -> _Layer | None:
        """Return the port to `operator`, if it holds one call on a tensor that the form can show."""
        draft = self.draft
        request = TranslateRequest(
            source=draft.operator, target=operator.name, params=params, input=self.input, strict=draft.strict
        )
        try:
            port = translate(request)
        except RuleError:  # some valid calls cannot be the source of a translation
            return None
        calls = [step for step in port.steps if isinstance(step, steps.OperatorStep)]
        if len(calls) != 1:
            return None
        axes = _axes_after(port.steps[: port.steps.index(calls[0])], self.old.axes)
        if axes is None:
            return None
        if not all(isinstance(step, (steps.OperatorStep, *_LAYOUT_STEPS)) for step in port.steps):
            origin = Origin.PART_OF_PORT
        elif port.verdict is Fidelity.EXACT:
            origin = Origin.EXACT_PORT
        else:
            origin = Origin.APPROXIMATE_PORT
        return _Layer(operator, calls[0].params, axes, origin)

    def _sibling(self) -> type[Operator] | None:
        """Return the operator most like the new one, among those of its framework that reduce as the old one does."""
        reductions = set(self.old.operator.reductions)
        names = set(self.new.parameters())
        rank = len(self.pooled)
        siblings = []
        for operator in (self.old.operator, *OPERATORS.values()):
            if operator.framework is not self.new.framework or reductions.isdisjoint(operator.reductions):
                continue
            if ranks_nearest_first(operator, rank)[0] == rank:
                siblings.append(operator)
        return max(siblings, key=lambda operator: len(names.intersection(operator.parameters())), default=None)

    def _keep_same_names(self, layer: _Layer, origin: Origin) -> _Layer:
        """Keep the fields of `layer` that the new operator has too. Its example fills in the required others."""
        old_rank = len(self.pooled)
        new_rank = ranks_nearest_first(self.new, old_rank)[0]
        kept = {}
        for name, value in layer.params.items():
            if name in self.new.parameters():
                kept[name] = _for_rank(value, old_rank, new_rank)
        defaults = self.new.defaults()
        required = {name: value for name, value in self.new.example.params.items() if name not in defaults}
        if self.is_valid:
            # A field that was right and is now refused means something else here, as `padding` often does.
            for violation in Review(self.new, required | kept, strict=self.draft.strict).violations:
                kept.pop(violation.param or "", None)
        return self.lay_out(required | kept, origin)

    def lay_out(self, params: Json, origin: Origin) -> _Layer:
        """Return the new operator's layer with `params`, on the tensor laid out as they call for."""
        layers = []
        if self.pooled:
            for layout in layouts_for(self.new, self.checked_shape, self.pooled, is_file=self.draft.file is not None):
                shape = rearrange(self.checked_shape, layout.axes).shape
                review = Review(self.new, params, shape, self.dtype, strict=self.draft.strict)
                if not layout.is_read_by(review):
                    continue
                layers.append(_Layer(self.new, params, layout.axes, origin))
                if _has_windows(review):
                    return layers[-1]
        return layers[0] if layers else _Layer(self.new, params, self.old.axes, origin)

    def form_of(self, layer: _Layer) -> NewForm:
        fields = {name: value_text(value) for name, value in layer.params.items()}
        remarks = [_REMARKS[layer.origin].format(old=self.old.operator.name)]
        rearranged = None
        if self.draft.sizes and self.has_shape and layer.axes != self.old.axes:
            rearranged = rearrange(self.draft.sizes, layer.axes)
            remarks.append(f"The {'file' if self.draft.file else 'shape'} is rearranged for it.")
        elif self.draft.shape.strip() and layer.axes != self.old.axes:
            remarks.append("But it needs other axes, and the shape as it is typed could not be rearranged.")
        if self.dtype != self.draft.dtype:
            remarks.append(f"The dtype is now {self.dtype}.")
        return NewForm(
            operator=self.new.name,
            fields=fields,
            dtype=self.dtype,
            input=rearranged,
            origin=layer.origin,
            remark=" ".join(remarks),
        )


def _dtype_for(draft: Draft, old: type[Operator], new: type[Operator]) -> str:
    """Return the user's own choice of dtype, or else the file's. One that only the old operator needed is dropped."""
    if draft.dtype != old.example.dtype and draft.dtype in new.dtypes:
        return draft.dtype
    if draft.file and draft.file.dtype in new.dtypes:
        return draft.file.dtype
    return new.example.dtype


def _axes_after(preparation: Sequence[steps.Step], axes: Axes) -> Axes | None:
    """Follow a tensor's axes through the steps before a call. Return None if a step merges or regroups cells."""
    axes = list(axes)
    for step in preparation:
        match step:
            case steps.TransposeStep():
                axes = [axes[axis] for axis in step.transpose]
            case steps.UnsqueezeStep():
                for place in sorted(step.unsqueeze):
                    axes.insert(place, None)
            case steps.SqueezeStep():
                axes = [axis for place, axis in enumerate(axes) if place not in step.squeeze]
            case steps.ReshapeStep() | steps.TakeStep():
                return None
    return axes


def _for_rank(value: object, old_rank: int, new_rank: int) -> object:
    """Fit a value for each pooled axis to another number of them. [2, 3] becomes 3 in 1-D, and [2, 2, 3] in 3-D."""
    if not isinstance(value, list | tuple) or not value or len(value) != old_rank or new_rank == old_rank:
        return value
    if new_rank == 1:
        return value[-1]
    added = [value[0] for _ in range(new_rank - old_rank)]
    return [*added, *value[-new_rank:]]


def _has_windows(review: Review) -> bool:
    """Return whether a call's windows can be worked out, which may be so even if it breaks a rule."""
    try:
        return bool(review.x.axes)
    except Unusable:
        return False
