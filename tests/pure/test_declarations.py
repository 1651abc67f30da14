"""Mistakes that are refused where a controller is declared, before it can publish anything."""

import attrs
import pytest

from slicekit.controller import (
    NODE,
    POD,
    SERVICE,
    ConfigMaps,
    Controller,
    DropLimit,
    Kind,
    Members,
    Owner,
    Polled,
    ResourceSlices,
    Selection,
    Selector,
    Shape,
    Snapshot,
    Streamed,
    custom_resource,
)


@custom_resource("example.com/v1")
class Fleet:
    role: str


async def later(*_):
    return []


def controller(**changes):
    usual = {"owner": SERVICE, "children": ConfigMaps(), "source": Polled(later)}
    return Controller("edge.example.com", **usual | changes)


def shape(header_path):
    return Shape(POD, "spec.peers", header=[header_path])


def members(kind=POD, items=list):
    return Members(kind, select=lambda _: Selector(), items=items)


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: controller(when=later), "later must not be async"),
        (lambda: controller(template=later), "later must not be async"),
        (lambda: members(items=later), "later must not be async"),
        (lambda: Selection(Selector(), combine=later), "later must not be async"),
        (lambda: controller(reads=["Fleet"]), "reads takes a Kind"),
        (lambda: controller(reads=NODE), "reads takes a list"),
        (lambda: controller(reads=Fleet), "reads takes a list"),
        (lambda: controller(owner=SERVICE.by_name("web")), "cannot be by_name"),
        (lambda: members(POD.by_name()), "cannot be by_name"),
        (lambda: Selection(Selector(), stale_after=-1, when_stale=id), "from 0 up"),
        (lambda: members(Fleet), "Members takes a Kind"),
        (lambda: members(attrs.evolve(POD, optional=True)), "cannot be optional"),
        (lambda: controller(reads=[NODE.only("spec"), NODE.only("status")]), "Node twice"),
        (lambda: ResourceSlices("no driver"), "a driver is a domain"),
        (lambda: Shape(NODE, "spec.items", count="spec.count"), "go together"),
        (lambda: Shape(NODE, "spec.items", count="spec.n", generation="spec.n"), "overlap"),
        (lambda: controller(children=Shape(NODE, "spec.taints")), "would never collect"),
        (lambda: controller(children=Kind("v1", "ConfigMap")), "must be a shape"),
        (lambda: controller(children=[]), "must be a shape"),
        (lambda: controller(children=[ConfigMaps(), ConfigMaps()]), "give the newer one a `name`"),
        (lambda: shape("metadata.labels"), "would overwrite what marks"),
        (lambda: shape("metadata.name"), "would overwrite what marks"),
        (lambda: shape("metadata"), "would overwrite what marks"),
        (lambda: shape("kind"), "would overwrite what marks"),
        (lambda: shape(("metadata", "labels", "slicekit.dev/managed-by")), "would overwrite"),
        (lambda: Shape(POD, "metadata.finalizers"), "would overwrite what marks"),
        (lambda: shape("spec"), "overlap"),
        (lambda: shape("spec.peers.zone"), "overlap"),
        (lambda: shape("spec.peers"), "payload cannot be in the header"),
        (lambda: shape("spec..zone"), "is not a path"),
        (lambda: Streamed(later), "must be an async generator"),
        (lambda: Streamed(iter(())), "the function itself"),
        (lambda: Snapshot([]), "takes a mapping"),
        (lambda: Polled(later, max_drop="50%"), "from 0 to 1"),
        (lambda: DropLimit(None), "from 0 to 1"),
        (lambda: DropLimit(50), "from 0 to 1"),
        (lambda: Selection(Selector(), stale_after=1), "go together"),
        (lambda: Selection({"app": "web"}), "takes a Selector"),
        (lambda: Selector({"app": "web"}), "from_labels"),
        (lambda: Selector.from_spec({"app": "web"}), "put it under matchLabels"),
        (lambda: Selector.from_labels(None), "no selector"),
    ],
)
def test_the_cause_is_named(declare, cause):
    with pytest.raises(ValueError, match=cause):
        declare()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda owner: owner.set_condition("Sealed", "False", "Open"), "not the text 'False'"),
        (lambda owner: owner.list(POD, selector={"app": "web"}), "takes a Selector"),
    ],
)
def test_a_wrong_argument_never_reaches_the_engine(call, cause):
    with pytest.raises(TypeError, match=cause):
        call(Owner({"metadata": {"name": "web"}}, {}, {}, None))
