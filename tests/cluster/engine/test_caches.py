"""Caches that are stale, and what a controller does about them."""

import shutil
import time

import pytest
from apps import new_namespace
from engines import IDENTITY, engine
from operating import (
    NODE_RULES,
    SERVICES_RULES,
    add_pod,
    add_service,
    grant,
    leader_of,
    replica,
    wait_for_pod,
)
from planes import FragilePlane
from proxy import proxied
from slices import addresses_in, recording, slices_of
from waiting import eventually, eventually_equal
from watching import open_view, until, watching

from slicekit.controller.builtin.services import services
from slicekit.controller.kinds import POD
from slicekit.controller.kube import collection, liveness, progress
from slicekit.controller.testing import service


@pytest.fixture(scope="module")
def plane():
    with FragilePlane() as plane:
        yield plane


def add_second_service(cluster, namespace):
    selector = {"app": "web"}
    cluster.api.create(service("two", namespace, selector=selector, publishNotReadyAddresses=True))


def advance_version(plane):
    return int(plane.api.get("Namespace", new_namespace(plane))["metadata"]["resourceVersion"])


def test_a_new_leader_whose_watch_lags_removes_no_endpoint(plane, tmp_path):
    namespace = new_namespace(plane)
    add_service(plane, namespace)
    add_pod(plane, namespace, 1)
    with (
        plane.second_apiserver() as (lagging, hears_from_etcd),
        proxied(plane, namespace, tmp_path) as (proxy, kubeconfig),
        replica(plane, namespace) as leader,
    ):
        proxy.server_for = lambda url: "watch" in url.query and "/pods" in url.path and lagging
        leader_of(leader)
        with replica(plane, namespace, kubeconfig=kubeconfig) as standby:
            eventually(lambda: "standing by" in standby.log)
            hears_from_etcd.clear()
            wait_for_pod(plane, namespace, 2)
            with recording(plane, namespace) as writes:
                leader.stop()
                add_second_service(plane, namespace)
                eventually(lambda: slices_of(plane, namespace, "two"))
                written = [addresses_in([each]) for _, each in writes.take()]
    assert written == [["10.0.0.1", "10.0.0.2"]]


def test_a_restore_is_noticed_though_versions_have_passed_ours(plane, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "VERIFY_AFTER_SECONDS", (1, 1))
    namespace = new_namespace(plane)
    add_service(plane, namespace)
    add_pod(plane, namespace, 1)
    plane.snapshot()
    with (
        proxied(plane, namespace, tmp_path) as (proxy, kubeconfig),
        engine(plane, namespace, services(IDENTITY), kubeconfig=kubeconfig),
    ):
        for _ in range(20):
            advance_version(plane)  # So that the restored server restarts below all our versions.
        wait_for_pod(plane, namespace, 2)
        ours = advance_version(plane)
        proxy.fault_for = lambda *_: "reset"
        plane.restore()
        add_second_service(plane, namespace)
        add_pod(plane, namespace, 3)
        while advance_version(plane) <= ours:
            pass
        proxy.fault_for = lambda *_: None
        for name in ("web", "two"):
            eventually_equal(
                lambda name=name: addresses_in(slices_of(plane, namespace, name)),
                ["10.0.0.1", "10.0.0.3"],
                timeout=30,
            )


async def test_a_remote_whose_kubeconfig_names_another_cluster_is_listed_again(
    cluster, namespace, plane, tmp_path, monkeypatch
):
    monkeypatch.setattr(liveness, "CHECK_SECONDS", 0.5)
    plane.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    add_pod(plane, namespace, 1)
    add_pod(cluster, namespace, 2)
    kubeconfig = shutil.copy(cluster.kubeconfig, tmp_path)
    async with watching(cluster.kubeconfig, east=kubeconfig) as layer:
        view = open_view(layer, POD.only(), namespace, cluster="east")
        await until(lambda: view.keys("") == [f"{namespace}/web-2"])
        shutil.copy(plane.kubeconfig, kubeconfig)
        await until(lambda: view.keys("") == [f"{namespace}/web-1"], timeout=15)


async def test_a_server_that_has_lost_its_etcd_is_noticed(plane, tmp_path, monkeypatch):
    monkeypatch.setattr(liveness, "CHECK_SECONDS", 0.2)
    monkeypatch.setattr(collection, "PROBE_SECONDS", 1)
    namespace = new_namespace(plane)
    with (
        plane.second_apiserver() as (second, hears_from_etcd),
        proxied(plane, namespace, tmp_path) as (proxy, kubeconfig),
    ):
        proxy.server_for = lambda _: second
        async with watching(kubeconfig) as layer:
            view = open_view(layer, POD.only(), namespace)
            await until(lambda: not view.lag(namespace))
            hears_from_etcd.clear()
            add_pod(plane, namespace, 1)
            assert (await until(lambda: view.lag(namespace), timeout=15)).failing_since
            hears_from_etcd.set()
            await until(lambda: view.keys("") and not view.lag(namespace))


def test_a_namespace_whose_rights_are_gone_is_reported_and_holds_up_no_other(cluster, namespace):
    a, b = namespace, new_namespace(cluster)
    grant(cluster, a, NODE_RULES)
    for each in (a, b):
        grant(cluster, a, SERVICES_RULES, each)
        add_service(cluster, each)
    arguments = cluster, a, f"--namespace={b}"
    kubeconfig = cluster.kubeconfig_for("slicekit", a)
    with replica(*arguments, kubeconfig=kubeconfig) as leader:
        wait_for_pod(cluster, b, 1)
        with replica(*arguments, kubeconfig=kubeconfig) as standby:
            grant(cluster, a, [], b)
            leader.stop()
            wait_for_pod(cluster, a, 1)
            denied = f'slicekit_namespace_denied{{controller="services",namespace="{b}"}}'
            eventually(lambda: f"{denied} 1" in standby.get("/metrics")[1])
            assert f"namespace {b} may not be read" in standby.log
            assert standby.get("/readyz") == (200, "ok\n")
            assert addresses_in(slices_of(cluster, b)) == ["10.0.0.1"]
            grant(cluster, a, SERVICES_RULES, b)
            wait_for_pod(cluster, b, 2)
            eventually(lambda: f"{denied} 0" in standby.get("/metrics")[1])


def test_readyz_says_why_a_controller_cannot_read(cluster, namespace, tmp_path):
    """With -s, the times are printed. One process loses a right, and one its connections."""
    grant(cluster, namespace, NODE_RULES)
    grant(cluster, namespace, SERVICES_RULES, namespace)
    add_service(cluster, namespace)
    limited = cluster.kubeconfig_for("slicekit", namespace)
    with (
        proxied(cluster, namespace, tmp_path) as (proxy, kubeconfig),
        replica(cluster, namespace, kubeconfig=limited) as denied,
        replica(cluster, namespace, kubeconfig=kubeconfig) as blackholed,
    ):
        started = time.monotonic()
        only_services = SERVICES_RULES[0] | {"resources": ["services"]}
        grant(cluster, namespace, [only_services, *SERVICES_RULES[1:]], namespace)
        proxy.stall_seconds = 60
        proxy.fault_for = lambda _, path: "stall" if "/pods" in path else None
        proxy.silence_watches("pods")
        for process, words in ((denied, "pods is forbidden"), (blackholed, "no answer")):
            eventually(lambda process=process, words=words: words in process.get("/readyz")[1], 50)
            print(f"{words}: {time.monotonic() - started:.1f} s")
            assert (process.get("/readyz")[0], process.get("/healthz")[0]) == (503, 200)
