"""What a Members source keeps while its functions fail, and what it is told."""

import pytest
from simulation.library import BOOK, as_file, members, put_book, remove_book
from simulation.world import IDENTITY, NAMESPACE, Shelf, World

from slicekit.controller import ConfigMaps, Controller, Members, Selection, Selector, Template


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


def test_members_are_mapped_while_their_list_arrives_and_published_when_it_ends():
    mapped = []

    def items(shelf, book):
        mapped.append(book["metadata"]["name"])
        return as_file(shelf, book)

    world = World(members(items))
    world.add_shelf()
    world.run()
    names = [str(number) for number in range(700)]  # More than a page.
    for name in names:
        put_book(world, name, text="old")
    world.run()
    mapped.clear()
    world.restart().link(BOOK).hold_lists(after_pages=1)
    assert world.run() == []
    assert len(mapped) > 200
    changed, gone = mapped[:2]
    put_book(world, changed, text="new")
    remove_book(world, gone)
    world.leader.link(BOOK).restore()
    world.run()
    assert sorted(mapped) == sorted([changed, *names])
    assert world.files() == {name: "old" for name in names if name != gone} | {changed: "new"}


def selecting(select):
    source = Members(BOOK, select=select, items=as_file)
    return Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=source)


def test_a_failing_member_keeps_its_items_after_its_cache_was_stale():
    selection = Selection(Selector(), stale_after=10, when_stale=lambda item: item)
    world = World(selecting(lambda _: selection))
    world.add_shelf()
    put_book(world, "a", text="1")
    put_book(world, "b", text="2")
    world.run()
    put_book(world, "b")  # `items` raises KeyError from now on.
    world.run()
    assert world.files() == {"a": "1", "b": "2"}
    world.leader.link(BOOK).fail()
    world.run(20)
    world.leader.link(BOOK).restore()
    world.run(10)
    assert world.files() == {"a": "1", "b": "2"}


@pytest.mark.parametrize("colours", [("red", "blue"), ("blue", "red")])
def test_a_failing_member_keeps_its_items_when_combine_comes_or_goes(colours):
    def select(shelf):
        is_combined = shelf.spec.colour == "blue"
        return Selection(Selector(), combine=(lambda _, items: items) if is_combined else None)

    world = World(selecting(select))
    world.add_shelf(colour=colours[0])
    put_book(world, "a", text="1")
    put_book(world, "b", text="2")
    world.run()
    put_book(world, "b")
    world.run()
    assert world.files() == {"a": "1", "b": "2"}
    world.add_shelf(colour=colours[1])
    world.run()
    assert world.files() == {"a": "1", "b": "2"}


def test_what_was_kept_goes_when_a_resync_finds_the_member_mended():
    broken = set()

    def items(shelf, book):
        if book["metadata"]["name"] in broken:
            raise OSError("a passing fault")
        return as_file(shelf, book)

    world = World(members(items), resync_seconds=20)
    world.add_shelf()
    put_book(world, "a", text="1")
    put_book(world, "gone", text="2")
    world.run()
    world.restart()
    remove_book(world, "gone")
    broken.add("a")
    world.run()
    broken.clear()
    world.run(60)
    assert (world.files(), world.reason()) == ({"a": "1"}, "Published")


def test_members_that_cannot_be_listed_in_one_namespace_come_through_a_wider_watch():
    world = World(selecting(lambda shelf: Selection(Selector(), namespace=shelf.spec.colour)))
    put_book(world, "a", text="1")
    world.leader.link(BOOK).fail()
    world.add_shelf(colour=NAMESPACE)
    world.run()
    assert world.reason() == "CacheBehind"
    world.leader.link(BOOK).restore()
    world.add_shelf("everywhere", colour="")
    world.run(10)
    assert (world.reason(), world.reason("everywhere")) == ("Published", "Published")
