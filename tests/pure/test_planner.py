"""The planner's choices, by example. Keys are single letters, and a slice holds three."""

import string

import pytest
from planning import DNS, HTTP, HTTP6, HTTPS, World


def converged(*layout, **options):
    world = World(**options)
    for number, keys in enumerate(layout):
        world.found(f"old{number}", keys)
        world.want(keys)
    assert world.converge() == []
    return world


def test_new_items_fill_as_few_slices_as_can_hold_them():
    world = World()
    world.want("abcdefg")
    assert [verb for verb, _ in world.converge()] == ["create"] * 3
    assert world.layout() == {"s0": "abc", "s1": "def", "s2": "g"}


def test_slices_are_limited_by_bytes_too():
    world = World(items=100, size=25)
    world.want("abcde", b"x" * 9)
    world.converge()
    assert world.layout() == {"s0": "ab", "s1": "cd", "s2": "e"}


def test_changes_to_one_slice_go_out_together():
    world = converged("abc", "def")
    world.want("ab", b"2")
    world.unwant("c")
    assert world.converge() == [("update", "old0")]


def test_a_change_that_is_undone_in_time_costs_nothing():
    world = converged("abc")
    world.want("a", b"2")
    world.unwant("b")
    world.want("ab")
    assert world.converge() == []


def test_a_slice_that_is_written_anyway_is_filled_first():
    world = converged("ab", "c")
    world.want("x")
    world.want("c", b"2")
    assert world.converge() == [("update", "old1")]
    assert world.layout() == {"old0": "ab", "old1": "cx"}


def test_otherwise_new_items_go_to_the_fullest_slice_that_takes_them_all():
    world = converged("a", "bc", "def")
    world.want("x")
    assert world.converge() == [("update", "old1")]


def test_one_create_is_preferred_to_several_updates():
    world = converged("ab", "cd")
    world.want("xy")
    assert world.converge() == [("create", "s0")]


def test_an_emptied_slice_is_reused_rather_than_replaced():
    world = converged("abc", "d")
    world.unwant("abc")
    world.want("xyz")
    assert world.converge() == [("update", "old0")]


def test_items_that_all_change_group_stay_in_their_slices():
    world = converged("abc", "de")
    world.move("abcde", HTTP, HTTPS)
    assert sorted(world.converge()) == [("update", "old0"), ("update", "old1")]
    assert world.layout() == {"old0": "abc", "old1": "de"}


def test_an_item_that_changes_group_alone_is_added_before_it_is_removed():
    world = converged("abc")
    world.move("a", HTTP, HTTPS)
    assert world.converge() == [("create", "s0"), ("update", "old0")]


def test_two_items_can_swap_groups_between_full_slices():
    world = converged("abc")
    world.want("xyz", group=DNS)
    world.converge()
    world.move("a", HTTP, DNS)
    world.move("x", DNS, HTTP)
    world.converge()
    assert world.stored() == sorted(world.wanted.items())


def test_a_slice_never_changes_family():
    world = converged("a")
    world.unwant("a")
    world.want("b", group=HTTP6)
    assert world.converge() == [("create", "s0"), ("delete", "old0")]


def test_an_item_that_outgrows_its_slice_moves_out():
    world = converged("abc", size=12)
    world.want("b", b"x" * 10)
    assert world.converge() == [("create", "s0"), ("update", "old0")]
    assert world.layout() == {"old0": "ac", "s0": "b"}


def test_a_lower_limit_splits_slices():
    world = World(items=2)
    world.found("big", "abcde")
    world.want("abcde")
    world.converge()
    assert sorted(map(len, world.layout().values())) == [1, 2, 2]


def test_a_large_scale_down_merges_slices():
    keys = [a + b for a in string.ascii_lowercase[:20] for b in string.digits]
    world = World(items=10)
    world.want(keys)
    world.converge()
    world.unwant([key for key in keys if not key.endswith("0")])
    writes = world.converge()
    assert len(world.slices) <= world.limits.most_slices(20, 40) == 7
    assert len(writes) <= 20 + 2


def test_an_item_in_two_slices_ends_in_one():
    world = World()
    world.found("one", "ab")
    world.found("other", "bc")
    world.want("abc")
    assert len(world.converge()) == 1
    assert "".join(sorted("".join(world.layout().values()))) == "abc"


def test_outdated_metadata_is_one_write():
    world = converged("ab", "c")
    world.found("old0", "ab", is_outdated=True)
    assert world.converge() == [("update", "old0")]


def test_a_retired_slice_goes_after_its_replacement_has_come():
    world = World()
    world.found("earlier", "ab", retired=True)
    world.want("ab")
    assert world.converge() == [("create", "s0"), ("delete", "earlier")]


def test_each_family_without_items_keeps_one_placeholder():
    world = World(placeholders=[HTTP, HTTP6])
    assert world.converge() == [("create", "s0"), ("create", "s1")]
    world.want("abcd", group=HTTPS)
    assert world.converge() == [("update", "s0"), ("create", "s2")]
    world.unwant("abcd", HTTPS)
    world.converge()
    assert sorted(world.slices.values()) == [(HTTP, {}), (HTTP6, {})]


def test_the_anchor_stays_beside_other_slices():
    world = converged("abc", "d", placeholders=[HTTP])
    world.set_policy(anchor="old0")
    world.unwant("abc")
    assert world.converge() == [("update", "old0")]
    assert world.layout() == {"old0": "", "old1": "d"}


@pytest.mark.parametrize("placeholders", [[], [HTTP6]])
def test_without_the_right_to_create_it_still_updates(placeholders):
    world = converged("abc")
    world.set_policy(placeholders=tuple(placeholders), may_create=False)
    world.want("x")
    world.want("a", b"2")
    assert world.converge() == [("update", "old0")]


def test_a_slice_whose_writes_fail_starves_no_other():
    world = converged("abc", "def")
    world.want("ad", b"2")
    failing = world.planner.next_write()
    world.planner.index.jobs.rotate()
    assert {failing.name, world.planner.next_write().name} == {"old0", "old1"}
