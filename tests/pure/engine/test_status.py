"""An owner's status is true, whatever happens to the owner, the status or the writes."""

import pytest
from simulation.library import (
    BOOK,
    Books,
    as_file,
    for_children,
    members,
    put_book,
    refusing,
    remove_book,
)
from simulation.network import HANG
from simulation.world import IDENTITY, SHELF, Shelf, World

from slicekit.controller import Controller, Kind, Objects, Polled
from slicekit.controller.testing.store import failure

READY_DELAY = 5
THEIRS = {"type": "Audited", "status": "True"}


def published(*controllers, **options):
    world = World(*controllers, **options)
    world.add_shelf()
    world.run()
    return world


def set_status(world, status):
    world.store.put("shelves", {**world.store.objects["shelves"]["shop/shelf"], "status": status})


def test_a_condition_that_we_have_not_seen_yet_is_kept():
    books = Books(a="1")
    world = published(books.controller())
    world.leader.link(SHELF).silence()
    set_status(world, {**world.status(), "conditions": [world.ready(), THEIRS]})
    books.files = OSError("down")
    world.run()
    assert world.reason() == "SourceFailed"
    assert THEIRS in world.status()["conditions"]


def test_a_wiped_status_is_restored_however_often():
    world = published(Books(a="1").controller())
    for _ in range(5):
        set_status(world, {})
        world.run()
        assert (world.reason(), world.status()["items"]) == ("Published", 1)


@pytest.mark.parametrize("restarts", [False, True])
def test_an_owner_that_is_no_longer_served_loses_our_status_alone(restarts):
    world = published(Books(a="1").controller(when=lambda shelf: shelf.spec.colour == "red"))
    set_status(world, {**world.status(), "conditions": [world.ready(), THEIRS]})
    if restarts:
        world.restart()
    world.add_shelf(colour="blue")
    assert world.run() == ["delete"]
    assert world.status() == {"conditions": [THEIRS]}


@pytest.mark.parametrize("author", [{}, {"reportedBy": "blue.example.com"}])
def test_the_status_of_the_controller_that_has_taken_an_owner_over_is_left_alone(author):
    world = published(Books(a="1").controller(when=lambda shelf: shelf.spec.colour == "red"))
    world.add_shelf(colour="blue")
    ready = {field: value for field, value in world.ready().items() if field != "reportedBy"}
    theirs = {"items": 7, "conditions": [{**ready, **author, "observedGeneration": 2}]}
    set_status(world, theirs)
    world.run()
    assert world.status() == theirs


@pytest.mark.parametrize("order", [1, -1])
def test_an_owner_of_two_controllers_is_ready_only_if_both_are(order):
    good, bad = Books(a="1"), Books()
    bad.files = OSError("down")
    pair = [good.controller(), bad.controller(identity="bad.example.com", name="bad")]
    world = published(*pair[::order])
    assert (world.reason(), world.status()["items"]) == ("SourceFailed", 1)
    writes = world.status_writes
    world.run(60)
    assert world.status_writes == writes
    bad.files = {"b": "2"}
    world.run()
    assert (world.reason(), world.status()["items"]) == ("Published", 2)


def test_a_status_that_another_process_keeps_making_worse_is_not_fought_over():
    world = published(Books(a="1").controller())
    theirs = {"conditions": [{**world.ready(), "status": "False", "reason": "Theirs"}]}
    writes = world.status_writes
    for _ in range(10):
        set_status(world, theirs)
        world.run()
    assert (world.status_writes - writes, world.reason()) == (2, "Theirs")


def test_an_owner_whose_write_hangs_stops_being_ready():
    books = Books(a="1")
    world = published(books.controller())
    world.intercept, books.files = for_children(HANG), {"a": "2"}
    world.run(READY_DELAY - 1)
    assert world.reason() == "Published"
    world.run(3)
    assert world.reason() == "Behind"
    assert world.metric("oldest_change_seconds") > READY_DELAY
    world.intercept = for_children(None)
    world.run()
    assert world.reason() == "Published"


def test_constant_change_does_not_keep_an_owner_from_being_ready():
    world = World(members(as_file))
    world.add_shelf()
    for number in range(200):
        put_book(world, "a", text=str(number))
        world.run(0.05)
    assert world.reason() == "Published"


def test_an_owner_is_not_ready_while_its_members_cannot_be_read():
    world = published(members(as_file))
    world.leader.link(BOOK).fail()
    world.run()
    assert world.reason() == "CacheBehind"
    world.leader.link(BOOK).restore()
    world.run(10)
    assert world.reason() == "Published"


