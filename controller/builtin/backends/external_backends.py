"""`external-backends`: machines outside the cluster, behind an ordinary Service.

A poll waits only for the names and addresses that are new. The trigger repeats the lookups and the
probes, and causes a poll when one of them has a new result.
"""

import time
from collections.abc import AsyncIterator, Iterable, Mapping
from functools import partial

from slicekit.controller import (
    Controller,
    EndpointSlices,
    Item,
    Object,
    Owner,
    Polled,
    Template,
    endpoint,
)
from slicekit.controller.builtin.backends.alarm import Alarm
from slicekit.controller.builtin.backends.allowlist import Allowlist
from slicekit.controller.builtin.backends.coordination import Coordinator, Participant, tracker_of
from slicekit.controller.builtin.backends.dns.nameserver import Nameserver
from slicekit.controller.builtin.backends.dns.resolution import Names
from slicekit.controller.builtin.backends.dns.resolver import Question, Resolver
from slicekit.controller.builtin.backends.endpoints import (
    SERVING,
    Assessed,
    address_of,
    is_serving,
    is_terminating,
    takes_traffic,
)
from slicekit.controller.builtin.backends.external_spec import ExternalBackend
from slicekit.controller.builtin.backends.external_targets import (
    Inheritance,
    Ports,
    allowed_targets,
    find_targets,
    stored_targets,
)
from slicekit.controller.builtin.backends.probes.health import HEALTHY, State
from slicekit.controller.builtin.backends.probes.monitor import Monitor
from slicekit.controller.builtin.backends.reporting import reporting_withdrawal
from slicekit.controller.builtin.backends.roster import (
    Details,
    Drain,
    Roster,
    Target,
    rank_srv_targets,
)
from slicekit.controller.builtin.backends.spec import CONTROLLER_NAMES, EXTERNAL_BACKEND
from slicekit.controller.builtin.backends.target_service import (
    service_of,
    template,
    warn_of_local_policy,
    warn_of_missing_hints,
)
from slicekit.controller.builtin.service_spec import hints_for

# Each lookup and probe has a timeout of its own. This is above the sum for the largest spec.
_POLL_TIMEOUT = 3600
_HANDOVER_POLL_SECONDS = 0.25

_Backend = Owner[ExternalBackend]


def external_backends(
    identity: str, allowlist: Allowlist, coordinator: Coordinator, nameservers: Iterable[Nameserver]
) -> Controller:
    resolver = Resolver(nameservers)

    def prepare(backend: _Backend) -> Template:
        with reporting_withdrawal(backend):
            warn_of_local_policy(backend, service_of(backend))
            return template(backend)

    def tracker(backend: _Backend) -> _Tracker:
        return tracker_of(backend, lambda: _Tracker(backend, allowlist, coordinator, resolver))

    async def fetch(backend: _Backend) -> list[Item]:
        return await tracker(backend).poll(backend)

    def trigger(backend: _Backend) -> AsyncIterator[None]:
        return tracker(backend).changes(backend)

    return Controller(
        identity,
        name=CONTROLLER_NAMES[EXTERNAL_BACKEND],
        owner=ExternalBackend,
        when=lambda backend: backend.spec.controller_name == identity,
        template=prepare,
        children=EndpointSlices(fill_items=50),
        source=Polled(fetch, interval=None, timeout=_POLL_TIMEOUT, trigger=trigger),
        reads=coordinator.directory.reads,
    )


