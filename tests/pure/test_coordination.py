"""The backends of one Service, with made-up health, writes that land late, and a moved clock."""

import random
from collections import Counter
from functools import partial
from types import SimpleNamespace

import pytest

from slicekit.controller import endpoint
from slicekit.controller.builtin.backends import coordination, siblings
from slicekit.controller.builtin.backends.coordination import (
    START_SECONDS,
    Coordinator,
    Participant,
)
from slicekit.controller.builtin.backends.endpoints import address_of, family_of, takes_traffic
from slicekit.controller.builtin.backends.external_spec import ExternalBackend
from slicekit.controller.builtin.backends.failover import HANDOVER_SECONDS
from slicekit.controller.builtin.backends.probes.health import State
from slicekit.controller.builtin.backends.probes.spec import Probe
from slicekit.controller.builtin.backends.spec import BACKENDS, Role
from slicekit.controller.builtin.backends.target_service import OWNER_ANNOTATION

UP, PRESUMED, FAILING, DRAINING = State.UP, State.PRESUMED, State.FAILING, State.DRAINING
A, B, C, SIX = "192.0.2.1", "192.0.2.2", "192.0.2.3", "2001:db8::1"
FAMILIES = ["IPv4", "IPv6"]


class Backend:
    """Stands in for an Owner. What it has been judged to publish is stored only by `write`."""

    namespace, is_planning = "shop", False

    def __init__(self, world, name, states, fail_open=True, **spec):
        self.world, self.name, self.states = world, name, states
        self.spec = ExternalBackend(service_name="db", probe=Probe(fail_open=fail_open), **spec)
        self.desired, self.stored, self.status, self.notes = [], [], None, []
        self.participant = None

    def start(self):
        self.participant = Participant(self.world.coordinator, self)
        self.world.coordinator.join(self.participant)

    def judge(self):
        endpoints = [
            (endpoint(address, serving=True, terminating=state is DRAINING), state)
            for address, state in self.states.items()
        ]
        service = {"spec": {"ipFamilies": FAMILIES, **self.world.service}}
        self.desired = self.participant.publish(self, service, endpoints, (), lambda _: True)

    def write(self):
        self.stored = self.desired

    def object(self):
        spec = {
            "serviceName": "db",
            "controllerName": self.spec.controller_name,
            "priority": self.spec.priority,
            "probe": {"failOpen": self.spec.probe.fail_open},
        }
        status = self.status and {
            "role": self.status.role.value,
            "activeBackends": self.status.active_backends,
        }
        return {"metadata": {"name": self.name}, "spec": spec, "status": status or {}}

    def slices(self):
        annotations = {OWNER_ANNOTATION: f"externalbackends.slicekit.dev/{self.name}"}
        for family in FAMILIES:
            values = [each.value for each in self.stored if family_of(each) == family]
            yield {
                "metadata": {"annotations": annotations},
                "addressType": family,
                "endpoints": values,
            }

    def get(self, kind, name):
        return next((each.object() for each in self.world.backends if each.name == name), None)

    def list(self, kind, selector=None):
        self.world.lookups[kind.name] += 1
        if kind.name == "EndpointSlice":
            return [piece for each in self.world.backends for piece in each.slices()]
        return [each.object() for each in self.world.backends if kind.name == "ExternalBackend"]

    def published(self):
        return self.stored

    def set_status(self, status):
        self.status = status

    def note(self, reason, message):
        self.notes.append(message.partition("moved ")[2].replace("ExternalBackend/", ""))


class World:
    def __init__(self):
        self.now, self.backends, self.service, self.lookups = 0, [], {}, Counter()
        self.coordinator = Coordinator(BACKENDS)

    def add(self, name, states, **spec):
        self.backends.append(backend := Backend(self, name, states, **spec))
        backend.start()
        return backend

    def serving(self):
        stored = (item for each in self.backends for item in each.stored)
        return {address_of(each) for each in stored if takes_traffic(each.value)}

    def settle(self, *, unwritable=()):
        for _ in range(4):
            for each in self.backends:
                if each.participant:
                    each.judge()
                if each not in unwritable:
                    each.write()
        return self.serving()

    def restart(self):
        """Nothing has started yet. What was failing open looks healthy until its threshold."""
        self.coordinator = Coordinator(BACKENDS)
        serving = self.serving()
        for each in self.backends:
            each.participant = None
            each.states = {
                address: PRESUMED if state is FAILING and address in serving else state
                for address, state in each.states.items()
            }


