"""The test kit that needs no server."""

import asyncio
import time
from itertools import pairwise

import pytest
from examples import example

from slicekit.controller import (
    POD,
    SECRET,
    ConfigMaps,
    Controller,
    Item,
    Kind,
    Members,
    NotReady,
    Polled,
    Put,
    Snapshot,
    Streamed,
    custom_resource,
)
from slicekit.controller.testing import SlicekitError, offline, pod, resource
from slicekit.labels import Selector


@custom_resource("example.com/v1")
class Box:
    colour: str = "red"


BOX = resource(Box(), "box")


def boxes(source, **options):
    return Controller("box.example.com", owner=Box, children=ConfigMaps(), source=source, **options)


def files(controllers):
    return {item.key: item.value for item in controllers.items("box")}


def test_a_source_gets_a_made_up_owner_and_objects():
    def fetch(box):
        if not (secret := box.get(SECRET, "key")):
            raise NotReady("NoKey", "create it")
        return [Item(box.spec.colour, key=name) for name in secret["data"]]

    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "data": {"a": ""}}
    with offline(boxes(Polled(fetch), reads=[SECRET]), BOX) as controllers:
        assert controllers.settle() == []
        assert controllers.problems("box") == {"NoKey": "create it"}
        assert [each["reason"] for each in controllers.objects("Event")] == ["NoKey"]
        controllers.apply(secret, resource(Box(colour="blue"), "box"))
        assert [each.verb for each in controllers.settle()] == ["create"]
        assert (files(controllers), controllers.problems("box")) == ({"a": "blue"}, {})
        assert fetch(controllers.owner("default/box")) == [Item("blue", key="a")]
        assert controllers.owner("box").status["items"] == 1


def test_it_waits_for_a_feed():
    news = asyncio.Queue()

    async def feed(box):
        await asyncio.sleep(0.05)
        yield Snapshot({"a": [Item("1", key="a")]})
        while True:
            key = await news.get()
            await asyncio.sleep(0.05)
            yield Put(key, [Item("2", key=key)])

    with offline(boxes(Streamed(feed)), BOX) as controllers:
        controllers.settle()
        news.put_nowait("b")
        (write,) = controllers.wait_for_writes()
        assert write.object["data"] == {"a": "1", "b": "2"}
        with pytest.raises(SlicekitError, match="wrote no child"):
            controllers.wait_for_writes(0.05)


@pytest.mark.long
def test_time_moves_through_every_poll_and_timeout_and_only_for_the_controllers():
    times, real = [], time.monotonic

    async def fetch(box):
        times.append(time.monotonic())
        if box.spec.colour == "hangs":
            await asyncio.Event().wait()
        await asyncio.to_thread(time.sleep, 0.005)  # Real work, which no timeout may cut short.
        return [Item(str(len(times)), key="polls")]

    with offline(boxes(Polled(fetch, interval=100, timeout=20)), BOX) as controllers:
        controllers.settle()
        assert len(controllers.advance(510)) == 5
        assert all(89 < b - a < 102 for a, b in pairwise(times))
        controllers.apply(resource(Box(colour="hangs"), "box"))
        controllers.advance(20.5)
        assert "no answer in 20 s" in controllers.problems("box")["SourceFailed"]
        assert time.monotonic is real


def test_several_sources_wait_and_fail_each_by_itself():
    news, answers = asyncio.Queue(), [[Item("1", key="polled")]]

    async def feed(box):
        yield Snapshot({})
        while key := await news.get():
            yield Put(key, [Item("2", key=key)])

    def name_of(box, member):
        return [Item("3", key=member["metadata"]["name"])]

    pods = Members(POD, select=lambda _: Selector(), items=name_of)
    sources = [pods, Polled(lambda _: answers.pop(), interval=60), Streamed(feed)]
    with offline(boxes(sources), BOX, pod("a", "default")) as controllers:
        controllers.settle()
        assert files(controllers) == {"a": "3", "polled": "1"}
        assert controllers.advance(90) == []
        assert "IndexError" in controllers.problems("box")["SourceFailed"]
        controllers.delete(pod("a", "default"))
        controllers.settle()
        news.put_nowait("fed")
        controllers.wait_for_writes()
        assert files(controllers) == {"fed": "2", "polled": "1"}


