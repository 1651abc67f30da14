"""The policy on credential plugins in kubectl's preferences, the kuberc.

It is `credentialPluginPolicy` and `credentialPluginAllowlist` in `$KUBERC`, or else in
`~/.kube/kuberc`. `KUBERC=off` or `KUBECTL_KUBERC=false` turns it off.
"""

import os
import shutil
from pathlib import Path
from typing import Literal

import msgspec

from slicekit.controller.errors import SlicekitError
from slicekit.controller.kube.errors import KubeconfigError
from slicekit.controller.kube.kubeconfig import parse_config


class _Allowed(msgspec.Struct):
    command: str = ""
    name: str = ""
    """What kubectl 1.35 calls `command`."""


class _Preference(msgspec.Struct):
    policy: Literal["", "AllowAll", "DenyAll", "Allowlist"] = msgspec.field(
        name="credentialPluginPolicy", default=""
    )
    allowlist: list[_Allowed] | None = msgspec.field(name="credentialPluginAllowlist", default=None)


def check_plugin_allowed(command: str) -> None:
    """Raises SlicekitError if the kuberc forbids the plugin, or cannot be understood."""
    named = os.environ.get("KUBERC")
    if named == "off" or os.environ.get("KUBECTL_KUBERC", "").lower() == "false":
        return
    path = named or os.path.expanduser("~/.kube/kuberc")  # noqa: PTH111 - A Pod may have no home.
    if not named and not os.path.lexists(path):
        return
    try:
        preference = parse_config(Path(path).read_bytes(), _Preference, "kuberc")
        if (preference.policy == "Allowlist") != (preference.allowlist is not None):
            raise KubeconfigError("the policy Allowlist and credentialPluginAllowlist go together")
    except (OSError, KubeconfigError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise SlicekitError(f"cannot use the kuberc {path}: {cause}") from None
    allowed = {_resolved(each.command or each.name) for each in preference.allowlist or ()}
    if preference.policy in ("DenyAll", "Allowlist") and _resolved(command) not in allowed:
        raise SlicekitError(
            f"the kubeconfig's `exec` plugin {command} is not allowed: {path} sets "
            f"credentialPluginPolicy to {preference.policy}"
        )


def _resolved(command: str) -> str:
    """As in kubectl, a bare name stands for what PATH gives, and links are not followed."""
    return os.path.normpath(shutil.which(command) or command)
