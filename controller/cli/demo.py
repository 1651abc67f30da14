"""`slicekit demo`."""

import math
import shlex
import signal
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import click
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from slicekit.controller import Object
from slicekit.controller.demo.stage import (
    IDENTITIES,
    KUBERNETES,
    LIMITS,
    PODS,
    SERVICE,
    WAVE,
    Stage,
)
from slicekit.controller.localcluster.plane import ControlPlane
from slicekit.controller.localcluster.processes import Nursery
from slicekit.controller.localcluster.programs import server_folder
from slicekit.labels import Identity

_ENDPOINTS_PER_CELL = 12.5


@click.command("demo")
@click.option("--keep", is_flag=True, help="Print a kubeconfig at the end, and stay up.")
@click.option("--empty", is_flag=True, help="Show nothing: keep an empty cluster up, to play in.")
def command(keep: bool, empty: bool) -> None:
    """Show slicekit beside Kubernetes' own controller, on a local control plane."""
    console = Console(highlight=False)
    server_folder()  # A first run draws a progress bar, which a spinner would garble.
    if empty:
        with ControlPlane() as cluster:
            cluster.start_controller_manager()
            _stay_up(cluster.kubeconfig, "kubectl get namespaces")
        return
    with ExitStack() as stack:
        with console.status("Starting etcd, kube-apiserver and three controllers"):
            cluster = stack.enter_context(ControlPlane(audit=True))
            stage = Stage(cluster, stack.enter_context(closing(Nursery())))
            stage.prepare()
        console.print(
            f"[bold]Kubernetes {'.'.join(map(str, cluster.version))}[/] is up on {cluster.url}.\n"
            "Its own controller and two slicekit identities publish the same Service.\n"
            "[dim]Each bar is an EndpointSlice. Writes are counted in the API server's audit log."
        )
        acts = {
            f"The Service {SERVICE} selects {PODS} Pods": stage.create_service,
            "One Pod fails its readiness probe": stage.fail_one_pod,
            f"A rollout replaces every Pod, {WAVE} at a time": stage.roll_out,
            "All three controllers restart": stage.restart_controllers,
        }
        for number, (title, act) in enumerate(acts.items(), 1):
            console.print(f"\n[bold]{number}. {title}")
            with console.status("Waiting for the slices"):
                act()
                writes = stage.take_writes()
            console.print(Padding(_table(stage.slices(), writes), (0, 0, 0, 3), expand=False))
        if keep:
            ours = f"kubectl get endpointslices -l {Identity(IDENTITIES[0]).key()}"
            _stay_up(cluster.kubeconfig, ours, "slicekit status")
        else:
            console.print("\nTo look around with kubectl, run [bold]slicekit demo --keep[/].")


def _table(slices: dict[str, list[list[Object]]], writes: Counter[str]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("controller", no_wrap=True)
    table.add_column("writes", justify="right", style="bold", no_wrap=True)
    table.add_column("ready", justify="right", no_wrap=True)
    table.add_column("endpoints in each slice")
    for name, own in slices.items():
        is_ready = [endpoint["conditions"]["ready"] for each in own for endpoint in each]
        colour = "blue" if name == KUBERNETES else "green"
        bars = (_bar(each, LIMITS[name], colour) for each in sorted(own, key=len, reverse=True))
        table.add_row(
            Text("Kubernetes" if name == KUBERNETES else name, colour),
            str(writes[name]),
            f"{sum(is_ready)}/{len(is_ready)}",
            Text(" ").join(bars),
        )
    return table


def _bar(endpoints: list[Object], limit: int, colour: str) -> Text:
    """As wide as the slice's limit, and red at the end if it holds an unready endpoint."""
    filled = math.ceil(len(endpoints) / _ENDPOINTS_PER_CELL)
    empty = math.ceil(limit / _ENDPOINTS_PER_CELL) - filled
    unready = int(not all(each["conditions"]["ready"] for each in endpoints))
    return Text.assemble(
        ("█" * (filled - unready), colour),
        ("▒" * unready, "red"),
        ("░" * empty, "dim"),
        str(len(endpoints)),
    )


def _stay_up(kubeconfig: Path, *commands: str) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        click.echo("\nThe cluster and its controllers stay up until Ctrl-C. In another terminal:\n")
        for line in (f"export KUBECONFIG={shlex.quote(str(kubeconfig))}", *commands):
            click.echo(f"   {line}")
        while True:
            signal.pause()
