"""Hints in topology-mode Auto."""

import random
from collections import Counter
from itertools import product

import pytest

from slicekit.controller.builtin.services.allocation import NoHints, Place, allocate, minimums
from slicekit.controller.builtin.services.topology import zone_capacity
from slicekit.controller.testing import node

EVEN = {"a": 4000, "b": 4000}


def fresh(homes):
    return [Place(home, None) for home in homes]


def is_safe(capacity, hints):
    """No endpoint gets over 20% more than an even share of the traffic."""
    load, total = Counter(hints), sum(capacity.values())
    return load.keys() <= capacity.keys() and all(
        5 * part * len(hints) <= 6 * total * load[zone] for zone, part in capacity.items()
    )


def moves(places, hints):
    return sum(place.hint not in (None, hint) for place, hint in zip(places, hints, strict=True))


@pytest.mark.parametrize(("count", "has_hints"), [(0, 0), (1, 0), (2, 1), (3, 0), (4, 1), (5, 0)])
def test_two_equal_zones_get_hints_at_the_sizes_at_which_kubernetes_gives_them(count, has_hints):
    places = fresh(("ab" * count)[:count])
    if has_hints:
        assert allocate(EVEN, places) == [place.home for place in places]
    else:
        with pytest.raises(NoHints, match="too few endpoints"):
            allocate(EVEN, places)


def test_a_minimum_is_the_fewest_endpoints_that_are_not_overloaded():
    assert minimums({"a": 1, "b": 2, "c": 7}, 100) == {"a": 9, "b": 17, "c": 59}


def test_one_zone_or_an_endpoint_without_a_zone_means_no_hints():
    with pytest.raises(NoHints, match="two zones"):
        allocate({"a": 1}, fresh("aaaa"))
    with pytest.raises(NoHints, match="no zone"):
        allocate(EVEN, fresh(["a", "b", "a", None]))


def test_first_hints_follow_the_shares_even_to_a_zone_without_pods():
    assert Counter(allocate({"a": 3, "b": 1}, fresh("a" * 100))) == {"a": 75, "b": 25}


def test_an_endpoint_in_a_zone_without_capacity_serves_another():
    assert Counter(allocate(EVEN, fresh("a" * 9 + "b" * 9 + "cc"))) == {"a": 10, "b": 10}


def test_the_hint_that_moves_is_one_that_can_go_home():
    places = [Place("b", "b")] * 4 + [Place("a", "b"), Place("a", "a"), Place("a", "a")]
    assert allocate(EVEN, places) == list("bbbbaaa")


@pytest.mark.parametrize("seed", range(20))
def test_no_safe_allocation_moves_fewer_hints(seed):
    rng = random.Random(seed)
    for _ in range(10):
        capacity = {zone: rng.randint(2, 4) for zone in "abc"[: rng.randint(2, 3)]}
        size = rng.randint(2, 6)
        places = [Place(rng.choice("abcd"), rng.choice([*"abcd", None])) for _ in range(size)]
        least = Counter(minimums(capacity, size))
        safe = [each for each in product(capacity, repeat=size) if Counter(each) >= least]
        if safe:
            hints = allocate(capacity, places)
            assert is_safe(capacity, hints)
            assert moves(places, hints) == min(moves(places, each) for each in safe)
        else:
            with pytest.raises(NoHints):
                allocate(capacity, places)


@pytest.mark.parametrize("seed", range(10))
def test_hints_stay_safe_and_settled_through_a_random_history(seed):
    rng = random.Random(seed)
    capacity = {zone: rng.randint(1, 9) for zone in "abc"}
    places = fresh(rng.choices("abc", k=150))
    for _ in range(100):
        if rng.random() < 0.1:
            capacity[rng.choice("abcd")] = rng.randint(1, 9)
        elif rng.random() < 0.5:
            places.pop(rng.randrange(len(places)))
        else:
            places += fresh(rng.choice("abc"))
        hints = allocate(capacity, places)
        assert is_safe(capacity, hints)
        before = Counter(place.hint for place in places)
        lacking = sum((Counter(minimums(capacity, len(places))) - before).values())
        assert moves(places, hints) == max(0, lacking - before[None])
        places = [place._replace(hint=hint) for place, hint in zip(places, hints, strict=True)]
        assert allocate(capacity, places) == hints


def test_capacity_is_the_cpu_of_ready_workers():
    nodes = [
        node("cores", zone="a", cpu="2"),
        node("millis", zone="a", cpu="3920m"),
        node("thousands", zone="b", cpu="1k"),
        node("exponent", zone="b", cpu="1e3"),
        node("unready", ready=False),
        node("control", labels={"node-role.kubernetes.io/control-plane": ""}),
        node("master", labels={"node-role.kubernetes.io/master": ""}),
        {"metadata": {"name": "just registered"}},
    ]
    assert zone_capacity(nodes) == {"a": 5920, "b": 2_000_000}


@pytest.mark.parametrize(
    ("lacking", "words"), [({}, "label topology"), ({"zone": "a", "cpu": "0"}, "allocatable CPU")]
)
def test_a_worker_that_cannot_be_counted_is_named(lacking, words):
    with pytest.raises(NoHints, match=f"Node odd has no {words}"):
        zone_capacity([node("fine", zone="a"), node("odd", **lacking)])
