"""PodBackend's `spec.cluster`, on two control planes. The addresses are data."""

import pytest
from backends import GATEWAY, GRANT_CRD, Backends, ready_after_each
from running import running, slicekit
from slices import endpoints_in, recording
from waiting import eventually

from slicekit.controller.builtin.backends.pod_spec import PodBackend
from slicekit.controller.testing import ControlPlane, node, pod, pod_status, service

A, B, OUTSIDE, LOCAL, SECOND = "192.0.2.1", "192.0.2.2", "198.51.100.1", "10.0.0.1", "10.0.0.2"


@pytest.fixture(scope="module")
def east():
    with ControlPlane() as plane:
        plane.api.create(node("there", zone="east-1"))
        plane.api.create(GRANT_CRD)
        yield plane


@pytest.fixture
def backends(cluster, namespace, east):
    east.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    backends = Backends(cluster, namespace, PodBackend, "remote.example.com")
    backends.add_service()
    host = cluster.api.create(node(namespace))
    yield backends
    cluster.api.delete(host)


def controller(backends, east, allowed=None, **options):
    return running(
        backends.cluster,
        "--enable=pod-backends",
        "--no-leader-elect",
        f"--identity={backends.identity}",
        f"--namespace={backends.namespace}",
        "--allow-cidr=192.0.2.0/24",
        f"--remote=east={east.kubeconfig}",
        f"--remote-namespaces=east={allowed or backends.namespace}",
        **options,
    )


def grant(backends, east, namespace):
    us = {"group": "slicekit.dev", "kind": "PodBackend", "namespace": backends.namespace}
    east.api.create(
        {
            "apiVersion": f"{GATEWAY}/v1beta1",
            "kind": "ReferenceGrant",
            "metadata": {"name": "west", "namespace": namespace},
            "spec": {"from": [us], "to": [{"group": "", "kind": "Pod"}]},
        }
    )


def test_pods_are_imported_only_as_far_as_both_clusters_allow(backends, east):
    east.api.create(pod("a", backends.namespace, A, node="there"))
    east.api.create(pod("outside", backends.namespace, OUTSIDE, node="there"))
    east.api.create(pod("b", "default", B, node="there"))
    backends.add(selector={}, cluster="east")
    with controller(backends, east):
        backends.expect_reason("AddressNotAllowed", OUTSIDE)
        (imported,) = endpoints_in(backends.slices())
        assert (imported["addresses"], imported["zone"]) == ([A], "east-1")
        assert imported.keys() == {"addresses", "conditions", "zone"}

        backends.change(namespace="default")
        backends.expect_reason("RefNotPermitted", "in namespace default of cluster east")
        backends.expect()
        grant(backends, east, "default")
        backends.expect(B)
        backends.change(namespace=None)
        backends.expect(A)
    options = f"--identity={backends.identity}", f"--namespace={backends.namespace}"
    without_remote = slicekit(backends.cluster, "plan", "--enable=pod-backends", *options)
    assert "ClusterNotAvailable" in without_remote.stdout and without_remote.returncode == 1
    with controller(backends, east, allowed="other"):
        backends.expect_reason("ClusterNotAvailable")
        backends.expect()


def test_an_outage_and_a_restart_during_it_delete_nothing_and_hold_up_nothing(backends, east):
    namespace = backends.namespace
    remote = east.api.create(pod("a", "kube-public", A, node="there"))
    grant(backends, east, "kube-public")
    backends.api.create(pod("local", namespace, LOCAL, node=namespace))
    backends.add(selector={}, cluster="east", namespace="kube-public")
    backends.add("fallback", selector={}, priority=1)
    with controller(backends, east):
        backends.expect(A)
        backends.expect_status(role="Active")
        east.stop_apiserver()
        backends.api.create(pod("second", namespace, SECOND, node=namespace))
        backends.expect_status("fallback", addresses="0/2")

    with recording(backends.cluster, namespace) as writes, controller(backends, east, wait=False):
        before = backends.slices()
        backends.api.delete(pod("second", namespace), grace_period=0)
        backends.expect_status("fallback", addresses="0/1")
        stored = lambda: backends.api.get("PodBackend", "main", namespace)["status"]  # noqa: E731
        eventually(lambda: "east" in stored()["conditions"][0]["message"])

        backends.change(staleAfterSeconds=1)
        backends.expect(LOCAL)
        backends.expect_status(role="Down", addresses="0/1")
        east.start_apiserver()
        backends.expect(A)
        backends.expect_status(role="Active", addresses="1/1")
        history = list(ready_after_each(writes.take(), before))
        assert history == [{A, LOCAL}, {LOCAL}, {A, LOCAL}, {A}]
        east.api.patch(remote, pod_status(ready=False), subresource="status")
        backends.expect(LOCAL, unready=[A])


COPIES = """
from slicekit.controller import SERVICE, ConfigMaps, Controller, Item, Polled

async def ports(service):
    theirs = service.get(SERVICE, service.name, cluster="east")
    others = service.list(SERVICE, cluster="east")
    return [Item(f"{theirs['spec']['ports'][0]['port']} of {len(others)}", key="east")]

controller = Controller(
    "copies.example.com",
    owner=SERVICE,
    children=ConfigMaps(),
    source=Polled(ports, interval=3600),
    reads=[SERVICE],
)
"""


def test_a_remote_lookup_is_planned_and_followed(cluster, namespace, east, tmp_path):
    east.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    for plane, port in (cluster, 80), (east, 81):
        plane.api.create(service("web", namespace, ports=[{"port": port}]))
    (file := tmp_path / "copies.py").write_text(COPIES)
    options = str(file), f"--namespace={namespace}", f"--remote=east={east.kubeconfig}"

    def copies():
        return [each["data"] for each in cluster.api.list("ConfigMap", namespace)]

    planned = slicekit(cluster, "plan", *options)
    assert "create" in planned.stdout
    assert copies() == []
    with running(cluster, *options, "--no-leader-elect"):
        eventually(lambda: copies() == [{"east": "81 of 1"}])
        east.api.create(service("other", namespace))
        eventually(lambda: copies() == [{"east": "81 of 2"}])
