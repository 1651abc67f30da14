"""Deciding a Service's traffic: `route` gives each address a state and a reason. It is pure.

A client uses one IP family, so each is decided by itself, in these steps:

1. Among the backends with `leaderOnly`, one address is the leader.
2. Traffic goes to the fittest addresses, at the lowest priority that has some. A backend counts
   only as far as its endpoints can be stored.
3. What must get no traffic is absent. An address that is itself unready or draining is published as
   such, unless its backend stands by.
4. An address that has traffic keeps it until its successors are stored.
5. An address and port appear once. While one moves between backends, both copies agree.
6. A new leader is published only when no other can be stored.
"""

import enum
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import attrs

from slicekit.controller.builtin.backends.endpoints import RANK, Candidate, Key, State, family_of


class Health(enum.Enum):
    """What the probes of an address say."""

    HEALTHY = enum.auto()
    SUSPECT = enum.auto()
    """Healthy, but its last probe got no answer."""
    UNPROBED = enum.auto()
    FAILING = enum.auto()
    """It answers, and says no."""
    SILENT = enum.auto()
    CUT_OFF = enum.auto()
    """Silent, and no other address has passed since it last did. The fault may be the prober's."""


PASSING = (Health.HEALTHY, Health.SUSPECT)


class Reason(enum.StrEnum):
    """docs/reasons.md explains these."""

    HEALTHY = "Healthy"
    LAST_KNOWN = "LastKnown"
    LAST_HEALTHY = "LastHealthy"
    FAILING_OPEN = "FailingOpen"
    HANDOVER = "Handover"
    STANDBY = "Standby"
    FAILBACK_DELAY = "FailbackDelay"
    SRV_PRIORITY = "SrvPriority"
    DUPLICATE = "Duplicate"
    STARTING = "Starting"
    UNPROBED = "Unprobed"
    PROBE_FAILED = "ProbeFailed"
    NO_ANSWER = "NoAnswer"
    FOLLOWER = "Follower"
    SEVERAL_LEADERS = "SeveralLeaders"
    UNCONFIRMED = "Unconfirmed"
    NOT_READY = "NotReady"
    TERMINATING = "Terminating"
    REMOVED = "Removed"
    NOT_ALLOWED = "NotAllowed"
    NOT_STORED = "NotStored"
    PAUSED = "Paused"
    EXTERNAL_NAME = "ServiceIsExternalName"


class Verdict(NamedTuple):
    state: State
    reason: Reason
    is_kept: bool = False
    """Whether the endpoint is to stay just as it is stored."""


verdict = cache(Verdict)


@attrs.frozen(kw_only=True, eq=False)
class Offer:
    """One backend's part of the table."""

    name: str
    priority: int = 0
    min_healthy: int = 1
    fail_open: bool | None = False
    is_leader_only: bool = False
    candidates: Mapping[Key, Candidate]
    health: Mapping[Key, Health]
    """Of those that are probed. The others count as healthy."""

    stored: Mapping[Key, State]
    given: Mapping[Key, State]
    """What the last decision has it publish."""
    unsettled: Collection[Key] = ()
    """Those for which a write may be on its way."""
    is_stuck: bool = False
    """Whether its writes are overdue."""
    is_frozen: bool = False
    """Whether nothing is written for it, as when it is paused."""

    is_starting: bool = False
    """Whether its source or a first probe is about to answer."""
    is_leaving: bool = False
    chosen: Collection[str] = ()
    """The families in which the last decision gave it traffic."""
    delayed: Collection[str] = ()
    """Those in which it has been healthy for less than `failbackSeconds`."""
    recovering: Collection[str] = ()
    """Those in which it has had `minHealthy` addresses for less than that."""


@attrs.define
class Route:
    """The decision for one backend."""

    verdicts: dict[Key, Verdict] = attrs.Factory(dict)
    chosen: set[str] = attrs.Factory(set)
    is_active: bool = False
    """Whether it has traffic, or will once a write is made."""
    obstacle: tuple[str, str] | None = None
    """The backend and the address whose removal its new leader waits for."""


