"""Removal needs evidence: what waits, for how long, and what goes at once."""

import math

import pytest
from simulation.library import (
    BOOK,
    Books,
    as_file,
    catalog,
    only_red,
    published,
    put_book,
    remove_book,
)
from simulation.loop import until_resumed
from simulation.world import IDENTITY, NAMESPACE, Shelf, World

from slicekit.controller import (
    SECRET,
    SERVICE,
    ConfigMaps,
    Controller,
    EndpointSlices,
    Item,
    JsonLists,
    Kind,
    Members,
    Objects,
    Polled,
    Secrets,
    Selection,
    Selector,
    Shape,
    Snapshot,
    Streamed,
    endpoint,
)
from slicekit.controller.testing.store import failure

SERVICES = Objects(SERVICE)
WHOLE_ANSWERS = [
    "streamed",
    pytest.param("polled", marks=pytest.mark.long),
    pytest.param("remote", marks=pytest.mark.long),
]


class Inventory:
    """Records that reach the controller only as whole answers: polls, snapshots or new lists."""

    def __init__(self, how, children, records, **options):
        self.records, self.error, self._how = {}, None, how
        source = {
            "polled": lambda: Polled(self._fetch, interval=10, **options),
            "streamed": lambda: Streamed(self._feed, **options),
            "remote": lambda: Members(
                BOOK,
                select=lambda _: Selection(Selector(), cluster="east"),
                items=lambda _, book: self.records[book["metadata"]["name"]](),
                **options,
            ),
        }[how]()
        controller = Controller(IDENTITY, owner=Shelf, children=children, source=source)
        self.world = World(controller, remotes={"east": frozenset()})
        self.world.add_shelf()
        self.answer(records)

    def answer(self, records, seconds=15):
        """`records` are functions that give items, by name."""
        self.records, east = records, self.world.remotes["east"]
        if self._how == "remote":
            for key in list(east.objects["books"]):
                east.delete("books", key)
            for name in records:
                east.put("books", {"metadata": {"name": name, "namespace": NAMESPACE}})
            self.world.leader.link(BOOK, "east").expire()
        return self.world.run(seconds)

    def fail(self, is_failing=True):
        self.error = OSError("down") if is_failing else None
        link = self.world.leader.link(BOOK, "east")
        link.fail() if is_failing else link.restore()

    def allow_drop(self, value="true"):
        self.world.add_shelf(metadata={"annotations": {"slicekit.dev/allow-drop": value}})
        return self.world.run()

    @property
    def addresses(self):
        slices = self.world.children("endpointslices").values()
        return sorted(int(e["addresses"][0][7:]) for s in slices for e in s["endpoints"])

    async def _fetch(self, _):
        if self.error:
            raise self.error
        return [item for items in self.records.values() for item in items()]

    async def _feed(self, _):
        seen = None
        while not self.error:
            if seen is not self.records:
                seen = self.records
                yield Snapshot({name: items() for name, items in seen.items()})
            await until_resumed()
        raise self.error


def hosts(numbers, port=80, address="10.0.0.{}", service=None, **fields):
    def items(number):
        yield endpoint(address.format(number), ports={"http": port}, service=service, **fields)
        if service:
            yield SERVICES.item(service, {"spec": {}})

    return {f"host-{number}": lambda number=number: items(number) for number in numbers}


def one(*items):
    return {"one": lambda: items}


def unreadable():
    raise ValueError("junk")
    yield


def endpoints(how, numbers=range(1, 21), **options):
    return Inventory(how, [EndpointSlices(), SERVICES], hosts(numbers), **options)


@pytest.mark.parametrize("how", WHOLE_ANSWERS)
def test_an_empty_answer_waits_five_minutes_and_says_so(how):
    inventory = endpoints(how)
    world = inventory.world
    assert (inventory.answer({}, 290), world.reason()) == ([], "WaitingToRemove")
    assert "gives nothing, so 20 items are kept for 300 s" in world.ready()["message"]
    assert (world.metric("removals_waiting"), world.events()) == (20, ["WaitingToRemove"])
    assert (world.run(30), world.reason()) == (["delete"], "Published")
    assert world.metric("removals_waiting") == 0


