"""The recipes of docs/databases.md, on real PostgreSQL under Patroni and on real Redis."""

import json
import os
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psycopg
import pytest
import yaml
from backends import ready_after_each
from installing import objects_in
from manual import manual_blocks
from operating import grant, metric
from slices import SERVICE_NAME, recording, slices_of
from waiting import eventually, eventually_equal

from slicekit.controller.localcluster.processes import Nursery, kill
from slicekit.controller.localcluster.programs import server_folder
from slicekit.controller.testing import service
from tests.traffic.programs import program
from tests.traffic.publishers import addresses

MACHINES = addresses(3, 7)
SILENT = "10.244.7.100"
PASSWORD = "correct horse"


@pytest.fixture
def nursery():
    with closing(Nursery()) as nursery:
        yield nursery


def apply_recipes(here, heading, machines):
    for each in objects_in(manual_blocks("databases.md", heading, "yaml")):
        each["metadata"]["namespace"] = here.name
        each["spec"]["addresses"] = machines
        here.api.create(each)


def expose(here, name, port):
    ports = [{"name": "db", "port": port}]
    return here.api.create(service(name, here.name, ports=ports))["spec"]["clusterIP"]


def from_a_node(consumers, function, *arguments):
    with ThreadPoolExecutor(1, initializer=consumers.enter, initargs=["node-0"]) as pool:
        return pool.submit(function, *arguments).result()


def ready(here, name):
    slices = slices_of(here.cluster, here.name, name)
    return {e["addresses"][0] for each in slices for e in each["endpoints"]}


def history_of(name, writes):
    ours = [w for w in writes.take() if w[1]["metadata"]["labels"][SERVICE_NAME] == name]
    return list(ready_after_each(ours, []))


class Patroni:
    def __init__(self, nursery):
        self._nursery, self._processes = nursery, {}
        self._etcd = f"127.0.0.1:{nursery.reserve_port()}"
        nursery.spawn(
            "etcd",
            [
                server_folder() / "etcd",
                f"--data-dir={nursery.folder / 'etcd'}",
                f"--listen-client-urls=http://{self._etcd}",
                f"--advertise-client-urls=http://{self._etcd}",
                f"--listen-peer-urls=http://127.0.0.1:{nursery.reserve_port()}",
                "--unsafe-no-fsync",
            ],
        )
        for address in MACHINES:
            self._start(address)

    def _start(self, address):
        folder = self._nursery.folder
        settings = {
            "scope": "db",
            "name": address,
            "restapi": {"listen": f"{address}:8008", "connect_address": f"{address}:8008"},
            "etcd3": {"host": self._etcd},
            "bootstrap": {"dcs": {"loop_wait": 1}, "initdb": ["no-sync"]},
            "postgresql": {
                "listen": f"{address}:5432",
                "connect_address": f"{address}:5432",
                "bin_dir": str(program("postgres").parent),
                "data_dir": str(folder / address),
                "pgpass": str(folder / f"{address}.pgpass"),
                "pg_hba": ["host all all all trust", "host replication all all trust"],
                "parameters": {
                    "fsync": "off",
                    "unix_socket_directories": "",
                    "dynamic_shared_memory_type": "mmap",
                },
                "basebackup": {"checkpoint": "fast"},
                "authentication": {
                    "superuser": {"username": "postgres"},
                    "replication": {"username": "replicator"},
                },
            },
        }
        (file := folder / f"{address}.yaml").write_text(yaml.safe_dump(settings))
        # PostgreSQL refuses to run as root, which is who we are in this user namespace.
        as_nobody = "unshare", "--map-user=65534", "--map-group=65534"
        # As process 1, Patroni reaps its servers, and they end with it.
        as_first = "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"
        command = [*as_nobody, *as_first, Path(sys.executable).with_name("patroni"), file]
        self._processes[address] = self._nursery.spawn(address, command, {"PATH": os.defpath})

    def switch_over(self, old, new):
        body = json.dumps({"leader": old, "candidate": new}).encode()
        build_opener(ProxyHandler({})).open(f"http://{old}:8008/switchover", body, 60).close()

    def stop(self, *machines):
        for each in machines:
            kill(self._processes[each])


def server_behind(cluster_ip):
    """Its address, and whether it takes writes."""
    try:
        with psycopg.connect(host=cluster_ip, user="postgres", connect_timeout=2) as connection:
            query = "select host(inet_server_addr()), not pg_is_in_recovery()"
            return connection.execute(query).fetchone()
    except psycopg.OperationalError:
        return None


