"""Whatever the server refuses, delays or alters, what is published stays and the rest goes on."""

import threading
import uuid
from contextlib import ExitStack
from itertools import count

import pytest
from admission import policy, webhook
from engines import IDENTITY, Library, engine, verbs
from engines import Shelf as Owner
from slices import addresses_in, endpoints_in, slices_of
from waiting import eventually_equal

from slicekit.controller import Controller, EndpointSlices, Polled, endpoint


def addresses(*numbers):
    return sorted(f"10.0.{number // 250}.{number % 250 + 1}" for number in numbers)


class Backends(Library):
    """One owner, whose endpoints the test sets."""

    def __init__(self, cluster, namespace):
        super().__init__(cluster, namespace)
        self.owner = self.add()
        self.items = []
        self._changes = count()

    def give(self, wanted, *, port=80, unready=()):
        self.items = [endpoint(a, ports={"http": port}, ready=a not in unready) for a in wanted]
        annotations = {"change": str(next(self._changes))}
        self.api.patch(self.owner, {"metadata": {"annotations": annotations}})

    def running(self, max_items=10):
        async def fetch(_):
            return self.items

        shape = EndpointSlices(max_items=max_items)
        source = Polled(fetch, interval=None, empty_wait=0)
        controller = Controller(IDENTITY, owner=Owner, children=shape, source=source)
        return engine(self.cluster, self.namespace, controller, is_batching=False)

    def settle(self, **options):
        """Starts afresh, as after a restart."""
        with self.running(**options) as started:
            return started.settle(20)

    def children(self):
        return slices_of(self.cluster, self.namespace)

    def stored(self):
        return addresses_in(self.children())

    def ports(self):
        return {child["ports"][0]["port"] for child in self.children()}

    def ready(self):
        found = endpoints_in(self.children())
        return sorted(each["addresses"][0] for each in found if each["conditions"]["ready"])


@pytest.fixture
def backends(cluster, namespace):
    return Backends(cluster, namespace)


@pytest.fixture
def admit(cluster, namespace):
    """Registers a webhook for the rest of the test."""
    with ExitStack() as stack:
        yield lambda *a, **options: stack.enter_context(webhook(cluster, namespace, *a, **options))


def forbidding(*forbidden):
    return lambda child: "forbidden address" if {*addresses_in([child])} & {*forbidden} else None


# Refusals.


def test_a_refused_port_change_keeps_every_endpoint(backends, cluster, namespace):
    is_empty = "object.endpoints == null || size(object.endpoints) == 0"
    rule = f"{is_empty} || object.ports.all(p, p.port != 22)"
    wanted = addresses(*range(30))
    backends.give(wanted)
    with policy(cluster, namespace, rule, "no port 22"), backends.running() as started:
        started.settle()
        backends.give(wanted, port=22)
        assert started.settle() == []
        assert "no port 22" in backends.expect_reason("ItemSkipped")
        assert (backends.stored(), backends.ports()) == (wanted, {80})

        backends.give(wanted[1:], port=22)
        eventually_equal(backends.stored, wanted[1:], timeout=10)

        backends.give(wanted[1:], port=81)
        started.settle()
        assert (backends.stored(), backends.ports()) == (wanted[1:], {81})
        backends.expect_reason("Published")


def test_a_restart_during_a_refused_port_change_keeps_every_endpoint(backends, admit):
    backends.give(wanted := addresses(*range(30)))
    backends.settle()
    admit(lambda child: "no" if child["endpoints"] and child["ports"][0]["port"] == 22 else None)
    backends.give(wanted, port=22)
    assert backends.settle() == []
    assert backends.stored() == wanted


@pytest.mark.parametrize("code", [403, 409, 500])
def test_a_later_policy_against_one_stored_item_does_not_freeze_its_slice(backends, admit, code):
    banned, failed, *others, new = addresses(*range(8))
    backends.give([banned, failed, *others])
    with backends.running() as started:
        started.settle()
        admit(forbidding(banned)).denial_code = code
        backends.give([banned, failed, *others, new], unready=[failed])
        started.settle()
        assert (backends.stored(), backends.ready()) == ([failed, *others, new], [*others, new])
        assert banned in backends.expect_reason("ItemSkipped")


def test_a_later_policy_against_most_of_a_slice_leaves_it_and_new_items_go_on(backends, admit):
    *old, new = addresses(*range(9))
    backends.give(old)
    with backends.running() as started:
        started.settle()
        admit(forbidding(*old))
        backends.give([*old, new])
        started.settle()
        assert backends.stored() == [*old, new]


