"""The commands that need no cluster, on a system that has no uvloop."""

import subprocess
import sys

import pytest

_MAIN = """
import sys
sys.modules["uvloop"] = None
from slicekit.controller.cli import main
main()
"""


@pytest.mark.long
@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [(["--help"], 0, "handover"), (["lint", "-"], 0, "1 "), (["status"], 1, "needs uvloop")],
)
def test_only_a_command_that_needs_uvloop_misses_it(arguments, status, words):
    manifest = "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}"
    command = [sys.executable, "-c", _MAIN, *arguments]
    result = subprocess.run(command, input=manifest, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    assert words in result.stdout + result.stderr
