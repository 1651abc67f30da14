"""EndpointSlices forbid loopback, so probed addresses need a network namespace of their own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from slicekit.controller.localcluster.programs import server_folder

UNSHARE = ["unshare", "--map-root-user", "--net"]


def test_probes_in_a_network_namespace():
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("this system does not let a user make a network namespace (unshare -rn)")
    server_folder(None)  # There is no network inside to fetch it from.
    scenarios = Path(__file__).with_name("probe_scenarios.py")
    inside = subprocess.run(
        [*UNSHARE, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", scenarios],
        env={**os.environ, "OUTER_NETWORK": str(Path("/proc/self/ns/net").readlink())},
        capture_output=True,
        text=True,
    )
    assert inside.returncode == 0, inside.stdout + inside.stderr
