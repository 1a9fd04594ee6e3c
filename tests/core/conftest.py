"""Fixtures for the tests of the public functions."""

import os

import pytest

import poolserve
from poolserve.client import Client


@pytest.fixture(params=["in process", "client"])
def face(request):
    """Yield the module `poolserve`, or a client, which has the same calls."""
    if request.param == "in process":
        yield poolserve
        return
    with Client(request.getfixturevalue("server").url) as client:
        yield client


@pytest.fixture
def torch():
    """Return torch, or skip the test without it. In CI it must be there."""
    if "CI" in os.environ:
        return __import__("torch")
    return pytest.importorskip("torch")
