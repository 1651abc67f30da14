"""What a change feed may remove, and when."""

import sys
from collections import deque

import pytest
from simulation.loop import forever, until_resumed
from simulation.network import HANG
from simulation.world import IDENTITY, MOMENT, NAMESPACE, Shelf, World

from slicekit.controller import (
    SECRET,
    ConfigMaps,
    Controller,
    DropLimit,
    EndpointSlices,
    Item,
    NotReady,
    Put,
    Remove,
    Snapshot,
    Streamed,
    endpoint,
)
from slicekit.controller.kinds import CONFIG_MAP

END = object()
ALLOW_DROP = {"annotations": {"slicekit.dev/allow-drop": "true"}}


class Catalog:
    """A world whose feed yields or raises what `give` is given."""

    def __init__(self, max_drop=None, children=None):
        self.starts = []
        self.running = 0
        self._changes = deque()
        source = Streamed(self._feed, max_drop=max_drop, max_silence=None)
        options = {"children": children or ConfigMaps(), "source": source, "reads": [SECRET]}
        self.world = World(Controller(IDENTITY, owner=Shelf, **options))
        self.world.add_shelf()

    def give(self, *changes, seconds=3):
        """Returns the verbs of the writes that follow."""
        self._changes.extend(changes)
        return self.world.run(seconds)

    @property
    def names(self):
        return sorted(self.world.files())

    async def _feed(self, shelf):
        shelf.get(SECRET, "login")
        self.starts.append(self.world.now)
        self.running += 1
        try:
            while True:
                while not self._changes:
                    await until_resumed()
                change = self._changes.popleft()
                if change is END:
                    return
                if isinstance(change, Exception):
                    raise change
                yield change
        finally:
            self.running -= 1


def files(*names, text="text"):
    return [Item(text, key=str(name)) for name in names]


def snapshot(names, **others):
    return Snapshot({name: files(name) for name in names} | others)


def unreadable():
    yield from files("half")
    raise ValueError("not JSON")


def restart(world):
    world.restart()
    world.run(MOMENT)


def change_leader(world):
    world.start()
    world.run()
    world.change_leader()
    world.run(MOMENT)


each_new_process = pytest.mark.parametrize("replace_process", [restart, change_leader])


@pytest.fixture
def catalog():
    catalog = Catalog()
    assert catalog.give(snapshot("abc")) == ["create"]
    return catalog


def test_each_change_is_one_write_and_a_repeat_is_none(catalog):
    assert catalog.give(Put("d", files("d"))) == ["update"]
    assert catalog.give(Remove("a")) == ["update"]
    assert catalog.give(Put("d", files("d")), Remove("a"), snapshot("bcd")) == []
    assert catalog.give(snapshot("c")) == ["update"]
    assert (catalog.names, catalog.world.reason()) == (["c"], "Published")


def test_an_item_lasts_while_any_record_gives_it(catalog):
    catalog.give(Put("y", files("both", text="y")), Put("x", files("both", text="x")))
    assert catalog.world.files()["both"] == "x"
    catalog.give(Remove("x"))
    assert catalog.world.files()["both"] == "y"
    catalog.give(Put("y", []))
    assert catalog.names == list("abc")


@each_new_process
def test_nothing_is_removed_before_the_first_snapshot(catalog, replace_process):
    replace_process(catalog.world)
    assert catalog.give(seconds=100) == []
    assert catalog.world.reason() == "WaitingForSnapshot"
    catalog.give(Remove("a"), Put("b", []), Put("d", files("d")), seconds=100)
    assert (catalog.names, catalog.world.reason()) == (list("abcd"), "WaitingForSnapshot")
    catalog.give(snapshot("d"))
    assert (catalog.names, catalog.world.reason()) == (["d"], "Published")


@each_new_process
@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        (OSError("down"), "SourceFailed"),
        (END, "SourceFailed"),
        ("no change", "SourceFailed"),
        (NotReady("Sealed", "unseal it"), "Sealed"),
    ],
)
def test_a_feed_that_fails_or_ends_removes_nothing(catalog, ending, reason, replace_process):
    assert (catalog.give(ending, seconds=100), catalog.world.reason()) == ([], reason)
    replace_process(catalog.world)
    assert (catalog.give(ending, seconds=100), catalog.world.reason()) == ([], reason)
    assert (catalog.give(snapshot("abc")), catalog.world.reason()) == ([], "Published")


