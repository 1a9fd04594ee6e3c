"""The base of every operator, which makes a declaration work as an ordinary Pydantic model."""

from collections.abc import Iterable, Mapping

from numpy.typing import DTypeLike
from pydantic import ConfigDict, ValidationError, ValidationInfo, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

from poolserve.kernels.plan import Plan
from poolserve.schemas.operator.common_rules import known_parameters, required_parameters
from poolserve.schemas.operator.declaration import Declaration
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.review import Review, joint_rules
from poolserve.schemas.operator.rules import Rule, Violation


def _fill_schema(schema: Json, model: type["Operator"]) -> None:
    """Replace what Pydantic derives from the fields' types with what the kinds and the rules say."""
    input_rules = [model.text_of(rule) for rule in joint_rules(model, advice=False) if not rule.params]
    schema["title"] = model.name
    schema["description"] = " ".join([model.summary, *input_rules])
    for name in model.parameters():
        schema["properties"][name] = _parameter_schema(model, name)


def _parameter_schema(model: type["Operator"], name: str) -> Json:
    kind = model.parameters()[name].kind
    forms = kind.schemas(model.rank)
    if kind.nullable:
        forms.append({"type": "null"})
    schema: Json = forms[0] if len(forms) == 1 else {"anyOf": forms}
    if name in model.defaults():
        schema["default"] = model.defaults()[name]
    rules = [model.text_of(rule) for rule in model.rules if name in rule.params]
    schema["description"] = " ".join([kind.about, *rules])
    return schema


def _pydantic_error(violation: Violation) -> InitErrorDetails:
    error = PydanticCustomError(violation.rule, violation.message)
    return InitErrorDetails(type=error, loc=(violation.param or "",), input=None)


class Operator(Declaration):
    """A declaration that has a JSON schema, and that runs a `Review` when it is made.

    `MaxPool2d(kernel_size=0)` raises Pydantic's `ValidationError`, with one error for each broken rule.
    """

    model_config = ConfigDict(json_schema_extra=_fill_schema)

    def plan(self, shape: Iterable[int], dtype: DTypeLike, strict: bool = True) -> Plan:
        """Check the rules that need an input, and return the plan or raise `RuleError`."""
        return Review(type(self), vars(self), shape, dtype, strict=strict).plan()

    @classmethod
    def all_rules(cls) -> list[Rule]:
        """Return every rule that validation may report, in the order in which they run."""
        rules = [known_parameters]
        if len(cls.defaults()) < len(cls.parameters()):
            rules.append(required_parameters)
        for parameter in cls.parameters().values():
            rules += parameter.rules
        return rules + joint_rules(cls, advice=True)

    @model_validator(mode="before")
    @classmethod
    def _obey_rules(cls, params: object, info: ValidationInfo) -> object:
        """Run the rules that need no input. `model_validate(params, context={"strict": False})` lets limits pass."""
        if not isinstance(params, Mapping):
            return params
        context = info.context or {}
        review = Review(cls, params, strict=context.get("strict", True))
        if review.violations:
            errors = [_pydantic_error(violation) for violation in review.violations]
            raise ValidationError.from_exception_data(cls.name, errors, hide_input=True)
        return {name: getattr(review.operator, name) for name in params}
