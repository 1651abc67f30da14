"""Replicas of `services`: their rights, a little work for them, and what an operator sees."""

from prometheus_client.parser import text_string_to_metric_families
from running import running
from slices import addresses_in, slices_of
from waiting import eventually

from slicekit.controller.builtin.backends.external_spec import ExternalBackend
from slicekit.controller.builtin.backends.pod_backends import PodBackend
from slicekit.controller.crd.resources import crd_of
from slicekit.controller.testing import pod, service

READ = ["get", "list", "watch"]
WRITE = [*READ, "create", "update", "patch", "delete"]
SERVICES_RULES = [
    {"apiGroups": [""], "resources": ["services", "pods"], "verbs": READ},
    {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]},
    {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": WRITE},
    {
        "apiGroups": ["coordination.k8s.io"],
        "resources": ["leases"],
        "verbs": ["get", "create", "update"],
    },
]
NODE_RULES = [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch"]}]


def samples(replica):
    status, text = replica.get("/metrics")
    assert status == 200
    return [each for family in text_string_to_metric_families(text) for each in family.samples]


def metric(replica, name, **labels):
    """The sum of the series that have these labels."""
    return sum(
        each.value
        for each in samples(replica)
        if each.name == name and labels.items() <= each.labels.items()
    )


def leads(replica):
    return metric(replica, "slicekit_leader") == 1


def leader_of(*replicas):
    return eventually(lambda: next(filter(leads, replicas), None), interval=0.02)


def grant(cluster, home, rules, namespace=None):
    """Gives the service accounts of `home` a Role in `namespace`, or else a ClusterRole."""
    kind = "Role" if namespace else "ClusterRole"
    metadata = {"name": home, **({"namespace": namespace} if namespace else {})}
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": metadata}
    cluster.api.apply({**head, "kind": kind, "rules": rules})
    binding = {
        "kind": f"{kind}Binding",
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": home},
        "subjects": [{"kind": "Group", "name": f"system:serviceaccounts:{home}"}],
    }
    cluster.api.apply(head | binding)


def add_pod(cluster, namespace, number):
    address = f"10.0.0.{number}"
    cluster.api.create(pod(f"web-{number}", namespace, address, labels={"app": "web"}))
    return address


def add_service(cluster, namespace):
    """It needs no Nodes."""
    manifest = service("web", namespace, selector={"app": "web"}, publishNotReadyAddresses=True)
    cluster.api.create(manifest)


def wait_for_pod(cluster, namespace, number):
    address = add_pod(cluster, namespace, number)
    eventually(lambda: address in addresses_in(slices_of(cluster, namespace)))


def replica(cluster, namespace, *arguments, **options):
    where = f"--namespace={namespace}", f"--lease-namespace={namespace}"
    return running(cluster, "--enable=services", *where, *arguments, **options)


def install_backends(cluster):
    for declared in (PodBackend, ExternalBackend):
        cluster.api.apply(crd_of(declared))


def pod_backend(name, namespace, service_name, identity):
    spec = {"serviceName": service_name, "selector": {"matchLabels": {"app": "web"}}}
    return {
        "apiVersion": "slicekit.dev/v1alpha1",
        "kind": "PodBackend",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {**spec, "controllerName": identity},
    }


def create_slice(cluster, namespace, name, labels, addresses, owner=None):
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    if owner:
        reference = {key: owner[key] for key in ("apiVersion", "kind")}
        reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
        metadata["ownerReferences"] = [{**reference, "controller": True}]
    return cluster.api.create(
        {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": metadata,
            "addressType": "IPv4",
            "endpoints": [{"addresses": [each]} for each in addresses],
        }
    )
