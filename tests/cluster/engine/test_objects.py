"""Whole objects, and several shapes for one owner."""

import json

import pytest
from admission import webhook
from engines import Library, verbs
from publishing import publisher, shelf
from running import slicekit
from slices import slices_of
from waiting import eventually

from slicekit.controller import (
    SERVICE,
    ConfigMaps,
    EndpointSlices,
    Item,
    JsonLists,
    Kind,
    Objects,
    endpoint,
)
from slicekit.controller.cli.loading import load_controllers
from slicekit.controller.testing import running, service, settle

SERVICES = Objects(SERVICE)
SHAPES = [EndpointSlices(), SERVICES]
PORTS = [{"name": "http", "port": 80}]


@pytest.fixture
def library(cluster, namespace):
    return Library(cluster, namespace)


def backed(name, **spec):
    return [
        endpoint("192.0.2.1", ports={"http": 80}, service=name),
        SERVICES.item(name, {"spec": {"ports": PORTS, **spec}}),
    ]


def steps(writes):
    return [(write.verb, write.kind) for write in writes]


def test_what_the_server_and_others_fill_in_is_no_difference(cluster, namespace):
    api, controller = cluster.api, publisher(SHAPES, backed("web"))
    with running(cluster, controller, shelf(), namespace=namespace) as controllers:
        web, _ = (write.object for write in controllers.settle())
        assert web["spec"]["clusterIP"]
        theirs = {
            "metadata": {"annotations": {"mesh": "on"}},
            "spec": {"sessionAffinity": "ClientIP"},
        }
        api.patch(web, theirs)
        assert controllers.settle() == []
    assert settle(cluster, controller, namespace=namespace) == []

    api.patch(web, {"spec": {"ports": [{"name": "other", "port": 80}]}})
    (repair,) = settle(cluster, controller, namespace=namespace)
    assert repair.object["spec"]["ports"][0]["name"] == "http"
    assert repair.object["spec"]["sessionAffinity"] == "ClientIP"
    assert repair.object["spec"]["clusterIP"] == web["spec"]["clusterIP"]
    assert repair.object["metadata"]["annotations"]["mesh"] == "on"


def test_a_field_that_the_item_drops_is_removed_across_a_restart(cluster, namespace):
    metadata = {"labels": {"tier": "a"}, "annotations": {"note": "b"}}
    spec = {"ports": PORTS, "publishNotReadyAddresses": True}
    before = publisher(SHAPES, [SERVICES.item("web", {"metadata": metadata, "spec": spec})])
    after = publisher(SHAPES, [SERVICES.item("web", {"spec": {"ports": PORTS}})])

    def optional_fields(write):
        stored = write.object["metadata"]
        found = stored["labels"] | stored["annotations"] | write.object["spec"]
        return found.keys() & {"tier", "note", "publishNotReadyAddresses"}

    (created,) = settle(cluster, before, shelf(), namespace=namespace)
    (updated,) = settle(cluster, after, namespace=namespace)
    assert (len(optional_fields(created)), optional_fields(updated)) == (3, set())


def test_a_service_comes_before_its_slices_and_goes_after_them(cluster, namespace):
    created = settle(cluster, publisher(SHAPES, backed("web")), shelf(), namespace=namespace)
    assert steps(created) == [("create", "Service"), ("create", "EndpointSlice")]
    assert settle(cluster, publisher(SHAPES, []), namespace=namespace) == []
    deleted = settle(cluster, publisher(SHAPES, []), namespace=namespace, removal_waits=False)
    assert steps(deleted) == [("delete", "EndpointSlice"), ("delete", "Service")]


def test_a_foreign_service_is_never_written_and_gets_no_slices(cluster, namespace, library):
    theirs = cluster.api.create(service("bank", namespace))
    controller = publisher(SHAPES, backed("bank") + backed("web"))
    with running(cluster, controller, shelf(), namespace=namespace) as controllers:
        assert verbs(controllers.settle()) == ["create"] * 2
        assert "bank" in library.expect_reason("NameTaken")
        assert slices_of(cluster, namespace, "bank") == []
        assert cluster.api.get("Service", "bank", namespace) == theirs

        cluster.api.delete(theirs)
        eventually(lambda: slices_of(cluster, namespace, "bank"))
        assert steps(controllers.settle()) == [("create", "Service"), ("create", "EndpointSlice")]


