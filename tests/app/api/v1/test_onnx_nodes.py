"""ONNX's own pooling node tests, read from the installed package and sent through HTTP."""

import importlib
import io
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases

from tests.support.messages import from_npy

OPERATORS = ["MaxPool", "AveragePool", "LpPool", "GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool", "MaxUnpool"]
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the package's own reference code raises some
        for operator in OPERATORS:
            importlib.import_module(f"{node_cases.__name__}.{operator.lower()}")
    return {case.name: case for case in node_cases._NodeTestCases}


def send(server, case):
    (node,) = case.model.graph.node
    (inputs, _) = case.data_sets[0]
    values = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    values |= {"return_indices": True} if len(node.output) > 1 else {}
    values |= {"output_shape": inputs[2].tolist()} if len(inputs) > 2 else {}
    query = {name: value.decode() if isinstance(value, bytes) else str(value) for name, value in values.items()}
    body = io.BytesIO()
    np.savez(body, **dict(zip(("input", "indices"), inputs, strict=False)))
    reply = server.http.post(f"/v1/pool/onnx.{node.op_type}", params=query, content=body.getvalue())
    assert reply.status_code == 200, reply.text
    result = from_npy(reply.content)
    return [result["output"], result["indices"]] if isinstance(result, dict) else [result]


@pytest.mark.parametrize("operator", OPERATORS)
def test_node_tests(server, cases, operator):
    chosen = [case for case in cases.values() if case.model.graph.node[0].op_type == operator and case.name != DISPUTED]
    assert chosen
    for case in chosen:
        for got, want in zip(send(server, case), case.data_sets[0][1], strict=True):
            np.testing.assert_allclose(got, want, case.rtol, 1e-6, err_msg=case.name, strict=True)


def test_the_disputed_case_differs_only_by_counting_what_ceil_adds(server, cases):
    """Each axis's last window has 4 of its 5 taps on the input. The node test divides by 5, though `pads` is 0."""
    (got,) = send(server, cases[DISPUTED])
    (expected,) = cases[DISPUTED].data_sets[0][1]
    counted = np.array([5] * 8 + [4])
    divisors = counted[:, None, None] * counted[:, None] * counted
    np.testing.assert_allclose(got, expected * 125 / divisors, 1e-3, 1e-6)
