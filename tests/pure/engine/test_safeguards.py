"""Checks that matter only in a race, or under a fault. Each test fails without its check."""

import pytest
from simulation.library import (
    BOOK,
    Books,
    as_file,
    catalog,
    edit,
    for_children,
    published,
    put_book,
    remove_book,
)
from simulation.network import HANG
from simulation.world import IDENTITY, MOMENT, NAMESPACE, SHELF, Shelf, World

from slicekit.controller import (
    ConfigMaps,
    Controller,
    Item,
    Members,
    Polled,
    Secrets,
    Selector,
    Template,
)
from slicekit.controller.testing.store import failure

PAUSED = {"annotations": {"slicekit.dev/paused": "true"}}


def polled(fetch, **options):
    source = Polled(fetch, interval=1)
    return Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=source, **options)


def test_nothing_is_sent_once_the_leases_deadline_has_passed():
    world = World(catalog(), qps=1, burst=1)
    world.leader.lead(seconds=3)
    deadline, sent = world.now + 3, []
    world.on_sent.append(lambda flight: sent.append(flight.sent_at))
    world.add_shelf()
    for name in "abcdef":
        put_book(world, name, text="1")
    world.run(10)
    assert sent and max(sent) < deadline


def test_children_under_a_new_name_wait_for_the_requests_under_the_old_one():
    books = Books(a="1")
    world = World(books.controller(template=lambda shelf: Template(name=shelf.spec.colour)))
    world.intercept = for_children(HANG)
    world.add_shelf(colour="red")
    world.run(1)
    (first,) = world.flights
    world.add_shelf(colour="blue")
    world.run()
    assert world.flights == [first]
    world.intercept = for_children(None)
    assert world.run() == ["create", "create", "delete"]


def test_a_new_owner_of_the_same_name_gets_neither_state_nor_status_from_the_old_one():
    async def fetch(shelf):
        if shelf.spec.colour == "red":
            shelf.set_condition("Red", True, "Red")
        return [Item(shelf.state.setdefault("first", shelf.spec.colour), key="first")]

    world = published(polled(fetch))
    world.store.delete("shelves", "shop/shelf")
    world.add_shelf(colour="blue")
    world.run()
    assert world.files() == {"first": "blue"}
    assert world.status()["conditions"] == [world.ready()]


def test_a_429_pauses_its_namespace_for_a_moment_and_no_other():
    world = published(Books(a="1").controller())
    world.intercept = lambda request: failure(429) if "/throttled-" in request.key else None
    world.add_shelf("throttled")
    world.run(MOMENT)
    world.add_shelf("neighbour")
    world.add_shelf("stranger", namespace="elsewhere")
    assert world.run(0.5) == ["create"]
    assert world.requests[-1].key.startswith("elsewhere/")
    assert world.run(3) == ["create"]


def test_an_owner_has_at_most_eight_requests_in_flight():
    world = published(catalog())
    world.intercept = for_children(HANG)
    for number in range(20):
        put_book(world, f"book-{number}", text="1")
    world.run()
    assert len(world.flights) == 8


def test_a_paused_owner_gets_no_write_and_catches_up_afterwards():
    books = Books(a="1")
    world = published(books.controller())
    world.add_shelf(metadata=PAUSED)
    world.run(MOMENT)
    books.files = {"a": "2"}
    assert (world.run(10), world.reason()) == ([], "Paused")
    world.add_shelf()
    assert (world.run(), world.reason()) == (["update"], "Published")


def test_a_relabelled_member_moves_to_its_new_owner():
    def select(shelf):
        return Selector.from_labels({"shelf": shelf.name})

    source = Members(BOOK, select=select, items=as_file)
    world = published(Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=source))
    world.add_shelf("other")
    put_book(world, "a", text="1")
    for name, counts in {"shelf": (1, 0), "other": (0, 1), "none": (0, 0)}.items():
        edit(world, "books", world.store.objects["books"]["shop/a"], labels={"shelf": name})
        world.run()
        assert (world.status()["items"], world.status("other")["items"]) == counts


def test_a_call_that_has_listed_an_object_is_repeated_when_that_is_deleted():
    def template(shelf):
        return Template(labels={"books": str(len(shelf.list(BOOK)))})

    world = published(Books(a="1").controller(template=template, reads=[BOOK]))
    put_book(world, "a", text="1")
    world.run()
    remove_book(world, "a")
    assert world.run() == ["update"]
    assert [each["metadata"]["labels"]["books"] for each in world.children().values()] == ["0"]


def test_a_collected_child_is_not_made_again_before_its_owner_is_seen_to_go():
    world = published(Books(a="1").controller())
    world.leader.link(SHELF).silence()
    world.store.delete("shelves", "shop/shelf")
    (name,) = world.children()
    world.store.delete("configmaps", f"{NAMESPACE}/{name}")
    assert world.run(10) == []


@pytest.mark.parametrize("has_trigger", [False, True], ids=["polled", "members with a trigger"])
def test_state_is_emptied_when_the_lead_comes_back(has_trigger):
    term = "first"

    def items(shelf, *_):
        return [Item(shelf.state.setdefault("term", term), key="term")]

    async def fetch(shelf):
        return items(shelf)

    async def trigger(shelf):
        yield None

    source = Members(BOOK, select=lambda _: Selector(), items=items, trigger=trigger)
    source = source if has_trigger else Polled(fetch)
    world = published(Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=source))
    put_book(world, "a", text="1")
    world.start()
    world.run()
    for term in ("second", "third"):
        world.change_leader()
        world.run()
        assert world.files() == {"term": term}


def test_a_deletion_that_overtakes_the_reply_to_a_create_is_not_lost():
    world = World(Books(a="1").controller())
    world.intercept = for_children(HANG)
    world.add_shelf()
    world.run(1)
    (create,) = world.flights
    world.execute(create)
    world.store.delete("configmaps", create.request.key)
    world.loop.run_for(MOMENT)  # Unlike `world.run`, this leaves the reply on the way.
    world.intercept = for_children(None)
    world.reply(create)
    assert (world.run(), world.files()) == (["create"], {"a": "1"})


def test_no_slice_is_created_before_its_service():
    world = published(catalog())
    world.intercept = lambda request: HANG if request.plural == "services" else None
    put_book(world, "web", text="1")
    assert world.run() == []
    world.intercept = for_children(None)
    assert world.run() == ["create", "create"]


@pytest.mark.parametrize("status", [422, 500])
def test_an_error_that_quotes_a_secret_reaches_no_status_event_or_log(status, caplog):
    world = World(Books(password="hunter2").controller(Secrets()))
    world.intercept = for_children(failure(status, "hunter2 is too short"), "POST")
    world.add_shelf()
    world.run()
    assert (world.reason(), set(world.events())) == ("WriteFailed", {"WriteFailed"})
    assert "hunter2" not in f"{world.store.objects} {caplog.text}"
