"""Polled sources, and what an owner's status and Events say."""

import asyncio
import re

import pytest
from engines import IDENTITY, Library, Shelf, engine, verbs
from waiting import eventually, eventually_equal

from slicekit.controller import (
    ConfigMaps,
    Controller,
    Item,
    NotReady,
    Polled,
    Template,
    custom_resource,
)

BOOKS = {"a": "1", "b": "2", "c": "3", "d": "4"}


@pytest.fixture
def library(cluster, namespace):
    return Library(cluster, namespace)


def test_polls_write_only_what_has_changed(library):
    library.add(**BOOKS)
    with library.running() as running:
        eventually_equal(library.stored, BOOKS)
        library.wait_for_polls(3)
        library.books["shelf"] = BOOKS | {"c": "new"}
        eventually_equal(library.stored, BOOKS | {"c": "new"})
        library.wait_for_polls(3)
        assert verbs(running.settle()) == ["create", "create", "update"]


def test_an_unchanged_answer_still_repairs_a_child(library):
    library.add(**BOOKS)
    with library.running():
        eventually_equal(library.stored, BOOKS)
        library.wait_for_polls(2)
        library.api.delete(library.children()[0])
        eventually_equal(library.stored, BOOKS)


@pytest.mark.parametrize(
    ("trouble", "reason", "words"),
    [
        (OSError("no route"), "SourceFailed", "OSError"),
        (None, "SourceFailed", "TimeoutError: no answer in 0.2 s"),
        (NotReady("Closed", "back soon"), "Closed", "back soon"),
    ],
)
def test_a_source_that_fails_halfway_keeps_the_last_good_set(library, trouble, reason, words):
    library.add(**BOOKS)
    with library.running(timeout=0.2):
        library.expect_reason("Published")
        library.books["shelf"] = {"a": "changed", "b": trouble}
        message = library.expect_reason(reason)
        place = "" if isinstance(trouble, NotReady) else r" \(at engines\.py:\d+\)"
        assert re.fullmatch(re.escape(words) + place, message)
    with library.running(timeout=0.2):
        library.wait_for_polls(2)
        assert library.stored() == BOOKS
        assert library.status()["items"] == 4
        library.books["shelf"] = BOOKS
        library.expect_reason("Published")
    events = library.api.list("Event", library.namespace)
    assert [(each["reason"], each["message"]) for each in events] == [(reason, message)]


def test_a_source_can_withdraw_its_items(library):
    library.add(**BOOKS)
    with library.running():
        library.expect_reason("Published")
        library.books["shelf"] = {"a": NotReady("Revoked", "no longer", withdraw=True)}
        library.expect_reason("Revoked")
        eventually_equal(library.children, [])
        library.books["shelf"] = BOOKS
        eventually_equal(library.stored, BOOKS)


def test_slow_sources_occupy_no_worker(library):
    for number in range(40):
        library.add(f"slow-{number}", a=None)
    with library.running(timeout=600):
        eventually(lambda: library.polls >= 40)
        library.add(**BOOKS)
        eventually_equal(library.stored, BOOKS)


def test_a_trigger_causes_polls_and_is_started_again_when_it_fails(library):
    pushes = []

    async def listen(shelf):
        while True:
            await asyncio.sleep(0.01)
            if pushes:
                yield 1 / pushes.pop()

    library.add(a="1")
    with library.running(interval=None, trigger=listen) as running:
        running.settle()
        assert library.polls == 1
        library.books["shelf"] = {"a": "2"}
        pushes.append(1)
        eventually_equal(library.stored, {"a": "2"})
        library.books["shelf"] = {"a": "3"}
        pushes.append(0)
        eventually_equal(library.stored, {"a": "3"})
        running.settle()
    assert [each["reason"] for each in library.api.list("Event", library.namespace)] == [
        "TriggerFailed"
    ]


def test_the_guard_refuses_a_large_drop_until_it_is_allowed(library):
    shelf = library.add(**BOOKS)
    with library.running(max_drop=0.5):
        library.expect_reason("Published")
        library.books["shelf"] = {"a": "1"}
        assert "dropped 3 of 4 items, more than 50%" in library.expect_reason("TooManyDropped")
    with library.running(max_drop=0.5):
        library.wait_for_polls(3)
        assert library.stored() == BOOKS
        library.api.patch(shelf, {"metadata": {"annotations": {"slicekit.dev/allow-drop": "true"}}})
        eventually_equal(library.stored, {"a": "1"})


