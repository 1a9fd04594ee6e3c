"""Each framework's own rules, on both sides of their boundaries."""

import pytest

from poolserve.schemas import OPERATORS
from poolserve.schemas.frameworks import onnx
from poolserve.schemas.frameworks.onnx_limits import kernel_at_most, limited, onnx_toolchain
from poolserve.schemas.operator.review import joint_rules
from poolserve.schemas.operator.rules import Level
from tests.schemas.boundaries import BOUNDARIES, ONE_SIDED, reported
from tests.support.calls import verdict


def judge(boundary, value, strict=False, **changes):
    """Return the verdict on a boundary's call, with this value for what it varies."""
    params = dict(boundary.params)
    spec = {"shape": list(boundary.shape), "dtype": None}
    if boundary.varied in spec:
        spec[boundary.varied] = value
    else:
        params[boundary.varied] = value
    return verdict(boundary.operator, params | changes, **spec, strict=strict)


@pytest.mark.parametrize("boundary", BOUNDARIES, ids=lambda row: f"{row.rule} {row.varied}={row.illegal}")
def test_boundary(boundary):
    model = OPERATORS[boundary.operator]
    (rule,) = (rule for rule in model.all_rules() if rule.name == boundary.rule)
    legal = judge(boundary, boundary.legal)
    assert legal.valid
    assert rule.name not in reported(legal)

    illegal = judge(boundary, boundary.illegal)
    assert rule.name in reported(illegal)
    assert illegal.valid == (rule.level is not Level.ERROR)
    assert judge(boundary, boundary.illegal, strict=True).valid == (rule.level in (Level.NOTE, Level.UNCOMPUTED))

    for violation in illegal.violations:
        if violation.rule == model.id_of(rule) and violation.suggestion is not None and violation.param != "input":
            mended = judge(boundary, boundary.illegal, **{violation.param: violation.suggestion})
            assert rule.name not in reported(mended)


@pytest.mark.parametrize(("rule", "operator", "params", "shape"), ONE_SIDED)
def test_a_note_that_always_holds(rule, operator, params, shape):
    assert rule in {note.rule.rpartition(".")[2] for note in verdict(operator, params, shape).notes}


def identity(rule):
    """Return what tells rules apart. Two targets' limits can share a name, and even a check with other numbers."""
    return rule.text, rule.check.__code__


def rules_without_a_boundary(models):
    tested = set()
    for name, operator, *_ in BOUNDARIES + ONE_SIDED:
        tested.update(identity(rule) for rule in OPERATORS[operator].all_rules() if rule.name == name)
    tested_elsewhere = ("input-dtype", "input-rank")  # in operator/test_parameters.py, for every operator
    ids = set()
    for model in models:
        for rule in joint_rules(model, advice=True):
            if identity(rule) not in tested and rule.name not in tested_elsewhere:
                ids.add(model.id_of(rule))
    return ids


def test_no_rule_lacks_a_boundary():
    assert rules_without_a_boundary(OPERATORS.values()) == set()


def test_a_row_does_not_stand_for_another_targets_rule_of_the_same_name():
    model = limited(onnx_toolchain("Made up", "made-up"), onnx.MaxPool, (kernel_at_most(1234),))
    assert rules_without_a_boundary([model]) == {"made-up.kernel-side"}


def test_torch_sums_a_whole_volume_widely():
    whole = verdict("torch.nn.AdaptiveAvgPool3d", {"output_size": 1}, [1, 4, 4, 4], "float16")
    assert whole.notes == []


@pytest.mark.parametrize(
    ("params", "blamed"), [({"kernel_h": 2}, "kernel_w"), ({"kernel_w": 2}, "kernel_h"), ({}, "kernel_size")]
)
def test_ascend_blames_the_kernel_parameter_that_is_missing(params, blamed):
    (violation,) = verdict("ascend.Pooling", params).violations
    assert violation.param == blamed


def test_ascend_suggests_a_stride_that_keeps_both_of_its_limits():
    violations = verdict("ascend.Pooling", {"kernel_size": 40, "stride": 81}).violations
    assert [violation.suggestion for violation in violations] == [63, 63]


@pytest.mark.parametrize(
    ("layer", "rank", "is_refused"),
    [
        ("AdaptiveAvgPool1d", 1, False),
        ("AdaptiveMaxPool1d", 1, True),
        ("AdaptiveMaxPool2d", 2, False),
        ("AdaptiveMaxPool3d", 3, True),
    ],
)
def test_only_some_of_mindspores_adaptive_layers_take_an_empty_batch(layer, rank, is_refused):
    answer = verdict(f"mindspore.nn.{layer}", {"output_size": 1}, [0, 1, *[2] * rank])
    assert ("empty-batch-refused" in reported(answer)) == is_refused
