"""What the `mirroring` controller publishes."""

import pytest
from apps import App, new_namespace
from running import running
from slices import MANAGED_BY, SERVICE_NAME, addresses_in, endpoints_in, recording
from waiting import eventually, eventually_equal

IDENTITY = "mirror.example.com"
A, B = "10.1.0.1", "10.1.0.2"
HTTP = {"name": "http", "port": 80, "protocol": "TCP", "appProtocol": "http"}


@pytest.fixture(scope="module")
def served(cluster):
    namespace = new_namespace(cluster)
    flags = ("--enable=services,mirroring", f"--identity={IDENTITY}", "--qps=0")
    with running(cluster, *flags, "-n", namespace):
        yield namespace


@pytest.fixture
def app(cluster, served):
    app = App(cluster, served)
    app.add_service(selector=None)
    return app


def add_endpoints(app, *subsets, **metadata):
    metadata |= {"name": app.name, "namespace": app.namespace}
    manifest = {"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": subsets}
    return app.api.create(manifest)


def subset(*addresses, port=HTTP):
    return {"addresses": [{"ip": each} for each in addresses], "ports": [port]}


def test_addresses_are_copied_with_their_details_and_split_by_family(app):
    details = {"hostname": "one", "nodeName": "nowhere", "targetRef": {"kind": "Pod", "name": "p"}}
    unready = [{"ip": "FD00:0::0A"}]
    add_endpoints(
        app, {"addresses": [{"ip": A, **details}], "notReadyAddresses": unready, "ports": [HTTP]}
    )
    app.expect_addresses(A, "fd00::a")
    assert {each["addressType"]: (each["ports"], each["endpoints"]) for each in app.slices()} == {
        "IPv4": ([HTTP], [{"addresses": [A], "conditions": {"ready": True}, **details}]),
        "IPv6": ([HTTP], [{"addresses": ["fd00::a"], "conditions": {"ready": False}}]),
    }


def test_metadata_comes_from_the_endpoints_object(app):
    def copied():
        annotations = app.slices()[0]["metadata"]["annotations"]
        return {k: v for k, v in annotations.items() if not k.startswith("slicekit.dev/")}

    app.api.patch(app.service, {"metadata": {"labels": {"of": "the-service"}}})
    annotations = {
        "note": "copied",
        "endpoints.kubernetes.io/last-change-trigger-time": "2020-01-01T00:00:00Z",
        "kubectl.kubernetes.io/last-applied-configuration": "{}",
    }
    labels = {"tier": "db", SERVICE_NAME: "forged"}
    source = add_endpoints(app, subset(A), labels=labels, annotations=annotations)
    (piece,) = eventually(app.slices)
    assert piece["metadata"]["labels"] == {
        "tier": "db",
        SERVICE_NAME: app.name,
        MANAGED_BY: IDENTITY,
        f"{MANAGED_BY}-{IDENTITY}": "true",
    }
    (reference,) = piece["metadata"]["ownerReferences"]
    assert (reference["kind"], reference["uid"]) == ("Endpoints", source["metadata"]["uid"])
    assert copied() == {"note": "copied"}
    app.api.patch(piece, {"metadata": {"annotations": {"foreign": "kept"}}})
    app.api.patch(source, {"metadata": {"annotations": {"note": None}}})
    eventually_equal(copied, {"foreign": "kept"})


@pytest.mark.parametrize(
    ("field", "key"),
    [
        ("labels", "endpointslice.kubernetes.io/skip-mirror"),
        ("annotations", "control-plane.alpha.kubernetes.io/leader"),
    ],
)
def test_an_endpoints_object_can_opt_out_and_in_again(app, field, key):
    source = add_endpoints(app, subset(A))
    app.expect_addresses(A)
    app.api.patch(source, {"metadata": {field: {key: "true"}}})
    eventually_equal(app.slices, [])
    app.api.patch(source, {"metadata": {field: {key: None}}})
    app.expect_addresses(A)


def test_the_selector_decides_between_mirroring_and_pods(app):
    add_endpoints(app, subset(A))
    app.add_pod(B)
    app.expect_addresses(A)
    app.api.patch(app.service, {"spec": {"selector": {"app": app.name}}})
    app.expect_addresses(B)
    app.api.patch(app.service, {"spec": {"selector": None}})
    app.expect_addresses(A)


def test_mirroring_waits_for_the_service(app):
    early = App(app.cluster, app.namespace)
    add_endpoints(early, subset(B))
    add_endpoints(app, subset(A))
    app.expect_addresses(A)
    assert early.slices() == []
    early.add_service(selector=None, type="ExternalName", externalName="example.com")
    early.expect_addresses(B)


def test_no_addresses_means_no_slices(app):
    source = add_endpoints(app, subset(A))
    app.expect_addresses(A)
    app.api.patch(source, {"subsets": None})
    eventually_equal(app.slices, [])


def test_over_a_thousand_addresses_are_sharded_and_one_change_is_one_write(app):
    addresses = [f"10.2.{number // 250}.{number % 250 + 1}" for number in range(1400)]
    source = add_endpoints(app, subset(*addresses[:700]), subset(*addresses[700:]))
    app.expect_addresses(*addresses)
    assert [len(each["endpoints"]) for each in app.slices()] == [50] * 28
    with recording(app.cluster, app.namespace) as recorder:
        app.api.patch(source, [{"op": "remove", "path": "/subsets/0/addresses/0"}])
        eventually(lambda: len(endpoints_in(app.slices())) == 1399)
        assert [verb for verb, _ in recorder.take()] == ["MODIFIED"]


def test_two_unnamed_ports_on_one_address_give_a_slice_each(app):
    def published():
        return sorted((each["ports"][0]["port"], *addresses_in([each])) for each in app.slices())

    add_endpoints(app, subset(A, port={"port": 80}), subset(A, port={"port": 443}))
    eventually_equal(published, [(80, A), (443, A)])
