"""The demo's cluster: one Service, published by Kubernetes and by two slicekit identities."""

import ipaddress
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Object
from slicekit.controller.localcluster.manifests import node, pod, pod_status, service
from slicekit.controller.localcluster.plane import ControlPlane
from slicekit.controller.localcluster.processes import Nursery
from slicekit.labels.identity import (
    BUILT_IN_MANAGERS,
    ENDPOINTSLICE_PREFIX,
    SERVICE_NAME,
    manager_label,
)

KUBERNETES = BUILT_IN_MANAGERS[0]
LIMITS = {KUBERNETES: 100, "edge.example.com": 100, "mesh.example.com": 50}
"""Each controller, and the most endpoints that it puts in a slice."""
IDENTITIES = [name for name in LIMITS if name != KUBERNETES]
NAMESPACE = "default"
SERVICE = "web"
PODS = 240
WAVE = 40

_NODES = {f"node-{zone}{number}": f"zone-{zone}" for zone in "abc" for number in (1, 2)}
_PATIENCE = 120
_QUIET = 0.5
"""Seconds for stragglers: a write that only tidies up, or the audit log itself."""


class Stage:
    """Each act returns once all three controllers have published its outcome."""

    def __init__(self, cluster: ControlPlane, nursery: Nursery) -> None:
        self._cluster, self._api, self._nursery = cluster, cluster.api, nursery
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._numbers = count(1)
        self._counted = 0

    def prepare(self) -> None:
        self._api.create_all(node(name, zone=zone) for name, zone in _NODES.items())
        self._api.create_all(self._new_pods("v1", PODS))
        # An account each, so that the audit log tells their writes apart.
        accounts = [{"kind": "ServiceAccount", "name": name} for name in IDENTITIES]
        self._api.create(
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "ClusterRoleBinding",
                "metadata": {"name": "demo"},
                "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [account | {"namespace": NAMESPACE} for account in accounts],
            }
        )
        self._start_controllers()

    def create_service(self) -> None:
        self._api.create(service(SERVICE, NAMESPACE, selector={"app": SERVICE}))
        self._wait_for_pods()

    def fail_one_pod(self) -> None:
        victim = self._api.list("Pod", NAMESPACE)[0]
        self._api.patch(victim, pod_status(ready=False), subresource="status")
        self._wait_for_pods()

    def roll_out(self) -> None:
        old = self._api.list("Pod", NAMESPACE)
        for start in range(0, PODS, WAVE):
            self._api.create_all(self._new_pods("v2", WAVE))
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(self._api.delete, old[start : start + WAVE]))
        self._wait_for_pods()

    def restart_controllers(self) -> None:
        for process in self._running.values():
            process.terminate()
            process.wait()
        self._start_controllers()
        self._wait_for_pods()

    def slices(
        self, of: str = SERVICE, namespace: str = NAMESPACE
    ) -> dict[str, list[list[Object]]]:
        """The endpoints in each slice of each controller."""
        found: dict[str, list[list[Object]]] = {name: [] for name in LIMITS}
        for each in self._api.list("EndpointSlice", namespace, labels=f"{SERVICE_NAME}={of}"):
            manager = each["metadata"]["labels"][manager_label(ENDPOINTSLICE_PREFIX)]
            found[manager].append(each.get("endpoints") or [])
        return found

    def take_writes(self) -> Counter[str]:
        """Each controller's requests to write a slice since the last call, from the audit log."""
        time.sleep(_QUIET)
        events = self._cluster.audited_writes()
        events, self._counted = events[self._counted :], len(events)
        accounts = (
            event["user"]["username"].rpartition(":")[2]
            for event in events
            if event["objectRef"]["resource"] == "endpointslices"
            and event["objectRef"]["namespace"] == NAMESPACE
        )
        return Counter(name if name in IDENTITIES else KUBERNETES for name in accounts)

    def _new_pods(self, version: str, how_many: int) -> Iterable[Object]:
        for _ in range(how_many):
            number = next(self._numbers)
            yield pod(
                f"{SERVICE}-{version}-{number:03}",
                NAMESPACE,
                str(ipaddress.ip_address("10.244.0.0") + number),
                labels={"app": SERVICE, "version": version},
                node=list(_NODES)[number % len(_NODES)],
            )

    def _start_controllers(self) -> None:
        env = {key: value for key, value in os.environ.items() if not key.startswith("SLICEKIT_")}
        for identity in IDENTITIES:
            command = [
                *(sys.executable, "-P", "-m", "slicekit.controller.cli", "run"),
                "--enable=services",
                f"--identity={identity}",
                f"--max-per-slice={LIMITS[identity]}",
                f"--kubeconfig={self._cluster.kubeconfig_for(identity, NAMESPACE)}",
            ]
            self._running[identity] = self._nursery.spawn(identity, command, env)
        self._cluster.start_controller_manager()
        # A controller that has published a new Service, in another namespace, is at work.
        name = f"canary-{next(self._numbers)}"
        canary = self._api.create(service(name, "kube-public", selector={"app": name}))
        self._wait(lambda: all(self.slices(name, "kube-public").values()))
        self._api.delete(canary)

    def _wait_for_pods(self) -> None:
        wanted = sorted(
            (each["status"]["podIP"], each["status"]["conditions"][0]["status"] == "True")
            for each in self._api.list("Pod", NAMESPACE)
        )

        def is_right(slices: list[list[Object]]) -> bool:
            found = ((e["addresses"][0], e["conditions"]["ready"]) for s in slices for e in s)
            return sorted(found) == wanted

        self._wait(lambda: all(map(is_right, self.slices().values())))

    def _wait(self, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not is_done():
            for name, process in self._running.items():
                if process.poll() is not None:
                    raise SlicekitError(f"{name} stopped: {self._nursery.last_words(name)}")
            if time.monotonic() > deadline:
                raise SlicekitError(f"the slices were not right after {_PATIENCE} s")
            time.sleep(0.1)
