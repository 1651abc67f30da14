"""What the admission policies deny and allow, as the chart installs them."""

import json

import pytest
from installing import Shell
from manual import manual_blocks
from slices import MANAGED_BY, SERVICE_NAME
from waiting import eventually

from slicekit.controller.localcluster.admin import Admin
from slicekit.controller.testing import ControlPlane, Refused, service

IDENTITY = "default.slicekit.dev"
FORGERY = f"403.*only the controller {IDENTITY} may write"
HIJACK = "403.*only someone who may update the Service theirs may point a backend at it"
HOLD = "example.com/hold"
SPECS = {"PodBackend": {"selector": {}}, "ExternalBackend": {"addresses": ["192.0.2.1"]}}


@pytest.fixture(scope="module")
def cluster():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture(scope="module", autouse=True)
def shell(cluster, tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("shell"), cluster.kubeconfig)
    shell.run(
        "helm install slicekit manifests/helm/slicekit --namespace slicekit --create-namespace"
        " --set policies.enabled=true --set 'allowCIDRs={192.0.2.5/24,2001:db8::1}'"
        " && kubectl create namespace shop"
    )
    shell.run(manual_blocks("security.md", "Who may create backends"))
    shell.run(
        "kubectl create role mine -n shop --resource services --resource-name mine --verb update;"
        "kubectl create rolebinding mine -n shop --role mine --group shop-team"
    )
    cluster.start_controller_manager(
        [
            "garbage-collector-controller",
            "namespace-controller",
            "clusterrole-aggregation-controller",
            "validatingadmissionpolicy-status-controller",
        ]
    )
    eventually(lambda: verdict(shell, "admin", endpoint_slice("shop")) == "denied")
    eventually(
        lambda: verdict(shell, "ann", backend("PodBackend", "theirs"), "shop-team") == "denied"
    )
    return shell


@pytest.fixture(scope="module")
def controller(cluster):
    client = Admin(
        cluster.url, cluster.ca_file, cluster.token_for("default-slicekit-dev", "slicekit")
    )
    yield client
    client.close()


@pytest.fixture(scope="module")
def tenant(cluster, shell):
    """May write backends in `shop`, and update the Service `mine` alone."""
    client = Admin(cluster.url, cluster.ca_file, cluster.token_for("tenant", "shop"))
    for role in ("backends", "mine"):
        shell.run(f"kubectl set subject rolebinding {role} -n shop --serviceaccount shop:tenant")
    user, mine = "system:serviceaccount:shop:tenant", backend("PodBackend", "mine")
    eventually(lambda: verdict(shell, user, mine, "system:authenticated") == "created")
    yield client
    client.close()


def endpoint_slice(namespace, manager=IDENTITY, **metadata):
    labels = {SERVICE_NAME: "web", MANAGED_BY: manager}
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"generateName": "web-", "namespace": namespace, "labels": labels, **metadata},
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["192.0.2.1"]}],
        "ports": [{"port": 80}],
    }


def backend(kind, service_name, **spec):
    return {
        "apiVersion": "slicekit.dev/v1alpha1",
        "kind": kind,
        "metadata": {"generateName": "backend-", "namespace": "shop"},
        "spec": {"serviceName": service_name, **SPECS[kind], **spec},
    }


def reference_to(owner):
    header = {field: owner[field] for field in ("apiVersion", "kind")}
    names = {field: owner["metadata"][field] for field in ("name", "uid")}
    return {**header, **names, "controller": True, "blockOwnerDeletion": True}


def verdict(shell, user, manifest, group="system:masters"):
    """`created`, `denied` by a policy, or whatever else went wrong."""
    command = f"kubectl create --dry-run=server -f - --as {user} --as-group {group}"
    result = shell.attempt(command, json.dumps(manifest))
    return "denied" if "denied request" in result.stderr else result.stderr or "created"


def test_the_controller_may_write_its_slices(controller, namespace):
    ours = controller.create(endpoint_slice(namespace))
    assert controller.replace({**ours, "ports": [{"port": 81}]})["ports"][0]["port"] == 81
    controller.delete(ours)


def test_not_even_an_administrator_may_create_one(cluster, namespace):
    with pytest.raises(Refused, match=FORGERY):
        cluster.api.create(endpoint_slice(namespace))


@pytest.mark.parametrize(
    "change",
    [
        {"endpoints": [{"addresses": ["192.0.2.66"]}]},
        {"endpoints": None},
        {"ports": None},
        {"metadata": {"labels": {MANAGED_BY: "other.example.com"}}},
        {"metadata": {"labels": None}},
        {"metadata": {"labels": {SERVICE_NAME: "other"}}},
        {"metadata": {"annotations": {"slicekit.dev/owner": "services/other"}}},
        {"metadata": {"finalizers": [HOLD]}},
        {
            "metadata": {
                "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "1"}]
            }
        },
    ],
    ids=str,
)
def test_or_change_one(cluster, controller, namespace, change):
    ours = controller.create(endpoint_slice(namespace))
    with pytest.raises(Refused, match=FORGERY):
        cluster.api.patch(ours, change)


def test_other_managers_slices_are_free_until_they_take_the_identity(cluster, namespace):
    theirs = cluster.api.create(endpoint_slice(namespace, "other.example.com"))
    cluster.api.patch(theirs, {"ports": None})
    with pytest.raises(Refused, match=FORGERY):
        cluster.api.patch(theirs, {"metadata": {"labels": {MANAGED_BY: IDENTITY}}})


