"""Which requests may hold how much memory.

The `limit` keeps memory low while requests come and go quickly. So that a large or a slow request does not shut the
others out, it counts only in part against that limit, and no longer at all once it lingers: has not grown for a
second. The `ceiling` bounds what all requests hold together, and lingering ones are evicted when they take too much.
Requests that ask for far more than they have sent cost their clients nothing, so they come last and leave room.
"""

import asyncio
import collections
import time
from typing import NamedTuple

from poolserve.app.http.memory.buffers import SMALL, Buffers
from poolserve.app.http.pace import Pace
from poolserve.app.http.problems import Problem
from poolserve.core.tensors.elements import LimitError

_LINGER_SECONDS = 1
_OVERSTAY_SECONDS = 10
_REVIEW_SECONDS = 0.1
_MOST_OF_LIMIT = 0.75  # that one request counts for, and that inflating ones may fill
_MOST_OF_CEILING = 0.7  # that lingering requests keep however many others wait, and that inflating ones may fill
_USUAL_GROWTH = 16  # a request inflates if it holds more than this many times what it has sent
_SMALL_CLAIM = 1 << 19  # and more than this


class _Claim(NamedTuple):
    size: int
    need: int  # the size, and what the request will need after it
    inflates: bool  # whether it is far more than the client has sent
    since: float


class Lease:
    """One request's part of the budget. `client` is its address."""

    granted: asyncio.Future[None]  # while it waits for room

    def __init__(self, budget: "Budget", pace: Pace, client: str) -> None:
        self._budget = budget
        self.buffers = budget.buffers
        self.pace = pace
        self.client = client
        self.held = 0
        self.counted = 0.0  # the part of `held` that counts against the limit
        self.grown_at = 0.0
        self.lingers = False

    async def reserve(self, size: int, later: int = 0) -> None:
        """Wait for room for `size` bytes and for the `later` ones that it takes to finish, but take only the first.

        Uploads that each held a part of the budget could otherwise all be unable to finish.
        """
        if size + later > SMALL:
            await self._budget.claim(self, size, size + later)

    def keep(self, size: int) -> None:
        """Give back all but `size` bytes."""
        if size < self.held:
            self._budget.release(self, size)