def test_postgres_has_one_writer_and_its_readers_fall_back_on_it(here, consumers, nursery):
    def reached(cluster_ip):
        return {from_a_node(consumers, server_behind, cluster_ip) for _ in range(20)}

    patroni = Patroni(nursery)
    writer, readers = expose(here, "writer", 5432), expose(here, "readers", 5432)
    for heading in ("The writer", "The readers"):
        apply_recipes(here, heading, [*MACHINES, SILENT])
    with (
        socket.create_server((SILENT, 8008)),
        recording(here.cluster, here.name) as writes,
        here.replica(enable=["external-backends"]),
    ):
        eventually(lambda: len(ready(here, "readers")) == 2 and ready(here, "writer"), 120)
        (old,) = ready(here, "writer")
        new, third = sorted(set(MACHINES) - {old})
        eventually_equal(lambda: reached(writer), {(old, True)})
        eventually_equal(lambda: reached(readers), {(new, False), (third, False)})

        with ThreadPoolExecutor(1) as pool:
            switching = pool.submit(patroni.switch_over, old, new)
            eventually(lambda: server_behind(new) == (new, True), interval=0.02)
            promoted_at = time.monotonic()
            eventually(lambda: ready(here, "writer") == {new}, interval=0.02)
            print(f"The slices followed the promotion in {time.monotonic() - promoted_at:.2f} s")
            switching.result()
        eventually_equal(lambda: reached(writer), {(new, True)})
        eventually_equal(lambda: reached(readers), {(old, False), (third, False)})

        patroni.stop(old, third)
        eventually_equal(lambda: ready(here, "readers"), {new})
        eventually_equal(lambda: reached(readers), {(new, True)})
        assert history_of("writer", writes) == [{old}, set(), {new}]


def redis(address, *commands):
    """All the replies. Empty if there is no server."""
    lines = [f'AUTH "{PASSWORD}"', *commands, "QUIT", ""]
    try:
        with socket.create_connection((address, 6379), 2) as connection:
            connection.sendall("\r\n".join(lines).encode())
            return connection.makefile().read()
    except OSError:
        return ""


def test_only_the_redis_master_is_ready_and_its_password_needs_a_grant(here, consumers, nursery):
    def reason():
        return here.api.get("ExternalBackend", "redis", here.name)["status"]["conditions"][0]

    def writes_reach(master):
        eventually_equal(lambda: ready(here, "redis"), {master})
        write = f"SET master {master}"
        eventually(lambda: from_a_node(consumers, redis, cluster_ip, write).count("+OK") == 3)
        assert master in redis(master, "GET master")

    first, second, _ = MACHINES
    for address in (first, second):
        options = {"bind": address, "requirepass": PASSWORD, "masterauth": PASSWORD, "save": ""}
        words = [word for name, value in options.items() for word in (f"--{name}", value)]
        nursery.spawn(address, [program("redis-server"), *words], cwd=nursery.folder)
    eventually(lambda: redis(first) and redis(second, f"REPLICAOF {first} 6379"))
    cluster_ip = expose(here, "redis", 6379)
    apply_recipes(here, "Redis", [first, second])
    here.apply("v1", "Secret", "redis", stringData={"password": f"{PASSWORD}\n"})

    with recording(here.cluster, here.name) as writes, here.installed("external-backends") as it:
        eventually(lambda: "403 Forbidden" in reason()["message"])
        assert metric(it, "slicekit_cache_stale_seconds") == 0  # A tenant's slip pages nobody.
        rule = {"apiGroups": [""], "resources": ["secrets"], "verbs": ["list", "watch"]}
        grant(here.cluster, here.name, [rule | {"resourceNames": ["redis"]}], here.name)
        eventually(lambda: reason()["reason"] == "SecretNotUsable")
        consent = {"metadata": {"annotations": {"slicekit.dev/probed-by": "ExternalBackend/redis"}}}
        here.api.patch(here.api.get("Secret", "redis", here.name), consent)
        writes_reach(first)

        redis(second, "REPLICAOF NO ONE")
        eventually(lambda: reason()["reason"] == "SeveralLeaders")
        redis(first, f"REPLICAOF {second} 6379")
        writes_reach(second)
        assert history_of("redis", writes) == [{first}, set(), {second}]
        told = (
            it.log,
            here.api.list("Event", here.name),
            here.api.list("ExternalBackend", here.name),
        )
        assert PASSWORD not in str(told)
