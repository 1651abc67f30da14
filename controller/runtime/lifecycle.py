"""One controller's life: wait for its kinds, run its engine, and say whether it is ready."""

import asyncio
import logging
import math
import time
from collections.abc import Callable

from slicekit.controller.api.controller import Controller, owner_kind, watched_kinds
from slicekit.controller.cache.views import Lag
from slicekit.controller.engine import metrics
from slicekit.controller.engine.engine import Engine
from slicekit.controller.engine.settings import Settings
from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Kind
from slicekit.controller.kube.client import Client
from slicekit.controller.kube.collection import Collection
from slicekit.controller.kube.discovery import wait_until_served
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.runtime.driver import Driver

log = logging.getLogger("slicekit")

_REMIND_EVERY = 60
_LOOK_EVERY = 0.5
_LOOK_EVERY_AT_FIRST = 0.02


class Lifecycle:
    """It is *waiting* for kinds, *starting* until its caches have been filled or have failed, and
    then *running*. While it waits, it has an engine only if there are custom owners to tell.

    The cache of a kind that is missing, now or later, is unusable. So the engine writes no child
    that depends on it, and can still tell the owners why.
    """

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
        self._denied: set[str] = set()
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
            lags = [lag for _, lag in self.engine.context.caches.lags()]
            # A namespace takes its RoleBindings with it when it is deleted. To be unready for that
            # would stop every later rollout, while the other namespaces are served well.
            named, denied = set(self._settings.namespaces), {lag.denied_namespace for lag in lags}
            tolerated = named if named - denied else set()
            reasons += dict.fromkeys(
                lag.message
                for lag in lags
                if lag.hold.is_fault
                and not lag.is_kind_missing
                and lag.denied_namespace not in tolerated
            )
        return [f"{self.controller.name}: {reason}" for reason in reasons]

    async def run(self) -> None:
        """Runs until cancelled. Raises SlicekitError for what waiting cannot mend."""
        has_status = isinstance(self.controller.owner, type) and not self._settings.is_planning

        def on_waiting(kinds: list[Kind], failure: str) -> None:
            self._still_waiting(kinds, failure)
            if has_status and owner_kind(self.controller) not in kinds:
                self._start_engine(tasks)  # The owners may be Ready from an earlier process.

        try:
            async with asyncio.TaskGroup() as tasks:
                await wait_until_served(self._client, self._kinds, on_waiting)
                self._set_awaited([], "")
                await self._supervise(self._start_engine(tasks))
        finally:
            engine, self.engine, self.has_started = self.engine, None, False
            if engine:
                engine.close()

    def _start_engine(self, tasks: asyncio.TaskGroup) -> Engine:
        if not self.engine:
            self.engine = self._new_engine(self.driver.wake)
            tasks.create_task(self.driver.run(self.engine))
        return self.engine

    async def _supervise(self, engine: Engine) -> None:
        caches = engine.context.caches
        while True:
            await asyncio.sleep(_LOOK_EVERY if self.has_started else _LOOK_EVERY_AT_FIRST)
            lags = list(caches.lags())
            if missing := list(dict.fromkeys(kind for kind, lag in lags if lag.is_kind_missing)):
                self._still_waiting(missing, "")
            elif self.awaited:
                self._set_awaited([], "")
            self._report_denied([lag for _, lag in lags])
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
                await Collection(self._client, kind, namespace).check_readable()
            except ApiError as error:
                denials += [error] if error.lacks_right else []
        if len(denials) == len(namespaces):
            raise denials[0]

    def _still_waiting(self, kinds: list[Kind], failure: str) -> None:
        now, is_news = time.monotonic(), (kinds, failure) != (self.awaited, self._discovery_failure)
        if not self.awaited:
            self._waiting_since = now
        self._set_awaited(kinds, failure)
        reason = self.unready()[0]
        if is_news or now >= self._remind_at:
            self._remind_at = now + _REMIND_EVERY
            advice = "" if failure else "; `slicekit manifests --crds` prints slicekit's"
            log.warning("%s%s", reason, advice, extra=self._fields)
        timeout = self._settings.crd_timeout
        if timeout is not None and now - self._waiting_since >= timeout:
            advice = "" if failure else "; install it"
            raise SlicekitError(f"{reason}, for {timeout:g} s in vain{advice}")

    def _report_denied(self, lags: list[Lag]) -> None:
        named, name = self._settings.namespaces, self.controller.name
        denied = {lag.denied_namespace for lag in lags}.intersection(named)
        for namespace in denied - self._denied:
            log.warning(
                "%s: namespace %s may not be read; grant the rights there, "
                "or if it has been deleted, take it out of --namespace",
                name,
                namespace,
                extra=self._fields | {"reason": "NamespaceDenied"},
            )
        for namespace in denied ^ self._denied:
            metrics.NAMESPACE_DENIED.labels(name, namespace).set(namespace in denied)
        self._denied = denied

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
        for namespace in self._settings.namespaces:
            metrics.NAMESPACE_DENIED.labels(name, namespace).set(0)

        def reading(measure: Callable[[Engine], float]) -> Callable[[], float]:
            return lambda: measure(self.engine) if self.engine else 0

        for gauge, measure in (
            (metrics.ITEMS, lambda e: sum(c.count_items() for c in e.context.caches.children)),
            (metrics.SLICES, lambda e: sum(map(len, e.context.caches.children))),
            (metrics.QUEUE_DEPTH, lambda e: e.count_waiting()),
            (metrics.TROUBLED, lambda e: sum(r.is_troubled for r in e.reporters.values())),
            (metrics.KEPT, lambda e: sum(w.items for o in e.owners.values() for w in o.waits())),
            (metrics.ORPHANS, lambda e: sum(len(owner.orphans) for owner in e.owners.values())),
            (metrics.OLDEST_CHANGE, _oldest_change),
            (metrics.CACHE_STALE, _staleness),
        ):
            gauge.labels(name).set_function(reading(measure))


def _oldest_change(engine: Engine) -> float:
    times = (each.unstored_since for each in engine.owners.values() if not each.is_being_deleted)
    return max(time.monotonic() - min(times, default=math.inf), 0)


def _staleness(engine: Engine) -> float:
    """Leaves out kinds read `by_name()` with no fixed names, as a tenant can make those fail."""
    lags = engine.context.caches.lags(with_optional=True)
    times = (lag.failing_since for kind, lag in lags if kind.names != ())
    return max(time.monotonic() - min(filter(None, times), default=math.inf), 0)
