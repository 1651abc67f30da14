"""`Ready=True` means that the items are stored, also under backlogs, refusals and downtime."""

from unittest.mock import ANY

import attrs
import pytest
from simulation.library import (
    BOOK,
    Books,
    for_children,
    many_books,
    only_red,
    published,
    put_book,
    refusing,
)
from simulation.network import HANG
from simulation.world import IDENTITY, World

from slicekit.controller import SECRET, ConfigMaps, Controller, Polled, Template, custom_resource
from slicekit.controller.testing.store import failure


@attrs.frozen
class Stock:
    note: str


@custom_resource("sim.test/v1", plural="shelves", status=Stock)
class StockedShelf:
    colour: str = "red"


def statuses_from_now(world):
    """A list that gets the status of `Ready` at each change to a shelf."""
    seen = []
    world.store.listeners["shelves"].append(lambda _: seen.append(world.ready().get("status")))
    return seen


def test_good_items_pass_a_refused_one_while_changes_outrun_the_rate_limit():
    books = many_books(300)
    world = published(books.controller(ConfigMaps(max_items=10)), qps=10, burst=5)
    world.store.admit = refusing("bad")
    new = {f"new-{number}": "good" if number else "bad" for number in range(10)}
    for second in range(12):
        books.files = many_books(300, str(second)).files | (new if second > 1 else {})
        world.run(1)
    assert new.keys() - world.files().keys() == {"new-0"}
    assert world.reason() == "ItemSkipped"


@pytest.mark.parametrize("key", ["a", "a{}"], ids=["changed", "replaced"])
def test_a_throttled_item_that_changes_at_every_poll_is_not_ready(key):
    books = Books()
    world = published(books.controller())
    world.intercept = for_children(failure(429), "POST")
    for second in range(8):
        books.files = {key.format(second): str(second)}
        world.run(1)
    assert (world.reason(), world.files()) == ("Throttled", {})


def test_ready_does_not_return_between_two_refusals_of_a_changing_item():
    books = Books(a="1")
    world = published(books.controller())
    world.store.admit, books.files = refusing("bad", "worse"), {"a": "1", "b": "bad"}
    world.run()
    seen, world.latency = statuses_from_now(world), 0.5
    books.files = {"a": "1", "c": "worse"}
    world.run(10)
    assert set(seen) == {"False"}


def test_ready_returns_after_an_outage_only_when_the_backlog_is_stored():
    books = Books(a="1")
    world = published(books.controller())
    books.files = OSError("down")
    world.run()
    seen = statuses_from_now(world)
    world.intercept, books.files = for_children(HANG), {"a": "2"}
    world.run(20)
    assert "True" not in seen
    world.intercept = for_children(None)
    world.run()
    assert (world.reason(), world.files()) == ("Published", {"a": "2"})


@pytest.mark.parametrize("ending", ["unserved", "withdrawn"])
@pytest.mark.parametrize("files", [{}, {"a": "1"}], ids=["no children", "children"])
def test_an_owner_that_ends_while_no_process_runs_loses_its_status(ending, files):
    books = Books(**files)

    async def fetch(shelf):
        shelf.set_status(Stock(note="old"))
        shelf.set_condition("Dusted", True, "Dusted")
        return await books.fetch(shelf)

    parts = {"children": ConfigMaps(), "source": Polled(fetch), **only_red(ending)}
    world = published(Controller(IDENTITY, owner=StockedShelf, **parts))
    assert (world.status()["note"], len(world.status()["conditions"])) == ("old", 2)
    world.leader.kill()
    world.add_shelf(colour="blue")
    world.restart()
    world.run()
    assert world.children() == {}
    if ending == "unserved":
        assert world.status() == {}
    else:
        counts = {"items": 0, "slices": 0, "observedGeneration": 2}
        assert world.status() == {**counts, "conditions": ANY}
        assert world.reason() == "NotRed"


@pytest.mark.parametrize("failure_comes", ["first", "last"])
def test_the_problem_of_another_identity_is_not_overwritten_while_it_lasts(failure_comes):
    good, bad = Books(a="1"), Books(b="2")
    world = World(good.controller(interval=30))
    world.start(bad.controller(identity="bad.example.com", name="bad", interval=30)).lead()
    if failure_comes == "first":
        bad.files = OSError("down")
    world.add_shelf()
    world.run()
    bad.files = OSError("down")
    world.run(35)
    assert world.reason() == "SourceFailed"
    seen = statuses_from_now(world)
    for minute in range(12):
        good.files = {f"a{number}": "1" for number in range(minute % 3)}
        world.run(60)
    assert "True" not in seen and len(seen) < 10
    bad.files = {"b": "2"}
    world.run_until(lambda: world.reason() == "Published", 120, step=5)


