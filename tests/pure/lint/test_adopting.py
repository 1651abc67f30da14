"""Baselines, settings by path, and the pre-commit hook."""

import shlex
import subprocess
from pathlib import Path

import pytest
import yaml
from linting import (
    endpoint_slice,
    found_by,
    in_empty_repository,  # noqa: F401
    labelled,
    lint,
    linted,
    save,
    service_with,
    workload,
)

BAD = labelled("a: b c")
(HOOK,) = yaml.safe_load((Path(__file__).parents[3] / ".pre-commit-hooks.yaml").read_text())
FILES = ["a.yaml", "vendor/a.yaml", "apps/vendor/a.yaml", "apps/web/a.yaml", "apps/web/b.yaml"]


def test_a_baseline_accepts_old_findings_wherever_their_lines_move(monkeypatch):
    misspelt = service_with(selector={"app": "webs"})
    save("deploy/old.yaml", BAD, workload(), misspelt)
    assert lint("--write-baseline=accepted.json", ".").exit_code == 0
    save("deploy/old.yaml", "# Reordered.\n", misspelt, workload(), BAD)
    monkeypatch.chdir("deploy")
    assert lint("--strict", "--baseline=../accepted.json", str(Path.cwd())).exit_code == 0
    save("new.yaml", BAD)
    save("old.yaml", labelled("a: b c", "d: b c"))
    expected = [("new.yaml", "label-value"), ("old.yaml", "label-value")]
    assert found_by("--baseline=../accepted.json", ".") == expected


@pytest.mark.parametrize("text", ["", "[]", '{"findings": [1]}', "<<<<<<< HEAD"])
def test_a_damaged_baseline_is_refused(text):
    save("accepted.json", text)
    result = lint("--baseline=accepted.json", ".")
    assert (result.exit_code, "is no baseline" in result.output) == (2, True)


def test_rules_by_path_and_the_last_override_wins():
    overrides = [
        {"paths": ["apps/"], "rules": {"label-value": "off"}},
        {"paths": "b.yaml", "rules": {"label-value": "warning"}},
    ]
    save(".slicekit-lint.yaml", {"overrides": overrides})
    for name in FILES:
        save(name, BAD)
    severities = {each["file"]: each["severity"] for each in linted(".")["findings"]}
    assert severities == {"a.yaml": "error", "vendor/a.yaml": "error", FILES[-1]: "warning"}


def left_by(patterns):
    save(".slicekit-lint.yaml", {"exclude": patterns})
    for name in FILES:
        save(name, BAD)
    return {file for file, _ in found_by("--allow-empty", ".")}


@pytest.mark.parametrize(
    "patterns",
    [["vendor"], ["/vendor"], ["vendor/"], ["**/web/a.yaml"], ["apps/**"], ["a.yaml", "!/a.yaml"]],
)
def test_exclude_leaves_what_git_would(patterns):
    left = left_by(patterns)
    save(".gitignore", "\n".join([".*", *patterns]))
    command = ["git", "ls-files", "--others", "--exclude-standard"]
    assert left == set(subprocess.check_output(command, text=True).split())


@pytest.mark.parametrize("pattern", ["apps/*.yaml", "./apps/", "ap*a.yaml"])
def test_a_star_still_spans_folders(pattern):
    assert left_by([pattern]) - {FILES[-1]} == set(FILES[:2])


def test_a_pattern_that_matches_no_file_gets_a_note():
    left_by(["vendor", "genrated/", "\\"])
    (note,) = linted("a.yaml")["notes"]
    assert ("'genrated/'" in note, "vendor" in note) == (True, False)


def hook(*changed):
    return found_by(*shlex.split(HOOK["entry"])[2:], *changed)


def test_the_hook_sees_what_a_changed_file_relates_to_and_reports_nothing_else():
    save("slice.yaml", endpoint_slice(ports=[{"name": "pg", "port": 5432}]))
    save("elsewhere/service.yaml", service_with())
    save("unrelated.yaml", BAD)
    save("values.yaml", {"replicas": 1})
    assert hook("slice.yaml") == hook("elsewhere/service.yaml") == [("slice.yaml", "slice-port")]
    assert hook("values.yaml") == []


def test_the_hook_sees_the_kustomization_that_uses_a_changed_patch():
    save("shared/scale.yaml", workload() | {"spec": {"replicas": 2}})
    save("prod/kustomization.yaml", {"patches": [{"path": "../shared/scale.yaml"}]})
    assert hook("shared/scale.yaml") == []


def test_the_hook_repairs_only_changed_files():
    for name in ("a.yaml", "b.yaml"):
        save(name, labelled("a: 1"))
    assert hook("--fix", "a.yaml") == []
    assert Path("b.yaml").read_text() == labelled("a: 1")
