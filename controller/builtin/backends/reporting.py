"""What a backend's status, warnings, Events, log lines and metrics say about the table.

A leader's followers count as healthy, and so does an address that passes another backend's probe.
The total includes terminating addresses. In `addressStates`, those with a reason of their own come
before those that only stand by. A message has up to 200 characters and never quotes a reply, and
`since` outlasts a restart. `grantedBy` is `CLUSTER/NAMESPACE`, and the local cluster's name is
empty.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from heapq import nsmallest
from typing import Any

import attrs
from prometheus_client import Gauge

from slicekit.controller import Kind, Object, Owner
from slicekit.controller.builtin.backends.endpoints import Key, State, family_of
from slicekit.controller.builtin.backends.journal import Journal
from slicekit.controller.builtin.backends.probes.monitor import Monitor
from slicekit.controller.builtin.backends.routing import PASSING, Health, Offer, Reason, Route
from slicekit.controller.builtin.backends.spec import (
    CONTROLLER_NAMES,
    MOST_ADDRESSES_LISTED,
    AddressStatus,
    BackendStatus,
    Role,
)
from slicekit.controller.builtin.backends.target_service import placement_warnings

_ADDRESSES = {
    field: Gauge(f"slicekit_backend_{name}", text, ["controller"])
    for field, name, text in (
        ("total_addresses", "addresses", "Addresses of all backends."),
        ("ready_addresses", "ready_addresses", "Addresses that take traffic."),
        ("healthy_addresses", "healthy_addresses", "Addresses that are fit to take traffic."),
    )
}
_BACKENDS = Gauge("slicekit_backends", "Backends, by their role.", ["controller", "role"])
_NAMED_IN_A_LINE = 5
# These concern whole backends, so the status lists the addresses with other reasons first.
_COMMON = (Reason.STANDBY, Reason.FAILBACK_DELAY, Reason.DUPLICATE, Reason.EXTERNAL_NAME)

_Address = tuple[str, int | None]
"""With its port, if it has just one."""


@attrs.frozen(kw_only=True)
class Outlook:
    """What a decision says about the whole Service."""

    backends: int
    active: tuple[str, ...]
    is_starting: bool
    families_with_leader: Collection[str]
    has_several_clusters: bool
    passing: Collection[str]
    """The addresses that pass some backend's probe, if there are several backends."""
    has_leftovers: bool
    leftover_problem: str | None


