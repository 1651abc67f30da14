"""Owners and children of every scope and shape."""

import pytest
from apps import new_namespace
from engines import IDENTITY, Library, Shelf, engine, expect_reason, verbs
from waiting import eventually, eventually_equal

from slicekit.controller import (
    POD,
    ConfigMaps,
    Controller,
    EndpointSlices,
    Item,
    Kind,
    Members,
    NotReady,
    Polled,
    Selection,
    Selector,
    Shape,
    Template,
    custom_resource,
    endpoint,
)
from slicekit.controller.testing import pod, running, settle


@pytest.fixture
def library(cluster, namespace):
    return Library(cluster, namespace)


def names(library):
    return sorted(child["metadata"]["name"] for child in library.children())


def test_ordinal_names_fill_their_gaps_and_the_first_can_be_kept(library):
    library.add(a="1", b="2", c="3")
    with library.running(ConfigMaps(max_items=1, names="ordinal", keep_empty=True), empty_wait=0.5):
        eventually_equal(lambda: names(library), ["shelf-0", "shelf-1", "shelf-2"])
        library.books["shelf"] = {"a": "1", "c": "3"}
        eventually_equal(lambda: names(library), ["shelf-0", "shelf-2"])
        library.books["shelf"] = {"a": "1", "c": "3", "d": "4"}
        eventually_equal(lambda: names(library), ["shelf-0", "shelf-1", "shelf-2"])
        library.books["shelf"] = {}
        eventually_equal(lambda: (names(library), library.stored()), (["shelf-0"], {}))


def test_an_ordinal_name_that_is_taken_is_skipped(library):
    metadata = {"name": "shelf-0", "namespace": library.namespace}
    theirs = library.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    library.add(a="1")
    with library.running(ConfigMaps(names="ordinal", keep_empty=True), interval=None) as started:
        assert [each.name for each in started.settle()] == ["shelf-1"]
    assert library.api.get("ConfigMap", "shelf-0", library.namespace) == theirs
    assert [each["reason"] for each in library.api.list("Event", library.namespace)] == [
        "NameTaken"
    ]


def test_an_ordinal_name_passes_to_a_recreated_owner(library):
    controller = library.controller(ConfigMaps(names="ordinal"))
    earlier = library.add(a="1")
    settle(library.cluster, controller, namespace=library.namespace)
    library.api.delete(earlier)
    library.add(a="2")
    (write,) = settle(library.cluster, controller, namespace=library.namespace)
    assert (write.verb, write.name, write.object["data"]) == ("update", "shelf-0", {"a": "2"})


def test_children_of_a_megabyte_are_written_and_watched(library):
    library.add(a="x" * 800_000, b="y" * 800_000)
    with library.running(ConfigMaps(), interval=None) as started:
        assert verbs(started.settle()) == ["create", "create"]
        library.api.patch(library.children()[0], {"data": {"stray": "z"}})
        assert verbs(eventually(started.settle)) == ["update"]


@pytest.mark.parametrize("naming", ["hashed", "ordinal"])
def test_long_owner_names_that_differ_only_at_the_end_do_not_mix(library, naming):
    for last in "ab":
        library.add("n" * 252 + last, **{last: "1"})
    controller = library.controller(ConfigMaps(names=naming))
    writes = settle(library.cluster, controller, namespace=library.namespace)
    assert sorted(list(each.object["data"]) for each in writes) == [["a"], ["b"]]
    assert len({each.object["metadata"]["labels"]["slicekit.dev/name"] for each in writes}) == 2
    for child in library.children():
        library.api.patch(child, {"metadata": {"ownerReferences": None}})
    assert verbs(settle(library.cluster, controller, namespace=library.namespace)) == ["update"] * 2