class _Tracker:
    """One backend from poll to poll."""

    def __init__(
        self, backend: _Backend, allowlist: Allowlist, coordinator: Coordinator, resolver: Resolver
    ) -> None:
        self._allowlist = allowlist
        self._resolver = resolver
        self._participant = Participant(coordinator, backend)
        self._monitor: Monitor[Target] = Monitor(coordinator.prober, self._participant.alarm.ring)
        self._names = Names()
        self._lookup_is_due = Alarm()
        self._roster: Roster | None = None
        self._inheritance = Inheritance({})

    def changes(self, backend: _Backend) -> AsyncIterator[None]:
        return self._participant.changes(
            partial(self._monitor.run, backend), partial(self._follow_names, backend)
        )

    async def poll(self, backend: _Backend) -> list[Item]:
        spec, service = backend.spec, service_of(backend)
        ports = Ports(backend, service["spec"])
        roster = self._roster = self._roster or self._inherit(backend, ports)
        wanted = await self._wanted(backend, ports, service["spec"]["ipFamilies"])
        states = await self._states(backend, ports, wanted)

        now = time.monotonic()
        if ends := roster.update(wanted, spec.drain_seconds, now, self._allowlist.allows):
            backend.poll_in(min(ends) - now)
        endpoints: list[Assessed] = [
            (_endpoint(service, ports, target, details), states[target])
            for target, details in wanted.items()
        ]
        for target, (details, is_healthy, _) in roster.draining.items():
            if target.family in service["spec"]["ipFamilies"]:
                item = _endpoint(service, ports, target, details, terminating=True)
                endpoints.append((item, State.DRAINING if is_healthy else State.DOWN))
        items = self._participant.publish(
            backend,
            service,
            endpoints,
            self._monitor.results(),
            lambda each: self._allowlist.allows(address_of(each)),
        )

        modes = self._participant.modes
        fit = {each for each in wanted if states[each] in SERVING[modes[each.family]] & HEALTHY}
        roster.record_published(wanted, fit)
        warn_of_missing_hints(backend, service, items, is_shared=self._participant.shares_traffic)
        return items

    def _inherit(self, backend: _Backend, ports: Ports) -> Roster:
        """Starts from what is published, so that a restart changes nothing."""
        active: dict[Target, Drain] = {}
        draining: dict[Target, Drain] = {}
        for target, value in stored_targets(backend, ports).items():
            details = Details(value.get("zone"), value.get("hostname"))
            (draining if is_terminating(value) else active)[target] = Drain(
                details, is_serving(value)
            )
        self._inheritance = Inheritance(active)
        return Roster(active, draining)

    async def _wanted(
        self, backend: _Backend, ports: Ports, families: list[str]
    ) -> Mapping[Target, Details]:
        spec = backend.spec
        self._names.want(spec.dns_names, [each.name for each in spec.srv_names], families)
        while questions := self._names.unasked():  # SRV records bring new names.
            await self._look_up(backend, questions)
        self._lookup_is_due.ring()
        for failure in self._names.failures:
            backend.warn("DNSFailed", f"{failure}; any addresses that it had are kept")
        found = list(find_targets(backend, self._names, ports))
        found += self._inheritance.unexplained(backend, found, self._names.unanswered)
        return allowed_targets(backend, found, self._allowlist, families)

    async def _follow_names(self, backend: _Backend) -> None:
        while True:
            self._lookup_is_due.ring_at(self._names.deadline)
            await self._lookup_is_due.wait()
            if await self._look_up(backend, self._names.expired(time.monotonic())):
                self._participant.alarm.ring()

    async def _look_up(self, backend: _Backend, questions: list[Question]) -> bool:
        results = await self._resolver.ask_all(backend.namespace, questions)
        return self._names.record(results, time.monotonic())

    async def _states(
        self, backend: _Backend, ports: Ports, wanted: Mapping[Target, Details]
    ) -> dict[Target, State]:
        def published() -> dict[Target, bool]:
            is_standby = self._participant.is_standby(backend)
            return {
                target: is_serving(value)
                for target, value in stored_targets(backend, ports).items()
                # An address that is not needed is unready whatever its health.
                if is_serving(value) or not (is_standby or wanted.get(target, Details()).srv_name)
            }

        candidates = ((each, each.address, ports.of(each)) for each in wanted)
        self._monitor.watch(backend, candidates, published)
        await self._monitor.probe_new(backend)
        states = {each: self._monitor.state(each) for each in wanted}
        if backend.spec.srv_names:
            stored = stored_targets(backend, ports)
            serving = {each for each, value in stored.items() if takes_traffic(value)}
            ranked, is_handing_over = rank_srv_targets(
                wanted, states, () if backend.is_planning else serving
            )
            states |= ranked
            if is_handing_over:
                backend.poll_in(_HANDOVER_POLL_SECONDS)
        return states


def _endpoint(
    service: Object, ports: Ports, target: Target, details: Details, *, terminating: bool = False
) -> Item:
    ready = not terminating or service["spec"].get("publishNotReadyAddresses", False)
    distribution = service["spec"].get("trafficDistribution")
    return endpoint(
        target.address,
        ports=ports.of(target),
        ready=ready,
        serving=True,
        terminating=terminating,
        hostname=details.hostname,
        zone=details.zone,
        hints=hints_for(distribution, details.zone, None) if ready else None,
    )
