"""Leader election between real processes. With -s, the take-over times are printed."""

import signal
import socket
import time
from contextlib import contextmanager
from itertools import count

import pytest
from apps import new_namespace
from operating import (
    NODE_RULES,
    SERVICES_RULES,
    add_pod,
    add_service,
    grant,
    leader_of,
    leads,
    metric,
    replica,
    wait_for_pod,
)
from proxy import proxied
from running import running, slicekit
from slices import addresses_in, recording, slices_of
from waiting import eventually, eventually_equal

IDENTITY = "default.slicekit.dev"
TWO_IDENTITIES = """
from slicekit.controller import SERVICE, ConfigMaps, Controller, Polled

async def nothing(owner):
    return []

other = Controller(
    "other.example.com", name="other", owner=SERVICE, children=ConfigMaps(), source=Polled(nothing)
)
"""


@contextmanager
def pair(cluster, namespace, *arguments, **options):
    """A leader that has published a Pod, and a standby. The options are the leader's."""
    add_service(cluster, namespace)
    with replica(cluster, namespace, *arguments, **options) as leader:
        wait_for_pod(cluster, namespace, 1)
        with replica(cluster, namespace, *arguments) as standby:
            eventually(lambda: "standing by" in standby.log)
            yield leader, standby


def holder(cluster, namespace, name=IDENTITY):
    return cluster.api.get("Lease", name, namespace)["spec"].get("holderIdentity")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_warm_standby_takes_over_with_no_needless_write(cluster, namespace, number):
    with pair(cluster, namespace) as (leader, standby), recording(cluster, namespace) as writes:
        assert standby.get("/readyz")[0] == 200
        assert (leads(standby), metric(standby, "slicekit_items")) == (False, 1)
        started = time.monotonic()
        leader.send_signal(number)
        wait_for_pod(cluster, namespace, 2)
        seconds = time.monotonic() - started
        assert len(writes.take()) == 1
        assert f":{standby.pid}_" in holder(cluster, namespace)
        assert leader.process.wait(60) == (0 if number == signal.SIGTERM else -number)
    print(f"from {number.name} to the next leader's first write: {seconds:.1f} s")
    assert ("released the Lease" in leader.log) == (number == signal.SIGTERM)
    # Loose, for a busy machine. Yet waiting for the Lease's whole duration would take 14 s or more.
    assert seconds < 10


def test_a_frozen_leader_wakes_up_silent(cluster, namespace):
    with pair(cluster, namespace, "--lease-duration=3") as (leader, standby):
        leader.send_signal(signal.SIGSTOP)
        wait_for_pod(cluster, namespace, 2)
        before = metric(standby, "slicekit_writes_total")
        leader.send_signal(signal.SIGCONT)
        eventually(lambda: "standing by" in leader.log)
        wait_for_pod(cluster, namespace, 3)
        eventually_equal(lambda: metric(standby, "slicekit_writes_total"), before + 1)
        assert metric(leader, "slicekit_errors_total") == 0
        assert "no longer leading" in leader.log


def test_a_leader_that_cannot_renew_stops_before_another_starts(cluster, namespace, tmp_path):
    with (
        proxied(cluster, namespace, tmp_path) as (proxy, kubeconfig),
        pair(cluster, namespace, "--lease-duration=3", kubeconfig=kubeconfig) as (leader, standby),
    ):
        proxy.stall_seconds = 60
        proxy.fault_for = lambda _, path: "stall" if "/leases" in path else None
        eventually(lambda: f":{standby.pid}_" in holder(cluster, namespace))
        assert not leads(leader)
        before = metric(leader, "slicekit_writes_total")
        wait_for_pod(cluster, namespace, 2)
        assert metric(leader, "slicekit_writes_total") == before
        assert metric(leader, "slicekit_lease_errors_total") > 0
        proxy.fault_for = lambda *_: None


def test_a_first_take_over_catches_up(cluster, namespace, tmp_path):
    add_service(cluster, namespace)
    with (
        proxied(cluster, namespace, tmp_path) as (proxy, kubeconfig),
        replica(cluster, namespace) as leader,
    ):
        wait_for_pod(cluster, namespace, 1)
        proxy.fault_for = lambda _, path: "500" if "/leases" in path else None
        with replica(cluster, namespace, kubeconfig=kubeconfig) as newcomer:
            eventually(lambda: proxy.faults["500"] > 2 and proxy.silence_watches("pods"))
            wait_for_pod(cluster, namespace, 2)
            leader.stop()
            with recording(cluster, namespace) as writes:
                proxy.fault_for = lambda *_: None
                leader_of(newcomer)
                wait_for_pod(cluster, namespace, 3)
                assert [len(each["endpoints"]) for _, each in writes.take()] == [3]
    assert newcomer.log.count("the proxy says no") == newcomer.log.count("succeed again") == 1


