"""What a user's own code needs in its Pods, parsed from options."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from slicekit.controller.errors import SlicekitError
from slicekit.controller.install.image import WORKDIR
from slicekit.controller.install.rights import VERBS, Right, Scope
from slicekit.controller.kinds import Object
from slicekit.labels.syntax import subdomain_problem

_RESOURCE = re.compile(r"([a-z0-9-]+)(?:\.([a-z0-9.-]+))?(/[a-z]+)?")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SECRET_KEY = re.compile(r"[-._A-Za-z0-9]+")
# A mount at or above one of these would hide the program, the controllers or the credentials.
_NEEDED_PATHS = "/opt/slicekit/bin", WORKDIR, "/var/run/secrets/kubernetes.io/serviceaccount"


class SecretMount(NamedTuple):
    secret: str
    path: str


def parse_rule(text: str, scope: Scope) -> list[Right]:
    """From `VERBS:RESOURCE[:NAME]`, such as `get,patch:deployments.apps/scale:web`."""
    verbs, _, target = text.partition(":")
    resource, has_name, name = target.partition(":")
    if not (parts := _RESOURCE.fullmatch(resource)) or (has_name and not name):
        raise ValueError(f"{text!r} is not VERBS:RESOURCE[:NAME], such as get,list:jobs.batch")
    plural, group, subresource = parts.groups("")
    rights = [Right(scope, group, plural + subresource, v.strip(), name) for v in verbs.split(",")]
    for right in rights:
        if right.verb not in VERBS:
            raise ValueError(f"the verb {right.verb!r} is none of {', '.join(VERBS)}")
    return rights


def parse_variable(text: str) -> Object:
    """A container's `env` entry, from `NAME=VALUE`."""
    name, value = _assignment(text, "NAME=VALUE")
    return {"name": name, "value": literal(value)}


def parse_secret_variable(text: str) -> Object:
    """A container's `env` entry, from `NAME=SECRET/KEY`."""
    name, source = _assignment(text, "NAME=SECRET/KEY")
    secret, _, key = source.partition("/")
    if subdomain_problem(secret) or not _SECRET_KEY.fullmatch(key):
        # The text is not repeated, as it may be the secret itself.
        raise ValueError(f"{name} needs a Secret's name and a key, such as {name}=inventory/token")
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}


def parse_secret_mount(text: str) -> SecretMount:
    """From `SECRET=/FOLDER`."""
    secret, _, folder = text.partition("=")
    path = PurePosixPath(folder)
    if not path.is_absolute() or ".." in path.parts or ":" in folder:
        raise ValueError(f"{text!r} is not SECRET=/FOLDER, such as inventory=/etc/inventory")
    if problem := subdomain_problem(secret):
        raise ValueError(f"the Secret's name {secret!r} {problem}")
    for needed in _NEEDED_PATHS:
        if PurePosixPath(needed).is_relative_to(path):
            raise ValueError(f"a mount at {path} would hide {needed}; choose another folder")
    return SecretMount(secret, str(path))


def check_distinct(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise SlicekitError(f"the {what} {name} is given twice")


def literal(text: str) -> str:
    """The kubelet expands $(NAME) in arguments and variables, and turns $$ into $."""
    return text.replace("$", "$$")


def _assignment(text: str, form: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not _VARIABLE.fullmatch(name):
        raise ValueError(f"it takes {form}, where NAME has only letters, digits and _")
    return name, value
