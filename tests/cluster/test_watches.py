"""The watch layer on a real server, without an engine."""

import asyncio
import gc
import types

import pytest
from apps import new_namespace
from proxy import proxied
from watching import grant, open_view, until, watching

from slicekit.controller.builtin.pods import POD_FIELDS
from slicekit.controller.cache import plan, watches
from slicekit.controller.errors import SlicekitError, first_leaf
from slicekit.controller.kinds import CONFIG_MAP, POD, SECRET, Kind
from slicekit.controller.kube import progress
from slicekit.controller.kube.client import Target, connect
from slicekit.controller.kube.discovery import wait_until_served
from slicekit.controller.testing import pod
from slicekit.labels import Selector


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(progress, "WATCH_SECONDS", (1, 1))
    monkeypatch.setattr(progress, "HEARTBEAT_SECONDS", (1, 1))
    monkeypatch.setattr(watches, "_TICK_SECONDS", 0.05)


def add(cluster, namespace, name, kind=CONFIG_MAP, labels=None, **body):
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    manifest = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}
    return cluster.api.create(manifest | body)


def crd_of(kind):
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": kind.name, "plural": kind.plural}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.resource},
        "spec": {"group": kind.group, "scope": "Namespaced", "names": names, "versions": [version]},
    }


def reading(resource, **more):
    return {"apiGroups": [""], "resources": [resource], "verbs": ["list", "watch"], **more}


async def test_past_the_bound_one_watch_serves_all_namespaces(cluster, namespace):
    add(cluster, namespace, "first")
    async with watching(cluster.kubeconfig) as layer:
        view = open_view(layer, CONFIG_MAP.only("data"), namespace)
        await until(lambda: not view.lag(namespace))
        assert view.keys("") == [f"{namespace}/first"]
        for number in range(plan.MAX_NAMESPACES):
            view.acquire(f"absent-{number}")
        assert view.lag(namespace) is None
        add(cluster, namespace, "second")
        await until(lambda: not view.lags() and len(view.changes) > 1)
        assert view.changes == [(f"{namespace}/first", True), (f"{namespace}/second", True)]
        assert len(layer._watches()) == 1


async def test_past_the_bound_each_namespace_is_watched_if_all_may_not_be(cluster, namespace):
    namespaces = [new_namespace(cluster) for _ in range(plan.MAX_NAMESPACES + 1)]
    for each in namespaces:
        grant(cluster, namespace, each, reading("secrets"))
        add(cluster, each, "one", SECRET)
    reader = cluster.kubeconfig_for("reader", namespace)
    async with watching(cluster.kubeconfig, east=reader) as layer:
        view = open_view(layer, SECRET, *namespaces, cluster="east")
        await until(lambda: not view.lags())
        assert len(view.keys("")) == len(namespaces)


async def test_matching_leaves_other_objects_on_the_server(cluster, namespace):
    chosen = add(cluster, namespace, "chosen", labels={"a": "b"})
    add(cluster, namespace, "other")
    async with watching(cluster.kubeconfig) as layer:
        view = open_view(layer, CONFIG_MAP.matching(Selector.from_labels({"a": "b"})), namespace)
        await until(lambda: not view.lag(namespace))
        cluster.api.patch(chosen, {"metadata": {"labels": None}})
        await until(lambda: not view.keys(namespace))
        assert view.changes == [(f"{namespace}/chosen", True), (f"{namespace}/chosen", False)]


async def test_one_secret_is_followed_without_the_right_to_list_secrets(cluster, namespace):
    odd = "a,metadata.name!=b"
    grant(cluster, namespace, namespace, reading("secrets", resourceNames=["mine", odd]))
    add(cluster, namespace, "other", SECRET)
    async with watching(cluster.kubeconfig_for("reader", namespace)) as layer:
        names = ["mine", odd, "other"]
        view = open_view(layer, SECRET.by_name(), *(f"{namespace}/{name}" for name in names))
        await until(lambda: not view.lag(namespace, "mine") and not view.lag(namespace, odd))
        add(cluster, namespace, "mine", SECRET, stringData={"a": "b"})
        await until(lambda: view.get(f"{namespace}/mine"))
        layer.catch_up()
        await until(lambda: not view.lag(namespace, "mine"))
        await until(lambda: "forbidden" in view.lag(namespace, "other").message)
        assert view.keys("") == [f"{namespace}/mine"]


async def test_a_forbidden_namespace_affects_no_other_and_is_logged_once(cluster, caplog):
    caplog.set_level("INFO", "slicekit")
    a, b = new_namespace(cluster), new_namespace(cluster)
    grant(cluster, a, a, reading("configmaps"))
    add(cluster, b, "kept")
    async with watching(cluster.kubeconfig_for("reader", a), [a, b]) as layer:
        restarts = []
        view = open_view(layer, CONFIG_MAP, "", on_restart=lambda: restarts.append(1))
        await until(lambda: not view.lag(a) and len(restarts) > 2)
        assert not view.lag("").is_usable
        assert f'in the namespace "{b}"' in view.lag(b).message
        caplog.clear()
        binding = grant(cluster, a, b, reading("configmaps"))
        await until(lambda: not view.lag(""))
        cluster.api.delete(binding)
        lag = await until(lambda: view.lag(b))
        assert (lag.is_usable, bool(lag.failing_since), view.lag(a)) == (True, True, None)
        assert view.keys(b) == [f"{b}/kept"]
        await until(lambda: len(restarts) > 5)
    assert [record.levelname for record in caplog.records] == ["INFO", "WARNING"]


async def test_a_silent_watch_is_reported_and_a_quiet_one_is_not(
    cluster, namespace, tmp_path, monkeypatch
):
    monkeypatch.setattr(progress, "SILENCE_SECONDS", 3)
    with proxied(cluster, namespace, tmp_path) as (proxy, kubeconfig):
        async with watching(kubeconfig) as layer:
            silent, quiet = (open_view(layer, kind, namespace) for kind in (CONFIG_MAP, SECRET))
            await until(lambda: proxy.silence_watches("configmaps"))
            add(cluster, namespace, "missed")
            await until(lambda: any(lag.failing_since for lag in silent.lags_seen))
            await until(lambda: silent.keys(namespace) and not silent.lag(namespace))
            assert not any(lag.failing_since for lag in quiet.lags_seen)


async def test_failures_cost_no_list_and_keep_no_memory(cluster, namespace, tmp_path, monkeypatch):
    monkeypatch.setattr(progress.Backoff, "next", lambda *_: 0)
    with proxied(cluster, namespace, tmp_path) as (proxy, kubeconfig):
        async with watching(kubeconfig) as layer:
            restarts = []
            view = open_view(layer, POD.only(), namespace, on_restart=lambda: restarts.append(1))
            await until(lambda: not view.lag(namespace))
            view.lags_seen.clear()
            gc.collect()
            gc.set_debug(gc.DEBUG_SAVEALL)
            try:
                for fault in ("reset", "500"):
                    proxy.fault_for = lambda *_, fault=fault: fault
                    proxy.reset_watches()
                    restarts.clear()
                    await until(lambda: len(restarts) > 20)
                gc.collect()
                frames = [each for each in gc.garbage if isinstance(each, types.FrameType)]
                assert [each for each in frames if "slicekit" in each.f_code.co_filename] == []
                assert [each for each in gc.garbage if isinstance(each, type)] == []
            finally:
                gc.set_debug(0)
                gc.garbage.clear()
            proxy.fault_for = lambda *_: None
            await until(lambda: not view.lag(namespace))
            assert not any("listing" in lag.message for lag in view.lags_seen)


