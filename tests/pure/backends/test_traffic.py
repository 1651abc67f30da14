"""Who gets a Service's traffic, case by case, with the real engine on a virtual clock."""

import base64
import logging

import pytest
from simulation.network import HANG, SimulatedClient
from simulation.site import NXDOMAIN, PROBE, SERVFAIL, SILENT
from simulation.world import NAMESPACE

from slicekit.controller.builtin.backends import table
from slicekit.controller.testing.store import failure

A, B, C, FAR = "10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.9.9"
LEADER = {"protocol": "HTTP", "path": "/primary", "leaderOnly": True}
PORTS = [
    {"name": name, "port": number, "targetPort": number, "protocol": "TCP"}
    for name, number in (("sql", 5432), ("api", 8008))
]
PAUSED = {"annotations": {"slicekit.dev/paused": "true"}}


def with_fallback(site, **spec):
    site.set_backend("main", **spec)
    site.set_backend("far", addresses=[FAR], priority=1)
    site.settle()
    return site


def patroni(site, primary):
    site.machines.update(dict.fromkeys((A, B, C), "replica") | {primary: "primary"})


def grant(site, *pods, store=None):
    us = {"group": "slicekit.dev", "kind": "PodBackend", "namespace": NAMESPACE}
    to = [{"group": "", "kind": "Pod", "name": name} for name in pods or [None]]
    metadata = {"name": "shop", "namespace": "other"}
    (store or site.store).put(
        "referencegrants", {"metadata": metadata, "spec": {"from": [us], "to": to}}
    )


# One address, one state.


def test_replicas_first_and_then_the_primary(site):
    patroni(site, A)
    site.set_backend("main", addresses=[A, B, C], probe=PROBE | {"path": "/replica"})
    site.set_backend("primary", addresses=[A, B, C], probe=LEADER, priority=1)
    site.settle()
    assert site.listed() == [B, C]
    for name in ("main", "primary"):
        assert (site.reason(name), site.status(name)["healthyAddresses"]) == ("Published", 3)
    assert site.reasons("primary") == {A: "Standby", B: "Follower", C: "Follower"}
    site.machines.update({B: SILENT, C: SILENT})
    assert all(site.settle(20))
    assert site.listed() == [A]


def test_an_address_moves_between_backends_without_a_gap(site):
    site.set_backend("main", addresses=[A], drainSeconds=30)
    site.set_backend("other", addresses=[B])
    site.settle()
    site.set_backend("other", addresses=[A, B])
    assert site.settle() == []
    assert site.reasons("other") == {A: "Duplicate"}
    site.set_backend("main", addresses=[])
    assert site.settle() == [{A, B}, {A, B}]
    assert site.listed() == [A, B]


@pytest.mark.parametrize("cluster", ["", "east"])
def test_a_ready_pod_outranks_a_terminating_one_with_its_address(site, cluster):
    site.set_pod("a", A, cluster=cluster, deleted=True, ready=False)
    site.set_backend("main", selector={}, cluster=cluster or None)
    site.settle()
    site.set_pod("b", A, cluster=cluster)
    assert site.settle() == [{A}]
    assert site.listed() == [A]


def test_the_pods_of_several_clusters_have_distinct_names(site):
    for cluster, address in ("", A), ("east", B):
        site.set_pod("db-0", address, cluster=cluster, hostname="db-0", subdomain="db")
        site.set_backend(cluster or "main", selector={}, cluster=cluster or None)
    site.settle()
    assert {each["hostname"] for each in site.endpoints()} == {"db-0", "db-0-east"}
    site.restart()
    assert site.writes_in(20) == []


def test_each_family_is_decided_by_itself(new_site):
    site = new_site(ipFamilies=["IPv4", "IPv6"])
    site.set_backend("main", addresses=[A])
    site.set_backend("far", addresses=[FAR, "fd00::1"], priority=1)
    site.settle()
    assert site.listed() == [A, "fd00::1"]


# What must get no traffic is absent.


@pytest.mark.parametrize("is_always_ready", [False, True])
def test_a_standbys_pods_are_absent_whatever_becomes_of_them(new_site, is_always_ready):
    site = new_site(publishNotReadyAddresses=is_always_ready)
    site.set_backend("main", addresses=[FAR])
    site.set_backend("pods", selector={}, priority=1)
    site.settle()
    for options in {}, {"ready": False}, {"deleted": True}:
        site.set_pod("a", A, **options)
        assert site.settle() == []
    assert site.listed() == [FAR]


