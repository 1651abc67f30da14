"""Two nodes with kube-proxy, Traefik and CoreDNS, and the ways that a request takes through them.

The test's own network namespace holds the control plane, slicekit, Traefik, CoreDNS and the
machines. Each node is a further namespace, at the other end of a veth pair.
"""

import ctypes
import http.client
import json
import os
import random
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import dns.exception
import dns.message
import dns.query
from isolated import PATH, PORT, ip
from waiting import eventually

from slicekit.controller.builtin.pods import ZONE_LABEL
from slicekit.controller.testing import node
from tests.traffic.programs import program

NODES = {"node-0": "zone-a", "node-1": "zone-b"}
"""With their zones."""
TRAEFIK, DNS = "traefik", "dns"
ROUTES = (*NODES, TRAEFIK, DNS)

TRAEFIK_PORT, _DNS_PORT = 8000, 5353
NAMESERVER = f"127.0.0.1:{_DNS_PORT}"
OUTSIDE_NAME, OUTSIDE = "machines.test", ["10.244.0.1", "10.244.0.2"]
"""A name outside the cluster that CoreDNS knows, and its addresses."""
_TIMEOUT = 10
# The consumers apply changes this often, in place of once a second, so that brief gaps show.
_SYNC_PERIOD = "100ms"


class Target(NamedTuple):
    """A Service, with an Ingress and a headless twin."""

    name: str
    namespace: str
    cluster_ip: str

    @property
    def host(self):
        return f"{self.name}.{self.namespace}.test"

    @property
    def dns_name(self):
        return f"{headless(self.name)}.{self.namespace}.svc.cluster.local"


def headless(name):
    return f"{name}-headless"


class Lost(Exception):
    """A request got no good answer."""


class Consumers:
    def __init__(self, cluster, nursery):
        assert shutil.which("nft", path=PATH), "kube-proxy needs nft; install nftables"
        self._cluster, self._nursery = cluster, nursery
        self._processes = {}
        self._networks = {name: self._start_node(n, name) for n, name in enumerate(NODES)}
        self._spawn(
            TRAEFIK,
            program("traefik"),
            f"--entrypoints.web.address=127.0.0.1:{TRAEFIK_PORT}",
            "--providers.kubernetesingress",
            f"--providers.providersThrottleDuration={_SYNC_PERIOD}",
            "--global.checkNewVersion=false",
        )
        corefile = nursery.folder / "Corefile"
        plugin = f"kubernetes cluster.local {{\nkubeconfig {cluster.kubeconfig} local\n}}"
        records = "".join(f"{address} {OUTSIDE_NAME}\n" for address in OUTSIDE)
        hosts = f"hosts {os.devnull} test {{\n{records}}}"
        corefile.write_text(f".:{_DNS_PORT} {{\nbind 127.0.0.1\n{hosts}\n{plugin}\n}}\n")
        self._spawn(DNS, program("coredns"), "-conf", corefile)
        for name in NODES:
            self._put_in_zone(name)

    def check(self):
        """A kube-proxy that cannot write its rules stays up, and goes on with the old ones."""
        for name, process in self._processes.items():
            log = self._nursery.log(name).read_text()
            assert process.poll() is None and "Sync failed" not in log, f"{name}: {log[-2000:]}"

    def enter(self, route):
        """Moves the calling thread to where the clients of `route` are."""
        if route in NODES:
            with self._networks[route].open() as network:
                assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0

    def request(self, route, target):
        """The machine that answered. Each request has a new connection, and is never repeated."""
        try:
            if route == TRAEFIK:
                return _get("127.0.0.1", TRAEFIK_PORT, target.host)
            if route == DNS:
                return _get(random.choice(look_up(target.dns_name)), PORT, target.host)
            return _get(target.cluster_ip, 80, target.host)
        except (OSError, http.client.HTTPException, dns.exception.DNSException) as error:
            raise Lost(type(error).__name__) from error

    def _start_node(self, number, name):
        """Returns the path of its network namespace."""
        gateway, address = f"10.0.{number}.1", f"10.0.{number}.2"
        manifest = node(name)
        manifest["status"]["addresses"] = [{"type": "InternalIP", "address": address}]
        self._cluster.api.create(manifest)
        pid = self._spawn(f"{name}-network", "unshare", "--net", "sleep", "infinity").pid
        network = Path(f"/proc/{pid}/ns/net")
        eventually(lambda: network.readlink() != Path("/proc/self/ns/net").readlink())
        inside = "nsenter", f"--net={network}"
        ip(f"link add {name} type veth peer name eth0 netns {pid}")
        ip(f"address add {gateway}/24 dev {name}")
        ip(f"link set {name} up")
        for step in ("link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up"):
            ip(step, *inside)
        ip(f"route add default via {gateway}", *inside)
        self._spawn(
            name,
            *inside,
            program("kube-proxy"),
            f"--kubeconfig={self._kubeconfig_through(gateway)}",
            f"--hostname-override={name}",
            "--proxy-mode=nftables",
            f"--iptables-min-sync-period={_SYNC_PERIOD}",
            "--vmodule=proxier=4",  # It then logs its zone.
            # With these, it sets no sysctl and needs no right outside its namespaces.
            "--oom-score-adj=0",
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
            "--iptables-localhost-nodeports=false",
        )
        return network

    def _put_in_zone(self, name):
        """Gives the Node its zone label, and waits until its kube-proxy uses that zone.

        At its start, kube-proxy 1.34 can see the label before it has registered the handler for
        it, and then ignores zone hints. So the label is added after the registration.
        """
        log, zone = self._nursery.log(name), NODES[name]
        # kube-proxy logs this just after it has registered the handler.
        eventually(lambda: "Starting node config controller" in log.read_text())
        self._cluster.api.patch(node(name), {"metadata": {"labels": {ZONE_LABEL: zone}}})
        eventually(lambda: re.search(f"Updated proxier node topology .*{zone}", log.read_text()))

    def _kubeconfig_through(self, gateway):
        config = json.loads(self._cluster.kubeconfig.read_text())
        server = self._cluster.url.replace("127.0.0.1", gateway)
        config["clusters"][0]["cluster"] |= {"server": server, "tls-server-name": "127.0.0.1"}
        path = self._nursery.folder / f"kubeconfig-{gateway}"
        path.write_text(json.dumps(config))
        return path

    def _spawn(self, name, *command):
        variables = {"PATH": PATH, "KUBECONFIG": os.fspath(self._cluster.kubeconfig)}
        self._processes[name] = self._nursery.spawn(name, command, variables)
        return self._processes[name]


def look_up(name):
    """The addresses that CoreDNS gives."""
    query = dns.message.make_query(name, "A", use_edns=True)
    reply = dns.query.udp(query, "127.0.0.1", _TIMEOUT, _DNS_PORT)
    if not reply.answer:
        raise Lost("no address in DNS")
    return [record.address for record in reply.answer[-1]]  # Any CNAME comes first.


def _get(address, port, host):
    connection = http.client.HTTPConnection(address, port, timeout=_TIMEOUT)
    try:
        connection.request("GET", "/", headers={"Host": host})
        response = connection.getresponse()
        if response.status != 200:
            raise Lost(f"status {response.status}")
        return response.read().decode()
    finally:
        connection.close()
