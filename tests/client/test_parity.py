"""`poolserve` and both clients have the same calls, with the same parameters and types."""

import inspect
import typing

import pytest

import poolserve
from poolserve.client import AsyncClient, Client, overloads
from poolserve.client.session import Session

ONLY_IN_PROCESS = {"check"}
FUNCTIONS = {name for name in poolserve.__all__ if inspect.isfunction(getattr(poolserve, name))}
CALLS = sorted(FUNCTIONS - ONLY_IN_PROCESS)
PROTOCOLS = {
    "pool": (overloads.PoolMethod, overloads.AsyncPoolMethod),
    "backward": (overloads.BackwardMethod, overloads.AsyncBackwardMethod),
}


def public_names(cls):
    return {name for name in dir(cls) if not name.startswith("_")}


def without_self(method):
    signature = inspect.signature(method)
    return signature.replace(parameters=list(signature.parameters.values())[1:])


def test_the_clients_have_every_call_and_no_other():
    assert public_names(Session) == set(CALLS)
    assert public_names(Client) == {*CALLS, "close"}
    assert public_names(AsyncClient) == {*CALLS, "aclose"}


@pytest.mark.parametrize("client", [Client, AsyncClient])
@pytest.mark.parametrize("name", CALLS)
def test_a_call_has_the_same_signature_everywhere(client, name):
    method = getattr(client, name)
    assert method.__name__ == name
    assert inspect.iscoroutinefunction(method) == (client is AsyncClient)
    signature = without_self(method)
    _, _, result = typing.get_args(signature.return_annotation)  # it is that of the session's generator
    assert signature.replace(return_annotation=result) == inspect.signature(getattr(poolserve, name))


@pytest.mark.parametrize("name", CALLS)
def test_a_call_has_the_same_overloads_everywhere(name):
    wanted = [inspect.signature(overload) for overload in typing.get_overloads(getattr(poolserve, name))]
    assert bool(wanted) == (name in PROTOCOLS)
    for protocol in PROTOCOLS.get(name, ()):
        assert [without_self(overload) for overload in overloads_of_call(protocol)] == wanted


def overloads_of_call(protocol):
    """Return the overloads of a protocol's `__call__`. They are found by its name, which the class does not keep."""

    def stand_in():
        pass

    stand_in.__module__ = protocol.__module__
    stand_in.__qualname__ = f"{protocol.__qualname__}.__call__"
    return typing.get_overloads(stand_in)
