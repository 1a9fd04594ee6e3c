"""What must hold for every operator's declaration, and how the catalog and the reference show it."""

import json

import pytest

from poolserve.core.answers.catalog import describe, list_operators
from poolserve.schemas import MENU, OPERATORS
from poolserve.schemas.operator.common_rules import dtype_missing_on_cpu, empty_batch_refused
from poolserve.schemas.operator.declaration import Declaration
from tests.schemas import rule_table
from tests.support.calls import verdict


def test_an_operator_outside_the_menu_is_described_but_not_listed():
    listed = [summary.name for summary in list_operators().operators]
    assert listed == list(MENU)
    assert "mindspore.ops.MaxPool" not in listed
    assert describe("mindspore.ops.MaxPool").name == "mindspore.ops.MaxPool"


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_description_has_a_working_example_and_distinct_rules_with_sources(operator):
    info = describe(operator)
    assert verdict(operator, info.example.params, info.example.shape, info.example.dtype).valid
    assert len({rule.id for rule in info.rules}) == len(info.rules)
    for rule in info.rules:
        assert rule.source.startswith("https://")
        assert "{" not in rule.description
    assert "$ref" not in json.dumps(info.parameters)


@pytest.mark.parametrize(
    ("method", "rule"), [("cpu_dtypes", dtype_missing_on_cpu), ("takes_empty_batch", empty_batch_refused)]
)
def test_an_operator_that_states_a_builds_limit_has_the_rule_that_reports_it(method, rule):
    for model in OPERATORS.values():
        is_overridden = getattr(model, method) is not getattr(Declaration, method)
        assert (rule in model.build_rules) == is_overridden, model.name


def test_documented_bounds_show_in_the_schema():
    properties = OPERATORS["ascend.Pooling"].model_json_schema()["properties"]
    assert properties["stride"]["minimum"] == 1
    assert properties["stride"]["maximum"] == 63
    assert properties["pool"]["minimum"] == 0
    assert properties["pool"]["maximum"] == 1
    assert "twice the kernel" in properties["stride_h"]["description"]
    for words in ("1 to 255", "pool=1", "32768"):
        assert words in properties["kernel_size"]["description"]


def test_the_reference_page_is_current():
    assert rule_table.PAGE.read_text() == rule_table.page(), "run python -m tests.schemas.rule_table"
