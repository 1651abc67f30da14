import json
import subprocess
import sys
from pathlib import Path

import pytest
from linting import found_by, in_empty_repository, labelled, lint, manifest, save  # noqa: F401

from slicekit.labels.lint.linter import Linter
from slicekit.labels.lint.reading.yamltree import YamlReader


@pytest.mark.parametrize(
    ("text", "flags", "status"),
    [
        (labelled("a: b"), ["--strict"], 0),
        (labelled("a:"), [], 0),
        (labelled("a:"), ["--strict"], 1),
        (labelled("a: 1"), [], 1),
        ("", [], 1),
        ("", ["--allow-empty"], 0),
        ("", ["--fix"], 2),
        ("", ["--cluster"], 2),
        ("", ["--render"], 2),
        ("", ["--base=main"], 2),
        ("", ["missing.yaml"], 2),
        ("", ["--kubernetes-version=new"], 2),
        ("", ["--select=label"], 2),
        ("", ["--statistics", "--format=sarif"], 2),
        ("", ["--select=label-key"], 1),
        ("a: [", ["--ignore=unreadable"], 1),
    ],
)
def test_exit_status(text, flags, status):
    assert lint("-", *flags, input=text).exit_code == status


def test_rules_are_selected_ignored_and_counted_in_the_working_folder():
    save("a.yaml", labelled("a: 1", "b: 2", "c:"))
    save(".slicekit-lint.yaml", "rules: {null-value: off}")
    assert found_by("--select=null-value,label-key") == [("a.yaml", "null-value")]
    assert found_by("--ignore=label-type") == []
    assert lint("--statistics").output.splitlines()[0].split() == ["2", "error", "label-type"]


def test_a_version_newer_than_the_linter_is_said_to_be_so():
    output = lint("-", "--kubernetes-version=1.99", input=labelled("a: b")).output
    assert "Kubernetes 1.99 is newer than this linter knows" in output


def test_only_a_terminal_gets_colour_and_a_manifest_never_controls_it():
    text = labelled('a: "\\e[2J\\n::error::x"  # \N{RIGHT-TO-LEFT OVERRIDE}')
    assert "\x1b[31m" in lint("-", input=text, color=True).output
    assert "\x1b[2J" not in lint("-", input=text, color=True).output
    for form in ("text", "github"):
        assert all(map(str.isprintable, lint("-", "--format", form, input=text).output.split("\n")))


def test_the_data_of_a_secret_on_one_line_is_not_shown():
    secret = manifest("v1", "Secret", labels={"a": 1}, stringData={"password": "swordfish"})
    result = lint("-", input=f"{json.dumps(secret)}\n" * 2)
    assert result.exit_code == 1
    assert "swordfish" not in result.output


def test_formats_for_machines():
    Path("a, b.yaml").write_text(labelled("a: 5%"))
    (finding,) = json.loads(lint(".", "--format=json").output)["findings"]
    assert (finding["file"], finding["line"], finding["column"]) == ("a, b.yaml", 6, 8)

    (run,) = json.loads(lint(".", "--format=sarif").output)["runs"]
    (result,) = run["results"]
    helps = {rule["id"]: rule["help"]["text"] for rule in run["tool"]["driver"]["rules"]}
    assert "63 letters" in helps[result["ruleId"]]
    Path("a, b.yaml").write_text("# Moved.\n" + labelled("a: 5%"))
    (moved,) = json.loads(lint(".", "--format=sarif").output)["runs"][0]["results"]
    assert moved["partialFingerprints"] == result["partialFingerprints"] != {}
    Path("a, b.yaml").write_text(labelled("a: 5%"))
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a%2C%20b.yaml"},
        "region": {"startLine": 6, "startColumn": 8},
    }

    command = lint(".", "--format=github").output
    assert command.startswith("::error file=a%2C b.yaml,line=6,col=8,title=label-value::")
    assert "'5%25'" in command


