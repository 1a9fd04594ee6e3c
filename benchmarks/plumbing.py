"""Time each hand-written codec beside the library that could replace it: python -m benchmarks.plumbing

A piece earns its place by being 1.5 times as fast, or by needing that much less memory. It fails if one does neither.
"""

import io
import sys
import tracemalloc
from collections.abc import Callable

import numpy as np
import orjson
import pybase64

from benchmarks.timing import best_times
from poolserve.core.tensors import documents, npy, npz, reorder
from poolserve.kernels.plan import Array
from tests.support.messages import tensor, to_npy

LEAST_GAIN = 1.5
Work = Callable[[], object]


def _read_json(body: bytes) -> Array:
    document = documents.Document(memoryview(bytearray(body)), long_lists=True)  # the copy stands for the upload
    return documents.read_tensor(document.parse(dict.values)["input"])


def _read_json_plainly(body: bytes) -> Array:
    given = orjson.loads(bytearray(body))["input"]
    if "data" in given:
        return np.array(given["data"], given["dtype"])
    return np.frombuffer(pybase64.b64decode(given["b64"]), given["dtype"]).reshape(given["shape"])


def contests(x: Array) -> dict[str, tuple[Work, Work]]:
    """Ours, and the library's."""
    file = to_npy(x)
    archive = b"".join(npz.write({"x": x}))
    fortran = np.asfortranarray(x)
    b64 = b"".join(documents.write({"input": x}, "b64")[1])
    lists = b"".join(documents.write({"input": x[:1]}, "data")[1])
    return {
        "reading npy": (lambda: npy.read(file), lambda: np.load(io.BytesIO(file))),
        "reading npz": (lambda: npz.Archive(archive).read("x"), lambda: np.load(io.BytesIO(archive))["x"]),
        "writing npz": (lambda: npz.write({"x": x}), lambda: np.savez(io.BytesIO(), x=x)),
        "reading base64": (lambda: _read_json(b64), lambda: _read_json_plainly(b64)),
        "writing base64": (
            lambda: sum(map(len, documents.write({"output": x}, "b64")[1])),
            lambda: orjson.dumps({"output": {"b64": pybase64.b64encode_as_string(x.data.cast("B"))}}),
        ),
        "reading lists": (lambda: _read_json(lists), lambda: _read_json_plainly(lists)),
        "reordering": (lambda: reorder.in_c_order(fortran), lambda: np.ascontiguousarray(fortran)),
    }


def peak_megabytes(work: Work) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main(batch: int = 8) -> int:
    print("| work | ours, ms | library, ms | ours, MB | library, MB |\n" + "|---" * 5 + "|")
    beaten = False
    for name, (ours, library) in contests(tensor(batch, 64, 112, 112)).items():
        times = [seconds * 1e3 for seconds in best_times({"ours": ours, "library": library}).values()]
        peaks = [peak_megabytes(ours), peak_megabytes(library)]
        print(f"| {name} | {times[0]:.2f} | {times[1]:.2f} | {peaks[0]:.1f} | {peaks[1]:.1f} |", flush=True)
        beaten |= times[1] < LEAST_GAIN * times[0] and peaks[1] < LEAST_GAIN * peaks[0]
    return int(beaten)


if __name__ == "__main__":
    sys.exit(main())