def test_a_refused_object_is_named_and_the_others_are_made(cluster, namespace, library):
    files = Objects(Kind("v1", "ConfigMap"))
    items = [files.item(name, {"data": {name: "text"}}) for name in ("bad", "good")]
    with webhook(cluster, namespace, lambda child: "no" if "bad" in child["data"] else None):
        (made,) = settle(cluster, publisher(files, items), shelf(), namespace=namespace)
    assert made.name == "good"
    assert f"cannot create ConfigMap {namespace}/bad: " in library.expect_reason("WriteFailed")


def test_a_second_shape_of_one_kind_leaves_the_existing_children_alone(cluster, namespace, library):
    files, lists = ConfigMaps(names="ordinal"), JsonLists("all.json", max_items=2, name="targets")
    first = [Item("text", key="file")]
    (old,) = settle(cluster, publisher(files, first), shelf(), namespace=namespace)

    both = publisher([files, lists], [*first, *(Item({"n": n}, shape=lists) for n in range(3))])
    added = settle(cluster, both, namespace=namespace)
    assert verbs(added) == ["create"] * 2
    assert cluster.api.get("ConfigMap", old.name, namespace) == old.object
    assert {each.object["metadata"]["labels"]["slicekit.dev/shape"] for each in added} == {
        "targets"
    }
    shards = [json.loads(each.object["data"]["all.json"]) for each in added]
    assert shards == [[{"n": 0}, {"n": 1}], [{"n": 2}]]
    assert settle(cluster, both, namespace=namespace) == []

    cluster.api.patch(added[1].object, {"data": {"all.json": "[broken"}})
    (repair,) = settle(cluster, both, namespace=namespace)
    assert json.loads(repair.object["data"]["all.json"]) == [{"n": 2}]


EVERYTHING = """
import asyncio, os, pathlib
import slicekit.controller as sk

services, secrets, lists = sk.Objects(sk.SERVICE), sk.Secrets(), sk.JsonLists("all.json")

def items(name):
    port = {"name": "http", "port": int(os.environ["PORT"])}
    yield services.item(name, {"spec": {"ports": [port]}})
    yield sk.endpoint("192.0.2.1", ports={"http": 80}, service=name)
    yield sk.Item("hunter2", key=name, shape=secrets)
    yield sk.Item(name, shape=lists)

async def changes(owner):
    if not owner.is_planning:
        pathlib.Path(__file__).with_name("side-effect").touch()
    yield sk.Snapshot({name: items(name) for name in os.environ["NAMES"].split()})
    await asyncio.Future()

controller = sk.Controller(
    "all.example.com",
    owner=sk.Kind("engine.test/v1", "Shelf"),
    children=[sk.EndpointSlices(), services, secrets, lists],
    source=sk.Streamed(changes),
)
"""


def test_plan_foretells_every_shape_of_a_feed(cluster, namespace, library, tmp_path, monkeypatch):
    file = tmp_path / "everything.py"
    file.write_text(EVERYTHING)
    (controller,) = load_controllers([str(file)])
    library.add()
    cluster.api.create(service("bank", namespace))
    rounds = ("bank db web", "80", 6, []), ("bank cache web", "81", 5, ["WaitingToRemove"])
    for names, port, count, waits in rounds:
        monkeypatch.setenv("NAMES", names)
        monkeypatch.setenv("PORT", port)
        result = slicekit(cluster, "plan", file, f"--namespace={namespace}", "--format=json")
        assert (result.returncode, result.stderr) == (0, "")
        assert not (tmp_path / "side-effect").exists()
        (owner,) = json.loads(result.stdout)["owners"]
        assert [each["reason"] for each in owner["problems"]] == [*waits, "NameTaken"]
        foretold = [(each["verb"], each["kind"], each["name"]) for each in owner["writes"]]
        written = settle(cluster, controller, namespace=namespace)
        assert sorted(foretold) == sorted((each.verb, each.kind, each.name) for each in written)
        assert len(written) == count
        (tmp_path / "side-effect").unlink()