class _Fitness(enum.IntEnum):
    HEALTHY = 0
    DOUBTED = 1
    DRAINING = 2
    FAILING_OPEN = 3
    NONE = 4


_IF_CHOSEN = Reason.HEALTHY, Reason.LAST_KNOWN, Reason.LAST_HEALTHY, Reason.FAILING_OPEN
_IF_FAILING = {
    Health.UNPROBED: Reason.UNPROBED,
    Health.FAILING: Reason.PROBE_FAILED,
    Health.SILENT: Reason.NO_ANSWER,
    Health.CUT_OFF: Reason.NO_ANSWER,
}
_BY_PROBE = {*_IF_FAILING.values(), Reason.FOLLOWER}
_GONE = Candidate(state=State.ABSENT)


class _Row:
    """One backend's copy of an address. It starts absent, with the reason if it stays so."""

    __slots__ = (
        "candidate",
        "fitness",
        "health",
        "is_chosen",
        "is_kept",
        "key",
        "offer",
        "reason",
        "state",
    )

    def __init__(self, offer: Offer, key: Key, candidate: Candidate, family: str) -> None:
        self.offer, self.key, self.candidate = offer, key, candidate
        self.health = offer.health.get(key, Health.HEALTHY)
        self.state, self.is_chosen, self.is_kept = State.ABSENT, False, False
        self.fitness, self.reason = self._assess(family)

    def _assess(self, family: str) -> tuple[_Fitness, Reason]:
        offer, state, health = self.offer, self.candidate.state, self.health
        if state is State.ABSENT:
            return _Fitness.NONE, Reason.NOT_ALLOWED if self.candidate.refusal else Reason.REMOVED
        if state is State.UNREADY:
            is_doubted = self.candidate.is_doubted
            return _Fitness.NONE, Reason.UNCONFIRMED if is_doubted else Reason.NOT_READY
        if health in PASSING:
            if state is State.DRAINING:
                return _Fitness.DRAINING, Reason.TERMINATING
            if offer.is_leaving:
                return _Fitness.DOUBTED, Reason.TERMINATING
            if self.candidate.is_doubted:
                return _Fitness.DOUBTED, Reason.UNCONFIRMED
            return _Fitness.HEALTHY, Reason.STANDBY
        reason = _IF_FAILING[health]
        if offer.is_leader_only:
            return _Fitness.NONE, Reason.FOLLOWER if health is Health.FAILING else reason
        if offer.fail_open is None:
            may_fail_open = health is Health.CUT_OFF and family in offer.chosen
        else:
            may_fail_open = offer.fail_open and health is not Health.UNPROBED
        may_fail_open &= state is State.READY
        return _Fitness.FAILING_OPEN if may_fail_open else _Fitness.NONE, reason

    @property
    def is_given(self) -> bool:
        return self.offer.given.get(self.key) is State.READY

    @property
    def is_stored(self) -> bool:
        """Whether it is stored as ready, and no write on its way can change that."""
        offer = self.offer
        is_settled = offer.is_stuck or self.key not in offer.unsettled
        return is_settled and offer.stored.get(self.key) is State.READY

    @property
    def is_refused(self) -> bool:
        """Whether it is not stored as ready, and cannot be expected to be."""
        offer = self.offer
        if offer.stored.get(self.key) is State.READY:
            return False
        return offer.is_stuck or (self.is_given and self.key not in offer.unsettled)

    def can_serve(self, needs_port: bool) -> bool:
        return not self.is_refused and (bool(self.key[1]) or not needs_port)

    def may_be_stored_unlike(self, state: State) -> bool:
        stored = self.offer.stored.get(self.key, state)
        return stored is not state or self.key in self.offer.unsettled

    def set(self, state: State, reason: Reason, *, is_kept: bool = False) -> None:
        self.state, self.reason, self.is_kept = state, reason, is_kept


