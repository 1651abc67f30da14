"""Baselines, exemptions, settings by path, and the pre-commit hook."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from linting import (
    brief_of,
    commit,
    endpoint_slice,
    found_by,
    in_empty_repository,  # noqa: F401
    kustomize,
    labelled,
    lint,
    linted,
    save,
    service_with,
    workload,
)

from slicekit.labels import Policy, lint_text
from slicekit.labels.lint.reading import templates

RELEASED = Path(__file__).with_name("released")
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


@pytest.mark.parametrize(
    "text", ["", "[]", '{"findings": [1]}', "<<<<<<< HEAD", '{"format": 3, "findings": []}']
)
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


def test_a_pattern_that_matches_no_file_gets_a_note_and_one_file_starts_no_search(monkeypatch):
    assert left_by(["./vendor", "genrated/", "\\"]) == {*FILES} - {"vendor/a.yaml"}
    (note,) = linted(".")["notes"]
    assert ("'genrated/'" in note, "vendor" in note) == (True, False)
    monkeypatch.delattr("os.walk")
    assert linted("a.yaml")["notes"] == []


def test_git_says_which_files_count():
    for name in ("tracked.yaml", "new.yaml", "deep/built.yaml", "out/a.yaml", "mine.yaml"):
        save(name, BAD)
    save(".gitignore", "out\nnew.yaml")
    commit()
    save(".gitignore", "out\ntracked.yaml")
    save("deep/.gitignore", "later.yaml")
    save("deep/later.yaml", BAD)
    assert {file for file, _ in found_by()} == {
        "tracked.yaml",
        "new.yaml",
        "deep/built.yaml",
        "mine.yaml",
    }
    assert found_by("out") == [("out/a.yaml", "label-value")]


def test_released_settings_and_baselines_still_load():
    """The baseline is as the last release of format 1 wrote it, with these settings."""
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    policy = Policy.load("settings.yaml")
    assert (policy.kubernetes_version, policy.complete) == ("1.30", False)
    assert [len(each.values) for each in policy.helm_values[Path("chart")]] == [1, 2]
    assert policy.excludes(Path("vendor/a.yaml")) and policy.excludes(Path("a/b.generated.yaml"))
    arguments = ("--config=settings.yaml", "--baseline=baseline.json", "app.yaml")
    assert (found_by(*arguments), len(found_by(arguments[0], "app.yaml"))) == ([], 11)
    save("app.yaml", Path("app.yaml").read_text().replace("b c", "b+c"))
    assert found_by(*arguments) == [("app.yaml", "label-value")]


def test_a_fingerprint_outlasts_a_rewording(monkeypatch):
    save("a.yaml", labelled('a: "{{ b }}"'))
    lint("--write-baseline=accepted.json")
    monkeypatch.setattr(templates, "PROBLEM", "other words")
    (finding,) = linted()["findings"]
    assert finding["message"].startswith("other words")
    where = ["a.yaml", "ConfigMap demo", "unrendered-template", "metadata.labels.a", ""]
    assert list(finding["fingerprint"].values()) == where
    assert found_by("--baseline=accepted.json") == []


def test_a_baseline_accepts_no_failed_build_and_no_run_that_checked_nothing(monkeypatch):
    save("broken.yaml", "a: [")
    assert lint("--write-baseline=accepted.json").exit_code == 1
    kustomize("app", workload())
    assert lint("--write-baseline=accepted.json").exit_code == 0
    monkeypatch.setenv("PATH", "")
    failed = [("app/kustomization.yaml", "unreadable")]
    assert found_by("--render", "--write-baseline=accepted.json") == failed


IGNORE = "# slicekit: ignore[label-value]"
UNUSED = "unused-exemption"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (labelled(f"a: b c {IGNORE}", "d: e f"), [("label-value", 7)]),
        (labelled(IGNORE, "", "a: b c", "d: e f"), [("label-value", 9)]),
        (labelled("a: b c", "d: e f").replace("labels:", f"labels: {IGNORE}"), []),
        (labelled("a: b c # Old. # slicekit: ignore").replace("\n", "\r\n"), []),
        (labelled("a: 1+1 # slicekit: ignore[label-value, label-key]"), [(UNUSED, 6)]),
        (labelled("# slicekit: ignore", "a: b c").replace("\n", "\r"), []),
        (labelled(f"a: b {IGNORE}") + "\tbroken", [("unreadable", 7)]),
        (labelled(f"a: b {IGNORE}"), [(UNUSED, 6)]),
        (labelled("a: b # slicekit: ignore[lable-value]"), [("unknown-rule", 6)]),
        (labelled("a: b") + f"data:\n  page: |\n    text {IGNORE}\n", []),
        (labelled("a: b") + "  annotations: {slicekit.dev/lint-ignore: all}", [(UNUSED, 7)]),
    ],
)
def test_exemptions_in_comments_and_unused_ones(text, expected):
    assert [(each.rule, each.line) for each in lint_text(text).findings] == expected


def test_an_exemption_that_other_files_may_need_is_not_called_unused():
    save("a.yaml", "apiVersion: v1 # slicekit: ignore[selects-nothing, orphan]\nkind: Service\n")
    assert (brief_of("a.yaml"), brief_of()) == ([], [f"{UNUSED}?"])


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
    save("common/scale.yaml", workload() | {"spec": {"replicas": 2}})
    save("prod/kustomization.yaml", {"patches": [{"path": "../common/scale.yaml"}]})
    assert hook("common/scale.yaml") == []


def test_the_hook_repairs_only_changed_files():
    for name in ("a.yaml", "b.yaml"):
        save(name, labelled("a: 1"))
    assert hook("--fix", "a.yaml") == []
    assert Path("b.yaml").read_text() == labelled("a: 1")


def test_hidden_files_count_unless_git_ignores_them():
    for name in (".deploy/a.yaml", ".b.yaml", ".cache/c.yaml", ".git/d.yaml", "._b.yaml"):
        save(name, BAD)
    save(".gitignore", ".cache")
    assert {file for file, _ in found_by()} == {".deploy/a.yaml", ".b.yaml"}


@pytest.mark.parametrize("name", ["releases/v{}/app.yaml", "app-{}.yaml"])
def test_earlier_releases_give_each_error_once_and_no_warnings(name):
    first, second, candidate, latest = map(name.format, ["1.2.0", "1.9.0", "1.10.0-rc1", "1.10.0"])
    for each in (first, second, candidate, latest):
        save(each, labelled("a: b c", "d:", "e: 1" * (each == second)))
    assert sorted(found_by()) == [
        (candidate, "label-value"),
        (latest, "label-value"),
        (latest, "null-value"),
        (second, "label-type"),
    ]
    assert "3 superseded files" in linted()["notes"][0]
    assert {rule for _, rule in found_by("--related", first)} == {"label-value"}
    assert found_by(first) == [(first, "label-value"), (first, "null-value")]


def test_an_earlier_release_that_is_in_use_is_checked_in_full():
    for release in ("1.0.0", "1.1.0"):
        save(f"upstream/{release}/app.yaml", labelled("a:" if release == "1.0.0" else "a: b"))
    assert found_by() == []
    save("prod/kustomization.yaml", {"resources": ["../upstream/1.0.0/app.yaml"]})
    assert found_by() == [("upstream/1.0.0/app.yaml", "null-value")]
