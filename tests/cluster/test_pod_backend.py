"""PodBackend: selectors, secondary networks, and Pods in other namespaces."""

import json
import subprocess

import pytest
from backends import GATEWAY, GRANT_CRD, Backends
from running import environment, running
from slices import addresses_in, endpoints_in, recording
from waiting import eventually

from slicekit.controller.builtin.backends.multus import NETWORK_STATUS
from slicekit.controller.builtin.backends.pod_backends import PodBackend
from slicekit.controller.crd.resources import crd_of
from slicekit.controller.localcluster.programs import DEFAULT_VERSION, fetch
from slicekit.controller.testing import node, pod, pod_status

NODE = "pod-backend-node"
A, B, C = "10.0.0.1", "10.0.0.2", "10.0.0.3"


def controller(cluster, identity, *flags):
    return running(
        cluster, "--enable=pod-backends", "--no-leader-elect", f"--identity={identity}", *flags
    )


@pytest.fixture(scope="module")
def identity(cluster):
    cluster.api.apply(crd_of(PodBackend))
    zoned = cluster.api.create(node(NODE, zone="north"))
    with controller(cluster, "pods.example.com", "--allow-cidr=192.0.2.0/24"):
        yield "pods.example.com"
    cluster.api.delete(zoned)


@pytest.fixture
def backends(cluster, namespace, identity):
    return Backends(cluster, namespace, PodBackend, identity)


@pytest.fixture
def elsewhere(cluster, namespace):
    name = f"{namespace}-pods"
    cluster.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    return name


def add_pod(backends, name, address, namespace=None, **options):
    namespace = namespace or backends.namespace
    return backends.api.create(pod(name, namespace, address, node=NODE, **options))


def annotate(backends, target, status):
    text = status if isinstance(status, str) else json.dumps(status)
    backends.api.patch(target, {"metadata": {"annotations": {NETWORK_STATUS: text}}})


def grant(backends, namespace, name, source=None, target=None):
    us = {"group": "slicekit.dev", "kind": "PodBackend", "namespace": backends.namespace}
    return backends.api.create(
        {
            "apiVersion": f"{GATEWAY}/v1beta1",
            "kind": "ReferenceGrant",
            "metadata": {"name": name, "namespace": namespace},
            "spec": {
                "from": [us | (source or {})],
                "to": [{"group": "", "kind": "Pod"} | (target or {})],
            },
        }
    )


def test_a_full_selector_chooses_pods_and_one_change_is_one_write(backends):
    backends.add_service(ports=[{"name": "web", "port": 80, "targetPort": "http"}])
    ports = {"http": 8081}
    first = add_pod(backends, "a", A, labels={"app": "db", "role": "primary"}, ports=ports)
    add_pod(backends, "b", B, labels={"app": "db", "role": "replica"}, ports=ports)
    held = add_pod(
        backends, "c", C, labels={"app": "db", "role": "replica", "hold": ""}, ports=ports
    )
    add_pod(backends, "d", "10.0.0.4", labels={"app": "db", "role": "backup"})
    add_pod(backends, "e", "10.0.0.5", labels={"app": "web", "role": "primary"})
    expressions = [
        {"key": "role", "operator": "In", "values": ["primary", "replica"]},
        {"key": "hold", "operator": "DoesNotExist"},
    ]
    backends.add(selector={"matchLabels": {"app": "db"}, "matchExpressions": expressions})
    assert backends.expect_reason("Published")["items"] == 2
    backends.expect(A, B)
    (only,) = backends.slices()
    assert [(port["name"], port["port"]) for port in only["ports"]] == [("web", 8081)]
    assert {(each["nodeName"], each["zone"]) for each in only["endpoints"]} == {(NODE, "north")}

    with recording(backends.cluster, backends.namespace) as writes:
        backends.api.patch(first, pod_status(ready=False), subresource="status")
        backends.expect(B, unready=[A])
        backends.api.patch(held, {"metadata": {"labels": {"hold": None}}})
        backends.expect(B, C, unready=[A])
        assert [change for change, _ in writes.take()] == ["MODIFIED", "MODIFIED"]
    backends.expect_status(role="Active", addresses="2/3")
    kubectl = fetch("kubernetes-client", DEFAULT_VERSION) / "kubectl"
    command = [kubectl, "get", "podbackends", "--namespace", backends.namespace]
    table = subprocess.check_output(
        command, env=environment(backends.cluster.kubeconfig), text=True
    )
    row = dict(zip(*map(str.split, table.splitlines()), strict=True))
    assert (row["ROLE"], row["ADDRESSES"]) == ("Active", "2/3")
    backends.api.delete(held, grace_period=0)
    backends.expect_status(readyAddresses=1, totalAddresses=2)


