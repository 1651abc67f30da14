"""Several sources, selections or watches for one owner. Each fails and waits by itself."""

import asyncio
import random
import re
from functools import partial

import pytest
from simulation.library import BOOK, Books, as_file, edit, published, put_book, remove_book
from simulation.loop import forever, until_resumed
from simulation.world import IDENTITY, NAMESPACE, Shelf, World

from slicekit.controller import (
    SECRET,
    ConfigMaps,
    Controller,
    Item,
    Kind,
    Members,
    NotReady,
    Objects,
    Polled,
    Put,
    Remove,
    Secrets,
    Selection,
    Selector,
    Shape,
    Snapshot,
    Streamed,
)
from slicekit.controller.sources.origins import read_note, write_note

BOOKS = Members(BOOK, select=lambda _: Selector(), items=as_file)
REMOTES = {"east": frozenset(), "west": frozenset()}


def controller(source, children=None, **options):
    children = children or ConfigMaps()
    return Controller(IDENTITY, owner=Shelf, children=children, source=source, **options)


def beside_a_poll(polled, **options):
    world = World(
        controller([BOOKS, Polled(polled.fetch, interval=1, **options)]), resync_seconds=40
    )
    for name in "ab":
        put_book(world, name, text="1")
    world.add_shelf()
    world.run()
    return world


def test_an_item_that_several_give_is_published_once_and_lasts_while_any_does():
    polled = Books(a="1", x="1")
    world = beside_a_poll(polled)
    assert (world.status()["items"], len(world.children()), world.reason()) == (3, 1, "Published")
    remove_book(world, "a")
    world.run()
    assert sorted(world.files()) == ["a", "b", "x"]
    polled.files = {"b": "2", "x": "1"}
    world.run()
    assert (world.files(), world.reason()) == ({"b": "1", "x": "1"}, "ItemConflict")


@pytest.mark.parametrize("outage", [OSError("down"), None])
@pytest.mark.long
def test_an_unknown_source_keeps_its_items_and_holds_back_no_other_across_a_restart(outage):
    polled = Books(x="1", y="1")
    world = beside_a_poll(polled)
    world.restart()
    assert world.run(100) == []
    polled.files = outage
    world.leader.kill()
    remove_book(world, "a")
    world.restart()
    assert (world.run(1), sorted(world.files())) == (["update"], ["b", "x", "y"])
    put_book(world, "b", text="2")
    assert (world.run(1000), world.reason()) == (["update"], "SourceFailed")
    polled.files = {"y": "1"}
    world.run(40)
    assert (world.files(), world.reason()) == ({"b": "2", "y": "1"}, "Published")


@pytest.mark.parametrize("shape", [ConfigMaps(), Objects(Kind("v1", "ConfigMap"))])
@pytest.mark.long
def test_a_restart_knows_that_a_second_source_has_come_to_give_an_item(shape):
    def item(name):
        return shape.item(name, {"data": {}}) if isinstance(shape, Objects) else Item("", key=name)

    answer = []

    async def fetch(_):
        return list(map(item, answer))

    members = Members(BOOK, select=lambda _: Selector(), items=lambda *_: [item("a")])
    world = published(controller([members, Polled(fetch, interval=1)], shape))
    put_book(world, "a")
    world.run()
    world.restart()
    world.run()
    answer.append("a")
    assert world.run() == ["update"]
    world.leader.kill()
    answer = None
    remove_book(world, "a")
    world.restart()
    assert "delete" not in world.run(1000)


def test_each_source_is_guarded_by_itself():
    polled = Books(x="1")
    world = beside_a_poll(polled)
    polled.files = {}
    world.restart()
    remove_book(world, "a")
    assert (world.run(290), sorted(world.files())) == (["update"], ["b", "x"])
    assert world.ready()["message"].startswith("fetch: the source gives nothing")
    assert (world.run(20), sorted(world.files())) == (["update"], ["b"])


@pytest.mark.parametrize("is_down", [False, True])
def test_a_source_that_is_added_takes_over_no_item_of_the_first(is_down):
    world = published(controller(BOOKS))
    for name in "abcd":
        put_book(world, name, text="1")
    world.run()
    polled = Books(x="1", y="1")
    if is_down:
        polled.files = OSError("down")
    world.controllers = [controller([Polled(polled.fetch, interval=1, max_drop=0.5), BOOKS])]
    world.restart()
    world.run()
    remove_book(world, "a")
    polled.files = polled.files if is_down else {"y": "1"}
    world.run()
    assert sorted(world.files()) == list("bcd" if is_down else "bcdy")


