"""Models with local functions, which may have opsets of their own."""

import itertools

import numpy as np
import onnx
import pytest

from poolserve.porting.models.onnx.file import ModelError
from poolserve.porting.models.onnx.reading.functions import inline
from tests.support.onnx_mending import COUNTED, SHAPE, assert_ported, input_shapes, mend, outputs
from tests.support.onnx_text import HALVE, write


def function(body, opset, name="F", attributes=""):
    return f'<domain: "own", opset_import: ["" : {opset}, "own" : 1]> {name} {attributes} (u) => (z) {{ {body} }}'


def doubling_functions(levels):
    """Return functions of which each calls the next one twice."""
    names = ["F", *(f"F{level}" for level in range(levels))]
    pairs = itertools.pairwise(names)
    return "".join(function(f"v = own.{callee}(u) z = own.{callee}(v)", 17, caller) for caller, callee in pairs)


def test_a_function_that_is_never_called_is_left_out():
    write(f"y = {HALVE}(x)", functions=function("z = Softmax(u)", 11))
    mend()
    assert not onnx.load("out.onnx").functions


@pytest.mark.parametrize(("inner_opset", "model_opset"), [(11, 17), (18, 17), (13, 20), (22, 18)])
def test_a_function_of_another_opset_is_ported(inner_opset, model_opset):
    outer = function("r = Relu(u) z = own.Inner(r)", model_opset)
    inner = function(f"z = {COUNTED}(u)", inner_opset, "Inner")
    write("y = own.F(x)", opset=model_opset, functions=outer + inner)
    assert mend() == 1
    assert not onnx.load("out.onnx").functions
    assert_ported(SHAPE)


def test_a_function_is_read_in_its_own_opset():
    body = f"m = ReduceMean<axes: ints = @over>(u) z = {HALVE}(m)"
    write("y = own.F<over=[1]>(x)", opset=18, functions=function(body, 13, attributes="<over>"))
    assert input_shapes() == [[1, 1, 8, 8]]


def test_inlining_can_be_undone():
    write("a = own.F(x) y = Mul(a, w)", opset=18, constants="<float w = {2}>", functions=function("z = Relu(u)", 13))
    inlined = inline(onnx.load("m.onnx"))
    assert [node.op_type for node in inlined.model.graph.node] == ["Relu", "Mul"]
    assert inlined.as_stored() == onnx.load("m.onnx")


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        (function("z = own.F(u)", 17), "its function F calls itself"),
        (function("z = own.G(u)", 17) + function("z = own.F(u)", 17, "G"), "calls itself"),
        (function("z = Softmax(u)", 11), "opset 13 redefined Softmax"),
        (doubling_functions(40), "more than 1,000,000 nodes"),
    ],
    ids=["itself", "each other", "redefined", "doubling"],
)
def test_functions_that_cannot_be_inlined_are_refused(functions, cause):
    write("y = own.F(x)", functions=functions)
    with pytest.raises(ModelError, match=cause):
        input_shapes()


def test_a_function_that_imports_another_version_of_a_private_domain_is_refused():
    model = write("y = own.F(x)", functions=function("z = vendor.Private(u)", 17))
    model.opset_import.add(domain="vendor", version=1)
    model.functions[0].opset_import.add(domain="vendor", version=2)
    onnx.save(model, "m.onnx")
    with pytest.raises(ModelError, match="imports version 2 of vendor"):
        input_shapes()


def test_a_gelu_whose_form_its_caller_chooses_is_not_spelled_out():
    gelu = function("z = Gelu<approximate: string = @form>(u)", 20, attributes="<form>")
    write('y = own.F<form="tanh">(x)', functions=gelu)
    with pytest.raises(ModelError, match="there is no Gelu there"):
        input_shapes()


def branch(then_body):
    """Return the body of a function that always runs `then_body`, whose result is `p`."""
    branches = (
        f"then_branch = t () => (float[] p) {{ {then_body} }}, else_branch = e () => (float[] q) {{ q = Neg(u) }}"
    )
    return f"c = Constant<value = bool {{1}}>() z = If(c) <{branches}>"


