"""Replies and watch events that come late, out of order or never."""

import time

import pytest
from apps import App, new_namespace
from engines import IDENTITY, engine, verbs
from proxy import proxied
from slices import addresses_in, recording
from waiting import eventually

from slicekit.controller.builtin.services import services
from slicekit.controller.kube import progress
from slicekit.controller.testing import ControlPlane, pod, service

A, B, C = "10.1.0.1", "10.1.0.2", "10.1.0.3"


@pytest.fixture
def app(cluster, namespace):
    return App(cluster, namespace)


@pytest.fixture
def behind_proxy(app, tmp_path):
    with (
        proxied(app.cluster, app.namespace, tmp_path) as (proxy, kubeconfig),
        engine(app.cluster, app.namespace, services(IDENTITY), kubeconfig=kubeconfig) as running,
    ):
        running.wait_until_idle()
        yield proxy, running


def once(proxy, method, fault):
    def fault_for(asked, path):
        is_due = asked == method and "/endpointslices" in path and not proxy.faults[fault]
        return fault if is_due else None

    proxy.fault_for = fault_for


def test_a_second_sync_before_our_create_is_seen_makes_no_duplicate(app, behind_proxy):
    proxy, running = behind_proxy
    assert eventually(lambda: proxy.silence_watches("endpointslices"))
    app.add_pod(A)
    running.wait_until_idle()
    app.add_service()
    app.expect_addresses(A)
    app.add_pod(B)
    app.expect_addresses(A, B)
    proxy.reset_watches()  # Now come the echoes of both writes.
    app.add_pod(C)
    app.expect_addresses(A, B, C)
    assert verbs(running.wait_until_idle()) == ["create", "update", "update"]


@pytest.mark.parametrize("fault", ["lose-reply", "reset", "429", "500"])
def test_a_create_that_fails_in_any_way_gives_one_slice(app, behind_proxy, fault):
    proxy, running = behind_proxy
    assert eventually(lambda: proxy.silence_watches("endpointslices"))
    once(proxy, "POST", fault)
    with recording(app.cluster, app.namespace) as recorder:
        app.add_service()
        eventually(app.slices)
        app.add_pod(A)
        app.expect_addresses(A)
        running.wait_until_idle()
        assert [change for change, _ in recorder.take()] == ["ADDED", "MODIFIED"]
    assert proxy.faults[fault] == 1


@pytest.mark.parametrize("method", ["POST", "PUT"])
def test_a_delete_that_overtakes_the_reply_to_our_write_leaves_nothing_stuck(
    app, behind_proxy, method
):
    proxy, running = behind_proxy
    once(proxy, method, "late-reply")
    app.add_service()
    (piece,) = eventually(app.slices)
    if method == "PUT":
        app.add_pod(A)
        app.expect_addresses(A)
    app.api.delete(piece)
    if method == "POST":
        app.add_pod(A)
    app.add_pod(B)
    app.expect_addresses(A, B)
    assert proxy.faults["late-reply"] == 1
    running.wait_until_idle()
    assert len(app.slices()) == 1


def test_an_edit_that_we_have_not_seen_is_not_overwritten(app, behind_proxy):
    proxy, running = behind_proxy
    app.add_service()
    (piece,) = eventually(app.slices)
    running.wait_until_idle()
    assert proxy.silence_watches("endpointslices")
    app.api.patch(piece, {"metadata": {"annotations": {"example.com/note": "mine"}}})
    app.add_pod(A)
    app.expect_addresses(A)
    assert proxy.statuses[409] == 1
    assert app.slices()[0]["metadata"]["annotations"]["example.com/note"] == "mine"


def test_a_collected_slice_is_not_recreated_for_an_owner_that_we_still_see(app, behind_proxy):
    proxy, running = behind_proxy
    app.add_service()
    (piece,) = eventually(app.slices)
    running.wait_until_idle()
    assert proxy.silence_watches("services")
    app.api.delete(app.service)
    app.api.delete(piece)
    eventually(lambda: proxy.statuses[404] >= 2)
    proxy.reset_watches()
    assert running.wait_until_idle() == []


def test_a_watch_that_dies_in_silence_is_replaced(app, monkeypatch, request):
    monkeypatch.setattr(progress, "HEARTBEAT_SECONDS", (1, 2))
    monkeypatch.setattr(progress, "SILENCE_SECONDS", 3)
    proxy, _ = request.getfixturevalue("behind_proxy")
    app.add_service()
    eventually(lambda: proxy.silence_watches("pods"))
    app.add_pod(A)
    app.expect_addresses(A)


