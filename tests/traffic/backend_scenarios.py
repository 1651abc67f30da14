"""Several backends behind one Service: shared health, priorities, probes of Pods, and zones."""

import pytest
from isolated import PORT
from operating import leader_of
from outside import nameserver
from waiting import eventually_equal

from tests.traffic.clients import expose
from tests.traffic.consumers import NODES, look_up
from tests.traffic.publishers import PROBE, WEB, addresses

PODS, HERE, THERE = (addresses(2, subnet) for subnet in range(3))
BACKENDS = "pod-backends", "external-backends"


class Database:
    """The Service `db`, and its backends."""

    def __init__(self, namespace, **spec):
        self._namespace = namespace
        self.targets = [expose(namespace.api, "db", namespace.name, **spec)]

    def replica(self, *arguments):
        return self._namespace.replica(*arguments, enable=BACKENDS)

    def pods(self, **spec):
        self._namespace.backend("PodBackend", "db", selector={"matchLabels": WEB}, **spec)

    def external(self, name, **spec):
        self._namespace.backend("ExternalBackend", "db", f"-{name}", probe=PROBE, **spec)

    def wait_for(self, name, **status):
        def stored():
            found = self._namespace.api.get("ExternalBackend", f"db-{name}", self._namespace.name)
            return {field: found["status"].get(field) for field in status}

        eventually_equal(stored, status)

    def wait_until_ready(self, machines):
        self._namespace.wait_until_ready(machines, "db")


@pytest.fixture
def db(here):
    return Database(here)


def test_a_dead_backend_gets_no_share_beside_a_healthy_one(here, db, clients_of):
    here.machines.alive.update(HERE)
    db.external("healthy", addresses=HERE)
    with db.replica(), clients_of(db.targets) as clients:
        db.external("dead", addresses=THERE)
        db.wait_for("dead", totalAddresses=2)
        clients.expect(HERE)
        here.start_pods(PODS)
        db.pods()
        db.wait_until_ready(HERE + PODS)
        here.machines.failing.update(HERE)
        db.wait_until_ready(PODS)
        clients.catch_up()
        here.machines.alive.difference_update(HERE)
        clients.expect(PODS)


def test_a_draining_address_serves_when_its_replacement_is_dead(here, db, clients_of):
    here.machines.alive.update(HERE)
    db.external("only", addresses=HERE, drainSeconds=3600)
    with db.replica(), clients_of(db.targets) as clients:
        db.external("only", addresses=THERE, drainSeconds=3600)
        db.wait_for("only", addressReasons={"LastHealthy": 2, "NoAnswer": 2})
        clients.expect(HERE)


def test_traffic_moves_from_pods_to_a_fallback_and_back(here, db, clients_of):
    """At two writes a second, a wrong order of writes would leave a long gap."""
    here.start_pods(PODS)
    here.machines.alive.update(THERE)
    db.pods()
    db.external("fallback", addresses=THERE, priority=1)
    slowly = "--qps=2", "--burst=1"
    with db.replica(*slowly) as first:
        db.wait_until_ready(PODS)
        db.wait_for("fallback", role="Standby")
        with clients_of(db.targets) as clients:
            clients.expect(PODS)
            here.set_pods_ready(PODS, False)
            db.wait_until_ready(THERE)
            clients.expect(THERE)
            first.stop()
            with db.replica(*slowly) as second:
                leader_of(second)
                clients.expect(THERE)
                here.set_pods_ready(PODS, True)
                db.wait_until_ready(PODS)
                clients.expect(PODS)


def test_srv_records_give_the_port_and_the_order_of_machines(here, clients_of):
    db = Database(here, ports=[{"name": "http", "port": 80, "targetPort": 1}])
    here.machines.alive.update(HERE + THERE)
    with nameserver() as zone:
        zone.records |= {"here.test": HERE, "there.test": THERE}
        zone.records["_http._tcp.db.test"] = [(10, PORT, "here.test"), (20, PORT, "there.test")]
        db.external("srv", srvNames=[{"name": "_http._tcp.db.test"}])
        with db.replica(f"--nameserver=127.0.0.1:{zone.port}"), clients_of(db.targets) as clients:
            clients.expect(HERE)
            here.machines.failing.update(HERE)
            db.wait_until_ready(THERE)
            clients.expect(THERE)


def test_external_addresses_have_zones_and_hostnames(here, clients_of):
    db = Database(here, trafficDistribution="PreferClose")
    here.start_pods(PODS)
    here.machines.alive.update(HERE)
    db.pods()
    pod_on = {here.node_of(address): address for address in PODS}
    external_near = dict(zip(NODES, HERE, strict=True))
    endpoints = [
        {"address": address, "zone": NODES[node], "hostname": f"near-{node}"}
        for node, address in external_near.items()
    ]
    db.external("zoned", endpoints=endpoints)
    with db.replica(), clients_of(db.targets) as clients:
        db.wait_until_ready(PODS + HERE)
        for node, address in external_near.items():
            clients.expect([pod_on[node], address], on=[node])
            assert look_up(f"near-{node}.{db.targets[0].dns_name}") == [address]
