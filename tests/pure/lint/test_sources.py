"""Kustomize folders and charts without --render. With it, see tests/cluster/test_lint_render.py."""

import shutil

import pytest
from linting import (
    brief_of,
    containers_in,
    endpoint_slice,
    found_by,
    in_empty_repository,  # noqa: F401
    in_namespace,
    kustomize,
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

from slicekit.labels import lint_paths
from slicekit.labels.lint.inputs import programs

TEAM = {"labels": [{"pairs": {"team": "shop"}}]}
BARE = manifest("apps/v1", "Deployment", spec={"template": template(None)})


@pytest.fixture
def base():
    save(".slicekit-lint.yaml", {"required-labels": {"Deployment": ["team"]}})
    save("base/app.yaml", workload())
    save("base/kustomization.yaml", {"resources": ["app.yaml"]})


def overlay(name, **fields):
    save(f"{name}/kustomization.yaml", {"resources": ["../base"], **fields})


def test_each_overlay_is_judged_by_the_labels_that_it_adds(base):
    overlay("prod", **TEAM)
    assert found_by(".") == []
    overlay("dev", labels=[{"pairs": {"stage": "dev"}}])
    (finding,) = linted(".")["findings"]
    assert [finding[each] for each in ("file", "rule", "build")] == [
        "base/app.yaml",
        "required-label",
        "dev",
    ]


def test_a_component_adds_labels_to_what_its_user_lists(base):
    save("team/kustomization.yaml", {"kind": "Component", **TEAM})
    overlay("prod", components=["../team"])
    assert found_by(".") == []


@pytest.mark.parametrize("selects", [True, False])
def test_a_parent_can_give_the_selector(selects):
    save("base/app.yaml", BARE)
    save("base/kustomization.yaml", {"resources": ["app.yaml"]})
    labels = [{"pairs": {"app": "web"}, "includeSelectors": selects}]
    save("kustomization.yaml", {"resources": ["base"], "labels": labels})
    expected = [] if selects else [("base/app.yaml", "selector-shape")]
    assert found_by(".") == found_by("base/app.yaml") == expected


def test_a_mistake_in_an_added_label_is_reported_once_where_it_is_written():
    save("app.yaml", workload(), service_with())
    fields = {"commonLabels": {"a": "b c", "helm.sh/chart": "web-1.0"}, "resources": ["app.yaml"]}
    save("kustomization.yaml", fields | {"secretGenerator": [{"options": {"labels": {"d": 1}}}]})
    rules = ["label-value", "version-in-immutable", "label-type"]
    assert found_by(".") == [("kustomization.yaml", each) for each in rules]


def test_a_patch_skips_checks_only_if_it_touches_labels_and_then_says_so(base):
    overlay("prod", patches=[{"path": "../common/change.yaml"}])
    save("common/change.yaml", manifest("apps/v1", "Deployment", spec={"replicas": 5}))
    assert found_by(".") == [("base/app.yaml", "required-label")]
    save("common/change.yaml", manifest("apps/v1", "Deployment", labels={"team": "shop"}))
    report = linted(".")
    assert report["findings"] == []
    assert ["Deployment demo" in each and "--render" in each for each in report["notes"]] == [True]


def test_a_patch_with_a_target_needs_no_api_version():
    save("change.yaml", {"kind": "Deployment", "metadata": {"name": "any"}})
    kustomize(".", workload(), patches=[{"path": "change.yaml", "target": {"kind": "Deployment"}}])
    assert brief_of() == []


def test_a_patch_that_is_not_listed_yet_is_no_whole_object(base):
    overlay("prod", **TEAM)
    save("prod/webhook_patch.yaml", BARE)
    assert found_by(".") == []


@pytest.mark.parametrize("fields", [{"namePrefix": "prod-"}, {"nameSuffix": "-prod"}])
def test_a_slice_that_names_a_service_by_its_old_name_is_an_error(fields):
    kustomize(".", service_with(), endpoint_slice(), **fields)
    assert brief_of() == ["missing-service"]
    kustomize(".", service_with(), endpoint_slice(), configurations=["names.yaml"], **fields)
    assert brief_of() == []


@pytest.mark.parametrize("names", [["01-assert.yaml"], ["ready.yaml", "chainsaw-test.yaml"]])
def test_what_a_test_asserts_is_no_whole_object(names):
    for name in names:
        save(f"e2e/{name}", BARE)
    assert brief_of() == []


@pytest.mark.parametrize("name", ["assertion-service.yaml", "reassert.yaml", "patchwork/all.yaml"])
def test_part_of_a_word_does_not_make_a_file_a_patch(name):
    kustomize(".", manifest("v1", "ConfigMap"))
    save(name, workload(), service_with(selector={"app": "webs"}))
    assert brief_of() == ["selects-nothing"]


def test_a_scaffolds_namespace_is_left_open():
    monitor = manifest(
        "monitoring.coreos.com/v1",
        "ServiceMonitor",
        spec={"selector": {"matchLabels": {"app": "web"}}},
    )
    kustomize("default", service_with(labels={"app": "web"}), namespace="shop")
    kustomize("prometheus", in_namespace("system", monitor))
    assert brief_of() == []
    kustomize("prometheus", in_namespace("monitoring", monitor))
    assert brief_of() == ["selects-nothing?"]


def test_a_template_that_a_folder_holds_is_counted_as_unchecked():
    save("a.yaml", labelled("a: b"))
    save("b.yaml", labelled("a: {{ b }}"))
    assert (brief_of(), linted()["unchecked"]) == ([], {"template": 1})
    assert brief_of("a.yaml", "b.yaml") == ["unrendered-template?"]


def test_a_key_that_a_helper_repeats_is_one_finding(chart):
    save("web/templates/b.yaml", labelled("{{ include 'labels' . }}"))
    text = "".join(
        f"---\n# Source: shop/templates/{e}.yaml\n{labelled('k8s.io/a: b')}" for e in "ab"
    )
    assert found_by("-", input=text) == [("web/templates/a.yaml", "reserved-prefix")]


def test_a_common_label_replaces_that_of_a_policy_too():
    policy = network_policy({"matchLabels": {"app": "web"}})
    kustomize(".", workload(), policy, commonLabels={"app": "webs"})
    assert brief_of() == []


def test_releases_whose_charts_are_not_rendered_are_counted_as_unchecked():
    flux = manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", spec={"chartRef": {"name": "a"}})
    remote, local = ({"source": each} for each in ({"chart": "redis"}, {"path": "apps"}))
    argo = "argoproj.io/v1alpha1", "Application"
    save("apps/all.yaml", flux, manifest(*argo, "a", spec=remote), manifest(*argo, "b", spec=local))
    assert linted("--render")["unchecked"] == {"Application": 1, "HelmRelease": 1}
    assert lint().output.endswith("no findings. Not checked: 1 Application, 1 HelmRelease.\n")


def test_a_build_with_remote_parts_is_never_complete():
    save(".slicekit-lint.yaml", {"complete": True})
    save("service.yaml", service_with(selector={"app": "web"}))
    save("kustomization.yaml", {"resources": ["service.yaml"]})
    assert found_by(".") == [("service.yaml", "selects-nothing")]
    save("kustomization.yaml", {"resources": ["service.yaml", "https://example.com/web"]})
    assert (found_by("."), len(linted(".")["notes"])) == ([], 1)


@pytest.mark.long
def test_no_field_of_a_kustomization_of_the_wrong_type_raises():
    save("app.yaml", workload())
    fields = {
        "resources": ["app.yaml"],
        "namespace": "shop",
        "labels": [{"pairs": {"a": "b"}, "includeSelectors": True}],
        "patches": [{"patch": "[{path: /spec/ports}]", "target": {"kind": "Service"}}],
        "replacements": [{"targets": [{"select": {"name": "a"}, "fieldPaths": ["spec.ports"]}]}],
    }
    statuses = set()
    for holder, key in list(containers_in(fields)):
        right = holder[key]
        for holder[key] in (None, "\0", "x" * 5000, ".", {"": {}}):
            save("kustomization.yaml", fields)
            statuses.add(lint_paths("kustomization.yaml").passed())
        holder[key] = right
    assert statuses == {True, False}


def test_kustomizations_that_multiply_or_loop_come_to_an_end(monkeypatch):
    for level in range(16):
        for side in "ab":
            inner = [f"../a{level + 1}", f"../b{level + 1}", f"../{side}{max(level, 1)}"]
            save(f"{side}{level}/kustomization.yaml", {"resources": inner})
    monkeypatch.setattr("slicekit.labels.lint.inputs.kustomize._MAX_USES", 10)
    save("a16/app.yaml", labelled("a: 1"))
    save("a16/kustomization.yaml", {"resources": ["app.yaml"]})
    assert found_by("a0") == [("a16/app.yaml", "label-type")]


@pytest.fixture
def chart():
    save("web/Chart.yaml", {"name": "shop"})
    save("web/templates/a.yaml", "{{- if .Values.on }}\n" + labelled("a: {{ .Values.a }}"))
    save("web/charts/db/Chart.yaml", {"name": "db"})
    save("web/charts/db/templates/a.yaml", labelled('a: "{{ .Values.a }}"'))


@pytest.mark.parametrize("path", [".", "web/templates/a.yaml"])
def test_a_chart_is_not_checked_without_rendering(chart, path):
    report = linted("--allow-empty", path)
    assert (report["findings"], report["unchecked"]) == ([], {"Helm chart": 1})
    assert "1 Helm chart ('web')" in report["notes"][0]
    assert (lint(path).exit_code, "pass --render" in lint(path).output) == (1, True)


@pytest.mark.parametrize(
    ("comment", "place"),
    [
        ("shop/templates/a.yaml", "web/templates/a.yaml:7:8"),
        ("shop/charts/packed/templates/a.yaml", "web/Chart.yaml:1:1"),
        ("other/templates/a.yaml", "other/templates/a.yaml"),
        ("shop/../../secret.yaml", "<stdin>:8:8"),
    ],
)
def test_piped_helm_output_is_traced_to_its_template(chart, comment, place):
    output = lint("-", input=f"---\n# Source: {comment}\n{labelled('a: 1+1')}").output
    assert output.startswith(f"{place}: error")


@pytest.mark.parametrize("value", ["{{ name }}", "${NAME}"])
@pytest.mark.parametrize("name", ["pod.tmpl.yaml", "web/files/pod.yaml"])
def test_placeholders_in_what_is_plainly_a_template_get_a_note(chart, name, value):
    save(name, labelled(f"a: {value}"))
    report = linted("--allow-empty")
    assert (report["findings"], name in report["notes"][-1]) == ([], True)


def test_a_rendered_line_goes_to_its_own_line_or_to_the_action_that_made_it(chart):
    def service(labels, *ports):
        head = f"apiVersion: v1\nkind: Service\nmetadata:\n  labels:{labels}\nspec:\n  ports:\n"
        return head + "".join(f"  - port: 80\n    appProtocol: {each}\n" for each in ports)

    save("web/templates/a.yaml", service(' {{ include "a" . | nindent 4 }}', "http", "a+b", "http"))
    rendered = "# Source: shop/templates/a.yaml\n" + service("\n    a: b c", "a+b", "http")
    assert [each["line"] for each in linted("-", input=rendered)["findings"]] == [4, 10]


def test_a_program_that_is_missing_or_hangs_is_named(chart, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        (finding,) = linted("--render", ".")["findings"]
    assert (finding["file"], "cannot run helm" in finding["message"]) == ("web/Chart.yaml", True)
    monkeypatch.setattr(programs, "TIMEOUT", 0.01)
    with pytest.raises(programs.Unreadable, match="did not end"):
        programs.run(["sleep", "5"])
    with pytest.raises(programs.Unreadable, match="null byte"):
        programs.run(["sleep", "\0"])


def test_an_action_that_quotes_another_is_still_a_template():
    save("web.yaml", workload())
    save("a.yaml", 'kind: Plugin\nspec:\n  a: {{ .A }}\n  {{ fetch "b/{{ .A }}" }}\n  c: d\n')
    report = linted()
    assert (report["findings"], report["unchecked"]) == ([], {"template": 1})


@pytest.mark.parametrize("name", ["assert-api.yaml", "os-patch/all.yaml", "e2e/install.yaml"])
def test_whole_objects_are_compared_though_their_file_is_named_like_a_patch(name):
    kustomize(".", manifest("v1", "ConfigMap"))
    save("e2e/chainsaw-test.yaml", {})
    save(name, workload(), service_with(selector={"app": "webs"}))
    assert brief_of() == ["selects-nothing"]


def test_a_note_names_the_files_that_were_taken_for_patches(base):
    overlay("prod", patches=[{"path": "listed_patch.yaml"}], **TEAM)
    save("prod/listed_patch.yaml", manifest("apps/v1", "Deployment", spec={"replicas": 2}))
    save("prod/webhook_patch.yaml", BARE)
    (note,) = linted()["notes"]
    assert "1 file ('prod/webhook_patch.yaml')" in note


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("app.kubernetes.io/invented: a", []),
        ("version: ($version)", []),
        ("a: b c", ["label-value?"]),
        ("{a: b, a: c}", ["duplicate-key?"]),
    ],
)
def test_an_assertion_answers_only_for_its_own_text(line, expected):
    save("tests/smoke/01-assert.yaml", labelled(line))
    assert brief_of() == expected


def test_a_fixture_that_is_broken_on_purpose_is_counted_as_unchecked():
    shutil.rmtree(".git")
    save("web.yaml", workload())
    for name in ("pkg/testdata/invalid.yaml", "pkg/testdata/good.yaml", "deploy/invalid.yaml"):
        save(name, "a: [")
    assert [file for file, _ in found_by()] == ["deploy/invalid.yaml", "pkg/testdata/good.yaml"]
    assert linted()["unchecked"] == {"fixture": 1}
    assert brief_of("pkg/testdata/invalid.yaml") == ["unreadable"]
    save("kustomization.yaml", {"resources": ["pkg/testdata/invalid.yaml"]})
    assert (len(found_by()), linted()["unchecked"]) == (3, {})


def test_a_folder_above_the_input_makes_no_file_a_fixture(monkeypatch, tmp_path):
    save("tests/shop/broken.yaml", "a: [")
    save("elsewhere/.git/HEAD")
    monkeypatch.chdir("elsewhere")
    assert brief_of(str(tmp_path / "tests/shop")) == ["unreadable"]
