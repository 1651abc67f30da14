"""`pod-backends`: Pods that a Service's own selector cannot reach.

A backend that is alone on its Service and has no probe publishes each Pod by itself, and only
counts. Any other is judged as a whole at each change, in `combine`.
"""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import cache, partial

from slicekit.controller import (
    NODE,
    POD,
    Controller,
    EndpointSlices,
    Item,
    Members,
    Object,
    Owner,
    Selection,
    Template,
)
from slicekit.controller.builtin.backends.alarm import Alarm
from slicekit.controller.builtin.backends.allowlist import Allowlist
from slicekit.controller.builtin.backends.coordination import Coordinator, Participant, tracker_of
from slicekit.controller.builtin.backends.endpoints import (
    address_of,
    family_of,
    is_serving,
    is_terminating,
    not_serving,
    ports_of,
)
from slicekit.controller.builtin.backends.failover import Mode
from slicekit.controller.builtin.backends.grants import GRANTS
from slicekit.controller.builtin.backends.multus import NETWORK_STATUS
from slicekit.controller.builtin.backends.pod_reach import Reach
from slicekit.controller.builtin.backends.pod_spec import PodBackend
from slicekit.controller.builtin.backends.probes.health import HEALTHY, State
from slicekit.controller.builtin.backends.probes.monitor import Monitor
from slicekit.controller.builtin.backends.reporting import (
    reporting_withdrawal,
)
from slicekit.controller.builtin.backends.spec import CONTROLLER_NAMES, POD_BACKEND
from slicekit.controller.builtin.backends.target_service import (
    service_of,
    template,
    warn_of_local_policy,
    warn_of_missing_hints,
)
from slicekit.controller.builtin.pods import POD_FIELDS, ready_since

__all__ = ["PodBackend", "pod_backends"]

_PODS = POD.only(*POD_FIELDS, "spec.hostNetwork", ("metadata", "annotations", NETWORK_STATUS))

_Backend = Owner[PodBackend]
_Key = tuple[str, str | None]
"""An address and the UID of its Pod, since a new Pod may be given an old address."""
_Counted = tuple[tuple[str, State], ...]
"""The family and the state of each of a Pod's endpoints."""


def pod_backends(identity: str, allowlist: Allowlist, coordinator: Coordinator) -> Controller:
    def tracker(backend: _Backend) -> _Tracker:
        return tracker_of(backend, lambda: _Tracker(backend, coordinator))

    def prepare(backend: _Backend) -> Template:
        # Consent is judged first, so that no other failure can keep what has been revoked.
        with reporting_withdrawal(backend):
            tracker(backend).find_reach(backend, allowlist)
            return template(backend)

    return Controller(
        identity,
        name=CONTROLLER_NAMES[POD_BACKEND],
        owner=PodBackend,
        when=lambda backend: backend.spec.controller_name == identity,
        template=prepare,
        children=EndpointSlices(fill_items=50),
        source=Members(
            _PODS,
            select=lambda backend: tracker(backend).select(backend),
            items=lambda backend, pod: tracker(backend).endpoints(backend, pod),
            removed=lambda backend, key: tracker(backend).count(key, ()),
            changed_at=ready_since,
            trigger=lambda backend: tracker(backend).changes(backend),
        ),
        reads=[*coordinator.directory.reads, NODE.only(), *GRANTS],
    )