def test_a_remote_goes_stale_and_comes_back():
    imports = example("imports.py")
    spec = imports.owner(cluster="east", pods=Selector.from_labels({"app": "web"}))

    def readiness():
        return [item.value["conditions"]["ready"] for item in controllers.items("web")]

    with offline(imports, resource(spec, "web"), remotes=["east"]) as controllers:
        controllers.apply(pod("a", "default", "10.0.0.1", labels={"app": "web"}), cluster="east")
        controllers.settle()
        controllers.set_reachable("east", False)
        assert (controllers.advance(290), readiness()) == ([], [True])
        assert list(controllers.problems("web")) == ["CacheBehind"]
        controllers.advance(20)
        assert readiness() == [False]
        controllers.set_reachable("east", True)
        controllers.advance(60)
        assert (readiness(), controllers.problems("web")) == ([True], {})


def test_a_deletion_waits_for_finalize_which_has_no_client_here():
    async def fetch(box):
        return []

    async def finalize(box):
        if box.spec.colour == "red":
            await box.client()

    with offline(boxes(Polled(fetch), finalize=finalize), BOX) as controllers:
        controllers.settle()
        controllers.delete(BOX)
        controllers.settle()
        assert "needs a server" in controllers.problems("box")["FinalizeFailed"]
        controllers.apply(resource(Box(colour="blue"), "box"))
        controllers.advance(60)
        assert controllers.objects("Box") == []


def test_a_class_may_be_among_the_manifests_and_a_kind_may_name_objects():
    with offline(boxes(Polled(lambda _: [])), Box, BOX) as controllers:
        assert len(controllers.objects(Kind("example.com/v1", "Box"))) == 1


def test_a_slip_in_the_test_is_named():
    with offline(boxes(Polled(lambda _: [])), BOX, resource(Box(), "box", "b")) as controllers:
        controllers.settle()
        for slip, words in (
            (lambda: controllers.items("bx"), "no owner bx"),
            (lambda: controllers.apply([BOX]), "a manifest is one dict"),
            (lambda: controllers.apply({**BOX, "metadata": {}}), "metadata.name"),
            (lambda: offline([], remotes="east").__enter__(), "takes a list"),
            (lambda: controllers.items("box"), "several owners"),
            (lambda: controllers.apply(pod("a", "b")), "no controller here uses the kind Pod"),
            (lambda: controllers.apply(BOX, cluster="east"), "name it in `remotes`"),
            (lambda: controllers.delete(resource(Box(), "bx")), "there is no Box default/bx"),
        ):
            with pytest.raises(SlicekitError, match=words):
                slip()


def test_an_import_keeps_protocols_and_hostnames_and_nothing_that_is_local_to_its_cluster():
    def named(api_version, kind, **fields):
        metadata = {"name": "dns", "labels": {"kubernetes.io/service-name": "dns"}}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}

    port = {"name": "dns", "port": 53, "protocol": "UDP"}
    portable = {"addresses": ["10.1.0.1"], "conditions": {"ready": True}, "hostname": "dns-0"}
    endpoints = [portable | {"nodeName": "a", "targetRef": {"kind": "Pod", "name": "dns-0"}}]
    exported = (
        named("v1", "Service", spec={"ports": [port | {"targetPort": 53}]}),
        named("multicluster.x-k8s.io/v1alpha1", "ServiceExport"),
        named("discovery.k8s.io/v1", "EndpointSlice", addressType="IPv4", endpoints=endpoints),
    )
    owner = named("example.com/v1", "ClusterSet", spec={"clusters": ["east", "west"]})
    with offline(example("multicluster.py"), owner, remotes=["east", "west"]) as controllers:
        for cluster in "east", "west":
            controllers.apply(*exported, cluster=cluster)
        controllers.settle()
        assert controllers.problems("dns") == {}
        assert controllers.objects("ServiceImport")[0]["spec"]["ports"] == [port]
        slices = controllers.objects("EndpointSlice")
        assert [each["endpoints"] for each in slices] == [[portable], [portable]]
