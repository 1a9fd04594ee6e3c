"""One node's port as a model of its own, tried against that node in ONNX Runtime."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import ModelProto

from poolserve.app.core import functions
from poolserve.app.core.models.findings import FoundLayer, lacks_kernel
from poolserve.kernels.dtypes import is_float
from poolserve.kernels.plan import Array, Plan, Reduction
from poolserve.schemas import OPERATORS
from poolserve.schemas.operator.review import Review
from poolserve.schemas.translation import code, ends_of
from poolserve.schemas.translation.code.graph import OPSET
from poolserve.schemas.translation.layer import Layer
from poolserve.schemas.translation.lines import shapes
from poolserve.schemas.translation.search import best_port
from poolserve.schemas.translation.steps import OperatorStep, Step
from poolserve.schemas.translation.targets import find_target

_TOLERANCE = {"bfloat16": 4e-2, "float16": 5e-3, "float32": 1e-4, "float64": 1e-9}
_MOST_CELLS = 1 << 22  # of a trial that is not at the layer's own shape


class PortError(ValueError):
    """The model cannot be written."""


class NodePort:
    def __init__(self, found: FoundLayer, target: str) -> None:
        self.found, whole = found, find_target(target)
        usable = (each for each in whole.operators if not lacks_kernel(each.name, found.opset))
        self._target = whole._replace(operators=tuple(usable))
        self._layer = Layer(OPERATORS[found.operator], found.params, found.ported_input, strict=True)
        port = best_port(self._layer, self._target)
        assert port
        self._port, self._ends = port, ends_of(self._layer, port)

    def _build(self, steps: list[Step], opset: int) -> ModelProto:
        """Runs code that was written just now, from validated parameters."""
        names: dict[str, Any] = {}
        exec(code.write(steps, self._ends, self._target.operators[0].name, min(opset, OPSET)), names)
        model: ModelProto = names["model"]
        return model

    def at_opset(self, opset: int) -> ModelProto | None:
        """None if that opset lacks a node or an attribute that the port needs."""
        with contextlib.suppress(onnx.checker.ValidationError):
            onnx.checker.check_model(model := self._build(self._port.steps, opset))
            return model
        return None

    def _original(self, opset: int) -> ModelProto:
        model = self._build([OperatorStep(operator=self.found.operator, params=self.found.params)], opset)
        for output in model.graph.output:  # so that what it gives is not held to what it should give
            output.type.tensor_type.ClearField("shape")
        return model

    def runtime_takes_original(self, opset: int) -> bool:
        original = _session(self._original(opset))
        return all(_run(original, feeds) is not None for _, feeds in self._trials())

    def verify(self, port: ModelProto, opset: int) -> None:
        """Against the original node at the model's own `opset`, or against poolserve if ONNX Runtime refuses that."""
        ported, original = _session(port), _session(self._original(opset))
        for plan, feeds in self._trials():
            got, wanted = _run(ported, feeds), _run(original, feeds)
            judge = "ONNX Runtime's result for the node" if wanted else "the node's definition"
            if wanted is None:
                result = functions.pool(self.found.operator, *feeds.values(), **self._params(plan))
                wanted = list(result) if isinstance(result, tuple) else [result]
            if got is None or not self._agrees(got, wanted, plan):
                where = f"on {plan.dtype} {list(plan.input_shape)}"
                what = "does not run in ONNX Runtime" if got is None else f"differs from {judge}"
                raise PortError(f"the port of {self.found.name} {what}, {where}")

    def _params(self, plan: Plan) -> dict[str, Any]:
        return self.found.params | ({"output_shape": plan.output_shape} if "output_shape" in self.found.params else {})

    def _trials(self) -> Iterator[tuple[Plan, dict[str, Array]]]:
        """At each size that the search looked at, and with a batch of 2, as far as those are small enough."""
        rng, (own, *others) = np.random.default_rng(0), shapes(self._layer.work(any_size=False).dims)
        doubled = [(2, *own[1:])] * ("output_shape" not in self.found.params)
        small = [shape for shape in dict.fromkeys([*doubled, *others]) if np.prod(shape, dtype=float) <= _MOST_CELLS]
        for shape in small or [own if "output_shape" in self.found.params else (1, *own[1:])]:
            plan = Review(OPERATORS[self.found.operator], self.found.params, shape, self._layer.x.dtype).plan()
            # Mostly negative, so that padding with zeros shows, and exact in float16.
            low = 0 if plan.dtype.kind == "u" else -100
            x = rng.integers(low, low + 127, shape, np.int8).astype(plan.dtype)
            feeds = {"x": x / plan.dtype.type(32) if is_float(plan.dtype) else x}
            if plan.reduction is Reduction.UNPOOL:
                plane, cells = plan.output_size // plan.outer, np.arange(x.size).reshape(plan.outer, -1)
                feeds["indices"] = (cells % cells.shape[1] % plane + cells // cells.shape[1] * plane).reshape(shape)
            yield plan, feeds

    def _agrees(self, got: list[Array], wanted: list[Array], plan: Plan) -> bool:
        if [each.shape for each in got] != [each.shape for each in wanted]:
            return False
        if plan.reduction in (Reduction.MAX, Reduction.UNPOOL):
            return all(map(np.array_equal, got, wanted))
        tolerance = max(_TOLERANCE[name] for name in (plan.dtype.name, self._port.dtype))
        return bool(np.allclose(got[0], wanted[0], tolerance, 4 * tolerance))


def _session(model: ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    with contextlib.suppress(Exception):  # ONNX Runtime's errors share no other base
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return None


def _run(session: Any, feeds: dict[str, Array]) -> list[Array] | None:
    """None if ONNX Runtime refuses."""
    options = onnxruntime.RunOptions()
    options.log_severity_level = 4
    with contextlib.suppress(Exception):
        # `session.run` takes and gives only the dtypes that NumPy has itself, which leaves out bfloat16.
        values = {name: _as_value(array) for name, array in feeds.items()}
        return list(map(_from_value, session.run_with_ort_values(None, values, options)))
    return None


def _as_value(array: Array) -> Any:
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array, element)


def _from_value(value: Any) -> Array:
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, onnx.helper.tensor_dtype_to_np_dtype(value.element_type())).reshape(value.shape())
