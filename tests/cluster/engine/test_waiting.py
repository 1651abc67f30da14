"""Waiting for CRDs, as a process whose account has no rights on them."""

import runpy
import time

import pytest
from proxy import proxied
from running import running, slicekit
from slices import slices_of
from waiting import eventually, eventually_equal

from slicekit.controller.crd.resources import crd_of
from slicekit.controller.testing import service

SOURCE = """
from slicekit.controller import ConfigMaps, Controller, Item, Polled, custom_resource

@custom_resource("{group}/v1")
class Note:
    text: str

async def lines(note):
    yield Item(note.spec.text, key="text")

notes = Controller("notes.example.com", owner=Note, children=ConfigMaps(), source=Polled(lines))
"""


class Notes:
    def __init__(self, cluster, namespace, folder):
        self.api, self.namespace, self.group = cluster.api, namespace, f"{namespace}.test"
        self.file = folder / "notes.py"
        self.file.write_text(SOURCE.format(group=self.group))
        self.crd = crd_of(runpy.run_path(str(self.file))["Note"])

    def write(self, text):
        metadata = {"name": "note", "namespace": self.namespace}
        note = {"apiVersion": f"{self.group}/v1", "kind": "Note", "metadata": metadata}
        self.api.apply(note | {"spec": {"text": text}})

    def texts(self):
        children = self.api.list("ConfigMap", self.namespace, labels="slicekit.dev/managed-by")
        return [each["data"]["text"] for each in children]


@pytest.fixture
def notes(cluster, namespace, tmp_path):
    return Notes(cluster, namespace, tmp_path)


@pytest.fixture
def kubeconfig(cluster, notes):
    """May do anything, except with CRDs."""
    metadata, rbac = {"name": notes.group}, "rbac.authorization.k8s.io"
    groups = ["", "discovery.k8s.io", "coordination.k8s.io", notes.group]
    common = {"apiVersion": f"{rbac}/v1", "metadata": metadata}
    rules = [{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]
    cluster.api.create(common | {"kind": "ClusterRole", "rules": rules})
    binding = {
        "kind": "ClusterRoleBinding",
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", **metadata},
        "subjects": [{"kind": "ServiceAccount", "name": "a", "namespace": notes.namespace}],
    }
    cluster.api.create(common | binding)
    return cluster.kubeconfig_for("a", notes.namespace)


def test_the_wait_is_loud_and_holds_up_no_other_controller(cluster, namespace, notes, kubeconfig):
    arguments = [notes.file, "--enable=services", "-n", namespace]
    awaited = f'slicekit_kind_awaited{{controller="notes",kind="notes.{notes.group}"}}'
    with running(cluster, *arguments, kubeconfig=kubeconfig, wait=False) as process:
        cluster.api.create(service("web", namespace, selector={"app": "web"}))
        eventually(lambda: slices_of(cluster, namespace))
        status, reason = process.get("/readyz")
        assert (status, process.get("/healthz")[0]) == (503, 200)
        assert f"waiting for the CRD notes.{notes.group}" in reason
        assert f"waiting for the CRD notes.{notes.group}" in process.log
        assert f"{awaited} 1" in process.get("/metrics")[1]

        cluster.api.apply(notes.crd)
        served = time.monotonic()
        process.wait_until_ready()
        print(f"ready {time.monotonic() - served:.2f} s after the kind was served")
        notes.write("hello")
        eventually_equal(notes.texts, ["hello"])
        assert f"{awaited} 0" in process.get("/metrics")[1]


def test_a_timeout_ends_the_wait(cluster, namespace, notes):
    result = slicekit(cluster, "run", notes.file, "-n", namespace, "--crd-timeout=0.5")
    assert result.returncode == 1
    assert f"notes.{notes.group}" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("how", ["unserved", "deleted"])
def test_a_kind_that_goes_away_deletes_nothing_and_can_come_back(
    cluster, namespace, notes, kubeconfig, how
):
    cluster.api.apply(notes.crd)
    notes.write("before")
    with running(cluster, notes.file, "-n", namespace, kubeconfig=kubeconfig) as process:
        eventually_equal(notes.texts, ["before"])
        if how == "deleted":
            cluster.api.delete(notes.crd)
            name = notes.crd["metadata"]["name"]
            eventually(lambda: not cluster.api.find("CustomResourceDefinition", name))
        else:
            change = [{"op": "replace", "path": "/spec/versions/0/served", "value": False}]
            cluster.api.patch(notes.crd, change)
        eventually(lambda: "waiting for the CRD" in process.get("/readyz")[1])
        assert notes.texts() == ["before"]
        cluster.api.apply(notes.crd)
        notes.write("after")
        eventually_equal(notes.texts, ["after"])


def test_a_timeout_ends_the_wait_while_discovery_fails_too(cluster, namespace, notes, tmp_path):
    with proxied(cluster, namespace, tmp_path) as (proxy, kubeconfig):
        proxy.fault_for = lambda _, path: None if path == "/version" else "500"
        options = "--crd-timeout=0.5", "--no-leader-elect", f"--kubeconfig={kubeconfig}"
        result = slicekit(cluster, "run", notes.file, *options)
    assert result.returncode == 1
    assert "the proxy says no" in result.stderr.splitlines()[-1]
