"""Reading and merging kubeconfig files, by the rules of client-go's `clientcmd`.

The `kubernetes` package has a reader too. It fails on empty files, on UTF-16 and on JSON with tabs,
and takes the current context from the last file instead of the first.

As for kubectl, missing files in `$KUBECONFIG` are skipped, the first definition of a name or of
`current-context` wins, and a relative path starts from its file's folder.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec import field

from slicekit.controller.kube.errors import KubeconfigError
from slicekit.controller.kube.files import WatchedFiles

Value = TypeVar("Value")


class _Entry(msgspec.Struct, rename="kebab"):
    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # The fields hold credentials.


class Extension(_Entry):
    name: str = ""
    extension: Any = None


class Cluster(_Entry):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] = field(default_factory=list)


class Variable(_Entry):
    name: str
    value: str = ""


class Plugin(_Entry, rename="camel"):
    command: str = ""
    api_version: str = ""
    args: list[str] = field(default_factory=list)
    env: list[Variable] = field(default_factory=list)
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class AuthProvider(_Entry):
    name: str = ""
    config: dict[str, str] = field(default_factory=dict)


class User(_Entry):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = field(name="tokenFile", default="")
    username: str = ""
    password: str = ""
    auth_provider: AuthProvider | None = None
    exec: Plugin | None = None
    as_user: str = field(name="as", default="")
    as_uid: str = ""
    as_groups: list[str] = field(default_factory=list)
    as_user_extra: dict[str, list[str]] = field(default_factory=dict)


class Context(_Entry):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _NamedCluster(_Entry):
    name: str = ""
    cluster: Cluster = field(default_factory=Cluster)


class _NamedUser(_Entry):
    name: str = ""
    user: User = field(default_factory=User)


class _NamedContext(_Entry):
    name: str = ""
    context: Context = field(default_factory=Context)


class _File(_Entry):
    current_context: str = ""
    clusters: list[_NamedCluster] = field(default_factory=list)
    users: list[_NamedUser] = field(default_factory=list)
    contexts: list[_NamedContext] = field(default_factory=list)


class Kubeconfig(_Entry):
    """Several files as one. Every path in it is absolute."""

    current_context: str = ""
    clusters: dict[str, Cluster] = field(default_factory=dict)
    users: dict[str, User] = field(default_factory=dict)
    contexts: dict[str, Context] = field(default_factory=dict)


def read_kubeconfig(paths: Sequence[Path], files: WatchedFiles) -> Kubeconfig:
    """The first file that has a name, or a current context, gives it. Missing files are skipped."""
    merged = Kubeconfig()
    for path in paths:
        try:
            file = parse_config(files.read(path), _File, "kubeconfig")
            _resolve_paths(file, path.absolute().parent)
            _add(merged.clusters, "clusters", [(each.name, each.cluster) for each in file.clusters])
            _add(merged.users, "users", [(each.name, each.user) for each in file.users])
            _add(merged.contexts, "contexts", [(each.name, each.context) for each in file.contexts])
        except FileNotFoundError:
            continue
        except (OSError, KubeconfigError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise KubeconfigError(f"in {path}, {cause}" if paths[1:] else str(cause)) from None
        merged.current_context = merged.current_context or file.current_context
    return merged


class _Loader(yaml.CSafeLoader):
    """To kubectl a date is text."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def parse_config(content: bytes, form: type[Value], name: str) -> Value:
    """One of kubectl's files. An error quotes none of it."""
    try:
        document = next(yaml.load_all(content, _Loader), None)
        return msgspec.convert(_without_nulls(document or {}), form)
    except yaml.MarkedYAMLError as error:  # Its own message would quote the line.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise KubeconfigError(f"line {line} is not valid YAML") from None
    except msgspec.ValidationError as error:
        problem, _, where = str(error).replace("`", "").partition(" - at $.")
        what = f"`{where}` is wrong" if where else f"it does not have the form of a {name}"
        raise KubeconfigError(f"{what} ({problem[0].lower()}{problem[1:]})") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise KubeconfigError("it is not valid YAML") from None


def _without_nulls(value: Any) -> Any:
    """Go reads null as an absent field, and kubectl writes `env: null` itself."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _resolve_paths(file: _File, folder: Path) -> None:
    def resolved(path: str) -> str:
        if "\0" in path:
            raise KubeconfigError(f"the path {path!r} holds a null character")
        return path and os.path.normpath(folder / path)

    for cluster in (each.cluster for each in file.clusters):
        cluster.certificate_authority = resolved(cluster.certificate_authority)
    for user in (each.user for each in file.users):
        user.client_certificate = resolved(user.client_certificate)
        user.client_key = resolved(user.client_key)
        user.token_file = resolved(user.token_file)
        if user.exec and os.sep in user.exec.command:  # A bare name is looked up in PATH.
            user.exec.command = resolved(user.exec.command)


def _add(merged: dict[str, Value], section: str, entries: list[tuple[str, Value]]) -> None:
    seen = set()
    for name, entry in entries:
        if name in seen:
            raise KubeconfigError(f"`{section}` has the name {name!r} twice")
        seen.add(name)
        merged.setdefault(name, entry)
