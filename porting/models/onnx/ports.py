"""One node's port as a model of its own, tried against that node in ONNX Runtime."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto

from poolserve.core import functions
from poolserve.core.lines import shapes
from poolserve.kernels.dtypes import is_float
from poolserve.kernels.plan import Array, Plan, Reduction, Shape
from poolserve.porting import codegen as code
from poolserve.porting.codegen.graph import OPSET
from poolserve.porting.models.findings import FoundLayer, lacks_kernel
from poolserve.porting.models.onnx.file import WriteError
from poolserve.porting.models.onnx.runtime import LoadedModel, RuntimeRefusal
from poolserve.porting.translation import ends_of
from poolserve.porting.translation.layer import Layer
from poolserve.porting.translation.search import GREAT_GROWTH, best_port
from poolserve.schemas import OPERATORS
from poolserve.schemas.messages.caveats import Caveat
from poolserve.schemas.messages.steps import OperatorStep, Step
from poolserve.schemas.operator.review import Review
from poolserve.schemas.targets import find_target

_TOLERANCE = {"bfloat16": 4e-2, "float16": 5e-3, "float32": 1e-4, "float64": 1e-9}
# Cells of a port's largest tensor.
_SMALL_TRIAL = 1 << 22
_LARGEST_GATHERING = 1 << 26  # if it is many times the input
_LARGEST_TRIAL = 1 << 29
_MOST_TAPS = 1 << 32  # for ONNX Runtime, which visits each tap of each window


class NodePort:
    def __init__(self, found: FoundLayer, target: str) -> None:
        self.found, whole = found, find_target(target)
        usable = (each for each in whole.operators if not lacks_kernel(each.name, found.opset))
        self._target = replace(whole, operators=tuple(usable))
        self._layer = Layer(OPERATORS[found.operator], found.params, found.ported_input, strict=True)
        port = best_port(self._layer, self._target)
        if not port:
            raise WriteError(f"{found.name} has no port in opset {found.opset}")
        self._port = port
        self._ends = ends_of(self._layer, port)
        # Indices count over the whole tensor, so with a fixed batch their arithmetic can be folded into constants.
        has_indices = bool(self._ends.index_dtype or self._ends.takes_indices)
        if folds_batch := has_indices and found.has_fixed_batch:
            batch = self._layer.x.shape[0]
            self._ends = self._ends._replace(
                input=[batch, *self._ends.input[1:]], output=[batch, *self._ends.output[1:]]
            )
        self._keeps_batch = folds_batch or "output_shape" in found.params

    def _build(self, steps: list[Step], opset: int) -> ModelProto:
        """Runs code that was written just now, from validated parameters."""
        names: dict[str, Any] = {}
        exec(code.write(steps, self._ends, self._target.operators[0].name, min(opset, OPSET)), names)
        model: ModelProto = names["model"]
        return model

    def caveats(self, opset: int) -> list[Caveat]:
        """Return those that depend on how the steps are written in this opset."""
        return list(
            code.write_with_caveats(self._port.steps, self._ends, self._target.operators[0].name, opset).caveats
        )

    def at_opset(self, opset: int) -> ModelProto | None:
        """Return None if that opset lacks a node, an attribute or a dtype that the port needs."""
        self._check_size()
        model = self._build(self._port.steps, opset)
        try:
            onnx.checker.check_model(model)
            onnx.shape_inference.infer_shapes(_without_output_shapes(model), check_type=True, strict_mode=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            return None
        return model

    def runtime_takes_original(self) -> bool:
        if max(map(math.prod, self._trial_shapes())) > _LARGEST_TRIAL:
            return False
        original = _runner(self._original())
        return all(original(feeds) is not None for _, feeds in self._trials())

    def verify(self, port: ModelProto) -> None:
        """Hold the port to the original node in ONNX Runtime, or to poolserve if that refuses it or would be slow."""
        ported = _runner(port)
        original = _runner(self._original())
        for plan, feeds in self._trials():
            where = f"on {plan.dtype} {list(plan.input_shape)}"
            if (got := ported(feeds)) is None:
                raise WriteError(f"the port of {self.found.name} does not run in ONNX Runtime, {where}")
            judge = "ONNX Runtime's result for the node"
            is_quick = plan.output_size * math.prod(axis.most_taps for axis in plan.axes) <= _MOST_TAPS
            if not is_quick or (wanted := original(feeds)) is None:
                judge = "the node's definition"
                result = functions.pool(self.found.operator, *feeds.values(), **self._params(plan))
                wanted = list(result) if isinstance(result, tuple) else [result]
            if not self._agrees(got, wanted, plan):
                raise WriteError(f"the port of {self.found.name} differs from {judge}, {where}")

    def _original(self) -> ModelProto:
        step = OperatorStep(operator=self.found.operator, params=self.found.params)
        return _without_output_shapes(self._build([step], self.found.opset))

    def _params(self, plan: Plan) -> dict[str, Any]:
        return self.found.params | ({"output_shape": plan.output_shape} if "output_shape" in self.found.params else {})

    def _trial_shapes(self) -> list[Shape]:
        """Return each size that the search looked at, and a batch of 2, as far as those are small enough."""
        own, *others = shapes(self._layer.work(any_size=False).dims)
        if self._keeps_batch:
            candidates = [own, *others]
            smallest = own
        else:
            candidates = [(2, *own[1:]), *others]
            smallest = (1, *own[1:])
        small = [shape for shape in dict.fromkeys(candidates) if self._cells_needed(shape) <= _SMALL_TRIAL]
        return small or [smallest]

    def _cells_needed(self, shape: Shape) -> float:
        return math.prod(shape) * self._port.growth

    def _check_size(self) -> None:
        """Refuse a port that nobody could use, before its tables are made."""
        growth = self._port.growth
        cells = max(map(self._cells_needed, self._trial_shapes()))
        if growth >= GREAT_GROWTH and cells > _LARGEST_GATHERING:
            raise WriteError(f"the port of {self.found.name} would take {growth:.0f} times the memory of its input")
        if cells > _LARGEST_TRIAL:
            raise WriteError(f"the port of {self.found.name} has over {_LARGEST_TRIAL:,} cells, too many to try it")

    def _trials(self) -> Iterator[tuple[Plan, dict[str, Array]]]:
        rng = np.random.default_rng(0)
        for shape in self._trial_shapes():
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


def _without_output_shapes(model: ModelProto) -> ModelProto:
    """Return a copy that is not held to its shapes, which ONNX's inference gets wrong under `ceil_mode`."""
    copy = ModelProto()
    copy.CopyFrom(model)
    for output in copy.graph.output:
        output.type.tensor_type.ClearField("shape")
    return copy


def _runner(model: ModelProto) -> Callable[[dict[str, Array]], list[Array] | None]:
    """Return a function that runs the model, and gives None where ONNX Runtime refuses."""
    try:
        session = LoadedModel(model)
    except RuntimeRefusal:
        return lambda feeds: None

    def run(feeds: dict[str, Array]) -> list[Array] | None:
        with contextlib.suppress(RuntimeRefusal):
            return session.run(feeds)
        return None

    return run