def test_a_throttled_owner_waits_as_long_as_it_is_told_to_and_says_so():
    books = Books(a="1")
    world = published(books.controller())
    world.intercept = for_children(failure(429, retryAfterSeconds=30))
    books.files, sent = {"a": "2"}, len(world.requests)
    world.run(25)
    assert (len(world.requests) - sent, world.reason()) == (1, "Throttled")


def test_the_condition_says_what_is_kept_for_a_member_that_has_never_succeeded():
    world = World(members(as_file))
    world.add_shelf()
    put_book(world, "old", text="1")
    world.run()
    world.restart()
    remove_book(world, "old")
    put_book(world, "pending")
    assert world.run() == []
    message = world.ready()["message"]
    assert "Book shop/pending: KeyError (at library.py:" in message
    assert "1 item is kept" in message
    put_book(world, "pending", text="2")
    world.run()
    assert (world.files(), world.reason()) == ({"pending": "2"}, "Published")


def test_a_standby_does_not_bring_back_what_it_kept_for_a_failing_member():
    world = World(members(as_file))
    world.add_shelf()
    put_book(world, "gone", text="1")
    put_book(world, "broken", text="2")
    world.run()
    put_book(world, "broken")
    world.start()
    world.run()
    remove_book(world, "gone")
    world.run()
    world.change_leader()
    assert (world.run(), world.files()) == ([], {"broken": "2"})


def test_an_owner_of_many_objects_is_not_ready_until_all_are_written():
    files = Objects(Kind("v1", "ConfigMap"))

    async def fetch(shelf):
        return [files.item(f"file-{number}", {"data": {}}) for number in range(50)]

    world = World(Controller(IDENTITY, owner=Shelf, children=files, source=Polled(fetch)))
    world.add_shelf()
    world.run_until(lambda: world.reason() == "Published", 5, step=0.02)
    assert (len(world.children()), world.status()["items"]) == (50, 50)


@pytest.mark.parametrize("by", ["label", "spec after a restart"])
def test_the_status_of_an_owner_that_moves_to_another_process_is_not_fought_over(by):
    def controller(name):
        return Books(a="1").controller(
            identity=f"{name}.example.com",
            when=lambda shelf: shelf.labels.get("class", shelf.spec.colour) == name,
        )

    world = World(controller("red"))
    world.start(controller("blue")).lead()
    world.add_shelf(colour="red")
    world.run()
    if by == "label":
        world.add_shelf(colour="red", metadata={"labels": {"class": "blue"}})
    else:
        world.restart()
        world.add_shelf(colour="blue")
    world.run(10)
    before = world.status_writes
    world.run(60)
    assert (world.status_writes, world.reason()) == (before, "Published")


def published_and_refusing(text):
    books = Books(a="1", b="1")
    world = World(books.controller())
    world.add_shelf()
    world.run()
    world.store.admit = refusing(text)
    return world, books


def test_an_owner_is_not_ready_while_its_search_is_throttled():
    world, books = published_and_refusing("bad")
    throttled = failure(429, retryAfterSeconds=30)
    world.intercept = lambda request: throttled if "dryRun" in request.params else None
    books.files = {"a": "bad", "b": "2"}
    world.run(20)
    assert (world.files(), world.reason()) == ({"a": "1", "b": "1"}, "Throttled")


def test_an_item_that_is_stored_is_not_reported_as_refused():
    world, books = published_and_refusing("bad")
    books.files = {"a": "bad", "b": "1"}
    world.run()
    assert world.reason() == "ItemSkipped"
    world.store.admit = refusing()  # The policy is mended, and the user offers the item again.
    books.files = {"b": "1"}
    world.run()
    books.files = {"a": "bad", "b": "1"}
    world.run(60)
    assert (world.files(), world.reason()) == (books.files, "Published")


@pytest.mark.parametrize("is_slow", [False, True])
def test_the_status_is_cleared_although_a_status_write_was_in_flight(is_slow):
    books = Books(a="1")
    world = World(books.controller(when=lambda shelf: shelf.spec.colour == "red"))
    world.add_shelf()
    world.intercept = lambda request: HANG if request.is_status else None
    world.run()
    (flight,) = world.flights
    world.execute(flight)
    world.intercept, world.latency = lambda _: None, 0.3 if is_slow else 0.005
    world.add_shelf(colour="blue")  # The status is stored, and its reply is on the way.
    world.run(0)
    world.latency = 0.001
    world.run(60)
    assert (world.files(), world.ready()) == ({}, {})
