"""What an item takes from its template, or says for itself: a header, and a namespace."""

import pytest
from simulation.world import IDENTITY, NAMESPACE, Shelf, World

from slicekit.controller import (
    NODE,
    SERVICE,
    Controller,
    EndpointSlices,
    Item,
    Kind,
    Objects,
    Polled,
    Secrets,
    Shape,
    Template,
    endpoint,
)

POLICIES = Shape(
    Kind("networking.k8s.io/v1", "NetworkPolicy"),
    "spec.ingress",
    header=["spec.podSelector", "spec.policyTypes"],
    keep_empty=True,
)


def serving(owner, children, items, template=None, **settings):
    async def fetch(_):
        return items

    source = Polled(fetch, interval=1)
    controller = Controller(
        IDENTITY, owner=owner, children=children, source=source, template=template
    )
    world = World(controller, **settings)
    world.add_shelf()
    world.store.put("nodes", {"metadata": {"name": "all"}})
    world.run()
    return world


def places(world, plural):
    """Each child's namespace and published name."""
    found = (each["metadata"] for each in world.store.objects[plural].values())
    return sorted((each["namespace"], each["name"].partition("-")[0]) for each in found)


def test_the_templates_header_is_that_of_items_and_of_the_placeholder():
    def template(shelf):
        selector = {"matchLabels": {"colour": shelf.spec.colour}}
        return Template(header={"spec.podSelector": selector, "spec.policyTypes": ["Ingress"]})

    def policies():
        specs = [each["spec"] for each in world.children("networkpolicies").values()]
        assert all(spec["policyTypes"] == ["Ingress"] for spec in specs)
        return {spec["podSelector"]["matchLabels"]["colour"]: spec["ingress"] for spec in specs}

    items = []
    world = serving(Shelf, POLICIES, items, template)
    assert (policies(), world.reason()) == ({"red": []}, "Published")
    items.append(Item({"a": 1}))
    assert (world.run(), policies()) == (["update"], {"red": [{"a": 1}]})
    world.add_shelf(colour="blue")
    assert (world.run(), policies()) == (["update"], {"blue": [{"a": 1}]})
    items.append(Item({"b": 2}, group={"spec.podSelector": {"matchLabels": {"colour": "own"}}}))
    assert (world.run(), policies()) == (["create"], {"blue": [{"a": 1}], "own": [{"b": 2}]})


@pytest.mark.parametrize(
    ("path", "reason"), [("spec.policyTypes", "NoPlaceholder"), ("spec.typo", "BadTemplate")]
)
def test_a_header_that_is_partial_or_wrong_makes_no_policy_for_every_pod(path, reason):
    world = serving(Shelf, POLICIES, [], lambda _: Template(header={path: ["Ingress"]}))
    assert (world.children("networkpolicies"), world.reason()) == ({}, reason)


@pytest.mark.parametrize("default", [None, "a"])
def test_each_namespace_has_its_own_slices(default):
    items = [Item("1", key="key", namespace=each) for each in "abc"]
    items.append(Item("1", key="key", name="other", namespace="b"))
    world = serving(NODE, Secrets(), items, lambda _: Template(namespace=default))
    assert places(world, "secrets") == [("a", "all"), ("b", "all"), ("b", "other"), ("c", "all")]
    items[1] = Item("2", key="key", namespace="b")
    assert world.run() == ["update"]
    world.restart()
    assert world.run(700) == []
    world.leader.kill()
    del items[1:3]
    world.restart()
    assert (world.run(), places(world, "secrets")) == (
        ["delete"] * 2,
        [("a", "all"), ("b", "other")],
    )


@pytest.mark.parametrize("name", ["all", "web"])
def test_a_service_is_the_parent_of_the_slices_in_its_own_namespace(name):
    services, items = Objects(SERVICE), []
    world = serving(NODE, [EndpointSlices(), services], items)
    world.store.put("services", {"metadata": {"name": name, "namespace": "taken"}})
    for namespace in ("free", "taken"):
        items.append(endpoint("10.0.0.1", service=name, namespace=namespace))
        items.append(services.item(name, {"spec": {"clusterIP": "None"}}, namespace=namespace))
    assert (world.run(), places(world, "endpointslices")) == (["create"] * 2, [("free", name)])
    (slice_,) = world.children("endpointslices").values()
    assert "service.kubernetes.io/headless" in slice_["metadata"]["labels"]


@pytest.mark.parametrize(
    ("owner", "place", "words"),
    [
        (Shelf, {"namespace": "other"}, "needs a cluster-scoped owner"),
        (Shelf, {"name": "other/name"}, "the name 'other/name'"),
        (NODE, {"namespace": "unwatched"}, "watches the namespace"),
        (NODE, {"namespace": "a/b"}, "the namespace 'a/b'"),
        (NODE, {}, "needs a namespace"),
    ],
)
def test_an_item_that_cannot_go_there_is_skipped(owner, place, words):
    items = [Item("1", key="good", namespace=NAMESPACE), Item("1", key="bad", **place)]
    world = serving(owner, Secrets(), items, namespaces=(NAMESPACE, "other"))
    (secret,) = world.store.objects["secrets"].values()
    (event,) = world.store.objects["events"].values()
    assert (list(secret["data"]), event["reason"]) == (["good"], "ItemSkipped")
    assert words in event["message"]


def test_an_item_with_a_bad_namespace_keeps_no_other_of_its_key():
    items = [Item("1", key="key"), Item("1", key="key", namespace="other")]
    world = serving(Shelf, Secrets(), items)
    del items[0]
    assert world.run() == ["delete"]
