"""The input and the output that a port declares."""

from poolserve.porting.translation import SourceLayer, best_port
from poolserve.schemas import OPERATORS
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.targets import find_target
from tests.support.translations import ADAPTIVE, MAX, STEM


def ends_in_onnx(source, params, shape):
    layer = SourceLayer(OPERATORS[source], params, TensorSpec(shape=shape, dtype="float32"))
    return best_port(layer, find_target("onnx")).ends


def test_a_port_for_any_size_leaves_its_pooled_sizes_open():
    ends = ends_in_onnx(MAX, STEM, [2, None, "rows", 8])
    assert ends.input == ["N", "C1", "rows", "W"]
    assert ends.output == ["N", "C1", None, None]


def test_a_global_pool_knows_its_output_at_any_size():
    assert ends_in_onnx(ADAPTIVE, {"output_size": 1}, [2, 3, 8, 8]).output == ["N", 3, 1, 1]


def test_a_port_for_one_size_fixes_all_but_the_batch():
    ends = ends_in_onnx(ADAPTIVE, {"output_size": 3}, [2, 3, 7, 7])
    assert ends.input == ["N", 3, 7, 7]
    assert ends.output == ["N", 3, 3, 3]
