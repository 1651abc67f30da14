"""The chart's alerts, run by promtool over the series that a real process exports.

`make test-alerts` runs this file.
"""

import json
import shutil
import subprocess

import pytest
from installing import CHART, Shell, objects_in
from operating import install_backends, leader_of, samples
from running import running

TARGET = {"job": "metrics-default-slicekit-dev", "namespace": "ops"}
STANDBY, LEADER = "standby", "leader"
MINUTES = 45
RISING = f"0+1x{MINUTES}"


def steady(value):
    return f"{value}x{MINUTES}"


def from_minute_5(before, after):
    return f"{before}x4 {after}x{MINUTES - 5}"


def lags(over):
    """Each minute has one change, which takes longer than that many seconds."""
    return lambda labels: RISING if float(labels["le"]) > over else steady(0)


def errors(cause, values=RISING):
    return {"slicekit_errors_total": lambda labels: labels["cause"] == cause and values}


def in_role(*roles):
    return lambda labels: steady(int(labels["role"] in roles))


HEALTHY = {
    "up": steady(1),
    "slicekit_leader": lambda labels: steady(int(labels["instance"] == LEADER)),
    "slicekit_lag_seconds_bucket": lags(over=0.1),
    "slicekit_writes_total": RISING,
    "slicekit_backend_addresses": steady(4),
    "slicekit_backend_healthy_addresses": steady(4),
    "slicekit_backend_ready_addresses": steady(2),
    "slicekit_backends": in_role("Active", "Standby"),
}
"""Values by minute, or a function of a series' labels that gives them. All else is 0."""
HICCUPS = {
    "up": f"1x4 0 1x{MINUTES}",
    "process_start_time_seconds": from_minute_5(100, 400),
    "slicekit_leader": f"0 1x{MINUTES}",
    "slicekit_backend_healthy_addresses": f"4x4 3x10 4x{MINUTES}",
    "slicekit_lease_errors_total": from_minute_5(0, 3),
    "slicekit_cache_stale_seconds": f"0x4 40 0x{MINUTES}",
    "slicekit_oldest_change_seconds": steady(2),
    "slicekit_removals_waiting": f"0x4 1 0x{MINUTES}",
    "slicekit_owners_not_ready": f"0x4 1x10 0x{MINUTES}",
    "slicekit_errors_total": lambda labels: {
        "conflict": RISING,
        "write": from_minute_5(0, 3),
        "source": from_minute_5(0, 3),
    }.get(labels["cause"]),
}
FAULTS = [
    # It is not there.
    ("SlicekitDown", 8, {"up": from_minute_5(1, 0)}),
    ("SlicekitDown", 8, {"up": "1x4 stale"}),
    ("SlicekitRestarting", 8, {"process_start_time_seconds": "100x4 400+60x40"}),
    # It cannot see.
    ("SlicekitCacheStale", 7, {"slicekit_cache_stale_seconds": "0x4 60+60x40"}),
    ("SlicekitKindMissing", 16, {"slicekit_kind_awaited": from_minute_5(0, 1)}),
    ("SlicekitSourceFailing", 12, errors("source")),
    # It cannot write.
    ("SlicekitNoLeader", 7, {"slicekit_leader": from_minute_5(1, 0)}),
    ("SlicekitLeaseFailing", 12, {"slicekit_lease_errors_total": RISING}),
    ("SlicekitWritesFailing", 12, errors("write")),
    # It is behind. A write that hangs counts no error and no lag.
    ("SlicekitChangeStuck", 8, {"slicekit_oldest_change_seconds": "0x4 60+60x40"}),
    ("SlicekitSlow", 12, {"slicekit_lag_seconds_bucket": lags(over=10)}),
    # It publishes something else than is wanted.
    ("SlicekitRemovalWaiting", 8, {"slicekit_removals_waiting": from_minute_5(0, 20)}),
    ("SlicekitOwnersNotReady", 36, {"slicekit_owners_not_ready": from_minute_5(0, 1)}),
    ("SlicekitInternalError", 6, errors("internal", from_minute_5(0, 1))),
    ("SlicekitInternalError", 6, {"slicekit_resync_repairs_total": from_minute_5(0, 1)}),
    # What it publishes is down.
    ("SlicekitAddressesDown", 21, {"slicekit_backend_healthy_addresses": from_minute_5(4, 3)}),
    ("SlicekitBackendDown", 6, {"slicekit_backends": in_role("Down")}),
    ("SlicekitBackendDown", 6, {"slicekit_backends": in_role("FailingOpen")}),
]
"""The one alert that fires, by which minute, and the series that differ from health."""


@pytest.fixture(scope="module")
def rule_file(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("shell"))
    switches = "--set prometheusRule.enabled=true --set serviceMonitor.enabled=true"
    objects = objects_in(shell.run(f"helm template any {CHART} --namespace ops {switches}"))
    by_kind = {each["kind"]: each for each in objects}
    assert by_kind["Service"]["metadata"]["name"] == TARGET["job"]  # As the operator names a job.
    return by_kind["PrometheusRule"]["spec"]


@pytest.fixture(scope="module")
def exported(cluster):
    """The names and labels of a real leader's series, so that no rule rests on an invented one."""
    install_backends(cluster)
    arguments = "--enable=external-backends", "--identity=alerts.example.com", "-n", "kube-public"
    with running(cluster, *arguments) as replica:
        leader_of(replica)
        return [("up", {}), *((each.name, each.labels) for each in samples(replica))]


def input_series(exported, changes):
    for instance in (LEADER, STANDBY):
        for name, own_labels in exported:
            labels = {**own_labels, **TARGET, "instance": instance}
            values = (HEALTHY | changes).get(name)
            values = (values(labels) if callable(values) else values) or steady(0)
            matchers = ",".join(f"{key}={json.dumps(value)}" for key, value in labels.items())
            yield {"series": f"{name}{{{matchers}}}", "values": values}
    # Another installation is healthy, and must hide nothing.
    for name in ("up", "slicekit_leader"):
        yield {"series": f'{name}{{job="other",namespace="ops"}}', "values": steady(1)}


def case(exported, changes, minute, alerts):
    """These alerts, and no others, have fired by that minute."""
    fired = f'group by (alertname) (max_over_time(ALERTS{{alertstate="firing"}}[{minute + 1}m]))'
    expected = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in alerts]
    return {
        "name": ", ".join(changes),
        "interval": "1m",
        "input_series": list(input_series(exported, changes)),
        "promql_expr_test": [{"expr": fired, "eval_time": f"{minute}m", "exp_samples": expected}],
    }


def test_each_fault_fires_its_alert_and_health_fires_none(rule_file, exported, tmp_path):
    cases = [case(exported, changes, MINUTES, []) for changes in ({}, HICCUPS)]
    cases += [case(exported, changes, minute, [alert]) for alert, minute, changes in FAULTS]
    (tmp_path / "rules.json").write_text(json.dumps(rule_file))
    (tmp_path / "test.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": cases}))
    assert shutil.which("promtool"), "install promtool, as with `apt-get install prometheus`"
    command = ["promtool", "test", "rules", tmp_path / "test.json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_is_tested(rule_file):
    (group,) = rule_file["groups"]
    assert {rule["alert"] for rule in group["rules"]} == {name for name, *_ in FAULTS}