@contextmanager
def hanging_webhook(cluster, namespace, seconds):
    """Each write of a Lease in `namespace` waits for it in vain, and is then allowed."""
    rule = {"apiGroups": ["coordination.k8s.io"], "apiVersions": ["v1"], "resources": ["leases"]}
    with socket.create_server(("127.0.0.1", 0)) as never_accepts:
        webhook = {
            "name": "hangs.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{never_accepts.getsockname()[1]}"},
            "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "failurePolicy": "Ignore",
            "timeoutSeconds": seconds,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        configuration = {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": namespace},
            "webhooks": [webhook],
        }
        cluster.api.create(configuration)
        try:
            yield
        finally:
            cluster.api.delete(configuration)


def test_a_webhook_that_begins_to_hang_stops_neither_the_leases_nor_the_writes(
    cluster, namespace, tmp_path
):
    (tmp_path / "other.py").write_text(TWO_IDENTITIES)
    with (
        pair(cluster, namespace, tmp_path / "other.py") as (leader, standby),
        hanging_webhook(cluster, namespace, seconds=4),
    ):
        pods, deadline = count(2), time.monotonic() + 13
        while time.monotonic() < deadline:  # Longer than a term.
            wait_for_pod(cluster, namespace, next(pods))
            time.sleep(0.5)
        lease = cluster.api.get("Lease", IDENTITY, namespace)
        assert int(lease["metadata"]["annotations"]["slicekit.dev/notice"].split()[0]) > 12
        assert lease["spec"]["leaseTransitions"] == 0
        assert "no longer leading" not in leader.log
        assert metric(standby, "slicekit_writes_total") == 0


def test_sigterm_finishes_the_write_in_flight_and_then_releases(cluster, namespace, tmp_path):
    add_service(cluster, namespace)
    with (
        proxied(cluster, namespace, tmp_path) as (proxy, kubeconfig),
        replica(cluster, namespace, kubeconfig=kubeconfig) as leader,
    ):
        wait_for_pod(cluster, namespace, 1)
        proxy.fault_for = lambda method, path: (
            "stall" if method == "PUT" and "/endpointslices" in path else None
        )
        address = add_pod(cluster, namespace, 2)
        eventually(lambda: proxy.faults["stall"], interval=0.005)
        assert leader.stop() == 0
    (piece,) = slices_of(cluster, namespace)
    lease = cluster.api.get("Lease", IDENTITY, namespace)
    assert address in addresses_in([piece])
    assert not holder(cluster, namespace)
    assert int(piece["metadata"]["resourceVersion"]) < int(lease["metadata"]["resourceVersion"])


def test_installs_with_roles_alone_divide_a_cluster(cluster, namespace):
    """Both keep their Lease in the context's namespace, which is neither one's to serve."""
    halves = new_namespace(cluster), new_namespace(cluster)
    *work_rules, lease_rule = SERVICES_RULES
    grant(cluster, namespace, [lease_rule], namespace)
    grant(cluster, namespace, NODE_RULES)
    for half in halves:
        grant(cluster, namespace, work_rules, half)
        add_service(cluster, half)
    kubeconfig = cluster.kubeconfig_for("slicekit", namespace)
    with (
        running(cluster, "--enable=services", "-n", halves[0], kubeconfig=kubeconfig) as one,
        running(cluster, "--enable=services", "-n", halves[1], kubeconfig=kubeconfig) as other,
    ):
        for half in halves:
            wait_for_pod(cluster, half, 1)
        assert leads(one)
        assert leads(other)
        assert "forbidden" not in one.log + other.log
    names = sorted(each["metadata"]["name"] for each in cluster.api.list("Lease", namespace))
    assert [name.partition("-")[0] for name in names] == [IDENTITY, IDENTITY]
    assert names[0] == IDENTITY


def test_a_process_leads_for_all_its_identities_or_none(cluster, namespace, tmp_path):
    (tmp_path / "other.py").write_text(TWO_IDENTITIES)
    where = f"--namespace={namespace}", f"--lease-namespace={namespace}"
    with running(cluster, tmp_path / "other.py", *where) as rival:
        leader_of(rival)
        with replica(cluster, namespace, tmp_path / "other.py") as both:
            eventually(lambda: "standing by" in both.log)
            assert not cluster.api.find("Lease", IDENTITY, namespace)
            rival.stop()
            leader_of(both)
            assert holder(cluster, namespace) == holder(cluster, namespace, "other.example.com")


def test_a_lease_that_cannot_be_had_is_one_clear_error(cluster, namespace):
    arguments = "--enable=services", f"--namespace={namespace}", "--lease-namespace=absent"
    result = slicekit(cluster, "run", *arguments)
    assert result.returncode == 1
    assert 'namespaces "absent" not found' in result.stderr
    assert "--lease-namespace" in result.stderr.splitlines()[-1]