def test_a_pod_that_fails_its_probe_is_absent_and_an_unready_one_is_listed(site):
    site.machines[B] = "down"
    site.set_pod("a", A)
    site.set_pod("b", B)
    site.set_pod("c", C, ready=False)
    site.set_backend("main", selector={}, probe=PROBE)
    site.settle()
    assert (site.listed(), site.serving()) == ([A, C], {A})
    failing, unready = site.status()["addressStates"]
    assert failing.pop("since") and unready["reason"] == "NotReady"
    assert failing == {
        "address": B,
        "port": 5432,
        "pod": "b",
        "state": "Absent",
        "reason": "ProbeFailed",
        "message": "status 503",
    }


@pytest.mark.parametrize("kind", ["external", "pods"])
def test_the_last_healthy_address_is_ready_though_it_drains(site, kind):
    spec = {"addresses": [A, B], "drainSeconds": 30} if kind == "external" else {"selector": {}}
    site.set_pod("a", A)
    site.set_pod("b", B)
    site.set_backend("main", probe=PROBE, **spec)
    site.settle()
    site.set_pod("a", A, deleted=True)
    site.set_backend("main", **({"addresses": [B]} if kind == "external" else {}))
    assert site.settle(2) == [{B}]
    site.machines[B] = "down"
    assert site.settle() == [{A}]
    assert site.reasons()[A] == "LastHealthy"
    site.delete_pod("a")
    assert site.settle(30) == [set()]


def test_a_replacement_is_probed_before_the_old_address_goes(site):
    site = with_fallback(site, addresses=[A], probe=PROBE)
    site.set_backend("main", addresses=[B])
    assert site.settle() == [{B}]


# A backend counts as far as it is stored.


@pytest.mark.parametrize("outcome", ["refused", "hangs"])
def test_the_fallback_serves_while_the_primary_cannot_be_stored(site, outcome):
    if outcome == "refused":
        site.refused.add(A)
    else:
        site.intercept = lambda request: HANG if A in str(request.body) else None
    site.set_backend("main", addresses=[A])
    site.set_backend("far", addresses=[FAR], priority=1)
    site.run(1 if outcome == "refused" else 6)
    assert site.listed() == [FAR]
    site.intercept = lambda request: None
    site.refused.clear()
    assert site.settle(400) == [{A, FAR}, {A}]


@pytest.mark.parametrize("spec", [{"addresses": [A]}, {"selector": {}}])
def test_the_fallback_serves_while_the_primary_has_no_port(site, spec):
    site.set_service(ports=[PORTS[0] | {"targetPort": "postgres"}])
    site.set_pod("a", A)
    site.set_backend("main", **spec)
    site.set_backend("far", addresses=[FAR], priority=1, ports=[{"name": "sql", "port": 5432}])
    site.settle()
    assert FAR in site.serving()
    assert site.reason() == "PortNotResolved"
    assert site.status()["activeBackends"] == ["ExternalBackend/far"]
    site.restart()
    assert site.settle(20) == []
    site.set_service()
    site.settle()
    assert (site.listed(), site.reason()) == ([A], "Published")


def test_the_status_counts_what_is_stored(site):
    site.set_backend("main", addresses=[A, B, C, FAR])
    site.settle()
    site.refused.add(A)
    site.set_backend("main", addresses=[A, B, C])
    site.settle()
    assert site.listed() == [B, C]
    assert (site.status()["addresses"], site.reasons()) == ("2/3", {A: "NotStored"})


def test_a_backend_that_is_being_deleted_hands_its_traffic_over(site):
    site = with_fallback(site, addresses=[A])
    site.set_backend("main", {"deletionTimestamp": "2026-01-01T00:00:00Z"})
    assert site.settle(1) == [{A, FAR}, {FAR}]


def test_the_fallback_is_one_write_behind_a_deleted_backend(site):
    site = with_fallback(site, addresses=[A])
    site.delete_backend("main", collected_after=0.01)
    assert site.history[-2:] == [{A, FAR}, {FAR}]


def test_a_paused_backend_counts_as_it_is_stored(site):
    site = with_fallback(site, addresses=[A], probe=PROBE)
    site.set_backend("main", PAUSED, addresses=[B])
    assert site.settle() == [{A, FAR}]
    site.set_backend("main")
    site.settle()
    assert site.listed() == [B]


