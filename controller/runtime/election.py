"""Leader election. A process writes only while it holds the Lease of each of its identities."""

import asyncio
import logging
import secrets
import time
from contextlib import suppress

from slicekit.controller.engine import metrics
from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Object, object_key
from slicekit.controller.kube.client import Client
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.kube.lease import holder_of, read_lease, released, write_lease
from slicekit.controller.runtime.candidacy import Candidacy, Scope, Timing, candidacies
from slicekit.controller.runtime.manager import Manager

log = logging.getLogger("slicekit")

_RELEASE_TRIES = 2  # A renewal that was cancelled on its way can still land between read and write.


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
        self._is_leading = False
        self._has_looked = False
        self._has_missed = False  # Whether another may have led since the caches were filled.
        self._last_news = ""

    async def run(self) -> None:
        """Runs until cancelled. Raises SlicekitError if it is denied the Lease from the start."""
        # A standby with warm caches should win over a process that has only just started.
        await self._manager.warm_up(self._timing.duration)
        while True:
            pause = self._timing.look_every
            try:
                if await self._round():
                    pause = self._timing.renew_every
                self._has_looked = True
            except ApiError as error:
                if error.status in (403, 404) and not self._has_looked:
                    raise SlicekitError(
                        f"{error}; or choose another --lease-namespace, or --no-leader-elect"
                    ) from error
                if error.status != 409:
                    metrics.LEASE_ERRORS.inc()
                    self._tell(logging.WARNING, str(error))
                pause = max(pause, error.retry_after)
            if self._is_leading and not self._manager.writer.is_allowed():
                await self._step_down("the Lease could not be renewed in time")
            await asyncio.sleep(pause)

    async def release(self) -> None:
        """Lets a standby take over at once. Call it only when no write is allowed or in flight."""
        for name in sorted(self._may_hold, reverse=True):
            for _ in range(_RELEASE_TRIES):
                with suppress(ApiError):
                    lease = await self._read(name)
                    if lease and holder_of(lease) == self._name:
                        await write_lease(self._client, released(lease), self._timing.timeout)
                        log.info("released the Lease %s/%s", self._namespace, name)
                    break
            else:
                log.warning("cannot release the Lease %s/%s; it will expire", self._namespace, name)
        self._may_hold.clear()

    async def _round(self) -> bool:
        """Takes or renews all the Leases, or none. True if it then leads."""
        for candidacy in self._candidacies:
            await self._look(candidacy)
        # Counted from before the requests, since the server may take them at any moment after.
        now = time.monotonic()
        for candidacy in self._candidacies:
            if not candidacy.is_open_to(self._name, now):
                await self._stand_by(candidacy)
                return False
        self._has_missed |= self._has_looked and any(
            each.holder != self._name for each in self._candidacies
        )
        for candidacy in self._candidacies:
            self._may_hold.add(candidacy.name)
            bid = candidacy.bid(self._namespace, self._name, self._timing.duration)
            await write_lease(self._client, bid, self._timing.timeout)
        if self._has_missed:
            self._manager.catch_up()
        self._is_leading, self._has_missed = True, False
        self._manager.lead(now + self._timing.term)
        keys = ", ".join(object_key(self._namespace, each.name) for each in self._candidacies)
        self._tell(logging.INFO, f"leading as {self._name}, with the Lease {keys}")
        return True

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
            self._tell(logging.WARNING, f"standing by: {news}")
        else:
            self._tell(logging.INFO, f"standing by: {news}")

    async def _step_down(self, why: str) -> None:
        self._is_leading = False
        self._tell(logging.WARNING, f"no longer leading: {why}")
        await self._manager.follow()

    async def _read(self, name: str) -> Object | None:
        key = object_key(self._namespace, name)
        return await read_lease(self._client, key, self._timing.timeout)

    def _tell(self, level: int, news: str) -> None:
        if news != self._last_news:
            self._last_news = news
            log.log(level, "%s", news)
