"""The files in docs/examples, and the sources that the manual's pages show."""

import json
import os
import runpy
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml
from catalogs import CATALOG, etcd, instance, login
from engines import engine, expect_reason, verbs
from examples import EXAMPLES, example
from manual import manual_blocks
from slices import addresses_in, endpoints_in, recording, slices_of
from waiting import eventually, eventually_equal

from slicekit.controller import Controller, EndpointSlices, Polled
from slicekit.controller.crd.resources import crd_of
from slicekit.controller.testing import ControlPlane, Refused, node, pod, running, service, settle


def owner(kind, name, **spec):
    return {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


@pytest.fixture
def inventory(monkeypatch):
    """Machines, or the bytes to send, by the path that asks for them. Any other is a 500."""
    answers = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in answers else 500)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            answer = answers.get(self.path, [])
            self.wfile.write(answer if isinstance(answer, bytes) else json.dumps(answer).encode())

        do_PUT = do_GET

        def do_DELETE(self):
            self.do_GET()
            answers.pop(self.path, None)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("INVENTORY_URL", f"http://127.0.0.1:{server.server_port}/")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield answers
        server.shutdown()


def test_an_inventory_is_sharded_changed_by_one_write_and_kept_when_it_fails(
    cluster, namespace, inventory
):
    fleets, web = example("inventory.py"), owner("Fleet", "web", role="web", port=8080)
    machines = inventory["/?role=web"] = [{"ip": f"192.0.2.{n}", "up": True} for n in range(250)]
    assert verbs(settle(cluster, fleets, web, namespace=namespace)) == ["create"] * 3
    machines[7]["up"] = False
    assert verbs(settle(cluster, fleets, namespace=namespace)) == ["update"]

    inventory.clear()
    assert settle(cluster, fleets, namespace=namespace) == []
    assert "ClientResponseError (at " in expect_reason(
        cluster.api, "Fleet", "web", namespace, "SourceFailed"
    )
    slices = slices_of(cluster, namespace, "web")
    assert sum(each["conditions"]["ready"] for each in endpoints_in(slices)) == 249
    assert slices[0]["ports"] == [{"name": "http", "port": 8080, "protocol": "TCP"}]


def test_pods_and_machines_share_a_service_and_the_pool_outside_goes_with_its_owner(
    cluster, namespace, inventory
):
    def publish(*manifests):
        settle(cluster, example("hybrid.py"), *manifests, namespace=namespace)
        return addresses_in(slices_of(cluster, namespace, "web"))

    labels = {"app": "web"}
    first, _ = (
        cluster.api.create(pod(f"p{n}", namespace, f"10.0.0.{n}", labels=labels)) for n in "12"
    )
    inventory[f"/{namespace}/web"] = ["192.0.2.1"]
    pool = owner("HybridPool", "web", pods={"matchLabels": labels})
    assert publish(pool) == ["10.0.0.1", "10.0.0.2", "192.0.2.1"]
    inventory.clear()
    cluster.api.delete(first)
    assert publish() == ["10.0.0.2", "192.0.2.1"]
    expect_reason(cluster.api, "HybridPool", "web", namespace, "SourceFailed")

    # It is deleted while the controller is down, and the inventory is down at the first try.
    cluster.api.delete(cluster.api.get("HybridPool", "web", namespace))
    publish()
    expect_reason(cluster.api, "HybridPool", "web", namespace, "FinalizeFailed")
    inventory[f"/{namespace}/web"] = ["192.0.2.1"]
    publish()
    assert cluster.api.find("HybridPool", "web", namespace) is None
    eventually_equal(lambda: inventory, {})


def shown(page, heading, folder):
    (folder / "block.py").write_text(manual_blocks(page, heading, "python"))
    return runpy.run_path(str(folder / "block.py"))


