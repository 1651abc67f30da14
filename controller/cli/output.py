"""How the commands that read a cluster print."""

from collections.abc import Iterable

import click
import orjson

from slicekit.controller.admin.diff import Line
from slicekit.labels.text import printable

format_option = click.option(
    "--format",
    "-o",
    "form",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="The form of the output.",
)


def print_lines(lines: Iterable[Line]) -> None:
    for text, colour in lines:
        click.secho(printable(text), fg=colour)


def print_json(value: object) -> None:
    click.echo(orjson.dumps(value, option=orjson.OPT_INDENT_2))
