"""`slicekit lint --cluster`."""

import json

from linting import budget, endpoint_slice, in_namespace, manifest, service_with, workload
from operating import READ, grant
from running import slicekit

from slicekit.controller.testing import pod, service


def lint(cluster, namespace, *arguments):
    result = slicekit(cluster, "lint", "--cluster", "-n", namespace, "--format=json", *arguments)
    return result.returncode, json.loads(result.stdout)


def add_slice(cluster, namespace, name, labels=None, **fields):
    return cluster.api.create(endpoint_slice(name, labels, {"namespace": namespace}, **fields))


def test_it_finds_orphans_and_shared_addresses_past_the_first_page(cluster, namespace):
    cluster.api.create(service("web", namespace))
    cluster.api.create_all(
        endpoint_slice(
            f"a-{n}", metadata={"namespace": namespace}, address=f"10.0.{n >> 8}.{n & 255}"
        )
        for n in range(510)
    )
    rival = {"endpointslice.kubernetes.io/managed-by": "rival.example.com"}
    add_slice(cluster, namespace, "y", rival, address="10.0.0.1")
    add_slice(cluster, namespace, "z", {"kubernetes.io/service-name": "gone"})
    code, report = lint(cluster, namespace)
    assert code == 0
    assert [(each["rule"], each["object"]) for each in report["findings"]] == [
        ("duplicate-address", f"EndpointSlice {namespace}/y"),
        ("orphan", f"EndpointSlice {namespace}/z"),
    ]


def test_selectors_are_judged_by_the_pods_that_are_there(cluster, namespace):
    made = pod("db-1", namespace, labels={"app": "db"})
    owner = {"apiVersion": "example.com/v1", "kind": "Database", "name": "db", "uid": "1"}
    made["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    named = [{"port": 80, "targetPort": "nowhere"}]
    objects = [
        made,
        service_with("db", selector={"app": "db"}),
        service_with("port", selector={"app": "db"}, ports=named),
        service_with("stale", selector={"app": "gone"}),
        workload(replicas=0),
        budget({"app": "web"}),
    ]
    cluster.api.create_all(in_namespace(namespace, each) for each in objects)
    _, report = lint(cluster, namespace)
    assert [(each["rule"], each["object"]) for each in report["findings"]] == [
        ("target-port", f"Service {namespace}/port"),
        ("selects-nothing", f"Service {namespace}/stale"),
    ]


def test_a_service_that_reaches_another_operator_and_endpoints_made_by_hand(cluster, namespace):
    scaffold = {"control-plane": "controller-manager"}
    subsets = [{"addresses": [{"ip": "192.0.2.1"}], "ports": [{"port": 80}]}]
    objects = [
        *(workload(name=e, labels=scaffold | {"app": e}, replicas=0) for e in ("alpha", "beta")),
        service_with("alpha-webhook", selector=scaffold),
        service_with("outside"),
        manifest("v1", "Endpoints", "outside", subsets=subsets),
    ]
    cluster.api.create_all(in_namespace(namespace, each) for each in objects)
    _, report = lint(cluster, namespace, "--ignore=deprecated-kind")
    assert {(each["rule"], each["object"]) for each in report["findings"]} >= {
        ("selects-too-much", f"Service {namespace}/alpha-webhook"),
        ("slice-port", f"Endpoints {namespace}/outside"),
    }


def test_services_that_may_not_be_read_make_no_slice_an_orphan(cluster, namespace):
    cluster.api.create(service("web", namespace))
    add_slice(cluster, namespace, "web-1")
    rule = {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": READ}
    grant(cluster, namespace, [rule], namespace)
    kubeconfig = cluster.kubeconfig_for("reader", namespace)
    code, report = lint(cluster, namespace, "--kubeconfig", kubeconfig)
    assert code == 1
    assert {each["rule"] for each in report["findings"]} == {"unreadable"}
    assert any("cannot list services" in each["message"] for each in report["findings"])
