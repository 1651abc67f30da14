"""`slicekit lint --render`, with the real helm and kubectl."""

import os
from pathlib import Path

import pytest
import yaml
from linting import (
    budget,
    commit,
    found_by,
    in_empty_repository,  # noqa: F401
    job_with,
    linted,
    manifest,
    network_policy,
    save,
    service_with,
    template,
    workload,
)

from slicekit.controller.localcluster.programs import DEFAULT_VERSION, fetch
from slicekit.controller.validation.objects import read
from slicekit.labels import Policy
from slicekit.labels.lint.inputs.collection import Inputs
from slicekit.labels.lint.versions import NEWEST

WEB = {"app": "web"}
DEPLOYMENT = """\
{{- if .Capabilities.APIVersions.Has "policy/v1/PodDisruptionBudget" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels:
    {{- include "labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      app: {{ .Values.app }}
  template:
    metadata:
      labels:
        app: {{ .Values.app }}
{{- end }}
"""


@pytest.fixture(autouse=True)
def tools(monkeypatch):
    folders = fetch("kubernetes-helm"), fetch("kubernetes-client", DEFAULT_VERSION)
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, folders), os.environ["PATH"]]))


@pytest.fixture
def chart():
    save("-web/Chart.yaml", {"apiVersion": "v2", "name": "web", "version": "1.0.0"})
    save("-web/values.yaml", {"app": "web", "owner": "shop"})
    save(
        "-web/templates/_labels.tpl", '{{ define "labels" -}}\nowner: {{ .Values.owner }}{{ end }}'
    )
    save("-web/templates/deployment.yaml", DEPLOYMENT)


def places(*arguments):
    findings = linted("--render", *arguments)["findings"]
    return [(each["file"], each["line"], each["rule"], each["build"]) for each in findings]


def test_each_set_of_values_is_rendered_and_checked_by_itself(chart):
    assert (places("."), linted("--render", ".")["objects"]) == ([], 1)
    save("dev.yaml", {"app": "dev"})
    save("a,b.yaml", {"owner": "a b"})
    save(".slicekit-lint.yaml", {"helm-values": {"-web": ["dev.yaml", ["dev.yaml", "a,b.yaml"]]}})
    build = "-web with dev.yaml, a,b.yaml"
    assert places(".") == [("-web/templates/deployment.yaml", 7, "label-value", build)]


def test_a_chart_that_does_not_render_is_an_error_in_helms_words(chart):
    save("-web/templates/a.yaml", '{{ required "set a password" .Values.password }}')
    (finding,) = linted("--render", ".")["findings"]
    assert (finding["file"], finding["severity"]) == ("-web/Chart.yaml", "error")
    assert "set a password" in finding["message"]


def test_the_base_is_rendered_too(chart):
    commit()
    save("-web/values.yaml", {"app": "shop", "owner": "shop"})
    expected = [("-web/templates/deployment.yaml", 9, "immutable-change", "")]
    assert places("--base=HEAD", ".") == expected


def test_a_finding_in_a_kustomize_build_is_at_the_text_that_caused_it():
    save("base/app.yaml", workload(), service_with(selector=WEB, labels={"a": "in base"}))
    save("base/kustomization.yaml", {"resources": ["app.yaml"]})
    save("shared/patch.yaml", manifest("v1", "Service", "web", spec={"selector": {"app": "webs"}}))
    overlay = {"resources": ["../base"], "namePrefix": "prod-", "namespace": "shop"}
    overlay |= {"labels": [{"pairs": {"b": "in overlay"}}]}
    save("prod/kustomization.yaml", overlay | {"patches": [{"path": "../shared/patch.yaml"}]})
    texts = {
        (file, Path(file).read_text().splitlines()[line - 1].strip())
        for file, line, *_ in places(".")
    }
    assert texts == {
        ("base/app.yaml", "a: in base"),
        ("prod/kustomization.yaml", "b: in overlay"),
        ("shared/patch.yaml", "app: webs"),
    }
    save(".slicekit-lint.yaml", {"exclude": ["base"]})
    assert "base/app.yaml" not in dict(found_by("--render", "."))
    assert "excluded 'base/app.yaml'" in linted("--render", ".")["notes"][0]


def test_a_build_that_fails_is_an_error_and_its_files_are_still_checked():
    save("base/app.yaml", workload())
    save("base/kustomization.yaml", {"resources": ["app.yaml"]})
    save("good/kustomization.yaml", {"resources": ["../base"]})
    save("bad/service.yaml", service_with(selector={"app": "webs"}))
    save("bad/kustomization.yaml", {"resources": ["../base", "service.yaml", "missing.yaml"]})
    expected = [("bad/kustomization.yaml", "unreadable"), ("bad/service.yaml", "selects-nothing")]
    assert found_by("--render", ".") == expected


@pytest.mark.parametrize("reach", ["includeSelectors", "includeTemplates", None])
def test_labels_are_added_without_rendering_just_where_kustomize_adds_them(reach):
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": WEB}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    pods = template(WEB, topologySpreadConstraints=[term], affinity=affinity)
    policy = network_policy({})
    policy["spec"]["egress"] = [{"to": [{"podSelector": {"matchLabels": WEB}}]}]
    save(
        "all.yaml",
        *(workload(kind, template=pods) for kind in ("Deployment", "DaemonSet", "ReplicaSet")),
        workload("StatefulSet", template=pods, volumeClaimTemplates=[{"metadata": {"name": "a"}}]),
        workload("Rollout") | {"apiVersion": "argoproj.io/v1alpha1"},
        manifest("batch/v1", "CronJob", spec={"jobTemplate": {"spec": {"template": pods}}}),
        job_with(WEB),
        service_with(),
        budget(WEB),
        policy,
    )
    labels = [{"pairs": {"team": "shop"}, **({reach: True} if reach else {})}]
    save("kustomization.yaml", {"resources": ["all.yaml"], "labels": labels, "namespace": "shop"})

    def objects(render):
        entries = read(Inputs(["."], Policy(), NEWEST, render=render)).entries
        return sorted(yaml.dump(each.data) for each in entries)

    assert len(objects(render=True)) == 10
    assert objects(render=False) == objects(render=True)
