"""What the two clients share beside their calls: their options, and the type of `pool`."""

import contextlib
import ipaddress
import re
import socket
import ssl
from collections.abc import Mapping
from typing import Any, Literal, Protocol, TypeVar, overload

import httpx
from numpy.typing import ArrayLike, DTypeLike

from poolserve.client.session import Progress, Session
from poolserve.kernels.plan import Array

One = TypeVar("One", covariant=True)
Two = TypeVar("Two", covariant=True)

_CONNECT_SECONDS = 5


class PoolMethod(Protocol[One, Two]):
    """`Session.pool` for type checkers: it gives a pair when it is asked for indices."""

    @overload
    def __call__(self, operator: Any, x: ArrayLike, *, return_indices: Literal[True], **params: Any) -> Two: ...
    @overload
    def __call__(
        self,
        operator: Any,
        x: ArrayLike,
        indices: ArrayLike | None = None,
        *,
        return_indices: Literal[False] = False,
        device: str = "auto",
        cast: DTypeLike | None = None,
        strict: bool = True,
        out: Array | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> One: ...
    @overload
    def __call__(self, operator: Any, x: ArrayLike, *, return_indices: bool, **params: Any) -> One | Two: ...


class BaseClient:
    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        timeout: float | None = 120,
        retries: int = 5,
        concurrency: int = 4,
        **http: Any,
    ) -> None:
        """`timeout` bounds each silence of the service, `retries` the repeats of each request, and `concurrency` the
        pieces of one tensor that are under way. Other keywords, such as `verify` or `proxy`, go to httpx's client.
        """
        self._session, self._concurrency = Session(retries), max(concurrency, 1)
        options = _http_options(url, api_key, timeout, http)
        try:
            self._connect(options)
        except (ValueError, httpx.InvalidURL) as error:
            raise ValueError(f"cannot use the proxy given as an option or in the environment: {error}") from None

    def _connect(self, options: dict[str, Any]) -> None:
        raise NotImplementedError


def _http_options(url: str, api_key: str | None, timeout: float | None, given: Mapping[str, Any]) -> dict[str, Any]:
    shown = re.sub(r"[^/]*@", "...@", url)  # without a password
    try:
        base = httpx.URL(url.strip() if "://" in url else f"http://{url.strip()}")
    except httpx.InvalidURL as error:
        raise ValueError(f"{shown!r} is not a URL: {error}") from None
    if base.scheme not in ("http", "https") or not base.host or not 0 <= (base.port or 0) < 1 << 16:
        raise ValueError(f"{shown!r} is not an http or https URL")
    headers = httpx.Headers(given.get("headers"))
    if key := (api_key or "").strip():
        if not key.isprintable():  # httpx would refuse it too, with the key in its message
            raise ValueError("the API key holds a line break or another control character")
        if base.userinfo or given.get("auth"):
            raise ValueError("an API key cannot go with a user and password, as both need the header Authorization")
        headers["authorization"] = f"Bearer {key}"
    # Loading the trusted certificates takes longer than pooling 26 MB, and plain HTTP has no use for them.
    wants_trust = base.scheme == "https" and "verify" not in given
    verify = (
        httpx.create_ssl_context(trust_env=given.get("trust_env", True))
        if wants_trust
        else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    )
    timeouts = httpx.Timeout(timeout, connect=min(timeout or _CONNECT_SECONDS, _CONNECT_SECONDS), pool=None)
    defaults = {"base_url": base, "timeout": timeouts, "verify": verify, "trust_env": not _is_this_machine(base.host)}
    return {**defaults, **given, "headers": headers}


def _is_this_machine(host: str) -> bool:
    """A proxy from the environment would see the key, and would reach its own machine instead."""
    with contextlib.suppress(OSError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # such as 127.1
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host}".rstrip(".").endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
