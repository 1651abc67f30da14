"""Every wait of a source has a deadline. After it the call is repeated, and the owner says why."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from simulation.library import BOOK, as_file, put_book
from simulation.loop import forever
from simulation.world import IDENTITY, Shelf, World

from slicekit.controller import (
    SECRET,
    ConfigMaps,
    Controller,
    Item,
    Members,
    Polled,
    Put,
    Selection,
    Selector,
    Snapshot,
    Streamed,
)

FILE = Item("text", key="file")


def world_of(source, **options):
    # A resync would repeat some of these calls too.
    controller = Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=source, **options)
    world = World(controller, resync_seconds=1e6, qps=0)
    world.add_shelf()
    put_book(world, "book", text="fresh")
    return world


def polled(function, interval=5):
    async def fetch(shelf):
        await asyncio.sleep(2)  # Meanwhile no call claims the Secret.
        return function(shelf)

    return Polled(fetch, interval=interval)


def polled_on_changes(function):
    return polled(function, interval=None)


def streamed(function):
    async def feed(shelf):
        yield Snapshot({"record": function(shelf)})
        await forever()

    return Streamed(feed)


def triggered(function):
    items = []

    async def fetch(_):
        return items

    async def trigger(shelf):
        items[:] = function(shelf)
        yield
        await forever()

    return Polled(fetch, interval=None, trigger=trigger)


def mapped(function):
    return Members(BOOK, select=lambda _: Selector(), items=lambda shelf, _: function(shelf))


def combined(function):
    selection = Selection(Selector(), combine=lambda shelf, _: function(shelf))
    return Members(BOOK, select=lambda _: selection, items=as_file)


@pytest.mark.parametrize("kind", [polled, polled_on_changes, streamed, triggered, mapped, combined])
def test_a_call_that_waits_for_an_unreadable_lookup_is_repeated(kind):
    secrets = ["login"]

    def give(shelf):
        for name in secrets:
            shelf.get(SECRET, name)
        return [FILE]

    world = world_of(kind(give), reads=[SECRET.by_name()])
    world.leader.link(SECRET).fail()
    world.run(10)
    for _ in range(130):
        world.run(1)
        assert world.ready()["status"] == "False"
    assert world.files() == {}
    secrets.clear()
    world.run(65)
    assert (world.files(), world.reason()) == ({"file": "text"}, "Published")


def test_an_owner_is_not_ready_between_the_repeats_of_a_waiting_poll():
    secrets = []

    def give(shelf):
        for name in secrets:
            shelf.get(SECRET, name)
        return [FILE]

    world = world_of(polled(give, interval=1), reads=[SECRET.by_name()])
    world.leader.link(SECRET).fail()
    world.run_until(lambda: world.reason() == "Published", 5)
    secrets.append("login")
    world.run_until(lambda: world.reason() == "CacheBehind", 10)
    for _ in range(100):
        world.run(0.2)
        assert world.reason() == "CacheBehind"


def test_when_stale_is_called_again_after_it_has_failed():
    texts = []
    selection = Selection(
        Selector(), stale_after=5, when_stale=lambda item: Item(texts[0], key=item.key)
    )
    world = world_of(Members(BOOK, select=lambda _: selection, items=as_file))
    world.run()
    world.leader.link(BOOK).fail()
    world.run(30)
    assert (world.files(), "SourceFailed" in world.events()) == ({"book": "fresh"}, True)
    texts.append("stale")
    world.run(60)
    assert world.files() == {"book": "stale"}


def test_when_stale_goes_on_once_its_lookup_can_be_answered():
    def select(shelf):
        def when_stale(item):
            return Item(str(shelf.get(SECRET, "login")), key=item.key)

        return Selection(Selector(), stale_after=5, when_stale=when_stale)

    world = world_of(Members(BOOK, select=select, items=as_file), reads=[SECRET.by_name()])
    world.run()
    world.leader.link(BOOK).fail()
    world.run(30)
    assert world.files() == {"book": "None"}


@pytest.mark.parametrize("changes", [[], [Put("other", [])]])
def test_a_feed_that_hangs_before_its_snapshot_is_started_again(changes):
    starts = []

    async def feed(_):
        starts.append(world.now)
        for change in changes:
            yield change
        if len(starts) > 1:
            yield Snapshot({"record": [FILE]})
        await forever()

    world = world_of(Streamed(feed, max_silence=None))
    world.run(290)
    assert (len(starts), world.reason()) == (1, "WaitingForSnapshot")
    world.run(700)
    assert (len(starts), world.files(), world.reason()) == (2, {"file": "text"}, "Published")


def test_a_feed_that_falls_silent_is_started_again_and_is_not_ready_until_it_answers():
    answers = [Snapshot({}), None, Snapshot({"record": [FILE]})]

    async def feed(_):
        if answer := answers.pop(0):
            yield answer
        await forever()

    world = world_of(Streamed(feed))
    assert (world.run(260), world.reason()) == ([], "Published")
    assert (world.run(50), world.reason()) == ([], "WaitingForSnapshot")
    assert (world.run(300), world.reason()) == (["create"], "Published")


def test_a_feed_that_is_slower_than_the_deadline_comes_through():
    async def feed(_):
        await asyncio.sleep(400)
        yield Snapshot({"record": [FILE]})
        await forever()

    world = world_of(Streamed(feed))
    world.run(710)
    assert world.files() == {"file": "text"}


@pytest.mark.long
def test_a_poll_that_waits_for_its_turn_past_its_timeout_says_so():
    async def fetch(shelf):
        await asyncio.sleep(9 if shelf.spec.colour == "blue" else 0)
        return []

    world = world_of(Polled(fetch, interval=None, timeout=10))
    names = [f"shelf-{number}" for number in range(450)]
    for name in names:
        world.add_shelf(name)
    world.run()
    for name in names:
        world.add_shelf(name, colour="blue")
    world.run_until(lambda: "Behind" in map(world.reason, names), 35, step=1)
    world.run_until(lambda: set(map(world.reason, names)) == {"Published"}, 100, step=1)


def test_a_shared_resource_that_hangs_as_it_opens_is_opened_again():
    attempts = []

    @asynccontextmanager
    async def pool():
        attempts.append(world.now)
        if len(attempts) == 1:
            await forever()
        yield "text"

    async def fetch(shelf):
        return [Item(await shelf.shared(pool), key="file")]

    world = world_of(Polled(fetch, timeout=100))
    world.run_until(world.reason, 61)
    assert "a shared resource has not opened in 60 s" in world.ready()["message"]
    world.run(100)
    assert (len(attempts), world.files(), world.reason()) == (2, {"file": "text"}, "Published")


def test_a_spec_that_keeps_changing_does_not_put_off_the_deadline_of_a_poll():
    async def fetch(shelf):
        return [FILE] if shelf.spec.colour == "red" else await forever()

    world = world_of(Polled(fetch, timeout=10))
    world.run()
    for number in range(6):
        world.add_shelf(colour=str(number))
        world.run(4)
    assert (world.ready()["status"], world.reason()) == ("False", "Behind")
    assert "the spec keeps changing" in world.ready()["message"]
    world.add_shelf()
    assert (world.run(), world.reason()) == ([], "Published")