@pytest.mark.parametrize("how", WHOLE_ANSWERS)
def test_items_that_come_back_cost_no_write_and_a_smaller_answer_is_followed(how):
    inventory = endpoints(how)
    assert inventory.answer({}) + inventory.answer(hosts(range(1, 21)), 400) == []
    inventory.answer({})
    inventory.answer(hosts([3]))
    assert (inventory.addresses, inventory.world.reason()) == ([3], "Published")


@pytest.mark.parametrize("how", WHOLE_ANSWERS)
def test_neither_a_restart_nor_a_failure_ends_the_wait(how):
    inventory = endpoints(how)
    world = inventory.world
    inventory.answer({}, 200)
    world.restart()
    assert (world.run(200), world.reason()) == ([], "WaitingToRemove")
    inventory.fail()
    assert world.run(1000) == []
    assert world.reason() in ("SourceFailed", "CacheBehind")
    assert "20 items are kept" in world.ready()["message"]
    inventory.fail(False)
    assert world.run(70) == ["delete"]


@pytest.mark.parametrize("is_cut_off", [True, False])
def test_a_standby_that_has_missed_a_remote_s_members_keeps_their_items(is_cut_off):
    def select(_):
        return Selection(Selector(), cluster="east", stale_after=30, when_stale=lambda item: item)

    source = Members(BOOK, select=select, items=as_file)
    controller = Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=source)
    world = published(controller, remotes={"east": frozenset()})
    east, link = world.remotes["east"], world.start().link(BOOK, "east")
    world.run()
    link.fail() if is_cut_off else link.silence()
    east.put("books", {"metadata": {"name": "a", "namespace": NAMESPACE}, "spec": {"text": "1"}})
    assert world.run() == ["create"]
    if not is_cut_off:  # The remote loses its data, and the leader begins to wait.
        east.delete("books", f"{NAMESPACE}/a")
        world.leader.link(BOOK, "east").expire()
        link.expire()
        link.restore()
        assert (world.run(20), world.reason()) == ([], "WaitingToRemove")
    world.change_leader()
    assert (world.run(100), world.files()) == ([], {"a": "1"})


def test_a_standby_that_has_missed_nothing_still_knows_a_failing_member_s_items():
    inventory = endpoints("remote", [1, 2, 3])
    world = inventory.world
    world.start()
    world.run()
    inventory.records["host-1"] = unreadable
    book = {"metadata": {"name": "host-1", "namespace": NAMESPACE}, "spec": {}}
    world.remotes["east"].put("books", book)
    world.run()
    world.change_leader()
    assert (world.run(400), world.reason()) == ([], "SourceFailed")


def test_a_poll_without_an_interval_is_repeated_before_anything_goes():
    books = Books(a="1")
    world = published(books.controller(interval=None))
    books.files = {}
    world.add_shelf(colour="blue")
    world.run()
    books.files = {"a": "1"}
    assert (world.run(400), world.reason()) == ([], "Published")


def test_a_long_new_list_is_judged_when_it_has_ended():
    many = {f"n{n}": lambda n=n: [Item("1", key=f"n{n}")] for n in range(1200)}
    inventory = Inventory("remote", ConfigMaps(), many)
    assert inventory.answer({}) == []
    assert (inventory.world.run(300), inventory.world.files()) == (["delete"], {})


def test_the_last_member_of_a_remote_goes_at_once_when_it_is_seen_to_be_deleted():
    inventory = endpoints("remote", [1])
    inventory.world.remotes["east"].delete("books", f"{NAMESPACE}/host-1")
    assert inventory.world.run() == ["delete"]


@pytest.mark.parametrize("how", WHOLE_ANSWERS)
def test_each_published_name_waits_by_itself_and_its_service_no_longer(how):
    large, small = hosts(range(1, 41), service="large"), hosts([41, 42], service="small")
    inventory = Inventory(how, [EndpointSlices(), SERVICES], large | small, max_drop=0.5)
    del large["host-1"]
    assert inventory.answer(large, 290) == ["update"]
    assert "nothing for small" in inventory.world.ready()["message"]
    assert inventory.world.run(30) == ["delete", "delete"]
    assert list(inventory.world.children("services")) == ["large"]


