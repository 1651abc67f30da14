"""One controller's life: wait for its kinds, work, and wait again if one goes away."""

import asyncio
import logging
import time
from collections.abc import Callable

from slicekit.controller.api.controller import Controller, watched_kinds
from slicekit.controller.engine import metrics
from slicekit.controller.engine.session import Session
from slicekit.controller.engine.settings import Settings
from slicekit.controller.engine.waiting import wait_until_served
from slicekit.controller.engine.writer import Writer
from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Kind
from slicekit.controller.kube.client import Client
from slicekit.controller.kube.errors import KindNotServed

log = logging.getLogger("slicekit")

_REMIND_EVERY = 60


class Runner:
    def __init__(
        self, controller: Controller, settings: Settings, client: Client, writer: Writer
    ) -> None:
        self.controller = controller
        self.session: Session | None = None
        self.awaited: list[Kind] = []
        self._settings = settings
        self._client = client
        self._writer = writer
        self._kinds = [kind for kind in watched_kinds(controller) if not kind.optional]
        self._waiting_since = self._remind_at = 0.0
        self._export_gauges()

    def unready(self) -> str | None:
        """Why it is not ready, or None if it is."""
        if self.awaited:
            names = ", ".join(f"{kind.resource} ({kind.api_version})" for kind in self.awaited)
            return f"{self.controller.name}: waiting for the CRD {names}"
        if not self.session or not self.session.is_synced:
            return f"{self.controller.name}: listing objects"
        return None

    async def run(self) -> None:
        while True:
            self._waiting_since = self._remind_at = time.monotonic()
            await wait_until_served(self._client, self._kinds, self._still_missing)
            self._set_awaited([])
            self.session = Session(self.controller, self._settings, self._client, self._writer)
            try:
                await self.session.run()
            except* KindNotServed as gone:
                log.warning("%s: stopping, as %s", self.controller.name, gone.exceptions[0])
            self.session = None
            await asyncio.sleep(0.5)  # Discovery can lag behind the 404.

    async def _still_missing(self, kinds: list[Kind]) -> None:
        now, is_news = time.monotonic(), kinds != self.awaited
        self._set_awaited(kinds)
        if is_news or now >= self._remind_at:
            self._remind_at = now + _REMIND_EVERY
            log.warning("%s; `slicekit manifests --crds` prints slicekit's", self.unready())
        timeout = self._settings.crd_timeout
        if timeout is not None and now - self._waiting_since >= timeout:
            raise SlicekitError(f"{self.unready()} for {timeout:g} s in vain; install it")

    def _set_awaited(self, kinds: list[Kind]) -> None:
        self.awaited = kinds
        for kind in self._kinds:
            metrics.AWAITED.labels(self.controller.name, kind.resource).set(kind in kinds)

    def _export_gauges(self) -> None:
        """They are worked out when scraped, so changes pay nothing for them."""

        def reading(measure: Callable[[Session], int]) -> Callable[[], float]:
            return lambda: measure(self.session) if self.session else 0

        for gauge, measure in (
            (metrics.ITEMS, lambda s: s.context.children.count_items()),
            (metrics.SLICES, lambda s: len(s.context.children)),
            (metrics.QUEUE_DEPTH, lambda s: len(s.queue)),
            (metrics.TROUBLED, lambda s: sum(p.is_troubled for p in s.publications.values())),
            (metrics.ORPHANS, lambda s: sum(map(len, s.orphans.values()))),
        ):
            gauge.labels(self.controller.name).set_function(reading(measure))
