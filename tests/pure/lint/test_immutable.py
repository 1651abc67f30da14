"""Labels that block the next upgrade, and what has broken since a commit."""

from pathlib import Path

import pytest
from linting import (
    brief_of,
    commit,
    found,
    found_by,
    in_empty_repository,  # noqa: F401
    job_with,
    kustomize,
    lint,
    linted,
    manifest,
    save,
    service_with,
    workload,
)

CHART = {"helm.sh/chart": "cart-0.7.0"}
BLOCKS = ["version-in-immutable?"]
WEB, WIDER = {"app": "web"}, {"app": "web", "tier": "api"}


def with_claim(labels):
    claims = [{"metadata": {"name": "data", "labels": labels}}]
    return workload("StatefulSet", volumeClaimTemplates=claims)


@pytest.mark.parametrize(
    ("obj", "expected"),
    [
        (workload(labels=CHART), BLOCKS),
        (workload("DaemonSet", labels=WEB | {"app.kubernetes.io/version": "v2"}), BLOCKS),
        (workload(labels={"chart": "cart-0.7.0"}), BLOCKS),
        (workload(labels={"example.com/commit": "4d719f1"}), BLOCKS),
        (with_claim(CHART), BLOCKS),
        (job_with(CHART), BLOCKS),
        (workload(labels=WEB | {"version": "v1"}), []),
        (workload(name="db-1-2-3", labels=WEB | {"version": "1.2.3"}), []),
        (workload(labels=WEB | CHART, selector={"matchLabels": WEB}), []),
        (service_with(selector=CHART), []),
        (job_with(CHART, metadata={"annotations": {"helm.sh/hook": "pre-upgrade"}}), []),
        (job_with(CHART, "migrate-12"), []),
        (job_with(CHART, ttlSecondsAfterFinished=60), []),
    ],
)
def test_a_label_that_changes_with_each_release(obj, expected):
    assert found(obj) == expected


@pytest.mark.parametrize("make", [lambda labels: workload(labels=labels), with_claim, job_with])
def test_a_change_since_the_base_is_an_error(make):
    save("app.yaml", make(WEB))
    commit()
    save("app.yaml", "# Moved down.\n", make(WEB))
    assert found_by("--base=HEAD", ".") == []
    save("app.yaml", make(WIDER))
    (finding,) = linted("--base=HEAD", ".")["findings"]
    assert (finding["rule"], finding["severity"]) == ("immutable-change", "error")
    assert "gains 'tier=api'" in finding["message"]


def test_what_may_change_is_no_finding():
    save("app.yaml", workload(), service_with(selector=WEB))
    commit()
    changed = workload(labels=WIDER, selector={"matchLabels": WEB})
    save("app.yaml", changed, service_with(selector=WIDER))
    assert found_by("--base=HEAD", ".") == []


def test_an_object_is_followed_to_another_file_but_a_copy_is_new(monkeypatch):
    save("prod/app.yaml", workload())
    commit()
    save("staging/app.yaml", workload(labels=WIDER))
    assert found_by("--base=HEAD", ".") == []
    Path("prod/app.yaml").unlink()
    monkeypatch.chdir("staging")
    assert found_by("--base=HEAD", "app.yaml") == [("app.yaml", "immutable-change")]


def test_a_kustomization_can_change_a_selector():
    save("base/app.yaml", workload())
    save("base/kustomization.yaml", {"resources": ["app.yaml"]})
    save("prod/kustomization.yaml", {"resources": ["../base"]})
    commit()
    save("prod/kustomization.yaml", {"resources": ["../base"], "commonLabels": {"a": "b"}})
    assert found_by("--base=HEAD", "prod") == [("base/app.yaml", "immutable-change")]


@pytest.mark.parametrize("ref", ["nowhere", "--output=x", ""])
def test_a_base_that_is_no_commit_is_refused(ref):
    save("app.yaml", workload())
    commit()
    result = lint(f"--base={ref}", ".")
    assert (result.exit_code, "commit" in result.output) == (2, True)


def test_a_service_whose_workload_has_gone_is_an_error():
    operated = service_with("db", selector={"app": "made-by-an-operator"})
    save("services/all.yaml", service_with(selector=WEB), operated)
    save("apps/web.yaml", workload())
    commit()
    Path("apps/web.yaml").rename("apps/moved.yaml")
    assert brief_of("--base=HEAD") == brief_of("--base=HEAD", "services") == []
    Path("apps/moved.yaml").unlink()
    assert (brief_of(), brief_of("--base=HEAD")) == ([], ["selects-nothing"])
    Path("services/all.yaml").rename("services/moved.yaml")
    assert brief_of("--base=HEAD") == ["selects-nothing"]
    save("apps/release.yaml", manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", spec={}))
    assert brief_of("--base=HEAD") == ["selects-nothing?"]


def test_a_workload_has_gone_once_its_kustomization_does_not_list_it():
    save("web.yaml", workload())
    kustomize(".", service_with(selector=WEB), resources=["all.yaml", "web.yaml"])
    commit()
    kustomize(".", service_with(selector=WEB))
    assert brief_of("--base=HEAD", "--related", "kustomization.yaml") == ["selects-nothing"]


def test_a_hidden_folder_is_compared_with_its_base():
    save(".k8s/web.yaml", workload())
    commit()
    save(".k8s/web.yaml", workload(labels={"app": "shop"}))
    assert found_by("--base=HEAD") == [(".k8s/web.yaml", "immutable-change")]