@pytest.mark.parametrize(
    ("shape", "item", "waits"),
    [
        (ConfigMaps(), Item("1", key="a"), True),
        (JsonLists("all"), Item("1"), True),
        (Shape(Kind("v1", "Peer"), "spec.peers", wait_when_empty=True), Item("1"), True),
        (Shape(Kind("v1", "Policy"), "spec.rules"), Item("1"), False),
        (Secrets(), Item("1", key="a"), False),
        (secrets := Objects(SECRET), secrets.item("a", {}), False),
    ],
)
def test_what_may_grant_something_goes_at_once_even_beside_junk(shape, item, waits):
    for records in ({}, one(None)):
        inventory = Inventory("polled", shape, one(item))
        assert inventory.answer(records) == ([] if waits else ["delete"])


@pytest.mark.parametrize("how", WHOLE_ANSWERS)
@pytest.mark.parametrize(("seconds", "goes_by"), [(0, 15), (30, 45), (math.inf, None)])
def test_the_author_chooses_the_wait(how, seconds, goes_by):
    inventory = endpoints(how, empty_wait=seconds)
    assert inventory.answer({}, goes_by or 2000) == (["delete"] if goes_by else [])


def test_a_test_may_turn_the_waits_off():
    world = published(catalog(), removal_waits=False)
    put_book(world, "web", text="1")
    world.run()
    remove_book(world, "web")
    assert world.run() == ["delete", "delete"]


# Whole objects that hold state.


@pytest.mark.parametrize("ending", ["deleted", "unserved", "withdrawn"])
def test_a_service_outlasts_its_endpoints_and_is_the_same_when_they_come_back(ending):
    def end():
        remove_book(world, "web") if ending == "deleted" else world.add_shelf(colour="blue")

    world = published(catalog(**only_red(ending)), resync_seconds=50)
    put_book(world, "web", text="1")
    world.run()
    service = world.children("services")
    end()
    assert (world.run(290), world.children("services")) == (["delete"], service)
    assert ("WaitingToRemove" in world.events(), world.metric("removals_waiting")) == (True, 1)
    put_book(world, "web", text="1")
    world.add_shelf()
    assert (world.run(400), world.children("services")) == (["create"], service)
    end()
    assert (world.run(290), world.run(20)) == (["delete"], ["delete"])


@pytest.mark.parametrize("how", WHOLE_ANSWERS)
def test_a_retained_service_stays_while_its_item_is_back_but_malformed(how):
    inventory = Inventory(how, SERVICES, one(SERVICES.item("web", {"spec": {}})), empty_wait=0)
    malformed = one(SERVICES.item("web", {"spec": {"ports": {80}}}))
    assert inventory.answer({}) + inventory.answer(malformed, 700) == []
    assert (inventory.world.reason(), inventory.world.metric("removals_waiting")) == (
        "ItemSkipped",
        0,
    )
    assert (inventory.answer({}, 290), inventory.world.run(30)) == ([], ["delete"])


@pytest.mark.parametrize(("options", "verbs"), [({}, []), ({"delete_after": 0}, ["delete"])])
def test_a_claim_goes_only_if_the_author_asks(options, verbs):
    claims = Objects(Kind("v1", "PersistentVolumeClaim"), **options)
    inventory = Inventory("polled", claims, one(claims.item("data", {"spec": {}})))
    assert inventory.answer({}, 1000) + inventory.allow_drop() == verbs
    if not verbs:
        assert "shop/data is no longer desired" in inventory.world.ready()["message"]
        inventory.world.store.delete("persistentvolumeclaims", "shop/data")
    assert (inventory.world.run(), inventory.world.reason()) == ([], "Published")


def test_namespaces_volumes_and_crds_are_kept_likewise():
    crd = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    for kind in Kind("v1", "Namespace"), Kind("v1", "PersistentVolume"), crd:
        assert Objects(kind).delete_after == math.inf


# Malformed items.


@pytest.mark.parametrize("how", WHOLE_ANSWERS)
@pytest.mark.parametrize(
    "flaw",
    [{"port": "80"}, {"port": None}, {"address": "10.0.0.{}/32"}, {"target_ref": {"name": 5}}],
)
def test_malformed_items_keep_their_last_good_values_for_good(how, flaw):
    inventory = endpoints(how)
    world = inventory.world
    assert (inventory.answer(hosts(range(1, 21), **flaw), 700), world.reason()) == (
        [],
        "ItemSkipped",
    )
    world.restart()
    assert (world.run(700), world.reason()) == ([], "ItemSkipped")
    inventory.answer(hosts(range(1, 11)))
    assert (inventory.addresses, world.reason()) == (list(range(1, 11)), "Published")


