"""Follows the manual's ways to install, and holds the RBAC against the server's audit log."""

import json
import re
import shutil
import time
from collections import Counter

import pytest
from backends import GRANT_CRD
from installing import CHART, ROOT, Shell, StrictPlane, argo_health, objects_in, replica_of, user_of
from manual import manual_blocks
from slices import addresses_in, slices_of
from waiting import eventually, eventually_equal

from slicekit.controller.install.rendering import as_yaml
from slicekit.controller.testing import ControlPlane, Refused, node, pod, pod_status, service
from slicekit.labels import Identity

DEFAULT, EDGE = "default.slicekit.dev", "edge.example.com"
TRACKING = {
    "labels": {"app.kubernetes.io/instance": "shop"},
    "annotations": {"argocd.argoproj.io/tracking-id": "shop:slicekit.dev/PodBackend:shop/web"},
}
INVENTORY = """
from slicekit.controller import *

print("this must not end up in the YAML")

@custom_resource("example.com/v1", namespaced=False)
class Inventory:
    hosts: tuple[str, ...] = ()

CREDENTIALS = SECRET.by_name("credentials")
GATEWAYS = SERVICE.matching(Selector.from_labels({"role": "gateway"}))

async def hosts(inventory):
    assert inventory.get(CREDENTIALS, "credentials", namespace="shop")
    assert inventory.list(GATEWAYS, namespace="shop") == []
    inventory.note("Polled", "the hosts were read")
    return [Item("up", key=host) for host in inventory.spec.hosts]

controller = Controller(
    "inventory.example.com",
    owner=Inventory,
    children=ConfigMaps(),
    source=Polled(hosts, empty_wait=0),
    reads=[CREDENTIALS, GATEWAYS],
    template=lambda inventory: Template(namespace="shop"),
)
"""
CATALOG = """
import asyncio
from slicekit.controller import *

@custom_resource("example.com/v1")
class Catalog:
    names: tuple[str, ...] = ()

services, passwords = Objects(SERVICE, delete_after=0), Secrets()
notes, targets = ConfigMaps(), JsonLists("targets.json", name="targets")
SPEC = {"type": "LoadBalancer", "ports": [{"name": "http", "port": 80}]}
INGRESS = [{"ip": "192.0.2.9"}]

def items(name):
    return [
        services.item(name, {"spec": SPEC, "status": {"loadBalancer": {"ingress": INGRESS}}}),
        endpoint("192.0.2.1", ports={"http": 80}, service=name),
        Item("hunter2", key=name, shape=passwords),
        Item("text", key=name, shape=notes),
        Item({"targets": [name]}, shape=targets),
    ]

async def changes(catalog):
    yield Snapshot({name: items(name) for name in catalog.spec.names})
    await asyncio.Event().wait()

controller = Controller(
    "IDENTITY",
    owner=Catalog,
    children=[EndpointSlices(), services, passwords, notes, targets],
    source=Streamed(changes, empty_wait=0),
)
"""
# The rule of OpenShift's RestrictedEndpointsAdmission, for a Pod network of 10.0.0.0/8.
RESTRICTED_ENDPOINTS = """
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: restricted-endpoints}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [discovery.k8s.io]
        apiVersions: [v1]
        resources: [endpointslices]
        operations: [CREATE, UPDATE]
  validations:
    - message: the endpoint's address is not allowed
      expression: |
        !object.endpoints.exists(each, each.addresses[0].startsWith('10.')) ||
        authorizer.group('discovery.k8s.io').resource('endpointslices').subresource('restricted')
          .namespace(request.namespace).check('create').allowed()
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: restricted-endpoints}
spec: {policyName: restricted-endpoints, validationActions: [Deny]}
"""


@pytest.fixture
def cluster(tmp_path):
    with StrictPlane(tmp_path) as plane:
        yield plane


@pytest.fixture
def shell(cluster, tmp_path):
    return Shell(tmp_path, cluster.kubeconfig)


