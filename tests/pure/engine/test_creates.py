"""Creates that overlap, and what the failure of one means for the others."""

import pytest
from simulation.library import for_children, many_books
from simulation.network import HANG
from simulation.world import MOMENT, World

from slicekit.controller.kinds import CONFIG_MAP
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.testing.store import failure


def run_in_rounds(world):
    """Answers requests only when no more can start. Yields how many were in flight."""
    while True:
        world.intercept = for_children(HANG)
        world.run(MOMENT)
        if not world.flights:
            return
        yield len(world.flights)
        for flight in world.flights.copy():
            world.execute(flight)
            world.reply(flight)


def with_four_in_flight(books):
    world = World(books.controller())
    world.add_shelf()
    assert 4 in run_in_rounds(world)
    return world


def test_full_slices_are_created_together_once_the_first_have_succeeded():
    books = many_books(2 * 14 + 1)
    world = World(books.controller())
    world.add_shelf()
    assert list(run_in_rounds(world)) == [1, 1, 2, 4, 4, 2, 1]
    assert sum(len(child["data"]) for child in world.children().values()) == len(books.files)
    assert world.files() == books.files


def test_a_create_that_succeeds_does_not_end_the_pause_that_another_has_caused():
    world = with_four_in_flight(many_books(40))
    world.reply(world.flights[0], ApiError("write", 429, {}, retry_after=10))
    world.intercept = lambda _: None
    assert world.run(9) == ["create"] * 3
    assert world.run(9) == ["create"] * 13


@pytest.mark.parametrize("position", range(4))
def test_a_lost_reply_among_several_creates_duplicates_no_item(position):
    books = many_books(40)
    world = with_four_in_flight(books)
    world.leader.link(CONFIG_MAP).silence()
    world.intercept = lambda _: None
    lost = world.flights[position]
    world.execute(lost)
    world.reply(lost, failure(0))
    world.run()
    assert {sent.verb for sent in world.requests} == {"create", "get"}
    assert (len(world.children()), world.files()) == (20, books.files)


def test_a_full_quota_is_not_blamed_on_items():
    books = many_books(40)
    world = with_four_in_flight(books)
    limit = [4]

    def admit(plural, obj):
        name = obj["metadata"]["name"]
        is_new = plural == "configmaps" and name not in world.children()
        if is_new and len(world.children()) >= limit[0]:  # The real server's words.
            raise failure(403, f'configmaps "{name}" is forbidden: exceeded quota: q')
        return obj

    world.store.admit, world.intercept = admit, lambda _: None
    world.run(5)
    events = set(world.events())
    limit[0] = 100
    world.run(120)
    assert (len(world.files()), world.reason(), events) == (40, "Published", {"WriteFailed"})


def test_no_create_starts_once_the_owner_is_being_deleted():
    world = with_four_in_flight(many_books(100))
    world.add_shelf(metadata={"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": ["x/y"]})
    world.run(MOMENT)
    before = len(world.children())
    while world.flights:  # Replies come one at a time, as they do from a server.
        world.execute(flight := world.flights[0])
        world.reply(flight)
        world.run(MOMENT)
    assert len(world.children()) - before == 4


def test_a_second_failure_does_not_shorten_retry_after():
    world = with_four_in_flight(many_books(40))
    world.reply(world.flights[0], ApiError("write", 429, {}, retry_after=30))
    world.reply(world.flights[0], failure(500))
    world.intercept = lambda _: None
    assert world.run(20) == ["create"] * 2


def test_a_create_that_lands_late_is_repeated_under_its_name():
    world = with_four_in_flight(many_books(40))
    late = world.flights[0]
    world.reply(late, failure(504))  # The server has given up waiting, and may still store it.
    world.intercept = lambda _: None
    world.run(10)
    world.store.execute(late.request)
    assert sum(len(child["data"]) for child in world.children().values()) == 40
