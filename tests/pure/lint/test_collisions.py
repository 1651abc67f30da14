"""What is deployed apart, and meets in one cluster."""

import pytest
from linting import (
    brief_of,
    budget,
    endpoint_slice,
    found,
    found_by,
    in_empty_repository,  # noqa: F401
    in_namespace,
    kustomize,
    manifest,
    save,
    service_with,
    workload,
)

from slicekit.labels.lint.rules import targets

SCAFFOLD = {"control-plane": "controller-manager"}
NAME, INSTANCE = "app.kubernetes.io/name", "app.kubernetes.io/instance"
ROLE = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "reader", rules=[], spec={})
TOO_MUCH = ["selects-too-much?"]


def operator(name, selector=None):
    labels = SCAFFOLD | {NAME: name}
    return [workload(name=name, labels=labels), service_with(name, selector=selector or labels)]


def install(name):
    container = {"image": "slicekit:1", "args": ["run", "--identity=edge.example.com"]}
    return workload(name=name, labels={"app": name}, container=container)


def test_a_service_reaches_the_pods_of_another_operator_however_the_two_are_kept():
    alpha, beta = operator("alpha", SCAFFOLD), operator("beta")
    assert found(*alpha, *beta) == found(*alpha, beta[0]) == TOO_MUCH
    save("a/all.yaml", *alpha)
    save("far/away/b/all.yaml", *beta)
    assert brief_of() == TOO_MUCH
    kustomize("a", *alpha, namespace="operators")
    kustomize("far/away/b", *beta, namespace="operators")
    assert found_by() == found_by("--related", "far") == [("a/all.yaml", "selects-too-much")]
    kustomize("far/away/b", *beta, namespace="other")
    assert brief_of() == ["generic-selector?"]


def test_a_service_reaches_another_instance_only_if_that_has_its_own():
    def instance(name):
        return workload(name=name, labels={NAME: "redis", INSTANCE: name})

    wide, own = (
        service_with("a", selector={NAME: "redis"}),
        service_with("b", selector={INSTANCE: "b"}),
    )
    assert found(instance("a"), instance("b"), wide) == []
    assert found(instance("a"), instance("b"), wide, own) == TOO_MUCH


@pytest.mark.parametrize(
    ("labels", "is_generic"),
    [
        (SCAFFOLD, True),
        ({"app.kubernetes.io/component": "webhook", "app.kubernetes.io/managed-by": "Helm"}, True),
        ({"app": "controller-manager"}, True),
        ({"k8s-app": "controller-manager"}, True),
        ({"app.kubernetes.io/component": "metrics-exporter"}, True),
        ({"k8s-app": "kube-proxy"}, False),
        ({NAME: "metrics-server"}, False),
        ({"control-plane": "alpha-controller-manager"}, False),
        (SCAFFOLD | {NAME: "alpha"}, False),
        ({"app": "web"}, False),
    ],
)
def test_a_selector_that_names_no_application_is_one_warning(labels, is_generic):
    expected = ["generic-selector?"] * is_generic
    assert found(workload(labels=labels)) == expected
    assert found(workload(labels=labels), service_with(selector=labels)) == expected


def test_builds_share_a_cluster_unless_they_define_the_same_object_or_the_settings_say():
    namespace = manifest("v1", "Namespace", "shop")
    for name in "ab":
        kustomize(name, install(name), namespace)
    assert brief_of() == ["duplicate-identity"]
    save(".slicekit-lint.yaml", {"clusters": {"east": "a/", "west": ["b/"]}})
    assert brief_of() == []
    for name in "ab":
        kustomize(name, install(name), ROLE, namespace=name)
    save(".slicekit-lint.yaml", {})
    assert brief_of() == []
    save(".slicekit-lint.yaml", {"clusters": {"east": ["a/", "b/"]}})
    assert brief_of() == ["duplicate-identity"]


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("namespace", ["duplicate-identity"]),
        ("namePrefix", ["duplicate-identity"]),
        ("sortOptions", []),
    ],
)
def test_overlays_of_one_base_collide_if_they_deploy_it_under_two_names(field, expected):
    kustomize("base", install("edge"))
    for name in "ab":
        save(f"{name}/kustomization.yaml", {"resources": ["../base"], field: name})
    assert brief_of("--select=duplicate-identity") == expected


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (workload(name="copy"), TOO_MUCH),
        (budget({"app": "web"}, "second"), TOO_MUCH),
        (budget({"app": "wbe"}, "second"), ["selects-nothing?"]),
        (endpoint_slice(ports=[{"port": 80}]), ["slice-port"]),
    ],
)
def test_every_comparison_spans_builds(other, expected):
    kustomize("a", workload(), budget({"app": "web"}), service_with(), namespace="shop")
    save("b/other.yaml", in_namespace("shop", other))
    assert brief_of() == expected


def test_without_a_namespace_builds_collide_but_two_forms_of_one_application_do_not():
    kustomize("a", workload(name="a"))
    for name in "bc":
        save(f"{name}/all.yaml", workload(name=name))
    assert brief_of() == []
    kustomize("b", workload(name="b"))
    assert brief_of() == TOO_MUCH


def test_a_port_is_missed_in_another_build_only_if_both_name_their_namespace():
    service = service_with(selector={"app": "web"}, ports=[{"port": 80, "targetPort": "http"}])
    kustomize("a", service, namespace="shop")
    kustomize("b", workload())
    assert brief_of() == []
    kustomize("b", workload(), namespace="shop")
    assert brief_of() == ["target-port?"]


def test_many_overlays_hide_no_mistake_in_the_last(monkeypatch):
    monkeypatch.setattr(targets, "MAX_MATCHES", 2)
    for name, app in zip("abcd", ["web", "web", "web", "wbe"], strict=True):
        kustomize(name, workload(labels={"app": app}), service_with(selector={"app": "web"}))
    assert found_by() == [("d/all.yaml", "selects-nothing")]


def bundled(port, version="1"):
    spec = workload(container={"ports": [{"name": port, "containerPort": 8443}]})["spec"]
    install = {"spec": {"deployments": [{"name": "demo", "spec": spec}]}}
    kind = "operators.coreos.com/v1alpha1", "ClusterServiceVersion"
    return manifest(*kind, f"demo.v{version}", spec={"install": install})


@pytest.mark.parametrize(("port", "expected"), [("https", []), ("metrics", ["target-port"])])
def test_a_bundles_service_is_compared_with_the_pods_of_its_csv(port, expected):
    ports = [{"port": 443, "targetPort": "https"}]
    save("bundle/manifests/service.yaml", service_with(selector={"app": "web"}, ports=ports))
    save("bundle/manifests/csv.yaml", bundled(port))
    assert brief_of() == expected
    save("deploy/operator.yaml", workload())
    assert brief_of() == expected


def test_a_csv_is_no_rival_of_its_other_versions_or_of_its_source():
    assert found(bundled("https"), bundled("https", "2"), workload()) == []


def test_the_namespace_of_a_csv_is_left_open():
    service = in_namespace("operators", service_with(selector={"app": "web"}))
    assert found(in_namespace("placeholder", bundled("https")), service) == []
