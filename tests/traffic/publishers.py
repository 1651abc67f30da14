"""One set of machines, behind a Service of each built-in controller and of the README's."""

from collections import defaultdict
from ipaddress import ip_address

from installing import objects_in
from isolated import PORT
from manual import DOCS
from running import running, slicekit
from slices import SERVICE_NAME, slices_of
from waiting import eventually_equal

from slicekit.controller.testing import pod, pod_status
from tests.traffic.clients import expose
from tests.traffic.consumers import NODES, headless

README_CONTROLLER = DOCS / "examples/inventory.py"
BUILT_INS = "services", "mirroring", "pod-backends", "external-backends"
PUBLISHERS = *BUILT_INS, "fleet"
"""Each has a Service of its own name."""
NETWORK = "10.244.0.0/16"
IDENTITY = "default.slicekit.dev"
PROBE = {
    "protocol": "HTTP",
    "path": "/health",
    "periodSeconds": 1,
    "timeoutSeconds": 10,
    "failureThreshold": 1,
}
WEB = {"app": "web"}


def addresses(count, subnet=0):
    return [f"10.244.{subnet}.{number + 1}" for number in range(count)]


class Namespace:
    """What every scenario does in its namespace."""

    def __init__(self, cluster, name, machines):
        self.cluster, self.api, self.name, self.machines = cluster, cluster.api, name, machines
        self._pods = {}

    def replica(self, *arguments, enable=BUILT_INS, identity=IDENTITY, env=None):
        return running(
            self.cluster,
            f"--enable={','.join(enable)}",
            f"--identity={identity}",
            f"--namespace={self.name}",
            f"--lease-namespace={self.name}",
            f"--allow-cidr={NETWORK}",
            *arguments,
            env=env,
        )

    def installed(self, built_in):
        """A replica that has just the rights that `slicekit manifests` gives it."""
        choice = f"--enable={built_in}", f"--namespace={self.name}"
        printed = slicekit(self.cluster, "manifests", *choice, f"--install-namespace={self.name}")
        for each in objects_in(printed.stdout):
            if each["kind"] in ("ServiceAccount", "Role", "RoleBinding"):
                self.api.apply(each)
        (account,) = self.api.list("ServiceAccount", self.name)
        kubeconfig = self.cluster.kubeconfig_for(account["metadata"]["name"], self.name)
        options = f"--lease-namespace={self.name}", f"--allow-cidr={NETWORK}"
        return running(self.cluster, *choice, *options, kubeconfig=kubeconfig)

    def apply(self, api_version, kind, name, **body):
        metadata = {"name": name, "namespace": self.name}
        self.api.apply({"apiVersion": api_version, "kind": kind, "metadata": metadata, **body})

    def backend(self, kind, service, suffix="", **spec):
        """Applies one for the Service, and one for its headless twin."""
        for name in (service, headless(service)):
            body = {"serviceName": name, **spec}
            self.apply("slicekit.dev/v1alpha1", kind, name + suffix, spec=body)

    def node_of(self, address):
        return list(NODES)[int(ip_address(address)) % len(NODES)]

    def start_pods(self, machines):
        self.machines.alive.update(machines)
        for address in machines:
            name, node = address.replace(".", "-"), self.node_of(address)
            self._pods[address] = self.api.create(
                pod(name, self.name, address, labels=WEB, node=node)
            )

    def set_pods_ready(self, machines, ready):
        for address in machines:
            self.api.patch(self._pods[address], pod_status(ready=ready), subresource="status")

    def delete_pods(self, machines, grace_period=0):
        for address in machines:
            self.api.delete(self._pods[address], grace_period=grace_period)

    def wait_until_ready(self, machines, *services):
        """Until the slices of these Services and their twins have just these ready endpoints."""
        names = [*services, *map(headless, services)]

        def ready():
            found = defaultdict(set)
            for slice_ in slices_of(self.cluster, self.name):
                for endpoint in slice_.get("endpoints") or ():
                    if endpoint["conditions"]["ready"]:
                        name = slice_["metadata"]["labels"][SERVICE_NAME]
                        found[name].update(endpoint["addresses"])
            return {name: found[name] for name in names}

        eventually_equal(ready, {name: set(machines) for name in names})


class Site:
    """Tells each publisher of each change in its own way: Pods, Endpoints, a spec or an API."""

    def __init__(self, namespace, publishers=PUBLISHERS, drain_seconds=0, probe=PROBE):
        self.namespace, self.publishers = namespace, publishers
        self._drain_seconds, self._probe = drain_seconds, probe
        self._is_up = {}
        self.targets = [
            expose(namespace.api, name, namespace.name, selector=WEB if name == "services" else {})
            for name in publishers
        ]
        if "pod-backends" in publishers:
            namespace.backend("PodBackend", "pod-backends", selector={"matchLabels": WEB})
        if "fleet" in publishers:
            for name in ("fleet", headless("fleet")):
                namespace.apply("example.com/v1", "Fleet", name, spec={"role": "web", "port": PORT})

    def inventory(self):
        return [{"ip": address, "up": is_up} for address, is_up in list(self._is_up.items())]

    def change(self, *, add=(), retire=(), fail=()):
        """Retired machines are terminating, and go on serving until they are stopped."""
        self.namespace.start_pods(add)
        self.namespace.delete_pods(retire, grace_period=3600)
        self.namespace.set_pods_ready(fail, False)
        self.namespace.machines.failing.update(fail)
        states = self._is_up | dict.fromkeys(add, True) | dict.fromkeys(fail, False)
        self._is_up = {each: is_up for each, is_up in states.items() if each not in retire}
        if "mirroring" in self.publishers:
            self._write_endpoints()
        if "external-backends" in self.publishers:
            spec = {"addresses": list(self._is_up), "drainSeconds": self._drain_seconds}
            if self._probe:
                spec["probe"] = self._probe
            self.namespace.backend("ExternalBackend", "external-backends", **spec)

    def stop(self, machines):
        self.namespace.machines.alive.difference_update(machines)
        self.namespace.delete_pods(machines)

    def wait_until_published(self):
        self.namespace.wait_until_ready(self._ready(), *self.publishers)

    def replace(self, clients, old, new):
        """One step of a rolling update."""
        self.change(add=new, retire=old)
        self.wait_until_published()
        clients.catch_up()
        self.stop(old)

    def _write_endpoints(self):
        subset = {
            "addresses": [{"ip": each} for each in self._ready()],
            "notReadyAddresses": [{"ip": each} for each, is_up in self._is_up.items() if not is_up],
            "ports": [{"name": "http", "port": PORT}],
        }
        subsets = [subset] if self._is_up else []
        for name in ("mirroring", headless("mirroring")):
            self.namespace.apply("v1", "Endpoints", name, subsets=subsets)

    def _ready(self):
        return [address for address, is_up in self._is_up.items() if is_up]
