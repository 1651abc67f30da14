"""Running the user's own helm, kustomize, kubectl and git."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from slicekit.labels.lint.policy import Rendering
from slicekit.labels.lint.reading.nodes import Unreadable
from slicekit.labels.lint.reading.sources import decode
from slicekit.labels.lint.versions import NEWEST, REMOVED_APIS, Version

TIMEOUT = 300
_MAX_QUOTED = 400
# Charts ask for these to choose between an old API and its successor, and only a cluster can say.
_SUCCESSORS = {
    api: removed
    for (_, kind), (removed, successor) in reversed(REMOVED_APIS.items())
    for api in ([successor, f"{successor}/{kind}"] if successor else [])
}


def run(command: Sequence[str | Path], *, cwd: Path | None = None, stdin: bytes = b"") -> bytes:
    """The program's output. Raises Unreadable, with the program's own words."""
    name = command[0]
    try:
        done = subprocess.run(command, cwd=cwd, input=stdin, capture_output=True, timeout=TIMEOUT)
    except OSError as error:
        raise Unreadable(f"cannot run {name}: {error.strerror}", "install it on the PATH") from None
    except ValueError as error:
        raise Unreadable(f"cannot run {name}: {error}", "remove it from the input") from None
    except subprocess.TimeoutExpired:
        raise Unreadable(f"{name} did not end in {TIMEOUT} s", "run it by hand") from None
    if done.returncode:
        said = _cause(done.stderr.decode(errors="replace")) or f"exit status {done.returncode}"
        fix = "pass a --kubernetes-version that it takes" if "kubeVersion" in said else "mend that"
        raise Unreadable(f"{name} failed: {said}", f"{fix}, or exclude the folder")
    return done.stdout


def _cause(stderr: str) -> str:
    """Warnings come before the error, and advice after it. A long error ends in its cause."""
    error = stderr[max(stderr.lower().find("error:"), 0) :].partition("\n\n")[0]
    words = " ".join(error.split())
    return words if len(words) <= _MAX_QUOTED else f"...{words[-_MAX_QUOTED:]}"


def helm_template(
    chart: Path,
    rendering: Rendering,
    version: str | None,
    options: list[str],
    inline: Sequence[str],
) -> str:
    """`inline` are texts of values, which outrank the files. An open patch number is a high one."""
    version = (version or f"{NEWEST}.x").replace(".x", ".99")
    minor = Version.parse(version)
    command = ["helm", "template", f"--kube-version={version}", *options]
    command.append(f"--namespace={rendering.namespace or 'default'}")
    command += [f"--api-versions={api}" for api, since in _SUCCESSORS.items() if since <= minor]
    with tempfile.TemporaryDirectory(prefix="slicekit-") as folder:
        files = [*rendering.values]
        for number, text in enumerate(inline):
            files.append(Path(folder, f"{number}.yaml"))
            files[-1].write_bytes(text.encode(errors="replace"))
        # helm reads this option as CSV, so a name with a comma must be quoted.
        command += ['--values="{}"'.format(str(each).replace('"', '""')) for each in files]
        return decode(run([*command, "--", rendering.release, chart]))


def kustomize_build(folder: Path) -> str:
    """Like Flux, this lets a kustomization name files outside its folder."""
    program = ["kustomize", "build"] if shutil.which("kustomize") else ["kubectl", "kustomize"]
    options = ["--load-restrictor=LoadRestrictionsNone", "--enable-helm"]
    return decode(run([*program, folder, *options]))
