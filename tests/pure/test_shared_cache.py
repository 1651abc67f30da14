"""Claims, views and the shared store. The watches are never started: the test plays their part."""

import random
import time

import orjson
import pytest

from slicekit.controller.cache.claims import ALL, LINGER_SECONDS, MAX_NAMES, MAX_NAMESPACES, Scope
from slicekit.controller.cache.shared import SharedCache
from slicekit.controller.cache.shared_view import SharedView
from slicekit.controller.cache.watch import Cluster
from slicekit.controller.kinds import NODE, POD, SECRET, key_of
from slicekit.labels import Selector

IPS, NODE_NAMES = POD.only("status.podIP"), POD.only("spec.nodeName")
MANY = [f"n{number}" for number in range(MAX_NAMESPACES + 1)]


def pod(key, ip="1", node="x"):
    namespace, name = key.split("/")
    metadata = {"namespace": namespace, "name": name, "resourceVersion": "1"}
    return {"metadata": metadata, "spec": {"nodeName": node}, "status": {"podIP": ip}}


class Shared:
    def __init__(self, kind=IPS, namespaces=()):
        self.cluster = Cluster("", None, namespaces)
        self.cache = SharedCache(self.cluster, kind)

    @property
    def watches(self):
        return {watch.scope: watch for watch in self.cluster.watches}

    def view(self, kind, *namespaces):
        """The view, and the list that its changes go to."""
        changes = []
        view = SharedView(
            self.cache, kind, lambda *change: changes.append(change), lambda: None, lambda: None
        )
        for namespace in namespaces:
            view.acquire(namespace)
        return view, changes

    def put(self, scope, obj, version):
        encoded = orjson.dumps(obj)
        self.watches[scope].put(key_of(obj), self.cache.decoder()(encoded), encoded, version)

    async def list(self, scope, objects, version):
        for _ in self.listing(scope, objects, version):
            pass
        await self.end_list(scope, version)

    def listing(self, scope, objects, version):
        """Starts a list, and returns an iterator that takes one object at each step."""
        watch = self.watches[scope]
        watch.informer.progress.begin(0)
        unseen = watch.list_started()
        return ((self.put(scope, obj, version), unseen.discard(key_of(obj))) for obj in objects)

    async def end_list(self, scope, version):
        watch = self.watches[scope]
        await watch.list_ended(watch.unseen, version)
        watch.informer.progress.listed(version, 0, time.monotonic())
        watch.progressed()

    def let_linger_pass(self):
        self.cache.expire(time.monotonic() + LINGER_SECONDS + 1)


async def test_views_share_a_watch_and_each_has_its_own_fields():
    shared = Shared()
    ips, ip_changes = shared.view(IPS, "a")
    await shared.list(Scope("a"), [pod("a/p")], 1)
    nodes, node_changes = shared.view(NODE_NAMES, "a")
    assert not nodes.lag("a").is_usable
    assert ips.lag("a") is None or ips.lag("a").is_usable
    await shared.list(Scope("a"), [pod("a/p")], 2)
    assert (ips.lag("a"), nodes.lag("a"), list(shared.watches)) == (None, None, [Scope("a")])
    metadata = {"namespace": "a", "name": "p"}
    assert ips.get("a/p") == {"metadata": metadata, "status": {"podIP": "1"}}
    assert nodes.get("a/p") == {"metadata": metadata, "spec": {"nodeName": "x"}}
    node_changes.clear()
    before = ips.get("a/p")
    shared.put(Scope("a"), pod("a/p", ip="2"), 3)
    assert ip_changes == [("a/p", None, before), ("a/p", before, ips.get("a/p"))]
    assert node_changes == []


async def test_only_whole_objects_keep_their_version():
    shared = Shared(POD)
    (whole, _), (ips, _) = shared.view(POD, ""), shared.view(IPS, "")
    await shared.list(ALL, [pod("a/p")], 1)
    assert whole.get("a/p") == pod("a/p")
    assert "resourceVersion" not in ips.get("a/p")["metadata"]


async def test_a_view_hears_only_of_what_it_has_claimed_and_nothing_once_closed():
    shared = Shared()
    (_, everywhere), (view, changes) = shared.view(IPS, ""), shared.view(IPS, "a")
    await shared.list(ALL, [pod("a/p"), pod("b/p")], 1)
    view.close()
    shared.put(ALL, pod("a/q"), 2)
    assert ([key for key, *_ in changes], len(everywhere)) == (["a/p"], 3)


async def test_a_listener_that_raises_does_not_keep_a_change_from_the_others(caplog):
    shared = Shared()
    SharedView(shared.cache, IPS, lambda *_: 1 / 0, lambda: None, lambda: None).acquire("a")
    _, changes = shared.view(IPS, "a")
    await shared.list(Scope("a"), [pod("a/p")], 1)
    assert len(changes) == 1
    assert "ZeroDivisionError" in caplog.text


async def test_a_released_claim_lingers_and_then_its_objects_go_unannounced():
    shared = Shared()
    view, changes = shared.view(IPS, "a", "a")
    await shared.list(Scope("a"), [pod("a/p")], 1)
    view.release("a")
    shared.let_linger_pass()
    view.release("a")
    shared.cache.expire(time.monotonic())
    assert (view.lag("a"), view.keys("a")) == (None, ["a/p"])
    shared.let_linger_pass()
    assert (shared.watches, view.keys(""), len(changes)) == ({}, [], 1)
    assert not view.lag("a").is_usable


