"""An operator as an ordinary Pydantic model."""

import pytest
from pydantic import ValidationError

from poolserve.schemas import OPERATORS


def test_a_limit_refuses_a_model_unless_the_context_is_not_strict():
    model = OPERATORS["ascend.Pooling"]
    with pytest.raises(ValidationError) as refusal:
        model(kernel_size=256)
    assert [error["type"] for error in refusal.value.errors()] == ["ascend.kernel-over-255"]
    assert model.model_validate({"kernel_size": 256}, context={"strict": False}).kernel_size == 256


def test_a_plan_has_at_most_three_axes():
    plan = OPERATORS["onnx.GlobalMaxPool"]().plan((1, 1, 2, 3, 4, 5), "float32")
    assert [axis.size for axis in plan.axes] == [6, 4, 5]
    assert plan.output_shape == (1, 1, 1, 1, 1, 1)
