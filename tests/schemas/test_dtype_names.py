import numpy as np
import pytest

from poolserve.schemas.dtype_names import dtype_name

SPELLINGS = {
    "float16": ["fp16", "half", "torch.float16", "torch.half", "FP16", "Float16", " f16 ", "ACL_FLOAT16", np.float16],
    "float32": ["FP32", "torch.float", "FLOAT", "tensor(float)", "<dtype: 'float32'>", "np.float32", "TYPE_FP32"],
    "float64": ["double", "tf.float64", float],
    "bfloat16": ["bf16", "torch.bfloat16"],
    "int64": ["torch.long", "mindspore.int64", "INT64"],
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_dtype_as_people_spell_it(name):
    assert set(map(dtype_name, SPELLINGS[name])) == {name}


@pytest.mark.parametrize("text", ["float", "np.float", "int", "i8", "u8", "big"])
def test_a_spelling_with_two_readings_or_none_is_left_for_the_rules_to_refuse(text):
    assert dtype_name(text) == text