def test_kustomize_serves_both_backends_with_the_least_rights(cluster, shell):
    api = cluster.api
    shell.run("kubectl apply -k manifests/kustomize/base && kubectl create namespace shop")
    (shell.folder / "my-slicekit").mkdir()
    overlay = manual_blocks("installing.md", "Kustomize", "yaml")
    (shell.folder / "my-slicekit/kustomization.yaml").write_text(overlay)
    shell.run(manual_blocks("installing.md", "Kustomize"))
    shell.run("kubectl kustomize my-slicekit | slicekit lint --strict -")
    deployment = admitted_deployment(api, "default-slicekit-dev")
    api.create(GRANT_CRD)
    api.create(node("one", zone="a"))
    api.create_all([service("web", "shop"), service("db", "shop")])
    member = api.create(pod("web", "shop", "10.0.0.1", labels={"app": "web"}, node="one"))
    web = api.create(backend("PodBackend", "web", selector={"matchLabels": {"app": "web"}}))
    db = api.create(backend("ExternalBackend", "db", addresses=["192.0.2.1"]))

    def published():
        return addresses_in(slices_of(cluster, "shop", manager=DEFAULT))

    take_first_name(api, DEFAULT, db)
    with replica_of(cluster, deployment):
        eventually_equal(published, ["10.0.0.1", "192.0.2.1"])
        for each in slices_of(cluster, "shop", manager=DEFAULT):
            assert_argo_leaves_alone(each)
            api.delete(each)
        api.patch(member, pod_status("10.0.0.2"), subresource="status")
        eventually_equal(published, ["10.0.0.2", "192.0.2.1"])
        api.patch(db, {"spec": {"addresses": ["192.0.2.2"]}})
        eventually_equal(published, ["10.0.0.2", "192.0.2.2"])
        api.patch(web, {"spec": {"serviceName": "missing"}})
        eventually_equal(published, ["192.0.2.2"])
        assert_rights_are_exact(cluster, deployment)
        eventually_equal(lambda: [health_of(api, web), health_of(api, db)], ["Degraded", "Healthy"])
        api.patch(web, {"spec": {"serviceName": "web"}})
        eventually_equal(published, ["10.0.0.2", "192.0.2.2"])

        revoke_finalizers(cluster, shell, deployment)
        for each in slices_of(cluster, "shop", manager=DEFAULT):
            api.delete(each)
        for owner in ("web", "db"):
            eventually(lambda owner=owner: is_refused_a_child(cluster, deployment, owner))


def test_helm_installs_each_identity_once_and_confines_it_to_its_namespaces(cluster, shell):
    api = cluster.api
    shell.run(manual_blocks("installing.md", "Helm"))
    shell.run(manual_blocks("installing.md", "Several installations"))
    shell.run(manual_blocks("installing.md", "Upgrading"))
    shell.run(manual_blocks("installing.md", "Going back"))
    shell.run("helm get manifest slicekit --namespace slicekit | slicekit lint --strict -")
    again = shell.attempt("helm install again manifests/helm/slicekit --namespace shop")
    assert again.returncode == 1
    assert f'ClusterRole "slicekit:{DEFAULT}" in namespace "" exists' in again.stderr

    api.create(service("db", "shop"))
    api.create(backend("ExternalBackend", "db", addresses=["192.0.2.1"]))
    api.create(service("api", "shop"))
    api.create(backend("PodBackend", "api", selector={}))
    api.apply(node("worker"))
    member = api.create(pod("web", "shop", "10.0.0.1", labels={"app": "web"}, node="worker"))
    backends = admitted_deployment(api, "default-slicekit-dev")
    with replica_of(cluster, backends):
        eventually_equal(
            lambda: addresses_in(slices_of(cluster, "shop", manager=DEFAULT)),
            ["10.0.0.1", "192.0.2.1"],
        )
    assert not refusals(cluster, backends)

    edge = admitted_deployment(api, "edge-example-com")
    web = api.create(service("web", "shop", selector={"app": "web"}))
    api.create(service("old", "shop"))
    old = api.create(
        {
            "apiVersion": "v1",
            "kind": "Endpoints",
            "metadata": {"name": "old", "namespace": "shop"},
            "subsets": [{"addresses": [{"ip": "10.0.1.1"}], "ports": [{"port": 80}]}],
        }
    )

    def published():
        return addresses_in(slices_of(cluster, "shop", manager=EDGE))

    take_first_name(api, EDGE, web)
    with replica_of(cluster, edge):
        eventually_equal(published, ["10.0.0.1", "10.0.1.1"])
        for each in slices_of(cluster, "shop", manager=EDGE):
            api.delete(each)
        eventually_equal(published, ["10.0.0.1", "10.0.1.1"])
        api.patch(member, pod_status("10.0.0.2"), subresource="status")
        api.patch(old, {"subsets": []})
        api.create(pod("lost", "shop", "10.0.0.3", labels={"app": "web"}, node="missing"))
        eventually(lambda: "10.0.0.2" in published() and "10.0.1.1" not in published())
        assert_rights_are_exact(cluster, edge)
    assert resources_in(api.get("ClusterRole", f"slicekit:{EDGE}")) == {"nodes"}
    assert not can(shell, edge, "list pods --namespace default")

    # An upgrade to other work finds the Lease that the earlier replicas left.
    shell.run(
        "helm upgrade edge manifests/helm/slicekit --namespace slicekit --reuse-values"
        " --set 'namespaces={default}'"
    )
    api.create(service("moved", "default", selector={"app": "none"}))
    with replica_of(cluster, admitted_deployment(api, "edge-example-com")):
        eventually(lambda: slices_of(cluster, "default", "moved", manager=EDGE))
    assert not can(shell, edge, "list pods --namespace shop")


