"""How watches last, fail and are shared out, as owners and operators see it."""

import asyncio
import math
from contextlib import aclosing, contextmanager

import pytest
from simulation.library import BOOK, Books, as_file, members, put_book
from simulation.world import IDENTITY, NAMESPACE, SHELF, Shelf, World

from slicekit.controller import (
    SECRET,
    ConfigMaps,
    Controller,
    Item,
    Kind,
    Members,
    Polled,
    Selection,
    Selector,
    Template,
    custom_resource,
)
from slicekit.controller.cache.plan import LINGER_SECONDS, MAX_NAMES, MAX_NAMESPACES
from slicekit.controller.kinds import CONFIG_MAP
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.testing.store import failure


class Wire:
    """Stands between a process and its client, for lists and watches."""

    def __init__(self, process, cluster=""):
        self.started = []
        """The path and the length of each watch."""
        self.lists = []
        self.refusal = lambda path: None
        """Gives an ApiError for lists and new watches of that path."""
        self.has_storage = True
        """Without it lists time out, and watches end on time."""
        self._mute = {}
        client = process.clients[cluster]
        self._request, self._lines = client.request, client.lines
        client.request, client.lines = self.request, self.lines

    def mute(self, plural=""):
        """The open watches send nothing more, and never end."""
        for watch, (path, _) in self._mute.items():
            self._mute[watch] = path, path.endswith(plural)

    async def request(self, method, path, body=None, **options):
        params = options.get("params") or {}
        if "limit" in params:
            if error := self.refusal(path):
                raise error
            if not self.has_storage:
                await asyncio.sleep(options["timeout"])
                raise failure(0, "timed out")
            self.lists += [] if "fieldSelector" in params else [path]
        return await self._request(method, path, body, **options)

    async def lines(self, path, params, **options):
        if error := self.refusal(path):
            raise error
        watch = len(self.started)
        self.started.append((path, int(params["timeoutSeconds"])))
        self._mute[watch] = path, False
        async with aclosing(self._lines(path, params, **options)) as batches:
            async for batch in batches:
                if self.has_storage and not self._mute[watch][1]:
                    yield batch
        if self._mute[watch][1]:
            await asyncio.sleep(math.inf)


def namespaces(count):
    return [NAMESPACE, *(f"n{number}" for number in range(count - 1))]


def world_with_shelves(controller, names, **settings):
    world = World(controller, **settings)
    for namespace in names:
        world.add_shelf(namespace=namespace)
    return world


def remote_books(**options):
    selection = Selection(Selector(), cluster="east", **options)
    source = Members(BOOK, select=lambda _: selection, items=as_file)
    return Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=source)


def test_an_idle_process_starts_few_watches_and_lists_nothing_again():
    names = namespaces(20)
    world = world_with_shelves(members(as_file), names, namespaces=names)
    wire = Wire(world.leader)
    world.run(10)
    assert len(wire.started) == 60
    wire.started.clear()
    wire.lists.clear()
    restarts = world.metric("watch_restarts_total", kind="books")
    world.run(600)
    assert (len(wire.started) < 600 / 2, wire.lists) == (True, [])
    assert world.metric("watch_restarts_total", kind="books") == restarts


def test_many_namespaces_ask_as_one_whether_an_optional_kind_has_come():
    kind = Kind("other.test/v1", "Grant", optional=True)
    parts = {"children": ConfigMaps(), "source": members(as_file).source, "reads": [kind]}
    world = world_with_shelves(Controller(IDENTITY, owner=Shelf, **parts), namespaces(10))
    client, asked = world.leader.clients[""], []
    discovery = client._discovery
    client._discovery = lambda root: (
        (asked.append(1) or {}) if root == kind.root else discovery(root)
    )
    world.run(10)
    asked.clear()
    world.run(60)
    assert 0 < len(asked) < 70
    client._discovery = discovery
    world.run(4)
    assert len(world.leader.link(kind).watches) == 10


