import pytest
from linting import (
    MANAGED_BY,
    brief,
    endpoint_slice,
    found,
    job_with,
    labelled,
    manifest,
    service_with,
    workload,
)

from slicekit.labels import Policy, lint_objects, lint_paths


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / ".slicekit-lint.yaml").write_text(text)
        return Policy.load(tmp_path / ".slicekit-lint.yaml")

    return load


def test_required_labels_go_by_kind(load):
    policy = load('required-labels: {"*": [team], Service: tier}')
    assert found(service_with(), policy=policy) == ["required-label?"] * 2
    assert found(manifest("v1", "ConfigMap", labels={"team": "a"}), policy=policy) == []


def test_a_label_that_pods_must_have_is_required_of_templates_and_may_not_be_empty(load):
    policy = load("required-labels: {Pod: [team]}")
    for make in (lambda labels: workload(labels=labels), job_with):
        assert found(make({"app": "a"}), policy=policy) == ["required-label?"]
        assert found(make({"team": ""}), policy=policy) == ["required-label?"]
        assert found(make({"team": "a"}), policy=policy) == []


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("required-labels: {Deployments: [a]}", "write Deployment"),
        ("required-labels: {Statefulset: [a]}", "write StatefulSet"),
        ("required-labels: {NetworkPolicies: [a]}", "write NetworkPolicy"),
        ("required-labels: {Widgets: [a]}", "write Widget"),
        ("value-patterns: {stagee: dev}", "write stage"),
        ("helm-values: {charts/web: [a.yaml]}", "relative to this file"),
    ],
)
def test_a_setting_that_can_match_nothing_is_reported(load, text, fix):
    widget = manifest("example.com/v1", "Widget", labels={"stage": "dev"})
    (finding,) = lint_objects([widget], policy=load(text)).findings
    assert (finding.rule, finding.line, finding.message.endswith(fix)) == (
        "unused-setting",
        1,
        True,
    )


def test_a_kind_that_is_merely_absent_is_a_fine_setting(load):
    assert found(service_with(), policy=load("required-labels: {Gadget: [a], Job: [a]}")) == []


def test_allowed_prefixes_cover_subdomains_and_leave_selectors_alone(load):
    policy = load("allowed-prefixes: [example.com]")
    fine = dict.fromkeys(["a", "example.com/a", "x.example.com/a", "app.kubernetes.io/name"], "b")
    assert found(service_with(labels=fine, selector={"other.org/a": "b"}), policy=policy) == []
    assert found(workload(labels={"notexample.com/a": "b"}), policy=policy) == ["allowed-prefix?"]


def test_a_pattern_must_match_the_whole_value(load):
    policy = load("value-patterns: {stage: dev|prod}")
    assert found(service_with(labels={"stage": "prod"}), policy=policy) == []
    assert found(service_with(labels={"stage": "devel"}), policy=policy) == ["value-pattern?"]


def test_a_known_identity_needs_no_domain(load):
    policy = load("known-identities: [staff]")
    assert found(endpoint_slice(labels={MANAGED_BY: "staff"}), policy=policy) == []
    assert found(endpoint_slice(), policy=policy) == ["unknown-identity?"]


def test_rules_can_be_off_or_at_another_severity(load):
    policy = load("rules: {label-key: off, label-value: warning, null-value: error}")
    service = service_with(labels={"a b": "c", "d": "e f", "g": None})
    assert found(service, policy=policy) == ["label-value?", "null-value"]


def test_the_version_is_read_as_written_and_an_argument_outranks_it(load):
    policy = load("kubernetes-version: 1.30")
    assert lint_objects([], policy=policy).kubernetes_version == "1.30"
    assert (
        lint_objects([], policy=policy, kubernetes_version="v1.31.2-gke.1").kubernetes_version
        == "1.31"
    )


def test_excluded_paths_are_relative_to_the_settings(load, tmp_path):
    policy = load("exclude: [charts/*/templates/]")
    (tmp_path / "charts/a/templates").mkdir(parents=True)
    (tmp_path / "charts/a/templates/x.yaml").write_text(labelled("a: 1"))
    (tmp_path / "charts/y.yaml").write_text(labelled("a:"))
    assert brief(lint_paths(tmp_path, policy=policy)) == ["null-value?"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("label-value", ["missing-managed-by?"]),
        ("label-value, missing-managed-by", []),
        ("all", []),
        ("label-value,missing-manged-by", ["missing-managed-by?", "unknown-rule?"]),
    ],
)
def test_an_annotation_exempts_one_object(names, expected):
    metadata = {"annotations": {"slicekit.dev/lint-ignore": names}}
    exempt = endpoint_slice(labels={"a": "b c", MANAGED_BY: None}, metadata=metadata)
    assert found(exempt, service_with(labels={"a": "b c"})) == [*expected, "label-value"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("required_labels: {}", ":1:1: 'required_labels' is no setting; write required-labels"),
        ("rules:\n  label-valu: off", ":2:3: 'label-valu' is no rule; write label-value"),
        ("rules: {label-key: warn}", "write warning"),
        ("rules: [label-key]", "this is a list"),
        ("rules: {}\nrules: {}", "given twice"),
        ("rules: {}\n---\nexclude: []", "second document"),
        ("value-patterns: {a: '('}", "no regular expression"),
        ("value-patterns: {a: [a-z]}", "in quotes"),
        ("required-labels: {deployment: [a]}", "such as Deployment"),
        ("required-labels:\n  Pod: a, b", "holds ','"),
        ("kubernetes-version: latest", "not a Kubernetes version"),
        ("complete: maybe", "is no boolean"),
        ("overrides: [{rules: {label-key: off}}]", "has no paths"),
        ("overrides: [{path: a}]", "write paths"),
        ("helm-values: {a: [{release: A b}]}", "such as shop"),
        ("helm-values: {a: [{value: b.yaml}]}", "write values"),
        ("clusters: [a]", "this is a list"),
        ("rules: [", "not valid YAML"),
    ],
)
def test_a_mistake_in_the_settings_is_named(load, text, message):
    with pytest.raises(ValueError, match="slicekit-lint") as refusal:
        load(text)
    assert message in str(refusal.value)