def test_an_older_chart_cannot_replace_the_crds_unnoticed(cluster, shell):
    shell.run(manual_blocks("installing.md", "Helm"))
    older = shutil.copytree(CHART, shell.folder / "older") / "crds/crds.yaml"
    crds = objects_in(older.read_text())
    del spec_fields(crds[0])["network"]
    older.write_text(as_yaml(crds))
    rehearsal = f"kubectl apply --server-side --force-conflicts --dry-run=server -f {older}"
    eventually(lambda: "would drop fields" in shell.attempt(rehearsal).stderr)

    install = "helm install second ./older --namespace slicekit --set identity=second.example.com"
    refused = shell.attempt(install)
    assert refused.returncode == 1
    assert "--skip-crds" in refused.stderr
    shell.run(f"{install} --skip-crds")
    stored = cluster.api.get("CustomResourceDefinition", "podbackends.slicekit.dev")
    assert "network" in spec_fields(stored)
    spec_fields(stored)["newer"] = {"type": "string"}
    cluster.api.replace(stored)


def test_an_overlay_goes_back_and_is_deleted_and_the_backends_stay(cluster, shell):
    (shell.folder / "my-slicekit").mkdir()
    file = shell.folder / "my-slicekit/kustomization.yaml"
    overlay = manual_blocks("installing.md", "Kustomize", "yaml")
    file.write_text(overlay)
    shell.run("kubectl apply -k my-slicekit && kubectl wait --for condition=Established crd --all")
    shell.run(f"kubectl apply -f {ROOT}/.github/smoke.yaml")
    edit = """kubectl patch ebe smoke --dry-run=server --type merge \
        -p '{"spec": {"addresses": ["198.51.100.1"]}}'"""
    eventually(lambda: "outside the ranges" in shell.attempt(edit).stderr)

    newer = cluster.api.get("CustomResourceDefinition", "podbackends.slicekit.dev")
    spec_fields(newer)["newer"] = {"type": "string"}
    cluster.api.replace(newer)
    assert "would drop fields" in shell.attempt("kubectl apply -k my-slicekit").stderr
    file.write_text(overlay + manual_blocks("installing.md", "Going back", "yaml"))
    assert "customresourcedefinition" not in shell.run("kubectl apply -k my-slicekit")

    file.write_text(overlay)
    shell.run(manual_blocks("installing.md", "Uninstalling"))
    assert not cluster.api.find("Deployment", "default-slicekit-dev", "slicekit")
    (left,) = cluster.api.list("ValidatingAdmissionPolicy")
    assert "deletionTimestamp" not in left["metadata"]
    for _ in range(2):
        careless = shell.attempt("kubectl delete -k my-slicekit --ignore-not-found")
        assert careless.stderr.count("this CRD is kept") == 2
        time.sleep(1.2)  # The server reads its policies again once a second.
    assert shell.run("kubectl get slicekit -o name") == "externalbackend.slicekit.dev/smoke\n"

    shell.run(manual_blocks("installing.md", "Deleting the CRDs"))
    assert not cluster.api.list("ValidatingAdmissionPolicy")
    assert not cluster.api.list("CustomResourceDefinition")