@pytest.mark.parametrize("after", [5, 19, 100])
@pytest.mark.parametrize("plural", ["", "books"])
def test_mute_connections_are_all_replaced_within_45_seconds(plural, after):
    names = namespaces(4)
    world = world_with_shelves(members(as_file), names)
    wire = Wire(world.leader)
    world.run(after)
    wire.mute(plural)
    for name in names:
        book = {"metadata": {"name": name, "namespace": name}, "spec": {"text": "new"}}
        world.store.put("books", book)
    world.run_until(lambda: len(world.store.objects["configmaps"]) == len(names), 45, step=1)
    world.run_until(lambda: len(world.files()) > 0 and world.reason() == "Published", 5)


@pytest.mark.parametrize("closed", namespaces(2))
def test_a_mute_connection_is_noticed_as_soon_after_the_short_watch_has_been_closed(closed):
    world = world_with_shelves(members(as_file), namespaces(2))
    wire = Wire(world.leader)
    world.run()
    world.store.delete("shelves", f"{closed}/shelf")
    world.run(LINGER_SECONDS + 5)
    wire.mute("books")
    (kept,) = set(namespaces(2)) - {closed}
    world.store.put("books", {"metadata": {"name": "a", "namespace": kept}, "spec": {"text": "1"}})
    world.run_until(lambda: "a" in world.files(), 45, step=1)


@pytest.mark.parametrize("cluster", ["", "east"])
def test_a_server_without_its_storage_is_stale_within_a_minute_and_until_it_has_it(cluster):
    stale = remote_books(stale_after=5, when_stale=lambda item: Item("stale", key=item.key))
    world = World(stale if cluster else members(as_file), remotes={"east": ()})
    wire, store = Wire(world.leader, cluster), world.remotes.get(cluster, world.store)
    store.put("books", {"metadata": {"name": "a", "namespace": NAMESPACE}, "spec": {"text": "1"}})
    world.add_shelf()
    world.run()
    wire.has_storage = False
    world.run(40)
    for _ in range(20):
        assert world.reason() == "CacheBehind"
        assert world.files() == {"a": "stale" if cluster else "1"}
        world.run(7)
    wire.has_storage = True
    world.run_until(lambda: (world.reason(), world.files()) == ("Published", {"a": "1"}), 90, 1)


@pytest.mark.parametrize("status", [401, 429])
def test_a_check_that_is_refused_says_nothing_against_watches_that_work(status):
    world = world_with_shelves(members(as_file), [NAMESPACE])
    wire = Wire(world.leader)
    world.run(2)
    wire.refusal = lambda _: failure(status, "no")
    world.run(20)
    assert (world.reason(), world.leader.manager.unready()) == ("Published", [])


def test_a_server_that_is_replaced_behind_open_watches_is_listed_again():
    world = World(remote_books(), remotes={"east": ()})
    store = world.remotes["east"]
    store.version = 1000
    store.put("books", {"metadata": {"name": "a", "namespace": NAMESPACE}, "spec": {"text": "1"}})
    world.add_shelf()
    world.run()
    store.objects.clear()
    store.logs["books"].clear()
    store.version = 1
    store.put("books", {"metadata": {"name": "b", "namespace": NAMESPACE}, "spec": {"text": "2"}})
    world.run_until(lambda: world.files() == {"b": "2"}, 12, step=1)


def test_watches_widen_only_once_the_right_exists():
    names = namespaces(MAX_NAMESPACES + 1)
    world = world_with_shelves(remote_books(), names, remotes={"east": ()})
    wire, link = Wire(world.leader, "east"), world.leader.link(BOOK, "east")
    wire.refusal = lambda path: None if "/namespaces/" in path else failure(403, "forbidden")
    world.run(10)
    assert {world.reason(namespace=name) for name in names} == {"Published"}
    assert len(link.watches) == len(names)
    wire.refusal = lambda _: None
    world.run(70)
    assert list(link.watches.values()) == [("", "")]


