"""Two replicas under churn and every fault in turn. `make soak` runs it for longer.

SOAK_SECONDS sets the length, and SOAK_SEED the order of faults and the changes.

3 Services and 90 Pods change 15 times a second, while owners come and go. A proxy stalls, resets,
drops replies and answers 429 and 500. The leader is killed, paused or cut off. The API server
restarts, etcd is compacted, and the token is replaced. No write may drop a wanted endpoint or touch
another's slice, and the replica that is never killed must grow by under 10 MiB after the first
round.

Owners of 3 MB also come and go, 25 of them or under `make soak` 200. The process must end within 20
MiB of its size after the first five.
"""

import os
import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, closing

import pytest
from auditing import auditing
from churn import Churn, published
from operating import NODE_RULES, SERVICES_RULES, create_slice, grant, leader_of, leads, metric
from proxy import FAULTS, proxying
from running import running
from slices import MANAGED_BY, SERVICE_NAME, slices_of
from turnover import SHELF_RULES, Turnover
from waiting import eventually, eventually_equal

from slicekit.controller.testing import ControlPlane
from slicekit.labels import Identity

SECONDS = float(os.environ.get("SOAK_SECONDS", "0"))
SEED = int(os.environ.get("SOAK_SEED", "1"))
IDENTITY = "faults.example.com"
NAMESPACE = "default"
MOST_GROWTH_MIB = 10
ARGUMENTS = [
    "--enable=services",
    f"--identity={IDENTITY}",
    f"--namespace={NAMESPACE}",
    "--max-per-slice=4",
    "--lease-duration=4",
    "--qps=0",
]


class Replica:
    """A process, with a proxy of its own that outlasts it."""

    def __init__(self, cluster, proxy, kubeconfig, file):
        self.proxy = proxy
        self._start = lambda: running(cluster, file, *ARGUMENTS, kubeconfig=kubeconfig)
        self._life = ExitStack()
        self.restart()

    def restart(self):
        self.close()
        self.running = self._life.enter_context(self._start())

    def get(self, path):
        return self.running.get(path)

    def close(self):
        self._life.close()


class Faults:
    """Each waits until it has had its effect. The veteran is never killed, to show its memory."""

    def __init__(self, cluster, churn, auditor, replicas, token_file):
        self.cluster, self.churn, self.auditor = cluster, churn, auditor
        self.replicas = self.veteran, self.mortal = replicas
        self.token_file = token_file
        self.accounts = 0

    def bad_network(self):
        proxies = [each.proxy for each in self.replicas]
        before = sum((each.faults for each in proxies), Counter())
        for number, proxy in enumerate(proxies):
            rng = random.Random(f"{SEED} {number} {before.total()}")
            proxy.fault_for = lambda *_, rng=rng: rng.choice([*FAULTS, *[None] * 10])
            proxy.reset_watches()

        def has_had_each_twice():
            had = sum((each.faults for each in proxies), Counter()) - before
            return all(had[fault] >= 2 for fault in FAULTS)

        eventually(has_had_each_twice)
        for proxy in proxies:
            proxy.fault_for = lambda *_: None

    def lost_replies(self):
        leader = leader_of(*self.replicas)
        enough = leader.proxy.faults["lose-reply"] + 6
        leader.proxy.fault_for = lambda method, path: (
            "lose-reply"
            if method != "GET"
            and "/endpointslices" in path
            and leader.proxy.faults["lose-reply"] < enough
            else None
        )
        eventually(lambda: leader.proxy.faults["lose-reply"] >= enough or not leads(leader))

    def paused_leader(self):
        leader, standby = self._roles()
        leader.running.send_signal(signal.SIGSTOP)
        leader_of(standby)
        self.wait_for_progress()
        leader.running.send_signal(signal.SIGCONT)

    def killed_leader(self):
        while leader_of(*self.replicas) is self.veteran:
            self.paused_leader()
        self.mortal.running.send_signal(signal.SIGKILL)
        self.mortal.restart()

    def stale_standby(self):
        """The standby sees the slices change but not the Pods, and then the leader is cut off."""
        leader, standby = self._roles()
        eventually(lambda: standby.proxy.silence_watches("pods"))
        self.wait_for_progress()
        leader.proxy.fault_for = lambda *_: "reset"
        leader_of(standby)
        leader.proxy.fault_for = lambda *_: None

    def restarted_server(self):
        self.auditor.check()  # That also moves the auditor past the last compaction.
        with self.churn.lock:
            self.cluster.restart_apiserver()

    def compaction(self):
        def relists():
            return [
                each.running.log.count(f"listing pods in namespace {NAMESPACE} again")
                for each in self.replicas
            ]

        before = relists()
        for each in self.replicas:
            each.proxy.fault_for = lambda _, path: "reset" if path.endswith("/pods") else None
            each.proxy.reset_watches()
        self.churn.add()
        self.auditor.check()
        self.cluster.compact()
        for each in self.replicas:
            each.proxy.fault_for = lambda *_: None
        eventually(lambda: all(now > then for now, then in zip(relists(), before, strict=True)))

    def rotated_token(self):
        """Deleting its service account makes the old token worthless."""
        old = self.cluster.api.get("ServiceAccount", f"replica-{self.accounts}", NAMESPACE)
        self.accounts += 1
        fresh = self.token_file.with_suffix(".new")
        fresh.write_text(self.cluster.token_for(f"replica-{self.accounts}", NAMESPACE))
        fresh.replace(self.token_file)
        self.cluster.api.delete(old)

    def wait_for_progress(self):
        """Churn can take a new Pod away before it is published, so it goes on adding."""
        added, due = [], 0

        def has_published_one():
            nonlocal due
            if any(map(self.auditor.is_published, added)):
                return True
            if time.monotonic() > due:
                added.append(self.churn.add())
                due = time.monotonic() + 3
            return False

        eventually(has_published_one)

    def _roles(self):
        leader = leader_of(*self.replicas)
        return leader, self.mortal if leader is self.veteran else self.veteran

    def all(self):
        return [
            self.bad_network,
            self.lost_replies,
            self.paused_leader,
            self.killed_leader,
            self.stale_standby,
            self.restarted_server,
            self.compaction,
            self.rotated_token,
        ]


