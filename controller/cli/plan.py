"""`slicekit plan`."""

import sys
from typing import Any

import click

from slicekit.controller.admin.diff import plan_json, plan_lines
from slicekit.controller.admin.preview import Plan, preview
from slicekit.controller.cli import options, output, selection
from slicekit.controller.cli.eventloop import run_on_uvloop
from slicekit.controller.cli.logs import start_logging
from slicekit.controller.cli.remotes import remote, remote_namespaces, users_of_remotes
from slicekit.controller.engine.settings import Settings
from slicekit.controller.kube.client import Target, connect
from slicekit.controller.runtime.remotes import connect_remotes


@click.command("plan")
@selection.choice_options
@options.kubeconfig
@options.context
@options.namespaces
@options.node
@remote
@remote_namespaces
@selection.max_per_slice
@selection.label_prefix
@output.format_option
@click.option("--exit-code", is_flag=True, help="Exit with 1 if anything would be written.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=300,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for the cluster and the sources.",
)
@options.log_level("warning")
def command(
    kubeconfig: str | None,
    context: str | None,
    namespaces: tuple[str, ...],
    node: str | None,
    remotes: dict[str, str],
    remote_namespaces: dict[str, str],
    max_per_slice: int | None,
    label_prefix: str | None,
    form: str,
    exit_code: bool,
    timeout: float,
    log_level: str,
    **choice: Any,
) -> None:
    """Show what `run` would write, and write nothing."""
    start_logging(log_level, choice["sources"])
    controllers = selection.Choice(**choice).controllers()
    settings = Settings(
        namespaces=tuple(dict.fromkeys(namespaces)),
        node=node,
        max_per_slice=max_per_slice,
        label_prefix=label_prefix,
        remotes=users_of_remotes(remotes, remote_namespaces),
    )

    async def look() -> Plan:
        async with (
            connect(Target(kubeconfig, context)) as client,
            connect_remotes(remotes) as others,
        ):
            return await preview(client, others, controllers, settings, timeout)

    plan = run_on_uvloop(look())
    if form == "json":
        output.print_json(plan_json(plan))
    else:
        output.print_lines(plan_lines(plan))
    if not plan.is_complete or (exit_code and plan.writes):
        sys.exit(1)
