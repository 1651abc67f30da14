"""What lets a controller keep state of its own beside the engine's."""

import asyncio

from simulation.library import BOOK, as_file, for_children, put_book, remove_book
from simulation.network import HANG
from simulation.world import IDENTITY, NAMESPACE, Shelf, World

from slicekit.controller import (
    ConfigMaps,
    Controller,
    Item,
    Members,
    NotReady,
    Selection,
    Selector,
    Snapshot,
    Streamed,
    Template,
)


def fed_by(feed, **options):
    source = Streamed(feed)
    return Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=source, **options)


def observing(read, **settings):
    """A world whose feed publishes one file, and all that `read` has given it."""
    seen = []

    async def feed(shelf):
        changed = asyncio.Event()
        yield Snapshot({"": [Item("text", key="file")]})
        while True:
            changed.clear()
            seen.append(shelf.observe(lambda: read(shelf), changed.set))
            await changed.wait()

    world = World(fed_by(feed, reads=[BOOK]), **settings)
    return world, seen


def test_the_published_items_are_followed_without_a_restart():
    world, seen = observing(lambda shelf: len(shelf.published()))
    world.add_shelf()
    assert (world.run(), seen) == (["create"], [0, 1])
    world.store.delete("configmaps", *world.store.objects["configmaps"])
    assert (world.run(), seen) == (["create"], [0, 1, 0, 1])


def test_an_unknown_lookup_is_none_and_holds_up_no_write():
    world, seen = observing(lambda shelf: shelf.list(BOOK, cluster="east"), remotes={"east": ()})
    world.leader.link(BOOK, "east").hold_lists()
    world.add_shelf()
    assert (world.run(), seen) == (["create"], [None])
    world.leader.link(BOOK, "east").restore()
    assert (world.run(), seen) == ([], [None, []])


def test_a_list_by_a_field_hears_only_of_its_own_value():
    def red(shelf):
        return [each["metadata"]["name"] for each in shelf.list(BOOK, where=("spec.hue", "red"))]

    world, seen = observing(red)
    put_book(world, "a", hue="red")
    world.add_shelf()
    for name, hue in ("b", "blue"), ("c", ["red"]), ("b", "red"), ("a", "blue"):
        world.run()
        put_book(world, name, hue=hue)
    world.run()
    remove_book(world, "b")
    world.run()
    assert seen == [["a"], ["a", "b"], ["b"], []]


def test_a_pending_owner_is_written_but_gets_no_status_and_a_refresh_reads_it_again():
    shelves, labels = [], {}

    async def feed(shelf):
        shelves.append(shelf)
        shelf.set_pending(True)
        yield Snapshot({"": [Item("text", key="file")]})
        await asyncio.Event().wait()

    world = World(fed_by(feed, template=lambda _: Template(labels=dict(labels))))
    uid = world.add_shelf()["metadata"]["uid"]
    assert (world.run(30), world.status()) == (["create"], {})
    labels["new"] = "label"
    world.loop.call(shelves[0].set_pending, False)
    world.loop.call(shelves[0].refresh)
    assert (world.run(), world.reason()) == (["update"], "Published")
    (shelf,) = shelves
    assert (shelf.uid, shelf.status) == (uid, world.status())


def test_until_published_waits_for_a_write_of_what_is_no_longer_desired():
    published = []

    async def feed(shelf):
        kept = {"a": [Item("text", key="a")]}
        for records in kept, kept | {"b": [Item("text", key="b")]}, kept:
            yield Snapshot(records)
            await asyncio.sleep(1)
        await shelf.until_published()
        published.append(len(shelf.published()))
        await asyncio.Event().wait()

    world = World(fed_by(feed))
    world.intercept = for_children(HANG, "PUT")
    world.add_shelf()
    world.run(20)
    assert published == []
    world.intercept = lambda _: None
    world.run()
    assert published


def test_unreadable_members_leave_the_items_to_a_function():
    def meanwhile(shelf, failing_since):
        return [Item("failing" if failing_since else "listing", key="note")]

    selection = Selection(Selector(), cluster="east", when_unreadable=meanwhile)
    source = Members(BOOK, select=lambda _: selection, items=as_file)
    controller = Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=source)
    world = World(controller, remotes={"east": ()})
    book = {"metadata": {"name": "a", "namespace": NAMESPACE}, "spec": {"text": "text"}}
    world.remotes["east"].put("books", book)
    link = world.leader.link(BOOK, "east")
    world.add_shelf()
    read = {"a": "text"}
    for change, files in (
        (link.hold_lists, {"note": "listing"}),
        (link.restore, read),
        (link.fail, {"note": "failing"}),
        (link.restore, read),
    ):
        change()
        world.run(10)
        assert world.files() == files


def test_only_a_revoked_consent_outranks_a_pause():
    def template(shelf):
        if shelf.spec.colour != "red":
            raise NotReady("No", "no", withdraw=True, despite_pause=shelf.spec.colour == "revoked")
        return Template()

    async def feed(shelf):
        yield Snapshot({"": [Item("text", key="file")]})
        await asyncio.Event().wait()

    world = World(fed_by(feed, template=template))
    world.add_shelf()
    world.run()
    paused = {"annotations": {"slicekit.dev/paused": "true"}}
    world.add_shelf(metadata=paused, colour="gone")
    assert (world.run(), world.reason()) == ([], "Paused")
    world.add_shelf(metadata=paused, colour="revoked")
    assert (world.run(), world.reason()) == (["delete"], "No")


def test_a_remote_that_is_not_named_keeps_the_items_and_one_that_is_forbidden_does_not():
    def select(shelf):
        return Selection(Selector(), cluster=shelf.spec.colour)

    source = Members(BOOK, select=select, items=as_file)
    controller = Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=source)
    world = World(controller, remotes={"forbidden": ("other",)})
    put_book(world, "a", text="text")
    for cluster, writes in ("", ["create"]), ("unnamed", []), ("forbidden", ["delete"]):
        world.add_shelf(colour=cluster)
        assert world.run() == writes
        assert world.reason() == ("ClusterNotAvailable" if cluster else "Published")
