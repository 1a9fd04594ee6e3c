import asyncio
import contextlib

import pytest

from poolserve.client import AsyncClient, Client
from tests.support.server import running


@pytest.fixture(scope="package")
def small():
    """A server with a key, and limits that small tensors pass."""
    with running(api_key="sesame", max_body_bytes="64KiB", max_output_bytes="128KiB") as server:
        yield server


class Awaited:
    """An AsyncClient that tests call like a Client."""

    def __init__(self, loop, *args, **options):
        self._loop = loop
        self._client = AsyncClient(*args, **options)

    def __getattr__(self, name):
        method = getattr(self._client, name)
        return lambda *args, **params: self._loop.run_until_complete(method(*args, **params))

    def close(self):
        self.aclose()


@pytest.fixture(params=["blocking", "async"])
def connect(request):
    """Give a function that makes clients, of each kind in turn, and close them afterwards."""
    with asyncio.Runner() as runner, contextlib.ExitStack() as clients:

        def connect(*args, **options):
            if request.param == "async":
                client = Awaited(runner.get_loop(), *args, **options)
            else:
                client = Client(*args, **options)
            clients.callback(client.close)
            return client

        yield connect