def route(
    offers: Sequence[Offer],
    *,
    remains: Collection[tuple[str, Key]] = (),
    is_always_ready: bool = False,
    needs_port: bool = False,
) -> dict[str, Route]:
    """By the backends' names. `is_always_ready` is the Service's `publishNotReadyAddresses`.

    `remains` are the endpoints that backends which have left may still have, each with the name.
    With `needs_port`, an endpoint that has no port can be published, but serves nobody.
    """
    families = defaultdict(list)
    for offer in offers:
        gone = (offer.stored.keys() | offer.unsettled) - offer.candidates.keys()
        for key, candidate in (*offer.candidates.items(), *((key, _GONE) for key in gone)):
            family = family_of(key[0])
            families[family].append(_Row(offer, key, candidate, family))
    routes = {offer.name: Route() for offer in offers}
    for family, rows in families.items():
        _Family(family, offers, rows, needs_port).decide(is_always_ready)
        for name, obstacle in _fence_leader(rows, remains):
            routes[name].obstacle = obstacle
        for row in rows:
            mine = routes[row.offer.name]
            mine.verdicts[row.key] = verdict(row.state, row.reason, row.is_kept)
            if row.is_chosen:
                mine.chosen.add(family)
                mine.is_active = mine.is_active or row.can_serve(needs_port)
    return routes


