import json
import signal

import pytest
from operating import create_slice, grant, install_backends, pod_backend
from running import running, slicekit
from slices import MANAGED_BY, SERVICE_NAME
from waiting import eventually

from slicekit.controller.testing import node, pod, service
from slicekit.labels import Identity

EDGE = "east.example.com"
BUILT_IN = "endpointslice-controller.k8s.io"


@pytest.fixture
def scene(cluster, namespace):
    install_backends(cluster)
    web, api = (cluster.api.create(service(name, namespace)) for name in ("web", "api"))
    moved = cluster.api.create(pod_backend("moved", namespace, "api", "next.example.com"))
    condition = {
        "type": "Ready",
        "status": "False",
        "reason": "ServiceNotFound",
        "message": "no such\x1b[2J Service",
        "lastTransitionTime": "2025-01-01T00:00:00Z",
    }
    idle = pod_backend("idle", namespace, "absent", EDGE)
    cluster.api.create({**idle, "status": {"conditions": [condition]}})
    earlier = {**api, "metadata": {**api["metadata"], "uid": "earlier"}}
    ours = Identity(EDGE).labels()
    for name, labels, last_bytes, owner in (
        ("web-a", {MANAGED_BY: BUILT_IN}, range(1, 51), web),
        ("web-b", {MANAGED_BY: BUILT_IN}, range(51, 61), web),
        ("web-c", ours, [60, 61], web),
        ("api-a", ours, [1], earlier),
        ("api-b", ours, [2], moved),
        ("api-c", {}, [3], None),
        ("gone-a", ours, [1], None),
    ):
        labels = {**labels, SERVICE_NAME: name.partition("-")[0]}
        create_slice(cluster, namespace, name, labels, [f"10.0.0.{n}" for n in last_bytes], owner)


def test_json_has_every_manager_orphan_and_conflict(cluster, namespace, scene):
    result = slicekit(cluster, "status", "-n", namespace, "--format=json", "--exit-code")
    status = json.loads(result.stdout)
    assert result.returncode == 1
    assert [
        (each["manager"], each["kind"], each["name"], len(each["slices"]), each["items"])
        for each in status["owners"]
    ] == [
        ("", "Service", "api", 1, 1),
        (EDGE, "Service", "api", 1, 1),
        (EDGE, "Service", "gone", 1, 1),
        (EDGE, "PodBackend", "idle", 0, 0),
        (EDGE, "PodBackend", "moved", 1, 1),
        (EDGE, "Service", "web", 1, 2),
        (BUILT_IN, "Service", "web", 2, 60),
    ]
    assert [each["fill"] for each in status["owners"][-1]["slices"]] == [0.5, 0.1]
    assert {each["name"]: each["message"] for each in status["orphans"]} == {
        "api-a": f"it belongs to an earlier Service {namespace}/api",
        "gone-a": f"there is no Service {namespace}/gone",
    }
    assert {each["name"]: each["message"] for each in status["conflicts"]} == {
        "moved": f"it asks for next.example.com, but {EDGE} has slices for it",
        "web": f"{EDGE} and {BUILT_IN} both publish 10.0.0.60",
    }


def test_the_table_is_grouped_by_manager(cluster, namespace, scene):
    result = slicekit(cluster, "status", "-n", namespace)
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.returncode == 0
    assert lines[lines.index(f"Managed by {BUILT_IN}") + 2] == f"{namespace} Service/web 2 60 30% -"
    (idle,) = (line for line in lines if "PodBackend/idle" in line)
    assert idle.startswith(f"{namespace} PodBackend/idle 0 0 0% False (ServiceNotFound) no such")
    assert "\x1b" not in idle
    assert lines[-1] == "Owners: 7, slices: 7, orphans: 2, conflicts: 2."


def test_an_owner_that_may_not_be_read_makes_no_orphan(cluster, namespace, scene):
    rule = {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list"]}
    grant(cluster, namespace, [rule], namespace)
    reader = cluster.kubeconfig_for("reader", namespace)
    result = slicekit(cluster, "status", "-n", namespace, "-o", "json", f"--kubeconfig={reader}")
    status = json.loads(result.stdout)
    assert (len(status["owners"]), status["orphans"]) == (6, [])
    assert any("services is forbidden" in each for each in status["denied"])
    assert [each["leases"] for each in status["managers"]] == [None] * 3


def test_the_check_passes_only_while_a_leader_keeps_every_owner_ready(cluster, namespace):
    def check():
        result = slicekit(cluster, "status", "-n", namespace, "--check")
        return result.returncode, " ".join(result.stdout.split())

    def wait_for_status(name):
        eventually(lambda: "items" in api.get("PodBackend", name, namespace).get("status", {}))

    api, identity = cluster.api, f"{namespace}.example.com"
    install_backends(cluster)
    api.create(service("web", namespace))
    api.create(pod_backend("web", namespace, "web", identity))
    where = f"--namespace={namespace}", f"--lease-namespace={namespace}", "--lease-duration=3"
    with running(cluster, "--enable=pod-backends", f"--identity={identity}", *where) as leader:
        wait_for_status("web")
        code, text = check()
        assert code == 1
        assert f"unhealthy: Service {namespace}/web has no address to send to" in text
        api.apply(node("one"))
        api.create(pod("web", namespace, "10.0.0.1", labels={"app": "web"}, node="one"))
        text = eventually(lambda: (result := check())[0] == 0 and result[1])
        assert f"Lease {namespace}/{identity}: held by" in text

        external = pod_backend("unserved", namespace, "web", identity) | {"kind": "ExternalBackend"}
        del external["spec"]["selector"]
        misspelt = f"{namespace}.exmple.com"
        faulty = [
            external,
            pod_backend("typo", namespace, "web", misspelt),
            pod_backend("lost", namespace, "absent", identity),
        ]
        api.create_all(faulty)
        wait_for_status("lost")
        code, text = check()
        assert code == 1
        assert f"Managed by {misspelt}" not in text
        assert f"no controller answers to that name; did you mean {identity}?" in text
        assert "False (ServiceNotFound) Service absent does not exist" in text
        assert "ExternalBackend/unserved 0 0 0% Unknown (NoLeader)" in text
        assert f"unhealthy: owners of {identity} that are not Ready: 2" in text

        for each in faulty:
            api.delete(each)
        leader.stop(signal.SIGKILL)
    text = eventually(lambda: (result := check())[0] == 1 and result[1])
    assert f"Lease {namespace}/{identity}: expired" in text
    assert "Unknown (NoLeader)" in text and "True" not in text


def test_a_child_that_names_a_kind_which_is_not_stored_is_an_orphan(cluster, namespace):
    for plural in ("bindings", "componentstatuses"):
        metadata = {
            "name": plural,
            "namespace": namespace,
            "labels": {"slicekit.dev/managed-by": "edge.example.com"},
            "annotations": {"slicekit.dev/owner": f"{plural}/x"},
        }
        cluster.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    result = slicekit(cluster, "status", "-n", namespace, "--format=json")
    assert len(json.loads(result.stdout)["orphans"]) == 2
