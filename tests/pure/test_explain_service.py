"""What `slicekit explain` makes of given slices. tests/cluster/ has it on real controllers."""

from slicekit.controller.explaining.causes import cause, event_cause
from slicekit.controller.explaining.service import Scene, explain_service

PORT = {"name": "http", "protocol": "TCP", "port": 80}


def slice_(name="one", ports=(PORT,), owners=(), **endpoint):
    metadata = {"name": name, "namespace": "shop", "labels": {}, "ownerReferences": list(owners)}
    endpoints = [{"addresses": ["192.0.2.1"], **endpoint}]
    return {"metadata": metadata, "addressType": "IPv4", "ports": ports, "endpoints": endpoints}


def entries(*slices, troubles=None, pods=(), wanted=None, backends=None):
    spec = {"type": "ClusterIP", "ipFamilies": ["IPv4"], "ports": [PORT | {"targetPort": "web"}]}
    scene = Scene(
        namespace="shop",
        name="db",
        service={"spec": spec},
        slices=list(slices),
        backends=backends or {},
        troubles=troubles or {},
        pods=list(pods),
        events=[],
        unread=[],
    )
    return explain_service(scene, wanted).entries


def test_a_port_without_a_number_gets_no_traffic():
    (entry,) = entries(slice_(ports=[{"name": "http", "protocol": "TCP"}]))
    assert (entry.is_served, entry.cause.reason) == (False, "PortNotFound")


def test_a_backend_says_why_its_slice_lacks_a_port():
    owner = {"kind": "ExternalBackend", "name": "db", "controller": True}
    trouble = cause("PortNotResolved", "give its number in spec.ports")
    (entry,) = entries(slice_(ports=[], owners=[owner]), troubles={"ExternalBackend/db": trouble})
    assert entry.cause == trouble


def test_a_pod_that_has_the_named_port_is_not_blamed():
    pod = {
        "metadata": {"name": "a", "namespace": "shop"},
        "spec": {"containers": [{"ports": [{"name": "web"}]}]},
    }
    listed = slice_(ports=[PORT | {"name": "web"}], targetRef={"kind": "Pod", "name": "a"})
    (entry,) = entries(listed, pods=[pod])
    assert entry.cause.reason == "PortNotFound"


def test_listings_that_disagree_promise_no_traffic_from_every_node():
    _, unready = entries(slice_(), slice_("two", conditions={"ready": False}))
    assert "each kube-proxy follows either listing" in unready.cause.message


def test_a_machine_is_not_blamed_for_having_another_backend_s_role():
    def backend(*reasons):
        rows = [
            {"address": f"192.0.2.{number}", "port": 80, "reason": reason, "since": "now"}
            for number, reason in enumerate(reasons, 1)
            if reason
        ]
        spec = {"controllerName": "a.example.com", "probe": {"port": 8008}}
        return {"spec": spec, "status": {"addressStates": rows}}

    backends = {
        "ExternalBackend/replicas": backend(None, "ProbeFailed", "ProbeFailed"),
        "ExternalBackend/primary": backend("Follower", "Standby", "Follower"),
    }
    owner = {"kind": "ExternalBackend", "name": "replicas", "controller": True}
    found = entries(slice_(owners=[owner]), backends=backends)
    assert [(e.key, e.owner, e.cause and e.cause.reason) for e in found] == [
        ("192.0.2.1", "ExternalBackend/replicas", None),
        ("192.0.2.2", "ExternalBackend/primary", "Standby"),
        ("192.0.2.3", "ExternalBackend/primary", "Follower"),
        ("192.0.2.3", "ExternalBackend/replicas", "ProbeFailed"),
    ]


def test_an_address_may_be_asked_about_with_its_port():
    (entry,) = entries(slice_(), wanted="192.0.2.1:80")
    assert (entry.key, entry.is_served) == ("192.0.2.1", True)


def test_a_cause_is_said_once():
    words = "Service db is of type ExternalName"
    assert cause("ServiceIsExternalName", words).message == words


def test_an_event_of_kubernetes_own_is_not_looked_up_in_the_manual():
    assert event_cause("FailedToUpdateEndpointSlices", "no Node", "then").advice is None
    assert event_cause("WriteFailed", "refused", "then").advice
