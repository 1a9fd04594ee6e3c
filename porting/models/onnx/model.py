"""An ONNX model that has been read: its pooling layers, and what is known of its tensors."""

from collections.abc import Collection, Iterator
from pathlib import Path

import onnx_ir as ir
from onnx import ModelProto

from poolserve.porting.models.onnx import file as onnx_file
from poolserve.porting.models.onnx.graph.opsets import OpsetChange, OpsetError
from poolserve.porting.models.onnx.graph.types import sizes_of
from poolserve.porting.models.onnx.graph.view import view_of
from poolserve.porting.models.onnx.node import NodeLayer
from poolserve.porting.models.onnx.reading import functions
from poolserve.porting.models.onnx.reading.decomposed import find_decomposed
from poolserve.porting.models.onnx.reading.inference import Inference, Visit
from poolserve.porting.models.onnx.reading.pooling import STALE_SHAPE, PoolingReader
from poolserve.porting.models.onnx.reading.stated import Shapes, StatedShapes, mend_sizes, set_shape
from poolserve.porting.models.onnx.sizes import Dims, as_dims
from poolserve.schemas.targets import ModelFormat


class Model:
    """An ONNX file, with its functions inlined and the type of each tensor worked out. Nothing changes it afterwards.

    `shapes` fixes the sizes of some inputs. A dynamic batch is shown as 1. Any other size that is not given is None,
    as is one that depends on the batch. Reading raises `ModelError`, `ShapeError` or `OSError`.
    """

    format = ModelFormat.ONNX

    def __init__(self, path: Path, shapes: Shapes = ()) -> None:
        self.path = path
        self.inlined = functions.inline(onnx_file.read(path))
        stored = self.inlined.model
        self.opset = onnx_file.opset_of(stored)
        self.view = view_of(stored.graph)
        self.decomposed = find_decomposed(self.view, stored.producer_name)
        self._stated = StatedShapes(stored, shapes)
        self.inputs = self._stated.input_dims()
        self.assumed_batch = []
        for name, dims in self.inputs.items():
            if dims and dims[0] is None:
                dims[0] = 1
                self.assumed_batch.append(name)
        self.visits: list[Visit] = []  # one for each node; a layer's `position` is an index into these
        self.layers: list[NodeLayer] = []
        self._find_layers()

    def _find_layers(self) -> None:
        inference = Inference(self.inlined.model, self.path.parent)
        pooling = PoolingReader(self.opset, inference.values, has_dynamic_batch=bool(self.assumed_batch))
        for position, visit in enumerate(inference.walk(self.view, self._stated.graph)):
            self.visits.append(visit)
            layer = pooling.read(visit, position)
            if layer is not None:
                self.layers.append(layer)

    def unexamined(self) -> list[str]:
        """Describe what may be pooling, but is in no pooling node."""
        return self.decomposed.certain + self.decomposed.suspected

    def opset_obstacles(self, opset: int, replaced: Collection[int]) -> Iterator[str]:
        """Yield a message for each node that cannot go to another opset. Ports go to the `replaced` positions."""
        change = OpsetChange(self.opset, opset)
        for position, visit in enumerate(self.visits):
            try:
                if position in replaced:
                    change.check_replaced()
                else:
                    change.check(visit.node)
            except OpsetError as error:
                yield change.describe(visit.name, error)

    def mend_stated_shapes(self, copy: ModelProto) -> None:
        """In a copy of this model, fix the given shapes, and keep only the stated sizes that are known to hold.

        A runtime folds stated sizes into a port's own arithmetic, so a wrong one gives wrong results. The statement on
        an output that no node reads can do no such harm, and stays unless the file is known to be wrong.
        """
        outermost, *subgraphs = onnx_file.graphs(copy.graph)
        tensors = ir.convenience.create_value_mapping(self.view, include_subgraphs=False)
        for statement in outermost.input:
            if statement.name in self._stated.given:
                set_shape(statement, self._stated.given[statement.name])
        for statement in outermost.value_info:
            mend_sizes(statement, _known_dims(tensors.get(statement.name)))
        is_known_wrong = self._states_wrong_sizes()
        for statement in outermost.output:
            output = tensors.get(statement.name)
            if is_known_wrong or (output is not None and output.uses()):
                mend_sizes(statement, _known_dims(output))
        for subgraph in subgraphs:
            for statement in onnx_file.tensor_statements(subgraph):
                mend_sizes(statement, known=None)

    def _states_wrong_sizes(self) -> bool:
        """Return whether a given shape, or a pooling layer's own output, contradicts the file."""
        if self._stated.is_reshaped:
            return True
        return any(_has_stale_shape(layer) for layer in self.layers)


def _has_stale_shape(layer: NodeLayer) -> bool:
    return any(note.rule == STALE_SHAPE for note in layer.notes)


def _known_dims(tensor: ir.Value | None) -> Dims | None:
    sizes = sizes_of(tensor)
    if sizes is None:
        return None
    return as_dims(sizes)