@pytest.fixture
def world(monkeypatch):
    world = World()
    for module in (coordination, siblings):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: world.now))
    return world


async def test_nothing_fails_open_while_the_service_has_a_healthy_address(world):
    dead, live = world.add("dead", {A: FAILING}), world.add("live", {B: UP})
    assert world.settle() == {B}
    assert (dead.status.role, dead.status.active_backends) == (Role.DOWN, ("ExternalBackend/live",))
    live.states = {B: DRAINING}
    assert world.settle() == set()
    live.states = {}
    assert world.settle() == {A}
    assert (dead.status.role, dead.status.addresses) == (Role.FAILING_OPEN, "1/1")
    assert dead.status.healthy_addresses == 0


async def test_each_family_is_judged_by_itself(world):
    world.add("primary", {A: UP, SIX: FAILING})
    fallback = world.add("fallback", {B: UP}, priority=1)
    assert world.settle() == {A, SIX}
    fallback.states["2001:db8::2"] = UP
    assert world.settle() == {A, "2001:db8::2"}


async def test_only_the_lowest_priority_that_may_fail_open_does(world):
    world.add("closed", {A: FAILING}, fail_open=False)
    world.add("second", {B: FAILING}, priority=1)
    world.add("third", {C: FAILING}, priority=2)
    assert world.settle() == {B}


async def test_traffic_moves_back_after_the_delay_or_when_the_fallback_dies(world):
    primary = world.add("primary", {A: UP}, failback_seconds=60)
    fallback = world.add("fallback", {B: UP}, priority=5)
    assert world.settle() == {A}
    assert (fallback.status.role, fallback.status.addresses) == (Role.STANDBY, "0/1")
    history = ((0, FAILING), (10, UP), (69, FAILING), (70, UP), (129, UP))
    for world.now, primary.states[A] in history:
        assert world.settle() == {B}
    world.now = 130
    assert world.settle() == {A}
    assert (
        primary.notes == fallback.notes == ["from primary to fallback", "from fallback to primary"]
    )

    for primary.states[A] in (FAILING, UP):
        assert world.settle() == {B}
    for fallback.states[B] in (FAILING, UP):
        assert world.settle() == {A}


async def test_a_new_primary_has_no_delay_and_a_restart_does_not_cut_one_short(world):
    fallback = world.add("fallback", {B: UP}, priority=1)
    assert world.settle() == {B}
    primary = world.add("primary", {A: UP}, failback_seconds=60)
    assert world.settle() == {A}
    for primary.states[A] in (FAILING, UP):
        world.settle()
    world.now = 59
    world.restart()
    fallback.start(), primary.start()
    for world.now, serving in ((59, {B}), (118, {B}), (119, {A})):
        assert world.settle() == serving


async def test_a_successor_that_cannot_be_written_holds_dead_addresses_only_for_a_time(world):
    primary = world.add("primary", {A: UP}, fail_open=False)
    fallback = world.add("fallback", {B: UP}, priority=1)
    world.settle()
    primary.states = {}
    assert world.settle(unwritable=[fallback]) == {A}
    world.now += HANDOVER_SECONDS
    assert world.settle(unwritable=[fallback]) == set()

    assert world.settle() == {B}
    primary.states = {A: UP}
    for world.now in (100, 100 + 10 * HANDOVER_SECONDS):
        assert world.settle(unwritable=[primary]) == {B}


async def test_a_sibling_that_does_not_run_is_judged_by_its_slices(world):
    primary, fallback = world.add("primary", {A: UP}), world.add("fallback", {B: UP}, priority=1)
    world.settle()
    world.coordinator.leave(primary.participant)
    primary.participant = None
    world.now += 1000
    assert world.settle() == {A}
    primary.desired = []
    assert world.settle() == {B}
    assert fallback.status.role is Role.ACTIVE