@pytest.mark.parametrize(
    "review",
    [
        lambda child: "no endpoints" if child["endpoints"] else None,
        lambda child: "no slices",
        lambda child: f"no slices (request {uuid.uuid4()})",
    ],
    ids=["every item", "every slice", "in new words each time"],
)
def test_refusing_all_of_many_items_costs_few_requests(backends, admit, review):
    hook = admit(review)
    backends.give(addresses(*range(2000)))
    with backends.running(max_items=100) as started:
        assert started.settle() == []
        assert backends.status()["conditions"][0]["status"] == "False"
    assert len(hook.requests) <= 80


def test_a_write_that_only_dry_runs_allow_costs_few_requests(backends, admit):
    hook = admit(lambda child: "the audit log is full")
    hook.dry_run_review = lambda child: None
    backends.give(wanted := addresses(*range(300)))
    with backends.running(max_items=100) as started:
        assert started.settle() == []
        assert len(hook.requests) <= 80
        hook.review = hook.dry_run_review
        eventually_equal(backends.stored, wanted, timeout=20)


def test_items_that_are_refused_only_together_cause_no_loop(backends, admit):
    hook = admit(lambda child: "5 at most" if len(child["endpoints"] or ()) > 5 else None)
    backends.give(addresses(*range(10)))
    with backends.running() as started:
        started.settle(20)
        assert "5 at most" in backends.expect_reason("ItemSkipped")
        assert backends.status()["items"] == len(backends.stored()) == 5
    assert len(hook.requests) <= 40


def test_allowed_items_among_many_refused_ones_are_published(backends, admit):
    wanted = addresses(*range(200))
    admit(forbidding(*wanted[::10]))
    backends.give(wanted)
    backends.settle(max_items=100)
    assert backends.stored() == sorted({*wanted} - {*wanted[::10]})


def test_a_quota_holds_back_only_the_slices_that_it_refuses(backends, cluster, namespace):
    def set_quota(hard, used):
        resource = "count/endpointslices.discovery.k8s.io"
        head = {"apiVersion": "v1", "kind": "ResourceQuota", "spec": {"hard": {resource: hard}}}
        status = {"hard": {resource: hard}, "used": {resource: used}}
        metadata = {"name": "slices", "namespace": namespace}
        cluster.api.apply({**head, "metadata": metadata, "status": status})

    set_quota("2", "0")
    backends.give(wanted := addresses(*range(30)))
    with backends.running() as started:
        assert "exceeded quota" in backends.expect_reason("WriteFailed")
        stored = backends.stored()
        eventually_equal(lambda: backends.status()["items"], 20)

        backends.give(wanted, unready=stored[:1])
        started.settle()
        assert backends.ready() == stored[1:]

        backends.give(wanted, port=81)
        eventually_equal(backends.ports, {81}, timeout=10)
        assert backends.stored() == stored

        set_quota("3", "2")
        backends.expect_reason("Published")
        assert backends.stored() == wanted


def test_a_quota_that_runs_out_during_a_search_blames_no_item(backends, admit):
    *allowed, banned = addresses(*range(8))

    def review(child):
        names = [each["metadata"]["name"] for each in backends.children()]
        is_over_quota = names and child["metadata"]["name"] not in names
        return "one slice at most" if is_over_quota else forbidding(banned)(child)

    admit(review)
    backends.give([*allowed, banned])
    backends.settle()
    assert backends.stored() == allowed


def test_a_refused_item_is_found_although_every_dry_run_passes(backends, admit):
    banned, *allowed = wanted = addresses(*range(100))
    admit(forbidding(banned)).dry_run_review = lambda child: None
    backends.give(wanted)
    backends.settle(max_items=100)
    assert backends.stored() == allowed


def test_a_slice_whose_deletion_is_refused_stops_carrying_traffic(backends, admit):
    backends.give(addresses(*range(3)))
    with backends.running() as started:
        started.settle()
        rule = {
            "apiGroups": ["*"],
            "apiVersions": ["*"],
            "resources": ["endpointslices", "configmaps"],
        }
        hook = admit(lambda child: None, rules=[rule | {"operations": ["*"]}])
        answer = hook.answer
        hook.answer = lambda r: answer(r) if r["object"] else {"allowed": False}
        backends.give([])
        backends.expect_reason("WriteFailed")
        eventually_equal(backends.stored, [], timeout=5)


def test_a_policy_that_only_warns_is_logged_once(backends, cluster, namespace, caplog):
    with policy(cluster, namespace, "false", "slices are frowned upon", action="Warn"):
        backends.give(addresses(*range(30)))
        assert verbs(backends.settle()) == ["create"] * 3
    assert caplog.text.count("slices are frowned upon") == 1
    backends.expect_reason("Published")


# Delays.


