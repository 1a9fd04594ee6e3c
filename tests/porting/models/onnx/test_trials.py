"""The runs in ONNX Runtime that keep a wrong port, or a wrong change of opset, from being written."""

import subprocess
import sys
from pathlib import Path

import onnx.parser
import pytest

from poolserve.porting.models.onnx.file import WriteError
from poolserve.porting.models.onnx.node import NodeLayer
from poolserve.porting.models.onnx.trials.comparing import check_same
from poolserve.porting.models.onnx.trials.ports import NodePort
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.targets import find_target

MAXIMUM = "MaxPool<kernel_shape=[2,2]>"


def model_of(body, x="float[N,1,4,4]", outputs="y"):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g ({x} x) => ({outputs}) {{ {body} }}')


def port_of_maximum(target="onnx", **params):
    spec = TensorSpec(shape=[1, 1, 4, 4], dtype="float32")
    node = NodeLayer("pool", "MaxPool", "onnx.MaxPool", {"kernel_shape": [2, 2], **params}, spec, position=0, opset=17)
    return NodePort(node, find_target(target))


@pytest.mark.parametrize(
    "wrong_body",
    [
        pytest.param(f"a = {MAXIMUM}(x) b = Constant<value_float=1e-5>() y = Add(a, b)", id="nearly equal"),
        pytest.param(f"a = {MAXIMUM}(x) b = ReduceMax<axes=[0]>(a) y = Max(a, b)", id="images mixed up"),
    ],
)
def test_the_port_of_a_maximum_must_be_equal_for_any_batch(wrong_body):
    port = port_of_maximum()
    port.verify(model_of(f"y = {MAXIMUM}(x)"))
    with pytest.raises(WriteError, match="differs from ONNX Runtime's result"):
        port.verify(model_of(wrong_body))


def test_the_indices_of_a_port_must_be_equal_too():
    port = port_of_maximum(return_indices=True)
    port.verify(model_of(f"y, i = {MAXIMUM}(x)", outputs="y, i"))
    with pytest.raises(WriteError, match="differs from ONNX Runtime's result"):
        port.verify(model_of("y, i = MaxPool<kernel_shape=[2,2], storage_order=1>(x)", outputs="y, i"))


# In a process of its own, as only the system sees the runtime's memory. That peak is in KiB, and starts anew at exec.
PEAK_OF_LOADING = """
import onnx
from poolserve.porting.models.onnx.trials.runtime import LoadedModel
LoadedModel(onnx.load("m.onnx"))
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_loading_does_not_compute_a_huge_constant():
    body = "s = Constant<value_ints=[10000,10000]>() k = ConstantOfShape(s) g = ReduceSum(k) y = Add(x, g)"
    onnx.save(model_of(body), "m.onnx")
    peak = subprocess.run([sys.executable, "-c", PEAK_OF_LOADING], capture_output=True, check=True).stdout
    assert int(peak) * 1024 < 4 * 10000 * 10000


def test_a_models_integer_output_must_stay_equal():
    before = model_of("y = ArgMax<axis=3>(x)")
    check_same(before, before, Path())
    with pytest.raises(WriteError, match="its output y changes"):
        check_same(before, model_of("y = ArgMin<axis=3>(x)"), Path())


def test_no_port_is_written_past_the_targets_last_opset():
    port = port_of_maximum("ascend.onnx")
    assert port.at_opset(18)
    assert port.at_opset(19) is None
