"""The files that hold a model's external weights."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx
from onnx import ModelProto, StringStringEntryProto, TensorProto, external_data_helper, numpy_helper

from poolserve.porting.models.onnx import file as onnx_file
from poolserve.porting.models.onnx.file import ModelError


def checked_files(model: ModelProto, folder: Path) -> dict[str, Path]:
    """Return each file of weights by the location that the model gives for it.

    Raise `ModelError` for one that `onnx.load` would refuse: absent, too short, outside the folder, or a link.
    """
    files = {}
    for tensor in _external_tensors(model):
        location = next((entry.value for entry in _location_entries(tensor)), "")
        try:
            _read_end(tensor, folder)
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise ModelError(f"its weights in {location!r} do not load: {error}") from None
        files[location] = folder / location
    return files


def relocate(model: ModelProto, new_locations: Mapping[str, str]) -> None:
    """Point each external tensor to another file, which `new_locations` gives by the old location."""
    for tensor in _external_tensors(model):
        for entry in _location_entries(tensor):
            entry.value = new_locations[entry.value]


def _location_entries(tensor: TensorProto) -> list[StringStringEntryProto]:
    return [entry for entry in tensor.external_data if entry.key == "location"]


def _external_tensors(model: ModelProto) -> list[TensorProto]:
    return [tensor for tensor in _tensors(model) if external_data_helper.uses_external_data(tensor)]


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Yield every initializer and every tensor in an attribute, and both halves of each that is sparse."""
    sparse_tensors = []
    for graph in onnx_file.graphs(model.graph):
        yield from graph.initializer
        sparse_tensors.extend(graph.sparse_initializer)
    for node in onnx_file.nodes(model.graph):
        for attribute in node.attribute:
            yield from attribute.tensors
            if attribute.HasField("t"):
                yield attribute.t
            if attribute.HasField("sparse_tensor"):
                sparse_tensors.append(attribute.sparse_tensor)
    for sparse in sparse_tensors:
        yield sparse.values
        yield sparse.indices


def _read_end(tensor: TensorProto, folder: Path) -> None:
    """Have ONNX's own loader read the tensor's last byte, so that its rules decide."""
    place = external_data_helper.ExternalDataInfo(tensor)
    if not place.length:  # then only reading all of it shows whether it is whole
        numpy_helper.to_array(tensor, str(folder))
        return
    last_offset = (place.offset or 0) + place.length - 1
    last_byte = TensorProto(name=tensor.name, raw_data=b"\0")
    external_data_helper.set_external_data(last_byte, place.location, last_offset, length=1)
    external_data_helper.load_external_data_for_tensor(last_byte, str(folder))
