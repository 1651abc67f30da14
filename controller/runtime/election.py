"""Leader election. A process writes only while it holds the Lease of each of its identities.

On SIGTERM a leader waits 5 s for its writes, and lets the Lease expire if one is still in flight.
Once the old leader must have stopped, the new one reads the server's current versions, and writes
only when its caches have reached them.

The server lets a write take 34 s, so an old leader's last write can arrive after that. It does no
lasting harm. An update or delete names the child's version, and a create uses the name that the new
leader would choose too. One that succeeds all the same is corrected like any other edit.
"""

import asyncio
import logging
import math
import secrets
import time
from collections import defaultdict
from collections.abc import Awaitable, Iterable
from contextlib import suppress

from slicekit.controller.engine import metrics
from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Object, object_key
from slicekit.controller.kube.client import Client
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.kube.lease import duration_of, holder_of, read_lease, released, write_lease
from slicekit.controller.runtime.candidacy import Candidacy, Scope, Term, Timing, candidacies
from slicekit.controller.runtime.manager import Manager

log = logging.getLogger("slicekit")

_RELEASE_TRIES = 2  # A renewal that was cancelled on its way can still land between read and write.
_LATE_RENEWAL = 0.15  # After these seconds, reads stand in for a renewal.
_RETRY_EVERY = 0.5


