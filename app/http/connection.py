"""A client's connection as the event loop sees it: its timer, and the bound on how many there are."""

import asyncio
import collections
from typing import Any

from poolserve.app.http.protocol import Http
from poolserve.app.http.turns import Turns


class Connection(asyncio.BufferedProtocol):
    """Wraps `Http`. That is an `asyncio.Protocol`, and uvloop never lets such a one supply its own buffers."""

    def __init__(self, stall_seconds: float, most_connections: int, **arguments: Any) -> None:
        self._turns: Turns = arguments["app_state"]["turns"]
        self._http = Http(stall_seconds, self._turns, **arguments)
        self._interval = stall_seconds / 4
        self._most_connections = most_connections

    def connection_made(self, transport: Any) -> None:
        if len(self._http.connections) >= self._most_connections:
            _close_one(self._http.connections)
        self._http.connection_made(transport)
        self._turns.note_connection()
        self._watch()

    def _watch(self) -> None:
        self._timer = self._http.loop.call_later(self._interval, self._watch)
        self._http.check_progress()

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        self._turns.connections -= 1
        self._http.connection_lost(error)

    def get_buffer(self, hint: int) -> memoryview:
        return self._http.get_buffer()

    def buffer_updated(self, size: int) -> None:
        if not self._http.refused:
            self._http.buffer_updated(size)

    def eof_received(self) -> bool:
        return not self._http.refused and self._http.eof_received()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()


def _close_one(connections: set[Any]) -> None:
    """Close the longest silent connection of the address that has the most.

    To turn the new one away instead would let one client keep them all.
    """
    by_address = collections.defaultdict(list)
    for connection in connections:
        address = connection.client[0] if connection.client else None
        by_address[address].append(connection)
    most = max(by_address.values(), key=len)
    oldest = min(most, key=lambda connection: connection.active_at)
    connections.discard(oldest)
    oldest.transport.abort()
