"""The `slicekit` command. Each subcommand is the `command` of the module with its name."""

import gc
from importlib import import_module
from typing import Any

import click

from slicekit.controller.errors import SlicekitError
from slicekit.labels.text import printable

COMMANDS = (
    "demo",
    "run",
    "plan",
    "status",
    "explain",
    "migrate",
    "handover",
    "manifests",
    "lint",
    "validate",
)


class _Commands(click.Group):
    """Imports only the subcommand in use, so that `lint` never loads a cluster client."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        gc.disable()  # Imports make many objects and little garbage.
        try:
            command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        finally:
            gc.enable()
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SlicekitError as error:
            raise click.ClickException(printable(str(error))) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="slicekit")
def main() -> None:
    """Publish an owner's many items in small child objects, as EndpointSlices do."""
