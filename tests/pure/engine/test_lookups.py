"""A lookup that cannot be answered decides nothing, and holds back only the call that made it."""

from contextlib import suppress

import pytest
from simulation.library import BOOK, Books, members, put_book, remove_book
from simulation.process import Pending
from simulation.world import IDENTITY, NAMESPACE, Shelf, World

from slicekit.controller import (
    SECRET,
    ConfigMaps,
    Controller,
    Item,
    Members,
    NotReady,
    Polled,
    Selector,
    Snapshot,
    Streamed,
)

NAMED_SECRET = SECRET.by_name()


def put_secret(world):
    world.store.put("secrets", {"metadata": {"name": "login", "namespace": NAMESPACE}})


def restart_without_secrets(world):
    """Returns the watch of Secrets, which has not listed them."""
    world.restart()
    while not any(watch.kind == SECRET for watch in world.leader.watches):
        world.step()
    watch = world.leader.watch_of(SECRET)
    watch.set_failing(world.now)
    return watch


def has_login(shelf):
    with suppress(BaseException):
        return shelf.get(SECRET, "login") is not None
    return False


def give_if_logged_in(shelf, *_):
    return [Item("text", key="file")] if has_login(shelf) else []


def withdraw_unless_logged_in(shelf, *_):
    if not has_login(shelf):
        raise NotReady("NoLogin", "there is no Secret", withdraw=True)
    return [Item("text", key="file")]


def as_members(function):
    return {"source": Members(BOOK, select=lambda _: Selector(), items=function)}


def as_poll(function):
    async def fetch(shelf):
        return function(shelf)

    return {"source": Polled(fetch, interval=60)}


def as_feed(function):
    async def feed(shelf):
        yield Snapshot({"record": function(shelf)})
        while True:
            await Pending()

    return {"source": Streamed(feed)}


def as_when(function):
    return {"source": Polled(Books(file="text").fetch, interval=60), "when": function}


@pytest.mark.parametrize("function", [give_if_logged_in, withdraw_unless_logged_in])
@pytest.mark.parametrize("options", [as_members, as_poll, as_feed, as_when])
def test_a_function_that_catches_everything_removes_nothing_meanwhile(options, function):
    parts = {"children": ConfigMaps(), "reads": [NAMED_SECRET], **options(function)}
    world = World(Controller(IDENTITY, owner=Shelf, **parts))
    world.add_shelf()
    put_book(world, "book")
    put_secret(world)
    assert world.run() == ["create"]
    watch = restart_without_secrets(world)
    assert world.run(600) == []
    assert "NoLogin" not in world.events()
    watch.set_failing(None)
    assert (world.run(), world.reason()) == ([], "Published")


def file_with_login(shelf, book):
    if book["spec"].get("is_locked"):
        shelf.get(SECRET, "login")
    return [Item("text", key=book["metadata"]["name"])]


def test_a_member_that_waits_for_an_unreadable_kind_holds_back_no_other():
    world = World(members(file_with_login, reads=[NAMED_SECRET]))
    world.add_shelf()
    put_book(world, "locked", is_locked=True)
    world.run()
    restart_without_secrets(world)
    world.run()
    put_book(world, "open")
    world.run()
    assert (sorted(world.files()), world.reason()) == (["locked", "open"], "CacheBehind")
    remove_book(world, "locked")
    world.run()
    assert (sorted(world.files()), world.reason()) == (["open"], "Published")


def test_a_deleted_owner_is_forgotten_while_a_kind_of_its_reads_is_unreadable():
    world = World(Books(a="1").controller(reads=[SECRET]))
    watch = world.leader.watch_of(SECRET)
    watch.set_failing(world.now)
    world.add_shelf()
    world.run()
    assert watch.claims
    world.store.delete("shelves", f"{NAMESPACE}/shelf")
    world.run()
    assert not watch.claims
