"""A release publishes, and today's code takes over. `make test-upgrade` runs this file for each.

The users' programs are the release's own examples, unchanged, on both sides of the upgrade.
"""

import copy
import json
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
from installing import objects_in
from isolated import Machines, claim_networks, inventory
from manual import blocks_in
from operating import leader_of, leads, metric
from outside import nameserver, serving
from running import running, slicekit
from slices import addresses_in, endpoints_in, slices_of
from waiting import eventually, eventually_equal

from slicekit.controller.testing import ControlPlane
from tests.upgrade import scene
from tests.upgrade.scene import ELSEWHERE, MACHINES, SHOP, TUTORIAL

RELEASED = Path(os.environ["RELEASED"])
DOCS = RELEASED / "source/docs"
THE_RELEASE, TODAY = {"PYTHONPATH": str(RELEASED / "site")}, {}
SITES = Path(__file__).with_name("sites.py")
APPLIED = "slicekit.dev/applied"
CHILD_KINDS = "EndpointSlice", "ConfigMap", "PeerSlice"
BACKEND_KINDS = "PodBackend", "ExternalBackend"
OWNER_KINDS = *BACKEND_KINDS, "Fleet", "RuleSet", "Mesh"


class Installation:
    """One Deployment, in a namespace of its own, with the rights and policies that it is given."""

    def __init__(self, cluster, home, variables, *arguments):
        self._cluster, self._home = cluster, home
        self._variables, self._arguments = variables, arguments
        cluster.api.create(scene.manifest("v1", "Namespace", home, None))

    def apply(self, version, *, but=None):
        options = f"--install-namespace={self._home}", "--policies"
        printed = slicekit(self._cluster, "manifests", *self._arguments, *options, env=version)
        assert printed.returncode == 0, printed.stderr
        for each in objects_in(printed.stdout):
            if each["kind"] != but:
                self._cluster.api.apply(each)

    def replica(self, version):
        (account,) = self._cluster.api.list("ServiceAccount", self._home)
        return running(
            self._cluster,
            *self._arguments,
            "--qps=0",
            kubeconfig=self._cluster.kubeconfig_for(account["metadata"]["name"], self._home),
            env=self._variables | version,
            wait=False,
        )

    def has_nothing_to_write(self, version):
        arguments = "plan", "--exit-code", *self._arguments
        plan = slicekit(self._cluster, *arguments, env=self._variables | version)
        assert plan.returncode == 0, plan.stdout + plan.stderr
        return True


@pytest.fixture(scope="module", autouse=True)
def network():
    claim_networks("192.0.2.0/24")


@pytest.fixture
def cluster():
    with ControlPlane(audit=True) as plane:
        for name in (SHOP, TUTORIAL, ELSEWHERE):
            plane.api.create(scene.manifest("v1", "Namespace", name, None))
        plane.api.create(*objects_in((DOCS / "examples/peerslices.yaml").read_text()))
        yield plane


@pytest.fixture
def installations(cluster, tmp_path):
    def first_program(page):
        blocks = blocks_in((DOCS / page).read_text())
        return next(each.text for each in blocks if each.language == "python")

    (tmp_path / "racks.py").write_text(first_program("api.md"))
    (tmp_path / "readme.py").write_text(first_program("../README.md"))
    (tmp_path / "fleet.py").write_text(first_program("tutorial.md").replace('"fleet.', '"mine.'))
    (tmp_path / "machines.json").write_text(json.dumps(MACHINES))
    (tmp_path / "alerts").mkdir()
    for number in range(5):
        (tmp_path / f"alerts/{number}.yaml").write_text(str(number) * 200_000)
    examples = [tmp_path / "readme.py", tmp_path / "racks.py"]
    examples += [DOCS / "examples/files.py", DOCS / "examples/peers.py"]
    with serving(Machines()) as machines, nameserver() as zone, inventory(MACHINES.copy) as url:
        machines.alive.add(scene.HEALTHY)
        zone.records["db.test"] = ["192.0.2.10", "192.0.2.11"]
        built_ins = [
            "--enable=services,mirroring,pod-backends,external-backends",
            "--allow-cidr=192.0.2.0/24",
            f"--nameserver=127.0.0.1:{zone.port}",
        ]
        variables = {**url, "RULES_ROOT": str(tmp_path)}
        yield [
            Installation(cluster, "built-ins", {}, *built_ins),
            Installation(cluster, "examples", variables, *examples, f"--namespace={SHOP}"),
            Installation(cluster, "fleet", {}, tmp_path / "fleet.py", f"--namespace={TUTORIAL}"),
        ]