def test_a_select_that_fails_or_waits_stops_only_its_own_source():
    def select(shelf):
        if shelf.spec.colour == "waiting":
            shelf.get(SECRET, "login", cluster="east")
        return {"failing": None}.get(shelf.spec.colour, Selector())

    polled = Books(x="1")
    sources = [Members(BOOK, select=select, items=as_file), Polled(polled.fetch, interval=1)]
    world = published(controller(sources, reads=[SECRET]), remotes=REMOTES)
    put_book(world, "a", text="1")
    world.leader.link(SECRET, "east").fail()
    world.run()
    for colour, reason in {"failing": "SourceFailed", "waiting": "CacheBehind"}.items():
        world.add_shelf(colour=colour)
        polled.files = {colour: "1"}
        world.run(10)
        assert (sorted(world.files()), world.reason()) == (["a", colour], reason)
    remove_book(world, "a")
    world.leader.link(SECRET, "east").restore()
    world.run(10)
    assert (sorted(world.files()), world.reason()) == (["waiting"], "Published")


def test_a_change_calls_nothing_of_the_other_source_and_poll_in_means_the_caller():
    slow, polls = Books(x="1"), []

    async def eager(shelf):
        polls.append(shelf.poll_in(1))
        return []

    world = published(controller([BOOKS, Polled(slow.fetch, interval=1000), Polled(eager)]))
    put_book(world, "a", text="1")
    assert (world.run(10), slow.polls, len(polls) > 10) == (["update"], 1, True)


# Selections.


def of_clusters(shelf):
    def items(cluster, shelf, book):
        return [Item("fresh", key=f"{cluster}-{book['metadata']['name']}")]

    def when_stale(item):
        return Item("stale", key=item.key)

    options = {"stale_after": 60, "when_stale": when_stale}
    clusters = shelf.spec.colour.split()
    return [Selection(Selector(), cluster=c, items=partial(items, c), **options) for c in clusters]


@pytest.fixture
def world():
    world = World(controller(Members(BOOK, select=of_clusters)), remotes=REMOTES)
    for store in world.remotes.values():
        for name in "ab":
            store.put("books", {"metadata": {"name": name, "namespace": NAMESPACE}})
    world.add_shelf(colour="east west")
    world.run()
    return world


@pytest.mark.parametrize("fault", ["fail", "hold_lists"])
def test_a_remote_that_is_down_from_the_start_goes_stale_alone(world, fault):
    world.leader.kill()
    world.remotes["east"].delete("books", "shop/a")
    getattr(world.restart().link(BOOK, "west"), fault)()
    world.run(1)
    assert world.files() == {"east-b": "fresh", "west-a": "fresh", "west-b": "fresh"}
    world.run(10)
    assert world.reason() == "CacheBehind"
    world.run(70)
    assert world.files() == {"east-b": "fresh", "west-a": "stale", "west-b": "stale"}
    world.leader.link(BOOK, "west").restore()
    world.run(20)
    assert (set(world.files().values()), world.reason()) == ({"fresh"}, "Published")


def test_a_selection_that_goes_takes_its_items_although_another_is_down(world):
    world.restart().link(BOOK, "west").fail()
    world.run()
    world.add_shelf(colour="west")
    assert (world.run(), sorted(world.files())) == (["update"], ["west-a", "west-b"])
    world.add_shelf(colour="")
    assert (world.run(), world.reason()) == (["delete"], "Published")


@pytest.mark.parametrize("restarts", [0, 1, 2])
@pytest.mark.long
def test_selections_get_their_own_items_back_when_select_works_again(world, restarts):
    def select(shelf):
        return None if shelf.spec.colour == "failing" else of_clusters(shelf)

    polled = Books()
    world.controllers = [controller([Members(BOOK, select=select), Polled(polled.fetch)])]
    world.restart()
    world.run()
    polled.files = OSError("down")  # As it has no items, any stored one might be its own.
    world.add_shelf(colour="failing")
    assert world.run(100) == []
    for _ in range(restarts):
        world.restart()
        assert world.run(100) == []
    world.leader.link(BOOK, "west").fail()
    world.remotes["east"].delete("books", "shop/a")
    world.add_shelf(colour="east west")
    world.run()
    assert sorted(world.files()) == ["east-b", "west-a", "west-b"]
    polled.files = {}
    world.run(1000)
    assert sorted(world.files()) == ["east-b", "west-a", "west-b"]


def test_a_new_selection_inherits_what_another_source_may_own_too():
    world = World(controller(Members(BOOK, select=lambda s: of_clusters(s)[0])), remotes=REMOTES)
    world.remotes["west"].put("books", {"metadata": {"name": "a", "namespace": NAMESPACE}})
    world.add_shelf(colour="west")
    world.run()
    polled = Books()
    polled.files = OSError("down")
    world.controllers = [controller([Members(BOOK, select=of_clusters), Polled(polled.fetch)])]
    world.restart()
    for cluster in REMOTES:
        world.leader.link(BOOK, cluster).fail()
    world.run()
    world.add_shelf(colour="east")
    world.run()
    polled.files = {}
    world.run(1000)
    assert list(world.files()) == ["west-a"]


