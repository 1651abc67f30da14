"""Owners of every kind that the release could serve, in states that an upgrade might misread."""

import json

from backends import GATEWAY, GRANT_CRD

from slicekit.controller.testing import node, pod, service

SHOP, TUTORIAL, ELSEWHERE = "shop", "tutorial", "elsewhere"
HEALTHY, FAILING, DRAINING = "192.0.2.1", "192.0.2.2", "192.0.2.3"
MACHINES = [{"ip": f"192.0.2.{n}", "role": "web", "up": n not in (7, 8)} for n in range(1, 251)]
"""Three slices, of which one has the machines that are down."""

_WEB = {"app": "web"}
_DUAL_STACK = {"ipFamilyPolicy": "RequireDualStack"}


def manifest(api_version, kind, name, namespace=SHOP, **body):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def backend(kind, name, **spec):
    return manifest("slicekit.dev/v1alpha1", kind, name, spec={"serviceName": name, **spec})


def example(kind, name, namespace=SHOP, **spec):
    return manifest("example.com/v1", kind, name, namespace, spec=spec)


def web_pod(number):
    """Of two ReplicaSets, as in the middle of a rollout."""
    revision = "old" if number % 2 else "new"
    member = pod(
        f"web-{number}",
        SHOP,
        f"10.244.0.{number}",
        f"fd00::{number}",
        labels={**_WEB, "pod-template-hash": revision},
        node=f"node-{number % 3}",
        ready=number % 10 != 0,
        hostname=f"web-{number}",
        subdomain="headless",
    )
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": revision, "uid": revision}
    networks = [{"name": f"{SHOP}/storage", "ips": [f"192.0.2.{number}"]}]
    member["metadata"]["ownerReferences"] = [{**owner, "controller": True}]
    member["metadata"]["annotations"] = {"k8s.v1.cni.cncf.io/network-status": json.dumps(networks)}
    return member


def create_members(api):
    for number in range(3):
        member = node(f"node-{number}", zone=f"zone-{number}", labels={"example.com/rack": "r1"})
        member["status"]["addresses"] = [{"type": "InternalIP", "address": f"10.0.0.{number + 1}"}]
        api.create(member)
    terminating, *_ = api.create_all(map(web_pod, range(1, 121)))
    api.delete(terminating, grace_period=3600)
    api.create(pod("db", ELSEWHERE, "10.244.1.1", labels={"app": "db"}, node="node-0"))


def create_built_in_owners(api):
    api.create(GRANT_CRD)
    bare = "mirrored", "pods", "storage", "granted", "static", "probed", "named", "paused"
    auto_hints = {"service.kubernetes.io/topology-mode": "Auto"}
    subset = {
        "addresses": [{"ip": f"192.0.2.{n}"} for n in range(1, 111)],
        "notReadyAddresses": [{"ip": "192.0.2.200"}],
        "ports": [{"name": "http", "port": 8080}],
    }
    grant = {
        "from": [{"group": "slicekit.dev", "kind": "PodBackend", "namespace": SHOP}],
        "to": [{"group": "", "kind": "Pod"}],
    }
    probe = {"protocol": "HTTP", "path": "/health", "periodSeconds": 1, "timeoutSeconds": 10}
    web, database = {"matchLabels": _WEB}, {"matchLabels": {"app": "db"}}
    api.create_all(
        [
            service("web", SHOP, selector=_WEB, labels={"example.com/racks": ""}, **_DUAL_STACK),
            service("headless", SHOP, selector=_WEB, clusterIP="None"),
            service("close", SHOP, selector=_WEB, trafficDistribution="PreferClose"),
            service("auto", SHOP, selector=_WEB, annotations=auto_hints),
            service("empty", SHOP, selector={"app": "none"}),
            *(service(name, SHOP) for name in bare),
            manifest("v1", "Endpoints", "mirrored", subsets=[subset]),
            manifest(f"{GATEWAY}/v1beta1", "ReferenceGrant", SHOP, ELSEWHERE, spec=grant),
        ]
    )
    api.create_all(
        [
            backend("PodBackend", "pods", selector=web),
            backend("PodBackend", "storage", selector=web, network="storage"),
            backend("PodBackend", "granted", selector=database, namespace=ELSEWHERE),
            backend("PodBackend", "no-service", selector=web),
            backend("ExternalBackend", "static", addresses=[HEALTHY, DRAINING], drainSeconds=3600),
            backend("ExternalBackend", "probed", addresses=[HEALTHY, FAILING], probe=probe),
            backend("ExternalBackend", "paused", addresses=[HEALTHY]),
            backend(
                "ExternalBackend",
                "named",
                dnsNames=["db.test"],
                ports=[{"name": "http", "port": 6432}],
            ),
        ]
    )


def drain_and_pause(api):
    """These two states need endpoints that are published already."""
    api.patch(backend("ExternalBackend", "static"), {"spec": {"addresses": [HEALTHY]}})
    paused = {"metadata": {"annotations": {"slicekit.dev/paused": "true"}}}
    api.patch(backend("ExternalBackend", "paused"), paused)


def create_example_owners(api):
    api.create_all(
        [
            example("Fleet", "fleet", role="web"),
            example("Fleet", "fleet", TUTORIAL, role="web"),
            example("RuleSet", "rules", folder="alerts"),
            example("Mesh", "mesh", None, nodes={}),
        ]
    )
