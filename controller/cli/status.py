"""`slicekit status`."""

import sys

import click

from slicekit.controller.admin.health import Manager, managers
from slicekit.controller.admin.inventory import Inventory
from slicekit.controller.admin.survey import Survey, Surveyor
from slicekit.controller.admin.table import survey_json, survey_lines
from slicekit.controller.cli import options, output, selection
from slicekit.controller.cli.eventloop import run_on_uvloop
from slicekit.controller.cli.loading import load_controllers
from slicekit.controller.kube.client import Target, connect


@click.command("status")
@click.argument("sources", nargs=-1, metavar="[FILE.py or MODULE]...")
@options.kubeconfig
@options.context
@options.namespaces
@selection.max_per_slice
@options.option(
    "--lease-namespace",
    type=options.NAMESPACE,
    help="Where the managers' Leases are. Default: look in all namespaces.",
)
@output.format_option
@click.option("--exit-code", is_flag=True, help="Exit with 1 if there is an orphan or a conflict.")
@click.option(
    "--check",
    is_flag=True,
    help="As --exit-code, and also if a manager does not run, an owner is not Ready, or a "
    "backend's Service has no address to send to.",
)
def command(
    sources: tuple[str, ...],
    kubeconfig: str | None,
    context: str | None,
    namespaces: tuple[str, ...],
    max_per_slice: int | None,
    lease_namespace: str | None,
    form: str,
    exit_code: bool,
    check: bool,
) -> None:
    """Show who publishes what, whether each manager runs, and what is amiss.

    It reads EndpointSlices, ConfigMaps, Services, and the kinds of children in the files that you
    name.
    """
    controllers = load_controllers(sources)

    async def look() -> tuple[Survey, list[Manager]]:
        async with connect(Target(kubeconfig, context)) as client:
            inventory = Inventory(client, namespaces)
            survey = await Surveyor(inventory, controllers, max_per_slice).survey()
            return survey, await managers(client, survey.holdings, namespaces, lease_namespace)

    survey, found = run_on_uvloop(look())
    problems = []
    if check:
        problems += [each for manager in found for each in manager.problems()]
        problems += [f"Service {key} has no address to send to" for key in survey.empty_services]
    if form == "json":
        output.print_json(survey_json(survey, found))
    else:
        output.print_lines(survey_lines(survey, found))
        output.print_lines((f"unhealthy: {each}", "red") for each in problems)
    is_blind = survey.denied and not survey.holdings
    has_findings = survey.orphans or survey.conflicts or survey.denied
    if is_blind or problems or ((exit_code or check) and has_findings):
        sys.exit(1)