# Priorities.


def test_too_few_healthy_addresses_share_with_the_next_priority(site):
    site = with_fallback(site, addresses=[A, B], probe=PROBE, minHealthy=2, failbackSeconds=30)
    site.machines[B] = "down"
    site.settle()
    assert site.listed() == [A, FAR]
    site.machines[B] = "up"
    assert site.settle(25) == [{A, B, FAR}]
    assert site.settle(10) == [{A, B}]


def test_traffic_moves_back_after_the_delay_or_when_the_fallback_dies(site):
    site.set_backend("far", addresses=[FAR], priority=1, probe=PROBE)
    site.settle()
    site.set_backend("main", addresses=[A], probe=PROBE, failbackSeconds=60)
    assert site.settle() == [{A, FAR}, {A}]  # A new backend has no delay.
    for fallback, seconds in ("up", 15), ("down", 5):
        site.machines[A] = "down"
        assert site.settle() == [{A, FAR}, {FAR}]
        site.machines[A] = "up"
        assert site.settle(50) == []
        assert site.reasons() == {A: "FailbackDelay"}
        site.machines[FAR] = fallback
        assert site.settle(seconds) == [{A, FAR}, {A}]


def test_a_fallback_waits_for_a_primary_that_starts_with_it(site):
    site.slow_remote(3)
    site.set_pod("a", A, cluster="east")
    site.set_backend("far", addresses=[FAR], priority=1)
    site.set_backend("main", selector={}, cluster="east")
    assert site.settle() == [{A}]


def test_srv_priorities_fail_over_and_back(site):
    site.zone |= {"_db.test": [(1, "a.test", 1), (2, "b.test", 2)], "a.test": [A], "b.test": [B]}
    site.set_backend("main", srvNames=[{"name": "_db.test"}], probe=PROBE)
    assert site.settle() == [{A}]
    assert site.reasons() == {B: "SrvPriority"}
    for state, last in ("down", B), ("up", A):
        site.machines[A] = state
        assert site.settle() == [{A, B}, {last}]


# Probes.


@pytest.mark.parametrize(
    ("fail_open", "state", "left"),
    [
        (None, SILENT, {A, B}),
        (None, "down", set()),
        (True, "down", {A, B, C}),
        (False, SILENT, set()),
    ],
)
def test_who_is_left_when_all_probes_fail(site, fail_open, state, left):
    site.machines[C] = SILENT
    probe = PROBE | ({} if fail_open is None else {"failOpen": fail_open})
    site.set_backend("main", addresses=[A, B, C], probe=probe)
    site.settle()
    site.machines.update({A: state, B: state})
    history = site.settle(30)
    assert (site.serving(), site.reason()) == (left, "AllProbesFailing")
    assert fail_open is not None or state != SILENT or history == []
    site.restart()
    assert site.writes_in(30) == []


def test_only_a_streak_turns_an_address_also_after_a_restart(site):
    site.machines[B] = "down"
    thresholds = {"successThreshold": 8, "failureThreshold": 8}
    site.set_backend("main", addresses=[A, B, C], probe=PROBE | thresholds)
    assert site.settle() == [{A, C}]
    site.machines.update({A: "down", B: "up"})
    site.restart()
    assert site.settle(6) == []
    assert site.settle(3)[-1] == {B, C}


@pytest.mark.parametrize("split", [False, True], ids=["one backend", "one for each"])
def test_a_switchover_takes_a_period_and_never_shows_two_leaders(site, split):
    patroni(site, A)
    for name, addresses in ({"main": [A, C], "b": [B]} if split else {"main": [A, B, C]}).items():
        site.set_backend(name, addresses=addresses, probe=LEADER)
    site.machines[C] = SILENT
    site.settle()
    for number in range(5):
        old, new = (A, B) if number % 2 == 0 else (B, A)
        site.machines.update({old: "replica", new: "primary"})
        assert site.settle(1.3) == [set(), {new}]
    site.settle()
    assert site.reason() == "Published"
    newest = [note for note in site.notes("TrafficChanged") if "now sends" in note]
    assert [note.split("traffic to ")[1][:8] for note in newest] == [A, B] * 3


