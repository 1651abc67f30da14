"""`slicekit run`."""

from typing import Any

import click
from prometheus_client import REGISTRY

from slicekit.controller.cli import options, selection
from slicekit.controller.cli.eventloop import run_on_uvloop
from slicekit.controller.cli.logs import start_logging
from slicekit.controller.cli.remotes import remote, remote_namespaces, users_of_remotes
from slicekit.controller.engine.settings import Settings
from slicekit.controller.kube.client import Target
from slicekit.controller.runtime.candidacy import Timing
from slicekit.controller.runtime.process import Process
from slicekit.controller.runtime.tuning import tune_process


def _address(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if not text:
        return None
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise click.BadParameter(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8080 or :8080")
    return host.strip("[]"), int(port)


@click.command("run")
@selection.choice_options
@options.kubeconfig
@options.context
@options.namespaces
@options.node
@remote
@remote_namespaces
@selection.max_per_slice
@selection.label_prefix
@options.option(
    "--qps",
    type=click.FloatRange(0),
    default=Settings().qps,
    show_default=True,
    help="Writes a second; a small EndpointSlice counts as 0.45. 0 lifts the limit.",
)
@options.option(
    "--burst",
    type=click.IntRange(1),
    default=Settings().burst,
    show_default=True,
    help="Writes at once.",
)
@options.option(
    "--no-batching", is_flag=True, help="Write every change at once, even if it moves no traffic."
)
@options.option(
    "--listen", metavar="HOST:PORT", callback=_address, help="Serve /healthz, /readyz and /metrics."
)
@options.option(
    "--backend-metrics",
    type=click.IntRange(0, 10_000),
    default=0,
    metavar="COUNT",
    help="Give up to this many backends metrics of their own, those in trouble first.",
)
@options.option("--no-leader-elect", is_flag=True, help="Write without holding a Lease.")
@options.option(
    "--lease-namespace",
    type=options.NAMESPACE,
    help="Where the Lease is. Default: the Pod's or the context's namespace.",
)
@options.option(
    "--lease-duration",
    type=click.IntRange(3, 3600),
    default=Timing().duration,
    show_default=True,
    metavar="SECONDS",
    help="The longest wait for a silent leader. The usual wait is a quarter of it.",
)
@options.option(
    "--crd-timeout",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="Exit with 1 after waiting this long for a CRD. Default: wait for ever.",
)
@options.log_level("info")
def command(
    kubeconfig: str | None,
    context: str | None,
    namespaces: tuple[str, ...],
    node: str | None,
    remotes: dict[str, str],
    remote_namespaces: dict[str, str],
    max_per_slice: int | None,
    label_prefix: str | None,
    qps: float,
    burst: int,
    no_batching: bool,
    listen: tuple[str, int] | None,
    backend_metrics: int,
    no_leader_elect: bool,
    lease_namespace: str | None,
    lease_duration: int,
    crd_timeout: float | None,
    log_level: str,
    **choice: Any,
) -> None:
    """Run your controllers and the built-in ones."""
    start_logging(log_level, choice["sources"])
    chosen = selection.Choice(**choice)
    controllers = chosen.controllers()
    if backend_metrics:
        from slicekit.controller.builtin.backends.per_backend import PerBackend

        REGISTRY.register(PerBackend(chosen.tables.reported, backend_metrics))
    settings = Settings(
        namespaces=tuple(dict.fromkeys(namespaces)),
        node=node,
        qps=qps,
        burst=burst,
        is_batching=not no_batching,
        max_per_slice=max_per_slice,
        label_prefix=label_prefix,
        remotes=users_of_remotes(remotes, remote_namespaces),
        crd_timeout=crd_timeout,
    )
    process = Process(
        target=Target(kubeconfig, context),
        remotes=remotes,
        listen=listen,
        timing=None if no_leader_elect or node else Timing(lease_duration),
        lease_namespace=lease_namespace,
    )
    tune_process()
    run_on_uvloop(process.run(controllers, settings))
