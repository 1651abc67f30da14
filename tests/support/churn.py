"""Seeded, steady change to Pods and Services, and the endpoints that it calls for."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ipaddress import IPv4Address
from itertools import count

from auditing import version_of
from slices import SERVICE_NAME

from slicekit.controller.testing import node, pod, pod_status, service

NODE = "churn"


def published(slices):
    """In the form of `Churn.wanted`, duplicates included."""
    return sorted(
        (
            piece["metadata"]["labels"][SERVICE_NAME],
            piece["ports"][0]["port"],
            endpoint["addresses"][0],
            endpoint["conditions"]["ready"],
        )
        for piece in slices
        for endpoint in piece.get("endpoints") or ()
    )


class Churn:
    """The number of Pods swings between a third of `size` and all of it, so that slices merge."""

    def __init__(self, cluster, namespace, rng, *, services, size):
        self.changes = 0
        self.lock = threading.Lock()
        """Held during each change. Take it to pause."""
        self._api, self._namespace, self._rng, self._size = cluster.api, namespace, rng, size
        self._addresses = (str(IPv4Address("10.1.0.0") + n) for n in count(1))
        self._pods = {}
        self._ready = {}
        self._is_growing = False
        self._api.apply(node(NODE, zone="a"))
        self._services = {
            name: self._api.create(service(name, namespace, selector={"app": name}))
            for name in services
        }
        for _ in range(size):
            self._add()

    def wanted(self):
        """(Service, port, address, ready), sorted."""
        with self.lock:
            return sorted(
                (app, self._services[app]["spec"]["ports"][0]["targetPort"], address, ready)
                for address, ready in self._ready.items()
                for app in [self._pods[address]["metadata"]["labels"]["app"]]
            )

    def add(self):
        """Adds a Pod, and returns its address."""
        with self.lock:
            return self._add()

    @contextmanager
    def running(self, auditor, per_second, each_second):
        """`each_second` makes further changes, under the lock."""
        stopping = threading.Event()

        def work():
            while not stopping.wait(1 / per_second):
                with self.lock:
                    self._change(auditor)
                    self.changes += 1
                    if self.changes % per_second == 0:
                        each_second()

        with ThreadPoolExecutor(1) as pool:
            working = pool.submit(work)
            try:
                yield
            finally:
                stopping.set()
            working.result()

    def _change(self, auditor):
        if not self._size / 3 < len(self._pods) < self._size:
            self._is_growing = len(self._pods) < self._size
        dice, address = self._rng.random(), self._rng.choice(list(self._pods))
        if dice < 0.03:
            name = self._rng.choice(list(self._services))
            ports = [{"name": "http", "port": 80, "targetPort": self._rng.randrange(8000, 9000)}]
            self._services[name] = self._note(
                self._api.patch(self._services[name], {"spec": {"ports": ports}})
            )
        elif dice < 0.3:
            self._ready[address] = not self._ready[address]
            status = pod_status(ready=self._ready[address])
            self._note(self._api.patch(self._pods[address], status, subresource="status"))
        elif (dice < 0.85) == self._is_growing:
            self._add()
        else:
            auditor.give_up(address, self._version)
            self._api.delete(self._pods.pop(address))
            del self._ready[address]

    def _add(self):
        address, app = next(self._addresses), self._rng.choice(list(self._services))
        name = f"pod-{address.replace('.', '-')}"
        manifest = pod(name, self._namespace, address, labels={"app": app}, node=NODE)
        self._pods[address], self._ready[address] = self._note(self._api.create(manifest)), True
        return address

    def _note(self, written):
        self._version = version_of(written)
        return written
