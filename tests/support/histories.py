"""Seeded, random changes to the Services, Pods and Endpoints of one namespace.

They stay clear of what Kubernetes' controllers get wrong, which docs/services.md lists.
"""

import random
from itertools import count

from slicekit.controller.testing import node, pod, pod_status, service

MODE = "service.kubernetes.io/topology-mode"
CORES = {"a": 4, "b": 4, "c": 8}
ZONED_NODES = [node(f"node-{zone}", zone=zone, cpu=str(cpu)) for zone, cpu in CORES.items()]
ZONELESS_NODE = node("control", labels={"node-role.kubernetes.io/control-plane": ""})
SERVICE_PORTS = [
    {"name": "http", "port": 80, "targetPort": 8080, "appProtocol": "http"},
    {"name": "web", "port": 81, "targetPort": "web"},
    {"name": "admin", "port": 82, "targetPort": "admin"},
    {"name": "dns", "port": 53, "protocol": "UDP"},
]
MIRRORED_PORTS = [{"name": name, "port": port} for port, name in enumerate("pqr", 80)]
SELECTORS = [{"app": "x"}, {"app": "y"}, {"tier": "front"}, {"app": "x", "tier": "back"}]


class History:
    def __init__(self, cluster, namespace, seed, borrowed_key):
        """Some Services carry `borrowed_key`, which Kubernetes copies onto its own slices."""
        self.api, self.namespace, self.version = cluster.api, namespace, cluster.version
        self.rng = random.Random(seed)
        self.borrowed_key = borrowed_key
        self.numbers = count(1)
        self.pods, self.services, self.mirrored = [], [], []

    def begin(self):
        self.pods = self.api.create_all([self._pod() for _ in range(40)])
        self.services = [self.api.create(self._service(f"s{n}")) for n in range(6)]
        auto = service("auto", self.namespace, selector={"zoned": "yes"})
        auto["metadata"]["annotations"][MODE] = "Auto"
        self.api.create(auto)
        for name in ("m0", "m1", "m2"):
            self.api.create(service(name, self.namespace))
            self.mirrored.append(self.api.create(self._endpoints(name)))

    def change(self):
        changes = {
            self.add_pod: 4,
            self.flip_pod: 5,
            self.relabel_pod: 2,
            self.end_pod: 3,
            self.edit_service: 3,
            self.recreate_service: 1,
            self.edit_endpoints: 2,
        }
        self.rng.choices(list(changes), changes.values())[0]()

    def add_pod(self):
        self.pods.append(self.api.create(self._pod()))

    def flip_pod(self):
        status = pod_status(ready=self._chance(0.6))
        self.api.patch(self.rng.choice(self.pods), status, subresource="status")

    def relabel_pod(self):
        self.api.patch(self.rng.choice(self.pods), {"metadata": {"labels": self._pod_labels()}})

    def end_pod(self):
        member = self.rng.choice(self.pods)
        if self._chance(0.5):
            self.api.delete(member, grace_period=3600)
            if not self.api.find("Pod", member["metadata"]["name"], self.namespace):
                self.pods.remove(member)  # One with no Node gets no grace.
        else:
            self.pods.remove(member)
            self.api.delete(member)

    def edit_service(self):
        edited = self.rng.choice(self.services)
        changes = self._service(edited["metadata"]["name"])
        del changes["spec"]["clusterIP"]
        changes["spec"]["selector"] = {"app": None, "tier": None} | changes["spec"]["selector"]
        self.api.patch(edited, changes)

    def recreate_service(self):
        old = self.services.pop(self.rng.randrange(len(self.services)))
        self.api.delete(old)
        self.services.append(self.api.create(self._service(old["metadata"]["name"])))

    def edit_endpoints(self):
        self.api.replace(self._endpoints(self.rng.choice(self.mirrored)["metadata"]["name"]))

    def _chance(self, probability):
        return self.rng.random() < probability

    def _some(self, choices, least=0):
        return self.rng.sample(choices, self.rng.randint(least, len(choices)))

    def _pod_labels(self):
        return {"app": self.rng.choice("xy"), "tier": self.rng.choice(["front", "back"])}

    def _pod(self):
        number, is_zoned = next(self.numbers), self._chance(0.9)
        v4, v6 = f"10.1.{number // 250}.{number % 250 + 1}", f"fd00::{number:x}"
        sidecar = {"name": "proxy", "image": "example.com/proxy", "restartPolicy": "Always"}
        sidecar["ports"] = [{"name": "admin", "containerPort": 15000}]
        manifest = pod(
            f"p{number}",
            self.namespace,
            *self.rng.choice([[v4], [v4, v6], [v4, v6], [v6, v4], [v6], []]),
            labels=self._pod_labels() | ({"zoned": "yes"} if is_zoned else {}),
            node=(self.rng.choice(ZONED_NODES) if is_zoned else ZONELESS_NODE)["metadata"]["name"],
            ready=self._chance(0.8),
            ports=self.rng.choice([{}, {"web": 8081}, {"web": 8082, "admin": 9000}]),
            hostname=self.rng.choice([None, f"host-{number}"]),
            subdomain=self.rng.choice([None, "s0", "s1"]),
            # Kubernetes looks in sidecars for named ports since 1.33.
            initContainers=[sidecar] if self._chance(0.3) and self.version >= (1, 33) else [],
        )
        phases = self.rng.choices(["Running", "Pending", "Failed"], [8, 1, 1])
        manifest["status"]["phase"] = phases[0]
        return manifest

    def _service(self, name):
        distributions = [None, "PreferClose", "PreferSameZone", "PreferSameNode"]
        known = 4 if self.version >= (1, 34) else 2 if self.version >= (1, 31) else 1
        labels = {"team": self.rng.choice("uv"), self.borrowed_key: "true"}
        return service(
            name,
            self.namespace,
            selector=self.rng.choice(SELECTORS),
            labels=dict(self._some(list(labels.items()))),
            annotations={MODE: self.rng.choice(["Auto", "Disabled", "Disabled", "Disabled"])},
            ports=self._some(SERVICE_PORTS, 1),
            clusterIP=self.rng.choice(["None", "", ""]),
            ipFamilyPolicy=self.rng.choice(["SingleStack", "RequireDualStack"]),
            publishNotReadyAddresses=self._chance(0.3),
            trafficDistribution=self.rng.choice(distributions[:known]),
        )

    def _endpoints(self, name):
        pool = [{"ip": f"10.2.0.{n}", "hostname": f"h{n}", "nodeName": "n"} for n in (1, 2)]
        pool += [{"ip": "10.2.0.3", "targetRef": {"kind": "Pod", "name": "t", "uid": "u"}}]
        pool += [{"ip": "fd00:2::1"}]
        subsets = []
        for _ in range(self.rng.randint(0, 3)):
            addresses = self._some(pool, 1)
            cut = self.rng.randint(0, len(addresses))
            ready, unready, ports = addresses[:cut], addresses[cut:], self._some(MIRRORED_PORTS)
            subsets.append({"addresses": ready, "notReadyAddresses": unready, "ports": ports})
        skip = self.rng.choices(["false", "true"], [4, 1])[0]
        metadata = {
            "name": name,
            "namespace": self.namespace,
            "labels": {"endpointslice.kubernetes.io/skip-mirror": skip},
            "annotations": dict(self._some([("note", "one"), ("example.com/note", "two")])),
        }
        return {"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": subsets}
