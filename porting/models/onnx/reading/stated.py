"""The shapes that a file states for its tensors. They often date from one traced run, and hold for no other."""

from collections.abc import Iterable, Sequence

from onnx import GraphProto, ModelProto, ValueInfoProto

from poolserve.core.sizes import dims_text
from poolserve.porting.models.onnx import file as onnx_file
from poolserve.porting.models.onnx.sizes import Dims, dims_of, has_free_sides
from poolserve.schemas.operator.rules import listed, show

Shapes = Sequence[tuple[str, Sequence[int]]]  # each an input's name, which may be empty, and its shape


class ShapeError(ValueError):
    """A shape that was given fits no input of the model."""


class StatedShapes:
    """What can be trusted of a file's statements on its outermost graph, with the shapes that the user gave."""

    def __init__(self, model: ModelProto, shapes: Shapes) -> None:
        stored = model.graph
        # A copy of the statements alone, without nodes or weights.
        self.graph = GraphProto(input=stored.input, value_info=stored.value_info, output=stored.output)
        self.given: dict[str, Sequence[int]] = {}  # the user's shapes, by their inputs' names
        self.is_reshaped = False  # whether one of those overrides a size that the file had fixed
        required = {value.name for value in onnx_file.required_inputs(model)}
        self._inputs = {value.name: value for value in self.graph.input if value.name in required}
        stored_inputs = list(self.input_dims().values())
        for name, shape in shapes:
            self._give_shape(name, shape)
        self._forget_doubtful_sizes(stored_inputs)

    def input_dims(self) -> dict[str, Dims | None]:
        """Return the shape of each input that has no default value."""
        return {name: dims_of(value.type) for name, value in self._inputs.items()}

    def _give_shape(self, name: str, shape: Sequence[int]) -> None:
        """Fix the sizes of the named input or, if the name is empty, of the only input of that rank."""
        inputs = self.input_dims()
        matches = []
        for input_name, dims in inputs.items():
            if name in (input_name, "") and (not dims or len(dims) == len(shape)):
                matches.append(input_name)
        if len(matches) != 1 or not all(1 <= size < 2**63 for size in shape):
            choices = [f"{input_name} {dims_text(dims)}" for input_name, dims in inputs.items()]
            wanted = f"{name}={show(shape)}" if name else show(shape)
            raise ShapeError(f"{wanted} does not fit exactly one input of: {listed(choices or ['none'], 'and')}")
        [match] = matches
        for old_size, new_size in zip(inputs[match] or (), shape, strict=False):
            if old_size not in (None, new_size):
                self.is_reshaped = True
        set_shape(self._inputs[match], shape)
        self.given[match] = shape

    def _forget_doubtful_sizes(self, stored_inputs: list[Dims | None]) -> None:
        """Remove the sizes that may date from before the inputs were changed or made dynamic."""
        doubts_all = self.is_reshaped or any(map(has_free_sides, stored_inputs))
        has_dynamic_batch = any(dims and dims[0] is None for dims in stored_inputs)
        for value in (*self.graph.value_info, *self.graph.output):
            dims = dims_of(value.type) or []
            ignores_the_batch = has_dynamic_batch and None not in dims
            if doubts_all or ignores_the_batch:
                forget_sizes([value])
        for value in onnx_file.tensor_statements(self.graph):
            for dim in value.type.tensor_type.shape.dim:
                dim.ClearField("dim_param")  # files give one name, such as "?", to sizes that differ


def set_shape(value: ValueInfoProto, shape: Sequence[int]) -> None:
    """Fix a tensor's sizes, and keep what else is said of it and of its axes."""
    dims = value.type.tensor_type.shape.dim
    for axis, size in enumerate(shape):
        if axis == len(dims):
            dims.add()
        dims[axis].dim_value = size


def forget_sizes(statements: Iterable[ValueInfoProto]) -> None:
    """Keep only the rank and the dtype of each tensor."""
    for value in statements:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()


def mend_sizes(value: ValueInfoProto, known: Dims | None) -> None:
    """Put the known size in place of each number that is stated, or remove the number if none is known.

    A stated ["N", 4, 8, 8] that is known to be [None, 4, None, 6] becomes ["N", 4, None, 6].
    """
    stated = value.type.tensor_type.shape.dim
    if known is None or len(known) != len(stated):
        known = [None] * len(stated)
    for dim, size in zip(stated, known, strict=True):
        if not dim.HasField("dim_value"):
            continue
        if size is None:
            dim.ClearField("dim_value")
        else:
            dim.dim_value = size
