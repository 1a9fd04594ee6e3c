"""The options that both clients take, and how they become those of httpx."""

import contextlib
import ipaddress
import re
import socket
import ssl
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import httpx

from poolserve.client.session import Session

_CONNECT_SECONDS = 5
_PORTS = range(1 << 16)


class BaseClient(ABC):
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
        """Prepare to call the service at `url`.

        `timeout` bounds each silence of the service, `retries` the repeats of each request, and `concurrency` the
        pieces of one tensor that are under way. Other keywords, such as `verify` or `proxy`, go to httpx's client.
        """
        self._session = Session(retries)
        self._concurrency = max(concurrency, 1)
        options = _httpx_options(url, api_key, timeout, http)
        try:
            self._connect(options)
        except (ValueError, httpx.InvalidURL) as error:
            raise ValueError(f"cannot use the proxy given as an option or in the environment: {error}") from None

    @abstractmethod
    def _connect(self, options: dict[str, Any]) -> None:
        """Make httpx's client."""


def _httpx_options(
    url: str, api_key: str | None, timeout: float | None, user_options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the options for httpx's client. The user's own replace our defaults."""
    base_url = _parse_url(url)
    headers = _headers(base_url, api_key, user_options)
    connect_timeout = min(timeout or _CONNECT_SECONDS, _CONNECT_SECONDS)
    defaults = {
        "base_url": base_url,
        "timeout": httpx.Timeout(timeout, connect=connect_timeout, pool=None),
        "verify": _ssl_context(base_url, user_options),
        # A proxy from the environment would see the key, and would reach its own machine in place of this one.
        "trust_env": not _is_this_machine(base_url.host),
    }
    return {**defaults, **user_options, "headers": headers}


def _parse_url(url: str) -> httpx.URL:
    """Return the service's address. `localhost:8000` stands for `http://localhost:8000`."""
    without_password = re.sub(r"[^/]*@", "...@", url)
    address = url.strip()
    if "://" not in address:
        address = f"http://{address}"
    try:
        parsed = httpx.URL(address)
    except httpx.InvalidURL as error:
        raise ValueError(f"{without_password!r} is not a URL: {error}") from None
    has_valid_port = parsed.port is None or parsed.port in _PORTS
    if parsed.scheme not in ("http", "https") or not parsed.host or not has_valid_port:
        raise ValueError(f"{without_password!r} is not an http or https URL")
    return parsed


def _headers(base_url: httpx.URL, api_key: str | None, user_options: Mapping[str, Any]) -> httpx.Headers:
    """Return the user's headers, and one for the API key."""
    headers = httpx.Headers(user_options.get("headers"))
    key = (api_key or "").strip()
    if not key:
        return headers
    if not key.isprintable():  # httpx would refuse it too, with the key in its message
        raise ValueError("the API key holds a line break or another control character")
    if base_url.userinfo or user_options.get("auth"):
        raise ValueError("an API key cannot go with a user and password, as both need the header Authorization")
    headers["authorization"] = f"Bearer {key}"
    return headers


def _ssl_context(base_url: httpx.URL, user_options: Mapping[str, Any]) -> ssl.SSLContext:
    """Return a context that has the trusted certificates only if they will be used, and else trusts nobody.

    Loading them takes longer than pooling 26 MB.
    """
    if base_url.scheme == "https" and "verify" not in user_options:
        return httpx.create_ssl_context(trust_env=user_options.get("trust_env", True))
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _is_this_machine(host: str) -> bool:
    """Return whether a host is a name or an address for this machine, such as `api.localhost` or `::1`."""
    with contextlib.suppress(OSError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # spells out a short form such as 127.1
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        last_label = host.rstrip(".").rpartition(".")[2]
        return last_label == "localhost"
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    return address.is_loopback or address.is_unspecified
