import pytest

from benchmarks.server import running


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
