import json
import shlex
from typing import NamedTuple

import numpy as np
import pytest

from poolserve.app import cli
from tests.support.messages import tensor


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Runs a command line in this process, in a folder that holds x.npy."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("POOLSERVE_URL", raising=False)
    monkeypatch.delenv("POOLSERVE_API_KEY", raising=False)
    np.save("x.npy", tensor())
    return lambda line: Result(cli.run(shlex.split(line)), *capsys.readouterr())


@pytest.fixture
def both(run, server):
    """Runs it in process and against the service, which must come to the same."""

    def both(line):
        local = run(line)
        assert run(f"{line} --url {server.url}") == local
        return local

    return both