class Report:
    """One backend's view of the decisions."""

    def __init__(self, name: str) -> None:
        self.status: BackendStatus | None = None
        self.journal = Journal()
        self._name = name
        self._since: dict[_Address, tuple[str, str]] = {}  # A reason other than Healthy, and when.
        self._last_active: tuple[str, ...] = ()
        self._was_failing_open = False

    def inherit(self, status: Object) -> None:
        self._last_active = tuple(status.get("activeBackends", ()))
        # The first release had no role.
        reasons = [each.get("reason") for each in status.get("conditions") or ()]
        role = status.get("role", Role.FAILING_OPEN.value if "AllProbesFailing" in reasons else "")
        self._was_failing_open = role == Role.FAILING_OPEN.value
        for each in status.get("addressStates", ()):
            self._since[each["address"], each.get("port")] = each["reason"], each["since"]

    def earlier_health(self, key: Key, is_serving: bool) -> Health:
        """What the stored status and slices say about an address that has not been probed."""
        if is_serving:
            return Health.CUT_OFF if self._was_failing_open else Health.HEALTHY
        reason, _ = self._since.get(_address(key), ("", ""))
        has_failed = reason in (Reason.PROBE_FAILED, Reason.NO_ANSWER)
        return Health.SILENT if has_failed else Health.UNPROBED

    def warnings(
        self, offer: Offer, route: Route, outlook: Outlook, service: Object, monitor: Monitor
    ) -> Iterator[tuple[str, str]]:
        if outlook.leftover_problem:
            yield "LeftoverEndpoints", outlook.leftover_problem
        ready = [key for key, each in route.verdicts.items() if each.state is State.READY]
        is_shared = len(outlook.active) > 1
        yield from placement_warnings(service, offer.candidates, ready, is_shared=is_shared)
        if rivals := [
            k[0] for k, v in route.verdicts.items() if v.reason is Reason.SEVERAL_LEADERS
        ]:
            yield "SeveralLeaders", f"{min(rivals)} says that it leads, and so does another address"
        hopeful = set(outlook.families_with_leader if offer.is_leader_only else ())
        hopeful |= {family_of(k[0]) for k, h in offer.health.items() if h in PASSING}
        hopeful |= {family_of(k[0]) for k in offer.health if not monitor.failure(k)}
        for family in sorted({family_of(key[0]) for key in offer.health} - hopeful):
            key = min((key for key in offer.health if family_of(key[0]) == family), key=_order)
            if family in route.chosen:
                which = "all are" if offer.fail_open else "the last healthy ones are"
                outcome = f"{which} published as ready"
            elif outlook.active:
                outcome = "the Service has other addresses"
            else:
                outcome = "none gets traffic"
            failure = f"{key[0]}: {monitor.failure(key)}"
            yield (
                "AllProbesFailing",
                f"every {family} address fails its probe ({failure}); {outcome}",
            )

    def update(
        self,
        backend: Owner[Any],
        offer: Offer,
        route: Route,
        outlook: Outlook,
        monitor: Monitor,
        granted_by: str | None,
    ) -> None:
        """Sets the status. It counts what is stored, whatever was decided."""
        reasons: dict[Key, Reason] = {}
        ready = healthy = total = failing_open = 0
        for key, (state, reason, _) in route.verdicts.items():
            is_stored = offer.stored.get(key) is State.READY
            if state is State.READY and not is_stored:
                reason = Reason.NOT_STORED
            if reason is not Reason.REMOVED:
                reasons[key] = reason
            ready += is_stored or reason is Reason.DUPLICATE
            failing_open += reason is Reason.FAILING_OPEN
            candidate = offer.candidates.get(key)
            if candidate and candidate.state is not State.ABSENT:
                total += 1
                # A replica fails the primary's probe, and the primary fails the replicas'.
                healthy += (candidate.state is not State.UNREADY and not candidate.is_doubted) and (
                    offer.health.get(key, Health.HEALTHY) in PASSING
                    or reason is Reason.FOLLOWER
                    or (reason is Reason.PROBE_FAILED and key[0] in outlook.passing)
                )
        if ready:
            role = Role.FAILING_OPEN if failing_open >= ready else Role.ACTIVE
        else:
            role = Role.STANDBY if healthy and outlook.active and not route.chosen else Role.DOWN
        status = BackendStatus(
            role=role,
            active_backends=outlook.active,
            service_backends=outlook.backends,
            addresses=f"{ready}/{total}",
            ready_addresses=ready,
            healthy_addresses=healthy,
            total_addresses=total,
            address_reasons={str(k): count for k, count in Counter(reasons.values()).items()}
            or None,
            address_states=tuple(self._list(offer, reasons, monitor)),
            granted_by=granted_by,
        )
        if status != self.status:
            backend.set_status(status)
        self.status, self._was_failing_open = status, role is Role.FAILING_OPEN
        old, new = self._last_active, outlook.active
        if old and new and set(old).isdisjoint(new) and self._name in (*old, *new):
            move = f"moved from {', '.join(old)} to {', '.join(new)}"
            news = f"the traffic of Service {backend.spec.service_name} {move}"
            self.journal.add("backends", "TrafficMoved", news)
        self._last_active = new or old

    def _list(
        self, offer: Offer, reasons: Mapping[Key, Reason], monitor: Monitor
    ) -> Iterator[AddressStatus]:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        unusual = [key for key, reason in reasons.items() if reason is not Reason.HEALTHY]
        earlier, self._since = self._since, {}
        for key in unusual:
            last = earlier.get(_address(key))
            is_same = last and last[0] == reasons[key]
            self._since[_address(key)] = last if last and is_same else (reasons[key], now)
        for key in nsmallest(
            MOST_ADDRESSES_LISTED, unusual, key=lambda k: (reasons[k] in _COMMON, _order(k))
        ):
            candidate, (address, port) = offer.candidates.get(key), _address(key)
            refusal = candidate and candidate.refusal
            yield AddressStatus(
                address=address,
                port=port,
                pod=candidate.pod if candidate else None,
                state=str(offer.stored.get(key, State.ABSENT)),
                reason=str(reasons[key]),
                message=": ".join(refusal)[:200] if refusal else monitor.failure(key),
                since=self._since[address, port][1],
            )

    def record_traffic(
        self,
        backend: Owner[Any],
        before: Mapping[Key, State],
        after: Mapping[Key, State],
        route: Route | None,
    ) -> None:
        """Logs each stored change of traffic. Those that follow probes are Events too."""
        if before == after or backend.is_planning:
            return
        old, new = ({k for k, v in each.items() if v is State.READY} for each in (before, after))
        if old == new:
            return

        def with_reason(key: Key) -> str:
            found = route.verdicts.get(key) if route else None
            if found and found.state is State.READY:  # The table has yet to hear why.
                return key[0]
            return f"{key[0]} ({found.reason if found else Reason.REMOVED})"

        news = f"Service {backend.spec.service_name}"
        if new - old:
            news += f" now sends traffic to {_some(key[0] for key in new - old)}"
        if old - new:
            news += " and" if new - old else ""
            news += f" no longer sends traffic to {_some(map(with_reason, old - new))}"
        news += f"; {len(new)} of this backend's addresses have traffic"
        self.journal.add("addresses", "TrafficChanged", news, is_event=bool(backend.spec.probe))


def _address(key: Key) -> _Address:
    return key[0], next(iter(key[1]))[1] if len(key[1]) == 1 else None


def _order(key: Key) -> tuple[object, ...]:
    return key[0], sorted(key[1])


def _some(names: Iterable[str]) -> str:
    all_names = sorted(names)
    more = len(all_names) - _NAMED_IN_A_LINE
    return ", ".join(all_names[:_NAMED_IN_A_LINE]) + (f" and {more} more" if more > 0 else "")


def export_metrics(kind: Kind, statuses: Callable[[], Iterable[BackendStatus]]) -> None:
    def total(field: str) -> int:
        return sum(getattr(each, field) for each in statuses())

    def count(role: Role) -> int:
        return sum(each.role is role for each in statuses())

    for field, gauge in _ADDRESSES.items():
        gauge.labels(CONTROLLER_NAMES[kind]).set_function(partial(total, field))
    for role in Role:
        _BACKENDS.labels(CONTROLLER_NAMES[kind], role.value).set_function(partial(count, role))
