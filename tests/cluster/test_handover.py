"""Handovers between two identities. Those with Kubernetes' own are in test_replacing.py."""

import signal

import pytest
from apps import new_namespace
from auditing import auditing
from operating import (
    add_pod,
    add_service,
    install_backends,
    leader_of,
    metric,
    pod_backend,
    replica,
    wait_for_pod,
)
from proxy import proxied
from running import running, slicekit
from slices import MANAGED_BY, addresses_in, recording, slices_of
from waiting import eventually_equal

from slicekit.controller.testing import service
from slicekit.labels import Identity

OLD, NEW = "old.example.com", "new.example.com"


def handover(cluster, namespace, *arguments, to=NEW):
    return slicekit(cluster, "handover", f"--from={OLD}", f"--to={to}", "-n", namespace, *arguments)


def managers(cluster, namespace):
    slices = slices_of(cluster, namespace)
    return {each["metadata"]["uid"]: each["metadata"]["labels"][MANAGED_BY] for each in slices}


def publishing(cluster, namespace, identity, *arguments):
    return replica(cluster, namespace, f"--identity={identity}", "--max-per-slice=2", *arguments)


def add_pods(cluster, namespace):
    return [add_pod(cluster, namespace, number) for number in range(1, 6)]


def wait_for(cluster, namespace, addresses):
    eventually_equal(lambda: addresses_in(slices_of(cluster, namespace)), addresses)


def test_it_waits_for_the_lease_and_then_moves_slices_in_place(cluster, namespace):
    add_service(cluster, namespace)
    addresses = add_pods(cluster, namespace)
    with auditing(cluster, namespace):
        with publishing(cluster, namespace, OLD):
            wait_for(cluster, namespace, addresses)
            before = managers(cluster, namespace)
            refused = handover(cluster, namespace)
            assert refused.returncode == 1
            assert f"holds the Lease {namespace}/{OLD}" in refused.stderr
            # An install that serves other namespaces is in nobody's way.
            assert handover(cluster, new_namespace(cluster)).returncode == 0
        with recording(cluster, namespace) as writes:
            rehearsed = handover(cluster, namespace, "--dry-run")
            assert rehearsed.stdout.count("would move EndpointSlice") == 3
            assert (rehearsed.returncode, writes.take()) == (0, [])
        assert managers(cluster, namespace) == before

        assert handover(cluster, namespace).stdout.endswith("moved 3, left 0.\n")
        assert managers(cluster, namespace) == dict.fromkeys(before, NEW)
        for each in slices_of(cluster, namespace):
            assert Identity(OLD).key() not in each["metadata"]["labels"]
        with recording(cluster, namespace) as writes, publishing(cluster, namespace, NEW):
            wait_for_pod(cluster, namespace, 6)
            assert len(writes.take()) == 1


def test_it_can_be_repeated_after_an_interruption_and_a_crash(cluster, namespace, tmp_path):
    add_service(cluster, namespace)
    addresses = add_pods(cluster, namespace)
    with publishing(cluster, namespace, OLD, "--lease-duration=6") as crashing:
        wait_for(cluster, namespace, addresses)
        crashing.stop(signal.SIGKILL)
    assert handover(cluster, namespace, "--dry-run").returncode == 0  # It waits for the expiry.
    with auditing(cluster, namespace), proxied(cluster, namespace, tmp_path) as (proxy, kubeconfig):
        faults = iter(["lose-reply", "429", None])
        proxy.fault_for = lambda method, _: next(faults, "500") if method == "PATCH" else None
        cut_short = handover(cluster, namespace, f"--kubeconfig={kubeconfig}")
        assert cut_short.returncode == 1
        assert "the same command moves what is left" in cut_short.stderr
        assert sorted(managers(cluster, namespace).values()) == [NEW, NEW, OLD]
        assert handover(cluster, namespace).stdout.endswith("moved 1, left 0.\n")
    assert set(managers(cluster, namespace).values()) == {NEW}


def test_backends_move_with_their_slices_to_a_running_controller(cluster, namespace):
    install_backends(cluster)
    cluster.api.create(service("web", namespace, publishNotReadyAddresses=True))
    for name in ("web", "absent"):
        cluster.api.create(pod_backend(name, namespace, name, OLD))
    addresses = add_pods(cluster, namespace)
    arguments = "--enable=pod-backends", "-n", namespace, f"--lease-namespace={namespace}"
    with auditing(cluster, namespace), running(cluster, *arguments, f"--identity={NEW}") as taker:
        with running(cluster, *arguments, f"--identity={OLD}"):
            wait_for(cluster, namespace, addresses)
        built_in = handover(cluster, namespace, to="endpointslice-controller.k8s.io")
        assert "would delete it, as no Service object owns it" in built_in.stdout
        assert set(managers(cluster, namespace).values()) == {OLD}

        leader_of(taker)
        assert handover(cluster, namespace).stdout.endswith("moved 3, left 0.\n")
        wait_for(cluster, namespace, addresses)
        assert set(managers(cluster, namespace).values()) == {NEW}
        wait_for_pod(cluster, namespace, 6)
        assert metric(taker, "slicekit_errors_total", cause="write") == 0
    backends = cluster.api.list("PodBackend", namespace)
    assert [each["spec"]["controllerName"] for each in backends] == [NEW, NEW]


@pytest.mark.parametrize(("to", "words"), [(OLD, "are the same"), ("new", "under a domain")])
def test_a_bad_name_is_wrong_usage(cluster, to, words):
    result = handover(cluster, "default", to=to)
    assert result.returncode == 2
    assert words in result.stderr