class Election:
    def __init__(self, client: Client, manager: Manager, namespace: str, timing: Timing) -> None:
        self._client = client
        self._manager = manager
        self._namespace = namespace
        self._timing = timing
        self._candidacies = candidacies(manager.controllers, manager.settings.namespaces)
        # Containers on one host network share a host name, and each has a process 1.
        self._name = f"{manager.writer.name}_{secrets.token_hex(3)}"
        self._may_hold: set[str] = set()
        self._terms: defaultdict[str, Term] = defaultdict(lambda: Term(timing))  # By Lease.
        self._is_leading = False
        self._has_renewed = False  # In the last round, whose replies then save a look.
        self._has_looked = False
        self._caught_up_at = -math.inf
        self._must_catch_up = False
        self._failures: set[int] = set()  # The statuses that have been logged in this outage.
        self._last_news = ""

    async def run(self) -> None:
        """Runs until cancelled. Raises SlicekitError if it is denied the Lease from the start."""
        with suppress(ApiError):  # The first round reports it.
            await self._look_before_listing()
        # A standby with warm caches should win over a process that has only just started.
        await self._manager.warm_up(self._timing.duration)
        while True:
            try:
                pause = await self._round()
                self._succeeded()
            except ApiError as error:
                self._failed(error)
                # A standby may have given notice, so a first failure is followed up at once.
                pause = max(0 if self._has_renewed else _RETRY_EVERY, error.retry_after)
                self._has_renewed = False
            if self._is_leading and time.monotonic() >= min(t.ends_at for t in self._own_terms()):
                await self._step_down("the Lease could not be renewed in time")
            await asyncio.sleep(pause)

    async def release(self) -> None:
        """Lets a standby take over at once. Call it only when no write is allowed or in flight."""
        self._is_leading = False  # Or reading the Lease would allow writes again.
        await _all(map(self._release, self._may_hold))
        self._may_hold.clear()

    async def _look_before_listing(self) -> None:
        """If nobody leads from now until we do, the first lists need not be made again."""
        await _all(map(self._look, self._candidacies))
        if not any(each.holder for each in self._candidacies):
            self._catch_up()

    async def _round(self) -> float:
        """Takes or renews all the Leases, or none. Returns the seconds until the next round."""
        started = time.monotonic()
        # Whether a spare Lease is still the right one depends on the main one.
        unsure = (c for c in self._candidacies if not self._has_renewed or c.name != c.identity)
        await _all(map(self._look, unsure))
        now = time.monotonic()
        for candidacy in self._candidacies:
            if not candidacy.is_open_to(self._name, now):
                self._has_looked = True
                await self._stand_by(candidacy)
                await _all(map(self._give_notice, self._candidacies))
                return min(self._timing.look_every, self._prepare_take_over())
        self._must_catch_up |= not all(
            each.is_held_by(self._name) or each.is_vacant_since(self._caught_up_at)
            for each in self._candidacies
        )
        first, *others = self._candidacies
        if others and not first.is_held_by(self._name):
            # The first Lease decides between rivals, who might otherwise get one each.
            await self._bid(first)
            return 0
        await _all(map(self._bid, self._candidacies))
        if self._must_catch_up:
            self._catch_up()
        self._is_leading = self._has_renewed = self._has_looked = True
        self._update_deadline()
        keys = ", ".join(object_key(self._namespace, each.name) for each in self._candidacies)
        self._tell(logging.INFO, "Leading", f"leading as {self._name}, with the Lease {keys}")
        # From the start of the round, so that a slow renewal is followed at once.
        return started + self._timing.renew_every - time.monotonic()

    def _prepare_take_over(self) -> float:
        """Catches up once the holder must have stopped. Returns the wait for the next step."""
        now, vacant_at = time.monotonic(), max(each.vacant_at for each in self._candidacies)
        if now < vacant_at:
            return vacant_at - now
        if self._caught_up_at < vacant_at:
            self._catch_up()
        return max(each.expires_at for each in self._candidacies if each.holder) - now

    def _own_terms(self) -> list[Term]:
        return [self._terms[each.name] for each in self._candidacies]

    def _update_deadline(self) -> None:
        if self._is_leading:
            self._manager.lead(min(each.writes_until for each in self._own_terms()))

    def _catch_up(self) -> None:
        self._caught_up_at, self._must_catch_up = time.monotonic(), False
        self._manager.catch_up()

    async def _bid(self, candidacy: Candidacy) -> None:
        self._may_hold.add(candidacy.name)
        term = self._terms[candidacy.name]
        notice = term.offer_notice()
        self._update_deadline()
        bid = candidacy.bid(self._namespace, self._name, self._timing.duration, notice)
        # Counted from before the request, since the server may take it at any moment after.
        sent_at = time.monotonic()
        writing = asyncio.create_task(write_lease(self._client, bid, self._timing.timeout))
        reading = asyncio.create_task(self._confirm_until_outdated(candidacy))
        try:
            await asyncio.wait([writing, reading], return_when=asyncio.FIRST_COMPLETED)
        finally:
            writing.cancel()
            reading.cancel()
            await asyncio.gather(writing, reading, return_exceptions=True)
        term.record_latency(time.monotonic() - sent_at)
        if writing.cancelled():
            reading.result()
            raise ApiError("update the Lease", 409, {"message": "it has changed meanwhile"})
        candidacy.observe(candidacy.name, writing.result(), time.monotonic())
        term.record_renewal(sent_at, notice)

    async def _confirm_until_outdated(self, candidacy: Candidacy) -> None:
        """Reads the Lease while a bid is held up. Returns once that bid can only fail."""
        await asyncio.sleep(_LATE_RENEWAL)
        while True:
            with suppress(ApiError):
                lease = await self._read(candidacy.name)
                if lease != candidacy.lease and not self._is_confirmed_by(lease):
                    return
            await asyncio.sleep(_RETRY_EVERY)

    def _is_confirmed_by(self, lease: Object | None) -> bool:
        if not lease or holder_of(lease) != self._name:
            return False
        return duration_of(lease) == self._timing.duration

    async def _give_notice(self, candidacy: Candidacy) -> None:
        if lease := candidacy.shortening(time.monotonic()):
            stored = await write_lease(self._client, lease, self._timing.timeout)
            candidacy.observe(candidacy.name, stored, time.monotonic())

    async def _release(self, name: str) -> None:
        key = object_key(self._namespace, name)
        for _ in range(_RELEASE_TRIES):
            with suppress(ApiError):
                lease = await self._read(name)
                if lease and holder_of(lease) == self._name:
                    await write_lease(self._client, released(lease), self._timing.timeout)
                    _log(logging.INFO, "LeaseReleased", f"released the Lease {key}")
                return
        _log(logging.WARNING, "LeaseFailed", f"cannot release the Lease {key}; it will expire")

    async def _look(self, candidacy: Candidacy) -> None:
        lease = await self._read(candidacy.identity)
        name = candidacy.name_beside(lease)
        if name != candidacy.identity:
            try:
                lease = await self._read(name)
            except ApiError as error:
                if error.status != 403:
                    raise
                name = candidacy.identity  # RBAC that names one Lease was made for one install.
        candidacy.observe(name, lease, time.monotonic())

    async def _stand_by(self, candidacy: Candidacy) -> None:
        news = f"{candidacy.holder} holds the Lease {self._namespace}/{candidacy.name}"
        if self._is_leading:
            await self._step_down(news)
        await self.release()
        if candidacy.lease and Scope.of(candidacy.lease) != candidacy.scope:
            news += ", for namespaces or controllers that differ from ours but overlap them"
            self._tell(logging.WARNING, "StandingBy", f"standing by: {news}")
        else:
            self._tell(logging.INFO, "StandingBy", f"standing by: {news}")

    async def _step_down(self, why: str) -> None:
        self._is_leading = self._has_renewed = False
        self._tell(logging.WARNING, "LeaseLost", f"no longer leading: {why}")
        await self._manager.follow()

    async def _read(self, name: str) -> Object | None:
        """Every read that shows the Lease as ours lets us write for longer."""
        key, sent_at = object_key(self._namespace, name), time.monotonic()
        lease = await read_lease(self._client, key, self._timing.timeout)
        if self._is_confirmed_by(lease):
            self._terms[name].record_confirmation(sent_at)
            self._update_deadline()
        return lease

    def _failed(self, error: ApiError) -> None:
        if error.status in (403, 404) and not self._has_looked:
            raise SlicekitError(
                f"{error}; or choose another --lease-namespace, or --no-leader-elect"
            ) from error
        if error.status != 409:
            metrics.LEASE_ERRORS.inc()
            if error.status not in self._failures:
                self._failures.add(error.status)
                _log(logging.WARNING, "LeaseFailed", f"{error}; retrying")

    def _succeeded(self) -> None:
        if self._failures:
            self._failures.clear()
            _log(logging.INFO, "LeaseRecovered", "requests for the Lease succeed again")

    def _tell(self, level: int, reason: str, news: str) -> None:
        if news != self._last_news:
            self._last_news = news
            _log(level, reason, news)


def _log(level: int, reason: str, message: str) -> None:
    log.log(level, "%s", message, extra={"reason": reason})


async def _all(requests: Iterable[Awaitable[None]]) -> None:
    """Makes them at once, so that several Leases take no longer than one. None is left running."""
    for outcome in await asyncio.gather(*requests, return_exceptions=True):
        if outcome is not None:
            raise outcome