class _Family:
    """The rows of one IP family. Each step changes their states and reasons."""

    def __init__(
        self, family: str, offers: Sequence[Offer], rows: Sequence[_Row], needs_port: bool
    ) -> None:
        self._needs_port = needs_port
        self._family = family
        self._rows = rows
        self._leader_offers = [each for each in offers if each.is_leader_only]
        self._leader_rows = [row for row in rows if row.offer.is_leader_only]
        # The best priority that is about to answer, and the worst that has traffic.
        self._awaited = min((o.priority for o in offers if o.is_starting), default=math.inf)
        self._in_use = max((o.priority for o in offers if family in o.chosen), default=-1)

    def decide(self, is_always_ready: bool) -> None:
        self._elect_leader()
        chosen = self._choose()
        self._publish_unready(chosen, is_always_ready)
        self._hand_over(chosen)
        by_address = defaultdict(list)
        for row in self._rows:
            by_address[row.key[0]].append(row)
            stored = row.offer.stored.get(row.key, State.ABSENT) if row.offer.is_frozen else None
            if stored:
                row.set(stored, row.reason if row.state is stored else Reason.PAUSED, is_kept=True)
        for copies in by_address.values():
            if len(copies) > 1:
                _publish_once(copies)

    def _elect_leader(self) -> None:
        claims = [row for row in self._leader_rows if row.fitness < _Fitness.NONE]
        # Silence counts as soon as another says yes.
        sure = [row for row in claims if row.health is Health.HEALTHY]
        best = [row for row in sure or claims if row.is_given]
        is_early = not best and any(each.is_starting for each in self._leader_offers)
        if not best and sure and not is_early:
            first = min((row.fitness, row.offer.priority) for row in sure)
            best = [row for row in sure if (row.fitness, row.offer.priority) == first]
        leaders = {row.key for row in best}
        if _is_one_server(leaders):
            with_other_ports = {row.key for row in claims if _is_one_server({*leaders, row.key})}
            leaders = with_other_ports if _is_one_server(with_other_ports) else leaders
        else:
            leaders = set()
        for row in claims:
            if row.key not in leaders:
                row.fitness = _Fitness.NONE
                row.reason = Reason.STARTING if is_early else Reason.SEVERAL_LEADERS
                if row.health is Health.SUSPECT:
                    row.reason = Reason.NO_ANSWER

    def _choose(self) -> list[_Row]:
        """Makes ready the addresses that get traffic, and returns them."""
        classes = defaultdict(list)
        for row in self._rows:
            if row.fitness < _Fitness.NONE:
                is_delayed = row.fitness is _Fitness.HEALTHY and self._is_delayed(row.offer)
                classes[row.fitness, is_delayed].append(row)
                row.reason = Reason.FAILBACK_DELAY if is_delayed else row.reason
        for _, rows in sorted(classes.items()):
            if self._choose_by_priority(rows):
                break
        chosen = [row for row in self._rows if row.is_chosen]
        # Some proxies never use a terminating endpoint. Kubernetes accepts that for Pods, and so
        # do we, unless it is our probe that leaves them nothing else.
        is_our_doing = any(row.reason in _BY_PROBE for row in self._rows)
        for row in chosen:
            if row.fitness is _Fitness.DRAINING and row.candidate.pod and not is_our_doing:
                row.set(State.DRAINING, Reason.TERMINATING)
            else:
                row.set(State.READY, _IF_CHOSEN[row.fitness])
        return chosen

    def _choose_by_priority(self, rows: Iterable[_Row]) -> bool:
        """For rows that are equally fit. Returns whether less fit ones must do without."""
        is_served = False
        tiers = defaultdict(list)
        for row in rows:
            tiers[row.offer.priority].append(row)
        for priority, tier in sorted(tiers.items()):
            offers = {row.offer for row in tier}
            is_healthy = tier[0].fitness is _Fitness.HEALTHY
            may_be_outdone = self._awaited < (priority if is_healthy else math.inf)
            if may_be_outdone and not any(self._family in each.chosen for each in offers):
                for row in tier:
                    row.reason = Reason.STARTING if is_healthy else row.reason
                continue
            best = _of_best_srv_priority(tier)
            for row in best:
                row.is_chosen = True
            count = len({row.key for row in best if row.can_serve(self._needs_port)})
            is_served |= count > 0
            is_recovering = priority < self._in_use and any(
                self._family in each.recovering for each in offers
            )
            if count >= max(each.min_healthy for each in offers) and not is_recovering:
                break
        return is_served

    def _is_delayed(self, offer: Offer) -> bool:
        is_returning = offer.priority < self._in_use and self._family not in offer.chosen
        return is_returning and self._family in offer.delayed

    def _publish_unready(self, chosen: Sequence[_Row], is_always_ready: bool) -> None:
        priorities = {row.offer.priority for row in chosen}
        worst = max(priorities, default=self._awaited)
        for row in self._rows:
            offer, state = row.offer, row.candidate.state
            if row.is_chosen or offer.priority > worst:
                continue
            # `publishNotReadyAddresses` overrides health, but neither a priority nor a leader.
            is_outranked = bool(priorities) and offer.priority not in priorities
            if is_outranked and (is_always_ready or self._is_delayed(offer)):
                continue
            if row.fitness is _Fitness.DRAINING:
                row.state = state
            elif not offer.is_leader_only and (
                row.reason is Reason.NOT_READY or (is_always_ready and row.reason in _BY_PROBE)
            ):
                row.state = State.UNREADY

    def _hand_over(self, chosen: Sequence[_Row]) -> None:
        ready = [row for row in chosen if row.state is State.READY]
        coming = [row for row in ready if not (row.is_stored or row.is_refused)]
        is_covered = any(row.is_stored and row.can_serve(self._needs_port) for row in ready)
        if coming and is_covered:  # A second copy of what is stored will never come.
            stored = {(r.key[0], port) for r in ready if r.is_stored for port in _ports(r)}
            coming = [r for r in coming if any((r.key[0], p) not in stored for p in _ports(r))]
        if not coming and (is_covered or self._awaited == math.inf):
            return
        moving = {row.key[0] for row in coming}
        # An address that is replaced within its slices needs no write of its own.
        replaced = {(row.offer, row.key[1]) for row in coming}
        for row in self._rows:
            is_deposed = row.offer.is_leader_only and row.fitness is _Fitness.NONE
            if row.is_chosen or not row.is_stored or not row.is_given or is_deposed:
                continue
            if row.fitness <= _Fitness.DOUBTED or row.key[0] in moving:
                must_stay = True
            elif coming:
                must_stay = not is_covered and (row.offer, row.key[1]) not in replaced
            else:
                must_stay = row.reason is Reason.REMOVED
            if must_stay and row.reason is not Reason.NOT_ALLOWED:
                row.set(State.READY, Reason.HANDOVER, is_kept=True)


