"""The `slicekit` command as a subprocess."""

import http.client
import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager

from waiting import eventually

from slicekit.controller.localcluster.processes import Nursery

SLICEKIT = [sys.executable, "-m", "slicekit.controller.cli"]


def environment(kubeconfig, extra=None):
    """Ours, but with no other cluster in reach."""
    ours = {key: value for key, value in os.environ.items() if not key.startswith("KUBERNETES_")}
    return {**ours, "KUBECONFIG": str(kubeconfig), **(extra or {})}


def slicekit(cluster, *arguments, env=None, timeout=120, **options):
    """Runs a command that ends by itself. Returns the CompletedProcess, with text."""
    return subprocess.run(
        [*SLICEKIT, *map(str, arguments)],
        env=environment(cluster.kubeconfig, env),
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )


class Running:
    def __init__(self, process, log_file, port):
        self.process = process
        self.pid = process.pid
        self.port = port
        self._log_file = log_file
        self._log = ""

    @property
    def log(self):
        """Its output so far; still there after the block."""
        if self._log_file.exists():
            self._log = self._log_file.read_text()
        return self._log

    def get(self, path):
        """The status and text of a page that it serves; (0, "") while it does not listen."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            try:
                connection.request("GET", path)
                response = connection.getresponse()
                return response.status, response.read().decode()
            except ConnectionError:
                return 0, ""

    def wait_until_ready(self):
        def is_ready():
            if self.process.poll() is not None:
                raise RuntimeError(f"slicekit exited with {self.process.returncode}:\n{self.log}")
            return self.get("/readyz")[0] == 200

        eventually(is_ready)

    def send_signal(self, number):
        self.process.send_signal(number)

    def stop(self, number=signal.SIGTERM):
        """Returns the exit code."""
        self.send_signal(number)
        return self.process.wait(60)


@contextmanager
def running(cluster, *arguments, kubeconfig=None, env=None, cwd=None, wait=True):
    """`slicekit run ARGUMENTS`, ready unless `wait` is false. Prints its log at the end."""
    with closing(Nursery()) as nursery:
        port = nursery.reserve_port()
        command = [*SLICEKIT, "run", f"--listen=127.0.0.1:{port}", *map(str, arguments)]
        variables = environment(kubeconfig or cluster.kubeconfig, env)
        process = nursery.spawn("slicekit", command, variables, cwd)
        controller = Running(process, nursery.log("slicekit"), port)
        try:
            if wait:
                controller.wait_until_ready()
            yield controller
        finally:
            try:
                controller.send_signal(signal.SIGCONT)
                controller.stop()  # Gently, so that it gives up its Lease.
            finally:
                print(controller.log)
