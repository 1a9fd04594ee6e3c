"""The shapes that a file states, and those that the user gives, in the written model."""

from pathlib import Path

import onnx
import pytest

from poolserve.porting.models.onnx.sizes import dims_of
from poolserve.porting.models.onnx.writing import NotExactError
from tests.support.onnx_mending import COUNTED, assert_ported, mend
from tests.support.onnx_text import write

VOLUME = "MaxPool<kernel_shape=[2,2,2]>"  # whose port to Ascend holds at one size only


def test_a_port_for_one_size_needs_the_sizes_fixed_in_the_written_model_too():
    write(f"y = {VOLUME}(x)", "float[N,4,D,H,W] x")
    with pytest.raises(NotExactError):
        mend()
    assert not Path("out.onnx").exists()
    mend(shape=(2, 4, 5, 6, 7))
    assert_ported((2, 4, 5, 6, 7))
    assert dims_of(onnx.load("out.onnx").graph.input[0].type) == [2, 4, 5, 6, 7]


def test_a_size_that_is_only_stated_counts_as_varying():
    model = onnx.shape_inference.infer_shapes(write(f"a = Relu(x) y = {VOLUME}(a)", "float[1,1,4,4,4] x"))
    model.graph.input[0].type.tensor_type.shape.dim[4].dim_param = "W"
    onnx.save(model, "m.onnx")
    with pytest.raises(NotExactError):
        mend()


def test_a_size_that_depends_on_the_batch_counts_as_varying():
    body = "a = Transpose<perm=[1,2,0,3,4]>(x) y = MaxPool<kernel_shape=[1,2,2], strides=[2,1,1]>(a)"
    write(body, "float[N,1,2,4,4] x")
    with pytest.raises(NotExactError):
        mend()


@pytest.mark.parametrize("shape", [None, (1, 4, 20, 20)])
def test_sizes_stated_before_the_input_was_made_dynamic_do_not_reach_a_port(shape):
    node = "MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], dilations=[2,2]>"
    model = onnx.shape_inference.infer_shapes(write(f"a = Relu(x) b = {node}(a) y = Relu(b)"))
    for dim in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        dim.dim_param = "side"
    for dim in model.graph.output[0].type.tensor_type.shape.dim[2:]:
        dim.dim_param = "other_side"
    onnx.save(model, "m.onnx")
    mend(shape=shape)
    onnx.checker.check_model("out.onnx", full_check=True)
    assert_ported((1, 4, 20, 20))


def test_an_outputs_stated_sizes_stay_where_they_cannot_be_worked_out():
    model = write(f"a = {COUNTED}(x) y = own.Private(a)", "float[N,4,H,W] x")
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["N", 1000]))
    onnx.save(model, "m.onnx")
    mend()
    assert onnx.load("out.onnx").graph.output == model.graph.output


def test_another_input_shape_mends_the_sizes_of_outputs_and_removes_those_in_branches():
    branch = "b () => (float[1,4,8,8] p) { p = Relu(x) }"
    model = write(f"y = If(c) <then_branch = {branch}, else_branch = {branch}>", "float[1,4,8,8] x, bool c")
    onnx.save(onnx.shape_inference.infer_shapes(model), "m.onnx")
    mend(shape=(1, 4, 5, 5))
    written = onnx.load("out.onnx").graph
    assert dims_of(written.output[0].type) == [1, 4, 5, 5]
    assert dims_of(written.node[0].attribute[0].g.output[0].type) == [None] * 4


def test_a_stated_size_that_may_vary_is_removed_from_an_output_that_a_port_reads():
    model = write(f"a = Relu(x) y = {COUNTED}(a)", "float[1,4,H,W] x")
    model.graph.output.append(onnx.helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, [1, 4, 8, 8]))
    onnx.save(model, "m.onnx")
    mend()
    assert dims_of(onnx.load("out.onnx").graph.output[1].type) == [1, 4, None, None]