def test_the_problem_of_an_identity_that_has_gone_does_not_last_for_ever():
    bad = Books()
    bad.files = OSError("down")
    world = World(Books(a="1").controller(interval=None))
    other = world.start(bad.controller(identity="bad.example.com", name="bad"))
    other.lead()
    world.add_shelf()
    world.run(30)
    other.kill()
    assert world.reason() == "SourceFailed"
    world.run_until(lambda: world.reason() == "Published", 660, step=30)


def test_writes_that_hang_keep_no_status_waiting():
    books, names = Books(a="1"), [f"shelf-{number}" for number in range(50)]
    world = World(books.controller(interval=3), qps=0)
    for name in names:
        world.add_shelf(name)
    world.run(2)
    world.intercept, books.files = for_children(HANG), {"a": "2"}
    world.run(8)
    assert {world.ready(name)["status"] for name in names} == {"False"}


@pytest.mark.parametrize("files", [{}, {"a": "1"}], ids=["no children", "children"])
def test_an_owner_is_not_ready_while_when_cannot_look_up_what_it_needs(files):
    options = {"when": lambda shelf: not shelf.get(SECRET, "off"), "reads": [SECRET.by_name()]}
    world = published(Books(**files).controller(**options))
    world.restart().link(SECRET).fail(403)
    world.add_shelf("new")
    world.run()
    assert (world.reason(), world.status("new")) == ("CacheBehind", {})
    assert world.events() == ["CacheBehind", "CacheBehind"]
    world.leader.link(SECRET).restore()
    world.run(10)
    assert (world.reason(), world.reason("new")) == ("Published", "Published")


def test_an_owner_that_is_being_deleted_is_not_ready_without_the_child_that_it_needs():
    books = Books(a="1")
    world = published(books.controller())
    world.add_shelf(metadata={"finalizers": ["example.com/slow"]})
    world.store.request_deletion("shelves", "shop/shelf")
    world.run(10)
    assert world.reason() == "Published"
    books.files = {"a": "1", "b": "2", "c": "3"}
    world.run(8)
    assert (world.reason(), world.metric("oldest_change_seconds")) == ("Deleting", 0)


def test_a_template_that_keeps_changing_does_not_hide_that_nothing_is_stored():
    def template(shelf):
        return Template(name=(shelf.get(BOOK, "name") or {"spec": {"text": "a"}})["spec"]["text"])

    world = published(Books(a="1").controller(template=template, reads=[BOOK]))
    world.intercept = for_children(failure(429))
    for number in range(4):
        put_book(world, "name", text=f"name-{number}")
        world.run(3)
    assert world.ready()["status"] == "False"
    world.intercept = for_children(None)
    world.run_until(lambda: world.reason() == "Published", 10)


def test_a_source_that_fails_while_its_items_are_provisional_is_not_ready():
    books = Books(a="1")

    async def fetch(shelf):
        shelf.set_pending(books.polls > 1)
        return await books.fetch(shelf)

    parts = {"children": ConfigMaps(), "source": Polled(fetch, interval=1)}
    world = published(Controller(IDENTITY, owner=StockedShelf, **parts))
    world.run()
    books.files = OSError("down")
    world.run()
    assert world.reason() == "SourceFailed"


@pytest.mark.parametrize("error", [failure(422), failure(500, "etcdserver: request is too large")])
def test_status_fields_that_are_refused_do_not_keep_ready_from_being_written(error):
    books = Books(a="1")

    async def fetch(shelf):
        shelf.set_status(Stock(note=note))
        return await books.fetch(shelf)

    note, parts = "good", {"children": ConfigMaps(), "source": Polled(fetch, interval=1)}
    world = published(Controller(IDENTITY, owner=StockedShelf, **parts))
    world.intercept = lambda request: error if "'bad'" in str(request.body) else None
    note = "bad"
    world.run(5)
    assert (world.reason(), world.status()["note"]) == ("StatusFailed", "good")
    before = world.status_writes
    world.run(120)
    assert world.status_writes - before < 10
    books.files = OSError("down")
    world.run()
    assert world.reason() == "SourceFailed"
    note, books.files = "better", {"a": "1"}
    world.run_until(lambda: world.reason() == "Published", 70, step=1)
    assert world.status()["note"] == "better"
