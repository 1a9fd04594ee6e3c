"""Nothing of a model is lost on its way through onnx-ir, and odd models get through it too."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.support.onnx_mending import COUNTED, SHAPE, assert_ported, input_shapes, mend
from tests.support.onnx_text import HALVE, write


def sparse_tensor(name):
    cells = numpy_helper.from_array(np.ones(1, np.float32), name)
    return helper.make_sparse_tensor(cells, numpy_helper.from_array(np.array([1])), [3])


def add_what_onnx_ir_lacks(model):
    graph = model.graph
    graph.sparse_initializer.append(sparse_tensor("sparse"))
    graph.node.append(helper.make_node("Constant", [], ["thin"], sparse_value=sparse_tensor("cells")))
    private = helper.make_node("Private", ["sparse", "thin"], ["scores", ""], domain="own", one=b"\xff", all=[b"\xfe"])
    helper.set_metadata_props(private, {"z": "first", "a": "second"})
    graph.node.append(private)
    score = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    graph.output.append(helper.make_value_info("scores", helper.make_map_type_proto(TensorProto.STRING, score)))
    graph.value_info.append(helper.make_tensor_value_info("of_no_tensor", TensorProto.FLOAT, ["N"]))
    noted = numpy_helper.from_array(np.ones(2), "noted")
    helper.set_metadata_props(noted, {"unit": "metre"})
    graph.initializer.append(noted)
    model.training_info.add().algorithm.name = "training"


def test_all_but_the_replaced_node_is_written_as_it_was(caplog):
    model = write(f"y = {COUNTED}(x)")
    add_what_onnx_ir_lacks(model)
    onnx.save(model, "m.onnx")
    assert mend() == 1
    written = onnx.load("out.onnx")
    del written.graph.node[:-2]
    del written.graph.initializer[1:]
    del model.graph.node[0]
    assert written == model
    assert caplog.records == []


@pytest.mark.parametrize(("opset", "shape"), [(17, (2, 4, 8, 8)), (20, None), (7, None)])
def test_what_is_said_of_tensors_stays(opset, shape):
    model = write(f"a = Relu(x) y = {COUNTED}(a)", "float[N,4,8,8] x", opset)
    [x] = model.graph.input
    x.doc_string = "an image"
    x.type.denotation = "IMAGE"
    x.type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    helper.set_metadata_props(x, {"mean": "0.5"})
    model.graph.quantization_annotation.add(tensor_name="a").quant_parameter_tensor_names.add(key="SCALE_TENSOR")
    model.graph.sparse_initializer.append(sparse_tensor("sparse"))
    onnx.save(model, "m.onnx")
    mend(shape=shape)
    if shape:
        x.type.tensor_type.shape.dim[0].dim_value = shape[0]
    written = onnx.load("out.onnx").graph
    assert written.input == model.graph.input
    assert written.quantization_annotation == model.graph.quantization_annotation
    assert written.sparse_initializer == model.graph.sparse_initializer


def test_indices_that_a_node_out_of_order_reads_are_kept():
    write(f"y = Cast<to=1>(i) v, i = {HALVE}(x)")
    assert mend() == 1
    assert_ported(SHAPE)


def test_a_name_that_is_used_again_means_the_latest_tensor():
    write(f"a = {HALVE}(x) a = {HALVE}(a) y = {HALVE}(a)")
    assert [shape[-1] for shape in input_shapes()] == [8, 4, 2]


def test_a_port_takes_no_name_that_the_model_has():
    model = write(f"a = {COUNTED}(x) y = Relu(a)")
    mend()
    port = onnx.load("out.onnx").graph
    names = [tensor.name for tensor in port.initializer] + [node.output[0] for node in port.node[:-2]]
    assert names
    model.graph.node.extend(helper.make_node("Neg", ["y"], [name]) for name in names)
    onnx.save(model, "m.onnx")
    mend()
    assert_ported(SHAPE)
