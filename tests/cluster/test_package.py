"""slicekit as a user gets it: installed outside the checkout, where the demo has to work.

Dependencies are linked from the environment that runs the tests, and only those that the package
declares. That takes no download, and an undeclared one still fails.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import pytest
from leftovers import expect_nothing_left, processes_in
from packaging.requirements import Requirement

from slicekit.controller.localcluster.programs import server_folder

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]
OURS = ["edge.example.com", "mesh.example.com"]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def link_requirements(distribution, site, extras=()):
    for wanted in map(Requirement, distribution.requires or ()):
        if wanted.marker and not any(wanted.marker.evaluate({"extra": e}) for e in ("", *extras)):
            continue
        found = metadata.distribution(wanted.name)
        for name in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(found.locate_file(name))
        link_requirements(found, site, wanted.extras)


class Installed:
    """A new virtual environment with slicekit in it, and no extra."""

    def __init__(self, folder, package):
        self.folder = folder
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        self.python, self.slicekit = folder / "bin/python", folder / "bin/slicekit"
        venv.create(folder, symlinks=True)
        subprocess.run([*PIP, "--python", self.python, "install", *OFFLINE, package], check=True)
        self.top_level = sorted(each.name for each in self.site.iterdir())
        (self.distribution,) = metadata.distributions(path=[str(self.site)])
        link_requirements(self.distribution, self.site)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a git URL, so it has nothing that git would leave out."""
    folder = tmp_path_factory.mktemp("wheel")
    repository = folder / "repository"
    for name in ("controller", "labels"):
        shutil.copytree(ROOT / name, repository / name)
    for name in (".gitignore", "README.md", "pyproject.toml", "setup.cfg"):
        shutil.copy(ROOT / name, repository)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-C", repository]
    env = {"PATH": os.environ["PATH"]}  # No hooks or signing from the user's own settings.
    for step in (["init"], ["add", "."], ["commit", "--message=Everything"]):
        subprocess.run([*git, *step], env=env, check=True, stdout=subprocess.DEVNULL)
    url = f"git+{repository.as_uri()}"
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, url], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(tmp_path_factory, wheel):
    return Installed(tmp_path_factory.mktemp("environment"), wheel)


def test_every_source_file_is_installed_under_slicekit_and_nothing_beside_it(installed):
    def files(folder):
        paths = (path for name in ("controller", "labels") for path in (folder / name).rglob("*"))
        return {path.relative_to(folder) for path in paths if "__pycache__" not in path.parts}

    assert installed.top_level == ["slicekit", f"slicekit-{metadata.version('slicekit')}.dist-info"]
    assert files(installed.site / "slicekit") == files(ROOT)


def test_a_users_own_controller_py_and_labels_py_keep_working(installed, tmp_path):
    (tmp_path / "labels.py").write_text('TEAM = "edge.example.com"')
    (tmp_path / "controller.py").write_text(
        "import labels\n"
        "from slicekit.controller.builtin.services import services\n"
        "mine = services(labels.TEAM)\n"
    )
    result = run(installed.slicekit, "manifests", "controller", cwd=tmp_path)
    assert "name: edge-example-com" in result.stdout, result.stderr


def test_the_backends_load_only_when_they_are_enabled(installed, tmp_path):
    script = """
import sys
from slicekit.controller.cli.run import selection

for names in (("services", "mirroring"), ("pod-backends",), ("external-backends",)):
    selection.Choice(sources=(), enable=names, identity="a.example.com").controllers()
    print("slicekit.controller.builtin.backends.spec" in sys.modules, "dns" in sys.modules)
"""
    result = run(installed.python, "-c", script, cwd=tmp_path)
    assert result.stdout.splitlines() == ["False False", "True False", "True True"], result.stderr


def test_without_the_extra_one_line_says_what_to_install(installed, tmp_path):
    result = run(installed.slicekit, "demo", env={"HOME": str(tmp_path)}, cwd=tmp_path)
    (line,) = (result.stdout + result.stderr).splitlines()
    assert line.endswith("pip install 'slicekit[local]'")
    assert result.returncode == 1
    assert "local" in installed.distribution.metadata.get_all("Provides-Extra")


def test_the_demo_shows_what_each_step_costs_and_stays_up_until_ctrl_c(installed, tmp_path):
    env = {"SLICEKIT_BINARIES": str(server_folder()), "TMPDIR": str(tmp_path), "COLUMNS": "100"}
    with subprocess.Popen(
        [installed.slicekit, "demo", "--keep"],
        env=env,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as demo:
        try:
            shown = ""
            while "slicekit status" not in shown:
                line = demo.stdout.readline()
                assert line, shown
                shown += line
            env = {"KUBECONFIG": re.search("export KUBECONFIG=(.*)", shown)[1]}
            status = run(installed.slicekit, "status", env=env, cwd=tmp_path)
            assert all(name in status.stdout for name in OURS), status.stderr
            assert processes_in(tmp_path)
        finally:
            os.killpg(demo.pid, signal.SIGINT)
    assert demo.returncode == 0
    expect_nothing_left(tmp_path)

    def steps(name):
        rows = re.findall(rf"^ +{name} +(\d+) +(\d+)/240 +(.*)", shown, re.MULTILINE)
        return [(int(writes), int(ready), re.findall(r"\d+", bars)) for writes, ready, bars in rows]

    for name in ("Kubernetes", *OURS):
        assert [ready for _, ready, _ in steps(name)] == [240, 239, 240, 240], shown
    for name, sizes in zip(OURS, (["100", "100", "40"], ["50"] * 4 + ["40"]), strict=True):
        created, failed, rolled, restarted = steps(name)
        assert (created, failed) == ((len(sizes), 240, sizes), (1, 239, sizes)), shown
        assert restarted == (0, 240, rolled[2]), shown
