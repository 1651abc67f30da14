"""The backends, as real processes on a real server. `make bench-backends` runs it.

It probes made-up addresses, so it needs a network namespace of its own.
"""

import os
import random
import socket
import socketserver
import sys
import time
from collections import Counter
from contextlib import ExitStack
from ipaddress import ip_address

import psutil
from isolated import PORT, Machines, claim_networks
from operating import install_backends, metric
from outside import serving
from running import running
from slices import endpoints_in, recording, slices_of
from waiting import eventually, eventually_equal

from slicekit.controller.testing import ControlPlane, service

NETWORK = "10.244.0.0/16"
MOST_SWITCHOVER_SECONDS = 1.5
MOST_START_RATIO = 12
# Two equal processes differ by this much.
MOST_PROBING_RATIO = 1.05


def addresses(count, first=0):
    return [str(ip_address("10.244.0.1") + first + number) for number in range(count)]


def add_namespace(cluster, name, services=("db",)):
    cluster.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    cluster.api.create_all(service(each, name) for each in services)


def backend(namespace, name, service_name="db", **spec):
    return {
        "apiVersion": "slicekit.dev/v1alpha1",
        "kind": "ExternalBackend",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"serviceName": service_name, **spec},
    }


def controller(cluster, namespace, env=None):
    options = "--no-leader-elect", "--log-level=warning", f"--allow-cidr={NETWORK}"
    return running(cluster, f"--namespace={namespace}", *options, env=env)


def cpu_seconds(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def ready(cluster, namespace):
    endpoints = endpoints_in(slices_of(cluster, namespace))
    return {each["addresses"][0] for each in endpoints if each["conditions"]["ready"]}


def switchover(cluster, rounds=20):
    """The longest time from a change of the primary to the write of the new one."""
    old, new, silent = addresses(3)
    add_namespace(cluster, "switchover")
    probe = {"protocol": "HTTP", "path": "/health", "leaderOnly": True}
    cluster.api.create(backend("switchover", "db", addresses=[old, new, silent], probe=probe))
    times, silence = [], []

    class WithSilentReplica(Machines):
        def process_request(self, request, client):
            if request.getsockname()[0] == silent:
                silence.append(request)
            else:
                super().process_request(request, client)

    with serving(WithSilentReplica()) as machines, controller(cluster, "switchover"):
        machines.alive, machines.failing = {old, new}, {new}
        eventually_equal(lambda: ready(cluster, "switchover"), {old})
        for _ in range(rounds):
            time.sleep(random.random())  # At any point of the probes' period.
            machines.failing, started = {old}, time.monotonic()
            eventually(lambda new=new: ready(cluster, "switchover") == {new}, interval=0.02)
            times.append(time.monotonic() - started)
            old, new = new, old
    for each in silence:
        each.close()
    print(f"Switchover: median {sorted(times)[rounds // 2]:.2f} s, longest {max(times):.2f} s")
    return max(times) <= MOST_SWITCHOVER_SECONDS


def start(cluster):
    """The CPU of a first start and of a restart, until every backend has reported."""

    def cost(namespace, count):
        def is_done():
            backends = cluster.api.list("ExternalBackend", namespace)
            return all(each["status"].get("readyAddresses") == 1 for each in backends)

        with controller(cluster, namespace) as process:
            eventually(
                lambda: metric(process, "slicekit_backends", role="Active") == count and is_done(),
                timeout=300,
                interval=1,
            )
            return cpu_seconds(process)

    costs = {}
    for count in (0, 50, 500):
        add_namespace(cluster, namespace := f"start-{count}")
        cluster.api.create_all(
            backend(namespace, f"b{number}", addresses=[address])
            for number, address in enumerate(addresses(count))
        )
        costs[count] = cost(namespace, count), cost(namespace, count)
    ratios = []
    for title, none, few, many in zip(("First start", "Restart"), *costs.values(), strict=True):
        ratios.append(many / few)
        print(
            f"{title}: {few:.2f} s of CPU with 50 backends, {many:.2f} s with 500 "
            f"({many / few:.1f} times), {none:.2f} s with none"
        )
    return max(ratios) <= MOST_START_RATIO


class Acceptor(socketserver.TCPServer):
    """Counts connections, and closes them."""

    request_queue_size = socket.SOMAXCONN
    count = 0

    def process_request(self, request, client):
        self.count += 1
        request.close()


def probing(cluster, seconds=40):
    """10,000 addresses with the default probe, under today's code and the release side by side."""
    versions = {"today": {}, "release": {"PYTHONPATH": os.environ["RELEASED_SITE"]}}
    processes, servers, writes = {}, {}, {}
    count = int(os.environ.get("THOUSANDS", 10))  # A busy machine may manage only fewer.
    with ExitStack() as stack:
        for port, (name, env) in enumerate(versions.items(), PORT + 1):
            servers[name] = stack.enter_context(serving(Acceptor(("0.0.0.0", port), None)))
            add_namespace(cluster, name, [f"db{number}" for number in range(count)])
            probe = {"port": port, "periodSeconds": 10, "failOpen": True}
            for number in range(count):
                spec = {"addresses": addresses(1000, 1000 * number), "probe": probe}
                cluster.api.create(backend(name, f"db{number}", f"db{number}", **spec))
            processes[name] = stack.enter_context(controller(cluster, name, env))
        for name in versions:
            eventually(lambda name=name: len(ready(cluster, name)) == 1000 * count, 300, 2)
        time.sleep(12)
        for name in versions:
            writes[name] = stack.enter_context(recording(cluster, name))

        def sample():
            versions = Counter(
                each["metadata"]["resourceVersion"]
                for each in cluster.api.list("ExternalBackend", "today")
            )
            return versions, {n: (cpu_seconds(p), servers[n].count) for n, p in processes.items()}

        statuses, before = sample()
        time.sleep(seconds)
        later_statuses, after = sample()
        idle_writes = len(writes["today"].take()) + (later_statuses - statuses).total()
        figures = {}
        for name, process in processes.items():
            cpu, probes = (b - a for a, b in zip(before[name], after[name], strict=True))
            figures[name] = (
                cpu / probes * 1e6,
                psutil.Process(process.pid).memory_info().rss / 2**20,
            )
            print("{}: {:.0f} µs of CPU for a probe, {:.1f} MiB".format(name, *figures[name]))
    print(f"Idle writes: {idle_writes}")
    ratios = (ours / theirs for ours, theirs in zip(*figures.values(), strict=True))
    return not idle_writes and max(ratios) <= MOST_PROBING_RATIO


def main(names):
    claim_networks(NETWORK)
    benchmarks = {each.__name__: each for each in (switchover, start, probing)}
    with ControlPlane() as cluster:
        install_backends(cluster)
        missed = [name for name in names or benchmarks if not benchmarks[name](cluster)]
    return f"missed its bound: {', '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
