"""Whole objects reach their manifest whatever has happened to them, or the owner says why not."""

from base64 import b64decode

import pytest
from admission import webhook
from engines import Library, verbs
from publishing import publisher

from slicekit.controller import (
    POD,
    SECRET,
    SERVICE,
    EndpointSlices,
    Item,
    Kind,
    Objects,
    Secrets,
    endpoint,
)
from slicekit.controller.encoding import canonical
from slicekit.controller.testing import running, settle
from slicekit.labels.identity import digest

SERVICES, SECRETS = Objects(SERVICE), Objects(SECRET)
PORTS = [{"name": "http", "port": 80}]
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
APPLIED = "slicekit.dev/applied"


@pytest.fixture
def library(cluster, namespace):
    library = Library(cluster, namespace)
    library.add()
    return library


@pytest.fixture
def publish(cluster, namespace, library):
    """Starts afresh with one object called `it`, and returns the writes."""

    def publish(objects, manifest):
        controller = publisher(objects, [objects.item("it", manifest)])
        return settle(cluster, controller, namespace=namespace)

    return publish


def restore(api, obj, **metadata):
    """As from `kubectl get -o yaml`, which leaves out the server's record of who set what."""
    api.delete(obj)
    kept = {k: obj["metadata"][k] for k in ("name", "namespace", "labels", "annotations")}
    return api.create({**obj, "metadata": kept | metadata})


def keys(secret):
    return {key: b64decode(value).decode() for key, value in secret.get("data", {}).items()}


def test_a_revoked_key_leaves_a_restored_secret(cluster, publish):
    (made,) = publish(SECRETS, {"stringData": {"kept": "1", "revoked": "2"}})
    annotations = made.object["metadata"]["annotations"] | {LAST_APPLIED: str(made.object)}
    restore(cluster.api, made.object, annotations=annotations)
    (write,) = publish(SECRETS, {"stringData": {"kept": "1"}})
    assert keys(write.object) == {"kept": "1"}
    assert "revoked" not in str(write.object)
    assert write.object["metadata"]["ownerReferences"] == made.object["metadata"]["ownerReferences"]


def test_a_slice_of_secrets_keeps_no_copy_of_its_old_values(cluster, namespace, library):
    controller = publisher(Secrets(), [Item("1", key="kept")])
    (made,) = settle(cluster, controller, namespace=namespace)
    cluster.api.patch(made.object, {"metadata": {"annotations": {LAST_APPLIED: "revoked"}}})
    (write,) = settle(cluster, controller, namespace=namespace)
    assert "revoked" not in str(write.object)


@pytest.mark.parametrize(
    ("shape", "item", "payload"),
    [
        (Secrets(), Item("1", key="a"), "data"),
        (SECRETS, SECRETS.item("it", {"stringData": {"a": "1"}}), "data"),
        (EndpointSlices(), endpoint("10.0.0.1"), "endpoints"),
    ],
)
def test_a_finalizer_keeps_no_removed_item(cluster, namespace, library, shape, item, payload):
    (made,) = settle(cluster, publisher(shape, [item]), namespace=namespace)
    cluster.api.patch(made.object, {"metadata": {"finalizers": ["example.com/hold"]}})
    writes = settle(cluster, publisher(shape, []), namespace=namespace, removal_waits=False)
    assert verbs(writes) == ["update", "delete"]
    assert not cluster.api.get(shape.kind.name, made.name, namespace).get(payload)


@pytest.mark.parametrize("shared_by", ["restore", "apply"])
def test_a_dropped_field_goes_although_another_manager_has_it(cluster, publish, shared_by):
    ports = [{**PORTS[0], "targetPort": 8080}, {"name": "admin", "port": 81}]
    spec = {"ports": ports, "publishNotReadyAddresses": True, "ipFamilyPolicy": "PreferDualStack"}
    manifest = {"metadata": {"labels": {"tier": "a"}}, "spec": spec}
    (made,) = publish(SERVICES, manifest)
    if shared_by == "restore":
        restore(cluster.api, made.object)
    else:
        metadata = {"name": "it", "namespace": made.namespace, **manifest["metadata"]}
        cluster.api.apply({"apiVersion": "v1", "kind": "Service", **manifest, "metadata": metadata})
    (write,) = publish(SERVICES, {"spec": {"ports": PORTS}})
    stored = write.object["spec"]
    assert stored["ports"] == [{**PORTS[0], "protocol": "TCP", "targetPort": 80}]
    assert (stored["ipFamilyPolicy"], stored.get("publishNotReadyAddresses")) == (
        "SingleStack",
        None,
    )
    assert "tier" not in write.object["metadata"]["labels"]
    assert stored["clusterIP"] == made.object["spec"]["clusterIP"]
    assert publish(SERVICES, {"spec": {"ports": PORTS}}) == []


