"""The options with which an installed controller runs, from its Deployment."""

from collections.abc import Iterator
from typing import Any

import click
from click.core import ParameterSource

from slicekit.controller.cli import run
from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Kind, Object, key_of
from slicekit.controller.kube.client import Client
from slicekit.controller.runtime.candidacy import IDENTITY_LABEL

_DEPLOYMENT = Kind("apps/v1", "Deployment")


async def installed_options(client: Client, identity: str, namespace: str | None) -> dict[str, Any]:
    """The parameters of `run` that the Deployment sets."""
    selector = f"{IDENTITY_LABEL}={identity}"
    found = [each async for each in client.objects(_DEPLOYMENT, namespace or "", selector)]
    if len(found) != 1:
        raise SlicekitError(
            f"--installed needs one Deployment with the label {selector}, and found "
            f"{', '.join(map(key_of, found)) or 'none'}; check --identity and --install-namespace"
        )
    for container in found[0]["spec"]["template"]["spec"]["containers"]:
        words = [*container.get("command", ()), *container.get("args", ())]
        if "run" in words:
            arguments = words[words.index("run") + 1 :]
            try:
                given = _given(arguments)
                return _given([*arguments, *_from_variables(container, given)])
            except click.UsageError as error:
                raise SlicekitError(
                    f"cannot use the options of {key_of(found[0])}: {error.format_message()}"
                ) from None
    raise SlicekitError(f"no container of {key_of(found[0])} has the argument `run`")


def _given(arguments: list[str]) -> dict[str, Any]:
    context = run.command.make_context("run", list(arguments))
    return {
        name: value
        for name, value in context.params.items()
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }


def _from_variables(container: Object, given: dict[str, Any]) -> Iterator[str]:
    values = {each["name"]: each.get("value") for each in container.get("env", ())}
    for option in run.command.params:
        value = values.get(option.envvar)
        if value and option.name not in given and not getattr(option, "is_flag", False):
            parts = option.type.split_envvar_value(value) if option.multiple else [value]
            yield from (f"{option.opts[0]}={part}" for part in parts)
