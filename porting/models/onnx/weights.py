"""The files that hold a model's external weights."""

from collections.abc import Mapping
from pathlib import Path

import onnx
from onnx import ModelProto, TensorProto, external_data_helper, numpy_helper

from poolserve.porting.models.onnx import file as onnx_file
from poolserve.porting.models.onnx.file import ModelError


def checked_files(model: ModelProto, folder: Path) -> dict[str, Path]:
    """Return each file by the location that the model gives for it.

    Raises `ModelError` for one that `onnx.load` would refuse: absent, too short, outside the folder, or a link.
    """
    files = {}
    for tensor in _external_tensors(model):
        location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
        try:
            _read_end(tensor, folder)
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise ModelError(f"its weights in {location!r} do not load: {error}") from None
        files[location] = folder / location
    return files


def relocate(model: ModelProto, new_locations: Mapping[str, str]) -> None:
    for tensor in _external_tensors(model):
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = new_locations[entry.value]


def _external_tensors(model: ModelProto) -> list[TensorProto]:
    return list(filter(external_data_helper.uses_external_data, onnx_file.tensors(model)))


def _read_end(tensor: TensorProto, folder: Path) -> None:
    """Have ONNX's own loader read the tensor's last byte, so that its rules decide."""
    place = external_data_helper.ExternalDataInfo(tensor)
    if not place.length:  # then only reading all of it shows whether it is whole
        numpy_helper.to_array(tensor, str(folder))
        return
    last_byte = TensorProto(name=tensor.name, raw_data=b"\0")
    external_data_helper.set_external_data(last_byte, place.location, (place.offset or 0) + place.length - 1, 1)
    external_data_helper.load_external_data_for_tensor(last_byte, str(folder))