def test_a_selector_that_is_added_to_a_rule_is_removed(cluster, publish):
    def allowing(**peer):
        return {"spec": {"podSelector": {}, "ingress": [{"from": [{"podSelector": {}, **peer}]}]}}

    policies = Objects(Kind("networking.k8s.io/v1", "NetworkPolicy"))
    (made,) = publish(policies, allowing())
    cluster.api.patch(made.object, allowing(namespaceSelector={}))
    (write,) = publish(policies, allowing())
    assert write.object["spec"] == made.object["spec"]


def test_edits_are_undone(cluster, namespace, library):
    spec = {"ports": PORTS, "selector": {"app": "web"}}
    items = [SERVICES.item("it", {"spec": spec}), SECRETS.item("it", {"stringData": {"a": "1"}})]
    with running(cluster, publisher([SERVICES, SECRETS], items), namespace=namespace) as started:
        made = {write.kind: write.object for write in started.settle()}
        for kind, part, edit in (
            ("Service", "spec", {"ports": [{"name": "http", "port": 81, "targetPort": 80}]}),
            ("Service", "spec", {"ports": [*PORTS, {"name": "more", "port": 81}]}),
            ("Service", "spec", {"selector": {"more": "yes"}}),
            ("Secret", "data", {"more": "eA=="}),
            ("Secret", "data", {"a": "eA=="}),
        ):
            cluster.api.patch(made[kind], {part: edit})
            (repair,) = started.settle()
            assert repair.object[part] == made[kind][part]
    library.expect_reason("Published")


HEADLESS, PLAIN = {"spec": {"clusterIP": "None", "ports": PORTS}}, {"spec": {"ports": PORTS}}
LOGIN = {"stringData": {"username": "ada"}}
IMMUTABLE_CHANGES = pytest.mark.parametrize(
    ("kind", "before", "after", "field"),
    [
        (SERVICE, HEADLESS, PLAIN, "spec.clusterIP"),
        (SERVICE, PLAIN, HEADLESS, "spec.clusterIP"),
        (SECRET, LOGIN, {**LOGIN, "type": "kubernetes.io/basic-auth"}, "field type"),
    ],
    ids=["headless no more", "headless", "type"],
)


@IMMUTABLE_CHANGES
def test_a_field_that_cannot_change_is_named_or_made_anew(
    cluster, library, publish, kind, before, after, field
):
    (made,) = publish(Objects(kind), before)
    for _ in range(2):  # A restart must not take it for right.
        assert "delete" not in verbs(publish(Objects(kind), after))
        assert field in library.expect_reason("WriteFailed")

    *_, deleted, again = publish(Objects(kind, recreate=True), after)
    assert (deleted.verb, again.verb) == ("delete", "create")
    assert again.object["metadata"]["uid"] != made.object["metadata"]["uid"]
    library.expect_reason("Published")
    assert publish(Objects(kind, recreate=True), after) == []


def test_a_faulty_manifest_costs_no_object(cluster, library, publish):
    services = Objects(SERVICE, recreate=True)
    (made,) = publish(services, PLAIN)
    assert publish(services, {"spec": {"ports": [{"name": "http", "port": 70_000}]}}) == []
    assert "spec.ports[0].port" in library.expect_reason("WriteFailed")
    assert cluster.api.get("Service", "it", made.namespace) == made.object


def test_the_server_may_spell_values_its_own_way(library, publish):
    limits = Objects(Kind("v1", "LimitRange"))
    manifest = {
        "spec": {"limits": [{"type": "Container", "max": {"cpu": 0.5, "memory": "1024Mi"}}]}
    }
    (made,) = publish(limits, manifest)
    assert made.object["spec"]["limits"][0]["max"] == {"cpu": "500m", "memory": "1Gi"}
    library.expect_reason("Published")
    assert publish(limits, manifest) == []


