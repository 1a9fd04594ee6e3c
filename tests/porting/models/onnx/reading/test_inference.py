"""Which sizes `check` takes as fixed. A port for a fixed size is wrong at any other, so none may be taken wrongly."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from poolserve.porting.models.onnx.model import Model
from tests.support.onnx_mending import assert_ported, input_shapes, mend
from tests.support.onnx_text import write

NUMBERS = {"zero": 0, "one": 1, "two": 2, "four": 4, "six": 6, "rest": -1}
CONSTANTS = "<" + ", ".join(f"int64[1] {name} = {{{number}}}" for name, number in NUMBERS.items()) + ">"
BATCH = "s = Shape(x)  n = Gather(s, zero)"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        # It is 1 at every batch up to 4.
        ("t = Transpose<perm=[1,2,0,3]>(x) a = MaxPool<kernel_shape=[1,1], strides=[4,1]>(t)", [4, 6, None, 6]),
        ("b = Slice(x, zero, one, zero) a = Transpose<perm=[1,2,0,3]>(b)", [4, 6, None, 6]),
        ("b = Slice(x, zero, four, zero) a = Transpose<perm=[1,2,0,3]>(b)", [4, 6, None, 6]),
        ("to = Concat<axis=0>(one, four, six, rest) a = Reshape(x, to)", [1, 4, 6, None]),
        ("to = Concat<axis=0>(rest, two, six, six) a = Reshape(x, to)", [2, 2, 6, 6]),
        ("to = Concat<axis=0>(zero, two, six, rest) a = Reshape(x, to)", [1, 2, 6, 12]),
        (f"{BATCH} to = Concat<axis=0>(n, two, rest, six) a = Reshape(x, to)", [1, 2, 12, 6]),
        (f"{BATCH} m = Mul(n, four) to = Concat<axis=0>(m, one, rest, six) a = Reshape(x, to)", [4, 1, 6, 6]),
        (f"{BATCH} m = Div(n, two) to = Concat<axis=0>(m, one, rest, six) a = Reshape(x, to)", [1, 1, None, 6]),
        (f"{BATCH} m = Add(n, two) to = Concat<axis=0>(n, four, m, six) a = Resize(x, , , to)", [1, 4, None, 6]),
        ("s = Shape<end=2>(x) to = Concat<axis=0>(s, two, four) a = Resize(x, , , to)", [1, 4, 2, 4]),
        (f"{BATCH} to = Concat<axis=0>(one, one, n, two) a = ConstantOfShape(to)", [1, 1, None, 2]),
        (f"{BATCH} to = Concat<axis=0>(n, one, one, one) a = Expand(x, to)", [1, 4, 6, 6]),
        (
            """a = If(c) <then_branch = t () => (float[] p) { p = Relu(x) },
            else_branch = e () => (float[] q) { q = Concat<axis=3>(x, x) }>""",
            [1, 4, 6, None],
        ),
    ],
)
def test_under_a_dynamic_batch(body, expected):
    write(f"{body} y = GlobalMaxPool(a)", "float[N,4,6,6] x, bool c", constants=CONSTANTS)
    assert input_shapes()[-1] == expected


def test_inputs_whose_sizes_have_one_name_are_not_taken_as_equal():
    body = "s = Shape<end=1>(other) to = Concat<axis=0>(s, one, six, rest) a = Reshape(x, to) y = GlobalMaxPool(a)"
    write(body, "float[N,4,6,6] x, float[N] other", constants=CONSTANTS)
    assert input_shapes() == [[1, 1, 6, None]]


def test_sizes_stated_before_the_batch_was_made_dynamic_are_not_believed():
    model = write("a = Transpose<perm=[1,2,0,3]>(x) y = GlobalMaxPool(a)", "float[2,4,6,6] x")
    model = onnx.shape_inference.infer_shapes(model)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    onnx.save(model, "m.onnx")
    assert input_shapes() == [[4, 6, None, 6]]


@pytest.mark.parametrize(
    ("body", "inputs", "stated", "feeds"),
    [
        ("a = Slice(x, zero, n, two)", "float[1,1,8,8] x, int64[1] n", "float[1,1,4,8] a", {"n": np.array([7])}),
        ("a = Slice(x, zero, n, two)", "float[1,1,8,8] x, int64[1] n", "int64[1] n = {4}", {"n": np.array([7])}),
        ("a = Transpose<perm=[1,2,0,3]>(x)", "float[T,1,8,8] x", "float[1,8,4,W] a", {}),
    ],
    ids=["stated", "default", "partly stated"],
)
def test_a_size_of_one_traced_run_is_not_folded_into_a_port(body, inputs, stated, feeds):
    node = "MaxPool<kernel_shape=[2,2], dilations=[2,2], pads=[1,1,1,1]>"
    write(f"{body} y = {node}(a)", inputs, 13, constants=f"{CONSTANTS[:-1]}, {stated}>")
    mend()
    assert_ported((1 if feeds else 7, 1, 8, 8), **feeds)


def test_after_a_private_node_a_stated_shape_that_allows_for_the_batch_is_believed():
    write("a = own.Private(x) y = GlobalMaxPool(a)", "float[N,4,6,6] x", constants="<float[N,2,3,3] a>")
    assert input_shapes() == [[1, 2, 3, 3]]


def test_a_written_model_holds_where_a_size_is_the_same_for_small_batches_only():
    write(
        """t = Transpose<perm=[1,2,0,3]>(x)  a = MaxPool<kernel_shape=[1,1], strides=[4,1]>(t)
        y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2], ceil_mode=1, count_include_pad=1>(a)""",
        "float[T,1,2,8] x",
    )
    mend()
    assert_ported(*[(batch, 1, 2, 8) for batch in (1, 5, 32, 33)])


def test_sizes_stated_within_a_branch_are_not_believed():
    branch = "b () => (float[1,4,6,6] p) { p = own.Private(x) }"
    write(
        f"a = If(c) <then_branch = {branch}, else_branch = {branch}> y = GlobalMaxPool(a)", "float[1,4,H,W] x, bool c"
    )
    assert input_shapes() == [[None] * 4]


@pytest.mark.parametrize(("ir_version", "height"), [(3, 4), (4, None)])
def test_an_inputs_initializer_is_a_constant_only_in_the_oldest_files(ir_version, height):
    constants = f"{CONSTANTS[:-1]}, int64[1] n = {{4}}>"
    model = write("a = Slice(x, zero, n, two) y = GlobalMaxPool(a)", "float[1,1,8,8] x, int64[1] n", 13, constants)
    model.ir_version = ir_version
    onnx.save(model, "m.onnx")
    [shape] = input_shapes()
    assert shape[2] == height


def test_a_quantised_node_with_channels_last_is_not_taken_for_the_standard_one():
    pool = "com.microsoft.QLinearAveragePool<kernel_shape=[2,2], strides=[2,2], channels_last=1>"
    model = write(f"a = {pool}(x, s, z, s, z) y = GlobalMaxPool(a)", "int8[1,8,8,4] x, float s, int8 z")
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, "m.onnx")
    assert input_shapes()[-1] is None


@pytest.mark.parametrize(
    ("resize", "expected"),
    [
        ("to = Concat<axis=0>(two, four) a = Resize<axes=[2,3]>(x, , , to)", [1, 1, 2, 4]),
        ('to = Concat<axis=0>(two, two, six, six) a = Resize<keep_aspect_ratio_policy="not_larger">(x, , , to)',
         [1, 1, 6, 6]),
    ],
)  # fmt: skip
def test_a_resize_need_not_give_the_sizes_that_it_is_asked_for(resize, expected):
    write(f"{resize} y = GlobalMaxPool(a)", "float[1,1,6,6] x", 18, CONSTANTS)
    assert input_shapes() == [expected]


def test_a_random_size_is_not_fixed():
    body = """r = RandomUniform<shape=[1], low=1.0, high=6.0>() n = Cast<to=7>(r)
    a = Slice(x, zero, n, two) y = GlobalMaxPool(a)"""
    write(body, constants=CONSTANTS)
    [shape] = input_shapes()
    assert shape[2] is None


def test_a_shape_is_computed_from_an_attribute_in_external_data():
    model = write("to = ConstantOfShape(four) a = Reshape(x, to) y = GlobalMaxPool(a)", "float[16] x", 17, CONSTANTS)
    filler = onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(np.array([2]), "filler"))
    model.graph.node[0].attribute.append(filler)
    Path("in").mkdir()
    onnx.save(model, "in/m.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True)
    [layer] = Model(Path("in/m.onnx")).layers
    assert layer.input.shape == [2, 2, 2, 2]