def test_a_write_outlasts_two_webhooks_that_hang_and_fail_open(backends, admit):
    ended = threading.Event()
    hooks = [
        admit(
            lambda _: ended.wait(30) and None, kind=kind, failurePolicy="Ignore", timeoutSeconds=6
        )
        for kind in ("Mutating", "Validating")
    ]
    backends.give(addresses(1))
    try:
        assert verbs(backends.settle()) == ["create"]
    finally:
        ended.set()
    assert [len(hook.requests) for hook in hooks] == [1, 1]


def test_a_broken_webhook_that_fails_closed_blames_no_item(backends, admit):
    def hang_up(_):
        raise ConnectionResetError

    hook = admit(hang_up)
    backends.give(wanted := addresses(*range(5)))
    with backends.running():
        assert "failed calling webhook" in backends.expect_reason("WriteFailed")
        hook.review = lambda _: None
        backends.expect_reason("Published")
    assert backends.stored() == wanted
    assert not any(request["dryRun"] for request in hook.requests)


# Changes.


def add_label(child):
    child["metadata"]["labels"]["example.com/team"] = "a"


def add_changing_marks(child):
    for part in ("labels", "annotations"):
        child["metadata"][part]["example.com/request"] = uuid.uuid4().hex


def add_field(child):
    for each in child["endpoints"]:
        each["zone"] = "a"


def add_field_and_changing_marks(child):
    add_field(child)
    add_changing_marks(child)


def add_header_field(child):
    child["ports"][0]["appProtocol"] = "http"


def add_item(child):
    if "10.9.9.9" not in addresses_in([child]):
        child["endpoints"].append({"addresses": ["10.9.9.9"], "conditions": {"ready": True}})


def reorder_items(child):
    child["endpoints"].sort(key=lambda each: each["addresses"], reverse=True)


def alter_items(child):
    for each in child["endpoints"]:
        each["conditions"]["serving"] = False


def alter_header(child):
    child["ports"][0]["port"] = 15001


def remove_item(child):
    child["endpoints"] = [e for e in child["endpoints"] if e["addresses"] != addresses(1)]


def alter_key(child):
    for each in child["endpoints"]:
        if each["addresses"] == addresses(1):
            each["addresses"] = ["10.9.9.9"]


ADDITIONS = [
    add_label,
    add_changing_marks,
    add_field,
    add_field_and_changing_marks,
    add_header_field,
    add_item,
    reorder_items,
]


@pytest.mark.parametrize("review", [*ADDITIONS, alter_items, alter_header, remove_item, alter_key])
def test_what_a_webhook_changes_is_not_written_again(backends, admit, review):
    admit(review)
    backends.give(wanted := addresses(*range(6)))
    with backends.running(max_items=4) as started:
        assert verbs(started.settle(20))[:2] == ["create"] * 2
        backends.give(wanted, unready=wanted[:1])
        assert verbs(started.settle(20)) == ["update"]
        backends.expect_reason("ItemSkipped" if review in (remove_item, alter_key) else "Published")
        assert backends.status()["items"] == len(backends.stored())
    before = backends.children()
    writes = backends.settle(max_items=4)
    if review is alter_key:  # A restart tries a refused item again, which stores its altered form.
        assert verbs(writes) == ["update"]
    else:
        assert backends.children() == before
    if review in ADDITIONS:
        assert writes == []


def test_a_webhook_that_removes_every_item_causes_no_loop(backends, admit):
    hook = admit(lambda child: child.update(endpoints=[]))
    backends.give(addresses(*range(5)))
    backends.settle()
    assert "admission removes it" in backends.expect_reason("ItemSkipped")
    assert backends.status()["items"] == 0
    assert len(hook.requests) == 1


def test_a_changed_annotation_does_not_make_a_webhooks_field_a_difference(backends, admit):
    admit(add_field)
    backends.give(addresses(1))
    with backends.running() as started:
        started.settle()
        (child,) = backends.children()
        for value in ("one", "two", None):
            backends.api.patch(child, {"metadata": {"annotations": {"example.com/seen": value}}})
            assert started.settle() == []


@pytest.mark.parametrize("part", ["annotations", "labels"])
@pytest.mark.parametrize("review", [lambda _: None, add_field], ids=["alone", "with a webhook"])
def test_a_controller_that_marks_slices_during_churn_is_no_rival(backends, admit, part, review):
    admit(review)
    backends.give(wanted := addresses(*range(5)))
    with backends.running() as started:
        started.settle()
        (child,) = backends.children()
        for turn in range(15):
            backends.api.patch(child, {"metadata": {part: {"example.com/seen": str(turn)}}})
            failed = wanted[turn % 5]
            backends.give(wanted, unready=[failed])
            eventually_equal(backends.ready, sorted({*wanted} - {failed}), timeout=10)
        backends.expect_reason("Published")
    assert "Contested" not in [e["reason"] for e in backends.api.list("Event", backends.namespace)]