def test_what_admission_adds_to_a_pod_is_no_difference(library, publish):
    tolerations = [{"key": "ours", "operator": "Exists"}]
    spec = {"containers": [{"name": "main", "image": "image"}], "tolerations": tolerations}
    (made,) = publish(Objects(POD), {"spec": spec})
    assert len(made.object["spec"]["tolerations"]) == 3
    assert publish(Objects(POD), {"spec": spec}) == []
    library.expect_reason("Published")


def test_a_value_that_admission_replaces_is_named(cluster, namespace, library, publish):
    def replace(child):
        child["data"]["a"] = "theirs"

    with webhook(cluster, namespace, replace):
        publish(Objects(Kind("v1", "ConfigMap"), recreate=True), {"data": {"a": "ours"}})
        assert "does not store the manifest's data.a" in library.expect_reason("WriteFailed")


@pytest.mark.parametrize("subresources", [{"status": {}}, {}], ids=["subresource", "field"])
def test_a_status_is_written(cluster, namespace, library, publish, subresources):
    name = "Split" if subresources else "Joint"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    spec = {
        "group": "converging.test",
        "scope": "Namespaced",
        "names": {"kind": name, "plural": f"{name.lower()}s"},
        "versions": [version | {"subresources": subresources}],
    }
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    metadata = {"name": f"{name.lower()}s.converging.test"}
    cluster.api.apply(head | {"metadata": metadata, "spec": spec})
    objects = Objects(Kind("converging.test/v1", name))

    def change_status(**status):
        stored = cluster.api.get(name, "it", namespace)
        cluster.api.patch(stored, {"status": status}, subresource="status" if subresources else "")

    theirs = {}
    for size, status in ((1, {"a": [1, 2], "b": 1}), (1, {"a": [1, 3], "b": 1}), (2, {"a": [1]})):
        manifest = {"spec": {"size": size}, "status": status}
        stored = publish(objects, manifest)[-1].object
        assert (stored["spec"], stored["status"]) == ({"size": size}, status | theirs)
        library.expect_reason("Published")
        change_status(**(theirs := {"theirs": True}))
        assert publish(objects, manifest) == []

    controller = publisher(objects, [objects.item("it", manifest)])
    with running(cluster, controller, namespace=namespace) as started:
        change_status(theirs=False)
        assert started.settle() == []
        change_status(a=[1, 4])
        assert started.settle()[-1].object["status"] == {"a": [1], "theirs": False}


def test_a_secrets_metadata_does_not_depend_on_its_values(publish):
    made, changed = (publish(SECRETS, {"stringData": {"pin": pin}})[0] for pin in ("123456", "0"))
    for part in ("labels", "annotations"):
        assert made.object["metadata"][part] == changed.object["metadata"][part]
    assert keys(changed.object) == {"pin": "0"}


@pytest.mark.parametrize("drops_a_field", [False, True])
def test_what_0_1_0_applied_is_taken_over_with_one_write(cluster, publish, drops_a_field):
    manifest = {"data": {"pin": "MQ=="}, "metadata": {"annotations": {}, "labels": {"tier": "a"}}}
    (made,) = publish(SECRETS, manifest)
    cluster.api.delete(made.object)
    metadata = {
        k: made.object["metadata"][k] for k in ("name", "labels", "annotations", "ownerReferences")
    }
    metadata["annotations"][APPLIED] = old_hash = digest(canonical({"it": manifest})[1:-1].decode())
    old = cluster.api.request(
        "PATCH",
        f"{SECRET.path(made.namespace, 'it')}?fieldManager=slicekit",
        {"apiVersion": "v1", "kind": "Secret", **manifest, "metadata": metadata},
        "application/apply-patch+yaml",
    )
    cluster.api.patch(old, {"metadata": {"labels": {"theirs": "yes"}}})
    manifest = {"data": manifest["data"]} if drops_a_field else manifest
    (write,) = publish(SECRETS, manifest)
    stored = write.object["metadata"]
    assert (stored["uid"], keys(write.object)) == (old["metadata"]["uid"], {"pin": "1"})
    assert ("tier" in stored["labels"], "theirs" in stored["labels"]) == (not drops_a_field, True)
    assert old_hash not in str(stored)
    assert publish(SECRETS, manifest) == []
