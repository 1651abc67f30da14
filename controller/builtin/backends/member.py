"""One running backend's part of its Service's table.

Its source sets the candidates, its monitor probes them, and the table's decision says how each is
published. It follows its own writes, since a decision rests on what is stored.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, aclosing, contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

import attrs

from slicekit.controller import Item, NotReady, Object, Owner
from slicekit.controller.builtin.backends.endpoints import (
    Candidate,
    Key,
    State,
    best_states,
    family_of,
    in_state,
    key_of,
    state_of,
)
from slicekit.controller.builtin.backends.probes.monitor import Monitor
from slicekit.controller.builtin.backends.reporting import Outlook, Report
from slicekit.controller.builtin.backends.routing import PASSING, Health, Offer, Route
from slicekit.controller.builtin.backends.spec import BackendStatus
from slicekit.controller.builtin.backends.wakeup import Loop, Wakeup
from slicekit.labels.identity import digest

START_SECONDS = 15
"""How long the others wait for a backend's first answer, or for the first probes of addresses."""
STORE_SECONDS = 5
"""How long they wait for its writes."""
DOUBT_SECONDS = 60
"""How long addresses count as healthy when nothing confirms that."""
_WRITE_SECONDS = 40  # The server allows a write 34 s, all admission webhooks included.
_SECONDS_PER_ADDRESS = 50e-6
_LONGEST_PAUSE = 2

_Kept = TypeVar("_Kept", bound="Member")


class Decider(Protocol):
    """A member's view of its table."""

    def changed(self) -> None: ...
    def decide_if_due(self) -> None: ...
    async def drive(self, backend: Owner[Any]) -> None: ...


Join = Callable[["Member"], AbstractContextManager[Decider]]


def pause_after(began_at: float, addresses: int) -> float:
    """Keeps work on all addresses to a small share of the time, on a starved process too."""
    # A few addresses take no time, so the process must have been held up by something else.
    taken = time.monotonic() - began_at if addresses > 100 else 0
    return min(max(addresses * _SECONDS_PER_ADDRESS, 10 * taken), _LONGEST_PAUSE)


def member_of(backend: Owner[Any], make: Callable[[Owner[Any]], _Kept]) -> _Kept:
    """It lasts while the backend is served, names the same Service, and the process leads."""
    key = backend.spec.service_name
    if key not in backend.state:
        backend.state.clear()
        backend.state[key] = make(backend)
    member: _Kept = backend.state[key]
    return member


