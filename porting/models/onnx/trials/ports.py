"""One node's port as a model of its own, tried against that node in ONNX Runtime."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import ModelProto

from poolserve.core import functions
from poolserve.kernels.dtypes import is_float
from poolserve.kernels.plan import Array, Plan, Reduction, Shape
from poolserve.porting.codegen import Ends, PortCode, write_code
from poolserve.porting.codegen.graph import OPSET
from poolserve.porting.models.onnx.file import WriteError
from poolserve.porting.models.onnx.node import NodeLayer
from poolserve.porting.models.onnx.trials.comparing import TOLERANCES
from poolserve.porting.models.onnx.trials.runtime import Feeds, LoadedModel, RuntimeRefusal
from poolserve.porting.translation import SourceLayer, best_port
from poolserve.schemas import OPERATORS
from poolserve.schemas.messages.caveats import Caveat
from poolserve.schemas.messages.steps import OperatorStep
from poolserve.schemas.operator.review import Review
from poolserve.schemas.targets import Quirk, Target

# These count the cells of the largest tensor within a port.
_SMALL_TRIAL = 2**22  # a trial up to this size is always run
_LARGEST_TRIAL = 2**29
_LARGEST_BLOW_UP = 2**26  # for a port that takes many times the memory of its input

_MOST_TAPS = 2**32  # ONNX Runtime visits each tap of each window, and would take minutes for more
_LARGEST_VALUE = 4  # above the size of any float in a trial


class _Trial(NamedTuple):
    plan: Plan  # the node's, for this input
    feeds: Feeds


class NodePort:
    """The port of one node to a target that reads ONNX. Raises `WriteError` if there is none in the node's opset."""

    def __init__(self, node: NodeLayer, target: Target) -> None:
        self._node = node
        self._target = target.in_opset(node.opset)
        self._source = SourceLayer(OPERATORS[node.operator], node.params, node.ported_input)
        port = best_port(self._source, self._target)
        if port is None:
            raise WriteError(f"{node.name} has no port in opset {node.opset}")
        self._port = port

        # Indices count over the whole tensor, so with a fixed batch their arithmetic can be folded into constants.
        self._ends = port.ends
        has_indices = bool(self._ends.index_dtype) or self._ends.takes_indices
        folds_batch = has_indices and node.has_fixed_batch
        if folds_batch:
            self._ends = _with_batch(self._ends, self._source.x.shape[0])
        self._takes_any_batch = not folds_batch and "output_shape" not in node.params

    def caveats(self, opset: int) -> list[Caveat]:
        """Return the caveats that come from how the port has to be written in this opset."""
        return self._port.write(opset, self._ends).caveats

    def as_model(self, opset: int) -> ModelProto:
        """Return the port as a model, whether or not the target takes that opset."""
        written_opset = min(opset, OPSET)  # the writer knows no newer one
        return _model_from(self._port.write(written_opset, self._ends))

    def at_opset(self, opset: int) -> ModelProto | None:
        """Return the port as a model, or None if the opset is too new for the target or lacks what the port needs."""
        self._refuse_if_huge()
        if Quirk.IS_ONNX_RUNTIME not in self._target.quirks and opset not in (self._target.opsets or ()):
            return None
        model = self.as_model(opset)
        try:
            onnx.checker.check_model(model)
            onnx.shape_inference.infer_shapes(_without_output_shapes(model), check_type=True, strict_mode=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            return None
        return model

    def runtime_takes_original(self) -> bool:
        """Return whether ONNX Runtime runs the node itself in every trial. One that is too large to try does not."""
        if any(math.prod(shape) > _LARGEST_TRIAL for shape in self._trial_shapes()):
            return False
        original = _TrialModel(self._original())
        return all(original.outputs(trial.feeds) is not None for trial in self._trials())

    def verify(self, port: ModelProto) -> None:
        """Raise `WriteError` unless the model from `at_opset` gives the node's result in every trial.

        That result is ONNX Runtime's. It is poolserve's where the runtime refuses the node, or would be slow.
        """
        ported = _TrialModel(port)
        original = _TrialModel(self._original())
        for trial in self._trials():
            where = f"on {trial.plan.dtype} {list(trial.plan.input_shape)}"
            outputs = ported.outputs(trial.feeds)
            if outputs is None:
                raise WriteError(f"the port of {self._node.name} does not run in ONNX Runtime, {where}")
            reference = "ONNX Runtime's result for the node"
            expected = original.outputs(trial.feeds) if _is_quick(trial.plan) else None
            if expected is None:
                reference = "the node's definition"
                expected = self._defined_outputs(trial)
            if not self._agree(outputs, expected, trial.plan):
                raise WriteError(f"the port of {self._node.name} differs from {reference}, {where}")

    def _original(self) -> ModelProto:
        """Return the node itself as a model, with the same inputs as its port."""
        step = OperatorStep(operator=self._node.operator, params=self._node.params)
        code = write_code([step], self._ends, self._target, min(self._node.opset, OPSET))
        return _without_output_shapes(_model_from(code))

    def _defined_outputs(self, trial: _Trial) -> list[Array]:
        """Compute the node's outputs with poolserve."""
        params = dict(self._node.params)
        if "output_shape" in params:
            params["output_shape"] = trial.plan.output_shape
        result = functions.pool(self._node.operator, trial.feeds["x"], trial.feeds.get("indices"), **params)
        return list(result) if isinstance(result, tuple) else [result]

    def _agree(self, outputs: list[Array], expected: list[Array], plan: Plan) -> bool:
        """Return whether maxima and indices are equal, and sums close in the narrowest dtype that they went through."""
        if [array.shape for array in outputs] != [array.shape for array in expected]:
            return False
        if plan.reduction in (Reduction.MAX, Reduction.UNPOOL):
            return all(map(np.array_equal, outputs, expected))
        tolerance = max(TOLERANCES[plan.dtype.name].node, TOLERANCES[self._port.dtype].node)
        return bool(np.allclose(outputs[0], expected[0], rtol=tolerance, atol=_LARGEST_VALUE * tolerance))

    def _trials(self) -> Iterator[_Trial]:
        rng = np.random.default_rng(0)
        for shape in self._trial_shapes():
            plan = Review(OPERATORS[self._node.operator], self._node.params, shape, self._source.x.dtype).plan()
            feeds = {"x": _random_input(rng, shape, plan.dtype)}
            if plan.reduction is Reduction.UNPOOL:
                feeds["indices"] = _unpooling_indices(plan).reshape(shape)
            yield _Trial(plan, feeds)

    def _trial_shapes(self) -> list[Shape]:
        """Return the shapes that the search for the port looked at, as far as they are small, or else just one.

        A port for any batch is tried with a batch of 2, which shows images that are mixed up.
        """
        own_shape, *other_shapes = self._source.probe_shapes()
        first_choice = own_shape
        last_resort = own_shape
        if self._takes_any_batch:
            first_choice = (2, *own_shape[1:])
            last_resort = (1, *own_shape[1:])
        candidates = dict.fromkeys([first_choice, *other_shapes])
        small_shapes = [shape for shape in candidates if self._cells_needed(shape) <= _SMALL_TRIAL]
        return small_shapes or [last_resort]

    def _cells_needed(self, shape: Shape) -> float:
        """Return the size of the port's largest tensor for an input of this shape."""
        return math.prod(shape) * self._port.growth

    def _refuse_if_huge(self) -> None:
        """Raise `WriteError` for a port that nobody could use, before its tables of indices are made."""
        name = self._node.name
        cells = max(map(self._cells_needed, self._trial_shapes()))
        if self._port.takes_much_memory and cells > _LARGEST_BLOW_UP:
            raise WriteError(f"the port of {name} would take {self._port.growth:.0f} times the memory of its input")
        if cells > _LARGEST_TRIAL:
            raise WriteError(f"the port of {name} has over {_LARGEST_TRIAL:,} cells, too many to try it")


class _TrialModel:
    """A model that ONNX Runtime may well refuse, when it loads it or when it runs it."""

    def __init__(self, model: ModelProto) -> None:
        self._loaded: LoadedModel | None
        try:
            self._loaded = LoadedModel(model)
        except RuntimeRefusal:
            self._loaded = None

    def outputs(self, feeds: Feeds) -> list[Array] | None:
        """Run the model, or return None if the runtime refuses."""
        if self._loaded is None:
            return None
        try:
            return self._loaded.run(feeds)
        except RuntimeRefusal:
            return None


def _with_batch(ends: Ends, batch: int) -> Ends:
    return ends._replace(input=[batch, *ends.input[1:]], output=[batch, *ends.output[1:]])


def _model_from(code: PortCode) -> ModelProto:
    """Run code that defines `model`. poolserve wrote it just now, from validated parameters."""
    namespace: dict[str, Any] = {}
    exec(code.text, namespace)
    model: ModelProto = namespace["model"]
    return model


def _without_output_shapes(model: ModelProto) -> ModelProto:
    """Return a copy that is not held to its outputs' shapes, which ONNX's inference gets wrong under `ceil_mode`."""
    copy = ModelProto()
    copy.CopyFrom(model)
    for output in copy.graph.output:
        output.type.tensor_type.ClearField("shape")
    return copy


def _is_quick(plan: Plan) -> bool:
    """Return whether ONNX Runtime would pool this in seconds."""
    taps_per_window = math.prod(axis.most_taps for axis in plan.axes)
    return plan.output_size * taps_per_window <= _MOST_TAPS


def _random_input(rng: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Return values that are mostly negative, so that padding with zeros shows, and that float16 holds exactly."""
    lowest = 0 if dtype.kind == "u" else -100
    cells = rng.integers(lowest, lowest + 127, shape, np.int8).astype(dtype)
    if is_float(dtype):
        cells /= dtype.type(32)
    return cells


def _unpooling_indices(plan: Plan) -> Array:
    """Return indices that send the cells of each plane, in order, to the start of the same plane of the output.

    Two planes of 2 cells, each unpooled to 4, get [[0, 1], [4, 5]].
    """
    cells_in = math.prod(plan.input_shape) // plan.outer
    cells_out = plan.output_size // plan.outer
    plane_starts = np.arange(plan.outer)[:, None] * cells_out
    return plane_starts + np.arange(cells_in) % cells_out
