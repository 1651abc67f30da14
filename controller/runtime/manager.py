"""The controllers of one process. Each starts and stops on its own. They share the rest."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations

import attrs

from slicekit.controller.api.controller import Controller, check_per_node
from slicekit.controller.cache.views import ChangeListener, Sink, Subscription, View
from slicekit.controller.cache.watches import Watches
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.engine import metrics
from slicekit.controller.engine.caches import viewed_kinds
from slicekit.controller.engine.engine import Engine
from slicekit.controller.engine.settings import Settings
from slicekit.controller.errors import SlicekitError, first_leaf
from slicekit.controller.kinds import Kind
from slicekit.controller.kube.api_client import api_client
from slicekit.controller.kube.client import Client
from slicekit.controller.runtime.lifecycle import Lifecycle
from slicekit.controller.sources.resources import SharedResources
from slicekit.controller.sources.tasks import TaskRunner
from slicekit.controller.writing.requests import Written
from slicekit.controller.writing.writer import Writer

log = logging.getLogger("slicekit")

_STUCK_AFTER = 180


class Manager:
    """Keeps caches warm from the start, and writes between `lead` and `follow`."""

    def __init__(
        self,
        client: Client,
        controllers: Sequence[Controller],
        settings: Settings,
        *,
        remotes: Mapping[str, Client] | None = None,
        on_written: Callable[[Written], None] | None = None,
    ) -> None:
        _check_distinct(controllers)
        if settings.node:
            check_per_node(controllers)
        self.controllers = controllers
        self.settings = settings
        self.writer = Writer(client, settings.qps, settings.burst)
        self.lifecycles = [
            Lifecycle(each, settings, client, partial(self._new_engine, each))
            for each in controllers
        ]
        self._client = client
        kinds = [kind for each in controllers for kind in viewed_kinds(each, settings)]
        self._watches = Watches(client, settings.namespaces, remotes or {}, kinds)
        self._runner = TaskRunner()
        self._resources = SharedResources()
        self._open_client = partial(api_client, client, self._check_may_write)
        self._on_written = on_written
        self._is_leading = settings.is_planning
        metrics.LEADER.set_function(self.writer.is_allowed)

    @property
    def engines(self) -> list[Engine]:
        return [each.engine for each in self.lifecycles if each.engine]

    async def run(self) -> None:
        """Runs until cancelled. Raises SlicekitError for what retrying cannot mend."""
        version = (await self._client.get("/version")).get("gitVersion")
        server, context = self._client.credentials.shown_server, self._client.credentials.context
        log.info("connected to %s, Kubernetes %s, context %s", server, version, context)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._watches.run())
                tasks.create_task(self.writer.run())
                for lifecycle in self.lifecycles:
                    tasks.create_task(lifecycle.run())
        except BaseExceptionGroup as group:
            raise first_leaf(group) from None
        finally:
            await self._runner.close()
            await self._resources.close()

    async def warm_up(self, limit: float) -> None:
        """Waits up to `limit` seconds for each controller to fill its caches or miss a kind."""
        deadline = time.monotonic() + limit
        while time.monotonic() < deadline and not self.has_started():
            await asyncio.sleep(0.02)

    def has_started(self) -> bool:
        return all(each.has_started or each.awaited for each in self.lifecycles)

    def catch_up(self) -> None:
        """Call it before `lead` if another process may have led.

        With an old copy of the members, we would take down the items that it has added.
        """
        self._watches.catch_up()

    async def check_fields(self) -> None:
        """Warns now of any misspelt path in `only`, which `run` does a little later."""
        await self._watches.check_fields()

    def lead(self, until: float = math.inf) -> None:
        """Allows writes, and new calls of the sources, up to a time on the monotonic clock."""
        self.writer.allow(until)
        self._runner.allow(until)
        self._set_leading(True)

    async def follow(self) -> None:
        """Forbids writes, and returns once those in flight have ended."""
        self.writer.allow(0)
        self._runner.allow(0)
        self._set_leading(False)
        await self.writer.drain()

    def unready(self) -> list[str]:
        return [reason for each in self.lifecycles for reason in each.unready()]

    def stuck(self) -> list[str]:
        """The work queue waits for no request or timer, so it never rightly stands still."""
        return [
            f"{each.controller.name}: no progress for {each.driver.stalled_for():.0f} s"
            for each in self.lifecycles
            if each.engine and each.driver.stalled_for() > _STUCK_AFTER
        ]

    def is_idle(self) -> bool:
        """Whether it has done all that it can with what it has seen."""
        has_started = all(each.has_started and not each.awaited for each in self.lifecycles)
        now = time.monotonic()
        return has_started and self.writer.is_idle and all(e.is_idle(now) for e in self.engines)

    def _check_may_write(self) -> None:
        if self.settings.is_planning:
            raise SlicekitError("`plan` makes no write; leave it out if `owner.is_planning`")
        if not self.writer.is_allowed():
            raise SlicekitError("this process makes no write, as it does not hold the Lease")

    def _set_leading(self, is_leading: bool) -> None:
        self._is_leading = is_leading
        for engine in self.engines:
            engine.set_leading(is_leading)

    def _new_engine(self, controller: Controller, on_work: Callable[[], None]) -> Engine:
        kind = kind_of(controller.owner)
        peers = [
            each
            for each in self.lifecycles
            if isinstance(each.controller.owner, type) and kind_of(each.controller.owner) == kind
        ]
        engine = Engine(
            controller,
            self.settings,
            controllers=self.controllers,
            caches=_CountedWatches(self._watches, controller.name),
            outbox=self.writer,
            runner=self._runner,
            shared=self._resources.get,
            open_client=self._open_client,
            peers=lambda: [each.engine for each in peers],
            on_work=on_work,
            on_written=self._on_written,
        )
        engine.set_leading(self._is_leading)
        return engine


@attrs.frozen
class _CountedWatches:
    """Implements `Caches`, and counts the restarts of the watches that one controller uses."""

    watches: Watches
    controller: str

    def view(
        self,
        kind: Kind,
        on_change: ChangeListener,
        on_lag: Callable[[], None],
        *,
        cluster: str = "",
    ) -> View:
        return self.watches.view(
            kind, on_change, on_lag, cluster=cluster, on_restart=self._count(kind)
        )

    def watch_children(
        self, kind: Kind, selector: str, sink: Sink, on_lag: Callable[[], None]
    ) -> Subscription:
        return self.watches.watch_children(
            kind, selector, sink, on_lag, on_restart=self._count(kind)
        )

    def _count(self, kind: Kind) -> Callable[[], None]:
        return metrics.WATCH_RESTARTS.labels(self.controller, kind.resource).inc


def _check_distinct(controllers: Sequence[Controller]) -> None:
    def territory(controller: Controller) -> set[tuple[str, str, str, str | None]]:
        owner = kind_of(controller.owner).resource
        return {(controller.identity, owner, s.kind.resource, s.name) for s in controller.shapes}

    for one, other in combinations(controllers, 2):
        for identity, _, children, _ in territory(one) & territory(other):
            raise SlicekitError(
                f"two controllers with the identity {identity} would fight over the same "
                f"{children.partition('.')[0]}; give one of them another identity"
            )
        owners = {(each.identity, kind_of(each.owner).resource) for each in (one, other)}
        if len(owners) == 1 and (one.finalize or other.finalize):
            raise SlicekitError(
                f"two controllers with the identity {one.identity} would fight over the same "
                "finalizer; give one of them another identity"
            )
        if one.name == other.name:
            raise SlicekitError(f"two controllers are called {one.name}; give one another `name`")
