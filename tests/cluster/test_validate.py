"""`slicekit validate`. A verdict that differs between versions is in test_manual.py."""

import json

from linting import labelled, manifest, save, workload
from running import slicekit

WIDGETS = """\
apiVersion: example.com/v1
kind: Widget
metadata: {name: fine, namespace: not-declared}
spec: {low: 1, high: 2}
---
apiVersion: example.com/v1
kind: Widget
metadata: {name: upside-down}
spec: {low: 3, high: 2}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties: {low: {type: integer}, high: {type: integer}}
              x-kubernetes-validations: [{rule: self.low <= self.high, message: low is too high}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: labelled
  labels:
    version: 1.0+build
"""
GADGET = "{apiVersion: example.com/v1, kind: Gadget, metadata: {name: one}}"


def test_the_server_judges_with_the_crds_of_the_input_and_no_other_cluster(cluster, tmp_path):
    (tmp_path / "all.yaml").write_text(WIDGETS)
    (tmp_path / "broken.yaml").write_text("kind: [")
    result = slicekit(cluster, "validate", "--format=json", tmp_path)
    assert result.returncode == 1
    report = json.loads(result.stdout)
    fine, upside_down, crd, labelled = (each["findings"] for each in report["objects"])
    assert fine == crd == []
    assert [(each["line"], "low is too high" in each["message"]) for each in upside_down] == [
        (9, True)
    ]
    assert [(each["line"], "1.0+build" in each["message"]) for each in labelled] == [(36, True)]
    assert [each["file"] for each in report["unreadable"]] == [str(tmp_path / "broken.yaml")]
    assert not cluster.api.find("Namespace", "not-declared")


def test_a_kind_without_a_crd_is_one_error(cluster):
    result = slicekit(
        cluster, "validate", "-", input=f"{GADGET}\n---\n{GADGET.replace('one', 'two')}"
    )
    assert result.returncode == 1
    assert (result.stdout.count("error:"), "(2 objects)" in result.stdout) == (1, True)


def test_a_gitops_repository(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fine, _, crd, broken = WIDGETS.split("---\n")
    save("a-crd.yaml", crd, fine)
    save("b-crd.yaml", crd.replace("too high", "above high"))
    save("vendor/broken.yaml", broken)
    save("settings/.slicekit-lint.yaml", {"exclude": ["../vendor"]})
    save("secret.yaml", manifest("v1", "Secret", data={"a": "ENC[...]"}, sops={"version": "3"}))
    save("gadgets.yaml", *(GADGET.replace("one", name) + "\n" for name in ("a", "b")))
    flux = manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", spec={"postBuild": {}})
    save("flux.yaml", flux, manifest("v1", "ConfigMap", "${APP}"), workload(replicas="${COUNT}"))
    target = {"type": "Value", "value": "5"}
    autoscaler = {
        "minReplicas": 0,
        "maxReplicas": 3,
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "metrics": [{"type": "External", "external": {"metric": {"name": "a"}, "target": target}}],
    }
    beta = "admissionregistration.k8s.io/v1beta1"
    save(
        "gated.yaml",
        manifest("autoscaling/v2", "HorizontalPodAutoscaler", spec=autoscaler),
        manifest(beta, "MutatingAdmissionPolicyBinding", spec={"policyName": "a"}),
    )
    result = slicekit(
        cluster,
        "validate",
        "--kubernetes-version=1.34",
        f"--config={tmp_path / 'settings/.slicekit-lint.yaml'}",
        "--allow-missing-crds",
        "--feature-gates=HPAScaleToZero=true,MutatingAdmissionPolicy=true",
        f"--runtime-config={beta}=true",
        tmp_path,
    )
    assert result.returncode == 0, result.stdout
    assert "b-crd.yaml:3:12: warning: a different CRD of this name is at" in result.stdout
    sops, variables, _, unchecked, summary = result.stdout.splitlines()[-5:]
    assert "SOPS" in sops
    assert "placeholders in 2 objects" in variables
    assert "2 objects of kind Gadget" in unchecked
    assert summary.endswith("none of 5 objects, and warned of 1. Not checked: 5 objects.")


def test_crds_come_from_a_folder_and_templates_are_treated_as_by_lint(cluster, tmp_path):
    fine, upside_down, crd, _ = WIDGETS.split("---\n")
    save(tmp_path / "crds/deep/widgets.yaml", crd, upside_down)
    save(tmp_path / "app/widgets.yaml", fine)
    save(tmp_path / "app/a.tmpl.yaml", labelled("a: {{ b }}"), labelled("a: $B"))
    save(plain := tmp_path / "plain.yaml", labelled("a: {{ b }}"))
    result = slicekit(cluster, "validate", f"--crds={tmp_path / 'crds'}", tmp_path / "app", plain)
    assert result.returncode == 0, result.stdout
    assert (result.stdout.count("warning:"), "in 1 template" in result.stdout) == (1, True)
    assert result.stdout.endswith("refused none of 1 object. Not checked: 1 object.\n")


def test_a_run_that_checks_no_object_fails(cluster, tmp_path):
    save(tmp_path / "Chart.yaml", {"name": "web"})
    result = slicekit(cluster, "validate", tmp_path)
    assert (result.returncode, "pass --render" in result.stderr) == (1, True)


def test_a_version_that_cannot_be_had_lists_those_that_can(cluster):
    result = slicekit(cluster, "validate", "--kubernetes-version=1.2", "-", input=GADGET)
    assert result.returncode == 1
    assert "1.29" in result.stderr
    assert "Traceback" not in result.stderr
