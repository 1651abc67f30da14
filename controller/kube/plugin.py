"""Running a kubeconfig's `exec` plugin, by the rules of client-go."""

import asyncio
import logging
import os
import shutil
import signal
import threading
from contextlib import suppress
from datetime import datetime

import msgspec
import orjson

from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Object
from slicekit.controller.kube.errors import KubeconfigError
from slicekit.controller.kube.kubeconfig import Plugin
from slicekit.controller.kube.kuberc import check_plugin_allowed
from slicekit.labels.text import printable

log = logging.getLogger("slicekit")

TIMEOUT = 60
TIMEOUT_AT_TERMINAL = 600
"""A person may be logging in."""
_MAX_OUTPUT = 2**20
_STDIN, _STDERR = 0, 2


class Issued(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Reply(msgspec.Struct, rename="camel"):
    status: Issued
    api_version: str | None = None


class _Failure(Exception):
    """Says what the plugin did, as the end of a sentence."""


async def run_plugin(plugin: Plugin, cluster_info: Object) -> Issued:
    for name, value in (("command", plugin.command), ("apiVersion", plugin.api_version)):
        if not value:
            raise KubeconfigError(f"`exec.{name}` is missing")
    check_plugin_allowed(plugin.command)
    is_interactive = _is_interactive(plugin.interactive_mode)
    spec: Object = {"interactive": is_interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = cluster_info
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    variables = os.environ | {each.name: each.value for each in plugin.env}
    variables["KUBERNETES_EXEC_INFO"] = orjson.dumps(request).decode()
    # The command is looked up in our own PATH first, as the plugin's `env` may replace that.
    command = [shutil.which(plugin.command) or plugin.command, *plugin.args]
    try:
        return _decode(await _output_of(command, variables, is_interactive), plugin.api_version)
    except (OSError, ValueError) as error:
        hint = " ".join(plugin.install_hint.split())
        cause = getattr(error, "strerror", None) or "`args` or `env` is wrong"
        raise KubeconfigError(
            f"`exec.command` {plugin.command} cannot be run ({cause}){hint and f': {hint}'}"
        ) from None
    except _Failure as failure:
        raise SlicekitError(
            f"the kubeconfig's `exec` plugin {plugin.command} {failure}; "
            "run it by hand, and log in again if it asks"
        ) from None


def _is_interactive(mode: str) -> bool:
    if mode not in ("", "Never", "IfAvailable", "Always"):
        raise KubeconfigError("`exec.interactiveMode` is none of Never, IfAvailable and Always")
    if mode == "Always" and not os.isatty(_STDIN):
        raise KubeconfigError("`exec.interactiveMode` is Always, but the input is not a terminal")
    return mode != "Never" and os.isatty(_STDIN)


async def _output_of(command: list[str], variables: dict[str, str], is_interactive: bool) -> bytes:
    # In a session of its own, the plugin can be ended with all that it has started. It would lose
    # our terminal there, and could ask no questions.
    is_apart = os.name == "posix" and not (os.isatty(_STDIN) or os.isatty(_STDERR))
    timeout = TIMEOUT if is_apart else TIMEOUT_AT_TERMINAL
    relay = None if os.isatty(_STDERR) else _Relay()
    try:
        process = await asyncio.create_subprocess_exec(
            *command,
            env=variables,
            stdin=None if is_interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=relay.inlet if relay else None,
            start_new_session=is_apart,
        )
    finally:
        if relay:
            os.close(relay.inlet)
    try:
        async with asyncio.timeout(timeout):
            output = await _read_all(process)
            status = await process.wait()
    except BaseException as error:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL) if is_apart else process.kill()
        await _reap(process)
        if isinstance(error, TimeoutError):
            raise _Failure(f"gave no answer in {timeout} s") from None
        raise
    if status:
        words = await relay.last_words() if relay else ""
        raise _Failure(f"failed ({words or f'exit status {status}'})")
    return output


async def _read_all(process: asyncio.subprocess.Process) -> bytes:
    assert process.stdout
    try:
        await process.stdout.readexactly(_MAX_OUTPUT)
    except asyncio.IncompleteReadError as end:
        return end.partial
    raise _Failure("printed more than 1 MiB")


async def _reap(process: asyncio.subprocess.Process) -> None:
    """Its pipe is closed only once it has been read to the end, which a child of it can delay."""
    assert process.stdout
    with suppress(TimeoutError):
        async with asyncio.timeout(1):
            while await process.stdout.read(_MAX_OUTPUT):
                pass
            await process.wait()


def _decode(output: bytes, api_version: str) -> Issued:
    try:
        reply = msgspec.json.decode(output, type=_Reply)
    except msgspec.DecodeError as error:  # Its message quotes none of the output.
        raise _Failure(f"printed no ExecCredential ({error})") from None
    if reply.api_version and reply.api_version != api_version:
        raise _Failure(f"answers as {reply.api_version}, but `exec.apiVersion` is {api_version}")
    issued = reply.status
    if bool(issued.client_certificate_data) != bool(issued.client_key_data):
        raise _Failure("gave only one of clientCertificateData and clientKeyData")
    if not (issued.token or issued.client_key_data):
        raise _Failure("gave neither a token nor a certificate")
    return issued


class _Relay:
    """Logs a plugin's standard error as it comes, since it may tell a person how to log in.

    It reads in a thread of its own: a browser that the plugin opens may hold the pipe for hours.
    """

    def __init__(self) -> None:
        outlet, self.inlet = os.pipe()
        self._last_line = ""
        self._thread = threading.Thread(target=self._copy, args=[outlet], daemon=True)
        self._thread.start()

    async def last_words(self) -> str:
        await asyncio.to_thread(self._thread.join, 1)
        return self._last_line

    def _copy(self, outlet: int) -> None:
        while chunk := os.read(outlet, 4096):  # A prompt ends in no newline.
            for line in filter(str.strip, chunk.decode(errors="replace").splitlines()):
                self._last_line = line.strip()
                log.warning("the credential plugin says: %s", printable(self._last_line))
        os.close(outlet)
