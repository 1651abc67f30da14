"""docs/examples/multicluster.py, with two remotes."""

from engines import expect_reason
from examples import example
from waiting import eventually_equal

from slicekit.controller.testing import ControlPlane, running, service

GROUP, LABEL = "multicluster.x-k8s.io", "multicluster.kubernetes.io/"


def crd(kind):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1alpha1", "served": True, "storage": True, "schema": schema}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{kind.lower()}s.{GROUP}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"},
        },
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [version | {"subresources": {"status": {}}}],
        },
    }


def export(plane, namespace, name, *addresses):
    metadata = {"name": name, "namespace": namespace}
    plane.api.apply(service(name, namespace))
    plane.api.apply(
        {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": metadata | {"labels": {"kubernetes.io/service-name": name}},
            "addressType": "IPv4",
            "ports": [{"name": "http", "port": 8080}],
            "endpoints": [
                {"addresses": [each], "conditions": {"ready": True}} for each in addresses
            ],
        }
    )
    manifest = {"apiVersion": f"{GROUP}/v1alpha1", "kind": "ServiceExport", "metadata": metadata}
    return plane.api.apply(manifest)


def test_exports_become_imports_although_one_remote_is_down_from_the_start(cluster, namespace):
    api, controller = cluster.api, example("multicluster.py")

    def imported():
        found = {}
        for each in api.list("EndpointSlice", namespace):
            labels = each["metadata"]["labels"]
            assert "kubernetes.io/service-name" not in labels
            assert labels["endpointslice.kubernetes.io/managed-by"] == controller.identity
            key = labels[LABEL + "service-name"], labels[LABEL + "source-cluster"]
            found[key] = sorted(endpoint["addresses"][0] for endpoint in each["endpoints"])
        web = api.find("ServiceImport", "web", namespace) or {}
        return found, [each["cluster"] for each in web.get("status", {}).get("clusters", ())]

    for kind in "ServiceExport", "ServiceImport":
        api.apply(crd(kind))
    owner = {"apiVersion": "example.com/v1", "kind": "ClusterSet", "metadata": {"name": "all"}}
    owner["spec"] = {"clusters": ["east", "west"]}
    with ControlPlane() as east, ControlPlane() as west:
        for plane, address in (east, "10.1.0.1"), (west, "10.2.0.1"):
            plane.api.apply(crd("ServiceExport"))
            plane.api.create(
                {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
            )
            export(plane, namespace, "web", address)
        only_east = export(east, namespace, "db", "10.1.0.9")
        slices = {("web", "east"): ["10.1.0.1"], ("db", "east"): ["10.1.0.9"]}
        options = {"namespace": namespace, "remotes": {"east": east, "west": west}}

        west.stop_apiserver()
        with running(cluster, controller, owner, **options) as controllers:
            eventually_equal(imported, (slices, ["east"]))
            assert "west" in expect_reason(api, "ClusterSet", "all", namespace, "CacheBehind")
            west.start_apiserver()
            slices["web", "west"] = ["10.2.0.1"]
            eventually_equal(imported, (slices, ["east", "west"]))
            expect_reason(api, "ClusterSet", "all", namespace, "Published")
            controllers.settle()
        with running(cluster, controller, **options) as controllers:
            assert controllers.settle() == []

        west.stop_apiserver()
        east.api.delete(only_east)
        export(east, namespace, "web", "10.1.0.2")
        with running(cluster, controller, **options, removal_waits=False):
            slices = {("web", "east"): ["10.1.0.2"], ("web", "west"): ["10.2.0.1"]}
            eventually_equal(imported, (slices, ["east", "west"]))
            eventually_equal(lambda: api.find("ServiceImport", "db", namespace), None)
