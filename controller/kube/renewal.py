"""Finding credentials where kubectl would, and keeping them current."""

import asyncio
import logging
import math
import os
import time
from collections.abc import Callable
from pathlib import Path

import attrs

from slicekit.controller.errors import SlicekitError
from slicekit.controller.kube.backoff import Backoff
from slicekit.controller.kube.credentials import (
    IN_CLUSTER,
    Credentials,
    from_service_account,
    is_in_pod,
)
from slicekit.controller.kube.errors import KubeconfigError
from slicekit.controller.kube.files import WatchedFiles

log = logging.getLogger("slicekit")

_CHECK_EVERY = 1


@attrs.frozen
class Target:
    """Which cluster to talk to. None means what kubectl would choose."""

    kubeconfig: str | None = None
    context: str | None = None


async def load_credentials(target: Target, files: WatchedFiles) -> Credentials:
    """From the target's kubeconfig, else $KUBECONFIG, else ~/.kube/config, else the Pod."""
    named = target.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    parts = [named] if os.path.lexists(named) else named.split(os.pathsep)
    paths = [Path(os.path.expanduser(each)) for each in parts if each]  # noqa: PTH111
    # Someone who names a kubeconfig or a context never means the cluster that we run in.
    may_use_pod = is_in_pod() and not (target.kubeconfig or target.context)
    if not any(map(files.exists, paths)):
        if may_use_pod:
            return from_service_account(files)
        raise SlicekitError(
            f"there is no kubeconfig at {named}; name one with --kubeconfig or KUBECONFIG "
            "(`slicekit demo --empty` starts a local cluster)"
        )
    # These are imported late, because a Pod needs neither YAML nor the `kubernetes` package.
    from slicekit.controller.kube.contexts import from_context
    from slicekit.controller.kube.kubeconfig import Context, read_kubeconfig

    try:
        config = read_kubeconfig(paths, files)
        name = target.context or config.current_context
        context = config.contexts.get(name) if name else Context()
        if may_use_pod and context and not context.cluster:
            return from_service_account(files, context.namespace)
        return await from_context(config, name, files)
    except KubeconfigError as error:
        raise SlicekitError(
            f"cannot use the kubeconfig {named}: {error}; "
            "mend it, or pass --kubeconfig or --context"
        ) from None


class Renewal:
    """Loads credentials again when a file of theirs changes, they near their end or are refused.

    It does so in the background, so that a slow plugin holds up no request, and keeps the old ones
    if that fails. With `is_pinned`, it keeps to the first context and server: `kubectl config
    use-context` must not move a running controller to another cluster.
    """

    def __init__(
        self, target: Target, *, is_pinned: bool, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.credentials: Credentials | None = None
        self._target = target
        self._is_pinned = is_pinned
        self._clock = clock
        self._files = WatchedFiles()
        self._next_check = self._due = -math.inf
        self._backoff = Backoff(first=2, longest=60)
        self._loading: asyncio.Task[None] | None = None
        self._problem = "the credentials are still being loaded"

    async def current(self, patience: float | None = None) -> Credentials:
        """Waits only while there are none yet, and raises SlicekitError if none come."""
        self._load_if_due()
        if not self.credentials and self._loading:
            await asyncio.wait([self._loading], timeout=patience)
        if not self.credentials:
            raise SlicekitError(self._problem)
        return self.credentials

    def note_refusal(self, refused: Credentials) -> None:
        if refused is self.credentials and not self._backoff.failures:
            self._due = -math.inf
            self._load_if_due()

    async def close(self) -> None:
        if self._loading:
            self._loading.cancel()
            await asyncio.wait([self._loading])

    def _load_if_due(self) -> None:
        now = self._clock()
        if self._loading or now < self._next_check:
            return
        self._next_check = now + _CHECK_EVERY
        if self._files.poll() or now >= self._due:
            self._loading = asyncio.create_task(self._load())

    async def _load(self) -> None:
        try:
            self.credentials = await self._successor()
        except SlicekitError as error:
            self._problem = str(error)
            self._due = self._clock() + self._backoff.next()
            if self.credentials:
                log.warning("keeping the old credentials: %s", error)
        else:
            self._due = self._clock() + self.credentials.lifetime
            self._backoff.reset()
        finally:
            self._loading = None

    async def _successor(self) -> Credentials:
        old = self.credentials
        if not (old and self._is_pinned):
            return await load_credentials(self._target, self._files)
        context = self._target.context if old.context == IN_CLUSTER else old.context
        loaded = await load_credentials(Target(self._target.kubeconfig, context), self._files)
        if loaded.server != old.server:
            raise SlicekitError(
                f"the kubeconfig now names another server, {loaded.shown_server}; restart to use it"
            )
        return loaded
