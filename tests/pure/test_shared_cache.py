"""Claims, views and the shared store. The watches are never started: the test plays their part."""

import time

import orjson
import pytest

from slicekit.controller.cache.plan import (
    ALL,
    LINGER_SECONDS,
    MAX_NAMES,
    MAX_NAMES_IN_ALL,
    MAX_NAMESPACES,
    Scope,
)
from slicekit.controller.cache.shared import SharedCache, SharedView
from slicekit.controller.cache.watch import Cluster
from slicekit.controller.cache.watches import Watches
from slicekit.controller.kinds import NODE, POD, SECRET, key_of
from slicekit.controller.kube.fields import decoder_of, fields_of, with_version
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
        self.cache = SharedCache(self.cluster, kind, fields_of(kind))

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

    def put(self, scope, obj):
        encoded = orjson.dumps(obj)
        decoded = decoder_of(with_version(self.cache.fields))(encoded)
        self.watches[scope].put(key_of(obj), decoded, encoded)

    async def list(self, scope, objects):
        watch = self.watches[scope]
        watch.informer.progress.begin(0)
        gone = watch.list_started() - set(map(key_of, objects))
        for obj in objects:
            self.put(scope, obj)
        await watch.list_ended(gone)
        watch.informer.progress.listed(1, 0, time.monotonic())
        watch.progressed()

    def fail(self, scope, status):
        for _ in range(2):
            self.watches[scope].informer.progress.failed("refused", status, 0, 5)
        self.watches[scope].progressed()

    def let_linger_pass(self):
        self.cache.tick(time.monotonic() + LINGER_SECONDS + 1)


async def test_views_share_a_watch_and_each_has_its_own_fields():
    shared = Shared(POD.only("status.podIP", "spec.nodeName"))
    ips, ip_changes = shared.view(IPS, "a")
    await shared.list(Scope("a"), [pod("a/p")])
    nodes, node_changes = shared.view(NODE_NAMES, "a")
    assert (ips.lag("a"), nodes.lag("a"), list(shared.watches)) == (None, None, [Scope("a")])
    metadata = {"namespace": "a", "name": "p"}
    assert ips.get("a/p") == {"metadata": metadata, "status": {"podIP": "1"}}
    assert nodes.get("a/p") == {"metadata": metadata, "spec": {"nodeName": "x"}}
    before = ips.get("a/p")
    shared.put(Scope("a"), pod("a/p", ip="2"))
    assert ip_changes == [("a/p", None, before), ("a/p", before, ips.get("a/p"))]
    assert node_changes == []


async def test_only_whole_objects_keep_their_version():
    shared = Shared(POD)
    (whole, _), (ips, _) = shared.view(POD, ""), shared.view(IPS, "")
    await shared.list(ALL, [pod("a/p")])
    assert whole.get("a/p") == pod("a/p")
    assert "resourceVersion" not in ips.get("a/p")["metadata"]


async def test_a_view_hears_only_of_what_it_has_claimed_and_nothing_once_closed():
    shared = Shared()
    (_, everywhere), (view, changes) = shared.view(IPS, ""), shared.view(IPS, "a")
    await shared.list(ALL, [pod("a/p"), pod("b/p")])
    view.close()
    shared.put(ALL, pod("a/q"))
    assert ([key for key, *_ in changes], len(everywhere)) == (["a/p"], 3)


async def test_a_listener_that_raises_does_not_keep_a_change_from_the_others(caplog):
    shared = Shared()
    SharedView(shared.cache, IPS, lambda *_: 1 / 0, lambda: None, lambda: None).acquire("a")
    _, changes = shared.view(IPS, "a")
    await shared.list(Scope("a"), [pod("a/p")])
    assert len(changes) == 1
    assert "ZeroDivisionError" in caplog.text


async def test_a_released_claim_lingers_and_then_its_objects_go_unannounced():
    shared = Shared()
    view, changes = shared.view(IPS, "a", "a")
    await shared.list(Scope("a"), [pod("a/p")])
    view.release("a")
    shared.let_linger_pass()
    view.release("a")
    shared.cache.tick(time.monotonic())
    assert (view.lag("a"), view.keys("a")) == (None, ["a/p"])
    shared.let_linger_pass()
    assert (shared.watches, view.keys(""), len(changes)) == ({}, [], 1)
    assert not view.lag("a").is_usable


