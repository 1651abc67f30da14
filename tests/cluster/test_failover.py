"""Pods first and a machine elsewhere second. The addresses are data: nothing connects to them."""

import re

import pytest
from backends import Backends, ready_after_each
from running import running, slicekit
from slices import recording
from waiting import eventually, eventually_equal

from slicekit.controller.builtin.backends.external_spec import ExternalBackend
from slicekit.controller.builtin.backends.pod_spec import PodBackend
from slicekit.controller.testing import node, pod, pod_status

IDENTITY = "failover.example.com"
POD, FAR = "10.0.0.1", "192.0.2.1"


@pytest.fixture
def pods(cluster, namespace):
    pods = Backends(cluster, namespace, PodBackend, IDENTITY)
    host = cluster.api.create(node(namespace))
    yield pods
    cluster.api.delete(host)


@pytest.fixture
def far(cluster, namespace):
    return Backends(cluster, namespace, ExternalBackend, IDENTITY)


def flags(backends):
    return f"--identity={IDENTITY}", "--allow-cidr=192.0.2.0/24", "-n", backends.namespace


def add_pod(pods):
    return pods.api.create(pod("a", pods.namespace, POD, node=pods.namespace))


def moves(backends):
    events = backends.api.list("Event", backends.namespace)
    return {
        each["message"].split("moved ")[1] for each in events if each["reason"] == "TrafficMoved"
    }


def backend_metrics(controller):
    lines = re.findall(
        r'^slicekit_backend(\w+)\{controller="external-backends"(.*)\} (.*)',
        controller.get("/metrics")[1],
        re.M,
    )
    return {name + labels: float(value) for name, labels, value in lines if float(value)}


def test_traffic_moves_both_ways_with_no_gap(pods, far):
    member = add_pod(pods)
    pods.add(selector={}, failbackSeconds=1)
    far.add("far", addresses=[FAR], priority=1)
    with (
        recording(pods.cluster, pods.namespace) as writes,
        running(pods.cluster, "--no-leader-elect", *flags(pods)) as controller,
    ):
        pods.expect_reason("ServiceNotFound")
        pods.add_service()
        pods.expect(POD)
        assert not any(FAR in ready for ready in ready_after_each(writes.take(), []))
        far.expect_status("far", role="Standby", activeBackends=["PodBackend/main"])
        far.expect_reason("Published", name="far")
        expected = {"_addresses": 1, "_healthy_addresses": 1, 's,role="Standby"': 1}
        assert backend_metrics(controller) == expected

        before = pods.slices()
        pods.api.patch(member, pod_status(ready=False), subresource="status")
        pods.expect(FAR, unready=[POD])
        pods.expect_status(role="Down", addresses="0/1", activeBackends=["ExternalBackend/far"])
        pods.api.patch(member, pod_status(ready=True), subresource="status")
        pods.expect(POD)
        pods.api.delete(member, grace_period=0)
        pods.expect(FAR)
        history = list(ready_after_each(writes.take(), before))
        assert history == [{POD, FAR}, {FAR}, {FAR}, {POD, FAR}, {POD}, {POD, FAR}, {FAR}]
        there, back = (
            "PodBackend/main to ExternalBackend/far",
            "ExternalBackend/far to PodBackend/main",
        )
        eventually_equal(lambda: moves(pods), {f"from {there}", f"from {back}"})

        add_pod(pods)
        pods.expect(POD)
        pods.api.delete(pods.manifest())
        far.expect_status("far", role="Active", activeBackends=["ExternalBackend/far"])


def test_a_delay_outlasts_a_change_of_leader_and_plan_agrees(pods, far):
    def plan():
        result = slicekit(pods.cluster, "plan", *flags(pods))
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    pods.add_service()
    pods.add(selector={}, failbackSeconds=3600)
    far.add("far", addresses=[FAR], priority=1)
    with (
        running(pods.cluster, *flags(pods)) as first,
        running(pods.cluster, *flags(pods)) as second,
    ):
        pods.expect(FAR)
        pods.expect_status(role="Down")
        member = add_pod(pods)
        pods.expect_status(role="Standby")
        pods.expect(FAR)
        assert "No changes." in plan()
        with recording(pods.cluster, pods.namespace) as writes:
            first.stop()
            eventually(lambda: backend_metrics(second))
            assert writes.take() == []
        pods.change(failbackSeconds=1)
        pods.expect(POD)
        pods.expect_status(role="Active")

    pods.api.patch(member, pod_status(ready=False), subresource="status")
    planned = plan()
    assert POD in planned and FAR in planned
