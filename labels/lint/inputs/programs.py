"""Running the user's own helm, kustomize, kubectl and git."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from slicekit.labels.lint.reading.nodes import Unreadable
from slicekit.labels.lint.reading.sources import decode
from slicekit.labels.lint.versions import REMOVED_APIS, Version

TIMEOUT = 300
_MAX_QUOTED = 400
# Charts ask for these to choose between an old API and its successor, and only a cluster can say.
_SUCCESSORS = sorted(
    {
        (removal.removed, api)
        for (_, kind), removal in REMOVED_APIS.items()
        for api in (removal.successor, f"{removal.successor}/{kind}")
        if removal.successor
    }
)


def run(command: Sequence[str | Path], *, folder: Path | None = None, stdin: bytes = b"") -> bytes:
    """The program's output. Raises Unreadable, with the program's own words."""
    name = command[0]
    try:
        done = subprocess.run(
            command, cwd=folder, input=stdin, capture_output=True, timeout=TIMEOUT
        )
    except OSError as error:
        raise Unreadable(f"cannot run {name}: {error.strerror}", "install it on the PATH") from None
    except subprocess.TimeoutExpired:
        raise Unreadable(f"{name} did not end in {TIMEOUT} s", "run it by hand") from None
    if done.returncode:
        said = _cause(done.stderr.decode(errors="replace")) or f"exit status {done.returncode}"
        raise Unreadable(f"{name} failed: {said}", "mend that, or exclude the folder")
    return done.stdout


def _cause(stderr: str) -> str:
    """Warnings come before the error, and advice after it. A long error ends in its cause."""
    error = stderr[max(stderr.lower().find("error:"), 0) :].partition("\n\n")[0]
    words = " ".join(error.split())
    return words if len(words) <= _MAX_QUOTED else f"...{words[-_MAX_QUOTED:]}"


def helm_template(chart: Path, values: Sequence[Path], version: Version) -> str:
    command: list[str | Path] = ["helm", "template", "release", chart, "--include-crds"]
    command.append(f"--kube-version={version}.0")
    command += [f"--api-versions={api}" for removed, api in _SUCCESSORS if removed <= version]
    # helm reads this option as CSV, so a name with a comma must be quoted.
    command += ['--values="{}"'.format(str(each).replace('"', '""')) for each in values]
    return decode(run(command))


def kustomize_build(folder: Path) -> str:
    """Like Flux, this lets a kustomization name files outside its folder."""
    program = ["kustomize", "build"] if shutil.which("kustomize") else ["kubectl", "kustomize"]
    return decode(
        run([*program, folder, "--load-restrictor=LoadRestrictionsNone", "--enable-helm"])
    )
