"""What a Members source keeps while its functions fail, and what it is told."""

from simulation.library import BOOK, as_file, members, put_book, remove_book
from simulation.world import IDENTITY, Shelf, World

from slicekit.controller import ConfigMaps, Controller, Members, Selector, Template


def test_an_item_that_a_member_has_claimed_goes_with_that_member():
    world = World(members(as_file))
    world.add_shelf()
    for name in "abc":
        put_book(world, name, text=name)
    world.run()
    put_book(world, "a")
    put_book(world, "b")
    world.restart()
    assert (world.run(), world.reason()) == ([], "SourceFailed")
    put_book(world, "b", text="new")
    world.run()
    remove_book(world, "b")
    world.run()
    assert world.files() == {"a": "a", "c": "c"}


def test_removed_hears_of_a_member_that_went_while_the_template_failed():
    removed = []
    source = Members(
        BOOK, select=lambda _: Selector(), items=as_file, removed=lambda _, key: removed.append(key)
    )

    def template(shelf):
        return {"red": Template()}[shelf.spec.colour]

    parts = {"children": ConfigMaps(), "source": source, "template": template}
    world = World(Controller(IDENTITY, owner=Shelf, **parts))
    world.add_shelf()
    put_book(world, "a", text="a")
    put_book(world, "b", text="b")
    world.run()
    world.add_shelf(colour="blue")
    world.run()
    remove_book(world, "a")
    world.run()
    world.add_shelf()
    world.run()
    assert (removed, list(world.files())) == (["shop/a"], ["b"])
