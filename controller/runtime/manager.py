"""The controllers of one process. Each starts and stops on its own; they share one writer."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from itertools import combinations

from slicekit.controller.api.controller import Controller
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.engine import metrics
from slicekit.controller.engine.session import Session
from slicekit.controller.engine.settings import Settings
from slicekit.controller.engine.writer import Writer
from slicekit.controller.errors import SlicekitError, first_leaf
from slicekit.controller.kube.client import Client
from slicekit.controller.runtime.runner import Runner

log = logging.getLogger("slicekit")

_STUCK_AFTER = 180


class Manager:
    """Keeps caches warm from the start, and writes between `lead` and `follow`."""

    def __init__(self, client: Client, controllers: Sequence[Controller], settings: Settings):
        _check_distinct(controllers)
        self.controllers = controllers
        self.settings = settings
        self.writer = Writer(client, settings)
        self.runners = [Runner(each, settings, client, self.writer) for each in controllers]
        self._client = client
        for controller in controllers:
            metrics.start_at_zero(controller.name)
        metrics.LEADER.set_function(self.writer.is_allowed)

    @property
    def sessions(self) -> list[Session]:
        return [runner.session for runner in self.runners if runner.session]

    async def run(self) -> None:
        """Runs until cancelled. Raises SlicekitError for what retrying cannot mend."""
        version = (await self._client.get("/version")).get("gitVersion")
        server, context = self._client.credentials.shown_server, self._client.credentials.context
        log.info("connected to %s, Kubernetes %s, context %s", server, version, context)
        try:
            async with asyncio.TaskGroup() as tasks:
                for runner in self.runners:
                    tasks.create_task(runner.run())
        except BaseExceptionGroup as group:
            raise first_leaf(group) from None

    async def warm_up(self, limit: float) -> None:
        """Waits up to `limit` seconds for each controller to fill its caches or miss a kind."""
        deadline = time.monotonic() + limit
        while time.monotonic() < deadline and any(
            runner.unready() and not runner.awaited for runner in self.runners
        ):
            await asyncio.sleep(0.02)

    def catch_up(self) -> None:
        """Call it before `lead` if another process may have led.

        With an old copy of the members, we would take down the items that it has added.
        """
        for session in self.sessions:
            session.catch_up()

    def lead(self, until: float = math.inf) -> None:
        """Allows writes up to a time on the monotonic clock."""
        was_leading = self.writer.is_allowed()
        self.writer.allowed_until = until
        if not was_leading:
            self._wake_all()

    async def follow(self) -> None:
        """Forbids writes, and returns once those in flight have ended."""
        await self.writer.stop()
        self._wake_all()

    def unready(self) -> list[str]:
        return [reason for runner in self.runners if (reason := runner.unready())]

    def stuck(self) -> list[str]:
        """Each request has a timeout, so only a wait for the rate limit can rightly be long."""
        qps = self.settings.qps
        limit = _STUCK_AFTER + (self.settings.burst / qps if qps else 0)
        return [
            f"{each.context.controller.name}: no progress for {each.queue.stalled_for():.0f} s"
            for each in self.sessions
            if each.is_synced and each.queue.stalled_for() > limit
        ]

    def is_idle(self) -> bool:
        return not self.unready() and all(session.is_idle() for session in self.sessions)

    def _wake_all(self) -> None:
        for session in self.sessions:
            session.wake_all()


def _check_distinct(controllers: Sequence[Controller]) -> None:
    def territory(controller: Controller) -> tuple[str, str, str]:
        owner, child = kind_of(controller.owner), controller.children.kind
        return controller.identity, owner.resource, child.resource

    for one, other in combinations(controllers, 2):
        if territory(one) == territory(other):
            raise SlicekitError(
                f"two controllers with the identity {one.identity} would fight over the same "
                f"{one.children.kind.plural}; give one of them another identity"
            )
        if one.name == other.name:
            raise SlicekitError(f"two controllers are called {one.name}; give one another `name`")
