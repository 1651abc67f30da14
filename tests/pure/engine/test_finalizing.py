"""`finalize`: nothing outside is made without a finalizer, and none goes before its clean-up."""

import asyncio
import random

import pytest
from simulation.library import BOOK, edit, published, put_book
from simulation.loop import forever
from simulation.network import HANG
from simulation.world import IDENTITY, NAMESPACE, SHELF, Shelf, World

from slicekit.controller import ConfigMaps, Controller, Item, NotReady, Polled, Selector
from slicekit.controller.errors import SlicekitError
from slicekit.controller.testing.store import failure

FINALIZER = f"slicekit.dev/{IDENTITY}"
KEY = f"{NAMESPACE}/shelf"


class Outside:
    """The source makes a record for each shelf, and `finalize` deletes it."""

    def __init__(self):
        self.records = set()
        self.calls = 0
        self.trouble = None
        self.seconds = 0

    async def fetch(self, shelf):
        self.records.add(shelf.uid)
        return [Item("text", key="book")]

    async def finalize(self, shelf):
        self.calls += 1
        await asyncio.sleep(self.seconds)
        if self.trouble:
            raise self.trouble.with_traceback(None)
        self.records.discard(shelf.uid)

    def controller(self, **options):
        options = {"owner": Shelf, "finalize": self.finalize, **options}
        source = Polled(self.fetch, interval=1)
        return Controller(IDENTITY, children=ConfigMaps(), source=source, **options)


def shelf(world):
    return world.store.objects["shelves"].get(KEY)


def finalizers(world):
    return shelf(world)["metadata"].get("finalizers")


def delete(world):
    world.store.request_deletion("shelves", KEY)


def for_owners(outcome):
    return lambda request: (
        outcome if request.plural == "shelves" and not request.is_status else None
    )


@pytest.fixture
def outside():
    return Outside()


def test_a_deletion_waits_for_a_controller_that_is_down(outside):
    world = published(outside.controller())
    edit(world, "shelves", shelf(world), finalizers=["a.example.com/x", *finalizers(world)])
    world.leader.kill()
    delete(world)
    world.run(600)
    assert outside.records
    world.restart()
    assert world.run(60) == []
    assert (outside.records, outside.calls) == (set(), 1)
    assert finalizers(world) == ["a.example.com/x"]
    assert not world.ready()
    world.restart()
    world.run(60)
    assert (outside.records, outside.calls) == (set(), 1)


def test_only_served_owners_of_a_controller_with_the_hook_get_a_finalizer(outside):
    assert not finalizers(published(outside.controller(finalize=None)))
    world = World(outside.controller(when=lambda _: False))
    world.add_shelf()
    world.run()
    assert not finalizers(world)


@pytest.mark.parametrize(
    ("outcome", "reason"),
    [
        (failure(403, "no"), "FinalizerNotWritten"),
        (failure(409), "FinalizerNotWritten"),
        (HANG, "Behind"),
    ],
)
def test_the_source_waits_for_the_finalizer_and_the_owner_says_so(outside, outcome, reason):
    world = published(outside.controller(finalize=None))
    world.controllers, world.intercept = [outside.controller()], for_owners(outcome)
    world.restart()
    outside.records.clear()
    world.run(30)
    assert (outside.records, world.reason()) == (set(), reason)
    world.intercept = lambda _: None
    world.run(70)
    assert (len(outside.records), world.reason(), finalizers(world)) == (
        1,
        "Published",
        [FINALIZER],
    )


def test_a_finalizer_that_someone_removes_is_put_back_and_one_that_admission_drops_is_reported(
    outside,
):
    world = published(outside.controller())
    edit(world, "shelves", shelf(world), finalizers=[])
    assert world.run() == []
    assert finalizers(world) == [FINALIZER]
    world.store.admit = lambda _, obj: obj | {"metadata": obj["metadata"] | {"finalizers": []}}
    edit(world, "shelves", shelf(world), finalizers=[])
    outside.records.clear()
    world.run(10)
    assert (outside.records, world.reason()) == (set(), "FinalizerNotWritten")


