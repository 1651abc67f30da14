"""`slicekit explain`, as a user who may only read."""

import json
import signal

import pytest
from backends import GRANT_CRD, Backends
from click.testing import CliRunner
from operating import READ, create_slice, grant, install_backends
from running import running, slicekit
from slices import MANAGED_BY, SERVICE_NAME, slices_of
from waiting import eventually, eventually_equal

from slicekit.controller.builtin.backends.external_spec import ExternalBackend
from slicekit.controller.builtin.backends.pod_spec import PodBackend
from slicekit.controller.builtin.backends.routing import Reason
from slicekit.controller.cli import main
from slicekit.controller.explaining.causes import cause
from slicekit.controller.testing import node, pod, service

WEB = {"app": "web"}
FILES = """
from slicekit.controller import SERVICE, ConfigMaps, Controller, Item, Polled

def files(service):
    names = service.annotations["files"].split()
    return [Item("text", key=name) for name in names]

it = Controller("files.example.com", owner=SERVICE, children=ConfigMaps(), source=Polled(files))
"""


@pytest.fixture
def explain(cluster, namespace):
    install_backends(cluster)
    grant(cluster, namespace, [{"apiGroups": ["*"], "resources": ["*"], "verbs": READ}])
    reader = cluster.kubeconfig_for("reader", namespace)

    def explain(*arguments, form="json", kubeconfig=reader):
        options = "-n", namespace, "-o", form, f"--kubeconfig={kubeconfig}"
        result = CliRunner().invoke(main, ["explain", *arguments, *options], catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout) if form == "json" else result.stdout

    return explain


@pytest.fixture
def grants(cluster):
    """Other tests of this server begin without the CRD."""
    crd = cluster.api.create(GRANT_CRD)
    yield
    cluster.api.delete(crd)
    eventually(lambda: crd["metadata"]["name"] not in str(cluster.api.list(crd["kind"])))


def verdicts(explanation):
    return {
        each["address"] or each["pod"]: (each["traffic"], each["reason"])
        for each in explanation["addresses"]
    }


def test_every_reason_of_a_backends_address_has_a_meaning():
    listed = set(Reason) - {Reason.HEALTHY, Reason.REMOVED}
    assert not [each for each in listed if not cause(each).message]


def test_each_address_of_a_services_backends_has_its_cause(cluster, namespace, explain, grants):
    api, identity = cluster.api, f"{namespace}.example.com"
    machines = Backends(cluster, namespace, ExternalBackend, identity)
    pods = Backends(cluster, namespace, PodBackend, identity)
    api.apply(node("one"))
    elsewhere = f"{namespace}-other"
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": elsewhere}})
    machines.add_service()
    api.create_all(
        [
            pod("ready", namespace, "10.0.0.1", labels=WEB, node="one"),
            pod("unready", namespace, "10.0.0.2", labels=WEB, node="one", ready=False),
            pod("misspelt", namespace, "10.0.0.3", labels={"app": "wbe"}, node="one"),
            pod("unrelated", namespace, "10.0.0.4", labels={"job": "x"}, node="one"),
            pod("pending", namespace, labels=WEB),
            pod("foreign", elsewhere, "10.0.1.1", labels=WEB, node="one"),
        ]
    )
    pods.add("pods", selector={"matchLabels": WEB})
    pods.add("ungranted", selector={"matchLabels": WEB}, namespace=elsewhere)
    machines.add("spare", priority=2)
    machines.add("fallback", priority=1, addresses=["192.0.2.1", "192.0.2.2", "198.51.100.1"])
    theirs = {SERVICE_NAME: "db", MANAGED_BY: "other.example.com"}
    for name, address, port in (("right", "192.0.2.2", "http"), ("wrong", "192.0.2.9", "sql")):
        created = create_slice(cluster, namespace, name, theirs, [address])
        api.patch(created, {"ports": [{"name": port, "port": 8080}]})
    expected = {
        "10.0.0.1": (True, None),
        "10.0.0.2": (False, "PodNotReady"),
        "10.0.0.3": (False, "NotSelected"),
        "pending": (False, "PodHasNoAddress"),
        "10.0.1.1": (False, "RefNotPermitted"),
        "192.0.2.1": (False, "Standby"),
        "192.0.2.2": (True, "Standby"),
        "192.0.2.9": (False, "PortNotFound"),
        "198.51.100.1": (False, "AddressNotAllowed"),
    }
    options = f"--identity={identity}", f"--lease-namespace={namespace}", "--lease-duration=3"
    with running(cluster, *options, "--allow-cidr=192.0.2.0/24") as leader:
        eventually_equal(lambda: verdicts(explain("db")), expected)
        found = {each["address"]: each for each in explain("db")["addresses"]}
        assert all(each["advice"] for each in found.values() if not each["traffic"])
        assert all(found[each]["since"] for each in ("10.0.0.2", "10.0.1.1", "192.0.2.1"))
        assert (found["10.0.0.1"]["owner"], found["10.0.0.1"]["manager"]) == (
            "PodBackend/pods",
            identity,
        )
        assert "but other.example.com lists it as ready" in found["192.0.2.2"]["message"]
        text = explain("db", "192.0.2.1", form="text")
        assert "192.0.2.1 port 8080: no traffic; ExternalBackend/fallback" in text
        assert "has the traffic: PodBackend/pods" in text and "10.0.0.1" not in text
        assert verdicts(explain("db", "unrelated")) == {"10.0.0.4": (False, "NotSelected")}
        assert verdicts(explain("db", "192.0.2.77")) == {"192.0.2.77": (False, "NotListed")}
        leader.stop(signal.SIGKILL)
    machines.change("fallback", addresses=["192.0.2.1", "192.0.2.3"])
    eventually_equal(lambda: verdicts(explain("db"))["192.0.2.3"], (False, "NoLeader"))
    after = verdicts(explain("db"))
    assert (after["10.0.0.1"], after["192.0.2.1"]) == ((True, None), (False, "NoLeader"))
    api.delete(api.get("Lease", identity, namespace))
    problems = {each["object"]: each["reason"] for each in explain("db")["problems"]}
    assert problems["ExternalBackend/fallback"] == "Outdated"
    assert "NoLease" in problems.values() and "BackendGone" not in problems.values()
    api.delete(pods.manifest("pods"))
    (gone,) = (each for each in explain("db")["problems"] if each["reason"] == "BackendGone")
    assert "PodBackend/pods" in gone["message"]