async def test_the_namespaces_of_the_process_are_watched_one_by_one_and_no_others():
    shared = Shared(namespaces=MANY)
    view, _ = shared.view(IPS, "", "other")
    assert set(shared.watches) == set(map(Scope, MANY))
    for namespace in MANY[1:]:
        await shared.list(Scope(namespace), [], 1)
    shared.watches[Scope("n0")].informer.progress.failed("forbidden", 403, 0, 5)
    shared.watches[Scope("n0")].progressed()
    assert view.lag("n1") is None
    assert view.lag("") == view.lag("n0")
    assert (view.lag("").message, view.lag("").failing_since) == (
        "pods in namespace n0: forbidden",
        5,
    )
    assert "--namespace other" in view.lag("other").message


def test_a_cluster_scoped_kind_has_one_watch_whatever_is_claimed():
    shared = Shared(NODE, namespaces=["a", "b"])
    shared.view(NODE, "", "c")
    assert list(shared.watches) == [ALL]


def test_objects_read_by_name_are_watched_alone_up_to_a_bound():
    shared = Shared(SECRET.by_name())
    view, _ = shared.view(SECRET.by_name(), "a")
    assert "by_name" in view.lag("a").message
    for number in range(MAX_NAMES + 1):
        view.acquire("a", str(number))
    assert set(shared.watches) == {Scope("a", str(number)) for number in range(MAX_NAMES)}
    assert f"more than {MAX_NAMES} secrets" in view.lag("a", str(MAX_NAMES)).message
    view.release("a", "0")
    shared.cache.expire(time.monotonic())
    assert Scope("a", "0") in shared.watches
    shared.cache.expire(time.monotonic() + LINGER_SECONDS)
    assert Scope("a", str(MAX_NAMES)) in shared.watches


def test_narrowing_a_kind_does_not_change_which_kind_it_is():
    one, other = Selector.from_labels({"a": "b"}), Selector.from_labels({"c": "d"})
    kind = SECRET.matching(one).by_name("x").matching(other).only("data")
    assert (kind, str(kind.selector), kind.names) == (SECRET, "a=b,c=d", ("x",))
    with pytest.raises(TypeError, match="Selector"):
        SECRET.matching({"a": "b"})
    with pytest.raises(TypeError, match="names"):
        SECRET.by_name(["x"])


async def test_namespaces_keep_their_own_watches_while_all_namespaces_are_forbidden():
    shared = Shared()
    view, _ = shared.view(IPS, "n0")
    await shared.list(Scope("n0"), [], 1)
    for namespace in MANY:
        view.acquire(namespace)
    shared.watches[ALL].informer.progress.failed("forbidden", 403, 0, 5)
    shared.watches[ALL].progressed()
    assert set(shared.watches) == {ALL, Scope("n0")}
    assert view.lag("n0") is None
    assert "forbidden" in view.lag("n1").message


class Switch:
    """One namespace's history, read by two watches at their own pace. A Pod's IP is its version."""

    def __init__(self, chance, shared):
        self.chance, self.shared, self.log, self.positions = chance, shared, [], {}

    def write(self):
        key, version = f"n0/{self.chance.choice('pqr')}", len(self.log) + 1
        self.log.append((key, self.chance.choice([None, pod(key, version), pod(key, version)])))

    def state(self):
        return [obj for obj in dict(self.log).values() if obj]

    def deliver(self, scope):
        if self.positions[scope] < len(self.log):
            key, obj = self.log[self.positions[scope]]
            self.positions[scope] += 1
            if obj:
                self.shared.put(scope, obj, self.positions[scope])
            else:
                self.shared.watches[scope].remove(key, {}, self.positions[scope])

    def meanwhile(self, scope):
        for _ in range(self.chance.randrange(5)):
            self.chance.choice([self.write, lambda: self.deliver(scope)])()

    async def list(self, scope, running=None):
        version = self.positions[scope] = len(self.log)
        steps = self.shared.listing(scope, self.state(), version)
        while running:
            self.meanwhile(running)
            if not next(steps, None):
                break
        await self.shared.end_list(scope, version)

    def assert_only_forwards(self, changes):
        """Each key's announced states are a subsequence of its history."""
        for key in {key for key, _ in self.log}:
            history = (obj and obj["status"]["podIP"] for each, obj in self.log if each == key)
            heard = [new and new["status"]["podIP"] for each, _, new in changes if each == key]
            assert all(state in history for state in heard)


@pytest.mark.parametrize("seed", range(4))
async def test_a_switch_between_one_watch_and_many_never_goes_back_or_loses_a_change(seed):
    chance = random.Random(seed)
    for _ in range(150):
        shared = Shared()
        view, changes = shared.view(IPS, "n0")
        switch, old, new = Switch(chance, shared), Scope("n0"), ALL
        await switch.list(old)
        for _ in range(4):
            switch.meanwhile(old)
            for namespace in MANY[1:]:
                (view.acquire if new == ALL else view.release)(namespace)
            shared.let_linger_pass()
            assert (set(shared.watches), view.lag("n0")) == ({old, new}, None)
            await switch.list(new, running=old)
            assert (set(shared.watches), view.lag("n0")) == ({new}, None)
            old, new = new, old
        for _ in switch.log:
            switch.deliver(old)
        switch.assert_only_forwards(changes)
        stored = {key: view.get(key)["status"] for key in view.keys("n0")}
        assert stored == {key_of(obj): obj["status"] for obj in switch.state()}


async def test_a_restore_during_a_switch_does_not_make_the_new_list_look_old():
    shared = Shared()
    view, _ = shared.view(IPS, "n0")
    await shared.list(Scope("n0"), [pod("n0/lost")], 100)
    view.acquire("")
    await shared.list(ALL, [pod("n0/restored")], 50)
    assert view.keys("n0") == ["n0/restored"]
