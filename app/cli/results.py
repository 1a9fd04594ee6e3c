"""Where a command's tensors go: the file is checked before the work, and named after it."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from poolserve.app.cli import files
from poolserve.app.cli.formats import ONE_TENSOR
from poolserve.app.cli.reports import spec_text
from poolserve.app.cli.terminal import Status, Stop, progress_bar, say, say_json
from poolserve.schemas.messages.tensors import TensorSpec


@contextlib.contextmanager
def writing(
    path: Path, names: list[str], label: str, as_json: bool
) -> Iterator[tuple[Callable[[float], None], Callable[[Any], None]]]:
    """Gives a function for the progress, and one for the result."""
    if len(names) > 1 and (suffix := path.suffix.lower()) in ONE_TENSOR:
        raise Stop(f"a {suffix} file cannot hold {names[1]} too: use -o {path.with_suffix('.npz')}", Status.USAGE)
    if path == files.STANDARD_STREAM and sys.stdout.isatty():
        raise Stop("a tensor is not written to a terminal: redirect it, or name a file", Status.USAGE)
    files.check_writable(path)
    specs: dict[str, TensorSpec] = {}

    def write(result: Any) -> None:
        tensors = dict(zip(names, result if len(names) > 1 else [result], strict=True))
        files.write_tensors(path, tensors)
        specs.update(
            {name: TensorSpec(shape=list(each.shape), dtype=each.dtype.name) for name, each in tensors.items()}
        )

    with progress_bar(label) as progress:
        yield progress, write
    if path != files.STANDARD_STREAM and as_json:
        say_json({"path": str(path), "output": None, "indices": None} | specs)
    elif path != files.STANDARD_STREAM:
        say(", ".join(f"{name} {spec_text(spec)}" for name, spec in specs.items()), f"{path}: ")
