"""Describe the operators, for people and programs that browse them."""

from poolserve.schemas import MENU
from poolserve.schemas.messages.catalog import ExampleCall, OperatorInfo, OperatorList, OperatorSummary, RuleInfo
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.rules import Level, Rule


def list_operators() -> OperatorList:
    """Return a summary of each operator in the menu."""
    return OperatorList(operators=[_summarise(model) for model in MENU.values()])


def describe(operator: str) -> OperatorInfo:
    """Return an operator's parameters, its rules and an example. It need not be in the menu."""
    model = find_operator(operator)
    example = ExampleCall(
        shape=list(model.example.shape),
        dtype=model.example.dtype,
        params=model.example.params,
        indices=model.example.operands.get("indices"),
    )
    return OperatorInfo(
        **dict(_summarise(model)),
        dtypes=list(model.dtypes),
        ranks=list(model.ranks),
        parameters=model.model_json_schema(),
        example=example,
        rules=[_describe_rule(model, rule) for rule in model.all_rules()],
    )


def _summarise(model: type[Operator]) -> OperatorSummary:
    return OperatorSummary(
        name=model.name,
        framework=model.framework.name,
        summary=model.summary,
        reductions=list(model.reductions),
        source=model.source,
        takes_indices="indices" in model.operands,
    )


def _describe_rule(model: type[Operator], rule: Rule) -> RuleInfo:
    return RuleInfo(
        id=model.id_of(rule),
        description=model.text_of(rule),
        params=list(rule.params),
        level=rule.level,
        error_type=None if rule.level is Level.NOTE else model.error_of(rule),
        source=model.source,
    )
