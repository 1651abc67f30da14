"""Slices that are filled in part: how they are packed, and what that does to writes and delays."""

import random
from itertools import pairwise

import pytest
from simulation.library import members, put_book, remove_book
from simulation.world import MOMENT, World

from slicekit.controller import EndpointSlices, endpoint
from slicekit.controller.engine.settings import Settings

FULL = {"max_per_slice": 100}
"""Full slices, each a whole write to the rate limit, and written in turn: as in 0.1.0."""


def as_endpoint(_, book):
    number = int(book["metadata"]["name"])
    yield endpoint(f"10.0.{number // 250}.{number % 250 + 1}", hostname=str(number), **book["spec"])


def service(size, **settings):
    world = World(members(as_endpoint, EndpointSlices(fill_items=50)), **settings)
    for number in range(size):
        put_book(world, str(number))
    world.add_shelf()
    world.run(15)
    return world


def endpoints(world):
    return [child["endpoints"] for child in world.children("endpointslices").values()]


def sizes(world):
    return sorted(map(len, endpoints(world)))


@pytest.mark.parametrize(
    ("size", "settings", "expected"),
    [(100, {}, [100]), (199, {}, [99, 100]), (220, {}, [20, *[50] * 4]), (200, FULL, [100, 100])],
)
def test_only_a_large_service_is_filled_by_half(size, settings, expected):
    assert sizes(service(size, **settings)) == expected


def test_full_slices_that_are_stored_stay_and_get_no_new_item():
    world = service(300, **FULL)
    world.settings = Settings()
    world.restart()
    assert world.run() == []
    remove_book(world, "0")
    put_book(world, "1", ready=False)
    put_book(world, "300")
    assert sorted(world.run()) == ["create", "update"]
    assert sizes(world) == [1, 99, 100, 100]


@pytest.mark.parametrize("fill", [0, 101])
def test_a_fill_outside_the_limit_is_refused(fill):
    with pytest.raises(ValueError, match="fill_items must be between 1 and max_items"):
        EndpointSlices(fill_items=fill)


@pytest.mark.parametrize(("settings", "writes"), [({}, 20), (FULL, 9)])
def test_the_rate_limit_counts_a_small_slice_for_less(settings, writes):
    world = service(1400, qps=3, burst=1, **settings)
    for number in range(1400):
        put_book(world, str(number), ready=False)
    world.run(0.5)
    assert len(world.run(3)) == pytest.approx(writes, abs=1)


@pytest.mark.parametrize(
    ("change", "spacing"),
    [({"ready": False, "serving": True, "terminating": True}, 0.53), ({"ready": False}, 0.42)],
)
def test_a_busy_slice_is_spaced_more_in_a_rollout_than_in_a_failure(change, spacing):
    world = service(200)
    sent = len(world.requests)
    for each in endpoints(world)[0][:40]:
        put_book(world, each["hostname"], **change)
        world.run(0.05)
    times = [each.time for each in world.requests[sent:]]
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert gaps[-2:] == pytest.approx([spacing] * 2, abs=0.02)


def drain(size, failing, seconds, latency, is_removed, **settings):
    """The mean and the longest delay of `failing` endpoints, which fail over `seconds`."""
    world = service(size, **settings)
    world.latency, failed_at, delays = latency / 2, {}, []

    def fail(number):
        failed_at[f"10.0.{number // 250}.{number % 250 + 1}"] = world.now
        remove_book(world, str(number)) if is_removed else put_book(world, str(number), ready=False)

    def ready_in(child):
        return {e["addresses"][0] for e in child["endpoints"] if e["conditions"]["ready"]}

    def note(change):
        drained = ready_in(change.old) - ready_in(change.new)
        delays.extend(world.now - failed_at[address] for address in drained)

    world.store.listeners["endpointslices"].append(note)
    for turn, number in enumerate(random.Random(1).sample(range(size), failing)):
        world.loop.call_later(MOMENT + seconds * turn / failing, fail, number)
    world.run(seconds + 10)
    assert len(delays) == failing
    return sum(delays) / failing, max(delays)


@pytest.mark.parametrize(
    "failure",
    [
        pytest.param((1000, 30, 0, 0.01, False), id="a Node"),
        pytest.param((1000, 30, 0, 0.01, True), id="a deleted Node"),
        pytest.param((1000, 333, 0, 0.1, False), id="a zone, with a slow webhook"),
        pytest.param((1000, 333, 4, 0.01, False), id="a zone, Pod by Pod"),
        pytest.param((4000, 1333, 0, 0.01, False), id="a zone, beyond the burst"),
    ],
)
@pytest.mark.long
def test_a_failure_drains_no_slower_than_from_full_slices(failure):
    halves, full = drain(*failure), drain(*failure, **FULL)
    assert halves[0] <= full[0]
    assert halves[1] <= full[1]
