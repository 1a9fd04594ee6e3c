"""Proxies from the environment, credentials and redirects, against listeners that the tests set up."""

import contextlib
import http.server
import select
import socket
import subprocess
import sys
import threading

import pytest
from numpy.testing import assert_array_equal

from poolserve.client import Client
from poolserve.client.base import _is_this_machine
from tests.app.wire import halved
from tests.support.messages import tensor


@pytest.fixture
def proxy(monkeypatch):
    """Gives a listener that takes connections but never answers, after naming it in these variables."""
    for name in "http_proxy", "https_proxy", "all_proxy", "no_proxy":
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def name_in(variable, scheme):
            monkeypatch.setenv(variable, f"{scheme}://127.0.0.1:{listener.getsockname()[1]}")
            return listener

        yield name_in


@pytest.mark.parametrize(("name", "scheme"), [("HTTP_PROXY", "http"), ("ALL_PROXY", "socks5"), ("ALL_PROXY", "socks")])
def test_calls_to_this_machine_pass_no_proxy(connect, small, proxy, name, scheme):
    listener = proxy(name, scheme)
    for host in "127.0.0.1", "localhost":
        assert connect(f"{host}:{small.port}", api_key="sesame", timeout=5).operators()
    assert not select.select([listener], [], [], 0)[0]


def test_which_hosts_are_this_machine():
    local = [
        "localhost",
        "localhost.",
        "api.localhost",
        "127.0.0.1",
        "127.8.0.1",
        "127.1",
        "::1",
        "::ffff:127.0.0.1",
        "0.0.0.0",
    ]
    assert list(filter(_is_this_machine, [*local, "notlocalhost", "localhost.invalid", "192.0.2.1"])) == local


@pytest.mark.parametrize(
    ("name", "scheme", "complaint"), [("HTTP_PROXY", "http", "403"), ("ALL_PROXY", "socks5", "proxy")]
)
def test_other_hosts_go_through_the_proxy_and_its_failure_is_one_line(proxy, name, scheme, complaint):
    listener = proxy(name, scheme)
    command = [sys.executable, "-m", "poolserve.app.cli", "operators", "--url", "pool.invalid"]
    listener.settimeout(0.1)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            with contextlib.suppress(TimeoutError), listener.accept()[0] as connection:
                connection.recv(1000)
                connection.sendall(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n")
        [line] = process.stderr.read().splitlines()
    assert process.returncode == 3
    assert complaint in line


def test_a_proxy_that_cannot_be_used_is_named(proxy):
    proxy("ALL_PROXY", "socks4")
    with pytest.raises(ValueError, match="cannot use the proxy"):
        Client("pool.invalid")


def test_a_password_never_replaces_the_key_or_shows_in_a_message():
    for url, options in ("http://user:secret@localhost", {}), ("localhost", {"auth": ("user", "secret")}):
        with pytest.raises(ValueError, match="cannot go with a user and password"):
            Client(url, api_key="sesame", **options)
    with pytest.raises(ValueError, match=r"^'ftp://\.\.\.@localhost' is not"):
        Client("ftp://user:secret@localhost")


def test_a_large_body_follows_a_redirect(connect, server):
    class Moved(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.wfile.write(f"HTTP/1.0 307 Moved\r\nlocation: {server.url}{self.path}\r\n\r\n".encode())

        do_GET = do_POST

    x = tensor(1, 8, 256, 256)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Moved) as moved:
        threading.Thread(target=moved.serve_forever, args=[0.01]).start()
        try:
            client = connect(f"127.0.0.1:{moved.server_port}", follow_redirects=True)
            assert_array_equal(client.pool("torch.nn.MaxPool2d", x, kernel_size=2), halved(x))
        finally:
            moved.shutdown()
