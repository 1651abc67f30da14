"""The objects of a benchmark cluster. A stored Pod takes about 4 kB, as one of a Deployment."""

from datetime import UTC, datetime

from slicekit.controller import Object

NAMESPACE = "shop"
RESTART = {"spec": {"template": {"metadata": {"annotations": {"restarted": "true"}}}}}
"""The patch that makes a Deployment replace its Pods."""
_IMAGE = "registry.example.com/shop/web:1.4.2"


def node(number: int) -> Object:
    name = f"node-{number}"
    labels = {
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "topology.kubernetes.io/zone": f"zone-{number % 3}",
    }
    return {"metadata": {"name": name, "labels": labels}}


def service(name: str) -> Object:
    ports = [{"name": "http", "port": 80, "targetPort": "http"}]
    return {
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": {"selector": {"app": name}, "ports": ports},
    }


def pod_name(app: str, number: int) -> str:
    return f"{app}-7d9c8b6f54-{number:06}"


def pod_address(number: int) -> str:
    return f"10.{128 + (number >> 16)}.{number >> 8 & 255}.{number & 255}"


def pod(app: str, number: int, node_name: str) -> Object:
    template = _pod_template(app)
    labels = template["metadata"]["labels"] | {"pod-template-hash": "7d9c8b6f54"}
    return {
        "metadata": {"name": pod_name(app, number), "labels": labels},
        "spec": template["spec"] | {"nodeName": node_name},
    }


def deployment(app: str, replicas: int) -> Object:
    selector = {"matchLabels": {"app": app}}
    return {
        "metadata": {"name": app},
        "spec": {"replicas": replicas, "selector": selector, "template": _pod_template(app)},
    }


def _pod_template(app: str) -> Object:
    container = {
        "name": "web",
        "image": _IMAGE,
        "ports": [
            {"name": "http", "containerPort": 8080},
            {"name": "metrics", "containerPort": 9090},
        ],
        "env": [{"name": "LOG_LEVEL", "value": "info"}, {"name": "REGION", "value": "north"}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
    }
    return {
        "metadata": {"labels": {"app": app, "version": "1.4.2"}},
        "spec": {"containers": [container]},
    }


def running(number: int, *, ready: bool) -> Object:
    """The patch with which a kubelet reports that a Pod has started."""
    patch = readiness(ready)
    state = {"running": {"startedAt": _now()}}
    patch["status"] |= {
        "phase": "Running",
        "podIP": pod_address(number),
        "podIPs": [{"ip": pod_address(number)}],
        "startTime": _now(),
        "containerStatuses": [
            {"name": "web", "image": _IMAGE, "ready": ready, "restartCount": 0, "state": state}
        ],
    }
    return patch


def readiness(ready: bool) -> Object:
    """The patch with which a kubelet reports a change of readiness."""
    truths = {"Initialized": True, "Ready": ready, "ContainersReady": ready, "PodScheduled": True}
    conditions = [
        {"type": name, "status": str(truth), "lastTransitionTime": _now()}
        for name, truth in truths.items()
    ]
    return {"status": {"conditions": conditions}}


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
