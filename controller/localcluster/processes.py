"""Child processes, their ports and a folder that cannot outlive this process."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from slicekit.controller.localcluster.ports import reserved_port


class Nursery:
    """A process group, led by a shell that waits for our end and then kills it.

    Ctrl-C does not reach the group, so servers stay up while their clients shut down.
    """

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="slicekit-"))
        self._children: list[subprocess.Popen[bytes]] = []
        self._ports = ExitStack()
        # Our pipe to the guard ends however we die. The guard's to the sweeper ends with the group,
        # when no server is left to write to the folder.
        self._guard = self._at_end_of(subprocess.PIPE, "kill -KILL 0")
        self._sweeper = self._at_end_of(self._guard.stdout, 'rm -rf "$1"')

    def spawn(
        self,
        name: str,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> subprocess.Popen[bytes]:
        """Starts `command`, with its output added to `log(name)`."""
        with self.log(name).open("ab") as log:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
                cwd=cwd,
                process_group=self._guard.pid,
            )
        self._children.append(child)
        return child

    def reserve_port(self) -> int:
        """A loopback port for a child to listen on, which is kept for it until `close`."""
        return self._ports.enter_context(reserved_port())

    def log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def last_words(self, name: str) -> str:
        return self.log(name).read_text(errors="replace").strip().rpartition("\n")[2]

    def close(self) -> None:
        for child in reversed(self._children):
            kill(child)
        self._ports.close()
        self._guard.communicate(b"\n")
        self._sweeper.communicate()

    def _at_end_of(self, pipe: IO[bytes] | int | None, script: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            ["/bin/sh", "-c", f"read _; {script}", "slicekit-guard", self.folder],
            stdin=pipe,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={"PATH": "/usr/bin:/bin"},
            process_group=0,
        )


def kill(child: subprocess.Popen[bytes] | None) -> None:
    """With SIGKILL: the API server sits out SIGTERM for as long as a watch is open."""
    if child:
        child.kill()
        child.wait()