class Member:
    """A subclass is the source: it calls `set_candidates`."""

    service: Object

    def __init__(self, backend: Owner[Any], join: Join) -> None:
        self.name = f"{type(backend.spec).__name__}/{backend.name}"
        self.backend = backend
        self.report = Report(self.name)
        self.candidates: Mapping[Key, Candidate] = {}
        self.given: Mapping[Key, State] = {}
        self.warnings: list[tuple[str, str]] = []
        """What the subclass has to pass on to `Owner.warn`."""
        self.source_warnings: list[tuple[str, str]] = []
        self.granted_by: str | None = None
        self.is_paused = self._is_leaving = False
        self._join = join
        self._table: Decider | None = None
        self._monitor = Monitor(self._changed, self.report.journal)
        self._has_begun = self._is_answered = self._is_new = self._is_pending = False
        self._starting_since = self._obstructed_since = self._paused_since = math.inf
        self._healthy_since: dict[tuple[str, int], float] = {}  # By family and least count.
        # The last decision, and what it was made for.
        self._route: Route | None = None
        self._basis: tuple[Mapping[Key, Candidate], Object, bool] = ({}, {}, False)
        self._chosen: set[str] = set()
        # Most decisions change nothing for most members. These spare them the work.
        self._offer: Offer | None = None
        self._outlook: Outlook | None = None
        self._deadline = math.inf
        # Each change of the items has a number. It is taken, handed over, and then stored.
        self._made = self._taken = self._handed = self._confirmed = 0
        self._stored: Mapping[Key, State] = {}
        self._unsettled: dict[Key, int] = {}
        self._waiting_since = self._busy_since = math.inf
        self._has_news, self._has_handed, self._has_stored = Wakeup(), Wakeup(), Wakeup()

    # For the subclass.

    def permits(self, stored: Item) -> bool:
        """Whether an endpoint that was published earlier could still be."""
        raise NotImplementedError

    def decided(self, offer: Offer, outlook: Outlook, *, has_new_warnings: bool) -> None:
        raise NotImplementedError

    @property
    def may_probe(self) -> bool:
        return True

    @property
    def least_pause(self) -> float:
        """Between two readings of what is stored."""
        return 0

    def update(self, backend: Owner[Any], service: Object) -> None:
        """Call it from `template`. Withdraws a paused backend that has lost a permission."""
        self.backend, self.service = backend, service
        self.is_paused = backend.annotations.get("slicekit.dev/paused") == "true"
        now = time.monotonic()
        self._paused_since = min(self._paused_since, now) if self.is_paused else math.inf
        self._is_leaving = "deletionTimestamp" in backend.object["metadata"]
        if self.is_paused and not all(map(self.permits, backend.published())):
            raise revoked("the backend is paused, and has endpoints that are no longer allowed")
        self._changed()

    @contextmanager
    def withdrawing(self) -> Iterator[None]:
        """A backend whose endpoints are withdrawn has no addresses, and then starts afresh."""
        try:
            yield
        except NotReady as error:
            if error.withdraw:
                self.candidates, self._is_answered = {}, True
                self.backend.set_status(BackendStatus())
                self.backend.state.clear()
            raise

    def begin(self) -> None:
        """Starts from what an earlier leader has stored, so that a restart changes nothing."""
        if self._has_begun:
            return
        self._has_begun, status = True, self.backend.status
        self.given = self._stored = self._read_stored()
        self._chosen = {family_of(k[0]) for k, v in self._stored.items() if v is State.READY}
        self._is_new = not status.get("activeBackends")
        self.granted_by = status.get("grantedBy")
        self.report.inherit(status)
        stored = filter(self.permits, self.backend.published())
        stand_ins = {key_of(i): Candidate(item=i, state=state_of(i.value)) for i in stored}
        self.set_candidates(stand_ins, is_answer=False)

    def set_candidates(self, candidates: Mapping[Key, Candidate], *, is_answer: bool) -> None:
        """The only way to be published or probed. Without `is_answer`, one is about to come."""
        self.begin()
        self.candidates, self._is_answered = candidates, is_answer
        probe = self.backend.spec.probe
        self._monitor.watch(probe, candidates, self._earlier_health, is_final=is_answer)
        self._changed()

    def items(self) -> list[Item]:
        if self._table:
            self._table.decide_if_due()
        self._taken = self._made
        return list(self._items())

    async def changes(self, backend: Owner[Any], *loops: Loop) -> AsyncGenerator[None, None]:
        """Takes part in the table, and runs `loops`. At each yield, hand `items` to the engine."""
        self.begin()
        self._is_answered, self._is_pending, self._starting_since = False, True, math.inf
        backend.set_pending(True)
        self._record_change(time.monotonic())
        with self._join(self) as self._table:
            own = [self._table.drive, self._follow_stored, self._confirm]
            own += [self._monitor.run] if backend.spec.probe and self.may_probe else []
            runs = self._has_news.each(*loops, *(partial(each, backend) for each in own))
            async with aclosing(runs):
                async for _ in runs:
                    made, began_at = self._made, time.monotonic()
                    if self._taken < made:
                        yield
                    self._handed = made
                    self._has_handed.set()
                    await asyncio.sleep(pause_after(began_at, len(self.given)))

    # For the table.

    @property
    def unsettled(self) -> Collection[Key]:
        """The addresses for which a write may be on its way."""
        return self._unsettled.keys()

    def offer(self, now: float) -> Offer:
        if self._offer is None or now >= self._deadline:
            self._offer, self._outlook = self._new_offer(now), None
        return self._offer

    def _new_offer(self, now: float) -> Offer:
        spec, probe, health = self.backend.spec, self.backend.spec.probe, self._monitor.health()
        is_awaited = not self._is_answered or (self.may_probe and self._monitor.is_starting)
        self._starting_since = min(self._starting_since, now) if is_awaited else math.inf
        self._count_healthy(health, now)
        young = {k for k, at in self._healthy_since.items() if now < at + spec.failback_seconds}
        return Offer(
            name=self.name,
            priority=spec.priority,
            min_healthy=spec.min_healthy,
            fail_open=probe.fail_open if probe else False,
            is_leader_only=bool(probe and probe.leader_only),
            candidates=self.candidates,
            health=health,
            stored=self._stored,
            given=self.given,
            # A paused backend sends no further write, and so none is ever confirmed.
            unsettled=self.unsettled if now < self._paused_since + _WRITE_SECONDS else (),
            is_stuck=self.is_paused or now >= self._waiting_since + STORE_SECONDS,
            is_frozen=self.is_paused,
            is_starting=is_awaited and now < self._starting_since + START_SECONDS,
            is_leaving=self._is_leaving,
            chosen=self._chosen,
            delayed={family for family, count in young if count == 1},
            recovering={family for family, count in young if count > 1},
        )

    def apply(self, offer: Offer, route: Route, outlook: Outlook, now: float) -> float:
        """Takes in a decision. Returns when another is needed, though nothing else has changed."""
        if outlook is self._outlook and route == self._route:
            return self._deadline
        self._outlook = outlook
        if route != self._route:
            self._offer = None
        given = {k: v.state for k, v in route.verdicts.items() if v.state is not State.ABSENT}
        basis = offer.candidates, self.service, outlook.has_several_clusters
        warnings = [
            *self.source_warnings,
            *self._monitor.warnings,
            *self.report.warnings(offer, route, outlook, self.service, self._monitor),
        ]
        self._obstructed_since = min(self._obstructed_since, now) if route.obstacle else math.inf
        if route.obstacle and now >= self._obstructed_since + STORE_SECONDS:
            problem = "the leader gets no traffic while the slices of {} may have {}"
            warnings.append(("LeftoverEndpoints", problem.format(*route.obstacle)))
        has_new_warnings = warnings != self.warnings
        is_same = self._route and self._route.verdicts == route.verdicts and basis == self._basis
        if not is_same or has_new_warnings:
            self._record_change(now)
            self._expect_write(_differing(given, self.given))
            self.given, self.warnings = given, warnings
        self._route, self._basis, self._chosen = route, basis, route.chosen
        self.decided(offer, outlook, has_new_warnings=has_new_warnings)
        self._is_new &= offer.is_starting

        is_settled = self.is_paused or not now < self._busy_since + STORE_SECONDS < math.inf
        if is_settled and not (self._is_pending and outlook.is_starting):
            self.report.update(self.backend, offer, route, outlook, self._monitor, self.granted_by)
            self._is_pending = False
            self.backend.set_pending(False)
        failback = self.backend.spec.failback_seconds
        deadlines = (
            *(since + STORE_SECONDS for since in (self._waiting_since, self._busy_since)),
            *(since + failback for since in self._healthy_since.values()),
            self._obstructed_since + STORE_SECONDS,
            self._paused_since + _WRITE_SECONDS,
            self._starting_since + START_SECONDS,
            self.report.journal.flush(self.backend, now),
        )
        self._deadline = min((each for each in deadlines if each > now), default=math.inf)
        return self._deadline

    def _changed(self) -> None:
        self._offer = None
        if self._table:
            self._table.changed()

    def _earlier_health(self) -> Callable[[Key, Candidate], Health]:
        serving = {
            (key_of(item), Candidate(item=item).uid)
            for item in self.backend.published()
            if state_of(item.value) is not State.UNREADY
        }
        return lambda key, it: self.report.earlier_health(key, (key, it.uid) in serving)

    def _count_healthy(self, health: Mapping[Key, Health], now: float) -> None:
        if not self.backend.spec.failback_seconds:
            self._healthy_since = {}
            return
        counts = Counter(
            family_of(key[0])
            for key, each in self.candidates.items()
            if each.state is State.READY and not each.is_doubted
            if health.get(key, Health.HEALTHY) in PASSING
        )
        # The delay is for a backend that comes back, not for one that is healthy when it is made.
        since = -math.inf if self._is_new else now
        self._healthy_since = {
            (family, least): self._healthy_since.get((family, least), since)
            for family, count in counts.items()
            for least in {1, self.backend.spec.min_healthy}
            if count >= least
        }

    def _items(self) -> Iterator[Item]:
        candidates, service, has_several_clusters = self._basis
        cluster = has_several_clusters and getattr(self.backend.spec, "cluster", None)
        kept = set()
        for key, (state, _, is_kept) in self._route.verdicts.items() if self._route else ():
            if state is State.ABSENT:
                continue
            if is_kept or not (item := candidates[key].item):
                kept.add(key)
                continue
            if cluster and candidates[key].pod and "hostname" in item.value:
                name = _distinct_hostname(item.value["hostname"], cluster)
                item = attrs.evolve(item, value=item.value | {"hostname": name})
            yield in_state(item, key[0], state, service["spec"])
        for item in self.backend.published() if kept or not self._route else ():
            if (not self._route or key_of(item) in kept) and self.permits(item):
                yield item

    # Following the writes.

    def _record_change(self, now: float) -> None:
        self._made, self._offer = self._made + 1, None
        self._waiting_since = min(self._waiting_since, now)
        self._busy_since = min(self._busy_since, now)
        self._has_news.set()

    def _expect_write(self, keys: Collection[Key]) -> None:
        """Marks these as unsettled, unless the backend is paused and so writes nothing."""
        if not self.is_paused:
            self._unsettled.update(dict.fromkeys(keys, self._made))

    async def _confirm(self, backend: Owner[Any]) -> None:
        while True:
            await self._has_handed.wait()
            handed = self._handed
            await backend.until_published()
            self._confirmed = handed
            self._has_stored.set()

    async def _follow_stored(self, backend: Owner[Any]) -> None:
        settled = -1
        while True:
            began_at = time.monotonic()
            stored = backend.observe(self._read_stored, self._has_stored.set) or {}
            if backend.is_planning:  # A plan shows where each handover ends.
                stored = self._stored if self.is_paused else self.given
            now = time.monotonic()
            self.report.record_traffic(self.backend, self._stored, stored, self._route)
            # What someone else has changed is being repaired, and is not yet refused.
            edited = set() if stored == self.given else _differing(stored, self._stored)
            if edited := edited - self._unsettled.keys():
                self._record_change(now)
                self._expect_write(edited)
            self._stored = self.given if stored == self.given else stored
            del stored, edited
            if settled != self._confirmed:
                settled = self._confirmed
                self._unsettled = {k: n for k, n in self._unsettled.items() if n > settled}
                self._waiting_since = now if settled < self._made else math.inf
                self._busy_since = self._busy_since if settled < self._made else math.inf
            self._changed()
            await asyncio.sleep(max(self.least_pause, pause_after(began_at, len(self._stored))))
            await self._has_stored.wait()

    def _read_stored(self) -> Mapping[Key, State]:
        return best_states((key_of(item), item.value) for item in self.backend.published())


def _differing(one: Mapping[Key, State], other: Mapping[Key, State]) -> set[Key]:
    return {key for key, _ in one.items() ^ other.items()}


def revoked(message: str) -> NotReady:
    return NotReady("RefNotPermitted", message, withdraw=True, despite_pause=True)


def _distinct_hostname(hostname: str, cluster: str) -> str:
    """StatefulSets in several clusters give their Pods the same names."""
    name = f"{hostname}-{cluster}"
    if len(name) <= 63 and "." not in name:
        return name
    return f"{name.replace('.', '-')[:50]}-{digest(name)[:12]}"
