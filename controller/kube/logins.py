"""Which of a kubeconfig user's fields say who we are, in client-go's order."""

import base64
import math
import time
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

import attrs
import orjson

from slicekit.controller.kinds import Object
from slicekit.controller.kube.errors import KubeconfigError
from slicekit.controller.kube.files import WatchedFiles
from slicekit.controller.kube.kubeconfig import AuthProvider, User
from slicekit.controller.kube.plugin import run_plugin

_USE_A_PLUGIN = "use an `exec` plugin, such as kubelogin"
_RECHECK_GCP_AFTER = 60


@attrs.frozen(repr=False)
class Login:
    field: str = ""
    """The one that decides. Empty if the user has no credentials."""
    user: Object = attrs.Factory(dict)
    """A kubeconfig user with one way to make an Authorization header, or none."""
    certificate: tuple[bytes, bytes] | None = None
    """With its key. The server prefers it to a header."""
    lifetime: float = math.inf


async def log_in(user: User, cluster_info: Object, files: WatchedFiles) -> Login:
    """`exec` comes last: it is run only for a user with no other credentials."""
    if user.exec and user.auth_provider:
        raise KubeconfigError("`exec` cannot go with `auth-provider`")
    login = _by_header(user, files)
    if certificate := _certificate_of(user, files):
        field = login.field or "client-certificate"
        return attrs.evolve(login, field=field, certificate=certificate)
    if login.field or not user.exec:
        return login
    issued = await run_plugin(user.exec, cluster_info)
    if issued.client_certificate_data and issued.client_key_data:
        certificate = issued.client_certificate_data.encode(), issued.client_key_data.encode()
    login = _by_token("exec", issued.token or "")
    return attrs.evolve(login, certificate=certificate, lifetime=_left(issued.expiration_timestamp))


def impersonation(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if not user.as_user:
        if headers:
            raise KubeconfigError("`as-uid`, `as-groups` and `as-user-extra` need `as`")
        return []
    headers.append(("Impersonate-User", user.as_user))
    if not all(value.isprintable() for _, value in headers):
        raise KubeconfigError("`as`, or a field that goes with it, holds a control character")
    return headers


def pem_of(field: str, path: str, data: str, files: WatchedFiles) -> bytes | None:
    """The file that `field` names, or the base64 `data` of the field with `-data` after it."""
    if path and data:
        raise KubeconfigError(f"`{field}` cannot go with `{field}-data`")
    if path:
        return _read(field, path, files)
    try:
        return base64.b64decode("".join(data.split()), validate=True) if data else None
    except ValueError:
        raise KubeconfigError(f"`{field}-data` is not base64") from None


def _certificate_of(user: User, files: WatchedFiles) -> tuple[bytes, bytes] | None:
    path, data = user.client_certificate, user.client_certificate_data
    if (certificate := pem_of("client-certificate", path, data, files)) is None:
        return None
    if (key := pem_of("client-key", user.client_key, user.client_key_data, files)) is None:
        raise KubeconfigError("`client-certificate` needs `client-key` or `client-key-data`")
    return certificate, key


def _by_header(user: User, files: WatchedFiles) -> Login:
    if (user.token or user.token_file) and (user.username or user.password):
        raise KubeconfigError("`username` and `password` cannot go with a token")
    if user.token_file:
        try:
            if token := _read("tokenFile", user.token_file, files).strip():
                return _by_token("tokenFile", token.decode(errors="replace"))
            raise KubeconfigError(f"`tokenFile` {user.token_file} is empty")
        except KubeconfigError:
            if not user.token:
                raise
    if user.token:
        return _by_token("token", user.token)
    if user.username:
        return Login("username", {"username": user.username, "password": user.password})
    return _by_provider(user.auth_provider) if user.auth_provider else Login()


def _by_token(field: str, token: str) -> Login:
    if not token.strip().isprintable():
        raise KubeconfigError(f"the token of `{field}` holds a line break or control character")
    return Login(field, {"token": token.strip()})


def _by_provider(provider: AuthProvider) -> Login:
    if provider.name == "gcp":
        user = {"auth-provider": {"name": "gcp", "config": dict(provider.config)}}
        return Login("auth-provider", user, lifetime=_RECHECK_GCP_AFTER)
    if provider.name != "oidc":
        raise KubeconfigError(f"`auth-provider` {provider.name!r} is unknown: {_USE_A_PLUGIN}")
    # It is never refreshed. A refresh token may be good for one use, and we write no kubeconfig.
    token = provider.config.get("id-token", "")
    if _expiry_of(token) < time.time():
        raise KubeconfigError(
            f"the `id-token` of `auth-provider` is missing or has expired: {_USE_A_PLUGIN}"
        )
    return _by_token("auth-provider", token)


def _expiry_of(token: str) -> float:
    """Zero for what is no JSON Web Token with an expiry."""
    try:
        return float(orjson.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (ValueError, LookupError, TypeError):
        return 0


def _left(expiry: datetime | None) -> float:
    """Short of the whole time, so that new credentials are there before the old ones end."""
    return 0.8 * (expiry.timestamp() - time.time()) if expiry else math.inf


def _read(field: str, path: str, files: WatchedFiles) -> bytes:
    try:
        return files.read(Path(path))
    except OSError as error:
        raise KubeconfigError(f"`{field}` {path} cannot be read ({error.strerror})") from None
