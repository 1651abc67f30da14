"""Resources that all owners share, such as a connection pool."""

import asyncio
import contextvars
import logging
from typing import Any, cast

from slicekit.controller.api.owner import Opener, Resource
from slicekit.controller.sources.failures import NoAnswer

log = logging.getLogger("slicekit")

MAX_RESOURCES = 100
_OPEN_SECONDS = 60
_CLOSE_SECONDS = 3


class SharedResources:
    """Keeps each resource open in a task of its own, which no owner's cancellation can reach."""

    def __init__(self) -> None:
        self._opened: dict[Opener[Any], asyncio.Future[Any]] = {}
        self._holders: set[asyncio.Task[None]] = set()
        self._closing = asyncio.Event()

    async def get(self, opener: Opener[Resource]) -> Resource:
        """The resource, opened if need be.

        If opening fails or hangs, everyone who waits gets an error, and the next call tries again.
        """
        if opener not in self._opened:
            if len(self._opened) >= MAX_RESOURCES:
                raise ValueError(
                    f"over {MAX_RESOURCES} shared resources are open; "
                    "pass `shared` the same function each time, not a new lambda"
                )
            loop = asyncio.get_running_loop()
            self._opened[opener] = loop.create_future()
            holder = loop.create_task(self._hold(opener), context=contextvars.Context())
            self._holders.add(holder)
            holder.add_done_callback(self._holders.discard)
        return cast(Resource, await asyncio.shield(self._opened[opener]))

    async def close(self) -> None:
        self._closing.set()
        if self._holders:
            await asyncio.wait(self._holders, timeout=_CLOSE_SECONDS)

    async def _hold(self, opener: Opener[Any]) -> None:
        opened = self._opened[opener]
        limit = asyncio.timeout(_OPEN_SECONDS)
        try:
            async with limit, opener() as resource:
                limit.reschedule(None)
                opened.set_result(resource)
                await self._closing.wait()
        except asyncio.CancelledError:
            opened.cancel()
            raise
        except BaseException as error:
            if opened.done():
                log.warning("a shared resource has failed: %s: %s", type(error).__name__, error)
            else:
                late = NoAnswer(f"a shared resource has not opened in {_OPEN_SECONDS:g} s")
                late.__cause__ = error
                opened.set_exception(late if limit.expired() else error)
                opened.exception()  # Or asyncio logs it, if all who waited have given up.
        finally:
            del self._opened[opener]
