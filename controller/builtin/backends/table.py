"""One table for each Service, in which the backends of both kinds are decided together.

A backend that runs in this process is a `Member`, and makes its own offer. Any other, such as one
that has not started yet, offers what its slices store.

A change costs work for all the addresses of that Service, and for no other. So a large Service is
decided less often: after each decision it waits 50 µs for each address and 1 ms for each backend,
or longer if the process lacks CPU, up to 2 s. A direct PodBackend writes each Pod's change at once,
and its status follows within a few seconds.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import attrs

from slicekit.controller import Kind, Object, Owner
from slicekit.controller.builtin.backends.endpoints import Candidate, Key, State, family_of
from slicekit.controller.builtin.backends.member import (
    DOUBT_SECONDS,
    START_SECONDS,
    STORE_SECONDS,
    Member,
    pause_after,
)
from slicekit.controller.builtin.backends.per_backend import Reported
from slicekit.controller.builtin.backends.reporting import Outlook, export_metrics
from slicekit.controller.builtin.backends.routing import (
    PASSING,
    Health,
    Offer,
    Reason,
    Route,
    route,
    verdict,
)
from slicekit.controller.builtin.backends.spec import (
    MOST_ACTIVE_LISTED,
    POD_BACKEND,
    BackendStatus,
    Role,
)
from slicekit.controller.builtin.backends.target_service import (
    SERVICES,
    SLICES,
    Leftovers,
    is_external_name,
    leftovers_of,
    needs_port,
    stored_by_owner,
)
from slicekit.controller.builtin.backends.wakeup import Wakeup

_RETURN_SECONDS = 1
"""How long a member that has stopped is expected back. Each change of its spec restarts it."""
_ADDRESSES_PER_BACKEND = 20  # A backend costs a decision as much as that many addresses.
_FIELDS = (
    "spec.serviceName",
    "spec.controllerName",
    "spec.priority",
    "spec.minHealthy",
    "spec.probe.leaderOnly",
    "status.role",
    "status.conditions.reason",
)
_OWN_FIELDS = {POD_BACKEND: ["spec.cluster"]}


class Tables:
    """One for all the backends of a process, which have one identity."""

    def __init__(self, kinds: Sequence[Kind]) -> None:
        self._kinds = [
            attrs.evolve(kind, optional=True).only(*_FIELDS, *_OWN_FIELDS.get(kind, ()))
            for kind in kinds
        ]
        self._tables: dict[tuple[str, str], Table] = {}
        for kind in kinds:
            export_metrics(kind, partial(self._statuses, f"{kind.name}/"))

    @property
    def reads(self) -> list[Kind]:
        return [SERVICES, SLICES, *self._kinds]

    @contextmanager
    def joined(self, member: Member) -> Iterator["Table"]:
        key = member.backend.namespace, member.backend.spec.service_name
        table = self._tables[key] = self._tables.get(key) or Table(self._kinds)
        table.join(member)
        try:
            yield table
        finally:
            table.leave(member)
            if table.is_empty:
                del self._tables[key]

    def reported(self) -> Iterator[Reported]:
        for (namespace, service), table in list(self._tables.items()):
            for name, member in list(table.members.items()):
                if member.report.status:
                    yield Reported(namespace, name, service, member.report.status)

    def _statuses(self, prefix: str) -> Iterator[BackendStatus]:
        return (each.status for each in self.reported() if each.name.startswith(prefix))


class _Stored(NamedTuple):
    """What the cluster has for the Service."""

    backends: dict[str, Object]
    """By Kind/name."""
    endpoints: dict[str, dict[Key, State]]
    """Of the backends that are no members, and of those that no longer name the Service."""
    leftovers: Leftovers


class Table:
    """Decides after each change, but less often the larger it is, so that its cost stays linear."""

    def __init__(self, kinds: Sequence[Kind]) -> None:
        self.members: dict[str, Member] = {}
        self._kinds = kinds
        self._runs: list[Member] = []  # A member's new run may begin before the old has ended.
        self._stopped_at: dict[str, float] = {}
        self._writing_until: dict[Member, float] = {}  # Of stopped members, whose writes may land.
        self._first_seen: dict[str, float] = {}  # Of the backends that have not been members.
        self._stored: _Stored | None = None  # None when it has to be read.
        self._outlook: Outlook | None = None
        self._driver = asyncio.Lock()
        self._wakeup = Wakeup()
        self._is_changed = True
        self._not_before = self._deadline = 0.0

    @property
    def is_empty(self) -> bool:
        return not self._runs

    def join(self, member: Member) -> None:
        self._runs.append(member)
        self.members[member.name] = member
        self._stopped_at.pop(member.name, None)
        self._writing_until.pop(member, None)
        self._first_seen[member.name] = -math.inf
        self.changed()

    def leave(self, member: Member) -> None:
        self._runs.remove(member)
        if self.members.get(member.name) is member and member not in self._runs:
            self._stopped_at[member.name] = time.monotonic()
            if member.unsettled and member.backend.spec.probe:
                self._writing_until[member] = time.monotonic() + STORE_SECONDS
            self._read_again()

    def changed(self) -> None:
        self._is_changed = True
        self._wakeup.set()

    async def drive(self, backend: Owner[Any]) -> None:
        """Each member runs this, and one at a time does the work."""
        async with self._driver:
            self._stored = None
            while True:
                if self._stored is None:
                    self._stored = backend.observe(partial(self._read, backend), self._read_again)
                self.decide_if_due()
                is_due = self._is_changed and self._stored
                await self._wakeup.wait(self._not_before if is_due else self._deadline)
                if (pause := self._not_before - time.monotonic()) > 0:
                    await asyncio.sleep(pause)

    def decide_if_due(self) -> None:
        now = time.monotonic()
        if self._stored is None:
            self._deadline = math.inf
        elif now >= self._not_before and (self._is_changed or now >= self._deadline):
            self._is_changed = False
            self._decide(self._stored, now)

    def _read_again(self) -> None:
        self._stored = None
        self.changed()

    def _read(self, backend: Owner[Any]) -> _Stored:
        spec, now = backend.spec, time.monotonic()
        backends = {
            f"{kind.name}/{each['metadata']['name']}": each
            for kind in self._kinds
            for each in backend.list(kind, where=("spec.serviceName", spec.service_name))
            if each["spec"].get("controllerName") == spec.controller_name
        }
        for name, stopped_at in self._stopped_at.items():
            if name not in backends or now >= stopped_at + _RETURN_SECONDS:
                self.members.pop(name, None)
        self._stopped_at = {k: v for k, v in self._stopped_at.items() if k in backends}
        self._first_seen = {name: self._first_seen.get(name, now) for name in backends}
        others = backends.keys() - self.members.keys()
        is_needed = others or any(map(_is_leader_only, backends.values()))
        endpoints = stored_by_owner(backend, self._kinds) if is_needed else {}
        return _Stored(backends, endpoints, leftovers_of(backend))

    def _decide(self, stored: _Stored, now: float) -> None:
        members = self.members
        deadlines: list[float] = []
        offers = [member.offer(now) for member in members.values()]
        for name in stored.backends.keys() - members.keys():
            starts_by = self._first_seen[name] + START_SECONDS
            doubted_at = self._stopped_at.get(name, self._first_seen[name]) + DOUBT_SECONDS
            deadlines += starts_by, doubted_at
            endpoints, backend = stored.endpoints.get(name, {}), stored.backends[name]
            offers.append(_offer_of(name, backend, endpoints, now < starts_by, now >= doubted_at))
        spec = self._runs[-1].service["spec"]
        routes = route(
            offers,
            remains=self._remains(stored, now),
            is_always_ready=spec.get("publishNotReadyAddresses", False),
            needs_port=needs_port(spec),
        )
        deadlines += self._writing_until.values()
        if is_external_name(spec):
            ahead = {
                k for k, v in members.items() if getattr(v.backend.spec, "publish_ahead", None)
            }
            routes = {k: v if k in ahead else _unpublished(v) for k, v in routes.items()}
        outlook = _outlook(offers, routes, stored)
        outlook = self._outlook = (
            self._outlook if self._outlook and self._outlook == outlook else outlook
        )
        for offer in offers:
            if (member := members.get(offer.name)) and offer.name not in self._stopped_at:
                deadlines.append(member.apply(offer, routes[offer.name], outlook, now))
        for name in self._stopped_at.keys() & members.keys():
            deadlines.append(self._stopped_at[name] + _RETURN_SECONDS)
            if now >= deadlines[-1]:
                self._read_again()
        self._deadline = min((each for each in deadlines if each > now), default=math.inf)
        size = sum(len(each.verdicts) + _ADDRESSES_PER_BACKEND for each in routes.values())
        self._not_before = time.monotonic() + pause_after(now, size)
        self._wakeup.set()  # The driver may be waiting for an earlier decision's deadline.

    def _remains(self, stored: _Stored, now: float) -> list[tuple[str, Key]]:
        """The endpoints that may get traffic, though no backend offers them any more."""
        self._writing_until = {k: until for k, until in self._writing_until.items() if now < until}
        remains = [(each.name, key) for each in self._writing_until for key in each.unsettled]
        for name in stored.endpoints.keys() - stored.backends.keys():
            remains += ((name, key) for key in stored.endpoints[name])
        return remains


def _is_leader_only(backend: Object) -> bool:
    return bool(backend["spec"].get("probe", {}).get("leaderOnly"))


def _offer_of(
    name: str, backend: Object, stored: dict[Key, State], may_start: bool, is_doubted: bool
) -> Offer:
    """For a backend that is no member."""
    spec, status = backend["spec"], backend.get("status", {})
    # One that lacked the Service is starting too, now that the Service is there.
    lacked_service = any(
        each.get("reason", "").startswith("Service") for each in status.get("conditions") or ()
    )
    is_failing_open = status.get("role") == Role.FAILING_OPEN.value
    shared = {state: Candidate(state=state, is_doubted=is_doubted) for state in State}
    return Offer(
        name=name,
        priority=spec.get("priority", 0),
        min_healthy=spec.get("minHealthy", 1),
        fail_open=is_failing_open,
        is_leader_only=_is_leader_only(backend),
        candidates={key: shared[state] for key, state in stored.items()},
        health=dict.fromkeys(stored, Health.SILENT) if is_failing_open else {},
        stored=stored,
        given=stored,
        is_stuck=True,
        is_frozen=True,
        is_starting=may_start and (lacked_service or status.get("role") != Role.DOWN.value),
        is_leaving="deletionTimestamp" in backend["metadata"],
        chosen={family_of(key[0]) for key, state in stored.items() if state is State.READY},
    )


def _unpublished(planned: Route) -> Route:
    instead = verdict(State.ABSENT, Reason.EXTERNAL_NAME)
    return Route(
        {k: v if v.state is State.ABSENT else instead for k, v in planned.verdicts.items()}
    )


def _outlook(offers: Collection[Offer], routes: dict[str, Route], stored: _Stored) -> Outlook:
    healthy: set[str] = set()
    ready: dict[str, set[object]] = defaultdict(set)
    for offer in offers if len(offers) > 1 else ():
        healthy |= {key[0] for key, health in offer.health.items() if health in PASSING}
    for each in routes.values() if stored.leftovers.command else ():
        for (address, ports), (state, _, _) in each.verdicts.items():
            if state is State.READY:
                ready[address] |= ports
    is_starting = any(offer.is_starting for offer in offers)
    pod_backends = (v for k, v in stored.backends.items() if k.startswith("PodBackend/"))
    return Outlook(
        backends=len(offers),
        active=tuple(sorted(k for k, v in routes.items() if v.is_active)[:MOST_ACTIVE_LISTED]),
        is_starting=is_starting,
        families_with_leader={
            family_of(key[0])
            for each in offers
            if each.is_leader_only
            for key, health in each.health.items()
            if health in PASSING
        },
        has_several_clusters=len({each["spec"].get("cluster") for each in pod_backends}) > 1,
        passing=healthy,
        has_leftovers=bool(stored.leftovers.command),
        leftover_problem=stored.leftovers.problem(ready),
    )