def _is_one_server(keys: Collection[Key]) -> bool:
    """One address may run several, which then have different numbers for a port of the Service."""
    ports = {port for _, each in keys for port in each}
    return len({address for address, _ in keys}) == 1 and len({p[0] for p in ports}) == len(ports)


def _fence_leader(
    rows: Sequence[_Row], remains: Collection[tuple[str, Key]]
) -> Iterator[tuple[str, tuple[str, str]]]:
    """Holds a new leader back while another may be stored. Yields its backend and obstacle."""
    rows = [row for row in rows if row.offer.is_leader_only]
    for row in rows:
        if row.state is State.ABSENT or row.is_kept or row.key in row.offer.given:
            continue
        # Nothing records whether a backend that has left had `leaderOnly`.
        stored = [each for each in remains if family_of(each[1][0]) == family_of(row.key[0])]
        stored += (
            (other.offer.name, other.key)
            for other in rows
            if other.may_be_stored_unlike(State.UNREADY) or other.is_given
        )
        if others := [(name, key[0]) for name, key in stored if not _is_one_server({key, row.key})]:
            row.set(State.ABSENT, Reason.HANDOVER)
            yield row.offer.name, min(others)


def _of_best_srv_priority(rows: Sequence[_Row]) -> list[_Row]:
    """Of the records of one name, those of the lowest priority that can be stored."""
    best: dict[tuple[Offer, str], int] = {}
    for row in rows:
        if (srv := row.candidate.srv) and not row.is_refused:
            best[row.offer, srv[0]] = min(best.get((row.offer, srv[0]), srv[1]), srv[1])
    first = []
    for row in rows:
        srv = row.candidate.srv
        if not srv or srv[1] <= best.get((row.offer, srv[0]), srv[1]):
            first.append(row)
        elif row.fitness is _Fitness.HEALTHY:
            row.reason = Reason.SRV_PRIORITY
    return first


def _ports(row: _Row) -> Collection[object]:
    return row.key[1] or [None]


def _publish_once(copies: Sequence[_Row]) -> None:
    """For the rows of one address. A row gives way to a better one that has its ports."""

    def order(row: _Row) -> tuple[object, ...]:
        claim = not row.is_stored, row.is_refused, not row.is_given
        return RANK[row.state], not row.is_chosen, claim, row.offer.priority, row.offer.name

    holders: dict[object, _Row] = {}
    for row in sorted((each for each in copies if each.state is not State.ABSENT), key=order):
        ports = _ports(row)
        better = [holders[port] for port in ports if port in holders]
        is_ready = row.state is State.READY
        # A stored copy waits for its successor, and a refused one may yet be the first stored.
        may_stay = is_ready and (row.is_stored or row.is_refused)
        if not better or row.offer.is_frozen or (is_ready and len(better) < len(ports)):
            holders = dict.fromkeys(ports, row) | holders
        elif not may_stay or all(each.is_stored for each in better):
            row.set(State.ABSENT, Reason.DUPLICATE if row.is_chosen else row.reason)
    # A copy in another state must be gone first, since proxies would use either.
    for row in copies:
        if row.state is State.ABSENT or row.state is row.offer.given.get(row.key) or row.is_kept:
            continue
        for other in copies:
            is_same = any(port in _ports(row) for port in _ports(other))
            is_going = other is not row and other.state is State.ABSENT and not other.offer.is_stuck
            if is_same and is_going and other.may_be_stored_unlike(row.state):
                row.set(State.ABSENT, Reason.HANDOVER)
                break