@pytest.mark.parametrize(
    ("trouble", "reason"), [(OSError("down"), "FinalizeFailed"), (NotReady("Busy", "down"), "Busy")]
)
def test_a_failure_shows_with_the_way_out_and_is_tried_again(outside, trouble, reason):
    world = published(outside.controller())
    outside.trouble = trouble
    delete(world)
    world.run(300)
    assert (world.reason(), world.events()) == (reason, [reason])
    assert ("down" if reason == "Busy" else "OSError (at") in world.ready()["message"]
    assert f"kubectl patch shelves.sim.test shelf -n {NAMESPACE}" in world.ready()["message"]
    assert 8 <= outside.calls <= 13
    assert world.files()
    outside.trouble = None
    world.run(61)
    assert (shelf(world), outside.records) == (None, set())
    assert not world.leader.manager.engines[0].owners[KEY].finalizer


def test_a_slow_call_times_out_and_gets_longer(outside):
    world = published(outside.controller())
    outside.seconds = 100
    delete(world)
    world.run(30)
    assert world.reason() == "Finalizing"
    world.run(35)
    assert "no answer in 60 s" in world.ready()["message"]
    world.run(100)
    assert (shelf(world), outside.calls) == (None, 2)


def test_the_source_has_ended_before_the_clean_up(outside):
    async def slow_to_stop(shelf):
        try:
            await forever()
        finally:
            await asyncio.sleep(5)
            outside.records.add(shelf.uid)

    outside.fetch = slow_to_stop
    world = World(outside.controller())
    world.add_shelf()
    world.run()
    delete(world)
    world.run(10)
    assert (shelf(world), outside.records) == (None, set())


def test_the_clean_up_looks_objects_up_and_needs_neither_a_template_nor_an_unpaused_owner(outside):
    seen = []

    async def finalize(shelf):
        seen.append(shelf.get(BOOK, "key")["spec"])

    world = published(outside.controller(finalize=finalize, reads=[BOOK.by_name()]))
    put_book(world, "key", text="secret")
    edit(world, "shelves", shelf(world), annotations={"slicekit.dev/paused": "true"})
    delete(world)
    world.controllers = [
        outside.controller(finalize=finalize, reads=[BOOK.by_name()], template=lambda _: 1 / 0)
    ]
    world.restart()
    world.run()
    assert (shelf(world), seen) == (None, [{"text": "secret"}])


def test_a_spec_that_does_not_fit_shows_the_way_out(outside):
    world = published(outside.controller())
    world.store.put("shelves", shelf(world) | {"spec": {"colour": 5}})
    delete(world)
    world.run()
    assert "kubectl patch" in world.ready()["message"]


def test_an_owner_that_is_no_longer_served_is_cleaned_up_at_its_deletion(outside):
    world = published(outside.controller(when=lambda shelf: shelf.spec.colour == "red"))
    world.store.put("shelves", shelf(world) | {"spec": {"colour": "blue"}})
    assert world.run() == ["delete"]
    assert outside.records
    delete(world)
    world.run()
    assert (shelf(world), outside.records) == (None, set())


@pytest.mark.parametrize("is_served", [True, False])
def test_without_the_hook_the_finalizer_goes_or_the_owner_says_how(outside, is_served):
    world = published(outside.controller())
    world.controllers = [outside.controller(finalize=None, when=lambda _: is_served)]
    denied = for_owners(failure(403, "no"))
    world.intercept = lambda request: denied(request) if request.method == "PATCH" else None
    world.restart()
    world.run(10)
    (event,) = world.store.objects["events"].values()
    assert event["reason"] == "FinalizerNotWritten"
    assert "kubectl patch" in event["message"]
    assert bool(world.files()) == is_served
    world.intercept = lambda _: None
    world.run(61)
    assert (finalizers(world), outside.calls) == (None, 0)