def test_an_item_left_in_two_slices_ends_in_one(app):
    app.add_service()
    app.add_pod(A)
    app.add_pod(B)
    with engine(app.cluster, app.namespace, services(IDENTITY)) as running:
        (write,) = running.wait_until_idle()
    twin = {**write.object, "endpoints": write.object["endpoints"][:1]}
    twin["metadata"] |= {"name": f"{app.name}-twin", "resourceVersion": None, "uid": None}
    app.api.create(twin)
    with engine(app.cluster, app.namespace, services(IDENTITY)) as running:
        assert len(running.wait_until_idle()) == 1
    assert addresses_in(app.slices()) == [A, B]


def test_a_service_being_deleted_in_the_foreground_gets_no_new_slice(app):
    app.add_service()
    member = app.add_pod(A)
    with engine(app.cluster, app.namespace, services(IDENTITY), max_per_slice=1) as running:
        running.wait_until_idle()
        app.api.delete(app.service, propagation="Foreground")
        running.wait_until_idle()
        app.add_pod(B)
        app.set_ready(member, False)
        assert verbs(eventually(running.wait_until_idle)) == ["update"]
        app.api.delete(app.slices()[0])  # The garbage collector's part.
        assert running.wait_until_idle() == []
    assert app.slices() == []


def test_a_huge_owner_does_not_starve_a_small_one(app):
    node = app.add_node()["metadata"]["name"]
    app.api.create_all(
        pod(f"p{n}", app.namespace, f"10.2.{n // 200}.{n % 200 + 1}", labels={"a": "b"}, node=node)
        for n in range(520)  # More than a page of a list.
    )
    app.api.create(service("huge", app.namespace, selector={"a": "b"}))
    limits = {"qps": 20, "burst": 1, "max_per_slice": 5}
    with (
        recording(app.cluster, app.namespace) as recorder,
        engine(app.cluster, app.namespace, services(IDENTITY), **limits) as running,
    ):
        eventually(recorder.take)
        app.add_service()
        recorder.take()
        eventually(app.slices)
        writes = running.wait_until_idle()
        later = [each["metadata"]["name"].startswith("huge") for _, each in recorder.take()]
    assert all(later) or later.index(False) < 10
    assert later.count(True) > 50
    assert len(addresses_in(each.object for each in writes)) == 520
    assert verbs(writes) == ["create"] * 105


def test_everything_converges_after_a_restart_of_the_server_and_a_compaction(tmp_path, caplog):
    caplog.set_level("INFO")
    with ControlPlane(apiserver_flags=["--watch-cache=false"]) as cluster:
        app = App(cluster, new_namespace(cluster))
        app.add_service()
        first = app.add_pod(A)
        with (
            proxied(cluster, app.namespace, tmp_path) as (proxy, kubeconfig),
            engine(cluster, app.namespace, services(IDENTITY), kubeconfig=kubeconfig) as running,
        ):
            running.wait_until_idle()
            cluster.restart_apiserver()
            app.add_pod(B)
            app.expect_addresses(A, B)
            assert verbs(running.wait_until_idle()) == ["update"]

            eventually(lambda: proxy.silence_watches("pods"))
            eventually(lambda: proxy.silence_watches("endpointslices"))
            app.api.delete(first)
            app.add_pod(C)
            app.api.delete(app.slices()[0])
            cluster.compact()
            proxy.reset_watches()
            app.expect_addresses(B, C)
            # A failed update can repair the slice while its watch is still backing off.
            resources = "pods", "endpointslices.discovery.k8s.io"
            lines = [f"listing {each} in namespace {app.namespace} again" for each in resources]
            eventually(lambda: all(line in caplog.text for line in lines))
            running.wait_until_idle()
            app.expect_addresses(B, C)


def test_resyncs_under_churn_find_nothing_to_correct(app):
    """`engine` asserts that they repair nothing."""
    app.add_service()
    with engine(
        app.cluster, app.namespace, services(IDENTITY), max_per_slice=2, resync_seconds=0.02
    ) as running:
        pods = [app.add_pod(f"10.1.0.{number}") for number in range(1, 9)]
        for member in pods * 3:
            app.set_ready(member, False)
            app.set_ready(member, True)
        running.settle()
        time.sleep(0.5)
        assert running.settle() == []