def test_the_poll_that_the_manual_shows_is_guarded(cluster, namespace, tmp_path, monkeypatch):
    hosts = shown("sources.md", "Polled", tmp_path)["controller"]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hosts.txt").write_text("192.0.2.1\n192.0.2.2\n")
    (write,) = settle(cluster, hosts, owner("HostList", "web"), namespace=namespace)
    assert addresses_in([write.object]) == ["192.0.2.1", "192.0.2.2"]
    (tmp_path / "hosts.txt").write_text("")
    assert settle(cluster, hosts, namespace=namespace) == []
    expect_reason(cluster.api, "HostList", "web", namespace, "TooManyDropped")


def test_the_feed_that_the_manual_shows_applies_its_changes(
    cluster, namespace, tmp_path, inventory, monkeypatch
):
    monkeypatch.setenv("POOL_URL", os.environ["INVENTORY_URL"])
    lines = [
        ["192.0.2.1", "192.0.2.2"],
        {"address": "192.0.2.3", "deleted": False},
        {"address": "192.0.2.1", "deleted": True},
    ]
    inventory["/"] = "\n".join(map(json.dumps, lines)).encode()
    pools = shown("sources.md", "Streamed", tmp_path)["controller"]
    with running(cluster, pools, owner("Pool", "web"), namespace=namespace):
        published = ["192.0.2.2", "192.0.2.3"]
        eventually_equal(lambda: addresses_in(slices_of(cluster, namespace)), published)


def test_the_shared_session_that_the_manual_shows_serves_two_owners(
    cluster, namespace, tmp_path, inventory
):
    machines = shown("catalog.md", "One connection for all owners", tmp_path)["machines"]
    parts = {"children": EndpointSlices(), "source": Polled(machines)}
    fleets = Controller("fleet.example.com", owner=example("inventory.py").owner, **parts)
    inventory.update({"/?role=a": [{"ip": "192.0.2.1"}], "/?role=b": [{"ip": "192.0.2.2"}]})
    owners = [owner("Fleet", role, role=role) for role in "ab"]
    writes = settle(cluster, fleets, *owners, namespace=namespace)
    assert addresses_in([each.object for each in writes]) == ["192.0.2.1", "192.0.2.2"]


def test_files_are_packed_by_bytes_and_one_that_fits_nowhere_is_reported(
    cluster, namespace, tmp_path, monkeypatch
):
    monkeypatch.setenv("RULES_ROOT", str(tmp_path))
    folder = tmp_path / "alerts"
    folder.mkdir()
    files = {f"{n}.yaml": str(n) * 200_000 for n in range(5)}
    for name, text in (files | {"huge.yaml": "x" * 500_001}).items():
        (folder / name).write_text(text)
    rules, alerts = example("files.py"), owner("RuleSet", "rules", folder="alerts")

    writes = settle(cluster, rules, alerts, namespace=namespace)
    assert [each.name for each in writes] == ["rules-0", "rules-1", "rules-2"]
    assert {k: v for each in writes for k, v in each.object["data"].items()} == files
    assert "huge.yaml" in expect_reason(cluster.api, "RuleSet", "rules", namespace, "ItemSkipped")

    folder.rename(tmp_path / "gone")
    assert settle(cluster, rules, namespace=namespace) == []
    with pytest.raises(Refused, match=r"spec\.folder"):
        settle(cluster, rules, owner("RuleSet", "up", folder="../etc"), namespace=namespace)


def test_a_cluster_scoped_owner_waits_for_its_custom_child_kind(cluster, namespace):
    api, meshes, labels = cluster.api, example("peers.py"), {"mesh": namespace}
    api.apply(crd_of(meshes.owner))
    api.create(owner("Mesh", namespace, nodes={"matchLabels": labels}))
    for number, zone in enumerate("aab"):
        member = node(f"{namespace}-{number}", zone=zone, labels=labels)
        member["status"]["addresses"] = [{"type": "InternalIP", "address": f"192.0.2.{number}"}]
        member = api.create(member)

    def peers():
        specs = [each["spec"] for each in api.list("PeerSlice")]
        return {each["zone"]: sorted(peer["address"] for peer in each["peers"]) for each in specs}

    with engine(cluster, None, meshes) as running:
        eventually(lambda: "peerslices.example.com" in " ".join(running.manager.unready()))
        api.apply(yaml.safe_load((EXAMPLES / "peerslices.yaml").read_text()))
        eventually_equal(peers, {"a": ["192.0.2.0", "192.0.2.1"], "b": ["192.0.2.2"]})
        assert verbs(running.settle()) == ["create", "create"]
        api.delete(member)
        eventually_equal(peers, {"a": ["192.0.2.0", "192.0.2.1"]})
        assert verbs(running.settle()) == ["delete"]