def test_a_new_leader_does_not_clean_up_for_an_owner_that_has_a_successor(outside):
    world = published(outside.controller())
    standby = world.start()
    outside.seconds = 2
    delete(world)
    world.run(1)
    standby.link(SHELF).silence()
    world.run(2)
    world.add_shelf()
    world.run()
    world.change_leader()
    world.run(60)
    assert outside.calls == 1


def test_a_leader_that_is_cut_off_makes_nothing_after_its_successor_has_cleaned_up(outside):
    world = published(outside.controller())
    old, new = world.leader, world.start()
    old.lead(1)
    old.link(SHELF).silence()
    world.run()
    new.take_over()
    delete(world)
    world.run()
    assert (shelf(world), outside.records) == (None, set())


def test_a_source_goes_on_once_the_lease_is_confirmed_again(outside):
    world = published(outside.controller())
    world.leader.lead(0)
    world.run()
    outside.records.clear()
    world.leader.lead()
    world.run(0.1)
    assert outside.records


def test_under_plan_nothing_is_set_or_cleaned_up(outside):
    world = World(outside.controller(), is_planning=True)
    world.add_shelf("new")
    world.add_shelf(metadata={"finalizers": [FINALIZER]})
    delete(world)
    version = world.store.version
    world.run(10)
    assert (world.store.version, len(outside.records), outside.calls) == (version, 1, 0)


@pytest.mark.parametrize("seed", range(12))
def test_no_history_leaves_a_record_without_an_owner_or_an_owner_that_cannot_go(outside, seed):
    chance = random.Random(seed)
    owner = chance.choice([Shelf, SHELF.only("spec")])
    world = World(outside.controller(owner=owner))
    world.start()
    world.latency = chance.choice([0.001, 0.2])
    shelves, outside.seconds = world.store.objects["shelves"], 0.3

    def check(*_):
        held = [
            each for each in shelves.values() if FINALIZER in each["metadata"].get("finalizers", ())
        ]
        assert outside.records <= {each["metadata"]["uid"] for each in held}

    world.store.listeners["shelves"].append(check)
    for _ in range(80):
        name = chance.choice("abc")
        found = shelves.get(f"{NAMESPACE}/{name}")
        step = chance.choice(
            ["add", "add", "delete", "touch", "restart", "lead", "fault", "outage"]
        )
        if step == "add" and not found:
            world.add_shelf(name)
        elif step == "delete" and found:
            world.store.request_deletion("shelves", f"{NAMESPACE}/{name}")
        elif step == "touch" and found:
            edit(world, "shelves", found, generateName=str(chance.random()))
        elif step == "restart":
            world.restart()
        elif step == "lead":
            world.change_leader()
        elif step == "fault":
            world.intercept = for_owners(
                chance.choice([None, None, failure(500), failure(0), HANG])
            )
        elif step == "outage":
            outside.trouble = chance.choice([None, None, OSError("down")])
        world.run(chance.choice([0.01, 0.3, 2]))
        check()
    world.intercept, outside.trouble = lambda _: None, None
    for key in list(shelves):
        world.store.request_deletion("shelves", key)
    world.run(130)
    assert (shelves, outside.records) == ({}, set())
    assert outside.calls


def test_declarations_that_could_never_finalize_are_refused(outside):
    async def yields(shelf):
        yield

    with pytest.raises(ValueError, match="does not yield"):
        outside.controller(finalize=yields)
    with pytest.raises(ValueError, match="choose the owners with `when`"):
        outside.controller(owner=SHELF.matching(Selector.from_labels({"a": "b"})))
    source = Polled(outside.fetch)
    other = Controller(
        IDENTITY, owner=Shelf, children=ConfigMaps(name="b"), source=source, name="b"
    )
    with pytest.raises(SlicekitError, match="same finalizer"):
        World(outside.controller(), other)
