"""Writes an ONNX model beside its weights, so that no other model changes, however the writing ends.

Weights only ever go into new files, since another model may use any file that is there. The model itself takes the
old one's place last, in one step.
"""

import contextlib
import filecmp
import itertools
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from onnx import ModelProto, serialization

from poolserve.app.cli import files
from poolserve.app.cli.terminal import Status, Stop
from poolserve.porting.models.onnx import file as onnx_file
from poolserve.porting.models.onnx import weights as onnx_weights

_LARGEST = 2**31 - 1  # of a protobuf message


def check_apart(output: Path, inputs: list[Path]) -> None:
    for kept in inputs:
        if output.exists() and kept.exists() and output.samefile(kept):
            raise Stop(f"{output} is part of the input, which is never overwritten; name another file", Status.USAGE)


def check_binary_name(output: Path) -> None:
    if serialization.registry.get_format_from_file_extension(output.suffix) not in (None, "protobuf"):
        raise Stop(f"onnx.load would read {output} as text, which it is not; end its name in .onnx", Status.USAGE)


def check_replaceable(output: Path) -> None:
    """Refuse a file that holds something else than a model, as that may be another model's weights."""
    with files.blamed_on(output, "write"):
        if output.is_file() and output.stat().st_size and not _is_model(output):
            raise Stop(f"{output} is not an ONNX model, so it is never overwritten; name another file", Status.USAGE)


def write(model: ModelProto, weights: Mapping[str, Path], source: Path, output: Path) -> None:
    """In the source's folder, the model shares its external `weights`. In another, they are copied beside it."""
    if model.ByteSize() > _LARGEST:
        raise Stop("the model would pass protobuf's limit of 2 GB; save it with external data first")
    needs_copies = bool(weights) and not source.parent.samefile(output.parent)
    if needs_copies and files.is_stream(output):
        raise Stop(f"{output} is not a file, so the model's weights cannot go beside it", Status.USAGE)
    old_inode = _inode(output)
    created: list[Path] = []
    try:
        with files.blamed_on(output, "write"):
            if needs_copies:
                copies = {location: _copy_beside(path, output, created).name for location, path in weights.items()}
                onnx_weights.relocate(model, copies)
            with files.replacing(output, through_link=False) as file:
                file.write(model.SerializeToString())
                file.flush()
    except BaseException:
        if _inode(output) == old_inode:  # an interrupt may also come just after the new model is in place
            for path in created:
                path.unlink()
        raise


def _is_model(path: Path) -> bool:
    with contextlib.suppress(onnx_file.ModelError):
        return path.stat().st_size <= _LARGEST and bool(onnx_file.read(path).graph.output)
    return False


def _inode(path: Path) -> int | None:
    return path.lstat().st_ino if os.path.lexists(path) else None


def _copy_beside(original: Path, output: Path, created: list[Path]) -> Path:
    """Return the first of OUTPUT.data, OUTPUT.1.data and so on that is free or holds the same bytes already."""
    suffixes = itertools.chain([""], (f".{number}" for number in itertools.count(1)))
    candidates = (output.with_name(f"{output.name}{suffix}.data") for suffix in suffixes)
    copy = next(path for path in candidates if not os.path.lexists(path) or _can_stand_for(path, original))
    if not copy.exists():
        with original.open("rb") as weights, copy.open("xb") as new:
            created.append(copy)
            shutil.copyfileobj(weights, new, 1 << 24)
            new.flush()
            os.fsync(new.fileno())  # or a crash could leave the new model without its weights
    return copy


def _can_stand_for(path: Path, original: Path) -> bool:
    """`onnx.load` refuses weights behind either kind of link."""
    if path.is_symlink() or path.stat().st_nlink > 1:
        return False
    return filecmp.cmp(path, original, shallow=False)