@pytest.mark.parametrize("how", WHOLE_ANSWERS)
@pytest.mark.parametrize(
    "junk",
    [
        hosts(range(1, 21), port="80"),
        hosts(range(1, 21), address="10.0.0.{}/32"),
        dict.fromkeys(hosts(range(1, 21)), unreadable),
    ],
)
def test_an_empty_answer_is_not_confirmed_by_one_that_is_malformed(how, junk):
    inventory = endpoints(how)
    assert inventory.answer({}) + inventory.answer(junk, 400) == []
    assert inventory.answer({}, 400) == ["delete"]


@pytest.mark.parametrize("how", WHOLE_ANSWERS)
@pytest.mark.parametrize(
    "junk",
    [
        hosts(range(2, 21), address="10.0.0.{}:80"),
        dict.fromkeys(hosts(range(2, 21)), unreadable),
    ],
)
@pytest.mark.long
def test_one_good_item_among_junk_does_not_end_the_wait_of_the_others(how, junk):
    inventory = endpoints(how)
    assert inventory.answer({}) + inventory.answer(hosts([1]) | junk, 700) == []
    inventory.answer(hosts([1, 2]), 70)
    assert (inventory.addresses, inventory.world.reason()) == ([1, 2], "Published")


@pytest.mark.parametrize("how", WHOLE_ANSWERS)
def test_one_item_that_was_always_junk_does_not_prolong_the_wait(how):
    inventory = Inventory(how, EndpointSlices(), hosts(range(1, 21)) | one(None))
    assert inventory.answer(one(None), 400) == ["delete"]


@pytest.mark.parametrize("how", WHOLE_ANSWERS)
@pytest.mark.parametrize("flaw", [{"port": "80"}, {"address": "10.0.0.{}/32"}])
def test_one_malformed_item_holds_back_no_other_and_goes_with_its_record(how, flaw):
    inventory = endpoints(how, range(1, 6))
    inventory.answer(hosts([2, 3, 4, 5]) | hosts([1], **flaw), 700)
    inventory.answer(hosts([3, 4]) | hosts([1], **flaw))
    assert inventory.addresses == [1, 3, 4]
    inventory.answer(hosts([3, 4]))
    assert inventory.addresses == [3, 4]


@pytest.mark.parametrize("how", WHOLE_ANSWERS)
def test_a_last_good_value_stays_when_the_key_goes_bad_too(how):
    inventory = endpoints(how, [1, 2])
    inventory.answer(hosts([1]) | hosts([2], port="80"))
    assert inventory.answer(hosts([1]) | hosts([2], address="10.0.0.{}:80"), 400) == []


@pytest.mark.parametrize("shape", [ConfigMaps(max_bytes=100), Secrets(max_bytes=100)])
def test_a_file_that_outgrows_its_slice_stays_as_it_was(shape):
    inventory = Inventory("polled", shape, one(Item("small", key="a"), Item("1", key="b")))
    assert inventory.answer(one(Item("x" * 200, key="a")), 700) == ["update"]
    (child,) = inventory.world.children(shape.kind.plural).values()
    assert list(child["data"]) == ["a"]


@pytest.mark.parametrize("how", ["streamed", "remote"])
def test_a_record_that_was_always_junk_keeps_nothing_for_long(how):
    junk = {"junk": unreadable}
    inventory = Inventory(how, EndpointSlices(), hosts(range(1, 11)) | junk)
    for start in range(11, 101, 10):
        inventory.answer(hosts(range(start, start + 10)) | junk)
    assert inventory.addresses == list(range(91, 101))
    inventory.world.restart()
    assert inventory.answer(hosts(range(91, 96)) | junk, 290) == []
    ready = inventory.world.ready()
    assert (ready["reason"], "5 items are kept for 300 s" in ready["message"]) == (
        "SourceFailed",
        True,
    )
    assert (inventory.world.run(20), len(inventory.addresses)) == (["update"], 5)


def test_nothing_expires_while_most_records_are_unreadable():
    inventory = endpoints("streamed")
    inventory.world.restart()
    assert inventory.answer(dict.fromkeys(hosts(range(20)), unreadable) | hosts([1]), 2000) == []


# The drop limit, and letting a loss through.


@pytest.mark.parametrize("how", WHOLE_ANSWERS)
def test_a_share_holds_a_loss_in_steps(how):
    inventory = endpoints(how, range(1, 41), max_drop=0.5)
    for count in 20, 10, 5, 3, 2, 1:
        inventory.answer(hosts(range(1, count + 1)))
    assert (len(inventory.addresses), inventory.world.reason()) == (20, "TooManyDropped")