def hang_writes_of_a(site):
    """A and B have a backend each, and neither leads yet."""
    patroni(site, C)
    site.set_backend("main", addresses=[A], probe=LEADER)
    site.set_backend("b", addresses=[B], probe=LEADER)
    site.settle()
    site.intercept = lambda request: HANG if A in str(request.body) else None


def test_a_new_leader_waits_for_a_write_that_may_still_land(site):
    hang_writes_of_a(site)
    for primary in (A, B):
        patroni(site, primary)
        assert site.settle(20) == []
    site.intercept = lambda request: None
    assert site.settle() == [{A}, set(), {B}]


@pytest.mark.parametrize("does_restart", [False, True])
@pytest.mark.parametrize("how", ["deleted", "serviceName", "controllerName", "revoked", "paused"])
@pytest.mark.long
def test_a_new_leader_waits_for_the_slices_of_a_backend_that_has_left(site, how, does_restart):
    patroni(site, A)
    grant(site)
    site.set_pod("a", A, namespace="other")
    site.set_backend("main", selector={}, namespace="other", probe=LEADER)
    site.set_backend("b", addresses=[B], probe=LEADER)
    site.settle()
    (old,) = (k for k, v in site.store.objects["endpointslices"].items() if A in str(v))
    site.intercept = lambda request: HANG if request.key == old else None
    if how == "deleted":
        site.store.delete("podbackends", f"{NAMESPACE}/main")
    elif how == "revoked":
        site.store.delete("referencegrants", "other/shop")
    elif how == "paused":
        site.set_backend("main", PAUSED)
    else:
        site.set_backend("main", **{how: "another"})
    if does_restart:
        site.restart()
    patroni(site, B)
    assert all(each == {A} for each in site.settle(100))
    assert site.reason("b") in ("LeftoverEndpoints", "SeveralLeaders")
    site.store.delete("endpointslices", old)
    assert site.settle(2)[-1] == {B}
    assert site.reason("b") == "Published"


@pytest.mark.parametrize("does_land", [False, True])
def test_a_new_leader_waits_for_the_last_write_of_a_paused_backend(site, does_land):
    hang_writes_of_a(site)
    patroni(site, A)
    site.run(2)
    site.set_backend("main", PAUSED)
    patroni(site, B)
    assert site.settle(30) == []
    if does_land:
        site.intercept = lambda request: None
    assert site.settle(15) == [{A} if does_land else {B}]


def test_a_new_leader_waits_for_no_write_of_a_backend_that_was_paused_at_rest(site):
    patroni(site, A)
    site.set_backend("main", addresses=[A], probe=LEADER)
    site.set_backend("b", addresses=[B], probe=LEADER)
    site.settle()
    (old,) = (k for k, v in site.store.objects["endpointslices"].items() if A in str(v))
    site.set_backend("main", PAUSED)
    site.run(1)
    site.store.delete("endpointslices", old)
    patroni(site, B)
    assert site.settle(2)[-1] == {B}


def test_a_new_leader_waits_for_the_last_write_of_a_deleted_backend(site):
    hang_writes_of_a(site)
    patroni(site, A)
    site.run(2)
    site.store.delete("externalbackends", f"{NAMESPACE}/main")
    patroni(site, B)
    assert site.settle(4) == []
    assert site.settle(2) == [{B}]


def test_of_two_leaders_the_present_one_stays_or_else_neither_is_ready(site):
    site.machines.update({A: "primary", B: "primary"})
    site.set_backend("main", addresses=[A, B], probe=LEADER | {"failOpen": True})
    assert site.settle() == []
    assert site.reason() == "SeveralLeaders"
    site.machines[A] = "replica"
    assert site.settle() == [{B}]
    site.machines[A] = "primary"
    assert site.settle() == []
    site.restart()
    assert site.writes_in(20) == []


def test_a_leader_keeps_its_traffic_when_the_service_gains_a_port(site):
    patroni(site, A)
    site.set_backend("main", addresses=[A, B], probe=LEADER)
    site.settle()
    site.set_service(ports=PORTS)
    assert all(each == {A} for each in site.settle())
    assert [len(each["ports"]) for each in site.children("endpointslices").values()] == [2]


