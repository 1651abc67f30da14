"""What happens to every Service, for each built-in controller and the README's at once."""

import signal
from contextlib import contextmanager

import pytest
from isolated import inventory
from operating import leader_of
from running import slicekit
from slices import addresses_in, slices_of
from waiting import eventually, eventually_equal

from slicekit.labels.identity import BUILT_IN_MANAGERS
from tests.traffic.consumers import NODES, TRAEFIK
from tests.traffic.publishers import IDENTITY, PUBLISHERS, README_CONTROLLER, Site, addresses

OLD, NEW, NEWER = (addresses(3, subnet) for subnet in range(3))
IGNORES_READY = {("mirroring", TRAEFIK)}
"""Like Kubernetes' controller, `mirroring` leaves `serving` unset. Traefik reads that as true."""


@pytest.fixture
def replica(tmp_path):
    """Starts a process with all of a site's controllers, and small slices."""

    @contextmanager
    def start(site, *arguments, identity=IDENTITY):
        file = tmp_path / "inventory.py"
        program = README_CONTROLLER.read_text().replace("fleet.example.com", identity)
        file.write_text(program.replace("Polled(machines)", "Polled(machines, interval=0.5)"))
        arguments = file, "--max-per-slice=2", *arguments
        with (
            inventory(site.inventory) as variables,
            site.namespace.replica(*arguments, identity=identity, env=variables) as process,
        ):
            yield process

    return start


def site_with(here, machines, **options):
    site = Site(here, **options)
    site.change(add=machines)
    return site


def test_the_control_loses_requests_on_every_route(here, replica, clients_of):
    """Machines stop before anyone is told. If this loses nothing, the others prove nothing."""
    # A probe could find the stopped machines before some route has sent them a request.
    site = site_with(here, OLD, probe=None)
    with replica(site), clients_of(site.targets) as clients:
        clients.expect(OLD)
        here.machines.alive.difference_update(OLD[1:])
        eventually_equal(lambda: set(clients.lost), clients.pairs)


def test_a_rolling_update(here, replica, clients_of):
    site = site_with(here, OLD)
    with replica(site), clients_of(site.targets) as clients:
        for old, new in zip(OLD, NEW, strict=True):
            site.replace(clients, [old], [new])
        clients.expect(NEW)
        site.replace(clients, NEW, NEWER)
        clients.expect(NEWER)


def test_a_dying_machine_gets_no_request_once_it_is_unready(here, replica, clients_of):
    site = site_with(here, OLD)
    with replica(site), clients_of(site.targets, but=IGNORES_READY) as clients:
        site.change(fail=OLD[:1])
        site.wait_until_published()
        clients.catch_up()
        here.machines.alive.remove(OLD[0])
        clients.expect(OLD[1:])


def test_draining_machines_serve_until_others_are_ready(here, replica, clients_of):
    """Only kube-proxy uses terminating endpoints, and only these three publish them."""
    publishers = "services", "pod-backends", "external-backends"
    site = site_with(here, OLD, publishers=publishers, drain_seconds=3600)
    with replica(site), clients_of(site.targets, NODES) as clients:
        site.change(retire=OLD)
        here.wait_until_ready([], "services", "pod-backends")
        here.wait_until_ready(OLD, "external-backends")  # Its last addresses stay ready.
        clients.expect(OLD)
        site.change(add=NEW)
        site.wait_until_published()
        clients.catch_up()
        site.stop(OLD)
        clients.expect(NEW)


def test_merging_moves_the_only_ready_endpoint(here, replica, clients_of):
    """One missing endpoint of many loses no request, so all depend on the one that moves."""
    groups = [addresses(8, subnet) for subnet in range(4)]
    only, *others = (address for group in groups for address in group)
    # An ExternalBackend does not list failing addresses, so its slices would not stay full.
    publishers = [each for each in PUBLISHERS if each != "external-backends"]
    site = site_with(here, groups[0], publishers=publishers)

    def slices_with_it():
        slices = slices_of(here.cluster, here.name)
        return {each["metadata"]["name"] for each in slices if only in addresses_in([each])}

    with replica(site, "--max-per-slice=8"):
        site.wait_until_published()
        for group in groups[1:]:  # One at a time, so that each fills a slice.
            site.change(add=group)
            site.wait_until_published()
        site.change(fail=others)
        site.wait_until_published()
        before = slices_with_it()
        with clients_of(site.targets, but=IGNORES_READY) as clients:
            # Seven endpoints may take three slices, so the emptiest of the four is merged.
            for leaving in ([each for group in groups[1:] for each in group[2:]], groups[0][1:]):
                site.change(retire=leaving)
                site.stop(leaving)
            eventually(lambda: not before & slices_with_it())
            clients.expect([only])


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_a_change_of_leader_during_a_rolling_update(here, replica, clients_of, ending):
    site = site_with(here, OLD)
    with (
        replica(site, "--lease-duration=6") as first,
        replica(site, "--lease-duration=6") as second,
        clients_of(site.targets) as clients,
    ):
        leader = leader_of(first, second)
        site.change(add=NEW, retire=OLD)
        leader.stop(ending)
        site.wait_until_published()
        clients.catch_up()
        site.stop(OLD)
        site.replace(clients, NEW, NEWER)
        clients.expect(NEWER)


def hand_over(here, giver, taker):
    result = slicekit(here.cluster, "handover", "--from", giver, "--to", taker, "-n", here.name)
    assert result.returncode == 0, result.stderr
    assert slices_of(here.cluster, here.name, manager=taker)


def test_a_handover_to_another_identity_and_back(here, replica, clients_of):
    site, other = site_with(here, OLD), "other.example.com"
    with replica(site) as first, clients_of(site.targets) as clients:
        first.stop()
        hand_over(here, IDENTITY, other)
        with replica(site, identity=other):
            site.replace(clients, OLD, NEW)
        hand_over(here, other, IDENTITY)
        with replica(site):
            site.replace(clients, NEW, NEWER)
            clients.expect(NEWER)


def test_a_handover_to_kubernetes_and_back(here, replica, clients_of):
    site = site_with(here, OLD, publishers=("services", "mirroring"))
    with replica(site) as first, clients_of(site.targets) as clients:
        first.stop()
        for manager in BUILT_IN_MANAGERS:
            hand_over(here, IDENTITY, manager)
        here.cluster.start_controller_manager()
        try:
            site.replace(clients, OLD, NEW)
        finally:
            here.cluster.stop_controller_manager()
        for manager in BUILT_IN_MANAGERS:
            hand_over(here, manager, IDENTITY)
        with replica(site):
            site.replace(clients, NEW, NEWER)
            clients.expect(NEWER)
