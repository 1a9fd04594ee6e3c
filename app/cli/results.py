"""The file that a command's tensors go to."""

import sys
from collections.abc import Sequence
from pathlib import Path

from poolserve.app.cli import files
from poolserve.app.cli.formats import ONE_TENSOR
from poolserve.app.cli.reports import spec_text
from poolserve.app.cli.terminal import Status, Stop, say, say_json
from poolserve.core.roles import Role
from poolserve.kernels.plan import Array
from poolserve.schemas.messages.tensors import TensorSpec


class ResultFile:
    """A file for the tensors `names`. Make it before the work, so that a path that will not do costs no time."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        suffix = path.suffix.lower()
        if len(names) > 1 and suffix in ONE_TENSOR:
            raise Stop(f"a {suffix} file cannot hold {names[1]} too: use -o {path.with_suffix('.npz')}", Status.USAGE)
        if path == files.STANDARD_STREAM and sys.stdout.isatty():
            raise Stop("a tensor is not written to a terminal: redirect it, or name a file", Status.USAGE)
        files.check_writable(path)
        self._path = path
        self._names = names
        self._specs: dict[str, TensorSpec] = {}

    def write(self, result: Array | tuple[Array, ...]) -> None:
        arrays = result if isinstance(result, tuple) else (result,)
        tensors = dict(zip(self._names, arrays, strict=True))
        files.write_tensors(self._path, tensors)
        for name, array in tensors.items():
            self._specs[name] = TensorSpec(shape=list(array.shape), dtype=array.dtype.name)

    def report(self, as_json: bool) -> None:
        """Say what was written, unless the tensors themselves went to standard output."""
        if self._path == files.STANDARD_STREAM:
            return
        if as_json:
            say_json({"path": str(self._path), Role.OUTPUT: None, Role.INDICES: None} | self._specs)
        else:
            contents = [f"{name} {spec_text(spec)}" for name, spec in self._specs.items()]
            say(", ".join(contents), f"{self._path}: ")