def test_the_catalog_example_is_short():
    assert len((EXAMPLES / "catalog.py").read_text().splitlines()) <= 41


def test_no_endpoint_of_a_catalog_is_absent_while_its_store_fails(cluster, namespace, monkeypatch):
    api, catalogs = cluster.api, example("catalog.py")
    instances = {number: instance(f"app-{number % 3}", number) for number in range(30)}

    def expect(reason):
        return expect_reason(api, "Catalog", "catalog", namespace, reason)

    def expect_unready(*numbers):
        def unready():
            endpoints = endpoints_in(slices_of(cluster, namespace))
            return {each["addresses"][0] for each in endpoints if not each["conditions"]["ready"]}

        eventually_equal(unready, {instances[number]["ip"] for number in numbers})

    def take_down(number):
        store.put({number: instances[number] | {"up": False}})

    with etcd("first") as store, recording(cluster, namespace) as recorder:
        monkeypatch.setenv("ETCD_URL", store.url)
        store.put(instances)
        with running(cluster, catalogs, CATALOG, namespace=namespace) as controllers:
            expect("NoSecret")
            secret = api.create(
                login("first") | {"metadata": {"name": "etcd", "namespace": namespace}}
            )
            assert verbs(controllers.settle()) == ["create"] * 6
            take_down(0)
            expect_unready(0)

            store.kill()
            expect("SourceFailed")
            store.start(is_reachable=False)
            take_down(1)
            store.compact()
            store.ask("auth/user/changepw", name="reader", password="second")
            store.start()

        # The new process starts with the old password, and so with no snapshot.
        with running(cluster, catalogs, namespace=namespace) as controllers:
            assert controllers.settle() == []
            eventually(lambda: "ClientResponseError" in expect("SourceFailed"))
            api.patch(secret, {"stringData": {"password": "second"}})
            expect_unready(0, 1)

            store.start()
            take_down(2)
            expect_unready(0, 1, 2)
            changes = recorder.take()
            assert [change for change, _ in changes] == ["ADDED"] * 3 + ["MODIFIED"] * 3
            for _, written in changes:
                name = written["metadata"]["labels"]["kubernetes.io/service-name"]
                wanted = [each["ip"] for each in instances.values() if each["service"] == name]
                assert addresses_in([written]) == sorted(wanted)

            store.put({3: "no instance"})
            assert "/services/3" in eventually(
                lambda: "TypeError" in (m := expect("SourceFailed")) and m
            )
            store.delete(4)
            eventually_equal(lambda: len(addresses_in(slices_of(cluster, namespace))), 29)
            assert instances[3]["ip"] in addresses_in(slices_of(cluster, namespace))

            store.lose_quorum()
            eventually(lambda: "/services/3" not in expect("SourceFailed"))


