"""Metrics, health, logs and rivalry, and what docs/operating.md says of them."""

import asyncio
import json
import os
import pty
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest
from apps import new_namespace
from click.testing import CliRunner
from operating import add_pod, add_service, metric, replica, samples, wait_for_pod
from running import SLICEKIT, environment, running
from slices import addresses_in, recording, slices_of
from waiting import eventually, eventually_equal

from slicekit.controller.builtin.services import services
from slicekit.controller.cli import main
from slicekit.controller.engine.settings import Settings
from slicekit.controller.kube.client import Target, connect
from slicekit.controller.runtime import manager as manager_module
from slicekit.controller.runtime.driver import Driver
from slicekit.controller.runtime.manager import Manager
from slicekit.controller.runtime.server import serving
from slicekit.controller.testing import pod, service

PAGE = Path(__file__).parents[2] / "docs/operating.md"


def series(controller):
    ours = (each for each in samples(controller) if each.name.startswith("slicekit_"))
    return {(each.name, *sorted(each.labels.items())) for each in ours}


def test_metrics_count_the_work_in_a_fixed_set_of_series(cluster, namespace):
    with replica(cluster, namespace) as controller:
        at_start = series(controller)
        add_service(cluster, namespace)
        eventually(lambda: slices_of(cluster, namespace))
        wait_for_pod(cluster, namespace, 1)
        wait_for_pod(cluster, namespace, 2)
        cluster.api.create(service("other", namespace, selector={"app": "other"}))
        cluster.api.create(pod("lost", namespace, "10.0.0.3", labels={"app": "other"}))

        def reading():
            return [
                metric(controller, "slicekit_writes_total", verb="create"),
                metric(controller, "slicekit_writes_total", verb="update"),
                metric(controller, "slicekit_lag_seconds_count"),
                metric(controller, "slicekit_items", controller="services"),
                metric(controller, "slicekit_slices"),
                metric(controller, "slicekit_owners_not_ready"),
                metric(controller, "slicekit_queue_depth"),
            ]

        eventually_equal(reading, [2, 2, 4, 2, 2, 1, 0])
        assert series(controller) == at_start

    def families(names):
        return {re.sub("_(bucket|count|sum)$", "", name) for name in names}

    without_backends = PAGE.read_text().partition("### Metrics of backends")[0]
    documented = re.findall(r"\bslicekit_\w+", without_backends)
    assert families(documented) == families(name for name, *_ in at_start)


def test_logs_are_json_lines_when_not_on_a_terminal(cluster, namespace):
    with replica(cluster, namespace) as controller:
        eventually(lambda: "leading as" in controller.log)
    entries = [json.loads(line) for line in controller.log.splitlines()]
    assert {tuple(each)[:4] for each in entries} == {("time", "level", "logger", "message")}
    assert cluster.token not in controller.log


def test_logs_are_text_on_a_terminal(cluster, namespace):
    ours, theirs = pty.openpty()
    command = [*SLICEKIT, "run", "--enable=services", "--no-leader-elect", "-n", namespace]
    with (
        subprocess.Popen(command, stderr=theirs, env=environment(cluster.kubeconfig)) as process,
        os.fdopen(ours) as terminal,
    ):
        os.close(theirs)
        try:
            line = terminal.readline()
        finally:
            process.terminate()
            process.wait(60)
    assert re.match(r"\d\d:\d\d:\d\d INFO +connected to https://127", line)
    assert process.returncode == 0


async def test_health_fails_while_no_step_ends(cluster, namespace, monkeypatch, idle_port):
    unblocked, run = asyncio.Event(), Driver.run

    async def blocked_run(driver, engine):
        await unblocked.wait()
        await run(driver, engine)

    monkeypatch.setattr(Driver, "run", blocked_run)
    monkeypatch.setattr(manager_module, "_STUCK_AFTER", 0.3)
    add_service(cluster, namespace)
    url = f"http://127.0.0.1:{idle_port}/healthz"

    async def health_once(status):
        async with asyncio.timeout(60), aiohttp.ClientSession() as session:
            while (reply := await session.get(url)).status != status:
                await reply.read()
                await asyncio.sleep(0.05)
            return await reply.text()

    async with connect(Target(str(cluster.kubeconfig))) as client:
        settings = Settings(namespaces=(namespace,), qps=0)
        manager = Manager(client, [services("edge.example.com")], settings)
        async with serving(manager, "127.0.0.1", idle_port):
            work = asyncio.create_task(manager.run())
            assert "services: no progress" in await health_once(503)
            unblocked.set()
            assert await health_once(200) == "ok\n"
            work.cancel()
            with suppress(asyncio.CancelledError):
                await work


def test_two_installs_of_one_identity_back_off_and_name_each_other(cluster, namespace):
    """They disagree on a label, and have their Leases in different namespaces."""
    add_service(cluster, namespace)
    address = add_pod(cluster, namespace, 1)
    apart = f"--lease-namespace={new_namespace(cluster)}", "--label-prefix=example.com"
    with (
        recording(cluster, namespace) as writes,
        replica(cluster, namespace, "--qps=0") as one,
        running(cluster, "--enable=services", "-n", namespace, "--qps=0", *apart) as other,
    ):

        def complaints():
            events = cluster.api.list("Event", namespace)
            return [each["message"] for each in events if each["reason"] == "Contested"]

        complaint = eventually(complaints)[0]
        assert re.match(rf"slicekit@\S+:({one.pid}|{other.pid}) keeps undoing", complaint)
        written = [piece for _, piece in writes.take()]
    assert len(written) < 40  # Unchecked, they would make a hundred a second.
    assert all(addresses_in([piece]) == [address] for piece in written)


@pytest.mark.parametrize("listen", ["8080", "127.0.0.1:http", ":70000"])
def test_a_bad_listen_address_is_wrong_usage(listen):
    result = CliRunner().invoke(main, ["run", "--listen", listen])
    assert result.exit_code == 2
    assert "HOST:PORT" in result.output