@pytest.mark.parametrize("how", WHOLE_ANSWERS)
def test_a_tripped_limit_holds_only_what_was_there(how):
    inventory = endpoints(how, range(1, 41), max_drop=0.5)
    inventory.answer(hosts(range(1, 11)))
    for start in range(41, 141, 10):
        inventory.answer(hosts(range(start, start + 10)))
    assert inventory.addresses == [*range(1, 41), *range(131, 141)]


@pytest.mark.parametrize("how", WHOLE_ANSWERS)
def test_the_annotation_lets_one_loss_through_even_across_a_restart(how):
    everything = hosts(range(1, 21), service="web")
    inventory = Inventory(how, [EndpointSlices(), SERVICES], everything)
    inventory.answer({})
    assert inventory.allow_drop() == ["delete", "delete"]
    inventory.answer(everything)
    assert inventory.answer({}) == []
    inventory.world.restart()
    assert (inventory.world.run(), inventory.world.reason()) == ([], "WaitingToRemove")
    assert inventory.allow_drop("again") == ["delete", "delete"]


@pytest.mark.parametrize("succession", ["restart", "standby"])
def test_no_later_leader_uses_the_annotation_again_although_no_child_was_written(succession):
    large = hosts(range(1, 21), service="large")
    inventory = Inventory("polled", [EndpointSlices(), SERVICES], large | hosts([41], service="b"))
    world = inventory.world
    if succession == "standby":
        world.start()
    inventory.answer(large)
    assert inventory.allow_drop() == ["delete", "delete"]
    world.restart() if succession == "restart" else world.change_leader()
    assert (inventory.answer({}), world.reason()) == ([], "WaitingToRemove")

    inventory.allow_drop("")
    assert [each["type"] for each in world.status()["conditions"]] == ["Ready"]
    world.leader.kill()
    inventory.allow_drop()
    world.restart()
    assert world.run() == ["delete", "delete"]


def test_a_standby_does_not_use_the_annotation_up_before_it_leads():
    inventory = endpoints("remote")
    world = inventory.world
    inventory.answer({})
    world.start()
    world.run()
    world.leader.follow()
    assert inventory.allow_drop() == []
    world.change_leader()
    assert (world.run(), world.reason()) == (["delete"], "Published")


@pytest.mark.parametrize("succession", ["restart", "standby"])
def test_a_leader_that_ends_before_it_records_the_use_lets_no_second_loss_through(succession):
    large = hosts(range(1, 21), service="large")
    inventory = Inventory("polled", [EndpointSlices(), SERVICES], large | hosts([41], service="b"))
    world = inventory.world
    world.start()
    inventory.answer(large)
    world.intercept = lambda request: failure(500) if request.is_status else None
    assert inventory.allow_drop() == ["delete", "delete"]
    world.restart() if succession == "restart" else world.change_leader()
    world.intercept = lambda _: None
    world.run()
    assert (inventory.answer({}), world.reason()) == ([], "WaitingToRemove")


# Items that disagree.


@pytest.mark.parametrize("how", WHOLE_ANSWERS)
@pytest.mark.parametrize("is_one_record", [False, True])
def test_the_order_of_two_values_does_not_matter(how, is_one_record):
    def records(*items):
        return (
            one(*items)
            if is_one_record
            else {f"r{n}": lambda i=i: [i] for n, i in enumerate(items)}
        )

    old, new = Item("1", key="a"), Item("2", key="a")
    inventory = Inventory(how, ConfigMaps(), records(new, old))
    world = inventory.world
    assert inventory.answer(records(old, new)) + inventory.answer(records(new, old, new)) == []
    assert (world.files(), world.reason()) == ({"a": "1"}, "ItemConflict")
    inventory.answer(records(new, new))
    assert (world.files(), world.reason()) == ({"a": "2"}, "Published")

    dead, live = (endpoint("10.0.0.1", ready=is_ready) for is_ready in (False, True))
    inventory = Inventory(how, EndpointSlices(), records(dead, live))
    assert inventory.answer(records(live, dead)) == []
    (child,) = inventory.world.children("endpointslices").values()
    assert (child["endpoints"], inventory.world.reason()) == ([live.value], "Published")
