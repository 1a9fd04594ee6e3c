"""The base of every operator's model: it runs the rules, and lowers what passes to a plan."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike
from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

from poolserve.kernels.plan import Axis, Divisor, Indexing, Plan, Reduction, Shape
from poolserve.schemas import common_rules as common
from poolserve.schemas.geometry import Geometry, Rounding, Sliding
from poolserve.schemas.inputs import FLOATS, Input
from poolserve.schemas.parameters import Json, Kind, like, span
from poolserve.schemas.review import Review
from poolserve.schemas.rules import Cause, Level, Rule, Unavailable, listed

Rules = tuple[Rule, ...]
Roundings = tuple[Rounding | None, ...]  # None stands for needing no kernel


class Framework(NamedTuple):
    name: str
    prefix: str  # of its rules' ids
    source: str  # the address of an operator's document, from its `name` or its `last` part
    value_error: str = "ValueError"
    dtype_error: str = "TypeError"


class Example(NamedTuple):
    params: Json
    shape: Shape
    dtype: str = "float32"
    indices: list[int] | None = None


class Wish(NamedTuple):
    """What translation asks an operator to spell in its own parameters."""

    reduction: Reduction
    windows: Sequence[Sliding]
    output_shape: Shape
    channels_last: bool = False
    divisor: Divisor | int = Divisor.PADDED
    power: float = 1
    indexing: Indexing | None = None

    @property
    def rounding(self) -> Rounding:
        return self.windows[0].rounding

    def each(self, field: str) -> list[int]:
        return [getattr(window, field) for window in self.windows]

    def packed(self, field: str) -> Any:
        """One number if all axes agree, else a list."""
        return like(0, self.each(field))


class Parameter(NamedTuple):
    kind: Kind
    rules: Rules  # those that need no other parameter


def _fill_schema(schema: Json, model: type["Operator"]) -> None:
    on_input = [model.text_of(rule) for rule in model.joint_rules(advice=False) if not rule.params]
    schema.update(title=model.name, description=" ".join([model.summary, *on_input]))
    for name, (kind, _) in model.parameters().items():
        forms = kind.schemas(model.rank) + [{"type": "null"}] * kind.nullable
        others = [model.text_of(rule) for rule in model.rules if name in rule.params]
        default = {"default": model.defaults()[name]} if name in model.defaults() else {}
        form = forms[0] if len(forms) == 1 else {"anyOf": forms}
        schema["properties"][name] = form | default | {"description": " ".join([kind.about, *others])}


class Operator(BaseModel):
    """Subclasses declare parameters as fields annotated with a `Kind`, and say how those become windows."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, json_schema_extra=_fill_schema)

    name: ClassVar[str]
    framework: ClassVar[Framework]
    source: ClassVar[str]
    summary: ClassVar[str]
    example: ClassVar[Example]
    reductions: ClassVar[tuple[Reduction, ...]]
    rank: ClassVar[int] = 0  # pooled axes; 0 is all that follow the batch and the channels
    ranks: ClassVar[Sequence[int]]  # of the input
    dtypes: ClassVar[tuple[str, ...]] = FLOATS
    takes_indices: ClassVar[bool] = False
    rules: ClassVar[Rules] = ()  # beyond those of each parameter alone and of any input
    roundings: ClassVar[Roundings] = (None,)  # those that it can spell, the most natural first
    has_channels_last: ClassVar[bool] = False
    largest_window: ClassVar[Sliding | None] = None  # translation splits a larger kernel or stride into steps

    def plan(self, shape: Iterable[int], dtype: DTypeLike, strict: bool = True) -> Plan:
        """Lower to a plan for this input, or raise `RuleError`."""
        return Review(type(self), vars(self), shape, dtype, strict=strict).plan()

    def dims(self, ndim: int) -> range:
        """The input's pooled axes."""
        return range(ndim - self.rank if self.rank else 2, ndim)

    def windows(self, x: Input) -> Sequence[Geometry]:
        """How windows lie along each pooled axis."""
        raise NotImplementedError

    def options(self, x: Input) -> Json:
        """The plan's fields other than its geometry."""
        return {}

    def smaller_kernel(self, kernels: list[int]) -> tuple[str, Any]:
        """The parameter to blame for an empty output, and its value for these kernels."""
        raise NotImplementedError

    @classmethod
    def spell(cls, wish: Wish) -> Json:
        """The parameters that come nearest to a wish. Translation lowers them again to see if they meet it."""
        return {}

    @classmethod
    def named(cls, name: str, **settings: Any) -> type[Self]:
        """This model as one operator of its framework."""
        source = cls.framework.source.format(name=name, last=name.rpartition(".")[2])
        namespace = {"name": name, "source": source, "__module__": cls.__module__} | settings
        return type(name.replace(".", "_"), (cls,), namespace)

    @classmethod
    @cache
    def parameters(cls) -> dict[str, Parameter]:
        kinds = {name: info.metadata[0] for name, info in cls.model_fields.items()}
        return {name: Parameter(kind, tuple(kind.rules(name, cls.rank))) for name, kind in kinds.items()}

    @classmethod
    @cache
    def defaults(cls) -> Json:
        return {name: info.default for name, info in cls.model_fields.items() if not info.is_required()}

    @classmethod
    def all_rules(cls) -> list[Rule]:
        alone = [rule for parameter in cls.parameters().values() for rule in parameter.rules]
        required = [common.required_parameters] * (len(cls.defaults()) < len(cls.parameters()))
        return [common.known_parameters, *required, *alone, *cls.joint_rules(advice=True)]

    @classmethod
    @cache
    def joint_rules(cls, advice: bool) -> list[Rule]:
        """Those on the input or on several parameters, in the order in which they run."""
        rules = [*common.INPUT_RULES, *cls.rules, common.output_fits_memory]
        return [rule for rule in rules if advice or rule.level is not Level.NOTE]

    @classmethod
    def id_of(cls, rule: Rule) -> str:
        return f"{cls.framework.prefix}.{rule.name}"

    @classmethod
    def text_of(cls, rule: Rule) -> str:
        return rule.text.format(ranks=span(cls.ranks), dtypes=listed(cls.dtypes))

    @classmethod
    def error_of(cls, rule: Rule) -> str:
        errors = {Cause.VALUE: cls.framework.value_error, Cause.DTYPE: cls.framework.dtype_error}
        return errors.get(rule.cause, "TypeError")

    def lower(self, x: Input) -> Plan:
        """The plan for an input that broke no rule."""
        axes = x.axes
        if len(axes) > 3:  # only global pooling and unpooling get here, and neither cares how a plane is folded
            size, out = math.prod(axis.size for axis in axes[:-2]), math.prod(axis.out for axis in axes[:-2])
            axes = (Axis(size, out) if self.takes_indices else Axis.whole(size), *axes[-2:])
        options: Json = {"reduction": self.reductions[0], "channels_last": x.dims.stop < len(x.shape)} | self.options(x)
        return Plan(dtype=np.dtype(x.dtype), input_shape=x.shape, output_shape=x.output_shape, axes=axes, **options)

    @model_validator(mode="before")
    @classmethod
    def _obey_rules(cls, params: Any, info: ValidationInfo) -> Any:
        """`model_validate(params, context={"strict": False})` lets limits pass."""
        if not isinstance(params, Mapping):
            return params
        review = Review(cls, params, strict=(info.context or {}).get("strict", True))
        errors = [
            InitErrorDetails(type=PydanticCustomError(found.rule, found.message), loc=(found.param or "",), input=None)
            for found in review.violations
        ]
        if errors:
            raise ValidationError.from_exception_data(cls.name, errors, hide_input=True)
        return {name: getattr(review.operator, name) for name in params}

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in self.parameters():
                raise Unavailable(name)
            return super().__getattr__(name)