LEAKY = "LeakyRelu<alpha: float = @a>(u)"
PASS_ON = "own.G<a: float = @b>(u)"
HALF_BY_DEFAULT = function(f"z = {LEAKY}", 17, "G", "<a: float = 0.5>")
DEFAULTS = {
    "alpha": (f"z = {LEAKY}", "<a: float = 0.5>"),
    "strides": ("z = MaxPool<kernel_shape=[2,2], strides: ints = @s>(u)", "<s: ints = [2,2]>"),
    "kernel": ("z = MaxPool<kernel_shape: ints = @k>(u)", "<k: ints = [3,3]>"),
    "constant": ("c = Constant<value: tensor = @v>() z = Mul(u, c)", "<v: tensor = float {3}>"),
    "nested": ("z = own.G(u)", ""),
    "same name outside": ("z = own.G(u)", "<a: float = 0.25>"),
    "default passed on": (f"z = {PASS_ON}", "<b: float = 0.25>"),
    "absence passed on": (f"z = {PASS_ON}", "<b>"),
    "used in a branch": (branch(f"p = {LEAKY}"), "<a: float = 0.5>"),
    "called in a branch": (branch(f"p = {PASS_ON}"), "<b>"),
}


@pytest.mark.parametrize(("body", "attributes"), DEFAULTS.values(), ids=DEFAULTS)
def test_an_attribute_that_a_call_leaves_out_has_its_default(body, attributes):
    write(f"a = own.F(x) y = {COUNTED}(a)", functions=function(body, 17, "F", attributes) + HALF_BY_DEFAULT)
    mend()
    assert_ported(SHAPE)


def test_each_call_of_one_function_has_its_own_attributes():
    calls = "a = own.F<b=0.25>(x) b = own.F(a) y = own.F<b=0.75>(b)"
    write(calls, functions=function(f"z = {PASS_ON}", 17, "F", "<b>") + HALF_BY_DEFAULT)
    mend()
    assert_ported(SHAPE)


@pytest.mark.parametrize(("attributes", "shape"), [("<over>", [1, 1, 1, 1]), ("<over: ints = [1]>", [1, 1, 8, 8])])
def test_an_attribute_that_is_left_out_survives_a_change_of_opset(attributes, shape):
    body = "z = ReduceMean<axes: ints = @over>(u)"
    write("a = own.F(x) y = GlobalAveragePool(a)", opset=18, functions=function(body, 13, "F", attributes))
    assert input_shapes() == [shape]


def test_a_graph_as_a_default_is_refused():
    model = write("y = own.F(x)", functions=function("z = Relu(u)", 17))
    model.functions[0].attribute_proto.append(onnx.helper.make_attribute("body", model.graph))
    with pytest.raises(ModelError, match="a graph as the default of body"):
        inline(model)


def test_a_call_with_too_many_inputs_is_refused():
    model = write("y = own.F(x, x)", functions=function("z = Relu(u)", 17))
    with pytest.raises(ModelError, match="its functions cannot be inlined"):
        inline(model)


@pytest.mark.parametrize(("domain", "named"), [("", "ai.onnx"), ("ai.onnx", "ai.onnx"), ("own", "own")])
def test_imports_that_disagree_are_refused(domain, named):
    model = write(f"y = {HALVE}(x)", opset=11)
    model.opset_import.add(domain=domain, version=17)
    onnx.save(model, "m.onnx")
    with pytest.raises(ModelError, match=f"^it imports both version .* and version 17 of {named},"):
        input_shapes()


@pytest.mark.parametrize("domain", ["", "ai.onnx"])
def test_a_functions_imports_that_disagree_are_refused(domain):
    model = write("y = own.F(x)", functions=function("z = Softmax(u)", 17))
    model.functions[0].opset_import.add(domain=domain, version=11)
    with pytest.raises(ModelError, match="its function F imports both version 17 and version 11"):
        inline(model)


@pytest.mark.parametrize("domain", ["", "ai.onnx"])
def test_imports_that_agree_move_together(domain):
    model = write(f"a = own.F(x) y = {COUNTED}(a)", opset=20, functions=function("z = Softmax(u)", 17))
    model.opset_import.add(domain=domain, version=20)
    model.functions[0].opset_import.add(domain=domain, version=17)
    onnx.save(model, "m.onnx")
    mend()
    assert [imported.version for imported in onnx.load("out.onnx").opset_import] == [18, 1, 18]
    np.testing.assert_allclose(outputs("out.onnx"), outputs("m.onnx"), atol=1e-6)
