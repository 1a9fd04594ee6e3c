"""`poolserve pool`."""

import sys
from pathlib import Path

from poolserve.app.cli import files, reports
from poolserve.app.cli.arguments import read_params
from poolserve.app.cli.backends import Backend
from poolserve.app.cli.terminal import Status, Stop, progress_bar, say, say_json
from poolserve.client.job import Job
from poolserve.schemas.tensors.elements import IndicesError
from poolserve.schemas.validation import TensorSpec, find_operator


def run(
    backend: Backend,
    operator: str,
    words: list[str],
    source: Path,
    indices: Path | None,
    output: Path,
    cast: str | None,
    device: str,
    strict: bool,
    as_json: bool,
) -> None:
    params, tensors = read_params(operator, words), files.read_tensors(source)
    positions = tensors.get("indices") if find_operator(operator).takes_indices else None
    if indices:
        positions = files.read_tensors(indices, "indices")["indices"]
    try:
        job = Job(operator, params, tensors["input"], positions, device, cast, strict)
    except IndicesError as error:
        raise Stop(f"{error} (--indices, or a second array of that name in an npz file)", Status.INVALID) from None
    _check_output(output, has_indices=job.plan.index_dtype is not None)
    with progress_bar(f"pooling {source.name}") as progress:
        results = dict(zip(("output", "indices"), backend.pool(job, progress), strict=False))
        files.write_tensors(output, results)
    if output == files.STANDARD_STREAM:
        return
    specs = {name: TensorSpec(shape=list(array.shape), dtype=array.dtype.name) for name, array in results.items()}
    if as_json:
        say_json({"path": str(output), "output": specs["output"], "indices": specs.get("indices")})
    else:
        say(", ".join(f"{name} {reports.spec_text(spec)}" for name, spec in specs.items()), f"{output}: ")


def _check_output(output: Path, has_indices: bool) -> None:
    if has_indices and output.suffix.lower() == ".npy":
        raise Stop(f"an npy file cannot hold indices too: use -o {output.with_suffix('.npz')}", Status.USAGE)
    if output == files.STANDARD_STREAM and sys.stdout.isatty():
        raise Stop("a tensor is not written to a terminal: redirect it, or name a file", Status.USAGE)
    files.check_writable(output)
