"""When polls and triggers start, end and start again."""

import asyncio

import pytest
from simulation.library import Books
from simulation.loop import forever, until_resumed
from simulation.world import IDENTITY, NAMESPACE, Shelf, World

from slicekit.controller import SECRET, ConfigMaps, Controller, DropLimit, Item, Polled, Template
from slicekit.controller.planning.codec import Codec


def slow_polls(seconds):
    """A world whose every poll takes that long, and the times at which they have started."""
    starts = []

    async def fetch(shelf):
        starts.append(world.now)
        await asyncio.sleep(seconds)
        return [Item(shelf.spec.colour, key="colour")]

    source = Polled(fetch, interval=None)
    world = World(Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=source))
    return world, starts


def test_changes_to_the_metadata_let_each_poll_end_and_a_child_be_repaired():
    world, starts = slow_polls(2)

    def annotate_often():
        for _ in range(10):
            world.add_shelf(metadata={"annotations": {"at": str(world.now)}})
            world.run(0.5)

    annotate_often()
    assert world.files() == {"colour": "red"}
    world.store.delete("configmaps", *world.store.objects["configmaps"])
    annotate_often()
    assert world.files() == {"colour": "red"}
    assert len(starts) <= 6


def test_a_new_spec_cancels_the_poll():
    world, starts = slow_polls(2)
    world.add_shelf()
    world.run(1)
    world.add_shelf(colour="blue")
    assert world.run(2.5) == ["create"]
    assert (world.files(), len(starts)) == ({"colour": "blue"}, 2)


def test_a_trigger_starts_again_when_what_it_read_changes_and_only_then():
    connections = []

    async def listen(shelf):
        connections.append(shelf.get(SECRET, "login")["data"]["password"])
        await forever()
        yield

    def set_password(name, password):
        metadata = {"name": name, "namespace": NAMESPACE}
        world.store.put("secrets", {"metadata": metadata, "data": {"password": password}})
        world.run()

    world = World(Books(a="1").controller(trigger=listen, reads=[SECRET]))
    set_password("login", "old")
    world.add_shelf()
    set_password("another", "any")
    world.add_shelf(metadata={"annotations": {"unread": "yes"}})
    set_password("login", "new")
    assert connections == ["old", "new"]


@pytest.mark.parametrize("error", [SystemExit(0), KeyboardInterrupt(), OSError()])
def test_a_failing_poll_backs_off_and_deletes_nothing(error):
    books = Books(a="1")
    world = World(books.controller(interval=60))
    world.add_shelf()
    world.run()
    books.files = error
    assert world.run(300) == []
    assert world.reason() == "SourceFailed"
    assert 8 <= books.polls <= 14


def test_only_the_items_that_differ_are_encoded(monkeypatch):
    books = Books(**{f"f{number}": "1" for number in range(1000)}, **{"bad name": "1"})
    world = World(books.controller(ConfigMaps()))
    world.add_shelf()
    world.run()
    encoded, encode = [], Codec.encode
    monkeypatch.setattr(Codec, "encode", lambda *args: encoded.append(args[1].key) or encode(*args))
    books.files = {**books.files, "f7": "2", "new": "3"}
    del books.files["f8"]
    assert world.run() == ["update"]
    assert encoded == ["f7", "new"]
    assert world.files() == {k: v for k, v in books.files.items() if k != "bad name"}
    assert world.reason() == "ItemSkipped"


def test_a_trigger_that_reads_an_annotation_after_it_has_changed_starts_again():
    seen, is_asked = [], []

    async def listen(shelf):
        while not is_asked:
            await until_resumed()
        seen.append(shelf.annotations.get("url"))
        await forever()
        yield

    world = World(Books().controller(trigger=listen))
    world.add_shelf()
    world.run()
    world.add_shelf(metadata={"annotations": {"url": "new"}})
    world.run()
    is_asked.append(True)
    world.run()
    assert seen[-1] == "new"


def test_published_items_that_are_given_again_follow_the_templates_name():
    async def fetch(shelf):
        return shelf.published() or [Item("1", key="a"), Item("2", key="b", name="own")]

    def template(shelf):
        return Template(name=shelf.spec.colour)

    shape, source = ConfigMaps(names="ordinal"), Polled(fetch)
    world = World(
        Controller(IDENTITY, owner=Shelf, children=shape, source=source, template=template)
    )
    world.add_shelf()
    world.run()
    world.add_shelf(colour="blue")
    assert (world.run(), sorted(world.children())) == (["create", "delete"], ["blue-0", "own-0"])


def test_a_drop_limit_keeps_the_missing_items_and_lets_changes_pass():
    books = Books(**dict.fromkeys("abcdefgh", "old"))
    source = Polled(books.fetch, interval=1, max_drop=DropLimit(0.25))
    world = World(Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=source))
    world.add_shelf()
    world.run()
    books.files = {"a": "new"}
    world.run(400)
    assert world.files() == dict.fromkeys("bcdefgh", "old") | {"a": "new"}
    assert world.reason() == "TooManyDropped"
    books.files = dict.fromkeys("abcdef", "new")
    world.run()
    assert (world.files(), world.reason()) == (books.files, "Published")


def test_a_trigger_that_yields_and_ends_is_not_backed_off():
    starts = []

    async def long_poll(shelf):
        starts.append(world.now)
        yield

    world = World(Books(a="1").controller(trigger=long_poll, interval=1000))
    world.add_shelf()
    world.run(300)
    assert 200 < len(starts) < 700