class Budget:
    def __init__(self, limit: int, ceiling: int, wait_seconds: float) -> None:
        self.limit = limit
        self.ceiling = max(limit, ceiling)
        self._wait_seconds = wait_seconds
        self.buffers = Buffers(limit // 4)
        self.used = 0  # against the ceiling
        self._counted = 0.0  # against the limit
        self._holders: dict[Lease, float] = {}  # since when each holds memory, oldest first
        self._by_client: dict[str, int] = collections.defaultdict(int)
        self._claims: dict[Lease, _Claim] = {}
        self._next_review: asyncio.TimerHandle | None = None

    async def claim(self, lease: Lease, size: int, need: int) -> None:
        """Add `size` bytes to a lease once there is room for `need`, or raise 413 or 503."""
        if lease.held + need > self.ceiling:
            raise LimitError("the memory that the request needs", "max_inflight_bytes", self.ceiling, lease.held + need)
        inflates = lease.held + size > max(_USUAL_GROWTH * lease.pace.bytes_moved, _SMALL_CLAIM)
        claim = _Claim(size, need, inflates, time.monotonic())
        if not self._claims and self._fits(lease, claim):
            self._set(lease, lease.held + size)
            return
        self._claims[lease] = claim
        lease.granted = asyncio.get_running_loop().create_future()
        try:
            if self._next_review:
                self._admit()
            else:
                self._review()
            if not lease.granted.done():
                await lease.pace.unless_evicted(asyncio.wait([lease.granted], timeout=self._wait_seconds))
        finally:
            self._claims.pop(lease, None)
        if not lease.granted.done():
            raise Problem(503, f"other requests hold the {self.limit} bytes of max_inflight_bytes")

    def release(self, lease: Lease, kept: int) -> None:
        self._set(lease, kept)
        self._admit()

    def _set(self, lease: Lease, held: int) -> None:
        counted = self._count(lease, held)
        self.used += held - lease.held
        self._counted += counted - lease.counted
        self._by_client[lease.client] += held - lease.held
        if held > lease.held:
            lease.grown_at = time.monotonic()
        lease.held = held
        lease.counted = counted
        if held:
            self._holders.setdefault(lease, time.monotonic())
        else:
            del self._holders[lease]
        if not self._by_client[lease.client]:
            del self._by_client[lease.client]
        if self.used + self.buffers.limit > self.ceiling > self.limit:
            self.buffers.forget()

    def _count(self, lease: Lease, held: int) -> float:
        return 0 if lease.lingers else min(held, _MOST_OF_LIMIT * self.limit)

    def _fits(self, lease: Lease, claim: _Claim) -> bool:
        counted = self._counted - lease.counted + self._count(lease, lease.held + claim.need)
        share = _MOST_OF_LIMIT if claim.inflates else 1
        return counted <= share * self.limit and self._is_under_ceiling(lease, claim)

    def _is_under_ceiling(self, lease: Lease, claim: _Claim) -> bool:
        must_leave_room = claim.inflates and self.used > lease.held
        share = _MOST_OF_CEILING if must_leave_room else 1
        return self.used + claim.need <= share * self.ceiling

    def _rank(self, lease: Lease) -> tuple[int, ...]:
        """Order the claims: those that do not inflate, of clients that hold little, already begun, and small."""
        claim = self._claims[lease]
        return claim.inflates, self._by_client.get(lease.client, 0), not lease.held, claim.need

    def _admit(self) -> None:
        """Grant the claims that fit. The order is strict, or small ones could shut a larger one out for ever."""
        while self._claims:
            lease = min(self._claims, key=self._rank)
            if not self._fits(lease, self._claims[lease]):
                if not self._holders.keys() <= self._claims.keys():
                    return
                # Every holder waits, so none will give room back unless one goes past the limit.
                lease = min(self._holders, key=self._rank)
                if not self._is_under_ceiling(lease, self._claims[lease]):
                    return
            self._set(lease, lease.held + self._claims.pop(lease).size)
            lease.granted.set_result(None)

    def _review(self) -> None:
        """Mark requests that linger, and evict those in the way. It runs ten times a second while any request waits."""
        self._next_review = None
        now = time.monotonic()
        if not self._claims:
            return
        self._next_review = asyncio.get_running_loop().call_later(_REVIEW_SECONDS, self._review)
        for lease in self._holders:
            if now - lease.grown_at > _LINGER_SECONDS and not lease.lingers:
                lease.lingers = True
                self._set(lease, lease.held)
            if lease.pace.is_crawling():
                lease.pace.evict()
        self._admit()
        first = min(self._claims, key=self._rank, default=None)
        if first and now - self._claims[first].since > self._wait_seconds / 3:
            self._evict_for(first, now)

    def _evict_for(self, waiting: Lease, now: float) -> None:
        """Evict lingering requests to make room for one that waits. The newest go first, so the oldest can finish."""
        claim = self._claims[waiting]
        staying = [lease for lease in self._holders if not lease.pace.evicted]
        shortage = sum(lease.held for lease in staying) + claim.need - self.ceiling
        lingering = [lease for lease in reversed(staying) if lease.lingers and lease is not waiting]
        excess = sum(lease.held for lease in lingering) - _MOST_OF_CEILING * self.ceiling
        for lease in lingering:
            hoard = lease.held if lease.client == waiting.client else self._by_client[lease.client]
            overstays = now - self._holders[lease] > _OVERSTAY_SECONDS and hoard > waiting.held + claim.need
            if shortage > 0 and (excess > 0 or (overstays and not claim.inflates)):
                lease.pace.evict()
                shortage -= lease.held
                excess -= lease.held
