"""Which changes wait, for how long, and where a rollout's new endpoints go."""

from itertools import pairwise

import pytest
from simulation.library import members, put_book, remove_book
from simulation.world import MOMENT, World

from slicekit.controller import ConfigMaps, EndpointSlices, Item, Kind, Shape, Template, endpoint

SPACING = 0.42


def as_endpoint(shelf, book):
    spec = book["spec"]
    if spec.get("shelf", "shelf") == shelf.name:
        options = {
            name: spec[name]
            for name in ("ready", "serving", "terminating", "cohort")
            if name in spec
        }
        yield endpoint(f"10.0.0.{book['metadata']['name']}", **options)


class Service:
    """A shelf with one slice of endpoints, beside another whose churn keeps the process busy."""

    def __init__(self, template=None, **settings):
        self.world = World(members(as_endpoint, EndpointSlices(), template=template), **settings)
        self.flips = 0
        for name in ("shelf", "noisy"):
            self.world.add_shelf(name)
        put_book(self.world, "1", ready=True)
        put_book(self.world, "2", ready=False, serving=True)
        self.world.run()

    def churn(self, seconds):
        """Returns when the quiet shelf was written meanwhile, in seconds from now."""
        world = self.world
        start, sent = world.now, len(world.requests)
        while world.now < start + seconds:
            self.flips += 1
            put_book(world, "99", shelf="noisy", ready=self.flips % 2 == 0)
            world.run(0.3)
        return [round(r.time - start, 1) for r in world.requests[sent:] if "/shelf-" in r.key]


def test_a_lone_quiet_change_in_a_calm_process_waits_for_nothing():
    service = Service()
    put_book(service.world, "3", ready=False)
    assert service.world.run(MOMENT) == ["update"]


@pytest.mark.parametrize(
    ("name", "conditions", "is_urgent"),
    [
        ("3", {"ready": False}, False),
        ("3", {"ready": True}, True),
        ("1", {"ready": False}, True),
        ("2", {"ready": False, "serving": False}, True),
    ],
)
def test_under_churn_only_a_change_that_moves_no_traffic_waits(name, conditions, is_urgent):
    service = Service()
    service.churn(2)
    put_book(service.world, name, **conditions)
    (delay,) = service.churn(4)
    assert delay == 0 if is_urgent else 1 < delay < 2


@pytest.mark.parametrize(
    ("is_serving", "template", "is_urgent"),
    [(True, None, True), (False, None, False), (False, lambda _: Template(urgent=True), True)],
)
def test_a_terminating_endpoint_goes_late_only_if_it_has_stopped_serving(
    is_serving, template, is_urgent
):
    service = Service(template)
    put_book(service.world, "2", ready=False, serving=is_serving, terminating=True)
    service.churn(3)
    remove_book(service.world, "2")
    (delay,) = service.churn(4)
    assert delay == 0 if is_urgent else 1 < delay < 2


def test_a_quiet_change_goes_with_the_next_urgent_one():
    service = Service()
    service.churn(2)
    put_book(service.world, "3", ready=False)
    assert service.churn(0.5) == []
    put_book(service.world, "1", ready=False)
    assert service.churn(4) == [0]


def test_further_quiet_changes_do_not_prolong_the_wait():
    service = Service()
    service.churn(2)
    writes = []
    for name in range(3, 10):
        put_book(service.world, str(name), ready=False)
        writes += service.churn(0.25)
    assert len(writes) == 1


def test_without_batching_nothing_waits():
    service = Service(is_batching=False)
    service.churn(2)
    put_book(service.world, "3", ready=False)
    assert service.churn(1) == [0]


def test_the_writes_of_a_busy_slice_are_spaced_and_the_last_change_is_not_lost():
    world = Service().world
    sent = len(world.requests)
    for number in range(101):
        put_book(world, "1", ready=number % 2 == 1)
        put_book(world, str(10 + number), ready=True) if number < 90 else None
        world.run(0.02)
    world.run(SPACING + 0.01)
    times = [each.time for each in world.requests[sent:]]
    assert len(times) < 16
    assert all(b - a >= SPACING - 0.01 for a, b in pairwise(times[6:]))
    (child,) = world.children("endpointslices").values()
    assert [each["conditions"]["ready"] for each in child["endpoints"]].count(True) == 90


