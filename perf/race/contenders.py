"""The programs that race, and what the operating system says about them."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path

import attrs
import psutil

from perf.race.cluster import Cluster
from perf.race.observer import Observer
from slicekit.controller.errors import SlicekitError
from slicekit.controller.localcluster.processes import Nursery
from slicekit.controller.localcluster.programs import server_folder
from slicekit.controller.testing import ControlPlane
from slicekit.labels.identity import DEFAULT_IDENTITY

_BIN = Path(sys.executable).parent
_PATIENCE = 300
# `slicekit`, with the service account's files in the current folder instead of under /var/run.
_AS_IN_A_POD = """
from pathlib import Path
from slicekit.controller.cli import main
from slicekit.controller.kube import credentials
credentials.SERVICE_ACCOUNT = Path.cwd()
main()
"""


@attrs.frozen
class Contender:
    name: str
    manager: str
    """The value of the `managed-by` label on its slices."""
    command: Callable[[Path, bool], list[str]]
    """Takes a kubeconfig, and whether to keep the default limit of 20 requests a second."""
    without_election: str
    """The flag that makes it write without a Lease."""
    is_in_pod: bool = False
    """Whether it gets a service account's files instead of the kubeconfig."""


def _go(kubeconfig: Path, is_limited: bool) -> list[str]:
    return [
        str(server_folder(None) / "kube-controller-manager"),
        f"--kubeconfig={kubeconfig}",
        "--controllers=endpointslice-controller",
        "--secure-port=0",
        *([] if is_limited else ["--kube-api-qps=100000", "--kube-api-burst=100000"]),
    ]


def slicekit_with(controllers: str) -> Contender:
    def command(_: Path, is_limited: bool) -> list[str]:
        options = [f"--enable={controllers}"]
        if not is_limited:
            options.append("--qps=0")
        return [sys.executable, "-c", _AS_IN_A_POD, "run", *options]

    return Contender("slicekit", DEFAULT_IDENTITY, command, "--no-leader-elect", is_in_pod=True)


def _kopf(*_: object) -> list[str]:
    operator = Path(__file__).with_name("kopf_operator.py")
    return [str(_BIN / "kopf"), "run", "--all-namespaces", str(operator)]


GO = Contender("go", "endpointslice-controller.k8s.io", _go, "--leader-elect=false")
GO_WITH_HALF_SLICES = attrs.evolve(
    GO, command=lambda *given: [*_go(*given), "--max-endpoints-per-slice=50"]
)
SLICEKIT = slicekit_with("services")
KOPF = Contender("kopf", "kopf.example.com", _kopf, "--standalone")


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


@attrs.frozen
class Entrant:
    """A contender that is running."""

    name: str
    started_at: float
    observer: Observer
    _process: psutil.Process
    _last_words: Callable[[], str]

    def cpu_seconds(self) -> float:
        return cpu_seconds(self._process)

    def megabytes(self) -> float:
        return self._process.memory_info().rss / 1e6

    def kill(self) -> None:
        self._process.kill()

    async def until(self, is_done: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not is_done():
            if self._process.status() == psutil.STATUS_ZOMBIE or time.monotonic() > deadline:
                raise SlicekitError(f"{self.name} did not {what}: {self._last_words()}")
            await asyncio.sleep(0.02)

    async def until_published(self, pods: int) -> None:
        await self.until(lambda: self.observer.endpoints >= pods, "publish all Pods")

    async def until_quiet(self, seconds: float) -> None:
        await self.until(lambda: time.monotonic() - self.observer.last_write_at > seconds, "settle")


def start(
    contender: Contender,
    observer: Observer,
    plane: ControlPlane,
    nursery: Nursery,
    *,
    is_limited: bool,
    is_electing: bool = False,
) -> Entrant:
    command = contender.command(plane.kubeconfig, is_limited)
    if not is_electing:
        command.append(contender.without_election)
    variables = {"KUBECONFIG": str(plane.kubeconfig)}
    if contender.is_in_pod:
        variables = _mount_service_account(plane, nursery.folder)
    started_at = time.monotonic()
    child = nursery.spawn(contender.name, command, variables, nursery.folder)
    return Entrant(
        contender.name,
        started_at,
        observer,
        psutil.Process(child.pid),
        lambda: nursery.last_words(contender.name),
    )


@asynccontextmanager
async def entered(
    contender: Contender, cluster: Cluster, plane: ControlPlane, *, is_limited: bool = False
) -> AsyncIterator[Entrant]:
    """Starts a contender, and enters as soon as it has published every Pod."""
    observer = Observer(cluster.client, contender.manager, cluster.namespace)
    with closing(Nursery()) as nursery:
        async with observer.watching():
            entrant = start(contender, observer, plane, nursery, is_limited=is_limited)
            await entrant.until_published(len(cluster.pods))
            yield entrant


def _mount_service_account(plane: ControlPlane, folder: Path) -> dict[str, str]:
    """Returns a Pod's variables. The token is the one that the other contenders use."""
    (folder / "token").write_text(plane.token)
    (folder / "ca.crt").write_text(plane.ca_file.read_text())
    (folder / "namespace").write_text("default")
    host, _, port = plane.url.removeprefix("https://").partition(":")
    return {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}