def test_nodes_are_endpoints_and_a_heartbeat_is_no_write(cluster, namespace):
    api, labels = cluster.api, {"scraped": namespace}
    member = node(f"{namespace}-kubelet", labels=labels)
    addresses = "192.0.2.1", "2001:db8::1"
    member["status"]["addresses"] = [{"type": "InternalIP", "address": ip} for ip in addresses]
    member = api.create(member)
    kubelets = owner("NodeService", "kubelet", nodes={"matchLabels": labels})

    def report(ready, minute):
        condition = {
            "type": "Ready",
            "status": ready,
            "lastHeartbeatTime": f"2025-01-01T00:{minute}:00Z",
        }
        api.patch(member, {"status": {"conditions": [condition]}}, subresource="status")

    with running(cluster, example("kubelets.py"), kubelets, namespace=namespace) as controllers:
        headless, slice_ = (each.object for each in controllers.settle())
        assert headless["spec"]["clusterIP"] == "None"
        assert slice_["metadata"]["labels"]["service.kubernetes.io/headless"] == ""
        assert slice_["ports"] == [{"name": "metrics", "port": 10250, "protocol": "TCP"}]
        (endpoint,) = slice_["endpoints"]
        assert (endpoint["addresses"], endpoint["conditions"]["ready"]) == (["192.0.2.1"], True)
        assert endpoint["nodeName"] == member["metadata"]["name"]
        report("True", 10)
        assert controllers.settle() == []
        report("Unknown", 20)
        (write,) = controllers.settle()
        assert not write.object["endpoints"][0]["conditions"]["ready"]
    api.delete(member)


def test_imported_pods_stay_through_an_outage_and_a_restart_and_then_become_unready(
    cluster, namespace
):
    api, imports, labels = cluster.api, example("imports.py"), {"app": "web"}
    web = owner("PodImport", "web", cluster="east", pods={"matchLabels": labels})
    api.create(pod("local", namespace, "10.0.0.1", labels=labels))
    with ControlPlane() as east:
        east.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        east.api.create(pod("a", namespace, "10.64.0.1", labels=labels, node="far"))
        options = {"namespace": namespace, "remotes": {"east": east}}
        with running(cluster, imports, web, service("web", namespace), **options) as controllers:
            assert verbs(controllers.settle()) == ["create"]
            east.api.create(pod("b", namespace, "10.64.0.2", labels=labels))
            (write,) = controllers.settle()
            assert addresses_in([write.object]) == ["10.64.0.1", "10.64.0.2"]
            assert all(
                each.keys() == {"addresses", "conditions"} for each in write.object["endpoints"]
            )

        east.stop_apiserver()
        with running(cluster, imports, **options) as controllers:
            assert controllers.settle() == []
            expect_reason(api, "PodImport", "web", namespace, "CacheBehind")
            api.patch(api.get("PodImport", "web", namespace), {"spec": {"unreadyAfter": 1}})
            (write,) = eventually(controllers.settle)
    assert [each["conditions"]["ready"] for each in write.object["endpoints"]] == [False, False]


def test_probe_targets_follow_a_custom_resource_and_the_labelled_ingresses(cluster, namespace):
    api, probes = cluster.api, example("probes.py")

    def add_ingress(name, labels):
        metadata = {"name": name, "namespace": namespace, "labels": labels}
        head = {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": metadata}
        api.create(head | {"spec": {"rules": [{"host": f"{name}.example.com"}]}})

    def status():
        found = api.get("ProbeList", "hosts", namespace)["status"]
        return found.get("ingresses"), {
            each["type"]: each["status"] for each in found["conditions"]
        }

    def targets():
        (write,) = controllers.settle()
        assert write.name == "hosts-0"
        return [each["targets"] for each in json.loads(write.object["data"]["targets.json"])]

    hosts = owner("ProbeList", "hosts", module="web")
    with running(
        cluster, probes, sys.modules["probes"].ProbeModule, hosts, namespace=namespace
    ) as controllers:
        assert controllers.settle() == []
        assert status() == (None, {"Ready": "False", "ModuleFound": "False"})
        module = owner("ProbeModule", "web")
        module["metadata"]["namespace"] = namespace
        module = api.create(module)
        assert targets() == []
        add_ingress("shop", {"example.com/probe": "true"})
        assert targets() == [["https://shop.example.com"]]
        add_ingress("private", {})
        assert controllers.settle() == []
        api.patch(module, {"spec": {"scheme": "http"}})
        assert targets() == [["http://shop.example.com"]]
        assert status() == (1, {"Ready": "True", "ModuleFound": "True"})
    assert settle(cluster, probes, namespace=namespace) == []