def test_a_remote_that_is_no_longer_named_keeps_its_items(world):
    world.settings = type(world.settings)(remotes={"east": frozenset()})
    world.restart()
    world.run()
    world.remotes["east"].delete("books", "shop/a")
    world.run(1000)
    assert sorted(world.files()) == ["east-b", "west-a", "west-b"]
    assert world.reason() == "ClusterNotAvailable"


def test_a_member_that_moves_between_selections_is_never_absent():
    removed = []

    def select(shelf):
        return [Selector.from_labels({"side": side}) for side in shelf.spec.colour.split()]

    source = Members(BOOK, select=select, items=as_file, removed=lambda _, key: removed.append(key))
    world = World(controller(source))
    world.add_shelf(colour="left right")
    for side in "left", "right", "left":
        metadata = {"name": "a", "namespace": NAMESPACE, "labels": {"side": side}}
        world.store.put("books", {"metadata": metadata, "spec": {"text": "1"}})
        assert "delete" not in world.run()
    removed.clear()
    world.add_shelf(colour="right")
    assert (world.run(), removed) == (["delete"], ["shop/a"])


def test_a_shape_may_merge_the_values_of_an_item():
    def merge(manifests):
        return {"data": {key: text for each in manifests for key, text in each["data"].items()}}

    shape = Objects(Kind("v1", "ConfigMap"), merge=merge)

    def items(shelf, book):
        return [shape.item("all", {"data": {book["metadata"]["name"]: "1"}})]

    world = published(controller(Members(BOOK, select=lambda _: Selector(), items=items), shape))
    for name in "abc":
        put_book(world, name)
    world.run()
    remove_book(world, "b")
    world.run()
    assert (sorted(world.files()), world.reason()) == (["a", "c"], "Published")


class Merged:
    """The books of both remotes give one item, whose letters are joined. Each has one now."""

    def __init__(self, shape):
        def items(shelf, book):
            if isinstance(shape, Objects):
                return [shape.item("all", {"data": book["spec"]})]
            return [Item(book["spec"]["text"], key="text")]

        def select(_):
            return [Selection(Selector(), cluster=each) for each in REMOTES]

        source = Members(BOOK, select=select, items=items)
        self.world = published(controller(source, shape), remotes=REMOTES)
        self.put(west="a")
        self.put(east="x")

    def put(self, **texts):
        for cluster, text in texts.items():
            book = {"metadata": {"name": "a", "namespace": NAMESPACE}, "spec": {"text": text}}
            store = self.world.remotes[cluster]
            store.put("books", book) if text else store.delete("books", "shop/a")
        return self.world.run()

    def restart_without(self, cluster):
        self.world.restart().link(BOOK, cluster).fail()
        return self.world.run()

    @property
    def text(self):
        return self.world.files()["text"]


def join_manifests(manifests):
    return {"data": {"text": "".join(each["data"]["text"] for each in manifests)}}


JOINED = [
    Objects(Kind("v1", "ConfigMap"), merge=join_manifests),
    Shape(Kind("v1", "ConfigMap"), "data", layout="map", merge="".join),
]


@pytest.mark.parametrize("shape", JOINED)
def test_a_source_that_is_down_after_a_restart_keeps_only_its_part_of_a_merged_value(shape):
    merged = Merged(shape)
    assert (merged.restart_without("west"), merged.text) == ([], "ax")
    assert (merged.put(east="y"), merged.text) == (["update"], "ay")
    assert (merged.put(east="a"), merged.text) == (["update"], "a")
    assert (merged.restart_without("west"), merged.text) == ([], "a")
    merged.put(east="z")
    assert (merged.restart_without("east"), merged.text) == ([], "az")
    assert (merged.put(west=None), merged.text) == (["update"], "z")


@pytest.mark.parametrize("cluster", REMOTES)
def test_the_value_that_wins_does_not_depend_on_which_source_answers_first(cluster):
    merged = Merged(ConfigMaps())
    assert (merged.restart_without(cluster), merged.text) == ([], "a")
    merged.world.leader.link(BOOK, cluster).restore()
    assert (merged.world.run(30), merged.world.reason()) == ([], "ItemConflict")
    merged.put(east="y")
    merged.restart_without("east")
    assert (merged.put(west=None), merged.text) == (["update"], "y")


def test_a_secret_s_values_are_not_noted():
    merged = Merged(Secrets())
    (secret,) = merged.world.children("secrets").values()
    assert re.fullmatch("[0-9a-z,]+", secret["metadata"]["annotations"]["slicekit.dev/sources"])