def test_same_named_kinds_and_owners_never_mix(cluster):
    async def whereabouts(owner):
        yield Item(owner.namespace, key=owner.spec.group)

    def controller(group):
        kind = type("Twin", (), {"__annotations__": {"group": str}, "group": group})
        owner, source = custom_resource(f"{group}/v1")(kind), Polled(whereabouts)
        return Controller(IDENTITY, owner=owner, children=ConfigMaps(), source=source, name=group)

    groups, namespaces = ["one.test", "two.test"], [new_namespace(cluster) for _ in range(2)]
    controllers = list(map(controller, groups))
    twins = [
        {"apiVersion": f"{group}/v1", "kind": "Twin", "metadata": {"name": "t", "namespace": place}}
        for group in groups
        for place in namespaces
    ]
    writes = settle(cluster, controllers, *twins)
    assert sorted((*each.object["data"].items(), each.namespace) for each in writes) == sorted(
        ((group, place), place) for group in groups for place in namespaces
    )
    for write in writes:
        cluster.api.patch(write.object, {"metadata": {"ownerReferences": None}})
    adopted = settle(cluster, controllers)
    assert verbs(adopted) == ["update"] * 4
    assert {each.name: each.object["data"] for each in adopted} == {
        each.name: each.object["data"] for each in writes
    }


def test_a_child_in_another_namespace_is_refused_with_the_reason(library):
    library.add(a="1")
    with library.running(template=lambda shelf: Template(namespace="default")):
        assert "would collect them at once" in library.expect_reason("ChildInOtherNamespace")


def test_a_cluster_scoped_owner_can_move_its_children(cluster):
    @custom_resource("engine.test/v1", namespaced=False)
    class Planet:
        home: str

    async def moons(planet):
        return [endpoint("192.0.2.1")]

    controller = Controller(
        IDENTITY,
        owner=Planet,
        children=EndpointSlices(),
        source=Polled(moons),
        template=lambda planet: Template(namespace=planet.spec.home),
    )
    planet = {"apiVersion": "engine.test/v1", "kind": "Planet", "metadata": {"name": "earth"}}
    old, new = new_namespace(cluster), new_namespace(cluster)
    settle(cluster, controller, planet | {"spec": {"home": old}})
    writes = settle(cluster, controller, planet | {"spec": {"home": new}})
    assert [(each.verb, each.namespace) for each in writes] == [("create", new), ("delete", old)]
    expect_reason(cluster.api, "Planet", "earth", None, "Published")


def test_an_item_that_only_the_server_refuses_holds_up_no_other(library):
    async def machines(shelf):
        names = ["good", "NOT GOOD", "fine", "well"]
        return [endpoint(f"192.0.2.{n}", node_name=name) for n, name in enumerate(names, 1)]

    library.add()
    controller = Controller(
        IDENTITY, owner=Shelf, children=EndpointSlices(), source=Polled(machines)
    )
    *_, write = settle(library.cluster, controller, namespace=library.namespace)
    assert [each["nodeName"] for each in write.object["endpoints"]] == ["good", "fine", "well"]
    assert "the server refuses item '192.0.2.2'" in library.expect_reason("ItemSkipped")


def test_members_of_any_kind_are_mapped_one_at_a_time(library):
    mapped = []

    def items(shelf, account):
        mapped.append(account["metadata"]["name"])
        yield Item(str(1 // len(account["metadata"]["labels"]["app"])), key=mapped[-1])

    def account(name, app):
        metadata = {"name": name, "namespace": library.namespace, "labels": {"app": app}}
        return library.api.apply(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}
        )

    selector = Selector.from_spec({"matchExpressions": [{"key": "app", "operator": "Exists"}]})
    source = Members(Kind("v1", "ServiceAccount").only(), select=lambda _: selector, items=items)
    shape = Shape(Kind("v1", "ConfigMap"), "data", layout="map")
    controller = Controller(IDENTITY, owner=Shelf, children=shape, source=source)
    library.add()
    one, _ = account("one", "x"), account("two", "x")
    with engine(library.cluster, library.namespace, controller) as started:
        started.settle()
        mapped.clear()
        library.api.patch(one, {"automountServiceAccountToken": False})  # A field not in use.
        account("two", "xx")
        eventually_equal(library.stored, {"one": "1", "two": "0"})
        assert mapped == ["two"]
        account("one", "")
        assert "ServiceAccount" in library.expect_reason("SourceFailed")
    assert settle(library.cluster, controller, namespace=library.namespace) == []
    assert library.stored() == {"one": "1", "two": "0"}


def test_a_member_can_withdraw_its_items(library):
    def items(shelf, member):
        if "revoked" in member["metadata"].get("labels", {}):
            raise NotReady("Revoked", "no more", withdraw=True)
        yield Item(member["status"]["podIP"], key=member["metadata"]["name"])

    source = Members(POD, select=lambda _: Selector(), items=items)
    controller = Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=source)
    library.add()
    one, two = (pod(name, library.namespace, "10.0.0.1") for name in ("one", "two"))
    settle(library.cluster, controller, one, two, namespace=library.namespace)
    assert library.stored() == {"one": "10.0.0.1", "two": "10.0.0.1"}
    one["metadata"]["labels"] = {"revoked": ""}
    settle(library.cluster, controller, one, namespace=library.namespace)
    assert library.stored() == {"two": "10.0.0.1"}
    library.expect_reason("Revoked")