def test_the_right_to_list_all_namespaces_is_not_enough_to_widen():
    def lines(path, params, **options):
        if "/namespaces/" not in path:
            raise failure(403, "forbidden")
        return wire.lines(path, params, **options)

    names = namespaces(MAX_NAMESPACES + 1)
    world = world_with_shelves(remote_books(), names, remotes={"east": ()})
    wire = Wire(world.leader, "east")
    world.leader.clients["east"].lines = lines
    world.run(10)
    lists = len(wire.lists)
    world.run(100)
    assert len(world.leader.link(BOOK, "east").watches) == len(names)
    assert [path for path in wire.lists[lists:] if "/namespaces/" in path] == []


def test_owners_past_the_bound_hear_of_a_remote_that_cannot_be_reached():
    names = namespaces(MAX_NAMESPACES + 4)
    world = world_with_shelves(remote_books(), names, remotes={"east": ()})
    world.leader.link(BOOK, "east").fail(500)
    world.run(10)
    assert {world.reason(namespace=name) for name in names} == {"CacheBehind"}
    world.leader.link(BOOK, "east").restore()
    world.run(20)
    assert {world.reason(namespace=name) for name in names} == {"Published"}


def reading_a_secret(owner, **options):
    async def fetch(shelf):
        return [Item(str(shelf.get(SECRET, shelf.name) is None), key="is-missing")]

    parts = {"children": ConfigMaps(), "source": Polled(fetch), "reads": [SECRET.by_name()]}
    return Controller(IDENTITY, owner=owner, **parts, **options)


def test_a_tenant_that_reads_too_many_names_takes_none_from_another():
    world = World(reading_a_secret(Shelf), qps=0)
    for number in range(MAX_NAMES + 1):
        world.add_shelf(f"shelf-{number}", namespace="greedy")
    world.run()
    world.add_shelf()
    world.run()
    assert world.reason() == "Published"


def test_a_cluster_scoped_owner_is_told_that_its_lookup_lacks_a_namespace():
    @custom_resource("sim.test/v1", namespaced=False)
    class Library:
        colour: str = "red"

    world = World(reading_a_secret(Library, template=lambda _: Template(namespace=NAMESPACE)))
    world.store.put("libraries", {"metadata": {"name": "town"}, "spec": {}})
    world.run()
    (ready,) = world.store.objects["libraries"]["town"]["status"]["conditions"]
    assert (ready["status"], "give `get` a `namespace`" in ready["message"]) == ("False", True)


def test_a_process_is_ready_without_one_of_its_namespaces_but_not_without_all(caplog):
    world = world_with_shelves(members(as_file), [NAMESPACE], namespaces=[NAMESPACE, "gone"])
    wire = Wire(world.leader)
    wire.refusal = lambda path: failure(403, "forbidden") if "/gone/" in path else None
    put_book(world, "a", text="1")
    world.run(30)
    assert (world.leader.manager.unready(), world.files()) == ([], {"a": "1"})
    denied = [world.metric("namespace_denied", namespace=name) for name in (NAMESPACE, "gone")]
    assert (denied, caplog.text.count("namespace gone may not be read")) == ([0, 1], 1)
    wire.refusal = lambda _: failure(403, "forbidden")
    world.run(45)
    assert "forbidden" in world.leader.manager.unready()[0]


@contextmanager
def without_crd(world, kind):
    client, wire = world.leader.clients[""], Wire(world.leader)
    discovery = client._discovery
    client._discovery = lambda root: {"resources": []} if root == kind.root else discovery(root)
    wire.refusal = lambda path: ApiError("list", 404, {}) if kind.plural in path else None
    world.leader.link(kind).fail(404)
    yield
    client._discovery, wire.refusal = discovery, lambda _: None
    world.leader.link(kind).restore()


