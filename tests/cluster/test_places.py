"""The examples that publish from each Node and into many namespaces, installed as printed."""

import json
import shutil
from contextlib import ExitStack, closing

import pytest
from examples import EXAMPLES
from installing import Shell, replica_of
from publishing import publisher
from waiting import eventually, eventually_equal

from slicekit.controller import (
    NODE,
    Controller,
    EndpointSlices,
    Item,
    Polled,
    Secrets,
    Template,
    custom_resource,
    endpoint,
)
from slicekit.controller.localcluster.processes import Nursery
from slicekit.controller.localcluster.programs import server_folder
from slicekit.controller.testing import ControlPlane, node, running, settle

DRIVER, DRA = "accel.example.com", {"apiVersion": "resource.k8s.io/v1"}


@pytest.fixture(scope="module")
def cluster():
    """One of their own, as they install cluster-wide and run a scheduler."""
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def shell(cluster, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "app")
    return Shell(tmp_path, str(cluster.kubeconfig))


def add_namespace(api, name, **labels):
    metadata = {"name": name, "labels": labels}
    return api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})


def allocate_all(api, node_name):
    """The devices that the scheduler gives to a claim for all those of a Node."""
    request = {"name": "all", "exactly": {"deviceClassName": "accel", "allocationMode": "All"}}
    metadata = {"generateName": "all-", "namespace": "default"}
    spec = {"devices": {"requests": [request]}}
    claim = api.create(DRA | {"kind": "ResourceClaim", "metadata": metadata, "spec": spec})
    name = claim["metadata"]["name"]
    spec = {
        "containers": [{"name": "main", "image": "image"}],
        "resourceClaims": [{"name": "all", "resourceClaimName": name}],
        "nodeSelector": {"name": node_name},
        "tolerations": [{"operator": "Exists"}],
    }
    pod = api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    eventually(lambda: api.get("Pod", pod["metadata"]["name"], "default")["spec"].get("nodeName"))
    results = api.get("ResourceClaim", name, "default")["status"]["allocation"]["devices"][
        "results"
    ]
    api.delete(pod)
    api.delete(api.patch(claim, {"metadata": {"finalizers": None}}))
    return {each["device"] for each in results}


def test_the_scheduler_allocates_all_of_a_pool_that_has_grown_shrunk_and_merged(cluster, shell):
    api, folder = cluster.api, shell.folder
    if cluster.version < (1, 34):
        pytest.skip("resource.k8s.io/v1 came with Kubernetes 1.34")
    command = "app/devices.py --max-per-slice 4"
    shell.run(f"slicekit manifests --per-node {command} | kubectl apply -f -")
    (daemons,) = api.list("DaemonSet")
    (container,) = daemons["spec"]["template"]["spec"]["containers"]
    (variable,) = container["env"]
    assert variable["valueFrom"]["fieldRef"]["fieldPath"] == "spec.nodeName"
    api.create(DRA | {"kind": "DeviceClass", "metadata": {"name": "accel"}, "spec": {}})

    def plug(node_name, numbers):
        shutil.rmtree(folder / node_name, ignore_errors=True)
        for number in numbers:
            (device := folder / node_name / f"accel{number}/device").mkdir(parents=True)
            (device / "device").write_text("0x1234\n")
        return {f"accel{number}" for number in numbers}

    def slices(node_name):
        return [each for each in api.list("ResourceSlice") if each["spec"]["nodeName"] == node_name]

    def pool(node_name):
        specs = [each["spec"] for each in slices(node_name)]
        assert {spec["pool"]["resourceSliceCount"] for spec in specs} == {len(specs)}
        assert len({spec["pool"]["generation"] for spec in specs}) == 1
        return len(specs), {device["name"] for spec in specs for device in spec["devices"]}

    with ExitStack() as stack:
        flags = f"--kubeconfig={cluster.kubeconfig}", "--leader-elect=false", "--secure-port=0"
        nursery = stack.enter_context(closing(Nursery()))
        nursery.spawn("kube-scheduler", [server_folder() / "kube-scheduler", *flags], {})
        for name in ("two", "one"):
            plug(name, [0])
            member = node(name, labels={"example.com/accel": "", "name": name})
            member["status"]["allocatable"] = {"pods": "10", "cpu": "1"}
            api.create(member)
            variables = {variable["name"]: name, "DEVICES": str(folder / name)}
            replica = stack.enter_context(replica_of(cluster, daemons, folder, **variables))
        other = eventually(lambda: slices("two"))

        def change_to(numbers, count):
            """Returns the numbers of the devices in each of its `count` slices."""
            devices = plug("one", numbers)
            api.patch(api.get("Node", "one"), {"metadata": {"annotations": {"poll": str(count)}}})
            eventually_equal(lambda: pool("one"), (count, devices))
            assert allocate_all(api, "one") == devices
            specs = [each["spec"] for each in slices("one")]
            return [[int(each["name"][5:]) for each in spec["devices"]] for spec in specs]

        grown = change_to(range(32), 8)
        shrunk = change_to([number for each in grown[:6] for number in each], 6)
        change_to([each[0] for each in shrunk], 5)  # Six slices of one device are too sparse.
        assert (slices("two"), api.list("Lease", "slicekit")) == (other, [])
    assert "forbidden" not in replica.log

    plug("one", range(32))
    planned = shell.run(f"DEVICES=one slicekit plan {command} --node one -o json")
    (owner,) = json.loads(planned)["owners"]
    assert sorted(each["verb"] for each in owner["writes"]) == ["create"] * 3 + ["update"] * 5
    assert "spec.pool.resourceSliceCount" in planned
    refused = shell.attempt("slicekit manifests --per-node app/bundles.py")
    assert (refused.returncode, "its owner is not NODE" in refused.stderr) == (1, True)


def test_a_bundle_is_in_every_namespace_with_the_label(cluster, shell):
    api, old, new = cluster.api, "bundles.example.com", "new.example.com"
    shell.run("slicekit manifests app/bundles.py | kubectl apply -f -")
    shell.run("kubectl wait --for condition=Established crd/bundles.example.com")
    deployment = api.get("Deployment", "bundles-example-com", "slicekit")

    def stored(identity=old):
        found = api.list("ConfigMap", labels=f"slicekit.dev/managed-by={identity}")
        return {each["metadata"]["namespace"]: each["data"]["ca.crt"] for each in found}

    first, _ = (add_namespace(api, name, trust="yes") for name in ("first", "second"))
    add_namespace(api, "unlabelled")
    spec = {"namespaces": {"matchLabels": {"trust": "yes"}}, "certificates": "A"}
    head = {"apiVersion": "example.com/v1", "kind": "Bundle"}
    bundle = api.create(head | {"metadata": {"name": "ca"}, "spec": spec})
    (owner,) = json.loads(shell.run("slicekit plan app/bundles.py -o json"))["owners"]
    assert sorted(each["namespace"] for each in owner["writes"]) == ["first", "second"]

    with replica_of(cluster, deployment, shell.folder) as replica:
        eventually_equal(stored, {"first": "A", "second": "A"})
        add_namespace(api, "later", trust="yes")
        api.patch(first, {"metadata": {"labels": {"trust": None}}})
        api.patch(bundle, {"spec": {"certificates": "B"}})
        eventually_equal(stored, {"second": "B", "later": "B"})
        command = "slicekit status app/bundles.py --check -o json -n second -n later"
        shown = eventually(lambda: (it := shell.attempt(command)).returncode == 0 and it.stdout)
        (owner,) = json.loads(shown)["owners"]
        assert sorted(each["namespace"] for each in owner["slices"]) == ["later", "second"]
    assert "forbidden" not in replica.log

    shell.run(f"slicekit handover app/bundles.py --from {old} --to {new}")
    assert (stored(), stored(new)) == ({}, {"second": "B", "later": "B"})


@custom_resource("places.test/v1", namespaced=False)
class Keys:
    pass


def test_a_namespace_that_comes_later_gets_its_children(cluster):
    api, items = cluster.api, [Item("1", key="a", namespace=each) for each in ("late", "default")]
    source = publisher(Secrets(), items).source
    controller = Controller("keys.example.com", owner=Keys, children=Secrets(), source=source)
    keys = {"apiVersion": "places.test/v1", "kind": "Keys", "metadata": {"name": "keys"}}

    def reason():
        return api.get("Keys", "keys")["status"]["conditions"][0]["reason"]

    with running(cluster, controller, keys) as started:
        assert [write.namespace for write in started.settle()] == ["default"]
        eventually_equal(reason, "NamespaceMissing")
        add_namespace(api, "late")
        assert [write.namespace for write in eventually(started.settle)] == ["late"]
        eventually_equal(reason, "Published")


def test_status_does_not_take_a_nodes_own_readiness_for_that_of_its_children(cluster, shell):
    controller = Controller(
        "ready.example.com",
        owner=NODE,
        when=lambda owner: owner.name == "ready",
        template=lambda _: Template(namespace="default"),
        children=EndpointSlices(),
        source=Polled(lambda _: [endpoint("192.0.2.1")]),
    )
    settle(cluster, controller, node("ready"))
    (row,) = [line for line in shell.run("slicekit status").splitlines() if "Node/ready" in line]
    assert "True" not in row