async def test_a_deleted_crd_keeps_its_objects_unless_the_kind_is_optional(cluster, namespace):
    kind = Kind(f"{namespace}.test/v1", "Widget")
    async with watching(cluster.kubeconfig) as layer:
        needed = open_view(layer, kind, namespace)
        optional = open_view(layer, Kind(kind.api_version, kind.name, optional=True), namespace)
        await until(lambda: needed.lag(namespace).is_kind_missing and not optional.lag(namespace))
        crd = cluster.api.apply(crd_of(kind))
        first, _ = [add(cluster, namespace, name, kind) for name in ("first", "second")]
        await until(lambda: len(needed.keys("")) == len(optional.keys("")) == 2)
        cluster.api.delete(first)
        await until(lambda: len(needed.keys("")) == 1)

        cluster.api.delete(crd)
        await until(lambda: needed.lag(namespace) and needed.lag(namespace).is_kind_missing)
        await until(lambda: not optional.keys("") and not optional.lag(namespace))
        await until(lambda: not cluster.api.find(crd["kind"], kind.resource))
        assert needed.keys("") == [f"{namespace}/second"]

        cluster.api.apply(crd_of(kind))
        await until(lambda: not needed.lag(namespace))
        assert needed.keys("") == []


async def test_an_object_that_does_not_decode_is_skipped(cluster, namespace, caplog):
    kind, deep = Kind(f"{namespace}.test/v1", "Nest"), {}
    for _ in range(300):
        deep = {"in": deep}
    cluster.api.apply(crd_of(kind))
    add(cluster, namespace, "listed", kind, spec=deep)
    async with watching(cluster.kubeconfig) as layer:
        view = open_view(layer, kind, namespace)
        await until(lambda: not view.lag(namespace))
        add(cluster, namespace, "watched", kind, spec=deep)
        add(cluster, namespace, "plain", kind)
        assert await until(lambda: view.keys("")) == [f"{namespace}/plain"]
    assert caplog.text.count("cannot be read") == 1


async def test_a_kind_that_is_declared_wrongly_ends_the_run(cluster):
    with pytest.raises(ExceptionGroup) as raised:
        async with watching(cluster.kubeconfig) as layer:
            open_view(layer, Kind("v1", "Endpoints"), "")
            await asyncio.sleep(30)
    assert "plural='endpoints'" in str(first_leaf(raised.value))


async def test_a_misspelt_path_is_reported_and_an_unset_one_is_not(cluster, namespace, caplog):
    cluster.api.create(pod("a", namespace, "10.0.0.1"))
    unset = [*POD_FIELDS, "metadata.annotations.any", "spec.containers.resources.limits.cpu"]
    async with watching(cluster.kubeconfig) as layer:
        open_view(layer, POD.only(*unset, "status.podIp", "spec.containers.zzz"), namespace)
        await until(lambda: caplog.messages)
    assert caplog.messages == [
        "no Pod has the field status.podIp, which `only` asks for; did you mean status.podIP?",
        "no Pod has the field spec.containers.zzz, which `only` asks for",
    ]


async def test_an_unreachable_remote_delays_nothing_else(cluster, namespace, tmp_path):
    other = new_namespace(cluster)
    add(cluster, other, "far")
    with proxied(cluster, namespace, tmp_path) as (proxy, kubeconfig):
        proxy.fault_for = lambda *_: "reset"
        async with watching(cluster.kubeconfig, [namespace], east=kubeconfig) as layer:
            local = open_view(layer, CONFIG_MAP, "")
            remote = open_view(layer, CONFIG_MAP, other, cluster="east")
            await until(lambda: not local.lag("") and remote.lag(other).failing_since)
            layer.catch_up()
            assert not local.lag("").is_usable
            await until(lambda: not local.lag(""))
            assert "cluster east" in remote.lag(other).message
            assert not remote.lag(other).is_usable
            proxy.fault_for = lambda *_: None
            await until(lambda: not remote.lag(other))
            assert (remote.keys(""), local.keys("")) == ([f"{other}/far"], [])


async def test_the_wait_for_a_kind_can_be_ended_while_discovery_fails(cluster, namespace, tmp_path):
    def give_up(kinds, failure):
        raise SlicekitError(f"{kinds[0].name}: {failure}")

    with proxied(cluster, namespace, tmp_path) as (proxy, kubeconfig):
        proxy.fault_for = lambda *_: "500"
        async with connect(Target(str(kubeconfig))) as client:
            with pytest.raises(SlicekitError, match=r"Pod: .*the proxy says no"):
                await wait_until_served(client, [POD], give_up)
