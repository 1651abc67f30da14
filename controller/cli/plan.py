"""`slicekit plan`."""

import sys
from collections.abc import AsyncIterator, Sequence
from typing import Any

import click
from click.core import ParameterSource

from slicekit.controller.admin.diff import plan_json, plan_lines
from slicekit.controller.admin.drafts import DraftClient, as_stored
from slicekit.controller.admin.preview import Plan, preview
from slicekit.controller.api.controller import Controller, watched_kinds
from slicekit.controller.cli import options, output, selection
from slicekit.controller.cli.eventloop import run_on_uvloop
from slicekit.controller.cli.files import objects_in
from slicekit.controller.cli.installed import installed_options
from slicekit.controller.cli.logs import start_logging
from slicekit.controller.cli.remotes import remote, remote_namespaces, users_of_remotes
from slicekit.controller.crd.resources import crd_of, kind_of
from slicekit.controller.engine.settings import Settings
from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Kind, Object, field_at, key_of
from slicekit.controller.kube.client import Client, Target, connect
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
@click.option(
    "--filename",
    "-f",
    "paths",
    multiple=True,
    metavar="FILE",
    help="Plan as if the objects in this file or folder had been applied, and exit with 1 if "
    "one of them would not be Ready. Repeatable.",
)
@click.option(
    "--installed", is_flag=True, help="Take the options not given from the identity's Deployment."
)
@click.option(
    "--install-namespace",
    type=options.NAMESPACE,
    help="Where that Deployment is. Default: look in all namespaces.",
)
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
    form: str,
    exit_code: bool,
    timeout: float,
    log_level: str,
    paths: tuple[str, ...],
    installed: bool,
    install_namespace: str | None,
    **given: Any,
) -> None:
    """Show what `run` would write, and write nothing."""
    start_logging(log_level, given["sources"])
    target = Target(kubeconfig, context)
    if installed:
        given |= run_on_uvloop(_installed(target, install_namespace, given))
    remotes = given.pop("remotes")
    settings = Settings(
        namespaces=tuple(dict.fromkeys(given.pop("namespaces"))),
        node=given.pop("node"),
        max_per_slice=given.pop("max_per_slice"),
        label_prefix=given.pop("label_prefix"),
        remotes=users_of_remotes(remotes, given.pop("remote_namespaces")),
    )
    controllers = selection.Choice(**given).controllers()

    drafts: list[tuple[Kind, Object]] = []

    async def look() -> Plan:
        async with connect(target) as client, connect_remotes(remotes) as others:
            if paths:
                async for each in _drafts(client, paths, controllers, settings.namespaces):
                    drafts.append(each)
                client = DraftClient(client, drafts)
            return await preview(client, others, controllers, settings, timeout)

    plan = run_on_uvloop(look())
    unready = plan.unready({(kind.name, key_of(draft)) for kind, draft in drafts})
    if form == "json":
        output.print_json(plan_json(plan, unready))
    else:
        output.print_lines(plan_lines(plan, unready))
    if not plan.is_complete or unready or (exit_code and plan.writes):
        sys.exit(1)


async def _installed(target: Target, home: str | None, given: dict[str, Any]) -> dict[str, Any]:
    """The installation's options, for those that this command was not given."""
    source = click.get_current_context().get_parameter_source
    async with connect(target) as client:
        found = await installed_options(client, given["identity"], home)
    # These name files in the Pod.
    found.pop("remotes", None)
    if found.pop("sources", None) and not given["sources"] and "enable" not in found:
        raise SlicekitError("that installation runs files of its own; name your copies of them")
    users = found.get("remote_namespaces", {})
    found["remote_namespaces"] = {name: users[name] for name in given["remotes"] if name in users}
    return {k: v for k, v in found.items() if k in given and source(k) is ParameterSource.DEFAULT}


async def _drafts(
    client: Client, paths: Sequence[str], controllers: Sequence[Controller], watched: Sequence[str]
) -> AsyncIterator[tuple[Kind, Object]]:
    schemas = {
        kind_of(each.owner).resource: crd_of(each.owner)["spec"]["versions"][0]["schema"]
        for each in controllers
        if isinstance(each.owner, type)
    }
    kinds = [kind for each in controllers for kind in watched_kinds(each)]
    written = list(objects_in(paths, kinds))
    if not written:
        raise SlicekitError(f"{', '.join(paths)}: there is no object that these controllers read")
    for kind, obj, place in written:
        try:
            if not isinstance(field_at(obj, "metadata.name"), str):
                raise ValueError("it has no metadata.name")
            if kind.namespaced:
                usual = watched[0] if len(watched) == 1 else client.credentials.namespace
                namespace = obj["metadata"]["namespace"] = obj["metadata"].get("namespace") or usual
                if watched and namespace not in watched:
                    raise ValueError(f"the controllers work only in {', '.join(watched)}")
            schema = schemas.get(kind.resource, {}).get("openAPIV3Schema")
            yield kind, await as_stored(client, kind, obj, schema)
        except ValueError as error:
            raise SlicekitError(f"{place}: {error}") from None
