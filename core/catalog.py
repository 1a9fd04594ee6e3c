"""What the operators are, for people and programs that browse them."""

from typing import Any

from poolserve.schemas import MENU
from poolserve.schemas.messages.catalog import ExampleCall, OperatorInfo, OperatorList, OperatorSummary, RuleInfo
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.rules import Level


def _summary(model: type[Operator]) -> dict[str, Any]:
    copied = {name: getattr(model, name) for name in ("name", "summary", "reductions", "source")}
    return copied | {"framework": model.framework.name, "takes_indices": "indices" in model.operands}


def list_operators() -> OperatorList:
    return OperatorList(operators=[OperatorSummary(**_summary(model)) for model in MENU.values()])


def describe(operator: str) -> OperatorInfo:
    model = find_operator(operator)
    params, shape, dtype, operands = model.example
    rules = [
        RuleInfo(
            id=model.id_of(rule),
            description=model.text_of(rule),
            params=list(rule.params),
            level=rule.level,
            error_type=None if rule.level is Level.NOTE else model.error_of(rule),
            source=model.source,
        )
        for rule in model.all_rules()
    ]
    return OperatorInfo(
        **_summary(model),
        dtypes=list(model.dtypes),
        ranks=list(model.ranks),
        parameters=model.model_json_schema(),
        example=ExampleCall(shape=list(shape), dtype=dtype, params=params, indices=operands.get("indices")),
        rules=rules,
    )