def test_a_leader_may_have_an_srv_record_for_each_port_but_not_two_for_one(site):
    patroni(site, A)
    site.set_service(ports=PORTS)
    site.zone.update({"a.test": [A], "b.test": [B]})
    for port in PORTS:
        site.zone[port["name"]] = [(0, host, port["port"]) for host in ("a.test", "b.test")]
    site.zone["sql"].append((0, "b.test", 5433))
    names = [{"name": port["name"], "portName": port["name"]} for port in PORTS]
    site.set_backend("main", srvNames=names, probe=LEADER | {"port": 8008})
    site.settle()
    assert (site.listed(), site.reason()) == ([A, A], "Published")
    patroni(site, B)
    site.settle()
    assert (site.listed(), site.reason()) == ([], "SeveralLeaders")


def test_a_family_without_a_leader_is_reported(new_site):
    site = new_site(ipFamilies=["IPv4", "IPv6"])
    site.machines["fd00::1"] = SILENT
    site.set_backend("main", addresses=[A, "fd00::1"], probe=LEADER)
    site.settle()
    assert (site.listed(), site.reason()) == ([A], "AllProbesFailing")


def test_a_silent_leader_stays_until_the_threshold_or_a_successor(site):
    patroni(site, A)
    site.set_backend("main", addresses=[A, B], probe=LEADER)
    site.settle()
    site.machines[A] = SILENT
    assert site.settle(4) == []
    site.machines[B] = "primary"
    assert site.settle(1.2) == [set(), {B}]
    site.machines[B] = SILENT
    assert site.settle() == [set()]


def test_silent_addresses_delay_no_result(site):
    silent = [f"10.0.1.{number}" for number in range(200)]
    site.machines.update(dict.fromkeys(silent, SILENT))
    site.set_backend("main", addresses=[*silent, A, B], probe=PROBE | {"failureThreshold": 1})
    site.settle(20)
    site.machines[A] = "down"
    assert site.settle(1.2) == [{B}]
    status = site.status()
    assert (len(status["addressStates"]), status["addressReasons"]["NoAnswer"]) == (100, 200)


def test_past_the_rate_limit_every_change_is_logged_and_the_newest_event_is_true(site, caplog):
    caplog.set_level(logging.INFO, "slicekit")
    site.set_backend("main", addresses=[A, B], probe=PROBE | {"failureThreshold": 1})
    site.settle()
    for number in range(61):
        site.machines[A] = "up" if number % 2 else "down"
        site.run(1)
    assert len(site.store.objects["events"]) < 60
    assert caplog.text.count("no longer sends traffic to") >= 31
    site.run(30)
    assert f"no longer sends traffic to {A} (ProbeFailed)" in site.notes("TrafficChanged")[-1]


def test_a_secret_is_sent_only_by_the_backends_that_it_names(site):
    def put_secret(password, *backends):
        annotations = {"slicekit.dev/probed-by": ", ".join(backends)}
        metadata = {"name": "redis", "namespace": NAMESPACE, "annotations": annotations}
        data = {"password": base64.b64encode(password).decode()}
        site.store.put("secrets", {"metadata": metadata, "data": data})
        site.run(2)
        site.probed.clear()
        site.run(3)
        return {probe.send for _, probe in site.probed}

    probe = {"send": "AUTH ${password}\r\n", "secretName": "redis", "periodSeconds": 1}
    site.set_backend("main", addresses=[A], probe=probe)
    assert put_secret(b"hush", "ExternalBackend/other", "PodBackend/main") == set()
    assert (site.reason(), site.listed()) == ("SecretNotUsable", [])
    assert put_secret(b"hush\n", "ExternalBackend/main") == {"AUTH hush\r\n"}
    assert (site.reason(), site.listed()) == ("Published", [A])
    assert put_secret(b"hush\r\nFLUSHALL", "ExternalBackend/main") == set()
    assert (site.reason(), site.listed()) == ("SecretNotUsable", [A])
    assert "hush" not in str([site.store.logs[each] for each in ("events", "externalbackends")])


# Remotes.


@pytest.mark.parametrize("does_lead_change", [False, True])
def test_probes_go_on_while_the_remote_is_unreachable(site, does_lead_change):
    site.set_pod("a", A, cluster="east")
    site = with_fallback(site, selector={}, cluster="east", probe=PROBE)
    if does_lead_change:
        site.restart()
    site.cut_off_remote()
    assert site.settle(200) == []
    for state, last in ("down", FAR), ("up", A):
        site.machines[A] = state
        assert site.settle() == [{A, FAR}, {last}]


