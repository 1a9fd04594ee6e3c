"""Models with local functions, which may have opsets of their own."""

import itertools

import onnx
import pytest

from poolserve.porting.models.onnx.file import ModelError
from poolserve.porting.models.onnx.reading.functions import inline
from tests.support.onnx_mending import COUNTED, SHAPE, assert_ported, input_shapes, mend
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