def test_every_sarif_result_has_a_file_in_the_repository_and_a_line(monkeypatch):
    def locations(*arguments, **options):
        (run,) = json.loads(lint("--format=sarif", *arguments, **options).output)["runs"]
        places = [each["locations"][0]["physicalLocation"] for each in run["results"]]
        return [(each["artifactLocation"]["uri"], each["region"]["startLine"]) for each in places]

    Path("deep").mkdir()
    monkeypatch.chdir("deep")
    Path("a.yaml").write_text(labelled("a: 1"))
    assert locations(".") == locations(str(Path.cwd())) == [("deep/a.yaml", 6)]
    assert locations("-", input=labelled("a: 1")) == [("stdin", 6)]
    assert locations("-", input="") == [("input", 1)]


@pytest.mark.parametrize("where", [(YamlReader, "documents"), (Linter, "finish")])
def test_running_out_of_memory_is_a_message(monkeypatch, where):
    def exhaust(*_, **__):
        raise MemoryError

    monkeypatch.setattr(*where, exhaust)
    result = lint("-", input=labelled("a: b"))
    assert (result.exit_code, "memory" in result.output) == (1, True)


def test_settings_are_found_above_the_working_folder(monkeypatch):
    Path(".slicekit-lint.yaml").write_text("rules: {label-type: off}")
    Path("deep").mkdir()
    monkeypatch.chdir("deep")
    assert lint("-", input=labelled("a: 1")).exit_code == 0
    Path("other.yaml").write_text("rulez: {}")
    assert lint("-", "--config=other.yaml").exit_code == 2


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        ("", "utf-8"),
        ("\ufeff", "utf-8"),
        ("\ufeff", "utf-16-le"),
        ("\ufeff", "utf-16-be"),
        ("", "cp1252"),
    ],
)
def test_fix_adds_quotes_and_changes_no_other_byte(mark, encoding):
    def saved(*lines):
        return f"{mark}# café\n{labelled(*lines)}".replace("\n", "\r\n").rstrip().encode(encoding)

    file = Path("a.yaml")
    file.write_bytes(saved("a:   1.10  # é", "b: &b yes", "c: *b", "d: 0189"))
    file.chmod(0o640)
    Path("link.yaml").symlink_to(file)
    result = lint("--fix", "link.yaml")
    assert (result.exit_code, "Quoted 3 values." in result.output) == (0, True)
    assert file.read_bytes() == saved('a:   "1.10"  # é', 'b: &b "yes"', "c: *b", 'd: "0189"')
    assert file.stat().st_mode & 0o777 == 0o640


def test_fix_repairs_json():
    Path("a.json").write_text(json.dumps(manifest("v1", "Pod", labels={"a": 1, "b": True})))
    assert lint("--fix", ".").exit_code == 0
    assert json.loads(Path("a.json").read_text())["metadata"]["labels"] == {"a": "1", "b": "true"}


@pytest.mark.parametrize(
    "text",
    [
        labelled("on: a", "b:", "c: a+b", "d: +1", "e: !!int 1"),
        labelled("a: &n 3") + "spec: {replicas: *n}",
        "spec: &s {a: 3}\n" + labelled("<<: *s"),
        labelled("a: 1") + "  annotations: {slicekit.dev/lint-ignore: label-type}",
    ],
)
def test_fix_leaves_what_could_change_meaning(text):
    Path("a.yaml").write_text(text)
    lint("--fix", "a.yaml")
    assert Path("a.yaml").read_text() == text


@pytest.mark.long
def test_linting_files_imports_no_cluster_client_and_labels_import_no_linter():
    program = """
import sys, slicekit.labels
assert "slicekit.labels.lint" not in sys.modules
from slicekit.controller.cli import main
try:
    main(["lint", "-"])
finally:
    print({"aiohttp", "kubernetes", "slicekit.controller.kube"} & set(sys.modules))
"""
    result = subprocess.run(
        [sys.executable, "-c", program], input=labelled("a: b"), capture_output=True, text=True
    )
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "set()")


def test_copies_of_a_mistake_follow_the_first_and_each_keeps_its_place():
    for name, line in {"a": "x: b c", "b": "z: b c", "c": "x: b c"}.items():
        save(f"{name}.yaml", labelled(line))
    *lines, summary = lint().output.splitlines()
    headings = [each for each in lines if " | " not in each]
    assert [each[0] for each in headings] == ["a", "c", "b"]
    assert [each.endswith("error: the same [label-value]") for each in headings] == [0, 1, 0]
    assert (len(lines), "3 errors" in summary, len(found_by())) == (7, True, 3)
