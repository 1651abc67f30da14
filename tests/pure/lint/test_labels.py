import copy

import pytest
from linting import (
    containers_in,
    endpoint_slice,
    expression,
    found,
    found_in,
    labelled,
    manifest,
    node_affinity,
    pod_with,
    service_with,
    template,
    workload,
)

from slicekit.labels import lint_text

BAD = {"app": "a b"}
SELECTOR = {"matchLabels": BAD}
TERM = {"topologyKey": "zone", "labelSelector": {}, "namespaceSelector": SELECTOR}
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
PLACES = [
    manifest("example.com/v1", "Widget", labels=BAD),
    manifest("v1", "PodTemplate", template=template(BAD)),
    manifest("v1", "PersistentVolumeClaim", spec={"selector": SELECTOR}),
    manifest("batch/v1", "CronJob", spec={"jobTemplate": {"spec": {"template": template(BAD)}}}),
    manifest(
        "networking.k8s.io/v1",
        "NetworkPolicy",
        spec={"egress": [{"to": [{"podSelector": SELECTOR}]}]},
    ),
    manifest(
        "rbac.authorization.k8s.io/v1",
        "ClusterRole",
        aggregationRule={"clusterRoleSelectors": [SELECTOR]},
    ),
    manifest(
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
        webhooks=[{"objectSelector": SELECTOR}],
    ),
    manifest("slicekit.dev/v1alpha1", "PodBackend", spec={"selector": SELECTOR}),
    manifest("postgresql.cnpg.io/v1", "Cluster", spec={"inheritedMetadata": {"labels": BAD}}),
    manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", spec={"commonMetadata": {"labels": BAD}}),
    manifest("keda.sh/v1alpha1", "ScaledJob", spec={"jobTargetRef": {"template": template(BAD)}}),
    manifest("monitoring.coreos.com/v1", "Prometheus", spec={"ruleSelector": SELECTOR}),
    pod_with(nodeSelector=BAD),
    pod_with(volumes=[{"ephemeral": {"volumeClaimTemplate": {"metadata": {"labels": BAD}}}}]),
    pod_with(affinity={"podAffinity": {PREFERRED: [{"podAffinityTerm": TERM}]}}),
]


@pytest.mark.parametrize("obj", PLACES, ids=lambda obj: obj["kind"])
def test_labels_are_checked_wherever_they_stand(obj):
    assert found(obj) == ["label-value"]


def test_what_only_looks_like_labels_is_left_alone():
    schema = {"properties": {"matchLabels": {"type": "object", "description": "Some labels."}}}
    crd = {"group": "example.com", "versions": [{"schema": {"openAPIV3Schema": schema}}]}
    assert not found(
        manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", spec=crd),
        manifest("example.com/v1", "Definition", spec=crd),
        manifest("example.com/v1", "Alerts", spec={"rules": [{"labels": BAD}]}),
        manifest("example.com/v1", "Rule", spec={"to": {"matchLabels": {"k8s:app": "web-*"}}}),
        manifest("serving.example.com/v1", "Service", spec={"selector": BAD}),
        manifest("v1", "ConfigMap", data={"labels": "a b"}),
    )


@pytest.mark.parametrize(
    "spec", [{"a": [{"b": SELECTOR}]}, {"podMetadata": {"labels": BAD}}, {"nodeSelector": BAD}]
)
def test_familiar_fields_of_unknown_kinds_get_warnings(spec):
    assert found(manifest("example.com/v1", "Widget", spec=spec)) == ["label-value?"]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["a:"], ["null-value?"]),
        (['a: ""', "b: 2024-13-45", "c: tRUE", "3: d"], []),
        (["a: 1e3", "b: y"], ["label-type", "label-type"]),
        (["a: b", "a: c"], ["duplicate-key?"]),
        (["on: a"], ["rewritten-key?"]),
        (["on: a", "true: b"], ["rewritten-key?", "duplicate-key?"]),
        (["app=web"], ["label-type"]),
    ],
)
def test_yaml_surprises(lines, expected):
    assert found_in(labelled(*lines)) == expected


def test_a_forgotten_separator_is_named():
    report = lint_text(labelled("a: b") * 2)
    assert "put --- between" in report.findings[0].message


@pytest.mark.parametrize(
    ("api_version", "kind", "expected"),
    [
        ("apps/v1", "deployment", ["wrong-kind"]),
        ("apps/v1", "\uff24eployment", ["wrong-kind"]),
        ("extensions/v1beta1", "Deployment", ["wrong-kind"]),
        ("v1", "list", ["wrong-kind"]),
        ("example.com/v1", "Deployment", []),
    ],
)
def test_a_slip_in_the_kind_does_not_switch_the_checks_off(api_version, kind, expected):
    assert found(manifest(api_version, kind)) == expected


@pytest.mark.parametrize(
    ("obj", "limit"),
    [
        (manifest("batch/v1", "Job"), 63),
        (manifest("batch/v1", "CronJob"), 52),
        (workload("StatefulSet"), 52),
    ],
)
def test_names_that_become_label_values(obj, limit):
    assert found(obj | {"metadata": {"name": "a" * limit}}) == []
    assert found(obj | {"metadata": {"name": "a" * (limit + 1)}}) == ["name-too-long"]


