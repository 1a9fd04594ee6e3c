"""The real frameworks, each in a process of its own, in the environment that `make test-all` sets up."""

import json
import os
import subprocess

from tests.cases.record import decode, encode
from tests.support.server import ROOT

FRAMEWORKS = ("torch", "mindspore", "tf", "keras", "onnx", "ascend.onnx")
HOME = ROOT / ".venv/frameworks"
PYTHON = HOME / "bin/python"
# oneDNN would hide what TensorFlow's plain CPU build lacks.
QUIET = {"TF_ENABLE_ONEDNN_OPTS": "0", "TF_CPP_MIN_LOG_LEVEL": "3", "GLOG_v": "4"}


class Refused(Exception):
    """The framework raised an error, or ended its process."""


class Runner:
    def __init__(self, framework):
        self.framework, self._process = framework, None

    def run(self, code, inputs, weights=None, use=None):
        """The code's outputs and, with `weights`, the gradient of their product with the first output.

        `use` names a function of `tests.real.uses`, which then runs the code.
        """
        if self._process is None:
            command, pipe = [PYTHON, "-m", "tests.real.worker", self.framework], subprocess.PIPE
            streams = {"stdin": pipe, "stdout": pipe, "stderr": subprocess.DEVNULL}
            variables = os.environ | QUIET | {"PYTHONPATH": f"{HOME}/for-{self.framework}{os.pathsep}{ROOT}/.dev"}
            self._process = subprocess.Popen(command, cwd=ROOT, env=variables, text=True, **streams)
        request = {"code": code, "inputs": list(map(encode, inputs)), "use": use}
        request["weights"] = None if weights is None else encode(weights)
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            status = self.close()
            assert status < 0, f"{PYTHON} cannot run {self.framework}"
            raise Refused(f"the process ended with signal {-status}")
        if "error" in (reply := json.loads(line)):
            raise Refused(reply["error"])
        return list(map(decode, reply["outputs"])), reply["gradient"] and decode(reply["gradient"])

    def close(self):
        process, self._process = self._process, None
        if process:
            process.communicate()
            return process.returncode
        return None
