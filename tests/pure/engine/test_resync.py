"""The engine's check of itself, and what a bug of its own can reach."""

import gc

import pytest
from simulation.library import BOOK, Books, as_file, for_children, members, put_book
from simulation.process import Pending
from simulation.store import failure
from simulation.world import IDENTITY, Shelf, World

from slicekit.controller import ConfigMaps, Controller, Item, Kind, Snapshot, Streamed, Template
from slicekit.controller.planning.planner import Planner

PERIOD = 600


def published(controller):
    world = World(controller, resync_seconds=PERIOD)
    world.add_shelf()
    put_book(world, "a", text="1")
    put_book(world, "b", text="2")
    world.run()
    return world


def sets_of(world):
    return world.leader.engines[0].owners["shop/shelf"].reconciler.publication.publisher.sets


def streamed():
    async def feed(shelf):
        yield Snapshot({name: [Item(text, key=name)] for name, text in ("a1", "b2")})
        while True:
            await Pending()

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


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("mistake", ["lost", "stray"])
def test_a_wrong_desired_item_is_corrected(source, mistake, expected_mistakes, caplog):
    world = published(SOURCES[source]())
    sets = sets_of(world)
    if mistake == "lost":
        sets.remove(next(sets.slots()))
    else:
        sets.put(*sets.encode(Item("3", key="stray")))
    world.run(3 * PERIOD)
    assert world.files() == {"a": "1", "b": "2"}
    (record,) = (each for each in caplog.records if each.reason == "ResyncRepair")
    assert (record.controller, record.namespace, record.owner) == ("shelves", "shop", "shelf")
    expected_mistakes(1)


def test_a_change_of_a_member_that_was_not_announced_is_found(expected_mistakes):
    world = published(members(as_file))
    world.leader.watch_of(BOOK).on_change = lambda *_: None
    put_book(world, "c", text="3")
    assert world.run(3 * PERIOD) == ["update"]
    assert world.files() == {"a": "1", "b": "2", "c": "3"}
    expected_mistakes(1)


def test_a_change_of_an_owner_that_was_not_announced_is_found(expected_mistakes):
    world = published(members(as_file, template=lambda shelf: Template(name=shelf.spec.colour)))
    world.leader.watch_of(Kind("sim.test/v1", "Shelf")).on_change = lambda *_: None
    world.add_shelf(colour="blue")
    world.add_shelf("new", colour="green")
    world.run(3 * PERIOD)
    assert sorted(name.partition("-")[0] for name in world.children()) == ["blue", "green"]
    expected_mistakes(2)


def test_a_child_that_the_planner_was_not_told_about_is_found(expected_mistakes, monkeypatch):
    world = published(members(as_file))
    with monkeypatch.context() as patch:
        patch.setattr(type(sets_of(world)), "child_changed", lambda *_, **__: None)
        world.store.delete("configmaps", *world.store.objects["configmaps"])
        assert world.run() == []
    assert world.run(3 * PERIOD) == ["create"]
    expected_mistakes(1)


def test_a_resync_of_a_large_owner_is_taken_in_short_steps():
    calls = []
    world = World(members(lambda *both: calls.append(world.now) or as_file(*both)))
    world.add_shelf()
    for number in range(1000):
        put_book(world, f"b{number}", text="1")
    world.run()
    calls.clear()
    world.run(1.5 * PERIOD)
    assert len(calls) == 1000
    assert len(set(calls)) == 10


def test_a_bug_stops_one_owner_for_a_while_and_is_reported(expected_mistakes, monkeypatch):
    next_write = Planner.next_write

    def buggy(planner):
        if planner.index.desired_value(*bad_slot):
            raise ZeroDivisionError
        return next_write(planner)

    world = published(members(lambda shelf, _: [Item("1", key=shelf.name)]))
    (destination, _), _ = sets_of(world).encode(Item("1", key="bad"))
    bad_slot = destination.group, "bad"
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
    def count_parts():
        names = ("SliceIndex", "Reconciler", "Publisher", "Sender", "Records", "Answer", "Services")
        return sum(type(each).__name__ in names for each in gc.get_objects())

    world = World(SOURCES[source]())
    world.run()
    world.intercept = for_children(trouble, "POST")
    gc.collect()
    gc.disable()
    try:
        before = count_parts()
        world.add_shelf()
        put_book(world, "a", text="1")
        world.run()
        assert count_parts() > before
        world.store.delete("shelves", "shop/shelf")
        for key in list(world.store.objects["configmaps"]):
            world.store.delete("configmaps", key)
        world.run()
        assert count_parts() == before
    finally:
        gc.enable()
    assert not world.leader.watch_of(Kind("sim.test/v1", "Shelf")).objects
    assert not any(watch.claims for watch in world.leader.watches if watch.kind == BOOK)
