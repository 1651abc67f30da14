"""The life of `slicekit run`: connect, serve, lead, and stop in the order that loses nothing."""

import asyncio
import logging
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack

import attrs

from slicekit.controller.api.controller import Controller
from slicekit.controller.engine.settings import Settings
from slicekit.controller.errors import first_leaf
from slicekit.controller.kube.client import Target, connect
from slicekit.controller.runtime.candidacy import Timing
from slicekit.controller.runtime.election import Election
from slicekit.controller.runtime.manager import Manager
from slicekit.controller.runtime.server import serving

log = logging.getLogger("slicekit")


@attrs.frozen(kw_only=True)
class Process:
    target: Target
    listen: tuple[str, int] | None
    timing: Timing | None
    """None to write without an election."""
    lease_namespace: str | None

    async def run(self, controllers: Sequence[Controller], settings: Settings) -> None:
        """Runs until SIGTERM or SIGINT."""
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        async with connect(self.target) as client, AsyncExitStack() as stack:
            manager = Manager(client, controllers, settings)
            if self.listen:
                await stack.enter_async_context(serving(manager, *self.listen))
            election = None
            if self.timing:
                namespace = self.lease_namespace or client.credentials.namespace
                election = Election(client, manager, namespace, self.timing)
            try:
                await _work(manager, election, stopping)
            except BaseExceptionGroup as group:
                raise first_leaf(group) from None
            finally:
                if election:
                    await election.release()


async def _work(manager: Manager, election: Election | None, stopping: asyncio.Event) -> None:
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(manager.run())
        electing = tasks.create_task(election.run()) if election else None
        if not election:
            manager.lead()
        await stopping.wait()
        log.info("stopping")
        if electing:
            electing.cancel()
        await manager.follow()
        running.cancel()
