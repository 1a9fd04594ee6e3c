"""The rules that follow from an operator's parameters, dtypes and ranks, and the values that they suggest."""

from typing import NamedTuple

import pytest

from poolserve.schemas import OPERATORS
from poolserve.schemas.operator.parameters import Choice, Integers
from poolserve.schemas.operator.review import Review, joint_rules
from tests.schemas.boundaries import reported


class Call(NamedTuple):
    params: dict
    shape: tuple | None = None
    dtype: str | None = None


def declared_boundaries(model):
    """Yield a rule's name, a call that keeps the rule and a call that breaks it."""
    params, shape, dtype, _ = model.example
    yield "known-parameters", Call(params), Call(params | {"kernel": 2})
    for name in model.parameters().keys() - model.defaults().keys():
        without = {key: value for key, value in params.items() if key != name}
        yield "required-parameters", Call(params), Call(without)

    for taken in model.dtypes:
        yield "input-dtype", Call(params, shape, taken), Call(params, shape, "bool")
    for legal, illegal in ((min(model.ranks), min(model.ranks) - 1), (max(model.ranks), max(model.ranks) + 1)):
        yield "input-rank", Call(params, (1,) * legal, dtype), Call(params, (1,) * illegal, dtype)

    for name, parameter in model.parameters().items():
        stem = name.replace("_", "-")
        yield f"{stem}-type", Call(params), Call(params | {name: {}}, shape, dtype)
        for aspect, legal, illegal in value_boundaries(parameter.kind, model.rank):
            yield f"{stem}-{aspect}", Call(params | {name: legal}), Call(params | {name: illegal}, shape, dtype)


def value_boundaries(kind, rank):
    """Yield what a rule looks at, a value that keeps it and a value that breaks it."""
    if isinstance(kind, Choice):
        for word in kind.words:
            yield "choice", word, f"{word}_"
    if not isinstance(kind, Integers):
        return
    lengths = kind.lengths(rank) if kind.lengths else ()

    def value_of(number):
        return number if kind.scalar else [number] * min(lengths)

    yield "type", value_of(kind.low), value_of(float(kind.low))
    yield "range", value_of(kind.low), value_of(kind.low - 1)
    yield "range", value_of(kind.high), value_of(kind.high + 1)
    if lengths:
        yield "length", [1] * max(lengths), [1] * (max(lengths) + 1)


@pytest.mark.parametrize("operator", OPERATORS)
def test_both_sides_of_each_rule_on_a_parameter_dtype_or_rank(operator):
    model = OPERATORS[operator]
    tested = set()
    for rule, legal, illegal in declared_boundaries(model):
        assert rule not in reported(Review(model, *legal, advice=True)), legal
        assert rule in reported(Review(model, *illegal, advice=True)), illegal
        tested.add(rule)
    joint = joint_rules(model, advice=True)
    assert {rule.name for rule in model.all_rules() if rule not in joint} <= tested


@pytest.mark.parametrize(
    ("operator", "name", "value", "suggestion"),
    [
        ("torch.nn.MaxPool2d", "kernel_size", 2.6, 3),
        ("torch.nn.MaxPool2d", "kernel_size", [2.0, "3"], [2, 3]),
        ("torch.nn.MaxPool2d", "kernel_size", "big", None),
        ("torch.nn.MaxPool2d", "kernel_size", [0, 2], [1, 2]),
        ("torch.nn.MaxPool2d", "kernel_size", [2, 2, 2], 2),
        ("torch.nn.MaxPool2d", "kernel_size", [2, 2, 3], None),
        ("torch.nn.MaxPool2d", "ceil_mode", "yes", True),
        ("onnx.MaxPool", "strides", 2, [2]),
        ("onnx.MaxPool", "auto_pad", "same_upper", "SAME_UPPER"),
        ("ascend.Pooling", "pool", "ave", 1),
    ],
)
def test_a_wrong_value_gets_the_nearest_legal_one(operator, name, value, suggestion):
    model = OPERATORS[operator]
    (violation,) = Review(model, model.example.params | {name: value}).violations
    assert violation.suggestion == suggestion
