"""Judging the backends of one Service together, whichever kind they are.

A `Participant` carries one backend's offers to its siblings, and their offers to its `Failover`.
It wakes them when its offers change, so a change costs work for that Service alone.
"""

import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any, TypeVar

from slicekit.controller import Item, Kind, Object, Owner
from slicekit.controller.builtin.backends.alarm import Alarm, Loop
from slicekit.controller.builtin.backends.endpoints import (
    SERVING,
    Assessed,
    family_of,
    in_modes,
    takes_traffic,
)
from slicekit.controller.builtin.backends.failover import (
    Choice,
    Failover,
    Mode,
    Offer,
    Progress,
    choose,
    is_final,
)
from slicekit.controller.builtin.backends.probes.health import State
from slicekit.controller.builtin.backends.probes.probing import Prober
from slicekit.controller.builtin.backends.reporting import (
    Tally,
    export_metrics,
    note_move,
    status_of,
    warn_of_outages,
)
from slicekit.controller.builtin.backends.siblings import Directory, may_hide_health, stored_offer
from slicekit.controller.builtin.backends.spec import BackendStatus, Role

Tracker = TypeVar("Tracker")

START_SECONDS = 15
"""How long a backend that has just started waits to hear from its siblings."""


class Coordinator:
    """One for all the backends of a process, which have one identity."""

    def __init__(self, kinds: Sequence[Kind]) -> None:
        self.directory = Directory(kinds)
        self.prober = Prober()
        self._services: dict[tuple[str, str], dict[str, Participant]] = {}
        for kind in kinds:
            export_metrics(kind, partial(self._statuses, f"{kind.name}/"))

    def members(self, service: tuple[str, str]) -> dict[str, "Participant"]:
        return self._services.get(service, {})

    def join(self, participant: "Participant") -> None:
        members = self._services.setdefault(participant.service, {})
        members[participant.name] = participant
        for other in members.values():
            other.meet(participant)
            participant.meet(other)

    def leave(self, participant: "Participant") -> None:
        members = self.members(participant.service)
        if members.get(participant.name) is participant:
            del members[participant.name]
            self.wake_siblings(participant)
            if not members:
                del self._services[participant.service]

    def wake_siblings(self, participant: "Participant") -> None:
        for other in self.members(participant.service).values():
            if other is not participant:
                other.alarm.ring()

    def _statuses(self, prefix: str) -> Iterator[BackendStatus]:
        for members in list(self._services.values()):
            for name, each in list(members.items()):
                if name.startswith(prefix) and each.status:
                    yield each.status