def test_a_slow_remote_loses_no_traffic_at_a_change_of_leader(site):
    site.set_pod("a", A, cluster="east")
    site = with_fallback(
        site, selector={}, cluster="east", failbackSeconds=120, staleAfterSeconds=1
    )
    site.restart()
    site.slow_remote(3)
    assert site.writes_in(200) == []


@pytest.mark.parametrize(("limit", "seconds"), [(None, 60), (200, 200)])
def test_known_health_outranks_an_unreachable_remote_in_time(site, limit, seconds):
    site.set_pod("a", A, cluster="east")
    site = with_fallback(site, selector={}, cluster="east", staleAfterSeconds=limit)
    site.cut_off_remote()
    assert site.settle(seconds - 10) == []
    assert site.settle(25) == [{A, FAR}, {FAR}]
    site.delete_backend("far")
    site.settle()
    assert site.serving() == (set() if limit else {A})


@pytest.mark.parametrize("has_fallback", [False, True])
def test_an_emptied_remote_keeps_its_endpoints_unless_another_backend_serves(site, has_fallback):
    site.set_pod("a", A, cluster="east")
    site.set_backend("main", selector={}, cluster="east")
    site.set_backend("far", addresses=[FAR] if has_fallback else [], priority=1)
    site.settle()
    site.leader.kill()
    site.delete_pod("a", "east")
    site.restart()
    if has_fallback:
        assert (site.settle(), site.reason()) == ([{A, FAR}, {FAR}], "Published")
    else:
        assert (site.settle(280), site.reason()) == ([], "WaitingToRemove")
        assert site.settle(30) == [set()]


def test_a_remotes_deleted_pod_and_a_remote_standby_go_at_once(site):
    site.set_pod("a", A, cluster="east")
    site.set_backend("main", selector={}, cluster="east", priority=1)
    site.settle()
    site.restart()
    site.set_backend("better", addresses=[FAR])
    assert site.settle(2) == [{A, FAR}, {FAR}]
    site.delete_backend("better")
    site.settle()
    site.delete_pod("a", "east")
    assert site.settle(1) == [set()]


def test_a_remote_that_says_404_to_everything_keeps_its_endpoints(site, monkeypatch):
    grant(site, store=site.remotes["east"])
    site.set_pod("a", A, cluster="east", namespace="other")
    site.set_backend("main", selector={}, cluster="east", namespace="other")
    assert site.settle() == [{A}]

    def check(client):
        if client.credentials.context == "east":
            raise failure(404, "no route")

    monkeypatch.setattr(SimulatedClient, "_check_connected", check)
    assert site.settle(400) == []
    site.restart()
    assert site.settle(400) == []
    assert site.reason() == "CacheBehind"


def test_an_unnamed_remote_keeps_its_endpoints_but_not_those_of_another_grant(site):
    grant(site)
    site.set_pod("a", A, cluster="east")
    site.set_pod("b", B, namespace="other")
    site.set_backend("main", selector={}, cluster="east")
    site.set_backend("granted", selector={}, namespace="other")
    site.settle()
    for name in ("main", "granted"):
        site.set_backend(name, cluster="nowhere")
    site.settle()
    assert (site.listed(), site.reason()) == ([A], "ClusterNotAvailable")


@pytest.mark.parametrize("left", [None, "b"])
@pytest.mark.parametrize("cluster", ["", "east"])
def test_a_revoked_grant_outranks_a_pause(site, cluster, left):
    store = site.remotes.get(cluster, site.store)
    grant(site, store=store)
    site.set_pod("a", A, namespace="other", cluster=cluster)
    site.set_backend("main", selector={}, namespace="other", cluster=cluster or None)
    site.settle()
    site.set_backend("main", PAUSED)
    assert site.settle() == []
    if left:
        grant(site, left, store=store)
    else:
        store.delete("referencegrants", "other/shop")
    site.settle()
    assert site.listed() == []


def test_a_narrower_allowlist_outranks_a_pause(site):
    site.set_backend("main", addresses=[FAR])
    site.settle()
    site.set_backend("main", PAUSED)
    site.allow = "10.0.0.0/24"
    site.restart()
    assert site.settle() == [set()]


# Names.