def test_the_service_is_followed(backends):
    add_pod(backends, "a", A, ready=False)
    backends.add(selector={})
    backends.expect_reason("ServiceNotFound")
    service = backends.add_service()
    backends.expect(unready=[A])
    backends.api.patch(service, {"spec": {"publishNotReadyAddresses": True}})
    eventually(lambda: backends.endpoints() == {A: (True, False, False)})
    backends.api.patch(service, {"spec": {"selector": {"app": "db"}}})
    backends.expect_reason("ServiceHasSelector")
    backends.expect()


def test_a_secondary_network_is_read_from_the_annotation_and_guarded(backends):
    backends.add_service()
    first, second, _ = (add_pod(backends, *each) for each in (("a", A), ("b", B), ("c", C)))
    storage = f"{backends.namespace}/storage"
    annotate(
        backends, first, [{"name": "cni", "ips": [A]}, {"name": storage, "ips": ["192.0.2.1"]}]
    )
    annotate(backends, second, [{"name": storage, "ips": ["192.0.2.2", "2001:db8::2"]}])
    backends.add(selector={}, network="storage")
    backends.expect_reason("Published")  # The Service has no use for the IPv6 address.
    backends.expect("192.0.2.1", "192.0.2.2")

    annotate(backends, second, [{"name": storage, "ips": ["10.96.0.1"]}])
    backends.expect_reason("AddressNotAllowed", "10.96.0.1 of Pod b is outside")
    backends.expect("192.0.2.1")
    annotate(backends, second, "[{")
    backends.expect_reason("BadNetworkStatus", "Pod b is left out")
    backends.expect("192.0.2.1")


def test_another_namespace_needs_a_grant_whose_crd_may_come_and_go(backends, elsewhere):
    backends.add_service()
    add_pod(backends, "a", A, elsewhere)
    add_pod(backends, "b", B, elsewhere)
    add_pod(backends, "local", C)
    backends.add(selector={}, namespace=elsewhere)
    backends.expect_reason("RefNotPermitted", f"no ReferenceGrant in namespace {elsewhere}")

    crd = backends.api.create(GRANT_CRD)
    try:
        # None of these is a grant to us, for Pods, by their namespace.
        grant(backends, backends.namespace, "to-ourselves")
        grant(backends, elsewhere, "namespace", source={"namespace": "default"})
        grant(backends, elsewhere, "kind", source={"kind": "ExternalBackend"})
        grant(backends, elsewhere, "group", source={"group": GATEWAY})
        grant(backends, elsewhere, "services", target={"kind": "Service"})
        grant(backends, elsewhere, "other-pods", target={"group": "example.com"})
        empty = {"name": "no-spec", "namespace": elsewhere}
        backends.api.create(
            {"apiVersion": f"{GATEWAY}/v1beta1", "kind": "ReferenceGrant", "metadata": empty}
        )
        named = grant(backends, elsewhere, "one", target={"name": "a"})
        backends.expect(A)
        assert endpoints_in(backends.slices())[0]["targetRef"]["namespace"] == elsewhere

        whole = grant(backends, elsewhere, "all")
        backends.expect(A, B)
        backends.api.delete(whole)
        backends.expect(A)
        backends.api.delete(named)
        backends.expect()
        backends.expect_reason("RefNotPermitted")
        backends.expect_status(role="Down", addresses="0/0")

        grant(backends, elsewhere, "again")
        backends.expect(A, B)
    finally:
        backends.api.delete(crd)
    backends.expect()


@pytest.mark.parametrize("has_sibling", [False, True])
def test_the_pods_of_one_revision_are_placed_together(cluster, namespace, identity, has_sibling):
    backends = Backends(cluster, namespace, PodBackend, "cohorts.example.com")
    backends.add_service()
    addresses = [f"10.0.0.{number}" for number in range(1, 9)]
    for number, address in enumerate(addresses):
        labels = {"pod-template-hash": ("old", "new")[number % 2]}
        add_pod(backends, f"pod-{number}", address, labels=labels)
    backends.add(selector={})
    if has_sibling:  # Its endpoints then pass through `combine`.
        backends.add("sibling", selector={"matchLabels": {"app": "none"}})
    with controller(cluster, backends.identity, "-n", namespace, "--max-per-slice=4"):
        backends.expect(*addresses)
    placed = [addresses_in([each]) for each in backends.slices() if each["endpoints"]]
    assert sorted(placed) == [addresses[::2], addresses[1::2]]


def test_a_namespace_that_is_not_watched_withdraws_the_endpoints(cluster, namespace, identity):
    backends = Backends(cluster, namespace, PodBackend, "narrow.example.com")
    backends.add_service()
    add_pod(backends, "a", A)
    backends.add(selector={})
    with controller(cluster, backends.identity, "-n", namespace):
        backends.expect(A)
        backends.change(namespace="default")
        backends.expect_reason("NamespaceNotWatched")
        backends.expect()
