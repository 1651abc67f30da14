"""The engine's check of itself, and what a bug of its own can reach."""

import gc
import re
from itertools import product

import pytest
from simulation.library import BOOK, Books, as_file, for_children, members, put_book
from simulation.loop import forever
from simulation.world import IDENTITY, Shelf, World

from slicekit.controller import ConfigMaps, Controller, Item, Snapshot, Streamed, Template
from slicekit.controller.planning.index import SliceIndex
from slicekit.controller.planning.planner import Planner
from slicekit.controller.testing.store import failure

PERIOD = 20


def published(controller):
    world = World(controller, resync_seconds=PERIOD)
    world.add_shelf()
    put_book(world, "a", text="1")
    put_book(world, "b", text="2")
    world.run()
    return world


def streamed():
    async def feed(shelf):
        yield Snapshot({name: [Item(text, key=name)] for name, text in ("a1", "b2")})
        await forever()

    return Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=Streamed(feed))


SOURCES = {
    "members": lambda: members(as_file),
    "polled": lambda: Books(a="1", b="2").controller(ConfigMaps(), interval=None),
    "streamed": streamed,
}


@pytest.mark.parametrize("source", SOURCES)
def test_when_all_is_right_a_resync_makes_no_request(source):
    world = published(SOURCES[source]())
    requests = len(world.requests), world.status_writes
    world.run(4 * PERIOD)
    assert (len(world.requests), world.status_writes) == requests


@pytest.mark.parametrize(
    ("source", "mistake"),
    [("polled", "changed"), *product(["members", "streamed"], ["lost", "stray"])],
)
def test_a_wrong_desired_item_is_corrected(source, mistake, expected_mistakes, caplog):
    world = published(SOURCES[source]())
    (index,) = (each for each in world.leader.reachable() if isinstance(each, SliceIndex))
    group, _ = next(index.desired())
    if mistake == "lost":
        index.undesire(group, "a")
    else:
        index.desire(group, "a" if mistake == "changed" else "stray", b'"3"')
    world.run(3 * PERIOD)
    assert world.files() == {"a": "1", "b": "2"}
    (record,) = (each for each in caplog.records if each.reason == "ResyncRepair")
    assert (record.controller, record.namespace, record.owner) == ("shelves", "shop", "shelf")
    expected_mistakes(1)


def test_an_item_that_depends_on_something_unwatched_is_corrected(expected_mistakes):
    suffix = [""]
    world = published(members(lambda _, b: [Item(suffix[0], key=b["metadata"]["name"])]))
    suffix[0] = "!"
    world.run(3 * PERIOD)
    assert world.files() == {"a": "!", "b": "!"}
    expected_mistakes(1)


def test_a_template_that_depends_on_something_unwatched_is_corrected(expected_mistakes):
    names = ["red"]
    world = published(members(as_file, template=lambda _: Template(name=names[-1])))
    names.append("blue")
    world.run(3 * PERIOD)
    assert [name.partition("-")[0] for name in world.children()] == ["blue"]
    expected_mistakes(1)


def test_a_child_that_the_planner_was_not_told_about_is_found(expected_mistakes, monkeypatch):
    world = published(members(as_file))
    with monkeypatch.context() as patch:
        patch.setattr(SliceIndex, "record_gone", lambda *_, **__: None)
        world.store.delete("configmaps", *world.store.objects["configmaps"])
        assert world.run(1) == []
    assert world.run(3 * PERIOD) == ["create"]
    expected_mistakes(1)


def test_a_resync_of_a_large_owner_is_taken_in_short_steps():
    calls = []
    controller = members(lambda *both: calls.append(round(world.now, 3)) or as_file(*both))
    world = World(controller, resync_seconds=PERIOD)
    world.add_shelf()
    for number in range(1000):
        put_book(world, f"b{number}", text="1")
    world.run()
    calls.clear()
    world.run_until(lambda: calls, 2 * PERIOD, step=1)
    world.run(1)
    assert len(calls) == 1000
    assert len(set(calls)) >= 10


def test_a_bug_stops_one_owner_for_a_while_and_is_reported(expected_mistakes, monkeypatch):
    next_write = Planner.next_write

    def buggy(planner):
        write = next_write(planner)
        if write and "bad" in write.entries:
            raise ZeroDivisionError
        return write

    world = published(members(lambda shelf, _: [Item("1", key=shelf.name)]))
    with monkeypatch.context() as patch:
        patch.setattr(Planner, "next_write", buggy)
        world.add_shelf("bad")
        world.add_shelf("good")
        assert world.run(15) == ["create"]
        assert (world.reason("bad"), world.reason("good")) == ("InternalError", "Published")
    assert world.run(10) == ["create"]
    assert world.reason("bad") == "Published"
    expected_mistakes(2)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("trouble", [None, failure(422, "no"), failure(500)])
def test_a_deleted_owner_is_freed_without_the_garbage_collector(source, trouble):
    def live_and_die(name):
        world.add_shelf(name)
        world.run()
        assert world.leader.remembered(re.compile(name))
        world.store.delete("shelves", f"shop/{name}")
        for key in list(world.store.objects["configmaps"]):
            world.store.delete("configmaps", key)
        world.run()

    world = World(SOURCES[source]())
    world.intercept = for_children(trouble, "POST")
    put_book(world, "a", text="1")
    gc.freeze()  # So that the collector passes over what other tests have left.
    gc.disable()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        live_and_die("first")
        gc.collect()
        kinds = {type(each) for each in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
        gc.unfreeze()
    ours = {each for each in kinds if each.__module__.startswith("slicekit")}
    assert not {each for each in ours if not issubclass(each, Exception)}
    live_and_die("second")
    assert not world.leader.remembered(re.compile("first"))
    world.run(90)
    assert not world.leader.link(BOOK).watches


def test_a_resync_has_no_effect_on_an_owners_state():
    calls = []

    def template(shelf):
        shelf.state.setdefault("calls", calls).append(shelf.name)
        return Template()

    world = published(members(as_file, template=template))
    before = calls.copy()
    world.run(3 * PERIOD)
    assert calls == before
