"""The manual against the code. Its commands are run by tests/cluster/test_manual.py."""

import inspect
import re
import runpy
import subprocess

import click
import pytest
from manual import DOCS, PAGES, blocks_in, manual_blocks

from slicekit import controller, labels
from slicekit.controller import testing
from slicekit.controller.cli import main
from slicekit.labels.lint.rules import BY_NAME

ROOT = DOCS.parent
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def words_in_code(*pages):
    text = "".join((DOCS / page).read_text() for page in pages)
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`\n]+)`", text))))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@each_page
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(DOCS / "examples")
    for language, text, file in blocks_in(page.read_text()):
        if language == "python" and not file:
            (tmp_path / "block.py").write_text(text)
            runpy.run_path(str(tmp_path / "block.py"))


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/([\w-]+\.md)\)", PAGES[0].read_text().partition("## Manual")[2])
    assert sorted(listed) == [page.name for page in PAGES[1:]]


def test_the_readme_shows_the_example_that_tests_run():
    example = (DOCS / "examples/inventory.py").read_text()
    assert manual_blocks("../README.md", language="python") == example
    assert len(example.splitlines()) <= 25


@pytest.mark.parametrize(
    ("page", "file"),
    [
        ("sources.md", "kubelets.py"),
        ("sources.md", "hybrid.py"),
        ("other-clusters.md", "multicluster.py"),
        ("catalog.md", "catalog.py"),
        ("devices.md", "devices.py"),
        ("other-clusters.md", "imports.py"),
    ],
)
def test_a_page_shows_the_example_that_tests_run(page, file):
    shown = [each.text for each in blocks_in((DOCS / page).read_text())]
    assert (DOCS / "examples" / file).read_text() in shown


def test_the_tutorial_lists_every_example():
    listed = set(re.findall(r"\(examples/([\w.]+)\)", (DOCS / "tutorial.md").read_text()))
    files = {path.name for path in (DOCS / "examples").glob("*.*")}
    assert files - listed == {"etcd_client.py"}  # It is no controller.


def test_every_make_target_exists():
    text = "".join(page.read_text() for page in PAGES)
    targets = set(re.findall(r"(?:`|^)make ([a-z-]+)", text, re.M))
    assert {"demo", "test", "bench"} <= targets
    command = ["make", "--dry-run", "BASE=main", "SHAPE=a.py", *targets]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)


@pytest.mark.parametrize(
    ("module", "pages"),
    [
        (controller, ["api.md", "custom-resources.md"]),
        (testing, ["testing.md"]),
        (labels, ["api.md", "lint.md"]),
    ],
)
def test_every_public_name_is_documented(module, pages):
    text = "".join((DOCS / page).read_text() for page in pages)
    assert set(module.__all__) <= set(re.findall(r"\w+", text))


def test_every_argument_of_the_controller_api_is_documented():
    documented = words_in_code("api.md", "custom-resources.md")
    for name in set(controller.__all__) - {
        "Object",
        "Owner",
        "Selector",
        "POD",
        "SERVICE",
        "NAMESPACE",
        "NODE",
        "SECRET",
    }:
        assert set(inspect.signature(getattr(controller, name)).parameters) <= documented, name


def test_every_method_of_an_owner_is_documented_with_its_arguments():
    documented = words_in_code("api.md")
    for name, member in vars(controller.Owner).items():
        if not name.startswith("_"):
            arguments = inspect.signature(member).parameters if callable(member) else ()
            assert {name, *arguments} - {"self"} <= documented, name


@pytest.mark.parametrize("name", main.list_commands(click.Context(main)))
def test_every_option_is_documented(name):
    page = {"manifests": "installing.md", "lint": "lint.md", "validate": "validate.md"}
    page |= {"explain": "troubleshooting.md"}
    command = main.get_command(click.Context(main), name)
    shared = ["commands.md"] if name == "explain" else []
    options = {each for param in command.params for each in param.opts if each.startswith("--")}
    assert options <= words_in_code(page.get(name, "commands.md"), *shared)


def test_every_lint_rule_has_an_entry_with_its_severity():
    entries = re.findall(r"^\| `([\w-]+)` \| (\w+) \|", (DOCS / "lint-rules.md").read_text(), re.M)
    assert dict(entries) == {name: rule.severity for name, rule in BY_NAME.items()}


def test_every_reason_is_explained():
    source = "".join(path.read_text() for path in (ROOT / "controller").rglob("*.py"))
    reasons = set(re.findall(r'(?:NotReady|Problem|warn|note)\(\s*"(\w+)"', source))
    assert len(reasons) > 15
    assert reasons <= words_in_code("reasons.md")
