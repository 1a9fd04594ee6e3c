"""Writes an ONNX model beside its weights. The input is never touched, and the output appears only when whole."""

import shutil
from pathlib import Path, PurePosixPath

from onnx import ModelProto

from poolserve.app.cli import files
from poolserve.app.cli.terminal import Status, Stop
from poolserve.app.core.models import onnx_file

_LARGEST = 2**31 - 1  # of a protobuf message


def check_apart(output: Path, inputs: list[Path]) -> None:
    for kept in inputs:
        if output.exists() and kept.exists() and output.samefile(kept):
            raise Stop(f"{output} is part of the input, which is never overwritten; name another file", Status.USAGE)


def write(model: ModelProto, source: Path, output: Path) -> None:
    """In the input's folder, the model shares its external weights. In another, they are copied beside it."""
    places = [entry for tensor in onnx_file.tensors(model) for entry in tensor.external_data if entry.key == "location"]
    originals = {location: _beside(source, location) for location in dict.fromkeys(entry.value for entry in places)}
    check_apart(output, inputs := [source, *originals.values()])
    copies: dict[str, Path] = {}
    if not source.parent.samefile(output.parent):
        for number, location in enumerate(originals):
            copies[location] = output.with_name(f"{output.name}{f'.{number}' * (len(originals) > 1)}.data")
            check_apart(copies[location], inputs)
        for entry in places:
            entry.value = copies[entry.value].name
    if model.ByteSize() > _LARGEST:
        raise Stop("the model would pass protobuf's limit of 2 GB; save it with external data first")
    with files.blamed_on(output, "write"), files.replacing(output) as file:
        file.write(model.SerializeToString())
        file.flush()
        for location, copy in copies.items():
            with (
                files.blamed_on(originals[location], "copy"),
                originals[location].open("rb") as weights,
                files.replacing(copy) as new,
            ):
                shutil.copyfileobj(weights, new, 1 << 24)
                new.flush()


def _beside(source: Path, location: str) -> Path:
    if (path := PurePosixPath(location.replace("\\", "/"))).is_absolute() or ".." in path.parts or ":" in location:
        raise Stop(f"cannot read {source}: it has weights at {location!r}, outside its own folder")
    return source.parent / path
