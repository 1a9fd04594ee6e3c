"""Writes a mended ONNX model beside its weights, so that no other model changes, however the writing ends.

Weights only ever go into new files, since another model may use any file that is there. The model itself takes the
old one's place last, in one step.
"""

import filecmp
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from onnx import ModelProto, serialization

from poolserve.core import files
from poolserve.porting.models.onnx import file as onnx_file
from poolserve.porting.models.onnx.file import ModelError, WriteError
from poolserve.porting.models.onnx.graph import weights
from poolserve.porting.models.onnx.model import Model
from poolserve.porting.models.onnx.rewriting import rewrite
from poolserve.schemas.messages.findings import LayerVerdict, Report
from poolserve.schemas.targets import ModelFormat, Target

_LARGEST_MODEL = 2**31 - 1  # bytes; protobuf's limit on a message
_COPY_CHUNK = 1 << 24  # bytes


class OutputError(ValueError):
    """The model must not be written under this name."""


class NotExactError(WriteError):
    """The report has a layer without an exact port."""


class TooLargeError(WriteError):
    """The model does not fit into one file."""


def write_model(model: Model, report: Report, target: Target, output: Path) -> int:
    """Write the model in a form that the target takes, and return how many nodes were replaced by their ports.

    `report` is the one on this model for this target. In the model's own folder the new model shares its external
    weights, and in another they are copied beside it. No file changes if this raises:
    - `OutputError`, if the output would overwrite what it must not
    - `ModelError`, if the model's external weights do not load
    - `WriteError`, if no model is known that the target takes and that computes the same
    - `OSError`, if the output cannot be written
    """
    if target.reads is not ModelFormat.ONNX:
        raise ValueError(f"{target.name} does not read ONNX models")
    check_output(model.path, output)
    if any(finding.verdict is not LayerVerdict.EXACT for finding in report.layers):
        raise NotExactError("not every layer has an exact port")
    weight_files = weights.checked_files(model.inlined.model, model.path.parent)
    _check_apart(output, weight_files.values())
    refused = [layer for layer, finding in zip(model.layers, report.layers, strict=True) if finding.objections]
    mended = rewrite(model, refused, target)
    if model.path.parent.samefile(output.parent):
        _save(mended, output, weights_to_copy={})
    else:
        _save(mended, output, weights_to_copy=weight_files)
    return len(refused)


def check_output(source: Path, output: Path) -> None:
    """Raise `OutputError` or `OSError` if the model from `source` cannot go to `output`. This reads no weights."""
    if serialization.registry.get_format_from_file_extension(output.suffix) not in (None, "protobuf"):
        raise OutputError(f"onnx.load would read {output} as text, which it is not; end its name in .onnx")
    _check_apart(output, [source])
    # A file with any other content may be another model's weights.
    if output.is_file() and output.stat().st_size and not _is_model(output):
        raise OutputError(f"{output} is not an ONNX model, so it is never overwritten; name another file")
    files.check_writable(output)


def _check_apart(output: Path, inputs: Iterable[Path]) -> None:
    for path in inputs:
        if output.exists() and path.exists() and output.samefile(path):
            raise OutputError(f"{output} is part of the input, which is never overwritten; name another file")


def _is_model(path: Path) -> bool:
    if path.stat().st_size > _LARGEST_MODEL:
        return False
    try:
        return bool(onnx_file.read(path).graph.output)
    except ModelError:
        return False


def _save(model: ModelProto, output: Path, weights_to_copy: Mapping[str, Path]) -> None:
    """Write the copies of the weights and then the model. If the model does not get there, remove the copies."""
    if model.ByteSize() > _LARGEST_MODEL:
        raise TooLargeError("the model would pass protobuf's limit of 2 GB; save it with external data first")
    if weights_to_copy and files.is_stream(output):
        raise OutputError(f"{output} is not a file, so the model's weights cannot go beside it")
    old_inode = _inode(output)
    created: list[Path] = []
    try:
        new_locations = {}
        for location, original in weights_to_copy.items():
            copy = _place_for_copy(original, output)
            if not copy.exists():
                _copy(original, copy, created)
            new_locations[location] = copy.name
        if new_locations:
            weights.relocate(model, new_locations)
        with files.replacing(output, through_link=False) as file:
            file.write(model.SerializeToString())
    except BaseException:
        if _inode(output) == old_inode:  # an interrupt may also come just after the new model is in place
            for path in created:
                path.unlink()
        raise


def _inode(path: Path) -> int | None:
    if not os.path.lexists(path):
        return None
    return path.lstat().st_ino


def _place_for_copy(original: Path, output: Path) -> Path:
    """Return the first of OUTPUT.data, OUTPUT.1.data and so on that is free or holds the same bytes already."""
    place = output.with_name(f"{output.name}.data")
    number = 0
    while os.path.lexists(place) and not _is_copy(place, original):
        number += 1
        place = output.with_name(f"{output.name}.{number}.data")
    return place


def _is_copy(path: Path, original: Path) -> bool:
    if path.is_symlink() or path.stat().st_nlink > 1:  # `onnx.load` refuses weights behind either kind of link
        return False
    return filecmp.cmp(path, original, shallow=False)


def _copy(original: Path, copy: Path, created: list[Path]) -> None:
    """Copy a file to a name that must be free. Add it to `created` as soon as it exists, even if it stays partial."""
    with original.open("rb") as source, copy.open("xb") as destination:
        created.append(copy)
        shutil.copyfileobj(source, destination, _COPY_CHUNK)
        destination.flush()
        os.fsync(destination.fileno())  # or a crash could leave the new model without its weights
