"""Finding out that one server's watches are dead, which a watch of minutes does not show.

| What has happened                            | How it is noticed                         |
| -------------------------------------------- | ----------------------------------------- |
| The other end of a connection is gone        | TCP keepalive, in `sessions.py`           |
| The server hangs, or has lost its storage    | The check fails twice                     |
| The server has been replaced or restored     | The check reads a version that went back  |
| A proxy holds connections open, and is mute  | A watch does not end on time              |

The check is one consistent read of one key, with the rights that some watch has already. Bookmarks
are no heartbeat, so one watch of each kind is short. If any watch is late, all are replaced.

The check runs every 10 s. The short watch lasts 24 to 28 s, and the others 3 to 5 minutes.
"""

import asyncio
import time

from slicekit.controller.kinds import Kind
from slicekit.controller.kube.discovery import may_be_custom
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.kube.informer import Informer, ServerState
from slicekit.controller.kube.progress import Failure, Step

CHECK_SECONDS = 10
_CONFIRM_SECONDS = 1


class Liveness:
    def __init__(self) -> None:
        self.informers: dict[Informer, None] = {}
        self.server = ServerState()

    def check_silence(self, now: float) -> None:
        silent = [informer for informer in list(self.informers) if informer.check(now)]
        if silent:
            self._restart_all()
        self._replace_lost_heartbeats(now)

    async def run(self) -> None:
        """Checks the server until cancelled."""
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            if first := await self._check():
                # One failed request is routine, and is not worth a change to every owner's status.
                await asyncio.sleep(_CONFIRM_SECONDS)
                if second := await self._check():
                    self._restart_all(second._replace(since=first.since))

    async def _check(self) -> Failure | None:
        """Returns a failure if the server could not read its storage."""
        trusted = [
            each
            for each in self.informers
            if each.progress.step is Step.WATCH and not each.progress.failure
        ]
        if not trusted:
            return None
        # Another kind may have a server or a conversion webhook of its own, which can fail alone.
        informer = min(trusted, key=lambda each: may_be_custom(each.collection.kind))
        seen, started = informer.progress.version, time.monotonic()
        try:
            version = await informer.collection.current_version()
        except ApiError as error:
            if error.status == 0 or error.status >= 500:
                return Failure(f"the API server fails a check: {error}", error.status, started)
            if error.status in (403, 404):
                informer.restart()  # Then it fails by itself, and the next check uses another.
            return None
        if version < seen:
            for each in list(self.informers):
                each.list_again()
        return None

    def _replace_lost_heartbeats(self, now: float) -> None:
        """A kind's short watch can be closed, or fail, while its others have minutes left."""
        candidates: dict[Kind, list[Informer]] = {}
        for informer in self.informers:
            kind = informer.collection.kind
            if kind not in self.server.heartbeats and not informer.progress.failure:
                candidates.setdefault(kind, []).append(informer)
        for informers in candidates.values():
            # Otherwise one of them is about to start a watch, which will be short.
            if all(each.progress.has_open_watch(now) for each in informers):
                informers[0].abandon_step()

    def _restart_all(self, failure: Failure | None = None) -> None:
        for informer in list(self.informers):
            informer.restart(failure)