def stored(cluster, kinds):
    return {
        (kind, each["metadata"].get("namespace"), each["metadata"]["name"]): each
        for kind in kinds
        for each in cluster.api.list(kind)
        if each["metadata"].get("namespace") != "kube-system"
    }


def readiness(cluster):
    """Each owner's Ready condition, but for its words."""
    return {
        key: (each["status"], each["reason"], each.get("lastTransitionTime"))
        for key, owner in stored(cluster, OWNER_KINDS).items()
        for each in owner.get("status", {}).get("conditions", ())
        if each["type"] == "Ready"
    }


def reasons(cluster):
    return Counter(reason for _, reason, _ in readiness(cluster).values())


def content(child):
    volatile = "resourceVersion", "generation", "managedFields"
    return {**child, "metadata": {k: v for k, v in child["metadata"].items() if k not in volatile}}


def as_the_manual_says(child):
    """What `child` is after the upgrade."""
    child = copy.deepcopy(child)
    owner = child["metadata"].get("annotations", {}).get("slicekit.dev/owner", "")
    if owner.endswith("/probed"):
        child["endpoints"] = [each for each in child["endpoints"] if each["conditions"]["ready"]]
    if owner.startswith("fleets."):
        for each in child["endpoints"]:
            if not each["conditions"]["ready"]:
                each["conditions"]["serving"] = False
    return child


def test_the_release_is_what_runs_first():
    script = "import slicekit.controller as it; print(it.__file__)"
    found = subprocess.check_output([sys.executable, "-c", script], env=THE_RELEASE, text=True)
    assert Path(found).is_relative_to(RELEASED)


@pytest.mark.timeout(900)
def test_an_upgrade_writes_only_what_the_manual_names_and_can_be_undone(cluster, installations):
    api = cluster.api
    for each in installations:
        each.apply(THE_RELEASE)
    scene.create_members(api)
    scene.create_built_in_owners(api)
    scene.create_example_owners(api)

    with ExitStack() as stack:
        old = [stack.enter_context(each.replica(THE_RELEASE)) for each in installations]
        eventually_equal(lambda: reasons(cluster), {"Published": 11, "ServiceNotFound": 1}, 180)
        scene.drain_and_pause(api)
        eventually(lambda: reasons(cluster)["Paused"])
        for each in installations:
            eventually(lambda each=each: each.has_nothing_to_write(THE_RELEASE))
        static = endpoints_in(slices_of(cluster, SHOP, "static"))
        assert sum(each["conditions"]["terminating"] for each in static) == 1
        children, settled = stored(cluster, CHILD_KINDS), reasons(cluster)
        assert {kind for kind, *_ in children} == set(CHILD_KINDS)
        leases = stored(cluster, ["Lease"])

        # As in a rolling update: new CRDs and rights, then new replicas beside the old ones.
        for each in installations:
            each.apply(TODAY)
        # Seconds later the server ends the watches of a changed CRD, which the release may report.
        time.sleep(10)
        eventually_equal(lambda: reasons(cluster), settled)
        conditions, earlier_writes = readiness(cluster), len(cluster.audited_writes())
        new = [stack.enter_context(each.replica(TODAY)) for each in installations]
        for replica in new:
            replica.wait_until_ready()
        for before, after in zip(old, new, strict=True):
            eventually(lambda after=after: "standing by" in after.log)
            assert leads(before) and not leads(after)
            assert before.stop() == 0
            leader_of(after)
        for each in installations:
            eventually(lambda each=each: each.has_nothing_to_write(TODAY))
        time.sleep(3)  # Room for a wrong write: three rounds of probes, lookups and status.

        expected = {key: as_the_manual_says(child) for key, child in children.items()}
        for key, child in stored(cluster, CHILD_KINDS).items():
            assert content(child) == content(expected[key])
        assert writes_since(cluster, earlier_writes) == Counter(
            ("update", *key[1:]) for key in children if children[key] != expected[key]
        )
        assert readiness(cluster) == conditions
        assert uids(stored(cluster, ["Lease"])) == uids(leases)
        for replica in new:
            assert metric(replica, "slicekit_errors_total") == 0

        api.create(scene.web_pod(121))
        eventually(lambda: "10.244.0.121" in addresses_in(slices_of(cluster, SHOP, "web")))

        if RELEASED.name.endswith(os.environ["LAST_RELEASE"]):
            go_back(cluster, installations, new, stack)


