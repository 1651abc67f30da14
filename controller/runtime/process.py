"""The life of `slicekit run`: connect, serve, lead, and stop in the order that loses nothing."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack

import attrs

from slicekit.controller.api.controller import Controller
from slicekit.controller.engine.settings import Settings
from slicekit.controller.errors import first_leaf
from slicekit.controller.kube.client import Target, connect
from slicekit.controller.runtime.candidacy import Timing
from slicekit.controller.runtime.election import Election
from slicekit.controller.runtime.manager import Manager
from slicekit.controller.runtime.remotes import connect_remotes
from slicekit.controller.runtime.tuning import collect_garbage

log = logging.getLogger("slicekit")

_DRAIN_SECONDS = 5
_EXIT_SECONDS = 15


@attrs.frozen(kw_only=True)
class Process:
    target: Target
    remotes: Mapping[str, str]
    """The kubeconfig of each remote cluster."""
    listen: tuple[str, int] | None
    timing: Timing | None
    """None to write without an election."""
    lease_namespace: str | None

    async def run(self, controllers: Sequence[Controller], settings: Settings) -> None:
        """Runs until SIGTERM or SIGINT."""
        running = asyncio.create_task(self._run(controllers, settings))
        _cancel_on_signal(running)
        await asyncio.wait([running])
        if not running.cancelled():
            running.result()

    async def _run(self, controllers: Sequence[Controller], settings: Settings) -> None:
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(connect(self.target, retry_reads=False))
            remotes = await stack.enter_async_context(connect_remotes(self.remotes))
            manager = Manager(client, controllers, settings, remotes=remotes)
            if self.listen:
                from slicekit.controller.runtime.server import serving  # It is slow to load.

                await stack.enter_async_context(serving(manager, *self.listen))
            election = None
            if self.timing:
                namespace = self.lease_namespace or client.credentials.namespace
                election = Election(client, manager, namespace, self.timing)
            await _work(manager, election)


async def _work(manager: Manager, election: Election | None) -> None:
    """The manager outlives the cancellation for a moment, to finish the writes in flight."""
    managing = asyncio.create_task(manager.run())
    others = [asyncio.create_task(collect_garbage())]
    if election:
        others.append(asyncio.create_task(election.run()))
    else:
        manager.lead()
    try:
        ended, _ = await asyncio.wait([managing, *others], return_when=asyncio.FIRST_COMPLETED)
        for task in ended:
            task.result()
    except BaseExceptionGroup as group:
        raise first_leaf(group) from None
    finally:
        log.info("stopping")
        await _cancel(others)
        try:
            await asyncio.wait_for(manager.follow(), _DRAIN_SECONDS)
        except TimeoutError:
            log.warning("a write is still in flight, so the Lease is left to expire")
        else:
            if any(each.finalize for each in manager.controllers):
                # A source that is winding down could make what the next leader has cleaned up.
                await _cancel([managing])
            if election:
                await election.release()
        await _cancel([managing])


async def _cancel(tasks: Sequence[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _cancel_on_signal(task: asyncio.Task[None]) -> None:
    """Python's own handler runs even while a controller's function blocks the event loop."""
    loop = asyncio.get_running_loop()
    watchdog = threading.Timer(_EXIT_SECONDS, _exit_at_once)
    watchdog.daemon = True

    def stop(*_: object) -> None:
        if not watchdog.is_alive():
            watchdog.start()
            loop.call_soon_threadsafe(task.cancel)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)


def _exit_at_once() -> None:
    log.error("a function of a controller has not returned in %d s; exiting anyway", _EXIT_SECONDS)
    os._exit(1)
