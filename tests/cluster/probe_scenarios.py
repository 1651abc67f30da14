"""Run by test_probes_end_to_end.py, in a network namespace that holds all of 192.0.2.0/24."""

import fcntl
import os
import socket
import struct
from pathlib import Path

import pytest
from backends import Backends, ready_after_each
from outside import listener, nameserver
from running import running
from slices import recording
from waiting import eventually

from slicekit.controller.builtin.backends.external_spec import ExternalBackend
from slicekit.controller.builtin.backends.pod_spec import PodBackend
from slicekit.controller.crd.resources import crd_of
from slicekit.controller.testing import ControlPlane, node, pod

A, B, C, FORBIDDEN = "192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.200"
HTTP = {"protocol": "HTTP", "path": "/healthz", "periodSeconds": 1, "timeoutSeconds": 10}
SIOCSIFFLAGS, SIOCSIFADDR, IFF_UP = 0x8914, 0x8916, 1


@pytest.fixture(scope="module")
def cluster():
    assert str(Path("/proc/self/ns/net").readlink()) != os.environ["OUTER_NETWORK"]
    with socket.socket() as sock:
        fcntl.ioctl(sock, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        # On loopback, an address brings its whole class C network with it.
        alias = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(A))
        fcntl.ioctl(sock, SIOCSIFADDR, alias)
    with ControlPlane() as plane:
        plane.api.apply(crd_of(PodBackend))
        plane.api.create(node("one"))
        yield plane


@pytest.fixture
def backends(cluster, namespace):
    backends = Backends(cluster, namespace, ExternalBackend, "probes.example.com")
    backends.add_service()
    return backends


def controller(backends, *flags):
    return running(
        backends.cluster,
        "--enable=external-backends,pod-backends",
        "--no-leader-elect",
        "--allow-cidr=192.0.2.0/25",
        f"--identity={backends.identity}",
        f"--namespace={backends.namespace}",
        *flags,
    )


def wait_for_probes(server, count):
    target = len(server.requests) + count
    eventually(lambda: len(server.requests) >= target)


def test_health_follows_the_listeners_and_survives_restarts(backends):
    with listener(A, 8080) as a, listener(B, 8080) as b:
        backends.add(addresses=[A, B], probe=HTTP | {"failureThreshold": 2, "failOpen": True})
        with controller(backends):
            backends.expect(A, B)
            assert a.requests[0] == ("/healthz", f"{A}:8080")
            passed, b.status = len(b.requests), 503
            backends.expect(A)
            assert len(b.requests) >= passed + 2
            events = lambda: backends.api.list("Event", backends.namespace)  # noqa: E731
            eventually(lambda: f"{B} fails its probe: status 503" in str(events()))
            backends.expect_status(addressReasons={"Healthy": 1, "ProbeFailed": 1})

        # Each now answers against its published health, but not often enough to turn it.
        backends.change(probe={"failureThreshold": 100, "successThreshold": 100})
        a.status, b.status = 503, 200
        with recording(backends.cluster, backends.namespace) as writes, controller(backends):
            wait_for_probes(a, 2)
            backends.expect_reason("Published")
            assert writes.take() == []

            backends.change(probe={"failureThreshold": 2, "successThreshold": 1})
            backends.expect(B)
            b.status = 500
            backends.expect_reason("AllProbesFailing", "all are published as ready")
            backends.expect(A, B)

        # Failing open outlasts a restart too, beyond the threshold.
        before = backends.expect_reason("AllProbesFailing")
        with recording(backends.cluster, backends.namespace) as writes, controller(backends):
            wait_for_probes(a, 3)
            assert writes.take() == []
            assert backends.expect_reason("AllProbesFailing") == before

            backends.change(probe={"failOpen": False})
            backends.expect()
            a.status = 200
            backends.expect(A)


def test_tcp_probes_go_only_to_allowed_addresses(backends):
    with (
        nameserver() as zone,
        listener(A, 9000),
        socket.create_server((FORBIDDEN, 9000)) as forbidden,
        socket.create_server(("127.0.0.1", 9000)) as loopback,
        controller(backends, f"--nameserver=127.0.0.1:{zone.port}"),
    ):
        zone.records["db.test"] = [A, B, FORBIDDEN, "127.0.0.1"]
        backends.add(dnsNames=["db.test"], probe={"port": 9000, "periodSeconds": 1})
        backends.expect(A)
        with listener(B, 9000):
            backends.expect(A, B)
        for server in (forbidden, loopback):
            server.setblocking(False)
            with pytest.raises(BlockingIOError):
                server.accept()


