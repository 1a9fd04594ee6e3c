"""How `check -o` grows with a model: python -m benchmarks.models [LAYERS...]

Every pooling node offends Ascend and has a size of its own, so that each is ported and tried by itself.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
from onnx import TensorProto, helper


def chain(layers: int) -> onnx.ModelProto:
    """Each node makes the height one less."""
    attributes = {"kernel_shape": [2, 3], "pads": [0, 1, 0, 1], "count_include_pad": 1}
    nodes = [helper.make_node("AveragePool", [f"t{at}"], [f"t{at + 1}"], **attributes) for at in range(layers)]
    first = helper.make_tensor_value_info("t0", TensorProto.FLOAT, ["N", 1, layers + 1, 4])
    graph = helper.make_graph(nodes, "chain", [first], [helper.make_empty_tensor_value_info(f"t{layers}")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def main() -> None:
    print("| pooling layers | seconds | ms for each | peak MiB |\n|---|---|---|---|")
    for layers in sorted(map(int, sys.argv[1:] or (50, 500, 5000))):
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(chain(layers), Path(folder, "m.onnx"))
            command = [sys.executable, "-m", "poolserve.app.cli", "check", "m.onnx", "--target", "ascend.onnx"]
            start = time.perf_counter()
            subprocess.run([*command, "-o", "out.onnx"], cwd=folder, check=True, capture_output=True)
            seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
        print(f"| {layers} | {seconds:.1f} | {seconds / layers * 1e3:.1f} | {peak} |")


if __name__ == "__main__":
    main()