@pytest.mark.parametrize(
    ("key", "fix"),
    [
        ("app.kubernetes.io/componet", "write app.kubernetes.io/component"),
        ("topology.kubernetes.io/hostname", "write kubernetes.io/hostname"),
        ("kubernetes.io/zone", "write topology.kubernetes.io/zone"),
        ("team.k8s.io/owner", "a domain of yours"),
        ("service.kubernetes.io/topology-mode", "move it to annotations"),
        ("beta.kubernetes.io/os", "use kubernetes.io/os"),
    ],
)
def test_unconventional_keys(key, fix):
    (finding,) = lint_text(labelled(f"{key}: a")).findings
    assert finding.severity == "warning"
    assert fix in finding.message


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("app.kuberentes.io/name", "app.kubernetes.io/name"),
        ("app.kubernetes.com/name", "app.kubernetes.io/name"),
        ("app.kubernetes/part-of", "app.kubernetes.io/part-of"),
        ("app.kubernetes.io.name", "app.kubernetes.io/name"),
        ("apps.kubernetes.io/name", "app.kubernetes.io/name"),
        ("node-role.kubernets.io/edge", "node-role.kubernetes.io/edge"),
        ("helm.io/chart", "helm.sh/chart"),
    ],
)
def test_a_misspelt_prefix_is_corrected(key, meant):
    (finding,) = lint_text(labelled(f"{key}: a")).findings
    assert finding.message.endswith(f"write {meant}")


def test_the_prefixes_of_other_projects_are_no_slips():
    keys = ["app.openshift.io/name", "kubernetes.azure.com/role", "app.kubesphere.io/name"]
    assert found(manifest("v1", "Node", labels=dict.fromkeys(keys, "a"))) == []


@pytest.mark.parametrize(
    ("api_version", "kind", "minor"),
    [
        ("extensions/v1beta1", "Ingress", 22),
        ("batch/v1beta1", "CronJob", 25),
        ("autoscaling/v2beta2", "HorizontalPodAutoscaler", 26),
        ("flowcontrol.apiserver.k8s.io/v1beta3", "FlowSchema", 32),
        ("admissionregistration.k8s.io/v1beta1", "ValidatingAdmissionPolicy", 34),
        ("networking.k8s.io/v1beta1", "ServiceCIDR", 37),
        ("resource.k8s.io/v1beta1", "DeviceClass", 38),
    ],
)
def test_an_api_version_is_wrong_from_the_release_that_removed_it(api_version, kind, minor):
    assert found(manifest(api_version, kind), kubernetes_version=f"1.{minor - 1}") == []
    assert found(manifest(api_version, kind), kubernetes_version=f"1.{minor}") == ["wrong-kind"]


def test_one_file_may_not_define_an_object_in_two_ways():
    assert found_in(f"{labelled('a: b')}---\n{labelled('a: c')}") == ["duplicate-object?"]
    assert found_in(f"{labelled('a: b')}---\n# Again.\n{labelled('a: b')}") == []


def test_conventional_keys():
    keys = ["node-role.kubernetes.io/edge", "cluster.x-k8s.io/a", "kubernetes.io/metadata.name"]
    assert found(manifest("v1", "Node", labels=dict.fromkeys(keys, "a"))) == []


def test_a_key_is_deprecated_from_its_release_on_unless_its_successor_is_beside_it():
    old = {"node-role.kubernetes.io/master": ""}
    assert found(pod_with(nodeSelector=old), kubernetes_version="1.19") == []
    assert found(pod_with(nodeSelector=old), kubernetes_version="1.20") == ["deprecated-key?"]
    assert found(pod_with(nodeSelector=old | {"node-role.kubernetes.io/control-plane": ""})) == []


@pytest.mark.parametrize(
    ("name", "version", "expected"),
    [
        ("HTTP2", "1.34", []),
        ("kubernetes.io/ws", "1.28", []),
        ("kubernetes.io/ws", "1.27", []),
        ("kubernetes.io/grpc", "1.34", ["app-protocol?"]),
        ("h2c", "1.34", ["app-protocol?"]),
        ("my_protocol", "1.34", ["app-protocol?"]),
        ("", "1.34", ["app-protocol"]),
        (2, "1.34", ["app-protocol"]),
    ],
)
def test_app_protocols(name, version, expected):
    service = service_with(ports=[{"port": 80, "appProtocol": name}])
    assert found(service, kubernetes_version=version) == expected


@pytest.mark.parametrize(
    ("group", "warnings"),
    [
        ("v2.example.com", 1),
        ("widgets-v1beta1.example.com", 1),
        ("namespaced.example.com", 1),
        ("cluster-scoped.v3.example.com", 2),
        ("cluster.x-k8s.io", 0),
        ("elbv2.example.com", 0),
    ],
)
def test_crd_groups(group, warnings):
    crd = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", spec={"group": group})
    assert found(crd) == ["crd-group?"] * warnings


@pytest.mark.long
def test_no_field_of_the_wrong_type_raises():
    run = {"args": ["run", "--identity", "a.example.com"], "env": [{"name": "A", "value": "b"}]}
    objects = [
        workload(container=run),
        endpoint_slice(),
        service_with(),
        *copy.deepcopy(PLACES[3:]),
    ]
    objects.append(node_affinity(expression("a", "Gt", "1"), expression("a", "In", "2")))
    rules = set()
    for obj in objects:
        for holder, key in list(containers_in(obj)):
            right = holder[key]
            for holder[key] in (None, 1, [None], {"": {}}):
                rules.update(found(obj, *[service_with()] * (obj["kind"] == "EndpointSlice")))
            holder[key] = right
    assert {"label-type", "selector-shape", "slice-port"} <= rules
