"""Bad items cost no more than twice as much as good ones, from any kind of source."""

import cProfile
import tracemalloc
from ipaddress import IPv4Address

import pytest
from simulation.library import BOOK, for_children, put_book
from simulation.loop import forever
from simulation.network import HANG
from simulation.world import IDENTITY, Shelf, World

from slicekit.controller import (
    Controller,
    EndpointSlices,
    Members,
    Polled,
    Selector,
    Snapshot,
    Streamed,
    endpoint,
)
from slicekit.controller.problems import Problem

ITEMS = 1000


def good(number):
    return endpoint(str(IPv4Address("10.0.0.1") + number), ports={"http": 80})


def bad(number):
    return endpoint(f"{IPv4Address('10.0.0.1') + number}.x", ports={"http": 80})


def polled(item):
    async def fetch(_):
        return list(map(item, range(ITEMS)))

    return Polled(fetch, interval=None)


def streamed(item):
    async def feed(_):
        yield Snapshot({"all": map(item, range(ITEMS))})
        await forever()

    return Streamed(feed)


def members(item):
    return Members(BOOK, select=lambda _: Selector(), items=lambda _, b: [item(b["spec"]["n"])])


def cost(source):
    """The function calls and the peak of memory until the owner's first write, and its status."""
    world = World(Controller(IDENTITY, owner=Shelf, children=EndpointSlices(), source=source))
    for number in range(ITEMS):
        put_book(world, f"book-{number}", n=number)
    world.intercept = for_children(HANG)  # The store's work on good items must not count.
    world.run()
    world.add_shelf()
    tracemalloc.start()
    try:
        with cProfile.Profile() as profile:
            world.run()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return sum(each.callcount for each in profile.getstats()), peak, world.ready()


@pytest.mark.long
@pytest.mark.parametrize("source", [polled, streamed, members])
def test_bad_items_take_at_most_twice_the_calls_and_memory(source, monkeypatch):
    # A search through a list of problems would otherwise be one call, however long the list.
    monkeypatch.setattr(Problem, "__eq__", lambda one, other: tuple.__eq__(one, other))
    good_calls, good_memory, _ = cost(source(good))
    bad_calls, bad_memory, ready = cost(source(bad))
    assert ready["message"].endswith(f"(and {ITEMS - 1} more)")
    assert bad_calls <= 2 * good_calls
    assert bad_memory <= 2 * good_memory
