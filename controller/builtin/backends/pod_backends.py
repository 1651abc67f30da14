"""`pod-backends`: Pods that a Service's own selector cannot reach.

A backend that is alone on its Service, with local Pods and no probe, is *direct*: the table could
only confirm what its Pods say, so each is published by itself. Any other publishes the table's
decision, in `combine`.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from functools import partial

import attrs

from slicekit.controller import (
    NODE,
    POD,
    Controller,
    EndpointSlices,
    Item,
    Members,
    NotReady,
    Object,
    Owner,
    Selection,
    Template,
)
from slicekit.controller.builtin.backends.allowlist import Allowlist
from slicekit.controller.builtin.backends.endpoints import RANK, Candidate, Key, State
from slicekit.controller.builtin.backends.grants import GRANTS, granted_pods
from slicekit.controller.builtin.backends.member import (
    DOUBT_SECONDS,
    START_SECONDS,
    Member,
    member_of,
    revoked,
)
from slicekit.controller.builtin.backends.multus import NETWORK_STATUS
from slicekit.controller.builtin.backends.pod_reach import Reach
from slicekit.controller.builtin.backends.pod_spec import PodBackend
from slicekit.controller.builtin.backends.probes.secrets import SECRETS
from slicekit.controller.builtin.backends.reporting import Outlook
from slicekit.controller.builtin.backends.routing import Offer
from slicekit.controller.builtin.backends.spec import CONTROLLER_NAMES, POD_BACKEND
from slicekit.controller.builtin.backends.table import Tables
from slicekit.controller.builtin.backends.target_service import (
    is_external_name,
    service_of,
    template,
)
from slicekit.controller.builtin.backends.wakeup import Wakeup
from slicekit.controller.builtin.pods import POD_FIELDS, ready_since

__all__ = ["PodBackend", "pod_backends"]

_PODS = POD.only(*POD_FIELDS, "spec.hostNetwork", ("metadata", "annotations", NETWORK_STATUS))
_DIRECT_SECONDS_PER_POD = 1e-3  # A direct backend tells the table only for its status.
_PLAIN = Candidate()

_Backend = Owner[PodBackend]


def pod_backends(identity: str, allowlist: Allowlist, tables: Tables) -> Controller:
    def member(backend: _Backend) -> _Pods:
        return member_of(backend, lambda _: _Pods(backend, tables, allowlist))

    return Controller(
        identity,
        name=CONTROLLER_NAMES[POD_BACKEND],
        owner=PodBackend,
        when=lambda backend: backend.spec.controller_name == identity,
        template=lambda backend: member(backend).prepare(backend),
        children=EndpointSlices(fill_items=50),
        source=Members(
            _PODS,
            select=lambda backend: member(backend).select(backend),
            items=lambda backend, pod: member(backend).map(backend, pod),
            removed=lambda backend, key: member(backend).replace(key, ()),
            changed_at=ready_since,
            trigger=lambda backend: member(backend).trigger(backend),
        ),
        reads=[*tables.reads, SECRETS, NODE.only(), *GRANTS],
    )


class _Pods(Member):
    def __init__(self, backend: _Backend, tables: Tables, allowlist: Allowlist) -> None:
        super().__init__(backend, tables.joined)
        self._allowlist = allowlist
        self._reach = Reach(None, allowlist)
        self._pods: dict[str, tuple[tuple[Key, Candidate], ...]] = {}
        self._direct: dict[Key, Candidate] = {}
        self._is_changed = True  # Since the table was told.
        self._was_unread = False  # Whether its remote has had no Pod since it was unreadable.
        self._is_following = False  # Whether a direct backend has mapped all its Pods.
        self._is_direct = self._has_shared_address = self._is_outlived = False
        # Until the table says, go by the status. A wrong guess harms no backend of priority 0.
        self._is_alone = backend.status.get("serviceBackends") == 1 and not backend.spec.priority
        self._awaiting_since: float | None = None  # While the remote's Nodes or grants are unknown.
        self._expires_at = math.inf
        self._wakeup = Wakeup()

    @property
    def may_probe(self) -> bool:
        return not self.backend.is_planning  # A plan is seldom made where Pods can be reached.

    @property
    def least_pause(self) -> float:
        return min(len(self._pods) * _DIRECT_SECONDS_PER_POD, 2) if self._is_direct else 0

    def permits(self, stored: Item) -> bool:
        return self._reach.permits(stored)

    def prepare(self, backend: _Backend) -> Template:
        with self.withdrawing():
            # Consent is judged first, so that no other failure can keep what has been revoked.
            earlier, self._reach = self._reach, self._find_reach(backend)
            service = service_of(backend)
            self.update(backend, service)
            lost = (c for c in self.candidates.values() if not self._reach.has_pod(c.pod))
            if self.is_paused and earlier != self._reach and any(lost):
                raise revoked("the backend is paused, and has Pods that are no longer granted")
            return template(backend, service)

    def _find_reach(self, backend: _Backend) -> Reach:
        spec = backend.spec
        # Whoever can edit a Pod can write its Multus annotation, and another cluster can say
        # anything. They are trusted no more than an ExternalBackend's spec.
        allowlist = self._allowlist if spec.network or spec.cluster else None

        def read() -> Reach:
            if spec.cluster:  # A Pod's call must not be the first to wait for the Nodes.
                backend.get(NODE, "any", cluster=spec.cluster)
            if not (place := _granting_place(backend)):
                return Reach(None, allowlist)
            return Reach(
                granted_pods(backend, place.partition("/")[2], spec.cluster or ""), allowlist
            )

        try:
            reach = backend.observe(read, backend.refresh) if spec.cluster else read()
        except NotReady as error:
            # Naming a cluster that does not exist must not keep what another place has granted.
            if backend.status.get("grantedBy") not in (None, _granting_place(backend)):
                error.withdraw = True
            raise
        self._awaiting_since = None if reach else self._awaiting_since or time.monotonic()
        return reach or Reach(self._reach.pod_names, allowlist)

    def select(self, backend: _Backend) -> Selection:
        spec = backend.spec
        if self._is_direct != self._may_be_direct:
            self._is_direct, self._direct = self._may_be_direct, {}
            self._pods = dict.fromkeys(self._pods, ())
        self._is_changed, self._is_following = True, False
        self._wakeup.set()
        return Selection(
            spec.selector,
            namespace=spec.namespace or backend.namespace,
            combine=None if self._is_direct else self._combine,
            cluster=spec.cluster or "",
            when_unreadable=self._without_pods if spec.cluster else None,
        )

    @property
    def _may_be_direct(self) -> bool:
        spec = self.backend.spec
        is_plain = not (spec.probe or spec.cluster or is_external_name(self.service["spec"]))
        return is_plain and self._is_alone and not self._has_shared_address

    def offer(self, now: float) -> Offer:
        # The slices may be ahead of what the table has been told.
        if self._is_direct and self._is_changed and self._is_following:
            self._tell(dict(self._direct))
        return super().offer(now)

    def decided(self, offer: Offer, outlook: Outlook, *, has_new_warnings: bool) -> None:
        # If a new list of a remote is empty, the engine keeps the endpoints for some minutes. They
        # are not probed, so they must yield to addresses that are known to be healthy.
        is_kept = not (offer.candidates or self.given or offer.unsettled) and bool(offer.stored)
        is_outlived = is_kept and bool(outlook.active) and bool(self.backend.spec.cluster)
        if is_outlived != self._is_outlived:
            self._is_outlived = is_outlived
            self.backend.refresh()
        self._is_alone = outlook.backends == 1 and not outlook.has_leftovers
        if self._is_direct != self._may_be_direct:
            self.backend.refresh()

    def map(self, backend: _Backend, pod: Object) -> list[Item]:
        if self._awaiting_since is not None:
            return []
        found = tuple(self._reach.candidates(backend, self.service, pod))
        key = f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
        if not self._is_direct:
            self.replace(key, found)
            return []
        self.replace(key, tuple((k, _without_item(each)) for k, each in found))
        return [each.item for _, each in found if each.item]

    def replace(self, pod: str, found: tuple[tuple[Key, Candidate], ...]) -> None:
        before = self._pods.pop(pod, ())
        if found:
            self._pods[pod] = found
        self._is_changed |= found != before
        if self._is_direct and found != before:
            for key, _ in before:
                self._direct.pop(key, None)
            if any(key in self._direct for key, _ in found):
                self._has_shared_address = True
                self.backend.refresh()
            self._direct.update(found)
            self._wakeup.set()

    async def trigger(self, backend: _Backend) -> AsyncIterator[str]:
        self._is_changed = True
        async with aclosing(self.changes(backend, partial(self._follow, backend))) as changes:
            async for _ in changes:
                yield ""

    async def _follow(self, backend: _Backend) -> None:
        """Tells the table about a direct backend's Pods, and about a remote's expiry."""
        while True:
            if self._is_direct:
                await backend.until_published()  # Before that, the Pods may not even be listed.
            if self._is_direct and self._is_changed:
                self._is_following = True
                self._tell(dict(self._direct))
                await asyncio.sleep(self.least_pause)
            elif time.monotonic() >= self._expires_at:
                self._expires_at = math.inf
                backend.refresh()
            await self._wakeup.wait(self._expires_at)

    def _combine(self, backend: _Backend, _: Sequence[Item]) -> list[Item]:
        if self._awaiting_since is not None:
            failing_since = self._awaiting_since + START_SECONDS
            return self._without_pods(backend, failing_since)
        if self._is_changed:
            best: dict[Key, Candidate] = {}
            for key, each in (pair for pairs in self._pods.values() for pair in pairs):
                best[key] = min(each, best[key], key=_rank) if key in best else each
            self._tell(best)
        if self._is_outlived and not self._pods:
            cause = f"cluster {backend.spec.cluster} has no Pod for it, and other backends serve"
            raise NotReady("WaitingToRemove", f"{cause}, so the wait is ended", withdraw=True)
        items = self._decision(backend)
        # Only the engine can tell an empty list from deletions, and only if it hears so at once.
        self._was_unread &= not self._pods
        return [] if self._was_unread or (self._is_alone and not self._pods) else items

    def _tell(self, candidates: dict[Key, Candidate]) -> None:
        self._is_changed, self._expires_at = False, math.inf
        self.set_candidates(candidates, is_answer=True)
        self.granted_by = _granting_place(self.backend)

    def _without_pods(self, backend: _Backend, failing_since: float | None) -> list[Item]:
        """While the remote cannot be read, its last Pods or else the stored endpoints stand in."""
        spec, now = backend.spec, time.monotonic()
        since = math.inf if failing_since is None else failing_since
        expires_at = since + (
            spec.stale_after_seconds or (math.inf if spec.probe else DOUBT_SECONDS)
        )
        self.begin()
        self._is_changed = self._was_unread = True
        is_other_place = self.granted_by not in (None, _granting_place(backend))
        last = {k: each for k, each in self.candidates.items() if self._reach.has_pod(each.pod)}
        if now >= expires_at or (now >= since and is_other_place):
            is_gone = spec.stale_after_seconds or is_other_place
            changes = _STALE if is_gone else {"is_doubted": True}
            last = {key: attrs.evolve(each, **changes) for key, each in last.items()}
        self._expires_at = min((t for t in (since, expires_at) if t > now), default=math.inf)
        self._wakeup.set()
        self.set_candidates(last, is_answer=now >= since)
        return self._decision(backend)

    def _decision(self, backend: _Backend) -> list[Item]:
        items = self.items()
        for warning in self.warnings:
            backend.warn(*warning)
        return items


_STALE: Object = {"state": State.UNREADY, "is_doubted": True}


def _granting_place(backend: _Backend) -> str | None:
    """The cluster and namespace whose consent the backend needs, if it needs any."""
    spec = backend.spec
    needs_grant = spec.namespace not in (None, backend.namespace)
    return f"{spec.cluster or ''}/{spec.namespace}" if needs_grant else None


def _rank(candidate: Candidate) -> tuple[int, str]:
    return RANK[candidate.state], candidate.pod or ""


def _without_item(candidate: Candidate) -> Candidate:
    """A direct backend may have very many Pods, and nothing is reported about the ready ones."""
    return _PLAIN if candidate.state is State.READY else attrs.evolve(candidate, item=None)