def test_a_feed_may_withdraw_its_items(catalog):
    assert catalog.give(NotReady("Revoked", "by its owner", withdraw=True)) == ["delete"]
    assert catalog.give(snapshot("a")) == ["create"]


def test_a_feed_that_fails_after_each_snapshot_backs_off(catalog):
    catalog.give(*[snapshot("abc"), OSError("down")] * 100, seconds=300)
    assert 5 < len(catalog.starts) < 20


def test_a_new_spec_or_secret_starts_the_feed_again_at_once(catalog):
    world = catalog.world
    world.add_shelf(metadata={"labels": {"unread": "yes"}})
    world.run(MOMENT)
    assert len(catalog.starts) == 1
    world.add_shelf(colour="blue")
    assert (world.run(MOMENT), len(catalog.starts)) == ([], 2)
    catalog.give(OSError("wrong password"), seconds=MOMENT)
    world.store.put("secrets", {"metadata": {"name": "login", "namespace": NAMESPACE}})
    assert (world.run(MOMENT), len(catalog.starts)) == ([], 3)


def test_a_feed_that_hangs_after_a_new_secret_is_not_ready(catalog):
    catalog.world.store.put("secrets", {"metadata": {"name": "login", "namespace": NAMESPACE}})
    assert (catalog.give(seconds=60), catalog.world.reason()) == ([], "WaitingForSnapshot")
    assert (catalog.give(snapshot("abc")), catalog.world.reason()) == ([], "Published")


def test_only_the_leader_runs_the_feed(catalog):
    change_leader(catalog.world)
    assert len(catalog.starts) == 2
    assert catalog.running == 1


def test_an_unreadable_record_keeps_its_last_items_and_stops_no_other(catalog):
    catalog.give(Put("a", unreadable()), Remove("b"))
    assert catalog.names == list("ac")
    assert "record a: ValueError (at" in catalog.world.ready()["message"]
    catalog.give(snapshot("d", a=unreadable()))
    assert (catalog.names, catalog.world.reason()) == (list("ad"), "SourceFailed")
    catalog.give(Remove("a"))
    assert (catalog.names, catalog.world.reason(), len(catalog.starts)) == (["d"], "Published", 1)


@each_new_process
def test_a_record_that_was_never_read_keeps_what_may_be_its_own(catalog, replace_process):
    replace_process(catalog.world)
    catalog.give(snapshot("cd", a=unreadable()), Remove("c"), seconds=200)
    assert (catalog.names, catalog.world.reason()) == (list("abd"), "SourceFailed")
    catalog.give(snapshot("d", a=unreadable()))
    assert catalog.names == list("abd")
    catalog.give(Put("a", files("a")))
    assert (catalog.names, catalog.world.reason()) == (list("ad"), "Published")


@pytest.fixture
def guarded():
    catalog = Catalog(DropLimit(0.25, seconds=300))
    catalog.give(snapshot(range(40)))
    return catalog


def test_thirty_of_forty_cannot_go_one_by_one(guarded):
    for number in range(30):
        guarded.give(Remove(number), seconds=5)
    guarded.give(seconds=400)
    assert (len(guarded.names), guarded.world.reason()) == (30, "TooManyDropped")
    guarded.give(Put(39, files(39, text="new")))
    assert guarded.world.files()["39"] == "new"
    guarded.world.add_shelf(metadata=ALLOW_DROP)
    guarded.give()
    assert (len(guarded.names), guarded.world.reason()) == (10, "Published")


@pytest.mark.long
def test_a_slow_loss_and_replacements_pass(guarded):
    for number in range(40):
        guarded.give(Remove(number), Put(100 + number, files(100 + number)), seconds=1)
    for number in range(30):
        guarded.give(Remove(100 + number), seconds=120)
    assert guarded.names == [str(number) for number in range(130, 140)]


