"""Random histories. After each write, World checks the limits and that no wanted item is absent."""

import random

import pytest
from planning import DNS, HTTP, HTTP6, HTTPS, World, size_of

from slicekit.controller.planning.audit import audit
from slicekit.controller.planning.writes import Target

SEEDS = range(150)
KEYS = [f"k{number}" for number in range(40)]


class History:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.world = World(
            items=self.random.choice([1, 2, 3, 5, 10]),
            size=self.random.choice([20, 40, 1000]),
            placeholders=self.random.choice([[], [HTTP], [HTTP, HTTP6]]),
        )

    def group(self):
        return self.random.choice([HTTP, HTTP, HTTP, HTTPS, DNS, HTTP6])

    def value(self):
        return self.random.choice([b"a", b"b"]) * self.random.choice([1, 1, 3, 9, 19])

    def some(self, choices):
        choices = list(choices)
        return self.random.sample(choices, min(len(choices), self.random.choice([1, 1, 3, 30])))

    def change(self):
        world, roll = self.world, self.random.random()
        if roll < 0.45:
            world.want(self.some(KEYS), self.value(), self.group())
        elif roll < 0.7:
            for group, key in self.some(world.wanted):
                world.unwant([key], group)
        elif roll < 0.85:
            new = self.group()
            for group, key in self.some(world.wanted):
                world.move([key], group, new)
        else:
            self.interfere()

    def interfere(self):
        world, roll = self.world, self.random.random()
        name = self.random.choice([*world.slices, "other"])
        if roll < 0.3 and name in world.slices:
            world.lost(name)
        elif roll < 0.8:
            group = world.slices[name][0] if name in world.slices else self.group()
            world.found(name, self.some(KEYS), self.value(), group, retired=roll < 0.4)
        else:
            world.restart()

    def run(self, changes):
        """Changes and writes interleave, so that most plans are overtaken halfway."""
        for _ in range(changes):
            self.change()
            for _ in range(self.random.choice([0, 0, 1, 2, 5])):
                self.world.step()
        self.world.converge()


def check_exact(world):
    assert world.stored() == sorted(world.wanted.items())
    assert not world.retired
    for group in {group for group, _ in world.wanted}:
        entries = {key: data for (each, key), data in world.wanted.items() if each == group}
        slices = [stored for each, stored in world.slices.values() if each == group]
        assert len(slices) <= world.limits.most_slices(len(entries), size_of(entries))
        assert all(world.limits.allow(len(each), size_of(each)) for each in slices)
    families = {group.family for group, _ in world.wanted}
    empty = [group for group, entries in world.slices.values() if not entries]
    assert sorted(empty) == [
        each for each in world.policy.placeholders if each.family not in families
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_incremental_path_ends_where_a_full_comparison_has_nothing_to_add(seed):
    history = History(seed)
    for _ in range(4):
        history.run(12)
        check_exact(history.world)
        assert history.world.converge() == []
        incremental = history.world.planner
        assert history.world.desired() == history.world.wanted
        assert not any(audit(incremental.index))
        history.world.restart()
        assert history.world.converge() == []
        history.world.planner = incremental


@pytest.mark.parametrize("seed", SEEDS[:50])
def test_a_crash_after_any_write_loses_nothing(seed):
    history = History(seed)
    history.run(10)
    for _ in range(6):
        history.change()
    for _ in range(300):
        if not history.world.step():
            break
        history.world.restart()
    check_exact(history.world)


@pytest.mark.parametrize("seed", SEEDS[:50])
def test_one_changed_item_is_one_write_and_no_item_moves(seed):
    history = History(seed)
    world = history.world
    world.want(KEYS[:5])
    history.run(15)
    homes = world.homes()
    for group, key in history.some(world.wanted):
        world.want([key], b"z" * len(world.wanted[group, key]), group)
        assert world.converge() == [("update", homes[group, key])]
    assert world.homes() == homes


@pytest.mark.parametrize("seed", SEEDS[:50])
def test_an_added_item_is_one_write_and_so_is_a_removed_one_within_the_bound(seed):
    history = History(seed)
    world = history.world
    world.set_policy(placeholders=())
    history.run(15)
    homes = world.homes()
    group = history.group()
    world.want(["new"], history.value(), group)
    assert len(world.converge()) == 1
    world.unwant(["new"], group)
    assert len(world.converge()) == 1
    assert world.homes() == homes


@pytest.mark.parametrize("seed", SEEDS)
def test_whatever_is_forbidden_for_a_while_is_made_up_for(seed):
    history = History(seed)
    world, chance = history.world, history.random
    world.set_policy(placeholders=(HTTP,), anchor="first")
    for _ in range(6):
        verbs = ["create", "update", "delete"]
        targets = [
            Target(verb, "" if verb == "create" else name, history.group())
            for name in world.slices
            for verb in verbs
        ]
        blocked = frozenset(history.some(targets))
        world.set_policy(may_create=chance.random() < 0.5, blocked=blocked)
        history.run(6)
        assert not any(audit(world.planner.index))
    world.set_policy(may_create=True, blocked=frozenset())
    world.converge()
    assert world.stored() == sorted(world.wanted.items())
    assert "first" in world.slices
    assert not world.planner.index.jobs