@pytest.mark.parametrize("denial", [NXDOMAIN, []])
@pytest.mark.parametrize("does_restart", [False, True])
@pytest.mark.long
def test_a_denied_name_rides_out_a_blip_then_yields_and_at_last_goes(site, denial, does_restart):
    site.zone["db.test"] = [A]
    site = with_fallback(site, dnsNames=["db.test"])
    site.zone["db.test"] = denial
    assert site.settle(16) == []
    site.zone["db.test"] = [A]
    assert site.settle(30) == []
    site.zone["db.test"] = denial
    if does_restart:
        site.restart()
    assert site.settle(30) == [{A, FAR}, {FAR}]
    site.delete_backend("far")
    assert (site.settle(200), site.serving()) == ([], {A})
    assert site.settle(120) == [set()]


def test_a_nameserver_that_fails_changes_nothing(site):
    site.zone["db.test"] = [A]
    site = with_fallback(site, dnsNames=["db.test"])
    site.zone["db.test"] = SERVFAIL
    site.restart()
    assert (site.settle(600), site.reason()) == ([], "DNSFailed")


# Migrating.


def test_a_backend_is_ready_while_leftover_endpoints_agree(site):
    def mirror(**conditions):
        labels = {
            "kubernetes.io/service-name": "db",
            "endpointslice.kubernetes.io/managed-by": "endpointslicemirroring-controller.k8s.io",
        }
        site.store.put(
            "endpointslices",
            {
                "metadata": {"name": "db-mirror", "namespace": NAMESPACE, "labels": labels},
                "ports": [{"name": "sql", "port": 5432, "protocol": "TCP"}],
                "endpoints": [
                    {"addresses": [globals()[name]], "conditions": {"ready": is_ready}}
                    for name, is_ready in conditions.items()
                ],
            },
        )
        site.settle()
        return site.reason()

    site.set_backend("main", endpoints=[{"address": A}, {"address": B, "ready": False}])
    assert mirror(A=True, B=False) == "Published"
    assert mirror(A=True, B=True) == mirror(A=False) == mirror(C=True) == "LeftoverEndpoints"


def test_a_headless_service_without_ports_takes_the_backends(new_site):
    site = new_site(clusterIP="None", ports=None, internalTrafficPolicy="Local")
    endpoints = [{"address": A, "nodeName": "one"}, {"address": B, "ready": False}]
    site.set_backend("main", endpoints=endpoints, ports=[{"port": 53, "protocol": "UDP"}])
    site.settle()
    (only,) = site.children("endpointslices").values()
    assert only["ports"] == [{"name": "", "port": 53, "protocol": "UDP"}]
    found = [(each.get("nodeName"), each["conditions"]["ready"]) for each in only["endpoints"]]
    assert (found, site.reason()) == ([("one", True), (None, False)], "Published")


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"addresses": [A]}, "ServiceIsExternalName"),
        ({"addresses": [A, "192.0.2.1"]}, "AddressNotAllowed"),
        ({"addresses": [A], "dnsNames": ["typo.test"]}, "DNSFailed"),
        ({"addresses": [A], "ports": [{"name": "typo", "port": 1}]}, "PortNotFound"),
    ],
)
def test_the_backend_of_an_external_name_is_checked_before_the_switch(new_site, spec, reason):
    site = new_site(type="ExternalName", ipFamilies=None)
    site.set_backend("main", probe=PROBE, **spec)
    assert (site.settle(), site.reason()) == ([], reason)
    assert site.reasons()[A] == "ServiceIsExternalName"
    site.set_service()
    assert site.settle(0.05) == [{A}]


# Cost.


@pytest.mark.long
def test_the_work_of_a_restart_grows_no_faster_than_the_backends(new_site, monkeypatch):
    def counting(offers, **options):
        counts[-1] += len(offers)
        return route(offers, **options)

    route, counts = table.route, []
    monkeypatch.setattr(table, "route", counting)
    for size in (5, 50):
        counts.append(0)
        site = new_site()
        for number in range(size):
            site.set_backend(f"b{number}", addresses=[f"10.0.1.{number}"])
        site.settle()
        counts[-1] = 0
        site.restart()
        assert site.writes_in(12) == []
    assert counts[1] <= 12 * counts[0]


def test_a_pod_of_a_lone_backend_is_published_before_any_decision(site, monkeypatch):
    site.set_backend("main", selector={})
    site.settle()
    monkeypatch.setattr(table.Table, "decide_if_due", lambda _: None)
    monkeypatch.setattr(table.Table, "changed", lambda _: None)
    site.set_pod("a", A)
    assert site.settle() == [{A}]
