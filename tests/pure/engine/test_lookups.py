"""A lookup that cannot be answered decides nothing, and holds back only the call that made it."""

import re
from contextlib import suppress

import pytest
from simulation.library import BOOK, Books, as_file, members, put_book, remove_book
from simulation.loop import forever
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
TOO_MANY_NAMES = 101


def put_secret(world):
    world.store.put("secrets", {"metadata": {"name": "login", "namespace": NAMESPACE}})


def restart_without_secrets(world):
    world.restart().link(SECRET).fail()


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
        await forever()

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
    restart_without_secrets(world)
    assert world.run(100) == []
    assert "NoLogin" not in world.events()
    world.leader.link(SECRET).restore()
    assert (world.run(10), world.reason()) == ([], "Published")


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
    world.leader.link(SECRET).fail()
    world.add_shelf("short-lived")
    world.run()
    assert world.leader.remembered(re.compile("short-lived"))
    world.store.delete("shelves", f"{NAMESPACE}/short-lived")
    world.add_shelf("other", namespace="elsewhere")
    world.run(90)
    assert not world.leader.remembered(re.compile("short-lived"))


def test_a_poll_that_reads_one_name_too_many_says_so():
    source = {"names": 1, "text": "1"}

    async def fetch(shelf):
        for number in range(source["names"]):
            shelf.get(SECRET, f"secret-{number}")
        return [Item(source["text"], key="a")]

    options = {
        "children": ConfigMaps(),
        "source": Polled(fetch, interval=1),
        "reads": [NAMED_SECRET],
    }
    world = World(Controller(IDENTITY, owner=Shelf, **options))
    world.add_shelf()
    world.run()
    source.update(names=TOO_MANY_NAMES, text="2")
    world.run(10)
    assert world.files() == {"a": "1"}
    assert "declare the kind with `matching`" in world.ready()["message"]


def test_one_name_too_many_holds_back_only_its_own_call_and_only_while_it_is_read():
    def items(shelf, book):
        shelf.get(NAMED_SECRET, book["metadata"]["name"])
        return as_file(shelf, book)

    world = World(members(items, reads=[NAMED_SECRET]))
    world.add_shelf()
    for number in range(TOO_MANY_NAMES - 1):
        put_book(world, f"b{number}", text="1")
    world.run()
    put_book(world, "extra", text="1")
    world.run()
    for name in ("b0", "b1"):
        put_book(world, name, text="2")
        world.run()
        assert (world.files()[name], world.reason()) == ("2", "CacheBehind")
    remove_book(world, "extra")
    world.run()
    assert world.reason() == "Published"


def test_a_warning_is_reported_only_once_the_items_that_wait_for_a_lookup_are_published():
    def items(shelf, book):
        if book["metadata"]["name"] == "bad":
            shelf.warn("BadBook", "it is left out")
            return []
        shelf.get(SECRET, "login")
        return as_file(shelf, book)

    world = World(members(items, reads=[NAMED_SECRET]))
    world.add_shelf()
    put_book(world, "bad")
    put_book(world, "good", text="1")
    world.leader.link(SECRET).hold_lists()
    world.run(1)
    assert world.reason() is None
    world.leader.link(SECRET).restore()
    world.run(1)
    assert (world.files(), world.reason()) == ({"good": "1"}, "BadBook")
