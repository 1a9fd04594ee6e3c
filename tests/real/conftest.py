import os

import pytest

from tests.real.runner import FRAMEWORKS, HOME, Runner


@pytest.fixture(scope="session")
def runners():
    if not (HOME / "ready").exists() and "CI" not in os.environ:
        pytest.skip("the real frameworks are not installed; `make test-all` installs them")
    started = {framework: Runner(framework) for framework in FRAMEWORKS}
    yield started
    for runner in started.values():
        runner.close()