def test_a_tripped_guard_keeps_no_endpoint_at_a_port_that_it_has_left():
    def instance(number, port):
        return [endpoint(f"10.0.0.{number}", ports={"http": port})]

    catalog = Catalog(DropLimit(0.25), EndpointSlices())
    catalog.give(Snapshot({number: instance(number, 80) for number in range(1, 41)}))
    catalog.give(Snapshot({number: instance(number, 80) for number in range(1, 6)}))
    catalog.give(Put(1, instance(1, 81)), Put(40, instance(40, 81)))
    slices = catalog.world.children("endpointslices").values()
    counts = {each["ports"][0]["port"]: len(each["endpoints"]) for each in slices}
    assert (counts, catalog.world.reason()) == ({80: 38, 81: 2}, "TooManyDropped")


@each_new_process
def test_a_put_before_the_first_snapshot_does_not_get_past_the_limit(guarded, replace_process):
    replace_process(guarded.world)
    guarded.give(Put(0, files(0)))
    assert (guarded.give(snapshot([0])), guarded.world.reason()) == ([], "TooManyDropped")


def test_the_last_record_goes_at_once_when_it_is_removed_by_name(catalog):
    assert catalog.give(*map(Remove, "abc"), snapshot([])) == ["delete"]


def test_the_only_instance_may_change_its_address():
    catalog = Catalog(DropLimit(0.1, floor=0))
    catalog.give(Snapshot({"only": files("old")}))
    catalog.give(Put("only", files("new")))
    assert (catalog.names, catalog.world.reason()) == (["new"], "Published")


@each_new_process
def test_an_empty_snapshot_is_held_until_the_items_are_back(guarded, replace_process):
    assert guarded.give(snapshot([])) == []
    replace_process(guarded.world)
    assert guarded.give(snapshot([]), seconds=400) == []
    assert guarded.world.reason() == "TooManyDropped"
    guarded.give(snapshot(range(35)))
    assert (len(guarded.names), guarded.world.reason()) == (35, "Published")


@pytest.mark.parametrize("max_drop", [None, 0.5])
@pytest.mark.long
def test_a_flood_that_outruns_the_writes_takes_bounded_memory(max_drop):
    catalog = Catalog(max_drop)
    catalog.give(snapshot(range(10)))
    catalog.world.intercept = lambda request: HANG

    def memory_after_replacing(numbers):
        for start in numbers[::500]:
            batch = range(start, start + 500)
            changes = (each for n in batch for each in (Put(n + 10, files(n + 10)), Remove(n)))
            catalog.give(*changes, seconds=1)
        return sum(map(sys.getsizeof, catalog.world.leader.reachable()))

    # Tables reach their size within two rounds.
    early, late = map(memory_after_replacing, (range(1000), range(1000, 4000)))
    assert late - early < 20_000  # Keeping 8 bytes for each record would take more.
    catalog.world.intercept = lambda request: None
    assert catalog.give() == ["update"] * 2
    assert catalog.names == [str(number) for number in range(4000, 4010)]


def test_a_change_that_waits_for_a_slow_list_of_children_is_not_ready(catalog):
    link = catalog.world.leader.link(CONFIG_MAP)
    link.hold_lists()
    link.expire()
    catalog.world.run(1)
    assert catalog.give(Put("d", files("d")), seconds=30) == []
    assert catalog.world.ready()["status"] == "False"


def streaming(feed):
    world = World(Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=Streamed(feed)))
    world.add_shelf()
    return world


def test_until_published_returns_for_a_put_before_the_first_snapshot():
    async def feed(shelf):
        yield Put("a", files("a"))
        await shelf.until_published()
        yield snapshot("ab")
        await forever()

    world = streaming(feed)
    world.run()
    assert (sorted(world.files()), world.reason()) == (["a", "b"], "Published")


def test_only_a_feeds_latest_warnings_are_kept():
    async def feed(shelf):
        yield Snapshot({})
        for number in range(1000):
            shelf.warn("BadRecord", f"offset {number}")
        await forever()

    world = streaming(feed)
    world.run()
    assert world.ready()["message"] == "offset 900 (and 99 more)"
