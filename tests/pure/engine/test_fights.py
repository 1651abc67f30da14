"""A client that keeps changing our children slows the repairs, and nothing else."""

import pytest
from simulation.library import edit, many_books
from simulation.world import World

from slicekit.controller import ConfigMaps


def add_label(world, child):
    labels = child["metadata"]["labels"]
    if "team" not in labels:
        edit(world, "configmaps", child, labels=labels | {"team": "x"})


def add_file(world, child):
    if "theirs" not in child["data"]:
        world.store.put("configmaps", child | {"data": child["data"] | {"theirs": "x"}})


def fight(books, interfere, *shape):
    world = World(books.controller(*shape))
    world.add_shelf()
    world.run()

    def react(change):
        if change.new:
            world.loop.call_later(0.01, interfere_with, change.new["metadata"]["name"])

    def interfere_with(name):
        if child := world.children().get(name):
            interfere(world, child)

    world.store.listeners["configmaps"].append(react)
    for name in world.children():
        interfere_with(name)
    world.run(300)
    assert world.reason() == {add_label: "ForeignLabels", add_file: "Contested"}[interfere]
    return world


@pytest.mark.parametrize("interfere", [add_label, add_file])
@pytest.mark.parametrize("limit", [{"max_items": 2}, {"max_bytes": 20_000}], ids=str)
@pytest.mark.long
def test_a_change_is_not_slowed_however_many_slices_it_takes(interfere, limit):
    books = many_books(10, "a" * 9000)
    world = fight(books, interfere, ConfigMaps(**limit))
    books.files = many_books(16, "b" * 9000).files
    assert sorted(world.run(1)) == ["create"] * 3 + ["update"] * 5
    assert books.files.items() <= world.files().items()
    del books.files["book-3"]
    assert world.run(1) == ["update"]
    assert "book-3" not in world.files()


def test_repairs_stay_slowed_while_one_item_keeps_changing():
    books = many_books(40)
    world = fight(books, add_file)
    writes = 0
    for number in range(30):
        books.files = books.files | {"book-0": str(number)}
        writes += len(world.run(2))
        assert world.files()["book-0"] == str(number)
    assert writes <= 2 * 30
