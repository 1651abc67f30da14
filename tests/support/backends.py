"""PodBackends and ExternalBackends in one namespace, and what is published for them."""

from slices import endpoints_in, slices_of
from waiting import eventually, eventually_equal

from slicekit.controller.crd.resources import crd_of
from slicekit.controller.testing import service

CONDITIONS = {
    (True, True, False): "ready",
    (False, False, False): "unready",
    (False, True, True): "draining",
}
GATEWAY = "gateway.networking.k8s.io"
GRANT_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {
        "name": f"referencegrants.{GATEWAY}",
        "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"},
    },
    "spec": {
        "group": GATEWAY,
        "scope": "Namespaced",
        "names": {"kind": "ReferenceGrant", "plural": "referencegrants"},
        "versions": [
            {
                "name": "v1beta1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


def ready_after_each(writes, slices):
    """The Service's ready addresses after each recorded write, given its slices before them."""
    slices = {each["metadata"]["name"]: each for each in slices}
    for change, written in writes:
        slices[written["metadata"]["name"]] = {} if change == "DELETED" else written
        endpoints = endpoints_in(slices.values())
        yield {each["addresses"][0] for each in endpoints if each["conditions"]["ready"]}


class Backends:
    """Unless told otherwise, a backend is called `main` and is for the Service `db`."""

    def __init__(self, cluster, namespace, cls, identity):
        self.cluster, self.api, self.namespace = cluster, cluster.api, namespace
        self.kind, self.identity = cls.__name__, identity
        self.api.apply(crd_of(cls))

    def add_service(self, name="db", **spec):
        return self.api.create(service(name, self.namespace, **spec))

    def manifest(self, name="main", **spec):
        return {
            "apiVersion": "slicekit.dev/v1alpha1",
            "kind": self.kind,
            "metadata": {"name": name, "namespace": self.namespace},
            "spec": {"serviceName": "db", "controllerName": self.identity, **spec},
        }

    def add(self, name="main", **spec):
        return self.api.create(self.manifest(name, **spec))

    def change(self, name="main", **spec):
        self.api.patch(self.manifest(name), {"spec": spec})

    def slices(self, service="db"):
        return slices_of(self.cluster, self.namespace, service)

    def endpoints(self, service="db"):
        """Each address as ready, unready or draining, or else with its three conditions."""
        found = {}
        for each in endpoints_in(self.slices(service)):
            flags = tuple(each["conditions"][key] for key in ("ready", "serving", "terminating"))
            found[each["addresses"][0]] = CONDITIONS.get(flags, flags)
        return found

    def expect(self, *ready, unready=(), draining=(), service="db"):
        states = {"ready": ready, "unready": unready, "draining": draining}
        expected = {address: state for state, addresses in states.items() for address in addresses}
        eventually_equal(lambda: self.endpoints(service), expected)

    def expect_status(self, name="main", **fields):
        def stored():
            status = self.api.get(self.kind, name, self.namespace)["status"]
            return {key: status.get(key) for key in fields}

        eventually_equal(stored, fields)

    def expect_reason(self, reason, text="", name="main"):
        """Waits for the Ready condition of the spec as it is now. Returns the status."""

        def check():
            backend = self.api.get(self.kind, name, self.namespace)
            status = backend.get("status", {})
            assert status.get("observedGeneration") == backend["metadata"]["generation"]
            (ready,) = status["conditions"]
            assert (ready["reason"], ready["status"]) == (reason, str(reason == "Published")), ready
            assert text in ready["message"]
            return status

        return eventually(check)