def go_back(cluster, installations, replicas, stack):
    """As the manual says: the release's own manifests, but for the CRDs."""
    eventually(lambda: installations[0].has_nothing_to_write(TODAY))
    before, conditions = traffic(cluster), reasons(cluster)
    for each in installations:
        each.apply(THE_RELEASE, but="CustomResourceDefinition")
    older = [stack.enter_context(each.replica(THE_RELEASE)) for each in installations]
    for newer, replica in zip(replicas, older, strict=True):
        replica.wait_until_ready()
        assert newer.stop() == 0
        leader_of(replica)
    for each in installations:
        eventually(lambda each=each: each.has_nothing_to_write(THE_RELEASE))
    assert traffic(cluster) == before
    eventually_equal(lambda: reasons(cluster), conditions)
    for replica in older:
        assert metric(replica, "slicekit_errors_total") == 0
    cluster.api.create(scene.web_pod(122))
    eventually(lambda: "10.244.0.122" in addresses_in(slices_of(cluster, SHOP, "web")))


@pytest.mark.skipif(RELEASED.name.endswith("b0373d3"), reason="b0373d3 had only one shape")
def test_whole_objects_are_updated_once_in_place_and_named_shapes_stay(cluster):
    api, whole_kinds = cluster.api, ("Service", "Secret")
    sites = Installation(cluster, "sites", {}, SITES, f"--namespace={SHOP}")

    def children():
        found = stored(cluster, (*whole_kinds, "EndpointSlice", "ConfigMap"))
        return {key: each for key, each in found.items() if key[1] == SHOP}

    def writes_of(version):
        earlier = len(cluster.audited_writes())
        with sites.replica(version) as replica:
            replica.wait_until_ready()
            leader_of(replica)
            eventually(lambda: sites.has_nothing_to_write(version))
            for name in ("same", "changed"):
                eventually(lambda name=name: is_ready(api.get("Site", name, SHOP)))
            assert metric(replica, "slicekit_errors_total") == 0
        return Counter(
            (each["objectRef"]["resource"], each["objectRef"].get("name"))
            for each in cluster.audited_writes()[earlier:]
            if each["objectRef"]["resource"] not in ("leases", "events", "sites")
            and each["objectRef"].get("namespace") == SHOP
            and "dryRun" not in each["requestURI"]
        )

    sites.apply(THE_RELEASE)
    api.create_all(scene.example("Site", name, users=["a", "b"]) for name in ("same", "changed"))
    writes_of(THE_RELEASE)
    for kind in whole_kinds:
        api.patch(api.get(kind, "changed", SHOP), {"metadata": {"labels": {"team": "others"}}})
    api.patch(scene.example("Site", "changed"), {"spec": {"users": ["a"]}})
    before = children()
    assert len(before) == 10

    sites.apply(TODAY)
    writes, after = writes_of(TODAY), children()
    assert uids(after) == uids(before)
    assert set(writes.values()) == {1} and len(writes) == 6  # And the changed Site's ConfigMaps.
    for key, child in before.items():
        if key[0] in whole_kinds:
            migrated = after[key]["metadata"]["annotations"][APPLIED]
            child["metadata"]["annotations"][APPLIED] = migrated
        if key[2].startswith("same") or key[0] == "EndpointSlice":
            assert content(after[key]) == content(child)
    secret, service = after["Secret", SHOP, "changed"], after["Service", SHOP, "changed"]
    assert list(secret["data"]) == ["a"]
    assert service["spec"] == before["Service", SHOP, "changed"]["spec"]
    assert "example.com/b" not in service["metadata"]["labels"]
    assert service["metadata"]["labels"]["team"] == secret["metadata"]["labels"]["team"] == "others"
    assert not writes_of(TODAY)

    sites.apply(THE_RELEASE, but="CustomResourceDefinition")
    writes_of(THE_RELEASE)
    for key, child in children().items():
        assert child["metadata"]["uid"] == after[key]["metadata"]["uid"]
        assert {**child, "metadata": None} == {**after[key], "metadata": None}


def is_ready(owner):
    status = owner.get("status", {})
    is_current = status.get("observedGeneration") == owner["metadata"]["generation"]
    return is_current and status["conditions"][0]["status"] == "True"


def traffic(cluster):
    """Each ready address, with the very slice that lists it."""
    return {
        (each["metadata"]["uid"], *endpoint["addresses"])
        for each in cluster.api.list("EndpointSlice")
        for endpoint in endpoints_in([each])
        if endpoint["conditions"]["ready"]
    }


def uids(objects):
    return {key: each["metadata"]["uid"] for key, each in objects.items()}


def writes_since(cluster, count):
    """Those of the controllers, but for Leases, Events and the status of backends."""
    allowed = {("leases", None), ("events", None)}
    allowed |= {(f"{kind.lower()}s", "status") for kind in BACKEND_KINDS}
    return Counter(
        (each["verb"], target.get("namespace"), target.get("name"))
        for each in cluster.audited_writes()[count:]
        if each["user"]["username"].startswith("system:serviceaccount:")
        and ((target := each["objectRef"])["resource"], target.get("subresource")) not in allowed
    )
