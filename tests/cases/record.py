"""Runs the stored cases in the real frameworks again: python -m tests.cases.record [--write] [FILE...]

A case is run in the framework that its `source` starts with. To add one, write a line with `id`, `op`, `params`,
`input` and a `source` such as "torch". `--write` stores each new or changed result, with the framework's version.
It needs only NumPy and the frameworks, and not poolserve, so that it can have an environment of its own.
"""

import argparse
import base64
import collections
import functools
import importlib.util
import json
import multiprocessing
import os
import sys
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from subprocess import CalledProcessError

import numpy as np

from tests.cases import frameworks

FILES = sorted(Path(__file__).parent.rglob("*.jsonl"))
RESULTS = "output", "indices"
SUM_TOLERANCE = {"float16": 1e-3, "float32": 2e-6, "float64": 1e-12}


def decode(tensor):
    if "b64" in tensor:
        return np.frombuffer(base64.b64decode(tensor["b64"]), tensor["dtype"]).reshape(tensor["shape"])
    return np.full(tensor["shape"], tensor.get("fill", 0), tensor["dtype"])


def encode(array):
    return {"dtype": array.dtype.name, "shape": list(array.shape), "b64": base64.b64encode(array.tobytes()).decode()}


def run(framework, case):
    """The fields of the case that the framework decides."""
    positions = [decode(case["positions"]).copy()] if "positions" in case else []
    try:
        source, *arrays = frameworks.BY_NAME[framework](
            case["op"], case["params"], decode(case["input"]).copy(), positions
        )
    except Exception as error:
        if "output" in case or isinstance(error, ImportError | OSError | CalledProcessError):
            raise  # most likely the installation is broken, and that must not replace a stored result
        kind = next((each for each in (TypeError, ValueError, RuntimeError) if isinstance(error, each)), type(error))
        return {"error": kind.__name__, "source": case["source"]}
    return dict(zip(RESULTS, map(encode, arrays), strict=False)) | {"source": source}


@functools.cache
def process_for(framework):
    """Frameworks clash when they share a process, and MindSpore can end its own on bad parameters."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def agrees(case, found):
    if "error" in case or "error" in found:
        return "error" in found and case.get("error") in ("any", found["error"])
    if {*RESULTS} & case.keys() != {*RESULTS} & found.keys():
        return False
    is_maximum = "max" in case["op"].lower() or (case["op"] == "ascend.Pooling" and not case["params"].get("pool"))
    for old, new in ((decode(case[name]), decode(found[name])) for name in RESULTS if name in case):
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            return False
        tolerance = 0 if is_maximum else SUM_TOLERANCE[old.dtype.name]
        if not (np.allclose(new, old, tolerance, tolerance, True) if tolerance else np.array_equal(new, old, True)):
            return False
    return True


def record(case):
    """What became of the case, and the case as it should be stored."""
    framework = case.get("source", "").partition(" ")[0]
    if framework not in frameworks.BY_NAME:
        return "from a document or a report", case
    if not ("CAFFE_PYTHON" in os.environ if framework == "caffe" else importlib.util.find_spec(framework)):
        return f"skipped without {framework}", case
    try:
        found = process_for(framework).submit(run, framework, case).result()
    except BrokenExecutor:
        if "output" in case:
            raise
        process_for.cache_clear()
        found = {"error": "any"}
    if agrees(case, found):
        return "same", case
    print(f"{case['op']} {case['id']} {case['params']} now gives {found.get('error', 'another result')}")
    return "changed", {name: value for name, value in case.items() if name not in (*RESULTS, "error")} | found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=FILES)
    parser.add_argument("--write", action="store_true")
    args, counts = parser.parse_args(), collections.Counter()
    for file in args.files:
        outcomes, cases = zip(*(record(json.loads(line)) for line in file.read_text().splitlines()), strict=True)
        counts.update(outcomes)
        if args.write and "changed" in outcomes:
            file.write_text("".join(json.dumps(case, separators=(",", ":")) + "\n" for case in cases))
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return int(bool(counts["changed"]) and not args.write)


if __name__ == "__main__":
    sys.exit(main())