async def test_a_new_fallback_waits_for_a_new_primary_but_not_for_ever(world):
    world.backends.append(Backend(world, "primary", {A: UP}))
    world.add("fallback", {B: UP}, priority=1)
    assert world.settle() == set()
    world.now += START_SECONDS
    assert world.settle() == {B}


async def test_publish_not_ready_addresses_overrides_health_but_not_priority(world):
    world.service = {"publishNotReadyAddresses": True}
    world.add("primary", {A: UP, B: FAILING})
    world.add("fallback", {C: UP}, priority=1)
    world.settle()
    stored = (item for each in world.backends for item in each.stored)
    assert {address_of(each) for each in stored if each.value["conditions"]["ready"]} == {A, B}


async def test_backends_that_start_together_share_a_listing_and_then_need_none(world):
    for number in range(50):
        world.backends.append(Backend(world, f"b{number}", {f"192.0.2.{number}": UP}))
    for each in world.backends:
        each.start()
    world.settle()
    assert world.lookups["ExternalBackend"] == 1
    world.lookups.clear()
    world.settle()
    assert not world.lookups


def expected(backends):
    """The rules as the manual gives them."""
    for wanted in (UP, FAILING):
        found = [
            (each.spec.priority, address)
            for each in backends
            for address, state in each.states.items()
            if state is wanted and (wanted is UP or each.spec.probe.fail_open)
        ]
        if found:
            return {address for priority, address in found if priority == min(found)[0]}
        if any(DRAINING in each.states.values() for each in backends):
            break
    return set()


def random_states(rng, number):
    states = rng.choices([UP, FAILING, State.DOWN, DRAINING], [4, 8, 1, 1], k=rng.randrange(3))
    return {f"192.0.{number}.{index}": state for index, state in enumerate(states, 1)}


def random_world(world, rng):
    for number in range(rng.randrange(1, 5)):
        spec = {"priority": rng.randrange(3), "fail_open": rng.random() < 0.7}
        world.add(f"b{number}", random_states(rng, number), **spec)
    assert world.settle() == expected(world.backends)


@pytest.mark.parametrize("seed", range(60))
async def test_in_any_order_of_writes_new_addresses_serve_before_the_old_stop(world, seed):
    rng = random.Random(seed)
    random_world(world, rng)
    for _ in range(8):
        before = world.serving()
        number = rng.randrange(len(world.backends))
        world.backends[number].states = random_states(rng, number)
        after = expected(world.backends)
        for _ in range(25):
            backend = rng.choice(world.backends)
            rng.choice([backend.judge, backend.write])()
            assert world.serving() or not (before and after)
        assert world.settle() == after


@pytest.mark.parametrize("seed", range(150))
async def test_a_restart_changes_no_slice_and_no_status_in_any_order(world, seed):
    rng = random.Random(seed)
    random_world(world, rng)
    before = [(each.stored, each.status, each.notes[:]) for each in world.backends]
    world.restart()
    for _ in range(30):
        backend = rng.choice(world.backends)
        if not backend.participant:
            backend.start()
        elif rng.random() < 0.3:  # Its probes reach their threshold.
            backend.states = {k: FAILING if v is PRESUMED else v for k, v in backend.states.items()}
        backend.judge()
        backend.write()
        assert [(each.stored, each.status, each.notes) for each in world.backends] == before


async def test_a_change_of_health_wakes_only_the_backends_of_its_service(world):
    primary, fallback = world.add("primary", {A: UP}), world.add("fallback", {B: UP}, priority=1)
    stranger = Backend(world, "stranger", {C: UP})
    stranger.spec = ExternalBackend(service_name="other")
    stranger.start()
    world.settle()
    woken = []
    for each in (fallback, stranger):
        each.participant.alarm.ring = partial(woken.append, each.name)

    primary.judge()
    assert woken == []
    primary.states[A] = FAILING
    primary.judge()
    assert woken == ["fallback"]
