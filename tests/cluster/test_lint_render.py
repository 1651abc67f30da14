"""`slicekit lint --render`, with the real helm and kubectl."""

import os
from pathlib import Path

import pytest
from linting import (
    brief_of,
    budget,
    commit,
    found_by,
    in_empty_repository,  # noqa: F401
    job_with,
    labelled,
    lint,
    linted,
    manifest,
    network_policy,
    save,
    service_with,
    template,
    workload,
)

from slicekit.controller.localcluster.programs import DEFAULT_VERSION, fetch

WEB = {"app": "web"}
SERVICE = "{apiVersion: v1, kind: Service, metadata: {name: NAME}, spec: {selector: {app: APP}}}"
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
    findings = linted("--render", "--ignore=release-collision", *arguments)["findings"]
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
    save("common/patch.yaml", manifest("v1", "Service", "web", spec={"selector": {"app": "webs"}}))
    overlay = {"resources": ["../base"], "namePrefix": "prod-", "namespace": "shop"}
    overlay |= {"labels": [{"pairs": {"b": "in overlay"}}]}
    save("prod/kustomization.yaml", overlay | {"patches": [{"path": "../common/patch.yaml"}]})
    texts = {
        (file, Path(file).read_text().splitlines()[line - 1].strip())
        for file, line, *_ in places(".")
    }
    assert texts == {
        ("base/app.yaml", "a: in base"),
        ("prod/kustomization.yaml", "b: in overlay"),
        ("common/patch.yaml", "app: webs"),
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


def test_findings_have_the_same_fingerprints_with_and_without_rendering():
    """Kustomize renames and reorders objects, sorts keys, and drops comments."""
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": WEB}}
    pods = template(WEB, topologySpreadConstraints=[term], nodeSelector={"a": "b c"})
    save(
        "base/all.yaml",
        SERVICE.replace("NAME", "typo").replace("app: APP", "z: a, app: web") + "\n",
        workload(name="z", template=pods),
        workload("StatefulSet", "a"),
        job_with(WEB),
        service_with(selector=WEB, ports=[{"port": 80, "targetPort": "http"}]),
        budget(WEB, "z"),
        budget(WEB, "a"),
        network_policy({"matchLabels": {"app": "wbe"}}),
        labelled("a: b c # slicekit: ignore", "d: e # slicekit: ignore"),
    )
    save("base/kustomization.yaml", {"resources": ["all.yaml"]})
    labels = [{"pairs": {"team": "shop", "chart": "web-1.0"}, "includeSelectors": True}]
    for name in ("dev", "prod"):
        fields = {"labels": labels, "namespace": name, "namePrefix": f"{name}-"}
        save(f"{name}/kustomization.yaml", {"resources": ["../base"], **fields})

    def fingerprints(*options):
        return sorted(tuple(each["fingerprint"].values()) for each in linted(*options)["findings"])

    assert fingerprints() == fingerprints("--render")
    assert len({each[2] for each in fingerprints()}) == 5


@pytest.mark.parametrize(
    ("name", "app", "expected"),
    [
        ("{{ .Release.Name }}", "web", ["release-collision?"]),
        ("{{ .Release.Name }}", "{{ .Release.Name }}", []),
        ("only-one", "web", []),
    ],
)
def test_two_releases_in_one_namespace_may_not_select_each_other(chart, name, app, expected):
    save("-web/templates/deployment.yaml", DEPLOYMENT.replace("{{ .Values.app }}", app))
    save("-web/templates/a.yaml", SERVICE.replace("NAME", f"'{name}'").replace("APP", f"'{app}'"))
    assert brief_of("--render") == expected


def test_values_are_found_by_glob_and_releases_have_names_and_namespaces(chart):
    save("-web/ci/a.yaml", {"owner": "a b"})
    save("-web/ci/b.yaml", {"owner": "c d"})
    save(".slicekit-lint.yaml", {"helm-values": {"*web": ["*/ci/*.yaml"]}})
    assert [each[3] for each in places()] == [f"-web with -web/ci/{e}.yaml" for e in "ab"]
    for second, expected in (("shop", ["selects-too-much?"]), ("other", [])):
        releases = [{"release": "a", "namespace": "shop"}, {"release": "b", "namespace": second}]
        save(".slicekit-lint.yaml", {"helm-values": {"-web": releases}})
        assert brief_of("--render", "--select=selects-too-much") == expected


def test_the_version_goes_to_helm_as_it_is_given(chart):
    for needed, given in (("1.34.1", None), ("1.34.1", "1.34.1"), ("1.35", "1.35")):
        fields = {"apiVersion": "v2", "name": "web", "version": "1.0.0"}
        save("-web/Chart.yaml", fields | {"kubeVersion": f">={needed}"})
        assert places(*[f"--kubernetes-version={given}"] * bool(given)) == []
    assert brief_of("--render", "--kubernetes-version=1.34.9") == ["unreadable"]
    assert "pass a --kubernetes-version" in lint("--render").output


def test_flux_and_argo_releases_are_rendered_with_their_values(chart):
    spec = {
        "chart": {"spec": {"chart": "./-web", "sourceRef": {"kind": "GitRepository"}}},
        "valuesFrom": [{"kind": "ConfigMap", "name": "values"}],
        "values": {"app": "flux"},
    }
    values = manifest("v1", "ConfigMap", "values", data={"values.yaml": "owner: from flux"})
    save("flux.yaml", manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "a", spec=spec), values)
    helm = {"values": "app: argo", "parameters": [{"name": "owner", "value": "from,argo"}]}
    source = {"source": {"path": "-web", "helm": helm}}
    save("argo.yaml", manifest("argoproj.io/v1alpha1", "Application", "b", spec=source))
    report = linted("--render", "--select=label-value")
    said = {(each["build"], each["message"].split("'")[1]) for each in report["findings"]}
    assert said == {("HelmRelease a", "from flux"), ("Application b", "from,argo")}
    assert (report["unchecked"], len(linted()["unchecked"])) == ({}, 3)
    spec["targetNamespace"] = "${FILLED_IN_BY_FLUX}"
    save("flux.yaml", manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "a", spec=spec), values)
    assert linted("--render")["unchecked"] == {"HelmRelease": 1}


def test_a_chart_of_applications_is_rendered_first_and_may_declare_itself(chart):
    def application(name, **helm):
        spec = {"source": {"path": name, "helm": helm}}
        return manifest("argoproj.io/v1alpha1", "Application", name.strip("-"), spec=spec)

    save("-web/templates/a.yaml", '{{ $_ := required "set a password" .Values.password }}')
    save("root/Chart.yaml", {"apiVersion": "v2", "name": "root", "version": "1.0.0"})
    save("root/templates/all.yaml", application("root"), application("-web", values="password: a"))
    report = linted("--render", "--ignore=release-collision")
    assert (report["findings"], report["unchecked"], report["objects"]) == ([], {}, 5)