class _Tracker:
    """One backend from change to change."""

    _reach: Reach

    def __init__(self, backend: _Backend, coordinator: Coordinator) -> None:
        self._participant = Participant(coordinator, backend)
        self._monitor: Monitor[_Key] = Monitor(coordinator.prober, self._participant.alarm.ring)
        self._is_combined = False
        self._has_listed_pods = False
        self._is_expired = False
        self._counted: dict[str, _Counted] = {}
        self._counts: Counter[tuple[str, State]] = Counter()
        self._counts_changed = Alarm()
        self._may_have_new_pods = Alarm()

    def find_reach(self, backend: _Backend, allowlist: Allowlist) -> None:
        if self._awaits_cluster(backend):
            self._reach = Reach(service_of(backend), frozenset(), allowlist)
        else:
            self._reach = Reach.of(backend, allowlist)
        if backend.spec.cluster:
            warn_of_local_policy(backend, self._reach.service)

    def _awaits_cluster(self, backend: _Backend) -> bool:
        """Asking an unreachable cluster for its grants would block, and the time limit with it."""
        return backend.spec.needs_grant(backend.namespace) and (
            backend.spec.time_limit is not None and not self._has_listed_pods
        )

    def select(self, backend: _Backend) -> Selection:
        spec = backend.spec
        self._is_combined = (
            self._participant.has_siblings(backend)
            or spec.probe is not None
            or self._awaits_cluster(backend)
        )
        if spec.probe is None:
            self._monitor.watch(backend, (), dict)
        self._counts_changed.ring()
        is_limited = spec.time_limit is not None
        self._is_expired &= is_limited
        if self._is_expired:
            self._judge_expired(backend)
        return Selection(
            spec.selector,
            namespace=spec.namespace or backend.namespace,
            combine=self._combine if self._is_combined else None,
            cluster=spec.cluster or "",
            stale_after=spec.time_limit,
            when_stale=partial(self._expired, backend) if is_limited else None,
        )

    def endpoints(self, backend: _Backend, pod: Object) -> list[Item]:
        items = list(self._reach.endpoints(backend, pod))
        key = f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
        self.count(key, tuple((family_of(each), _state(each, State.UP)) for each in items))
        return items

    def count(self, key: str, counted: _Counted) -> None:
        before = self._counted.pop(key, ())
        if counted:
            self._counted[key] = _shared(counted)
        if counted != before or self._is_expired:
            self._is_expired = False  # Pods are mapped only while their cluster counts as known.
            self._counts.subtract(before)
            self._counts.update(counted)
            self._counts_changed.ring()

    def changes(self, backend: _Backend) -> AsyncIterator[None]:
        loops = [self._report_counts]
        if backend.spec.probe and not backend.is_planning:  # A plan would not wait for the results.
            loops += [self._monitor.run, self._probe_new_pods]
        return self._participant.changes(*(partial(each, backend) for each in loops))

    async def _probe_new_pods(self, backend: _Backend) -> None:
        while True:
            if await self._monitor.probe_new(backend):
                self._participant.alarm.ring()
            await self._may_have_new_pods.wait()

    async def _report_counts(self, backend: _Backend) -> None:
        while True:
            await backend.until_published()  # Before that, the Pods may not even be listed.
            if not (self._is_combined or self._is_expired):
                self._judge(backend, self._counts)
            await self._counts_changed.wait()

    def _judge(self, backend: _Backend, counts: Counter[tuple[str, State]]) -> None:
        tally = {
            family: Counter({state: counts[family, state] for state in State})
            for family in self._reach.service["spec"]["ipFamilies"]
        }
        self._participant.judge(backend, tally)

    def _expired(self, backend: _Backend, endpoint: Item) -> Item:
        """For each stored endpoint, once its cluster has been unreachable for too long."""
        if not self._is_expired:
            self._is_expired = True
            self._monitor.watch(backend, (), dict)
            self._judge_expired(backend)
            self._participant.alarm.ring()  # From now on, `select` follows the handover.
        is_held = self._participant.modes.get(family_of(endpoint)) is Mode.HOLD
        return endpoint if is_held else not_serving(endpoint)

    def _judge_expired(self, backend: _Backend) -> None:
        self._judge(backend, Counter((family_of(e), State.DOWN) for e in backend.published()))

    def _combine(self, backend: _Backend, items: Sequence[Item]) -> Sequence[Item]:
        participant, service = self._participant, self._reach.service
        self._is_expired = False
        if self._awaits_cluster(backend):
            self._has_listed_pods = True
            participant.alarm.ring()
            return backend.published()
        if backend.spec.probe:
            # Only what this backend publishes, and only while the kubelet finds it ready.
            candidates = (each for each in items if is_serving(each.value))
            self._monitor.watch(
                backend,
                ((_key(each), address_of(each), ports_of(each)) for each in candidates),
                partial(self._published_health, backend),
            )
            self._may_have_new_pods.ring()
            if not self._monitor.has_probed:
                return list(_as_published(backend, items))
        assessed = [(each, _state(each, self._monitor.state(_key(each)))) for each in items]
        items = participant.publish(
            backend, service, assessed, self._monitor.results(), self._reach.permits
        )
        if backend.spec.cluster:
            warn_of_missing_hints(backend, service, items, is_shared=participant.shares_traffic)
        return items

    def _published_health(self, backend: _Backend) -> dict[_Key, bool]:
        if self._participant.is_standby(backend):
            return {}
        return {_key(each): is_serving(each.value) for each in backend.published()}


def _key(endpoint: Item) -> _Key:
    return address_of(endpoint), endpoint.value.get("targetRef", {}).get("uid")


def _state(endpoint: Item, probed: State) -> State:
    if not is_serving(endpoint.value):
        return State.DOWN
    if is_terminating(endpoint.value):
        return State.DRAINING if probed in HEALTHY else State.DOWN
    return probed


@cache
def _shared(counted: _Counted) -> _Counted:
    """Pods differ in few ways, and can share their tuples."""
    return counted


def _as_published(backend: _Backend, items: Sequence[Item]) -> Iterator[Item]:
    """Before the first round of probes, nothing begins to serve, and no Ready Pod stops."""
    published = {_key(each): each.value for each in backend.published()}
    for item in items:
        stored = published.get(_key(item))
        if stored and is_serving(stored):
            yield item
        else:
            was_ready = bool(stored and stored["conditions"].get("ready"))
            yield not_serving(item, ready=was_ready and item.value["conditions"]["ready"])
