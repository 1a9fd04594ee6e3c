"""The base of every operator's model: a declaration that checks itself and has a JSON schema."""

from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import DTypeLike
from pydantic import ConfigDict, ValidationError, ValidationInfo, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

from poolserve.kernels.plan import Plan
from poolserve.schemas.operator import common_rules as common
from poolserve.schemas.operator.declaration import Declaration
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.review import Review, joint_rules
from poolserve.schemas.operator.rules import Rule


def _fill_schema(schema: Json, model: type["Operator"]) -> None:
    on_input = [model.text_of(rule) for rule in joint_rules(model, advice=False) if not rule.params]
    schema.update(title=model.name, description=" ".join([model.summary, *on_input]))
    for name, (kind, _) in model.parameters().items():
        forms = kind.schemas(model.rank) + [{"type": "null"}] * kind.nullable
        others = [model.text_of(rule) for rule in model.rules if name in rule.params]
        default = {"default": model.defaults()[name]} if name in model.defaults() else {}
        form = forms[0] if len(forms) == 1 else {"anyOf": forms}
        schema["properties"][name] = form | default | {"description": " ".join([kind.about, *others])}


class Operator(Declaration):
    model_config = ConfigDict(json_schema_extra=_fill_schema)

    def plan(self, shape: Iterable[int], dtype: DTypeLike, strict: bool = True) -> Plan:
        """Lower to a plan for this input, or raise `RuleError`."""
        return Review(type(self), vars(self), shape, dtype, strict=strict).plan()

    @classmethod
    def all_rules(cls) -> list[Rule]:
        alone = [rule for parameter in cls.parameters().values() for rule in parameter.rules]
        required = [common.required_parameters] * (len(cls.defaults()) < len(cls.parameters()))
        return [common.known_parameters, *required, *alone, *joint_rules(cls, advice=True)]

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