def test_an_overdue_quiet_write_is_queued_behind_urgent_ones():
    world = World(members(as_endpoint, EndpointSlices()), qps=1, burst=1, is_batching=False)
    names = ["shelf", "second", "third", "fourth"]
    for number, name in enumerate(names):
        world.add_shelf(name)
        put_book(world, str(number + 1), shelf=name, ready=True)
    world.run(20)
    sent = len(world.requests)
    for number, name in [
        *((n, "fourth") for n in (8, 9, 10)),
        (11, "shelf"),
        (12, "second"),
        (13, "third"),
    ]:
        put_book(world, str(number), shelf=name, ready=name != "shelf")
        world.run(MOMENT)
    world.run(20)
    order = [each.key.partition("/")[2].partition("-")[0] for each in world.requests[sent:]]
    assert order.index("shelf") > order.index("second")


@pytest.mark.parametrize(
    ("shape", "waits"),
    [
        (ConfigMaps(), False),
        (
            Shape(Kind("v1", "ConfigMap"), "data", layout="map", urgent=lambda _, new: new != "z"),
            True,
        ),
        (Shape(Kind("v1", "ConfigMap"), "data", layout="map", urgent=lambda *_: 1 / 0), False),
    ],
)
def test_a_shape_says_what_is_urgent(shape, waits):
    world = World(members(lambda _, book: [Item(book["spec"]["text"], key="a")], shape))
    world.add_shelf()
    for text in "123":
        put_book(world, "a", text=text)
        world.run(0.1)
    put_book(world, "a", text="z")
    assert world.run(1) == ([] if waits else ["update"])


def cohorts(world):
    """For each slice, the cohorts in it. Names from 100 on are the new one's."""
    return [
        {int(each["addresses"][0].rpartition(".")[2]) // 100 for each in child["endpoints"]}
        for child in world.children("endpointslices").values()
    ]


@pytest.mark.parametrize(("size", "is_separate", "most_slices"), [(40, True, 9), (6, False, 1)])
def test_a_rollout_keeps_its_cohorts_apart_unless_one_slice_holds_all(
    size, is_separate, most_slices
):
    world = World(members(as_endpoint, EndpointSlices(max_items=10)), is_batching=False, qps=0)
    world.add_shelf()
    for number in range(1, size + 1):
        put_book(world, str(number), cohort="old")
    world.run()
    for step in range(size):
        if step == size // 2:
            world.restart()
            assert world.run() == []
        put_book(world, str(100 + step), cohort="new")
        assert len(world.run(0.1)) == 1
        assert all(len(each) == 1 for each in cohorts(world)) == is_separate
        assert len(cohorts(world)) <= most_slices
        remove_book(world, str(step * 7 % size + 1))
        assert len(world.run(0.1)) == 1
    assert len(cohorts(world)) == (size + 9) // 10


def test_any_number_of_cohorts_stays_within_the_bound_and_moves_no_item():
    world = World(members(as_endpoint, EndpointSlices(max_items=10)), is_batching=False, qps=0)
    world.add_shelf()
    world.run()
    for number in range(1, 101):
        put_book(world, str(number), cohort=str(number))
        assert len(world.run(0.1)) == 1
        assert len(cohorts(world)) <= 2 * (number // 10 + 1) + 1


def test_an_owners_urgent_changes_do_not_starve_its_quiet_one():
    world = World(members(as_endpoint, EndpointSlices(max_items=1)), qps=10)
    world.add_shelf()
    for number in range(1, 21):
        put_book(world, str(number), ready=True)
    world.run()
    put_book(world, "99", ready=False)
    for turn in range(100):  # Ten writes a second are granted, and each finds an urgent change.
        for number in range(1, 21):
            put_book(world, str(number), ready=turn // 20 % 2 == 1, serving=turn % 3 > 0)
        world.run(0.1)
        if "10.0.0.99" in str(world.children("endpointslices")):
            break
    assert turn < 30


def test_writes_to_the_old_cohort_do_not_prolong_the_wait_of_a_new_item():
    world = World(members(as_endpoint, EndpointSlices(max_items=10)))
    world.add_shelf()
    for number in range(1, 16):
        put_book(world, str(number), ready=True, cohort="old")
    world.run()
    for turn in range(24):
        if turn == 5:
            put_book(world, "99", ready=False, cohort="new")
        put_book(world, "9", ready=turn % 2 == 1, cohort="old")
        world.run(0.1)
    assert "10.0.0.99" in str(world.children("endpointslices"))