class Participant:
    """One backend, for as long as it is served, names the same Service, and the process leads."""

    def __init__(self, coordinator: Coordinator, backend: Owner[Any]) -> None:
        self.name = f"{type(backend.spec).__name__}/{backend.name}"
        self.service = backend.namespace, backend.spec.service_name
        self.alarm = Alarm()
        """Rings when the backend must be judged again."""
        self.offers: dict[str, Offer] = {}
        """By family. Empty until it has been judged."""
        self.modes: dict[str, Mode] = {}
        self.status: BackendStatus | None = None
        self._coordinator = coordinator
        self._directory = coordinator.directory
        self._siblings: set[str] = set()
        self._inherited: Object | None = None  # The status that an earlier leader stored.
        self._last_active: tuple[str, ...] = ()
        self._failovers: dict[str, Failover] = {}
        self._tally: Tally = {}
        self._waits_until = math.inf
        self._runs = 0

    @property
    def shares_traffic(self) -> bool:
        return self.status is not None and len(self.status.active_backends) > 1

    def is_standby(self, backend: Owner[Any]) -> bool:
        """If so, its slices say nothing about its health."""
        role = self.status.role.value if self.status else self._start(backend).get("role")
        return role == Role.STANDBY.value

    def meet(self, other: "Participant") -> None:
        if other is not self:
            self._siblings.add(other.name)
            self.alarm.ring()

    async def changes(self, *loops: Loop) -> AsyncIterator[None]:
        """The backend's trigger, which runs `loops`. Siblings hear the backend while it runs."""
        self._runs += 1  # After a change of spec, the new run may begin before the old has ended.
        self._coordinator.join(self)
        try:
            async with aclosing(self.alarm.rings(*loops)) as rings:
                async for _ in rings:
                    yield
        finally:
            self._runs -= 1
            if not self._runs:
                self._coordinator.leave(self)

    def has_siblings(self, backend: Owner[Any]) -> bool:
        heard, unheard = self._find_siblings(backend)
        return bool(heard or unheard)

    def publish(
        self,
        backend: Owner[Any],
        service: Object,
        endpoints: Sequence[Assessed],
        probed: Iterable[tuple[str, str | None]],
        may_hold: Callable[[Item], bool],
    ) -> list[Item]:
        """Judges the backend. `may_hold` says whether a stored endpoint is still permitted."""
        tally = {family: Counter[State]() for family in service["spec"]["ipFamilies"]}
        for endpoint, state in endpoints:
            tally[family_of(endpoint)][state] += 1
        self.judge(backend, tally)
        warn_of_outages(backend, tally, self.modes, probed)
        holding = [family for family, mode in self.modes.items() if mode is Mode.HOLD]
        held = [
            each
            for each in (backend.published() if holding else ())
            if family_of(each) in holding and takes_traffic(each.value) and may_hold(each)
        ]
        is_always_ready = service["spec"].get("publishNotReadyAddresses", False)
        return list(in_modes(endpoints, self.modes, held, is_always_ready=is_always_ready))

    def judge(self, backend: Owner[Any], tally: Tally) -> None:
        """Sets `modes` and the status."""
        now = time.monotonic()
        heard, unheard = self._find_siblings(backend)
        self._offer(backend, tally, now)
        self.modes, choices = {}, []
        awaited = self._awaited(backend, unheard, now)
        for family, offer in self.offers.items():
            offers = {self.name: offer}
            offers |= {each.name: each.offers[family] for each in heard if family in each.offers}
            for name, sibling in unheard.items():
                stored = list(self._directory.stored_endpoints(backend, [name], family))
                offers[name] = stored_offer(sibling, stored)
            choice, failover = choose(offers), self._failovers[family]
            if is_final(choice, [offers[name].priority for name in awaited]):
                choices.append(choice)
                progress = partial(self._progress, backend, family)
                self.modes[family] = failover.decide(offers, progress, now)
            else:
                self.modes[family] = failover.keep(offer)
        deadlines = [each.deadline(now) for each in self._failovers.values()]
        self.alarm.ring_at(min(self._waits_until if awaited else math.inf, *deadlines))
        if len(choices) == len(tally):
            active = {name for choice in choices for name in choice.backends}
            if any(choice.is_presumed for choice in choices):
                everyone = (self, *heard)
                active |= {each.name for each in everyone if Mode.FAIL_OPEN in each.modes.values()}
            self._report(backend, tuple(sorted(active)))

    def wants_serving(self, family: str, *, is_failing_open: bool) -> int:
        """How many of its endpoints take traffic once it is chosen."""
        states = SERVING[Mode.FAIL_OPEN if is_failing_open else Mode.SERVE]
        return sum(self._tally.get(family, Counter())[state] for state in states)

    def _start(self, backend: Owner[Any]) -> Object:
        """Reads once what was there before it, and returns the stored status."""
        if self._inherited is None:
            self._siblings |= self._directory.names(backend, self.name)
            self._inherited = (self._directory.get(backend, self.name) or {}).get("status", {})
            self._last_active = tuple(self._inherited.get("activeBackends", ()))
        return self._inherited

    def _find_siblings(self, backend: Owner[Any]) -> tuple[list["Participant"], dict[str, Object]]:
        """Those that make their own offers, and the stored objects of the others."""
        self._start(backend)
        members = self._coordinator.members(self.service)
        heard, unheard = [], {}
        for name in sorted(self._siblings):
            if name in members and members[name].offers:
                heard.append(members[name])
            elif sibling := self._directory.get(backend, name):
                unheard[name] = sibling
            elif name not in members:
                self._siblings.remove(name)
        return heard, unheard

    def _awaited(self, backend: Owner[Any], unheard: dict[str, Object], now: float) -> list[str]:
        self._waits_until = min(self._waits_until, now + START_SECONDS)
        if now >= self._waits_until or backend.is_planning:
            return []
        return [name for name, sibling in unheard.items() if may_hide_health(sibling)]

    def _offer(self, backend: Owner[Any], tally: Tally, now: float) -> None:
        spec, offers = backend.spec, {}
        for family, counts in tally.items():
            offer = Offer(
                priority=spec.priority,
                has_healthy=bool(counts[State.UP] or counts[State.PRESUMED]),
                is_presumed=_may_fail_open(backend) and not counts[State.UP],
                has_draining=bool(counts[State.DRAINING]),
                can_fail_open=_may_fail_open(backend) and bool(counts[State.FAILING]),
            )
            failover = self._failover(backend, family)
            offers[family] = failover.record(offer, spec.failback_seconds, now)
        if offers != self.offers:
            self._coordinator.wake_siblings(self)
        self.offers, self._tally = offers, tally

    def _failover(self, backend: Owner[Any], family: str) -> Failover:
        if family not in self._failovers:
            published = (each for each in backend.published() if family_of(each) == family)
            self._failovers[family] = Failover(
                self.name,
                is_serving=any(takes_traffic(each.value) for each in published),
                is_new=not self._start(backend).get("activeBackends"),
            )
        return self._failovers[family]

    def _progress(self, backend: Owner[Any], family: str, choice: Choice) -> Progress:
        if backend.is_planning:  # A plan shows where the handover ends.
            return Progress.ALL
        endpoints = self._directory.stored_endpoints(backend, choice.backends, family)
        stored = sum(map(takes_traffic, endpoints))
        wanted = sum(
            each.wants_serving(family, is_failing_open=choice.is_failing_open)
            for name, each in self._coordinator.members(self.service).items()
            if name in choice.backends
        )
        return Progress.NONE if not stored else Progress.SOME if stored < wanted else Progress.ALL

    def _report(self, backend: Owner[Any], active: tuple[str, ...]) -> None:
        status = status_of(self._tally, self.modes, active, may_fail_open=_may_fail_open(backend))
        if status != self.status:
            backend.set_status(status)
        self.status = status
        if active:
            note_move(backend, self.name, self._last_active, active)
            self._last_active = active


def tracker_of(backend: Owner[Any], make: Callable[[], Tracker]) -> Tracker:
    """What a controller remembers about a backend. It starts afresh with another Service."""
    key = f"tracker for {backend.spec.service_name}"
    if key not in backend.state:
        backend.state.clear()
        backend.state[key] = make()
    tracker: Tracker = backend.state[key]
    return tracker


def _may_fail_open(backend: Owner[Any]) -> bool:
    return backend.spec.probe is not None and bool(backend.spec.probe.fail_open)