def create_foreign_slices(cluster):
    """One is made by hand. The other has our key, as when Kubernetes copies a Service's labels."""
    managers = {"by-hand": {}, "by-other": {MANAGED_BY: "other", Identity(IDENTITY).key(): "true"}}
    for name, labels in managers.items():
        create_slice(cluster, NAMESPACE, name, {SERVICE_NAME: "a", **labels}, ["10.9.9.9"])
    return managers.keys()


@pytest.mark.timeout(SECONDS + 400)
def test_no_endpoint_goes_missing_whatever_breaks(tmp_path):
    with ExitStack() as stack:
        # Without its cache the server feels a compaction at once, and forgets nothing in a restart.
        cluster = stack.enter_context(ControlPlane(apiserver_flags=["--watch-cache=false"]))
        grant(cluster, NAMESPACE, SERVICES_RULES + SHELF_RULES, NAMESPACE)
        grant(cluster, NAMESPACE, NODE_RULES)
        token_file = tmp_path / "token"
        token_file.write_text(cluster.token_for("replica-0", NAMESPACE))
        churn = Churn(cluster, NAMESPACE, random.Random(SEED), services="abc", size=90)
        turnover = Turnover(cluster, NAMESPACE, IDENTITY, tmp_path)
        auditor = stack.enter_context(auditing(cluster, NAMESPACE, create_foreign_slices(cluster)))
        replicas = []
        for name in ("veteran", "mortal"):
            proxy = stack.enter_context(proxying(cluster))
            kubeconfig = proxy.write_kubeconfig(tmp_path / name, token_file, NAMESPACE)
            replica = Replica(cluster, proxy, kubeconfig, turnover.controller_file)
            replicas.append(stack.enter_context(closing(replica)))
        faults = Faults(cluster, churn, auditor, replicas, token_file)

        rng, started, report, memory = random.Random(SEED), time.monotonic(), [], []
        with churn.running(auditor, per_second=15, each_second=turnover.step):
            while not report or time.monotonic() - started < SECONDS:
                for fault in rng.sample(faults.all(), len(faults.all())):
                    fault()
                    faults.wait_for_progress()
                    auditor.check()
                memory.append(metric(faults.veteran, "process_resident_memory_bytes") / 2**20)
                report.append(
                    f"round {len(report) + 1}: {time.monotonic() - started:.0f} s, "
                    f"{churn.changes} changes, {auditor.writes} writes, "
                    f"{turnover.deleted} owners deleted, {memory[-1]:.1f} MiB"
                )

        eventually_equal(
            lambda: published(slices_of(cluster, NAMESPACE, manager=IDENTITY)), churn.wanted()
        )
        eventually_equal(turnover.stored, turnover.wanted())
        for each in replicas:
            eventually_equal(lambda each=each: each.proxy.last_token, token_file.read_text())
            assert each.get("/healthz")[0] == 200
            assert "Traceback" not in each.running.log
            assert metric(each, "slicekit_resync_repairs_total") == 0
        injected = sum((each.proxy.faults for each in replicas), Counter())
    print(f"seed {SEED}", *report, f"faulty requests: {dict(injected)}", sep="\n")
    # The first round takes every path once, and so shows what the process needs.
    assert memory[-1] - memory[0] < MOST_GROWTH_MIB
