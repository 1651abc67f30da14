import itertools
import random

import pytest
from linting import (
    expression,
    found,
    manifest,
    network_policy,
    node_affinity,
    pod_with,
    service_with,
    template,
    workload,
)

from slicekit.labels import Selector


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (expression("a", "in", "b"), ["selector-operator"]),
        (expression("a", "In"), ["selector-operator"]),
        (expression("a", "DoesNotExist", "b"), ["selector-operator"]),
        ({"key": "a"}, ["selector-operator"]),
        ({"operator": "Exists"}, ["label-key"]),
        ({"key": "a", "operator": "In", "values": "b"}, ["label-type"]),
        (expression("a", "In", True), ["label-type"]),
        (expression("a", "NotIn", ""), []),
    ],
)
def test_expressions(written, expected):
    assert found(network_policy({"matchExpressions": [written]})) == expected


@pytest.mark.parametrize(
    ("expressions", "expected"),
    [
        ([("Gt", "3"), ("Lt", "5")], []),
        ([("Gt", "3"), ("Lt", "4")], ["selector-contradiction?"]),
        ([("Gt", "3"), ("In", "2", "many")], ["selector-contradiction?"]),
        ([("Gt", "many")], ["selector-operator?"]),
    ],
)
def test_comparisons(expressions, expected):
    assert found(node_affinity(*(expression("cores", *each) for each in expressions))) == expected


def test_a_contradiction_is_reported_exactly_when_no_labels_match():
    draw = random.Random(1)
    choices = [("Exists",), ("DoesNotExist",)]
    choices += [(op, *values) for op in ("In", "NotIn") for values in ("x", "y", "xy", "yz")]
    every = [
        {key: value for key, value in zip("ab", values, strict=True) if value}
        for values in itertools.product([None, *"xyzw"], repeat=2)
    ]
    for _ in range(150):
        spec = {
            "matchExpressions": [
                expression(draw.choice("ab"), *draw.choice(choices)) for _ in range(3)
            ]
        }
        assert bool(found(network_policy(spec))) != any(
            map(Selector.from_spec(spec).matches, every)
        )


@pytest.mark.parametrize(
    ("obj", "minor"),
    [
        (network_policy({"matchExpressions": [expression("a", "In", "b c")]}), 26),
        (
            pod_with(
                topologySpreadConstraints=[
                    {"topologyKey": "a", "labelSelector": {"matchLabels": {"a": "b c"}}}
                ]
            ),
            27,
        ),
        (node_affinity(expression("a", "In", "b c")), 33),
    ],
)
def test_a_value_is_an_error_from_the_release_that_refuses_it(obj, minor):
    assert found(obj, kubernetes_version=f"1.{minor - 1}") == ["label-value?"]
    assert found(obj, kubernetes_version=f"1.{minor}") == ["label-value"]


def rollout(**spec):
    selector = {"matchLabels": {"app": "web"}}
    return manifest("argoproj.io/v1alpha1", "Rollout", spec={"selector": selector, **spec})


def job(**spec):
    return manifest("batch/v1", "Job", spec={"template": template({"app": "web"}), **spec})


@pytest.mark.parametrize(
    ("obj", "expected"),
    [
        (workload(selector={}), ["selector-shape"]),
        (workload(selector={}, container={"image": None}), []),
        (workload(selector={"matchLabels": {}}), ["selector-shape"]),
        (workload(selector={"app": "web"}), ["selector-shape"]),
        (service_with(selector={"matchLabels": {"app": "web"}}), ["selector-shape"]),
        (
            workload(selector={"matchExpressions": [expression("app", "NotIn", "web")]}),
            ["selector-mismatch"],
        ),
        (rollout(template=template({"app": "db"})), ["selector-mismatch"]),
        (rollout(workloadRef={"kind": "Deployment", "name": "web"}), []),
        (job(), []),
        (job(selector={"matchLabels": {"app": "web"}}), ["selector-shape"]),
        (job(selector={"matchLabels": {"app": "web"}}, manualSelector=True), []),
        (job(selector={"matchLabels": {"app": "db"}}, manualSelector=True), ["selector-mismatch"]),
        (job(manualSelector=True), ["selector-shape"]),
        (
            manifest(
                "v1",
                "ReplicationController",
                spec={"selector": {"a": "b"}, "template": template({"a": "c"})},
            ),
            ["selector-mismatch"],
        ),
        (
            pod_with(topologySpreadConstraints=[{"topologyKey": "a b", "labelSelector": {}}]),
            ["label-key?"],
        ),
        (pod_with(topologySpreadConstraints=[{"topologyKey": "a"}]), ["selects-nothing?"]),
        (
            pod_with(topologySpreadConstraints=[{"topologyKey": "a", "matchLabelKeys": ["b"]}]),
            ["selector-shape"],
        ),
    ],
)
def test_selectors_of_workloads(obj, expected):
    assert found(obj) == expected
