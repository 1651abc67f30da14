"""What a backend's status, Events and metrics say about its addresses."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any

from prometheus_client import Gauge

from slicekit.controller import Kind, NotReady, Owner
from slicekit.controller.builtin.backends.endpoints import SERVING, family_of_address
from slicekit.controller.builtin.backends.failover import Mode
from slicekit.controller.builtin.backends.probes.health import State
from slicekit.controller.builtin.backends.spec import CONTROLLER_NAMES, BackendStatus, Role

Tally = Mapping[str, Counter[State]]
"""How many endpoints of each family are in each state."""

_ADDRESSES = {
    field: Gauge(f"slicekit_backend_{name}", text, ["controller"])
    for field, name, text in (
        ("total_addresses", "addresses", "Addresses of all backends."),
        ("ready_addresses", "ready_addresses", "Addresses that take traffic."),
        ("healthy_addresses", "healthy_addresses", "Addresses that are fit to take traffic."),
    )
}
_BACKENDS = Gauge("slicekit_backends", "Backends, by their role.", ["controller", "role"])


def status_of(
    tally: Tally, modes: Mapping[str, Mode], active: tuple[str, ...], *, may_fail_open: bool
) -> BackendStatus:
    ready = healthy = ready_and_healthy = 0
    for family, counts in tally.items():
        serving = sum(counts[state] for state in SERVING[modes[family]])
        # If none has passed a probe since a restart, they are serving because they failed open.
        fit = counts[State.UP] and counts[State.UP] + counts[State.PRESUMED]
        fit = fit if may_fail_open else counts[State.UP] + counts[State.PRESUMED]
        ready += serving
        ready_and_healthy += min(serving, fit)
        healthy += fit + counts[State.RESERVE] + counts[State.DRAINING]
    if ready:
        role = Role.ACTIVE if ready_and_healthy else Role.FAILING_OPEN
    else:
        role = Role.STANDBY if any(each[State.UP] for each in tally.values()) else Role.DOWN
    total = sum(counts.total() for counts in tally.values())
    return BackendStatus(
        role=role,
        active_backends=active,
        addresses=f"{ready}/{total}",
        ready_addresses=ready,
        healthy_addresses=healthy,
        total_addresses=total,
    )


def note_move(backend: Owner[Any], name: str, old: Collection[str], new: Collection[str]) -> None:
    """On the backends that lose the traffic, and on those that gain it."""
    if old and set(old).isdisjoint(new) and (name in old or name in new):
        # Equal Events are recorded once, and traffic may move the same way again.
        now = datetime.now(UTC).strftime("%H:%M:%S UTC")
        backend.note(
            "TrafficMoved",
            f"at {now}, the traffic of Service {backend.spec.service_name} moved "
            f"from {', '.join(old)} to {', '.join(new)}",
        )


def warn_of_outages(
    backend: Owner[Any],
    tally: Tally,
    modes: Mapping[str, Mode],
    results: Iterable[tuple[str, str | None]],
) -> None:
    """`results` has each probed address, with the reason if it fails."""
    by_family = defaultdict(list)
    for address, failure in results:
        by_family[family_of_address(address)].append((address, failure))
    for family, probed in by_family.items():
        if not all(failure for _, failure in probed):
            continue
        if not backend.spec.probe.fail_open:
            outcome = "failOpen is off"
        elif modes[family] is Mode.FAIL_OPEN or tally[family][State.PRESUMED]:
            outcome = "all are published as ready"
        else:
            outcome = "the Service has other addresses"
        address, failure = min(probed)
        backend.warn(
            "AllProbesFailing",
            f"every {family} address fails its probe ({address}: {failure}); {outcome}",
        )


@contextmanager
def reporting_withdrawal(backend: Owner[Any]) -> Iterator[None]:
    """A backend whose endpoints are withdrawn has no addresses, and starts afresh afterwards."""
    try:
        yield
    except NotReady as error:
        if error.withdraw:
            backend.set_status(BackendStatus())
            backend.state.clear()
        raise


def export_metrics(kind: Kind, statuses: Callable[[], Iterable[BackendStatus]]) -> None:
    def total(field: str) -> int:
        return sum(getattr(each, field) for each in statuses())

    def count(role: Role) -> int:
        return sum(each.role is role for each in statuses())

    for field, gauge in _ADDRESSES.items():
        gauge.labels(CONTROLLER_NAMES[kind]).set_function(partial(total, field))
    for role in Role:
        _BACKENDS.labels(CONTROLLER_NAMES[kind], role.value).set_function(partial(count, role))