def test_a_dead_backend_fails_open_only_when_no_address_of_the_service_is_healthy(backends):
    probe = {"periodSeconds": 1, "failureThreshold": 1, "failOpen": True}
    with listener(A, 8080), controller(backends):
        backends.add("dead", addresses=[B], probe=probe)
        backends.expect(B)
        backends.add(addresses=[A], probe=probe, drainSeconds=3600)
        backends.expect(A)
        backends.expect_reason("AllProbesFailing", "the Service has other addresses", name="dead")
        backends.change(addresses=[C])
        backends.expect_status(addresses="1/2")
        backends.expect(A)
        backends.change(drainSeconds=0)
        backends.expect(B, C)
        backends.expect_status(role="FailingOpen", addresses="1/1", healthyAddresses=0)


def test_srv_priorities_fail_over_and_back_with_no_gap(backends):
    with (
        nameserver() as zone,
        listener(A, 9001) as near,
        listener(B, 9002),
        controller(backends, f"--nameserver=127.0.0.1:{zone.port}"),
    ):
        zone.records["_db._tcp.test"] = [(1, 9001, "a.test"), (2, 9002, "b.test")]
        zone.records |= {"a.test": [A], "b.test": [B]}
        backends.add(srvNames=[{"name": "_db._tcp.test"}], probe=HTTP | {"failureThreshold": 1})
        backends.expect(A)
        before = backends.slices()
        with recording(backends.cluster, backends.namespace) as writes:
            near.status = 503
            backends.expect(B)
            near.status = 200
            backends.expect(A)
            assert list(ready_after_each(writes.take(), before)) == [{A, B}, {B}, {A, B}, {A}]


def test_only_the_leader_of_ready_pods_serves_and_no_node_is_probed(backends):
    pods = Backends(backends.cluster, backends.namespace, PodBackend, backends.identity)
    outside = "192.0.2.130"  # A Pod's own address needs no --allow-cidr.
    for name, address, spec in (("a", A, {}), ("b", outside, {}), ("c", C, {"hostNetwork": True})):
        pods.api.create(pod(name, pods.namespace, address, node="one", **spec))
    pods.api.create(pod("forged", pods.namespace, "127.0.0.1", node="one"))
    pods.add(selector={}, probe=HTTP | {"failureThreshold": 1, "failOpen": False})
    with (
        listener(A, 8080) as a,
        listener(outside, 8080) as b,
        listener(C, 8080) as host,
        listener("127.0.0.1", 8080) as loopback,
    ):
        b.status = 503
        with controller(pods):
            pods.expect(A)
            a.status = 503
            pods.expect()
            b.status = 200
            pods.expect(outside)
            pods.expect_reason("ProbeNotAllowed", "Pod c is left out, as it has hostNetwork")
        with recording(pods.cluster, pods.namespace) as writes, controller(pods):
            wait_for_probes(b, 2)
            assert writes.take() == []
            b.status = 503
            pods.change(probe={"failOpen": True})
            pods.expect(A, outside)
        assert host.requests == loopback.requests == []


def test_pods_of_another_cluster_are_probed_only_where_they_may_be_published(backends):
    cluster, namespace = backends.cluster, backends.namespace
    pods = Backends(cluster, namespace, PodBackend, "remote-probes.example.com")
    places = ("a", A, {}), ("b", FORBIDDEN, {}), ("c", C, {"hostNetwork": True})
    for name, address, spec in places:
        pods.api.create(pod(name, namespace, address, node="one", **spec))
    pods.add(selector={}, cluster="east", probe=HTTP)
    # The cluster plays its own remote.
    remote = f"--remote=east={cluster.kubeconfig}", f"--remote-namespaces=east={namespace}"
    with (
        listener(A, 8080) as allowed,
        listener(FORBIDDEN, 8080) as forbidden,
        listener(C, 8080) as host,
        controller(pods, *remote),
    ):
        pods.expect(A)
        wait_for_probes(allowed, 2)
        assert forbidden.requests == host.requests == []
