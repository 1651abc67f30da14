"""Follows docs/migrating.md. tests/traffic/ has the same with requests."""

import json

import pytest
from installing import Shell, objects_in, replica_of
from manual import manual_blocks
from slices import SERVICE_NAME, endpoints_in, slices_of
from waiting import eventually

from slicekit.controller.testing import ControlPlane, node, service

MIRROR, OURS = "endpointslicemirroring-controller.k8s.io", "default.slicekit.dev"
HTTP = {"name": "http", "port": 8081}
SUBSETS = {
    "db": [
        {
            "addresses": [{"ip": "192.0.2.1", "hostname": "a", "nodeName": "one"}],
            "notReadyAddresses": [{"ip": "192.0.2.2"}],
            "ports": [HTTP],
        },
        {"addresses": [{"ip": "192.0.2.3"}], "ports": [HTTP | {"port": 8082}]},
    ],
    "portless": [{"addresses": [{"ip": "192.0.2.4"}], "ports": [HTTP | {"protocol": "UDP"}]}],
}


@pytest.fixture(scope="module")
def cluster():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture(scope="module")
def shell(cluster, tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("shell"), cluster.kubeconfig)
    shell.run(manual_blocks("installing.md", "Helm") + "kubectl create namespace shop")
    cluster.start_controller_manager(
        ["endpointslice-mirroring-controller", "clusterrole-aggregation-controller"]
    )
    return shell


def routes(cluster, manager):
    return {
        (
            each["metadata"]["labels"][SERVICE_NAME],
            *((port["name"], port["port"], port["protocol"]) for port in each["ports"]),
            *endpoint["addresses"],
            endpoint["conditions"]["ready"],
            endpoint.get("hostname"),
            endpoint.get("nodeName"),
        )
        for each in slices_of(cluster, "shop", manager=manager)
        for endpoint in endpoints_in([each])
    }


def test_the_guide_leads_to_the_endpoints_that_kubernetes_mirrored(cluster, shell):
    api = cluster.api
    api.create_all([node("one"), service("db", "shop")])
    api.create(service("portless", "shop", clusterIP="None", ports=[]))
    for name, subsets in SUBSETS.items():
        metadata = {"name": name, "namespace": "shop"}
        api.create(
            {"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": subsets}
        )
    mirrored = eventually(lambda: len(found := routes(cluster, MIRROR)) == 4 and found)

    shell.run(manual_blocks("migrating.md", "Print the backends"))
    exported = "kubectl get service,endpoints,endpointslice -n shop -o yaml 2>/dev/null"
    printed = (shell.folder / "backends.yaml").read_text()
    assert shell.run(f"{exported} | slicekit migrate -") == printed
    tried = shell.run(manual_blocks("migrating.md", "Try them"))
    assert "Slices: 3 to create" in tried and "!" not in tried
    assert not api.list("ExternalBackend", "shop")

    with replica_of(cluster, api.get("Deployment", "default-slicekit-dev", "slicekit")):
        shell.run(manual_blocks("migrating.md", "Apply them"))
        assert routes(cluster, OURS) == mirrored == routes(cluster, MIRROR)
        again = shell.attempt("slicekit migrate --namespace shop")
        assert not objects_in(again.stdout) and "still has endpoints/db" in again.stderr
        shell.attempt(manual_blocks("migrating.md", "Remove the old objects"))
        eventually(lambda: not routes(cluster, MIRROR))
        assert routes(cluster, OURS) == mirrored


@pytest.mark.parametrize("role", ["cluster-admin", "view"])
def test_plan_tries_a_draft_with_the_installed_settings(cluster, shell, namespace, role):
    api = cluster.api
    api.create(service("db", namespace))
    account = f"--serviceaccount {namespace}:user"
    shell.run(f"kubectl create clusterrolebinding {namespace} --clusterrole {role} {account}")
    user = f"--kubeconfig {cluster.kubeconfig_for('user', namespace)}"
    eventually(lambda: shell.attempt(f"kubectl get ebe {user}").returncode == 0)

    def backend(**spec):
        header = {"apiVersion": "slicekit.dev/v1alpha1", "kind": "ExternalBackend"}
        return {**header, "metadata": {"name": "db"}, "spec": {"serviceName": "db", **spec}}

    def plan(draft):
        command = f"slicekit plan {user} -n {namespace} --installed -f - -o json"
        return shell.attempt(f"{command} --enable external-backends", json.dumps(draft))

    stored = backend(addresses=["192.0.2.9"])
    api.create(stored | {"metadata": {"name": "db", "namespace": namespace}})
    refused = plan(backend(addresses=["192.0.2.1", "198.51.100.1"]))
    assert refused.returncode == 1
    (owner,) = json.loads(refused.stdout)["owners"]
    assert [item["key"] for write in owner["writes"] for item in write["items"]] == ["192.0.2.1"]
    assert [each["reason"] for each in owner["problems"]] == ["AddressNotAllowed"]
    misspelt = plan(backend(adresses=[]))
    assert misspelt.returncode == 1
    assert "<stdin>:1: ExternalBackend db" in misspelt.stderr and "adresses" in misspelt.stderr
    assert api.get("ExternalBackend", "db", namespace)["spec"]["addresses"] == ["192.0.2.9"]


def test_plan_fails_for_the_problems_that_concern_its_files(cluster, shell, namespace):
    def backend(name, address):
        header = {"apiVersion": "slicekit.dev/v1alpha1", "kind": "ExternalBackend"}
        spec = {"serviceName": name, "addresses": [address]}
        return {**header, "metadata": {"name": name, "namespace": namespace}, "spec": spec}

    def plan(*drafts):
        command = f"slicekit plan -n {namespace} --installed --enable external-backends -f -"
        return shell.attempt(command, "\n---\n".join(map(json.dumps, drafts)))

    alias = service("alias", namespace, type="ExternalName", externalName="db.example.com")
    cluster.api.create_all([alias, service("live", namespace), service("other", namespace)])
    cluster.api.create_all([backend("live", "192.0.2.1"), backend("other", "198.51.100.1")])

    staged = plan(backend("alias", "192.0.2.2"))
    assert "! ServiceIsExternalName" in staged.stdout and "! AddressNotAllowed" in staged.stdout
    assert staged.returncode == 0
    selecting = service("live", namespace, selector={"app": "web"})
    harmful = plan(backend("alias", "198.51.100.2"), selecting)
    assert harmful.returncode == 1
    names = f"ExternalBackend {namespace}/alias, ExternalBackend {namespace}/live"
    assert harmful.stdout.endswith(f"not Ready: {names}.\n")