@pytest.mark.parametrize("values", ["{", "[1]", '{"NAME":1}', '{"NAME":{"all":1,"other":{}}}'])
def test_noted_values_that_are_damaged_are_passed_over(values):
    merged = Merged(JOINED[0])
    merged.world.leader.kill()
    (child,) = merged.world.children().values()
    annotations = child["metadata"]["annotations"]
    names = annotations["slicekit.dev/sources"].partition(";")[0]
    note = f"{names};{values.replace('NAME', names.partition(',')[0])}"
    edit(
        merged.world, "configmaps", child, annotations=annotations | {"slicekit.dev/sources": note}
    )
    merged.world.restart()
    merged.world.run()
    assert (merged.text, merged.world.reason()) == ("ax", "Published")


@pytest.mark.parametrize("seed", range(10))
def test_a_note_says_which_keys_each_source_has(seed):
    chance = random.Random(seed)
    keys = dict.fromkeys(map(str, chance.sample(range(100), chance.randint(1, 30))))
    own = {
        name: {k for k in keys if chance.random() < p}
        for name, p in zip("abc", (0, 0.5, 1), strict=True)
    }
    note = write_note(keys.keys(), own.items())
    assert read_note(keys, note) == {name: sorted(found) for name, found in own.items() if found}
    assert read_note(keys, "a=,b=xyz,c=1") == {}


# A feed of many watches.


class Registry:
    """Services, each with a watch of its own. An entry is the keys of files, or an exception."""

    def __init__(self, is_static=False, **services):
        self.services, self.starts, self._is_static = services, [], is_static
        self.world = published(controller(Streamed(self._feed, max_silence=None)))

    async def _feed(self, _):
        seen = set(self.services)
        yield Snapshot({name: partial(self._watch, name) for name in seen})
        while not self._is_static:
            await until_resumed()
            before, seen = seen, set(self.services)
            for name in seen ^ before:
                yield Put(name, partial(self._watch, name)) if name in seen else Remove(name)

    async def _watch(self, name):
        self.starts.append(name)
        seen = None
        while True:
            if isinstance(keys := self.services.get(name, seen), Exception):
                raise keys
            if keys is not None and keys != seen:
                seen = keys
                yield [Item("1", key=key, name=name) for key in keys]
            await until_resumed()

    def set(self, seconds=3, **changes):
        self.services |= changes
        self.world.run(seconds)
        return "".join(sorted(self.world.files())), self.world.reason()


@pytest.mark.parametrize("is_static", [False, True])
def test_each_watch_runs_and_fails_by_itself(is_static):
    registry = Registry(is_static, web="ab", db="xy")
    assert registry.set(web="bc") == ("bcxy", "Published")
    assert registry.set(400, db=OSError("down"), web="c") == ("cxy", "SourceFailed")
    assert "record db: OSError" in registry.world.ready()["message"]
    assert registry.set(70, db="") == ("cxy", "WaitingToRemove")
    assert registry.set(300) == ("c", "Published")
    assert registry.starts.count("web") == 1


def test_watches_come_and_go_and_may_withdraw():
    registry = Registry(web="a", db="x")
    del registry.services["db"]
    assert registry.set(cache="m") == ("am", "Published")
    assert registry.set(cache=NotReady("Revoked", "no", withdraw=True)) == ("a", "Revoked")


def test_after_a_restart_nothing_goes_until_every_watch_has_answered():
    registry = Registry(web="ab", db="x")
    registry.world.restart()
    assert registry.set(1000, web="bc", db=None) == ("abcx", "WaitingForSnapshot")
    assert "record db" in registry.world.ready()["message"]
    assert registry.set(db="x") == ("bcx", "Published")


def test_no_time_is_promised_while_a_watch_that_may_own_an_item_fails():
    registry = Registry(web="ab", db="x")
    registry.world.restart()
    assert registry.set(400, web="b", db=OSError("down")) == ("abx", "SourceFailed")
    assert "2 items are kept, as" in registry.world.ready()["message"]
    assert registry.set(70, db="") == ("bx", "WaitingToRemove")
    assert "1 item is kept for 300 s" in registry.world.ready()["message"]
    assert registry.set(400, db=OSError("down")) == ("bx", "SourceFailed")
    assert "1 item is kept;" in registry.world.ready()["message"]


def test_a_silent_watch_is_started_again_and_a_closed_feed_stops_all():
    running = []

    async def watch():
        running.append(True)
        try:
            yield [Item(str(len(running)), key="starts")]
            await forever()
        finally:
            running[-1] = False

    async def feed(_):
        while True:
            yield Snapshot({"only": watch})
            await asyncio.sleep(10)

    world = published(controller(Streamed(feed)))
    world.run(310)
    assert world.files() == {"starts": "2"}
    world.store.delete("shelves", "shop/shelf")
    world.run()
    assert not running[-1]