def test_no_owner_stays_ready_when_the_kind_of_the_children_goes():
    world = World(Books(a="1").controller(interval=600))
    names = [f"shelf-{number}" for number in range(100)]
    for name in names:
        world.add_shelf(name)
    world.run(20)
    assert {world.reason(name) for name in names} == {"Published"}
    engines = world.leader.manager.engines
    with without_crd(world, CONFIG_MAP):
        world.store.objects["configmaps"].clear()
        world.run(20)
        assert {world.ready(name)["status"] for name in names} == {"False"}
        assert world.metric("kind_awaited", kind="configmaps") == 1
    world.run(30)
    assert {world.reason(name) for name in names} == {"Published"}
    assert (len(world.children()), world.leader.manager.unready()) == (100, [])
    assert world.leader.manager.engines == engines


def test_nothing_is_polled_or_sent_while_the_kind_of_the_owners_is_gone():
    polls, requests = [], []

    async def fetch(shelf):
        polls.append(shelf.name)
        return [Item(str(len(polls)), key="polls")]

    source = Polled(fetch, interval=5)
    world = World(Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=source))
    world.add_shelf()
    world.run()
    with without_crd(world, SHELF):
        world.run()
        world.intercept, before = requests.append, len(polls)
        world.run(60)
        assert (requests, len(polls), len(world.children())) == ([], before, 1)
    world.run(20)
    assert (world.reason(), int(world.files()["polls"]) > before) == ("Published", True)


@pytest.mark.parametrize(
    ("namespace", "reason"),
    [
        (1, "SourceFailed"),
        (["a"], "SourceFailed"),
        ("a/b", "BadNamespace"),
        ("\ud800", "BadNamespace"),
    ],
    ids=ascii,
)
def test_a_selection_in_an_impossible_namespace_is_its_owners_problem_alone(namespace, reason):
    def select(shelf):
        return Selection(Selector(), namespace=namespace if shelf.name == "odd" else None)

    source = Members(BOOK, select=select, items=as_file)
    controller = Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=source)
    world = world_with_shelves(controller, [NAMESPACE])
    world.add_shelf("odd")
    world.run()
    assert (world.reason(), world.reason("odd")) == ("Published", reason)
    assert world.leader.manager.unready() == []


def test_a_watch_that_raises_fails_only_the_owner_that_needs_it(caplog):
    def template(shelf):
        shelf.get(SECRET, 7 if shelf.name == "odd" else "token")
        return Template()

    controller = Books(a="1").controller(template=template, reads=[SECRET.by_name()])
    world = world_with_shelves(controller, [NAMESPACE])
    world.add_shelf("odd")
    world.run(30)
    assert (world.reason(), world.reason("odd")) == ("Published", "CacheBehind")
    assert "secrets/7" in world.ready("odd")["message"]
    assert caplog.text.count("Traceback") == 1


def test_no_owner_stays_ready_when_a_process_starts_without_the_kind_of_the_children():
    books = Books(a="1")
    world = world_with_shelves(books.controller(), [NAMESPACE])
    world.run()
    world.restart()
    books.files = {"a": "2"}
    with without_crd(world, CONFIG_MAP):
        world.run()
        assert (world.reason(), world.files()) == ("CacheBehind", {"a": "1"})
        assert "waiting for the CRD configmaps" in world.leader.manager.unready()[0]
    world.run(5)
    assert (world.reason(), world.files()) == ("Published", {"a": "2"})
    assert world.leader.manager.unready() == []


def test_a_failing_lookup_is_reported_although_its_name_has_stray_bytes(caplog):
    caplog.set_level("ERROR", "slicekit")  # pytest-xdist cannot pass on a log with such bytes.

    def template(shelf):
        shelf.get(SECRET, "\udcff")
        return Template()

    controller = Books(a="1").controller(template=template, reads=[SECRET.by_name()])
    world = world_with_shelves(controller, [NAMESPACE])
    world.leader.link(SECRET).fail(400)
    world.run()
    assert world.reason() == "CacheBehind"
