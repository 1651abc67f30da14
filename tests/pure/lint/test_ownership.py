import pytest
from linting import (
    MANAGED_BY,
    SERVICE_NAME,
    endpoint_slice,
    found,
    manifest,
    service_with,
    workload,
)

from slicekit.labels import Identity

EDGE = Identity("edge.example.com")
OTHER = Identity("other.example.com")
LONG = Identity("a" * 51 + ".example.com")
BUILT_IN = "endpointslice-controller.k8s.io"


def owned_by(kind):
    return {"ownerReferences": [{"kind": kind, "name": "web", "controller": True}]}


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (EDGE.labels(), []),
        (LONG.labels(), []),
        (EDGE.labels(key_prefix="example.com"), []),
        ({"example.com/managed-by-team": "shop"}, []),
        ({SERVICE_NAME: None}, ["missing-service-name"]),
        ({SERVICE_NAME: None, "multicluster.kubernetes.io/service-name": "web"}, []),
        ({MANAGED_BY: None}, ["missing-managed-by?"]),
        ({MANAGED_BY: BUILT_IN}, ["built-in-manager"]),
        ({MANAGED_BY: "endpointslicemirroring-controller.k8s.io"}, ["built-in-manager"]),
        ({MANAGED_BY: "staff"}, ["identity-domain?"]),
        ({EDGE.key(): "false"}, ["owner-key-value?"]),
        ({OTHER.key(): "true"}, ["owner-key-mismatch?"]),
        ({OTHER.key("example.com"): "true"}, ["owner-key-mismatch?"]),
        ({OTHER.key(): "true", EDGE.key(): "true"}, ["multiple-owner-keys?"]),
    ],
)
def test_the_labels_of_a_slice(labels, expected):
    assert found(endpoint_slice(labels=labels)) == expected


def test_a_slice_that_kubernetes_made_is_not_blamed_for_what_it_copied():
    made = endpoint_slice(
        labels={MANAGED_BY: BUILT_IN, EDGE.key(): "true"}, metadata=owned_by("Service")
    )
    service = service_with(labels={EDGE.key(): "true"}, selector={"app": "web"})
    assert found(made, service) == ["owner-key-on-service?"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (EDGE.labels("slicekit.dev"), []),
        (EDGE.labels("shards.example.com", key_prefix="example.com"), []),
        ({"app.kubernetes.io/managed-by": "Helm", "example.com/managed-by-hand": "true"}, []),
        ({EDGE.key("slicekit.dev"): "true"}, ["owner-key-mismatch?"]),
        ({"slicekit.dev/managed-by": "edge"}, ["identity-domain?"]),
    ],
)
def test_the_labels_of_other_children(labels, expected):
    assert found(manifest("v1", "ConfigMap", labels=labels)) == expected


def install(name, arguments="run", image="example.com/slicekit:1", **variables):
    env = [{"name": key, "value": value} for key, value in variables.items()]
    container = {"image": image, "args": arguments.split(), "env": env}
    return workload(name=name, labels={"app": name}, container=container)


@pytest.mark.parametrize(
    ("first", "second", "collide"),
    [
        ("run", "run --qps 5", True),
        ("run", "run --identity=default.slicekit.dev", True),
        ("run", "run --identity edge.example.com", False),
        ("run -n a", "run --namespace=b -n c", False),
        ("run -n a -n b", "run --namespace b", True),
        ("run -n a", "run", True),
        ("run", "run -n a", True),
        ("run mine.py", "run yours.py", False),
        ("run mine.py --enable services", "run", True),
        ("run --identity $(FROM_A_SECRET)", "run --identity $(FROM_A_SECRET)", False),
    ],
)
def test_two_installs(first, second, collide):
    assert found(install("a", first), install("b", second)) == ["duplicate-identity"] * collide


def test_variables_set_an_install_too_but_flags_win():
    by_variable = install(
        "a", image="mine:1", SLICEKIT_IDENTITY=EDGE.name, SLICEKIT_NAMESPACE="x,z"
    )
    assert found(by_variable, install("b", "run --identity $(ID) -n z", ID=EDGE.name)) == [
        "duplicate-identity"
    ]
    assert (
        found(by_variable, install("b", f"run --identity {OTHER}", SLICEKIT_IDENTITY=EDGE.name))
        == []
    )


def test_what_is_no_second_install():
    stopped = install("b")
    stopped["spec"]["replicas"] = 0
    others = [install(name, image="example.com/slicekit/web:1") for name in "cd"]
    assert found(install("a"), install("a"), stopped, *others) == []


def test_an_identity_that_slicekit_would_refuse_is_an_error():
    assert found(install("a", "run --identity edge")) == ["identity-domain"]
    assert found(install("a", "serve --identity edge", image="proxy:1")) == []


HTTP = {"name": "http", "port": 80}


@pytest.mark.parametrize(
    ("ports", "spec", "expected"),
    [
        ([HTTP], {}, []),
        ([{"name": "web", "port": 80}], {}, ["slice-port"]),
        ([{"port": 80}], {}, ["slice-port"]),
        ([{"port": 80}], {"ports": [{"port": 81}]}, []),
        ([HTTP | {"protocol": "UDP"}], {}, ["slice-port"]),
        ([], {}, ["slice-port"]),
        ([HTTP, {"name": "metrics", "port": 90}], {}, ["slice-port?"]),
        ([{"name": "web", "port": 80}], {"clusterIP": "None"}, ["slice-port?"]),
        ([HTTP], {"selector": {"app": "web"}}, ["slice-beside-selector?"]),
    ],
)
def test_a_slice_against_its_service(ports, spec, expected):
    assert found(endpoint_slice(ports=ports), service_with(**spec)) == expected


def test_a_slice_is_compared_only_with_the_service_in_its_namespace():
    assert found(endpoint_slice(ports=[], metadata={"namespace": "other"}), service_with()) == []


def test_a_slice_that_a_controller_derives_from_the_selector_is_not_hand_made():
    derived = endpoint_slice(metadata=owned_by("Service"))
    assert found(derived, service_with(selector={"app": "web"})) == []


def test_host_names():
    fqdn = endpoint_slice(address="db.example.com", addressType="FQDN")
    assert found(fqdn) == ["slice-fqdn?"]
    assert found(fqdn, service_with()) == ["slice-fqdn"]
    assert found(endpoint_slice(address="db.example.com")) == ["slice-fqdn"]
    assert found(endpoint_slice(address="fd00::a", addressType="IPv6")) == []


def endpoints(name="web", labels=None, port=HTTP):
    subsets = [{"addresses": [{"ip": "192.0.2.2"}], "ports": [port]}]
    return manifest("v1", "Endpoints", name, labels, subsets=subsets)


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([service_with(), endpoints()], []),
        ([service_with(), endpoints(port={"port": 80})], ["slice-port"]),
        ([service_with(), endpoints("wbe")], ["missing-service?"]),
        ([service_with(selector={"app": "web"}), endpoints()], ["slice-beside-selector?"]),
        ([endpoint_slice(), endpoints()], ["slice-beside-endpoints?"]),
        (
            [
                endpoint_slice(),
                endpoints(labels={"endpointslice.kubernetes.io/skip-mirror": "true"}),
            ],
            [],
        ),
    ],
)
def test_endpoints_against_their_service(objects, expected):
    assert found(*objects, kubernetes_version="1.32") == expected


def test_endpoints_are_deprecated():
    assert found(endpoints(), kubernetes_version="1.33") == ["deprecated-kind?"]
