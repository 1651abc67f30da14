"""Whole Secrets and ConfigMaps keep no key that their item has lost."""

import pytest
from simulation.world import IDENTITY, Shelf, World

from slicekit.controller import SECRET, Controller, Objects, Polled
from slicekit.controller.kinds import CONFIG_MAP
from slicekit.controller.testing.store import failure

SECRETS = Objects(SECRET)
DATA = {"data": {"a": "MQ=="}}


def world_of(shape, manifests):
    """`manifests` are by name, and may be changed."""

    async def fetch(_):
        return [shape.item(name, manifest) for name, manifest in manifests.items()]

    world = World(
        Controller(IDENTITY, owner=Shelf, children=shape, source=Polled(fetch, interval=1))
    )
    world.add_shelf()
    assert world.run() == ["create"]
    return world


def edit_metadata(world, plural, **fields):
    obj = world.children(plural)["it"]
    world.store.put(plural, {**obj, "metadata": obj["metadata"] | fields})


@pytest.mark.parametrize(("type_", "left"), [("Opaque", None), ("kubernetes.io/tls", {"a": ""})])
def test_a_secret_with_a_finalizer_is_emptied_before_it_is_deleted(type_, left):
    world = world_of(SECRETS, manifests := {"it": {**DATA, "type": type_}})
    edit_metadata(world, "secrets", finalizers=["example.com/hold"])
    manifests.clear()
    assert (world.run(), world.reason()) == (["update", "delete"], "Published")
    assert world.store.logs["secrets"][-1].old.get("data") == left


@pytest.mark.parametrize("admission", ["refuses", "undoes"])
def test_a_secret_that_cannot_be_emptied_is_deleted_all_the_same(admission):
    def admit(plural, obj):
        if plural == "secrets" and admission == "refuses":
            raise failure(422)
        return obj | DATA if plural == "secrets" else obj

    world = world_of(SECRETS, manifests := {"it": DATA})
    edit_metadata(world, "secrets", finalizers=["example.com/hold"])
    world.store.admit = admit
    manifests.clear()
    world.run(10)
    assert [each.verb for each in world.requests] == ["create", "update", "delete"]
    assert world.reason() == "Published"


def test_the_owner_says_that_a_desired_object_is_being_deleted():
    world = world_of(SECRETS, {"it": DATA})
    edit_metadata(world, "secrets", finalizers=["example.com/hold"])
    world.store.request_deletion("secrets", "shop/it")
    assert (world.run(20), world.reason()) == ([], "Deleting")
    assert "Secret shop/it is being deleted" in world.ready()["message"]
    world.store.delete("secrets", "shop/it")
    assert (world.run(70), world.reason()) == (["create"], "Published")


@pytest.mark.parametrize(
    ("shape", "field"),
    [(SECRETS, "data"), (Objects(CONFIG_MAP), "data"), (Objects(CONFIG_MAP), "binaryData")],
)
def test_dropped_keys_go_although_the_record_of_the_last_manifest_is_lost(shape, field):
    world, plural = world_of(shape, manifests := {"it": {field: {"a": "MQ=="}}}), shape.kind.plural
    world.leader.kill()
    annotations = dict(world.children(plural)["it"]["metadata"]["annotations"])
    del annotations["slicekit.dev/applied"]
    edit_metadata(world, plural, annotations=annotations)
    manifests["it"] = {}
    world.restart()
    assert (world.run(), field in world.children(plural)["it"]) == (["update"], False)

    # With the record back, what others fill in is theirs.
    world.store.put(plural, world.children(plural)["it"] | DATA)
    world.restart()
    assert (world.run(), world.children(plural)["it"]["data"]) == ([], DATA["data"])


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        ({"stringdata": {"a": "hunter2"}}, "no field 'stringdata'"),
        ({"data": {"a": "hunter2!"}}, "data['a'] is not base64"),
        ({"data": "hunter2"}, "its data cannot be of type str"),
    ],
)
def test_a_faulty_secret_has_its_field_named_and_never_its_value(manifest, words, caplog):
    world = world_of(SECRETS, manifests := {"it": {"data": {"a": "MTIz\nMQ==\n"}}})
    manifests["it"] = manifest
    assert (world.run(), world.reason()) == ([], "ItemSkipped")
    assert words in world.ready()["message"]
    assert "hunter2" not in str(world.store.objects) + caplog.text


@pytest.mark.parametrize("status", [429, 500])
def test_a_passing_failure_does_not_let_a_secret_go_with_its_values(status):
    world, errors = world_of(SECRETS, manifests := {"it": DATA}), [failure(status)]
    edit_metadata(world, "secrets", finalizers=["example.com/hold"])
    world.intercept = lambda sent: errors.pop() if errors and sent.verb == "update" else None
    manifests.clear()
    assert (world.run(10), errors) == (["update", "delete"], [])
