"""One controller's life: wait for its kinds, work, and wait again if one goes away."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import aclosing

from slicekit.controller.api.controller import Controller, watched_kinds
from slicekit.controller.engine import metrics
from slicekit.controller.engine.engine import Engine
from slicekit.controller.engine.settings import Settings
from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Kind
from slicekit.controller.kube.client import Client
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.kube.waiting import wait_until_served
from slicekit.controller.runtime.driver import Driver

log = logging.getLogger("slicekit")

_REMIND_EVERY = 60
_LOOK_EVERY = 0.5
_LOOK_EVERY_AT_FIRST = 0.02


class Lifecycle:
    """It is *waiting* for kinds and has no engine, *starting* until its caches have been filled
    or have failed, and then *running*."""

    def __init__(
        self,
        controller: Controller,
        settings: Settings,
        client: Client,
        new_engine: Callable[[Callable[[], None]], Engine],
    ) -> None:
        """`new_engine` takes the engine's `on_work`."""
        self.controller = controller
        self.engine: Engine | None = None
        self.driver = Driver()
        self.awaited: list[Kind] = []
        self.has_started = False
        self._settings = settings
        self._client = client
        self._new_engine = new_engine
        self._kinds = [kind for kind in watched_kinds(controller) if not kind.optional]
        self._fields = {"controller": controller.name}
        self._discovery_failure = ""
        self._waiting_since = self._remind_at = 0.0
        self._export_metrics()

    def unready(self) -> list[str]:
        """Why it is not ready."""
        reasons = []
        if self._discovery_failure:
            reasons.append(self._discovery_failure)
        elif self.awaited:
            names = ", ".join(f"{kind.resource} ({kind.api_version})" for kind in self.awaited)
            reasons.append(f"waiting for the CRD {names}")
        elif not self.engine or not self.has_started:
            reasons.append("listing objects")
        if self.engine:
            lags = self.engine.context.caches.lags()
            reasons += dict.fromkeys(lag.message for _, lag in lags if lag.hold.is_fault)
        return [f"{self.controller.name}: {reason}" for reason in reasons]

    async def run(self) -> None:
        """Runs until cancelled. Raises SlicekitError for what waiting cannot mend."""
        while True:
            self._waiting_since = self._remind_at = time.monotonic()
            await wait_until_served(self._client, self._kinds, self._still_waiting)
            self._set_awaited([], "")
            self.driver = Driver()
            self.engine = engine = self._new_engine(self.driver.wake)
            try:
                async with asyncio.TaskGroup() as tasks:
                    driving = tasks.create_task(self.driver.run(engine))
                    await self._supervise(engine)
                    driving.cancel()
            finally:
                self.engine, self.has_started = None, False
                engine.close()
            await asyncio.sleep(_LOOK_EVERY)  # Discovery can lag behind the 404.

    async def _supervise(self, engine: Engine) -> None:
        """Returns when one of the controller's kinds is no longer served."""
        caches = engine.context.caches
        while True:
            await asyncio.sleep(_LOOK_EVERY if self.has_started else _LOOK_EVERY_AT_FIRST)
            lags = list(caches.lags())
            if missing := [lag for _, lag in lags if lag.is_kind_missing]:
                log.warning(
                    "%s: stopping, as %s",
                    self.controller.name,
                    missing[0].message,
                    extra=self._fields,
                )
                return
            is_filled = all(lag.is_usable or lag.hold.is_fault for _, lag in lags)
            if not self.has_started and is_filled and not engine.has_work:
                for kind in {kind for kind, lag in lags if not lag.is_usable}:
                    await self._check_not_denied(kind)
                self.has_started = True
                log.info(
                    "%s: started as %s",
                    self.controller.name,
                    self.controller.identity,
                    extra=self._fields,
                )

    async def _check_not_denied(self, kind: Kind) -> None:
        """A right that is missing from the start, and in every namespace, is a faulty install."""
        denials = []
        namespaces = (kind.namespaced and self._settings.namespaces) or [""]
        for namespace in namespaces:
            try:
                async with aclosing(self._client.pages(kind, namespace, size=1)) as pages:
                    await anext(pages)
            except ApiError as error:
                denials += [error] if error.lacks_right else []
        if len(denials) == len(namespaces):
            raise denials[0]

    async def _still_waiting(self, kinds: list[Kind], failure: str) -> None:
        now, is_news = time.monotonic(), (kinds, failure) != (self.awaited, self._discovery_failure)
        self._set_awaited(kinds, failure)
        (reason,) = self.unready()
        if is_news or now >= self._remind_at:
            self._remind_at = now + _REMIND_EVERY
            advice = "" if failure else "; `slicekit manifests --crds` prints slicekit's"
            log.warning("%s%s", reason, advice, extra=self._fields)
        timeout = self._settings.crd_timeout
        if timeout is not None and now - self._waiting_since >= timeout:
            advice = "" if failure else "; install it"
            raise SlicekitError(f"{reason}, for {timeout:g} s in vain{advice}")

    def _set_awaited(self, kinds: list[Kind], failure: str) -> None:
        self.awaited, self._discovery_failure = kinds, failure
        for kind in self._kinds:
            metrics.AWAITED.labels(self.controller.name, kind.resource).set(kind in kinds)

    def _export_metrics(self) -> None:
        """Gauges are worked out when they are scraped, so changes pay nothing for them."""
        name = self.controller.name
        metrics.ControllerMetrics(name)
        for kind in watched_kinds(self.controller):
            metrics.WATCH_RESTARTS.labels(name, kind.resource)

        def reading(measure: Callable[[Engine], float]) -> Callable[[], float]:
            return lambda: measure(self.engine) if self.engine else 0

        for gauge, measure in (
            (metrics.ITEMS, lambda e: sum(c.count_items() for c in e.context.caches.children)),
            (metrics.SLICES, lambda e: sum(map(len, e.context.caches.children))),
            (metrics.QUEUE_DEPTH, lambda e: e.count_waiting()),
            (metrics.TROUBLED, lambda e: sum(r.is_troubled for r in e.reporters.values())),
            (metrics.ORPHANS, lambda e: sum(len(owner.orphans) for owner in e.owners.values())),
            (metrics.OLDEST_CHANGE, _oldest_change),
            (metrics.CACHE_STALE, _staleness),
        ):
            gauge.labels(name).set_function(reading(measure))


def _oldest_change(engine: Engine) -> float:
    times = (owner.unstored_since for owner in engine.owners.values())
    return max(time.monotonic() - min(times, default=math.inf), 0)


def _staleness(engine: Engine) -> float:
    times = (lag.failing_since for _, lag in engine.context.caches.lags(with_optional=True))
    return max(time.monotonic() - min(filter(None, times), default=math.inf), 0)
