import asyncio
import contextlib

import pytest

from poolserve.client import AsyncClient, Client
from tests.support.server import running


@pytest.fixture(scope="package")
def server():
    with running(log_level="warning") as server:
        yield server


@pytest.fixture(scope="package")
def small():
    """A server with a key, and limits that small tensors pass."""
    with running(api_key="sesame", max_body_bytes="64KiB", max_output_bytes="128KiB") as server:
        yield server


class Awaited:
    """An AsyncClient that tests call like a Client."""

    def __init__(self, loop, *args, **options):
        self._loop, self._client = loop, AsyncClient(*args, **options)

    def __getattr__(self, name):
        method = getattr(self._client, "aclose" if name == "close" else name)
        return lambda *args, **params: self._loop.run_until_complete(method(*args, **params))


@pytest.fixture(params=["blocking", "async"])
def connect(request):
    """Makes clients of each kind in turn."""
    with asyncio.Runner() as runner, contextlib.ExitStack() as clients:

        def connect(*args, **options):
            is_async = request.param == "async"
            client = Awaited(runner.get_loop(), *args, **options) if is_async else Client(*args, **options)
            return clients.enter_context(contextlib.closing(client))

        yield connect