def test_a_service_of_kubernetes_own_is_explained_with_few_rights(cluster, namespace, explain):
    api = cluster.api
    api.apply(node("one"))
    named = [{"name": "http", "port": 80, "targetPort": "web"}]
    api.create(service("web", namespace, selector=WEB, ports=named))
    api.create(pod("a", namespace, "10.0.0.1", labels=WEB, node="one"))
    assert verdicts(explain("web")) == {"10.0.0.1": (False, "NotPublished")}
    cluster.start_controller_manager(["endpointslice-controller"])
    try:
        eventually_equal(lambda: verdicts(explain("web")), {"10.0.0.1": (False, "PortNotResolved")})
    finally:
        cluster.stop_controller_manager()
    (slice_,) = slices_of(cluster, namespace, "web")
    assert explain("web")["addresses"][0]["manager"] == slice_["metadata"]["labels"][MANAGED_BY]

    rule = {"apiGroups": ["*"], "resources": ["services", "endpointslices"], "verbs": READ}
    grant(cluster, namespace, [rule])
    unread = eventually(lambda: explain("web")["unread"])
    assert any("pods is forbidden" in each for each in unread)
    absent = slicekit(cluster, "explain", "absent", "-n", namespace)
    assert (absent.returncode, absent.stdout) == (1, "")
    assert "there is no Service absent" in absent.stderr


@pytest.mark.parametrize("kind", ["role", "roles", "Role.rbac.authorization.k8s.io"])
def test_a_kind_is_named_as_for_kubectl(cluster, namespace, explain, kind):
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role"}
    cluster.api.create(role | {"metadata": {"name": "a", "namespace": namespace}})
    assert explain(f"{kind}/a")["subject"] == f"Role {namespace}/a"


def test_an_item_of_another_owner_is_explained_by_its_key(cluster, namespace, tmp_path):
    (file := tmp_path / "files.py").write_text(FILES)
    owner = cluster.api.create(service("web", namespace, annotations={"files": "kept old"}))
    with running(cluster, file, f"--namespace={namespace}", f"--lease-namespace={namespace}"):
        eventually(
            lambda: cluster.api.list("ConfigMap", namespace, labels="slicekit.dev/managed-by")
        )
    cluster.api.patch(owner, {"metadata": {"annotations": {"files": "kept new"}}})

    def items(*key):
        options = "-n", namespace, "-o", "json", f"--controller={file}"
        result = slicekit(cluster, "explain", "service/web", *key, *options)
        assert result.returncode == 0, result.stderr
        return {each["key"]: each for each in json.loads(result.stdout)["items"]}

    found = items()
    assert {key: (each["stored"], each["reason"]) for key, each in found.items()} == {
        "kept": (True, None),
        "old": (True, "NoLeader"),
        "new": (False, "NoLeader"),
    }
    assert found["kept"]["child"].startswith("ConfigMap/web-")
    assert items("other")["other"]["reason"] == "NotGiven"
