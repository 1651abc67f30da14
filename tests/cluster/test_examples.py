"""The files in docs/examples."""

import json
import runpy
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml
from engines import engine, expect_reason, verbs
from manual import DOCS
from slices import endpoints_in, slices_of
from waiting import eventually, eventually_equal

from slicekit.controller.crd.resources import crd_of
from slicekit.controller.testing import Refused, node, settle

EXAMPLES = DOCS / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / name))["controller"]


def owner(kind, name, **spec):
    return {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


@pytest.fixture
def inventory(monkeypatch):
    """Machines by the path that asks for them. Any other path is a 500."""
    answers = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in answers else 500)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answers.get(self.path, [])).encode())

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
    assert "500" in expect_reason(cluster.api, "Fleet", "web", namespace, "SourceFailed")
    slices = slices_of(cluster, namespace, "web")
    assert sum(each["conditions"]["ready"] for each in endpoints_in(slices)) == 249
    assert slices[0]["ports"] == [{"name": "http", "port": 8080, "protocol": "TCP"}]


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