def spec_fields(crd):
    (version,) = crd["spec"]["versions"]
    return version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]


def test_the_openshift_switch_meets_its_rule_for_the_addresses_of_pods(cluster, shell):
    api = cluster.api
    shell.run(manual_blocks("installing.md", "Helm"))
    shell.run("kubectl create namespace shop && kubectl apply -f -", RESTRICTED_ENDPOINTS)
    api.create_all([node("one"), service("web", "shop"), pod("a", "shop", "10.0.0.1", node="one")])
    deployment = admitted_deployment(api, "default-slicekit-dev")
    rehearsal = f"kubectl create --dry-run=server -f - --as {user_of(deployment)}"
    slice_ = {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4"}
    slice_ |= {"metadata": {"name": "a"}, "endpoints": [{"addresses": ["10.0.0.1"]}]}
    eventually(lambda: "is not allowed" in shell.attempt(rehearsal, json.dumps(slice_)).stderr)

    shell.run(manual_blocks("installing.md", "OpenShift"))
    api.create(backend("PodBackend", "web", selector={}))
    with replica_of(cluster, deployment):
        eventually_equal(lambda: addresses_in(slices_of(cluster, "shop")), ["10.0.0.1"])


def test_a_users_file_runs_from_its_manifests_with_the_least_rights(cluster, shell):
    api = cluster.api
    (shell.folder / "inventory.py").write_text(INVENTORY)
    shell.run(manual_blocks("installing.md", "Your own controllers"))
    shell.run("slicekit lint --strict inventory.yaml && kubectl create namespace shop")
    shell.run("kubectl wait --for condition=Established crd/inventories.example.com")
    copy = manual_blocks("installing.md", "Your own controllers", "dockerfile").splitlines()[-1]
    assert copy in (shell.folder / "inventory.yaml").read_text()
    source, target = json.loads(copy.removeprefix("COPY "))
    image = shell.folder / "image"
    (image / "app").mkdir(parents=True)
    shutil.copy(shell.folder / source, f"{image}{target}")
    shell.run(manual_blocks("installing.md", "Variables, Secrets and more rights"))
    with_extras = admitted_deployment(api, "inventory-example-com")
    eventually(lambda: can(shell, with_extras, "list jobs.batch"))
    shell.run("kubectl apply -f inventory.yaml")
    deployment = admitted_deployment(api, "inventory-example-com")
    header = {"apiVersion": "example.com/v1", "kind": "Inventory", "metadata": {"name": "racks"}}
    shell.run("kubectl create secret generic credentials --namespace shop")
    api.create(service("other", "shop"))
    racks = api.create({**header, "spec": {"hosts": ["a"]}})

    def children():
        return api.list("ConfigMap", "shop", labels="slicekit.dev/managed-by")

    def published():
        return [host for each in children() for host in each["data"]]

    take_first_name(api, "inventory.example.com", racks, apiVersion="v1", kind="ConfigMap")
    with replica_of(cluster, deployment, image):
        eventually_equal(published, ["a"])
        api.delete(children()[0])
        eventually_equal(published, ["a"])
        api.patch(racks, {"spec": {"hosts": ["b"]}})
        eventually_equal(published, ["b"])
        api.patch(racks, {"spec": {"hosts": []}})
        eventually_equal(children, [])
        assert_rights_are_exact(cluster, deployment)
    assert not can(shell, deployment, "create events --namespace shop")
    assert not can(shell, deployment, "list secrets --namespace shop")


def test_several_shapes_are_served_guarded_shown_and_handed_over(cluster, shell):
    api, image = cluster.api, shell.folder / "image"
    (image / "app").mkdir(parents=True)

    def install(identity, options=""):
        (image / "app/catalog.py").write_text(CATALOG.replace("IDENTITY", identity))
        shell.run(f"slicekit manifests image/app/catalog.py {options} | kubectl apply -f -")
        return admitted_deployment(api, identity.replace(".", "-"))

    def children(identity):
        found = slices_of(cluster, "shop", manager=identity)
        for kind in ("Service", "Secret", "ConfigMap"):
            found += api.list(kind, "shop", labels=f"slicekit.dev/managed-by={identity}")
        return {each["metadata"]["uid"]: each["kind"] for each in found}

    def wait_for(identity, services):
        expected = {"Service": services, "EndpointSlice": services, "Secret": 1, "ConfigMap": 2}
        eventually_equal(lambda: Counter(children(identity).values()), expected)

    old, new = "old.example.com", "new.example.com"
    deployment = install(old, "--policies")
    shell.run("kubectl create namespace shop")
    shell.run("kubectl wait --for condition=Established crd/catalogs.example.com")
    header = {"apiVersion": "example.com/v1", "kind": "Catalog"}
    metadata = {"name": "main", "namespace": "shop"}
    catalog = api.create({**header, "metadata": metadata, "spec": {"names": ["a", "b", "c"]}})
    with replica_of(cluster, deployment, image) as replica:
        wait_for(old, services=3)
        api.patch(catalog, {"spec": {"names": ["a", "b"]}})
        wait_for(old, services=2)

        ours, (secret,) = api.get("Service", "a", "shop"), api.list("Secret", "shop")
        assert ours["status"]["loadBalancer"]["ingress"][0]["ip"] == "192.0.2.9"
        for target, change in (
            (ours, {"spec": {"selector": {"app": "mine"}}}),
            (ours, {"metadata": {"labels": {"slicekit.dev/managed-by": None}}}),
            (ours, {"metadata": {"annotations": {"slicekit.dev/owner": "catalogs/other"}}}),
            (secret, {"stringData": {"a": "mine"}}),
        ):
            with pytest.raises(Refused, match="only the controller"):
                api.patch(target, change)
        api.patch(ours, {"metadata": {"finalizers": ["example.com/lb"], "annotations": {"a": "b"}}})

        command = "slicekit status image/app/catalog.py --namespace shop --check -o json"
        shown = eventually(lambda: (it := shell.attempt(command)).returncode == 0 and it.stdout)
        (owner,) = json.loads(shown)["owners"]
        assert Counter((each["kind"], each["items"]) for each in owner["slices"]) == {
            ("Service", 1): 2,
            ("EndpointSlice", 1): 2,
            ("Secret", None): 1,
            ("ConfigMap", 2): 2,
        }
    assert not refusals(cluster, deployment)

    before = children(old)
    shell.run("kubectl delete validatingadmissionpolicybindings --selector slicekit.dev/identity")
    command = f"slicekit handover image/app/catalog.py --from {old} --to {new}"
    moved = eventually(lambda: (it := shell.attempt(command)).returncode == 0 and it.stdout)
    assert moved.rindex("moved Service") < moved.index("moved EndpointSlice")
    assert not re.search("hunter2|aHVudGVy", shown + moved + replica.log)
    with replica_of(cluster, install(new), image):
        api.patch(catalog, {"spec": {"names": ["a", "b", "d"]}})
        wait_for(new, services=3)
        assert children(new).items() > before.items()


def test_a_remote_is_read_with_the_printed_rights_alone(cluster, shell, tmp_path):
    (tmp_path / "east").mkdir()
    with ControlPlane() as east:
        there = Shell(tmp_path / "east", east.kubeconfig)
        there.run("kubectl create namespace shop")
        east.api.create_all([node("far"), pod("web", "shop", "192.0.2.7", node="far")])
        shell.run(manual_blocks("installing.md", "Helm"))
        shell.run("kubectl create namespace shop")
        shutil.copy(east.kubeconfig, tmp_path / "east-admin.yaml")
        for _ in range(2):  # The second time renews the token.
            shell.run(manual_blocks("other-clusters.md", "Giving access"))
        assert (tmp_path / "east.yaml").stat().st_mode & 0o077 == 0
        deployment = admitted_deployment(cluster.api, "default-slicekit-dev")
        cluster.api.create(service("web", "shop"))
        cluster.api.create(backend("PodBackend", "web", selector={}, cluster="east"))
        with replica_of(cluster, deployment, tmp_path / "image") as replica:
            eventually_equal(lambda: addresses_in(slices_of(cluster, "shop")), ["192.0.2.7"])
        assert "forbidden" not in replica.log
        reader = "--as system:serviceaccount:slicekit:default-slicekit-dev-reader"
        for action in ("list secrets", "list services", "create endpointslices"):
            assert there.attempt(f"kubectl auth can-i {action} {reader}").stdout == "no\n"


def backend(kind, name, **spec):
    return {
        "apiVersion": "slicekit.dev/v1alpha1",
        "kind": kind,
        "metadata": {"name": name, "namespace": "shop", **TRACKING},
        "spec": {"serviceName": name, **spec},
    }


def take_first_name(api, identity, owner, **blank):
    """Makes the controller's first create conflict, after which it reads the child."""
    name = Identity(identity).child_name(owner["metadata"]["name"], owner["metadata"]["uid"], 0)
    slice_ = {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4"}
    api.create({**(blank or slice_), "metadata": {"name": name, "namespace": "shop"}})


def admitted_deployment(api, name):
    """The Deployment, after checking that its namespace is restricted and takes its Pods."""
    deployment = api.get("Deployment", name, "slicekit")
    spec, path = deployment["spec"]["template"]["spec"], "/api/v1/namespaces/slicekit/pods"
    api.request("POST", f"{path}?dryRun=All", {"metadata": {"name": name}, "spec": spec})
    with pytest.raises(Refused, match='PodSecurity "restricted'):
        lax = {**spec, "securityContext": {}}
        api.request("POST", f"{path}?dryRun=All", {"metadata": {"name": name}, "spec": lax})
    return deployment


def health_of(api, backend):
    return argo_health(api.get(backend["kind"], backend["metadata"]["name"], "shop"))["status"]


def assert_argo_leaves_alone(child):
    metadata = child["metadata"]
    assert metadata["ownerReferences"]
    assert not any(TRACKING[field].keys() & metadata[field].keys() for field in TRACKING)


def roles_of(api, deployment):
    identity = deployment["metadata"]["labels"]["slicekit.dev/identity"]
    labels = f"slicekit.dev/identity={identity}"
    found = api.list("ClusterRole", labels=labels) + api.list("Role", labels=labels)
    return [each for each in found if not each["metadata"]["name"].endswith(":view")]


def resources_in(role):
    return {resource for rule in role["rules"] for resource in rule["resources"]}


def refusals(cluster, deployment):
    statuses = (each["responseStatus"] for each in cluster.requests_of(deployment))
    return [status["message"] for status in statuses if status["code"] == 403]


def assert_rights_are_exact(cluster, deployment):
    """Waits until every right that is granted has been used, with nothing refused."""
    granted = {
        (group, resource, verb)
        for role in roles_of(cluster.api, deployment)
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
        if not resource.endswith("/finalizers")
    }

    def used():
        return {
            (
                target.get("apiGroup", ""),
                f"{target['resource']}/{target.get('subresource', '')}".rstrip("/"),
                request["verb"],
            )
            for request in cluster.requests_of(deployment)
            if (target := request.get("objectRef"))
        }

    eventually_equal(used, granted)
    assert not refusals(cluster, deployment)


def can(shell, deployment, action):
    answer = shell.attempt(f"kubectl auth can-i {action} --as {user_of(deployment)}").stdout
    return {"yes": True, "no": False}[answer.strip()]


def revoke_finalizers(cluster, shell, deployment):
    action = "update podbackends --subresource finalizers"
    assert can(shell, deployment, action)
    for role in roles_of(cluster.api, deployment):
        rules = [each for each in role["rules"] if "/finalizers" not in each["resources"][0]]
        cluster.api.patch(role, {"rules": rules})
    eventually(lambda: not can(shell, deployment, action))


def is_refused_a_child(cluster, deployment, owner):
    messages = refusals(cluster, deployment)
    return any(f'"{owner}-' in each and "blockOwnerDeletion" in each for each in messages)
