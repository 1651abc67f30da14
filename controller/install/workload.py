"""The Deployment and what stands around it, or the DaemonSet."""

from collections.abc import Iterator

from slicekit.controller.install.extras import literal
from slicekit.controller.install.installation import Installation
from slicekit.controller.kinds import Object

_PORT = 8080


def restricted_namespace(name: str) -> Object:
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def workload(install: Installation) -> Iterator[Object]:
    selector = {"matchLabels": install.labels}
    template: Object = {"metadata": {"labels": install.labels}, "spec": _pod(install)}
    if install.is_per_node:
        # Nodes with devices are often tainted. An update ends the old Pod before it starts the new.
        del template["spec"]["topologySpreadConstraints"]
        template["spec"]["tolerations"] = [{"operator": "Exists"}]
        spec = {"selector": selector, "template": template}
        yield install.object("apps/v1", "DaemonSet", install.name, install.home, spec=spec)
        return
    deployment = {"replicas": 2, "selector": selector, "template": template}
    # A replica that waits for a CRD is not ready, and that must not hold up a drain.
    budget = {
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
        "selector": selector,
    }
    yield install.object("apps/v1", "Deployment", install.name, install.home, spec=deployment)
    yield install.object(
        "policy/v1", "PodDisruptionBudget", install.name, install.home, spec=budget
    )


def _pod(install: Installation) -> Object:
    volumes = [
        {"name": f"secret-{number}", "secret": {"secretName": mount.secret}}
        for number, mount in enumerate(install.mounts)
    ]
    return {
        "serviceAccountName": install.name,
        # A Service called `slicekit` would set SLICEKIT_* variables, which are options here.
        "enableServiceLinks": False,
        # It names no user, since OpenShift assigns one. Elsewhere the image's counts.
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "topologySpreadConstraints": [
            {
                "maxSkew": 1,
                "topologyKey": "kubernetes.io/hostname",
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": {"matchLabels": install.labels},
            }
        ],
        "containers": [_container(install)],
        **({"volumes": volumes} if volumes else {}),
    }


def _container(install: Installation) -> Object:
    watched = [f"--namespace={namespace}" for namespace in install.watched]
    mounts = [
        {"name": f"secret-{number}", "mountPath": mount.path, "readOnly": True}
        for number, mount in enumerate(install.mounts)
    ]
    return {
        "name": "slicekit",
        "image": install.image,
        "command": ["slicekit"],
        "args": ["run", *map(literal, install.arguments), *watched, f"--listen=:{_PORT}"],
        **({"env": list(install.environment)} if install.environment else {}),
        **({"volumeMounts": mounts} if mounts else {}),
        "ports": [{"name": "http", "containerPort": _PORT}],
        "livenessProbe": _probe("/healthz", period=10, failures=6),
        "readinessProbe": _probe("/readyz", period=5, failures=3),
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "1Gi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }


def _probe(path: str, *, period: int, failures: int) -> Object:
    return {
        "httpGet": {"path": path, "port": "http"},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }
