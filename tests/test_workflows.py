import re
import subprocess

from slicekit.controller.localcluster.programs import fetch


def test_actionlint_accepts_the_workflows(pytestconfig):
    files = list(pytestconfig.rootpath.glob(".github/workflows/*.yml"))
    assert files
    linted = subprocess.run(
        [fetch("actionlint") / "actionlint", *files], capture_output=True, text=True
    )
    assert (linted.returncode, linted.stdout, linted.stderr) == (0, "", "")


def test_the_workflows_call_targets_that_exist(pytestconfig):
    workflow = (pytestconfig.rootpath / ".github/workflows/ci.yml").read_text()
    calls = re.findall(r"run: make (.*)", workflow)
    assert {"test", "bench"} <= set(calls)
    for call in calls:
        command = ["make", "--dry-run", *call.split()]
        subprocess.run(command, cwd=pytestconfig.rootpath, check=True, capture_output=True)
