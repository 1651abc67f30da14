"""Finds the programs of a control plane, and fetches them from conda-forge on first use."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from slicekit.controller.errors import SlicekitError

DEFAULT_VERSION = "1.34"
SERVERS = ("etcd", "kube-apiserver", "kube-controller-manager")


def server_folder(version: str | None = None) -> Path:
    """The folder that holds `SERVERS`."""
    if os.name != "posix":
        raise SlicekitError("Kubernetes has no servers for Windows; use Linux, macOS or WSL")
    if named := os.environ.get("SLICEKIT_BINARIES"):
        folder = Path(named).expanduser().absolute()
        if missing := [name for name in SERVERS if not shutil.which(folder / name)]:
            raise SlicekitError(
                f"SLICEKIT_BINARIES names {folder}, which has no executable {', '.join(missing)}; "
                "put them there, or unset the variable to have them fetched"
            )
        return folder
    version = version or os.environ.get("SLICEKIT_KUBERNETES_VERSION") or DEFAULT_VERSION
    if not (parsed := re.fullmatch(r"v?(\d+\.\d+(\.\d+)?)", version.strip())):
        raise SlicekitError(f"{version!r} is not a Kubernetes version, such as 1.34 or 1.34.3")
    return fetch("kubernetes-server", parsed[1], "etcd")


def fetch(package: str, version: str | None = None, *companions: str) -> Path:
    """The `bin` folder of a conda-forge package, which is fetched unless it is in the cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "slicekit"
    prefix = cache / f"{package}-{version or 'any'}"
    complete = prefix / "complete"
    if complete.exists():
        return prefix / "bin"
    if find_spec("rattler") is None:
        raise SlicekitError(
            "a local control plane needs the extra `local`: pip install 'slicekit[local]'"
        )
    import fcntl  # Not at the top, as pytest loads this module on Windows too.

    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / f"{prefix.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                _download(prefix, package, version or "", *companions)
                complete.touch()
    except OSError as error:
        raise SlicekitError(
            f"cannot write to {cache}: {error.strerror}; set XDG_CACHE_HOME to another folder"
        ) from error
    return prefix / "bin"


def _download(prefix: Path, *wanted: str) -> None:
    """In a process of its own, since rattler's threads outlive their work and ignore Ctrl-C."""
    shutil.rmtree(prefix, ignore_errors=True)
    command = [sys.executable, "-P", str(Path(__file__).with_name("download.py")), str(prefix)]
    result = subprocess.run([*command, *wanted], stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        raise SlicekitError(result.stdout.strip() or f"fetching {wanted[0]} was cut short")
