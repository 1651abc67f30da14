"""What a tenant can read holds no text that the controller's author did not mean for tenants."""

import pytest
from simulation.library import BOOK, as_file, for_children, put_book
from simulation.loop import forever
from simulation.world import IDENTITY, Shelf, World

from slicekit.controller import (
    ConfigMaps,
    Controller,
    Item,
    JsonLists,
    Members,
    NotReady,
    Polled,
    Selection,
    Selector,
    Snapshot,
    Streamed,
)
from slicekit.controller.kube.errors import ApiError

TOKEN = "https://inventory/?token=hunter2"


def fail(*_):
    raise ValueError(TOKEN)


def failing_items(*_):
    yield fail()


async def failing_generator(_):
    yield fail()


async def failing_record(_):
    yield Snapshot({"record": failing_items()})
    await forever()


def of_members(select=lambda _: Selector(), items=as_file, **options):
    return Members(BOOK, select=select, items=items, **options)


def reports(**parts):
    world = World(Controller(IDENTITY, owner=Shelf, **{"children": ConfigMaps(), **parts}))
    put_book(world, "a", text="1")
    world.add_shelf()
    return world


def check(world, caplog, words):
    world.run(10)
    assert words in world.ready()["message"]
    assert world.events() and "hunter2" not in str(world.store.objects)
    assert TOKEN in caplog.text


@pytest.mark.parametrize(
    "parts",
    [
        {"source": of_members(), "when": fail},
        {"source": of_members(), "template": fail},
        {"source": of_members(select=fail)},
        {"source": of_members(items=fail)},
        {"source": of_members(lambda _: Selection(Selector(), combine=fail))},
        {"source": of_members(trigger=failing_generator)},
        {"source": Polled(failing_generator)},
        {"source": Streamed(failing_generator)},
        {"source": Streamed(failing_record)},
    ],
)
def test_an_exception_shows_as_its_type_and_place(parts, caplog):
    world = reports(**parts)
    world.run_until(lambda: "Failed" in (world.reason() or ""), 30)
    assert "ValueError (at test_leaks.py:" in world.ready()["message"]
    assert world.events() and "hunter2" not in str(world.store.objects)
    assert TOKEN in caplog.text


@pytest.mark.parametrize(
    ("children", "item"),
    [
        (JsonLists("all", key=fail), Item(1)),
        (JsonLists("all", key=lambda value: {}[value]), Item(TOKEN)),
        (JsonLists("all", key="id"), Item({"url": TOKEN})),
    ],
)
def test_a_skipped_item_shows_neither_its_value_nor_a_functions_words(children, item, caplog):
    check(reports(children=children, source=of_members(items=lambda *_: [item])), caplog, "no key")


@pytest.mark.parametrize(
    ("status", "words"),
    [(0, "there is no answer"), (401, "401"), (403, "403 Forbidden"), (502, "502")],
)
def test_a_failure_on_the_way_to_the_server_shows_as_its_status(status, words, caplog):
    caplog.set_level("INFO")
    error = ApiError("connect", status, {"message": TOKEN})
    world = reports(source=of_members())
    world.intercept = for_children(error)
    check(world, caplog, words)

    def fail_to_read():
        raise error

    caplog.clear()
    world = reports(source=of_members())
    world.leader.link(BOOK).check = fail_to_read
    check(world, caplog, words)


def test_the_authors_own_words_are_shown():
    def items(shelf, book):
        raise NotReady("Sealed", "unseal the store")

    world = reports(source=of_members(items=items))
    world.run()
    assert world.ready()["message"] == "Book shop/a: unseal the store"