@pytest.mark.parametrize("propagation", ["Background", "Foreground", "Orphan"])
def test_garbage_collection_works(cluster, controller, namespace, propagation):
    owner = cluster.api.create(service("web", namespace))
    controller.create(endpoint_slice(namespace, ownerReferences=[reference_to(owner)]))
    cluster.api.delete(owner, propagation=propagation)

    def references():
        slices = cluster.api.list("EndpointSlice", namespace)
        return [each["metadata"].get("ownerReferences") for each in slices]

    eventually(lambda: not cluster.api.find("Service", "web", namespace))
    eventually(lambda: references() == ([None] if propagation == "Orphan" else []))


def test_namespace_deletion_works_and_a_finalizer_can_be_lifted(cluster, controller, namespace):
    controller.create(endpoint_slice(namespace))
    held = controller.create(endpoint_slice(namespace, finalizers=[HOLD]))
    cluster.api.delete(held)
    cluster.api.patch(held, {"metadata": {"finalizers": None}})
    cluster.api.delete(cluster.api.get("Namespace", namespace))
    eventually(lambda: not cluster.api.find("Namespace", namespace))


def test_a_restore_can_be_allowed(shell):
    velero = "system:serviceaccount:velero:velero"
    assert verdict(shell, velero, endpoint_slice("shop")) == "denied"
    shell.run(manual_blocks("security.md", "Restores and handovers"))
    eventually(lambda: verdict(shell, velero, endpoint_slice("shop")) == "created")
    assert verdict(shell, "admin", endpoint_slice("shop")) == "denied"


@pytest.mark.parametrize("kind", SPECS)
def test_a_backend_needs_the_right_to_update_its_service(tenant, kind):
    with pytest.raises(Refused, match=HIJACK):
        tenant.create(backend(kind, "theirs"))
    mine = tenant.create(backend(kind, "mine"))
    with pytest.raises(Refused, match=HIJACK):
        tenant.patch(mine, {"spec": {"serviceName": "theirs"}})


def test_so_does_a_change_to_its_spec_and_nothing_else(cluster, controller, tenant):
    theirs = cluster.api.create(backend("ExternalBackend", "theirs"))
    with pytest.raises(Refused, match=HIJACK):
        tenant.patch(theirs, {"spec": {"addresses": ["192.0.2.66"]}})
    tenant.patch(theirs, {"metadata": {"labels": {"team": "shop"}}})
    controller.patch(theirs, {"status": {"items": 1}}, subresource="status")
    tenant.delete(theirs)


def test_another_identitys_backend_is_checked_when_it_comes_over(tenant):
    other = tenant.create(backend("PodBackend", "theirs", controllerName="other.example.com"))
    with pytest.raises(Refused, match=HIJACK):
        tenant.patch(other, {"spec": {"controllerName": None}})


@pytest.mark.parametrize("role", ["view", "edit", "admin"])
def test_the_standard_roles_may_only_read_the_backends(cluster, role):
    def ours():
        rules = cluster.api.get("ClusterRole", role).get("rules") or ()
        return [each for each in rules if "slicekit.dev" in each["apiGroups"]]

    assert {(*each["resources"], *each["verbs"]) for each in eventually(ours)} == {
        (plural, "get", "list", "watch") for plural in ("podbackends", "externalbackends")
    }


def test_a_backend_cannot_gain_an_address_outside_the_ranges(cluster, shell):
    live = cluster.api.create(backend("ExternalBackend", "db"))
    for change, address in (
        ({"addresses": ["192.0.2.9", "198.51.100.1"]}, "198.51.100.1"),
        ({"endpoints": [{"address": "2001:db8::2"}]}, "2001:db8::2"),
    ):
        with pytest.raises(Refused, match=f"403.*the address {address} is outside the ranges"):
            cluster.api.patch(live, {"spec": change})
    many = [f"192.0.2.{number % 250}" for number in range(999)]
    cluster.api.patch(live, {"spec": {"addresses": [*many, "2001:DB8::1"]}})

    upgrade = "helm upgrade slicekit manifests/helm/slicekit --namespace slicekit --reuse-values"
    shell.run(f"{upgrade} --set 'allowCIDRs={{192.0.2.0/24}}'")
    another = backend("ExternalBackend", "db", addresses=["2001:db8::1"])
    eventually(lambda: verdict(shell, "admin", another) == "denied")
    cluster.api.patch(live, {"spec": {"priority": 1}})


def test_the_expressions_pass_the_type_checker(cluster):
    def checked():
        statuses = [
            each.get("status", {}) for each in cluster.api.list("ValidatingAdmissionPolicy")
        ]
        return all("typeChecking" in each for each in statuses) and statuses

    assert [each["typeChecking"] for each in eventually(checked)] == [{}] * 4


def test_a_users_child_kind_is_guarded_too(cluster, shell, namespace):
    (shell.folder / "notes.py").write_text(
        "from slicekit.controller import *\n"
        "notes = Controller('notes.example.com', owner=SERVICE, children=ConfigMaps(),"
        " source=Polled(print))"
    )
    shell.run(
        "slicekit manifests notes.py --policies --other-writer author"
        " | kubectl apply --server-side -f -"
    )
    labels = {"slicekit.dev/managed-by": "notes.example.com"}
    metadata = {"name": "a", "namespace": namespace, "labels": labels, "finalizers": [HOLD]}
    child = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "b"}}
    eventually(lambda: verdict(shell, "admin", child) == "denied")
    shell.run("kubectl create -f - --as author --as-group system:masters", json.dumps(child))
    for change in ({"data": {"a": "c"}}, {"data": None}, {"binaryData": {"c": "AA=="}}):
        with pytest.raises(Refused, match="only the controller notes"):
            cluster.api.patch(child, change)
    cluster.api.patch(child, {"metadata": {"finalizers": None}})
