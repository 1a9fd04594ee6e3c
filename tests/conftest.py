import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from tests.support.server import running

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=2000)
settings.load_profile("quick")

_assert_allclose = np.testing.assert_allclose


def assert_allclose(actual, desired, *args, strict=False, **kwargs):
    """As in NumPy 2, which added `strict`."""
    if strict:
        assert np.shape(actual) == np.shape(desired)
        assert np.asarray(actual).dtype == np.asarray(desired).dtype
    _assert_allclose(actual, desired, *args, **kwargs)


if np.__version__.startswith("1."):
    np.testing.assert_allclose = assert_allclose


@pytest.fixture(scope="session")
def server():
    """The real server with default settings."""
    with running() as server:
        yield server


@pytest.fixture(scope="session")
def tight():
    """The real server with a key, and limits that a test can reach."""
    limits = {"max_body_bytes": "8MiB", "max_output_bytes": "64MiB", "max_json_bytes": "1MiB", "max_work_seconds": 0.5}
    with running(api_key="sesame", max_inflight_bytes="16MiB", stall_seconds=0.5, **limits) as server:
        yield server
