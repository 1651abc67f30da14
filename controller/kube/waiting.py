"""Waiting for kinds to be served, through discovery alone."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from slicekit.controller.kinds import Kind
from slicekit.controller.kube.backoff import Backoff
from slicekit.controller.kube.client import Client
from slicekit.controller.kube.discovery import is_served
from slicekit.controller.kube.errors import ApiError

_POLL_SECONDS = 0.5


async def wait_until_served(
    client: Client,
    kinds: Sequence[Kind],
    on_waiting: Callable[[list[Kind], str], Awaitable[None]],
) -> None:
    """Calls `on_waiting` after each look that does not find all of `kinds`. It may raise.

    It gets the kinds that are not known to be served, and why discovery failed, or else "".
    """
    backoff = Backoff(first=_POLL_SECONDS, longest=2)
    missing = list(kinds)
    while True:
        failure, pause = "", _POLL_SECONDS
        try:
            missing = [kind for kind in kinds if not await is_served(client, kind)]
        except ApiError as error:
            failure, pause = str(error), backoff.next(error.retry_after)
        if not missing:
            return
        await on_waiting(missing, failure)
        await asyncio.sleep(pause)
