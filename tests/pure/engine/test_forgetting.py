"""Nothing is kept for names that are gone."""

import re

from simulation.library import Books, catalog, for_children, published, put_book, remove_book

from slicekit.controller import ConfigMaps
from slicekit.controller.testing.store import failure

GONE = re.compile(r"gone-\d+")
NAMES = [f"gone-{number}" for number in range(30)]
IN_PASSING = 2
"""A watch may still hold its last event."""


def pass_names(world):
    for name in NAMES:
        put_book(world, name, text="1")
    world.run(5)
    for name in NAMES:
        remove_book(world, name)
    world.run(305)


def test_a_paused_owner_forgets_names_that_come_and_go():
    world = published(catalog())
    world.add_shelf(metadata={"annotations": {"slicekit.dev/paused": "true"}})
    world.run()
    pass_names(world)
    assert len(world.leader.remembered(GONE)) <= IN_PASSING


def test_a_standby_forgets_names_while_one_object_is_refused():
    world = published(catalog())
    standby = world.start()
    world.intercept = lambda request: failure(422, "no") if request.key == "shop/bad" else None
    put_book(world, "bad", text="1")
    pass_names(world)
    assert len(standby.remembered(GONE)) <= IN_PASSING
    assert len(world.leader.remembered(GONE)) <= IN_PASSING


def test_a_former_leader_forgets_the_creates_whose_outcome_it_never_learnt():
    world = published(catalog())
    former = world.leader
    world.start()
    world.intercept = for_children(failure(500))
    for name in NAMES[:6]:
        put_book(world, name, text="1")
    world.run()
    world.change_leader()
    world.intercept = for_children(None)
    for name in NAMES[:6]:
        remove_book(world, name)
    world.run()
    assert len(former.remembered(GONE)) <= IN_PASSING


def test_the_names_of_the_slices_that_were_deleted_last_are_forgotten():
    books = Books(**dict.fromkeys("abcdef", "1"))
    world = published(books.controller(ConfigMaps(max_items=1)))
    names = re.compile("|".join(world.children()))
    books.files = {}
    assert world.run(305) == ["delete"] * 6
    assert len(world.leader.remembered(names)) <= IN_PASSING
