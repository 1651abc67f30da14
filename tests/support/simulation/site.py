"""The built-in backends in the simulation, with machines to probe, a nameserver and a remote."""

import asyncio
from collections import defaultdict
from ipaddress import ip_network

from simulation.world import IDENTITY, NAMESPACE, World
from slicekit.controller import POD
from slicekit.controller.builtin.backends.dns.resolver import (
    NO_SUCH_NAME,
    Answer,
    LookupFailed,
    Resolver,
    Srv,
)
from slicekit.controller.builtin.backends.probes import checks
from slicekit.controller.builtin.backends.probes.dialogues import PASSED, Result
from slicekit.controller.cli.selection import Choice
from slicekit.controller.testing import node, pod, service
from slicekit.controller.testing.store import failure

SILENT = "silent"
NXDOMAIN, SERVFAIL = "nxdomain", "servfail"
PROBE = {"protocol": "HTTP", "periodSeconds": 1}
_PLURALS = "podbackends", "externalbackends"


class Site(World):
    """The Service `db`. A backend with a selector is a PodBackend, and any other is external."""

    def __init__(self, monkeypatch, *, allow="10.0.0.0/8", remotes=("east",), **service_spec):
        self.machines = defaultdict(lambda: "up")
        """By address: `up`, `SILENT`, or else the only path that passes, as in `primary`."""
        self.zone = {}
        """By name: addresses, tuples of priority, target and port, or a way of failing."""
        self.probed = []
        self.refused = set()
        """The addresses that admission refuses."""
        self.history = []
        """The ready addresses after each write of a slice."""
        self.allow = allow
        monkeypatch.setattr(checks, "check", self._check)
        monkeypatch.setattr(Resolver, "_ask", lambda _, question: self._ask(question))
        super().__init__(*self._controllers(), remotes=dict.fromkeys(remotes, ()))
        self.store.admit = self._admit
        self.store.listeners["endpointslices"].append(lambda _: self.history.append(self.serving()))
        for store in (self.store, *self.remotes.values()):
            store.put("nodes", node("one"))
        self.set_service(**service_spec)

    def start(self):
        """Processes share no table."""
        return super().start(*self._controllers())

    def _controllers(self):
        ranges = ip_network(self.allow), ip_network("fd00::/64")
        return Choice(sources=(), enable=(), identity=IDENTITY, allow_cidrs=ranges).controllers()

    async def _check(self, probe, address, port):
        self.probed.append((address, probe))
        machine = self.machines[address]
        await asyncio.sleep(probe.timeout_seconds if machine == SILENT else 0.002)
        if machine == SILENT:
            return Result("no answer", is_silence=True)
        return PASSED if machine in ("up", (probe.path or "/")[1:]) else Result("status 503")

    async def _ask(self, question):
        await asyncio.sleep(0.002)
        found = self.zone.get(question.name, NXDOMAIN)
        if found == SERVFAIL:
            raise LookupFailed("got an error from every nameserver")
        if found == NXDOMAIN or not found:
            return Answer(frozenset(), 1, NO_SUCH_NAME if found else "has no such record")
        return Answer(frozenset(Srv(*e) if question.type == "SRV" else e for e in found), 1)

    def _admit(self, plural, obj):
        if any(each["addresses"][0] in self.refused for each in obj.get("endpoints") or ()):
            raise failure(403, "denied by a policy")
        return obj

    # Changes.

    def set_service(self, **spec):
        ports = [{"name": "sql", "port": 5432, "targetPort": 5432, "protocol": "TCP"}]
        spec = {"ports": ports, "ipFamilies": ["IPv4"], **spec}
        spec = {field: value for field, value in spec.items() if value is not None}
        self.store.put("services", service("db", NAMESPACE) | {"spec": spec})

    def set_backend(self, name, metadata=None, **spec):
        """Adds it, or changes these fields. None removes one."""
        old = self.backend(name) or {}
        spec = {"serviceName": "db", "controllerName": IDENTITY, **old.get("spec", {}), **spec}
        spec = {field: value for field, value in spec.items() if value is not None}
        metadata = {"name": name, "namespace": NAMESPACE, **(metadata or {})}
        plural = _PLURALS["selector" not in spec]
        self.store.put(plural, {**old, "metadata": metadata, "spec": spec})

    def delete_backend(self, name, collected_after=0.05):
        """Its slices go a little later, as by the garbage collector."""
        uid = self.backend(name)["metadata"]["uid"]
        self.store.delete(
            _PLURALS["selector" not in self.backend(name)["spec"]], f"{NAMESPACE}/{name}"
        )
        self.run(collected_after)
        for key, each in list(self.store.objects["endpointslices"].items()):
            if each["metadata"]["ownerReferences"][0]["uid"] == uid:
                self.store.delete("endpointslices", key)

    def set_pod(self, name, address, *, cluster="", namespace=NAMESPACE, deleted=False, **options):
        manifest = pod(name, namespace, address, node="one", **options)
        if deleted:
            manifest["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
        self.remotes.get(cluster, self.store).put("pods", manifest)

    def delete_pod(self, name, cluster=""):
        self.remotes.get(cluster, self.store).delete("pods", f"{NAMESPACE}/{name}")

    def cut_off_remote(self, is_cut_off=True):
        for process in self.processes:
            client = process.clients["east"]
            if is_cut_off:
                client.cut_off()
            else:
                client.is_cut_off = False

    def slow_remote(self, seconds):
        """The leader's next list of the remote's Pods takes that long."""
        link = self.leader.link(POD, "east")
        link.hold_lists()
        self.loop.call_later(seconds, link.restore)

    # What is stored.

    def backend(self, name):
        found = (self.store.objects[plural].get(f"{NAMESPACE}/{name}") for plural in _PLURALS)
        return next(filter(None, found), None)

    def status(self, name="main", namespace=NAMESPACE):
        return self.backend(name).get("status", {})

    def reason(self, name="main"):
        return super().reason(name)

    def reasons(self, name="main"):
        return {each["address"]: each["reason"] for each in self.status(name)["addressStates"]}

    def endpoints(self):
        slices = self.store.objects["endpointslices"].values()
        return [each for piece in slices for each in piece.get("endpoints") or ()]

    def serving(self):
        return {each["addresses"][0] for each in self.endpoints() if each["conditions"]["ready"]}

    def listed(self):
        return sorted(each["addresses"][0] for each in self.endpoints())

    def notes(self, reason):
        events = self.store.objects["events"].values()
        return [each["message"] for each in events if each["reason"] == reason]

    def settle(self, seconds=12):
        """Returns the ready addresses after each write meanwhile."""
        self.history.clear()
        self.run(seconds)
        return list(self.history)

    def writes_in(self, seconds):
        """Of slices, statuses and Events."""
        plurals = "endpointslices", "events", *_PLURALS
        before = {plural: len(self.store.logs[plural]) for plural in plurals}
        self.run(seconds)
        return [each for plural in plurals for each in self.store.logs[plural][before[plural] :]]