def test_bad_items_are_reported_and_the_others_published(library):
    library.add(**{"huge": "x" * 200, "no spaces": "", "a": "1"})
    with library.running(ConfigMaps(max_bytes=100)):
        message = library.expect_reason("ItemSkipped")
        assert message == "item 'huge': it takes 209 bytes, and a slice holds 100 (and 1 more)"
        library.wait_for_polls(2)
        assert library.expect_reason("ItemSkipped") == message
        assert library.stored() == {"a": "1"}
        library.books["shelf"] = {"a": "1"}
        library.expect_reason("Published")


def test_the_status_counts_and_is_written_only_on_change(library):
    shelf = library.add(**BOOKS)
    with library.running():
        library.expect_reason("Published")
        library.api.patch(shelf, {"spec": {"colour": "blue"}})
        eventually_equal(lambda: library.status()["observedGeneration"], 2)
    before = library.api.get("Shelf", "shelf", library.namespace)
    assert (before["status"]["items"], before["status"]["slices"]) == (4, 2)
    assert before["status"]["conditions"][0]["status"] == "True"
    with library.running(interval=None) as running:
        assert running.settle() == []
    assert library.api.get("Shelf", "shelf", library.namespace) == before


def test_the_status_is_coalesced_under_churn(library):
    async def growing(shelf):
        shelf.state["count"] = count = min(shelf.state.get("count", 0) + 1, 40)
        return [Item("", key=str(number)) for number in range(count)]

    source = Polled(growing, interval=0.01)
    controller = Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=source)
    library.add()
    statuses = []
    with (
        library.api.watch("Shelf", library.namespace) as watch,
        engine(library.cluster, library.namespace, controller),
    ):
        for _, shelf in watch:
            statuses.append(shelf["status"]["items"])
            if statuses[-1] == 40:
                break
    assert len(statuses) < 10


def test_a_paused_owner_is_only_observed(library):
    shelf = library.add(**BOOKS)
    with library.running():
        library.expect_reason("Published")
        library.api.patch(shelf, {"metadata": {"annotations": {"slicekit.dev/paused": "true"}}})
        library.expect_reason("Paused")
        events = eventually(lambda: library.api.list("Event", library.namespace))
        assert [each["reason"] for each in events] == ["Paused"]
        library.books["shelf"] = {"a": "new"}
        library.wait_for_polls(3)
        assert library.stored() == BOOKS
        library.api.patch(shelf, {"metadata": {"annotations": None}})
        eventually_equal(library.stored, {"a": "new"})


def test_labels_and_annotations_are_copied_only_when_asked(library):
    def template(shelf):
        return Template(labels=shelf.labels, annotations=shelf.annotations)

    def copied():
        (child,) = library.children()
        return [child["metadata"][each].get("team") for each in ("labels", "annotations")]

    shelf = library.add(a="1", metadata={"labels": {"team": "x"}, "annotations": {"team": "y"}})
    with library.running():
        library.expect_reason("Published")
    assert copied() == [None, None]
    with library.running(template=template):
        eventually_equal(copied, ["x", "y"])
        library.api.patch(shelf, {"metadata": {"labels": None, "annotations": None}})
        eventually_equal(copied, [None, None])


def test_an_object_that_does_not_fit_its_class_gets_a_condition(library):
    newer = custom_resource("engine.test/v1")(
        type("Shelf", (), {"__annotations__": {"colour": int}})
    )
    library.add(**BOOKS)
    controller = Controller(
        IDENTITY, owner=newer, children=ConfigMaps(), source=Polled(library.fetch)
    )
    with library.running():
        library.expect_reason("Published")
    with engine(library.cluster, library.namespace, controller):
        message = library.expect_reason("InvalidSpec")
    assert message == "spec.colour must be an integer, not 'red'"
    assert library.stored() == BOOKS


def test_what_polls_remember_is_forgotten_while_another_may_lead(library):
    async def fetch(shelf):
        return [Item(shelf.state.setdefault("first", library.books["shelf"]["a"]), key="a")]

    library.add(a="old")
    controller = Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=Polled(fetch))
    with engine(library.cluster, library.namespace, controller) as running:
        eventually_equal(library.stored, {"a": "old"})
        asyncio.run_coroutine_threadsafe(running.manager.follow(), running._loop).result()
        eventually(lambda: not running.manager.engines[0].has_work)
        library.books["shelf"]["a"] = "new"
        running._loop.call_soon_threadsafe(running.manager.lead)
        eventually_equal(library.stored, {"a": "new"})
