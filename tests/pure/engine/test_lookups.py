"""A lookup that cannot be answered decides nothing, and holds back only the call that made it."""

from contextlib import suppress

import pytest
from simulation.library import BOOK, Books, as_file, members, put_book, remove_book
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
from slicekit.controller.cache.claims import MAX_NAMES, Scope
from slicekit.controller.cache.shared import SharedCache
from slicekit.controller.cache.shared_view import SharedView
from slicekit.controller.cache.watch import Cluster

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


def lag_of_one_name_too_many():
    """From the real cache. Its cluster is never started, so it makes no request."""
    cache = SharedCache(Cluster("", None, ()), NAMED_SECRET)
    for number in range(MAX_NAMES + 1):
        cache.acquire(Scope(NAMESPACE, f"secret-{number}"))
    return cache.lag(Scope(NAMESPACE, f"secret-{MAX_NAMES}"), 0)


def refuse_name(world, refused):
    watch, lag = world.leader.watch_of(SECRET), lag_of_one_name_too_many()
    usual = watch.lag
    watch.lag = lambda namespace="", name="": lag if name == refused else usual()


def test_a_poll_that_reads_one_name_too_many_says_so():
    source = {"secret": "first", "text": "1"}

    async def fetch(shelf):
        shelf.get(SECRET, source["secret"])
        return [Item(source["text"], key="a")]

    options = {
        "children": ConfigMaps(),
        "source": Polled(fetch, interval=1),
        "reads": [NAMED_SECRET],
    }
    world = World(Controller(IDENTITY, owner=Shelf, **options))
    world.add_shelf()
    world.run()
    refuse_name(world, "extra")
    source.update(secret="extra", text="2")
    world.run(60)
    assert world.files() == {"a": "1"}
    assert "declare the kind with `matching`" in world.ready()["message"]


def test_an_owner_recovers_when_the_member_with_one_name_too_many_goes():
    def items(shelf, book):
        shelf.get(SECRET, book["metadata"]["name"])
        return as_file(shelf, book)

    world = World(members(items, reads=[NAMED_SECRET]))
    world.add_shelf()
    put_book(world, "a", text="1")
    world.run()
    refuse_name(world, "extra")
    put_book(world, "extra", text="1")
    world.run()
    remove_book(world, "extra")
    put_book(world, "a", text="2")
    world.run(60)
    assert (world.files(), world.reason()) == ({"a": "2"}, "Published")


def test_one_name_too_many_holds_back_only_its_own_call():
    def items(shelf, book):
        shelf.get(NAMED_SECRET, book["metadata"]["name"])
        return as_file(shelf, book)

    world = World(members(items, reads=[NAMED_SECRET]))
    cache, usual = SharedCache(Cluster("", None, ()), NAMED_SECRET), world.leader.view

    def view(kind, on_change, on_lag, *, cluster=""):
        if kind != NAMED_SECRET:
            return usual(kind, on_change, on_lag)
        return SharedView(cache, kind, on_change, on_lag, lambda: None)

    def run(seconds):
        for _ in range(seconds):
            world.run(1)
            cache.expire(0)  # What `Watches._tick` does.
            for watch in list(cache._watches.values()):  # Their lists end.
                watch.generation, watch.lag = 0, None
            cache.lag_changed()

    world.leader.view = view
    world.add_shelf()
    for number in range(MAX_NAMES):
        put_book(world, f"b{number}", text="1")
    run(3)
    put_book(world, "extra", text="1")
    run(3)
    put_book(world, "b0", text="2")
    run(3)
    assert world.files()["b0"] == "2"
    put_book(world, "b1", text="2")
    run(60)
    assert world.files()["b1"] == "2", world.ready()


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
    world.leader.engines[0].context.caches.lookups(NAMED_SECRET, "")
    watch = world.leader.watch_of(SECRET)
    watch.is_silent = True
    world.run(1)
    assert world.reason() is None
    watch.is_silent = False
    world.run(1)
    assert (world.files(), world.reason()) == ({"good": "1"}, "BadBook")