async def test_the_namespaces_of_the_process_are_watched_one_by_one_and_no_others():
    shared = Shared(namespaces=MANY)
    view, _ = shared.view(IPS, "", "other")
    assert set(shared.watches) == set(map(Scope, MANY))
    for namespace in MANY[1:]:
        await shared.list(Scope(namespace), [])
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
    shared.cache.tick(time.monotonic())
    assert Scope("a", "0") in shared.watches
    shared.cache.tick(time.monotonic() + LINGER_SECONDS)
    assert Scope("a", str(MAX_NAMES)) in shared.watches


def test_narrowing_a_kind_does_not_change_which_kind_it_is():
    one, other = Selector.from_labels({"a": "b"}), Selector.from_labels({"c": "d"})
    kind = SECRET.matching(one).by_name("x").matching(other).only("data")
    assert (kind, str(kind.selector), kind.names) == (SECRET, "a=b,c=d", ("x",))
    with pytest.raises(TypeError, match="Selector"):
        SECRET.matching({"a": "b"})
    with pytest.raises(TypeError, match="names"):
        SECRET.by_name(["x"])


def test_declared_kinds_share_a_store_and_an_undeclared_field_gets_its_own():
    watches = Watches(None, (), kinds=[IPS, NODE_NAMES])
    counts = []
    for kind in (IPS, NODE_NAMES, POD.only("status.phase")):
        watches.view(kind, print, lambda: None).acquire("a")
        counts.append(len(watches._watches()))
    assert counts == [1, 1, 2]


def test_greedy_namespaces_share_the_watches_by_name_with_a_late_and_modest_one():
    shared = Shared(SECRET.by_name())
    view, _ = shared.view(SECRET.by_name())
    for namespace in MANY[:6]:
        for number in range(MAX_NAMES):
            view.acquire(namespace, str(number))
    for name in "abc":
        view.acquire("modest", name)
    assert len(shared.watches) == MAX_NAMES_IN_ALL
    assert {Scope("modest", name) for name in "abc"} <= set(shared.watches)


def test_names_past_the_bound_cause_no_new_plan(monkeypatch):
    shared, plans = Shared(SECRET.by_name()), []
    view, _ = shared.view(SECRET.by_name())
    update = shared.cache.plan.update
    monkeypatch.setattr(shared.cache.plan, "update", lambda: plans.append(update()))
    for number in range(3 * MAX_NAMES):
        view.acquire("greedy", str(number))
    assert len(plans) == len(shared.watches) == MAX_NAMES


async def test_a_switch_between_one_watch_and_many_keeps_the_store_usable_and_loses_no_change():
    shared = Shared()
    view, changes = shared.view(IPS, "n0")
    await shared.list(Scope("n0"), [pod("n0/kept"), pod("n0/first")])
    shared.cache.plan.may_widen = True
    for namespace in MANY[1:]:
        view.acquire(namespace)
    assert set(shared.watches) == {ALL}
    assert (view.lag("n0").is_usable, view.lag("n1").is_usable) == (True, False)
    await shared.list(ALL, [pod("n0/kept"), pod("n0/second"), pod("other/p")])
    for namespace in MANY[1:]:
        view.release(namespace)
    shared.let_linger_pass()
    assert (set(shared.watches), view.lag("n0").is_usable) == ({Scope("n0")}, True)
    await shared.list(Scope("n0"), [pod("n0/kept")])
    assert (view.keys(""), view.lag("n0")) == (["n0/kept"], None)
    heard = [(key, bool(new)) for key, _, new in changes[2:]]
    assert heard == [("n0/second", True), ("n0/first", False), ("n0/second", False)]


async def test_a_switch_hides_neither_a_failure_nor_the_need_to_catch_up():
    shared = Shared()
    view, _ = shared.view(IPS, "n0")
    await shared.list(Scope("n0"), [])
    shared.fail(Scope("n0"), 500)
    shared.cache.plan.may_widen = True
    view.acquire("")
    assert (view.lag("n0").is_usable, view.lag("n0").failing_since) == (True, 5)
    shared.watches[ALL].informer.catch_up()
    assert not view.lag("n0").is_usable


async def test_namespaces_get_their_own_watches_when_the_right_to_all_goes():
    shared = Shared()
    view, _ = shared.view(IPS, "", "n0")
    await shared.list(ALL, [pod("n0/p")])
    shared.fail(ALL, 403)
    assert set(shared.watches) == {Scope("n0")}
    await shared.list(Scope("n0"), [pod("n0/p")])
    assert view.lag("n0") is None
    assert (view.lag("").message, view.lag("").is_usable) == ("pods: refused", False)
