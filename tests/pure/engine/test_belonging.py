"""What is not ours stays, and what is ours is never lost from sight."""

import pytest
from simulation.library import edit
from simulation.world import IDENTITY, NAMESPACE, SHELF, Shelf, World

from slicekit.controller import (
    SECRET,
    SERVICE,
    ConfigMaps,
    Controller,
    EndpointSlices,
    Item,
    Kind,
    Objects,
    Polled,
    Secrets,
    Selector,
    Shape,
    endpoint,
)
from slicekit.controller.kinds import CONFIG_MAP

SERVICES = Objects(SERVICE)
POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy")
HEADLESS = "service.kubernetes.io/headless"


def publisher(children, items, **options):
    async def fetch(owner):
        return items

    options = {"owner": Shelf, "source": Polled(fetch, interval=1), **options}
    return Controller(IDENTITY, children=children, **options)


def published(*controllers, **metadata):
    world = World(*controllers)
    world.add_shelf(metadata=metadata)
    world.run()
    return world


def upgrade(world, *controllers):
    world.controllers = controllers
    world.restart()
    return world.run()


def addresses(world):
    slices = world.children("endpointslices").values()
    return sorted(each["addresses"][0] for slice_ in slices for each in slice_["endpoints"])


@pytest.mark.parametrize("copied", ["object", "object and reference", "slice"])
@pytest.mark.long
def test_a_copy_is_reported_and_left(copied):
    shape = Secrets() if copied == "slice" else Objects(SECRET)
    item = Item("1", key="a") if copied == "slice" else shape.item("login", {"data": {"a": "MQ=="}})
    world = published(publisher(shape, [item]))
    ((name, original),) = world.children("secrets").items()
    references = {} if "reference" in copied else {"ownerReferences": []}
    copy = edit(world, "secrets", original, name=f"{name}-backup", **references)
    assert world.run(600) == []
    assert (world.events(), world.reason(), world.status()["slices"]) == (
        ["NotAdopted"],
        "Published",
        1,
    )
    assert upgrade(world, publisher(shape, [], when=lambda _: False)) == ["delete"]
    assert list(world.children("secrets").values()) == [copy]


def test_an_object_without_a_reference_is_adopted_only_for_an_item():
    secrets = Objects(SECRET)
    items = [secrets.item(name, {"data": {}}) for name in "ab"]
    world = published(publisher(secrets, items))
    world.leader.kill()
    for secret in world.children("secrets").values():
        edit(world, "secrets", secret, ownerReferences=[])
    later = items.pop()
    world.restart()
    assert (world.run(600), world.events()) == (["update"], ["NotAdopted"])
    items.append(later)
    assert world.run() == ["update"]
    items.pop()
    assert (world.run(), list(world.children("secrets"))) == (["delete"], ["a"])


def test_published_endpoints_go_on_when_their_service_turns_out_to_be_taken():
    items = [endpoint("10.0.0.1", service="web")]
    world = published(publisher(EndpointSlices(max_items=1), items))
    world.store.put("services", {"metadata": {"name": "web", "namespace": NAMESPACE}})
    items.append(SERVICES.item("web", {"spec": {}}))
    assert upgrade(world, publisher([EndpointSlices(max_items=1), SERVICES], items)) == []
    items.append(endpoint("10.0.0.2", service="web"))
    world.run()
    assert (addresses(world), world.reason()) == (["10.0.0.1", "10.0.0.2"], "NameTaken")


def test_a_placeholder_is_not_filled_for_a_service_that_is_taken():
    items = []
    world = published(publisher([EndpointSlices(keep_empty=True), SERVICES], items))
    world.store.put("services", {"metadata": {"name": "shelf", "namespace": NAMESPACE}})
    items += [endpoint("10.0.0.1"), SERVICES.item("shelf", {"spec": {}})]
    assert (world.run(30), addresses(world), world.reason()) == ([], [], "NameTaken")


def test_the_headless_label_follows_the_service():
    def is_labelled():
        (slice_,) = world.children("endpointslices").values()
        return HEADLESS in slice_["metadata"]["labels"]

    items = [endpoint("10.0.0.1"), SERVICES.item("shelf", {"spec": {"clusterIP": "None"}})]
    world = published(publisher([EndpointSlices(), SERVICES], items))
    assert is_labelled()
    world.restart()
    assert world.run() == []
    items[1] = SERVICES.item("shelf", {"spec": {}})
    assert (world.run(), is_labelled()) == (["update", "update"], False)


@pytest.mark.parametrize("while_stopped", [False, True])
def test_an_owner_that_stops_matching_loses_its_children(while_stopped):
    owner = SHELF.matching(Selector.from_labels({"served": "yes"}))
    controller = publisher(ConfigMaps(), [Item("1", key="a")], owner=owner)
    world = published(controller, labels={"served": "yes"})
    if while_stopped:
        world.restart()
    world.add_shelf(metadata={"annotations": {"slicekit.dev/paused": "true"}})
    assert world.run(20) == []
    world.add_shelf()
    assert (world.run(10), world.leader.manager.engines[0].owners) == (["delete"], {})
    world.add_shelf(metadata={"labels": {"served": "yes"}})
    assert world.run() == ["create"]
    world.store.delete("shelves", f"{NAMESPACE}/shelf")
    assert world.run(20) == []  # That is for the garbage collector, which may be told to orphan.


@pytest.mark.parametrize(
    ("before", "after", "writes"),
    [
        (None, "new", ["create", "delete"]),
        ("old", "new", ["create", "delete"]),
        ("old", None, ["update"]),
    ],
)
def test_a_shape_can_be_renamed(before, after, writes):
    items = [Item("1", key="a")]
    world = published(publisher(ConfigMaps(name=before), items))
    assert upgrade(world, publisher(ConfigMaps(name=after), items)) == writes
    (child,) = world.children().values()
    assert child["metadata"]["labels"].get("slicekit.dev/shape") == after


def test_the_objects_of_a_renamed_shape_are_adopted_in_place():
    def named(name):
        files = Objects(CONFIG_MAP, name=name)
        return publisher(files, [files.item("file", {"data": {"a": "1"}})])

    world = published(named("old"))
    assert upgrade(world, named("new")) == ["update"]
    assert world.children()["file"]["metadata"]["labels"]["slicekit.dev/shape"] == "new"


def test_two_controllers_of_one_identity_leave_each_others_shapes_alone():
    world = published(
        publisher(ConfigMaps(name="one"), [Item("1", key="a")], name="one"),
        publisher(ConfigMaps(name="two"), [Item("2", key="b")], name="two"),
    )
    assert (world.run(60), world.files()) == ([], {"a": "1", "b": "2"})


@pytest.mark.parametrize("group", [None, {}])
def test_an_item_without_its_header_is_skipped(group):
    shape = Shape(POLICY, "spec.ingress", header=["spec.podSelector"])
    items = [Item({"from": []}, group=group)]
    world = published(publisher(shape, items))
    assert (world.children("networkpolicies"), world.reason()) == ({}, "ItemSkipped")
    assert "spec.podSelector" in world.ready()["message"]
    items[0] = Item({"from": []}, group={"spec.podSelector": {}})
    assert (world.run(), world.reason()) == (["create"], "Published")


def test_an_owner_is_not_ready_without_the_placeholder_that_it_is_to_have():
    shape = Shape(POLICY, "spec.ingress", header=["spec.podSelector"], keep_empty=True)
    assert published(publisher(shape, [])).reason() == "NoPlaceholder"