def test_watching_some_namespaces_does_not_pass_for_knowing_all(library):
    everywhere = Selection(Selector.from_labels({"for": library.namespace}), namespace="")
    source = Members(POD, select=lambda _: everywhere, items=lambda *_: [Item("", key="far")])
    controller = Controller(
        "far.example.com",
        owner=Shelf,
        children=ConfigMaps(),
        source=source,
        when=lambda shelf: shelf.namespace == library.namespace,
    )
    library.add()
    library.api.create(
        pod("far", new_namespace(library.cluster), labels={"for": library.namespace})
    )
    with engine(library.cluster, None, controller):
        eventually_equal(library.stored, {"far": ""})
    assert settle(library.cluster, controller, namespace=library.namespace) == []
    assert "all namespaces" in library.expect_reason("NamespaceNotWatched")


def test_ordinal_names_follow_a_new_name_that_the_old_one_starts_with(library):
    library.add(a="1")
    for name in ("app-conf", "app"):
        template = Template(name=name)
        controller = library.controller(
            ConfigMaps(names="ordinal"), lambda _, same=template: same, interval=None
        )
        settle(library.cluster, controller, namespace=library.namespace)
        assert [each["metadata"]["name"] for each in library.children()] == [f"{name}-0"]


def test_a_cluster_scoped_owners_children_come_back_with_their_namespace(cluster):
    @custom_resource("engine.test/v1", namespaced=False)
    class Comet:
        home: str

    async def tail(comet):
        return [Item("1", key="a")]

    def template(comet):
        return Template(namespace=comet.spec.home)

    api, home = cluster.api, new_namespace(cluster)
    controller = Controller(
        IDENTITY, owner=Comet, children=ConfigMaps(), source=Polled(tail), template=template
    )
    comet = {"apiVersion": "engine.test/v1", "kind": "Comet", "metadata": {"name": "halley"}}
    with running(cluster, controller, comet | {"spec": {"home": home}}) as started:
        (write,) = started.settle()
        api.delete(api.get("Namespace", home))
        api.delete(write.object)  # This and the finalizing are the namespace controller's part.
        expect_reason(api, "Comet", "halley", None, "NamespaceTerminating")
        api.replace(
            api.get("Namespace", home) | {"spec": {"finalizers": []}}, subresource="finalize"
        )
        eventually(lambda: not api.find("Namespace", home))
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home}})
        expect_reason(api, "Comet", "halley", None, "Published")
        assert api.get("ConfigMap", write.name, home)["data"] == {"a": "1"}


def test_a_header_path_can_be_a_tuple_and_an_annotation_or_label(library):
    paths = [("metadata", "annotations", "example.com/tier"), "metadata.labels.tier"]

    async def fetch(shelf):
        return [Item("1", key=tier, group=dict.fromkeys(paths, tier)) for tier in ("hot", "cold")]

    library.add()
    shape = Shape(Kind("v1", "ConfigMap"), "data", layout="map", header=paths)
    controller = Controller(IDENTITY, owner=Shelf, children=shape, source=Polled(fetch))
    writes = settle(library.cluster, controller, namespace=library.namespace)
    assert sorted(
        (
            *each.object["data"],
            metadata["annotations"]["example.com/tier"],
            metadata["labels"]["tier"],
        )
        for each in writes
        for metadata in [each.object["metadata"]]
    ) == [("cold",) * 3, ("hot",) * 3]
    assert settle(library.cluster, controller, namespace=library.namespace) == []
