"""kubectl and slicekit over the same kubeconfigs: both get in as one user, or neither does."""

import base64
import json
import os
import re
import site
import subprocess
import sys
from contextlib import ExitStack
from importlib.metadata import requires
from types import SimpleNamespace

import attrs
import pytest
import whoami
import yaml
from tunnels import tunnel

from slicekit.controller.localcluster.ports import reserved_port
from slicekit.controller.localcluster.programs import DEFAULT_VERSION, fetch
from slicekit.controller.testing import ControlPlane

ROBOT = "system:serviceaccount:default:robot"
SECRET = "s3cr3t"
V1, V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"


@attrs.frozen
class Case:
    """In any text, <name> stands for a value that the `stage` has."""

    user: dict = attrs.Factory(lambda: {"token": "<admin>"})
    cluster: dict = attrs.Factory(dict)
    variables: dict = attrs.Factory(dict)
    context: str | None = None
    save: object = None
    """Makes the files of KUBECONFIG, each as bytes, from the kubeconfig's dict."""
    gives: str | None = "admin"
    through: str | None = None
    names: str | None = None
    """A pattern for the line with which slicekit refuses."""


def refused(names, **case):
    return Case(**case, gives=None, names=names)


def plugin(script=None, status=None, version=V1, **fields):
    reply = {"kind": "ExecCredential", "apiVersion": version, "status": status}
    variable = {"name": "REPLY", "value": json.dumps(reply)}
    arguments = ["-c", script or 'printf %s "$REPLY"']
    usual = {"command": "sh", "args": arguments, "env": [variable], "interactiveMode": "Never"}
    return {"exec": {"apiVersion": version, **usual, **fields}}


def served_by(name, authority, **fields):
    return {"tls-server-name": f"{name}.test", "certificate-authority": authority, **fields}


def oidc(token):
    issuer = {"idp-issuer-url": "https://127.0.0.1:1", "client-id": "test"}
    return {"auth-provider": {"name": "oidc", "config": {"id-token": token, **issuer}}}


def text(config, before="", after=""):
    return f"{before}{yaml.safe_dump(config)}{after}".encode()


def as_robot(config, name="me"):
    """The same cluster for another user, under the same names or under others."""
    context = {"name": name, "context": {"cluster": "here", "user": name}}
    users = [{"name": name, "user": {"tokenFile": "robot.token"}}]
    return config | {"current-context": name, "users": users, "contexts": [context]}


ROBOTS = {"token": "<robot>"}
ALICE = {"client-certificate": "alice.crt", "client-key": "alice.key"}
ALICE_INLINE = {"client-certificate-data": "<alice.crt>", "client-key-data": "<alice.key>"}
ALICE_ISSUED = {"clientCertificateData": "<alice.crt pem>", "clientKeyData": "<alice.key pem>"}
NO_AUTHORITY = {"certificate-authority": None}
# Go sends nothing for loopback through a variable's proxy. This address leads to loopback too.
NOT_LOOPBACK = {"server": "https://0.0.0.0:<port>", "tls-server-name": "kubernetes"}
PROXIED = {"HTTPS_PROXY": "http://<proxy>"}

CASES = {
    "a token": Case(),
    "a token with a newline": refused("`token`", user={"token": f"{SECRET}\nX: 1"}),
    "a wrong token": refused("`token`.*log in again", user={"token": SECRET}),
    "a relative tokenFile": Case({"tokenFile": "robot.token"}, gives=ROBOT),
    "tokenFile before token": Case({"token": SECRET, "tokenFile": "robot.token"}, gives=ROBOT),
    "token for want of tokenFile": Case({"token": "<admin>", "tokenFile": "none"}),
    "no tokenFile": refused("`tokenFile`.*No such file", user={"tokenFile": "none"}),
    "no path": refused("null character", user={"tokenFile": "\0"}),
    "a password": refused("`username`", user={"username": "me", "password": SECRET}),
    "a password and a token": refused("`username`", user={"username": "me", "token": "<admin>"}),
    "no credentials": refused("`user` has no credentials", user={}),
    "a certificate": Case(ALICE, gives="alice"),
    "an inline certificate": Case(ALICE_INLINE, gives="alice"),
    "a certificate and empty fields": Case(
        ALICE | {"client-certificate-data": "", "token": "", "exec": None}, gives="alice"
    ),
    "a certificate before a token": Case(ALICE | ROBOTS, gives="alice"),
    "a short key": Case(
        {"client-certificate": "short.crt", "client-key": "short.key"}, gives="short"
    ),
    "a certificate twice": refused("`client-certificate-data`", user=ALICE | ALICE_INLINE),
    "no key": refused("`client-key`", user={"client-certificate": "alice.crt"}),
    "another key": refused("`client-key`", user=ALICE | {"client-key": "root.key"}),
    "an encrypted key": refused("unencrypted", user=ALICE | {"client-key": "locked.key"}),
    "as": Case({"token": "<admin>", "as": "nobody"}, gives="nobody"),
    "as, with everything": Case(
        {
            "token": "<admin>",
            "as": "zoë",
            "as-uid": "7",
            "as-groups": ["a", "b, c"],
            "as-user-extra": {"example.com/50% off": ["one", "two"]},
        },
        gives="zoë",
    ),
    "as, without the right": refused("`as`", user=ROBOTS | {"as": "admin"}),
    "as-groups alone": refused("`as`", user={"token": "<admin>", "as-groups": ["a"]}),
    "oidc": Case(oidc("<robot>"), gives=ROBOT),
    "oidc, expired": refused("`id-token`.*`exec`", user=oidc("e30.eyJleHAiOjF9.x")),
    "a token before oidc": Case(oidc("<robot>") | {"token": "<admin>"}),
    "another provider": refused("`auth-provider`", user={"auth-provider": {"name": "azure"}}),
    "exec": Case(plugin(status=ROBOTS), gives=ROBOT),
    "exec, as another": Case(plugin(status={"token": "<admin>"}) | {"as": "bob"}, gives="bob"),
    "exec, beta": Case(plugin(status=ROBOTS, version=V1BETA1, interactiveMode=None), gives=ROBOT),
    "exec, a certificate": Case(plugin(status=ALICE_ISSUED | {"token": ""}), gives="alice"),
    "exec, both": Case(plugin(status=ALICE_ISSUED | ROBOTS), gives="alice"),
    "exec, relative": Case(plugin(status=ROBOTS, command="./plugin", args=None), gives=ROBOT),
    "exec, what it is told": Case(
        plugin(f"exec {sys.executable} <folder>/echo.py", provideClusterInfo=True),
        {"extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"a": [1]}}]},
        gives=ROBOT,
    ),
    "a token before exec": Case(plugin(status=ROBOTS) | {"token": "<admin>"}),
    "a certificate before exec": Case(plugin("exit 1") | ALICE, gives="alice"),
    "exec, missing": refused(
        "`exec.command`.*brew install it",
        user=plugin(command="no-such-plugin", installHint="brew\ninstall it"),
    ),
    "exec, failing": refused("`exec`.*log in first", user=plugin("echo log in first >&2; exit 3")),
    "exec, no JSON": refused("`exec`.*no ExecCredential", user=plugin(f"echo {SECRET}")),
    "exec, no token": refused("`exec`.*neither", user=plugin(status={})),
    "exec, another version": refused(
        "`exec.apiVersion`", user=plugin(status=ROBOTS, apiVersion=V1BETA1)
    ),
    "exec, needing a terminal": refused(
        "`exec.interactiveMode`", user=plugin(status=ROBOTS, interactiveMode="Always")
    ),
    "exec and a provider": refused("`exec`", user=plugin(status=ROBOTS) | oidc("<robot>")),
    "an inline authority": Case(cluster=NO_AUTHORITY | {"certificate-authority-data": "<ca>"}),
    "an intermediate authority": Case(cluster=served_by("below", "middle.crt")),
    "its root": Case(cluster=served_by("below", "root.crt")),
    "an authority without key identifiers": Case(cluster=served_by("old", "bare.crt")),
    "an authority with comments": Case(cluster=served_by("below", "commented.crt")),
    "the server's own certificate": Case(cluster=served_by("old", "old.crt")),
    "the system's authorities": Case(
        cluster=NO_AUTHORITY, variables={"SSL_CERT_FILE": "<ca path>"}
    ),
    "no authority": refused("`certificate-authority`", cluster=NO_AUTHORITY),
    "another authority": refused("`certificate-authority`", cluster=served_by("old", "root.crt")),
    "a key for an authority": refused(
        "`certificate-authority`", cluster={"certificate-authority": "root.key"}
    ),
    "an authority in no base64": refused(
        "`certificate-authority-data`", cluster=NO_AUTHORITY | {"certificate-authority-data": "-"}
    ),
    "another name": refused("`tls-server-name`", cluster={"tls-server-name": "else.test"}),
    "insecure": Case(cluster=NO_AUTHORITY | {"insecure-skip-tls-verify": True}),
    "insecure, with an authority": refused(
        "`insecure-skip-tls-verify`", cluster={"insecure-skip-tls-verify": True}
    ),
    "insecure, in quotes": refused(
        "insecure-skip-tls-verify`", cluster=NO_AUTHORITY | {"insecure-skip-tls-verify": "false"}
    ),
    "a server with a slash": Case(cluster={"server": "https://127.0.0.1:<port>/"}),
    "a scheme in capitals": Case(cluster={"server": "HTTPS://127.0.0.1:<port>"}),
    "a server with no scheme": refused("`server`", cluster={"server": "127.0.0.1:<port>"}),
    "a server with a password": refused(
        "`server`", cluster={"server": f"https://me:{SECRET}@127.0.0.1:<port>"}
    ),
    "proxy-url": Case(cluster={"proxy-url": "http://me:a%40b@<proxy>"}, through="http me:a@b"),
    "proxy-url, socks": Case(cluster={"proxy-url": "socks5://<proxy>"}, through="socks"),
    "proxy-url, socks with a password and a name": Case(
        cluster=served_by("below", "root.crt") | {"proxy-url": "socks5://me:a%40b@<proxy>"},
        through="socks me:a@b",
    ),
    "proxy-url, socks and another authority": refused(
        "`certificate-authority`",
        cluster=served_by("old", "root.crt") | {"proxy-url": "socks5://<proxy>"},
        through="socks",
    ),
    "proxy-url, closed": refused(
        "`proxy-url`", cluster={"proxy-url": f"socks5://me:{SECRET}@127.0.0.1:<closed>"}
    ),
    "proxy-url, ftp": refused("`proxy-url`", cluster={"proxy-url": "ftp://<proxy>"}),
    "proxy-url despite NO_PROXY": Case(
        cluster={"proxy-url": "http://<proxy>"}, variables={"NO_PROXY": "*"}, through="http"
    ),
    "HTTPS_PROXY": Case(cluster=NOT_LOOPBACK, variables=PROXIED, through="http"),
    "HTTPS_PROXY, closed": refused(
        "HTTPS_PROXY", cluster=NOT_LOOPBACK, variables={"HTTPS_PROXY": "127.0.0.1:<closed>"}
    ),
    "HTTPS_PROXY before https_proxy": Case(
        cluster=NOT_LOOPBACK,
        variables={"HTTPS_PROXY": "socks5h://<proxy>", "https_proxy": "<proxy>"},
        through="socks",
    ),
    "HTTPS_PROXY and loopback": Case(variables=PROXIED),
    "HTTP_PROXY": Case(cluster=NOT_LOOPBACK, variables={"HTTP_PROXY": "<proxy>"}),
    "NO_PROXY, a range": Case(
        cluster=NOT_LOOPBACK, variables=PROXIED | {"no_proxy": "a, 0.0.0.9/8"}
    ),
    "NO_PROXY, another port": Case(
        cluster=NOT_LOOPBACK, variables=PROXIED | {"NO_PROXY": "0.0.0.0:1"}, through="http"
    ),
    "UTF-16": Case(save=lambda config: [text(config).decode().encode("utf-16")]),
    "a BOM and CRLF": Case(save=lambda config: [text(config, "\ufeff").replace(b"\n", b"\r\n")]),
    "JSON with tabs": Case(save=lambda config: [json.dumps(config, indent="\t").encode()]),
    "a second document": Case(save=lambda config: [text(config, "---\n", "---\n")]),
    "a date for a name": Case(save=lambda config: [text(config).replace(b"here", b"2024-13-45")]),
    "empty files": Case(save=lambda config: [b"", None, b"# nothing\n", text(config)]),
    "the first entry": Case(save=lambda config: [text(config), text(as_robot(config))]),
    "the first current context": Case(
        save=lambda config: [text(as_robot(config, "other")), text(config)], gives=ROBOT
    ),
    "a context by name": Case(
        save=lambda config: [text(config), text(as_robot(config, "other"))],
        context="other",
        gives=ROBOT,
    ),
    "an unknown context": refused("`contexts` has no 'other'", context="other"),
    "an unknown user": refused("`users`", save=lambda config: [text(config | {"users": None})]),
    "a name twice": refused(
        "`users`", save=lambda config: [text(config | {"users": config["users"] * 2})]
    ),
    "a number for a token": refused(r"users\[0\].user.token", user={"token": 5}),
    "a broken second file": refused(
        "config-1, line 2", save=lambda config: [text(config), f"a: {{{SECRET}\n".encode()]
    ),
}

_ECHO = """
import json, os, pathlib
folder, request = pathlib.Path(__file__).parent, json.loads(os.environ["KUBERNETES_EXEC_INFO"])
with open(folder / "told", "a") as told:
    print(json.dumps(request, sort_keys=True), file=told)
print(json.dumps(request | {"status": {"token": (folder / "robot.token").read_text().strip()}}))
"""


def make_certificates(openssl, folder):
    (folder / "openssl.cnf").write_text("[req]\ndistinguished_name=name\n[name]\n")

    def run(*arguments):
        subprocess.run([openssl, *arguments], cwd=folder, check=True, capture_output=True)

    def make(name, issuer, *extensions, key=("ec", "-pkeyopt", "ec_paramgen_curve:P-256")):
        signer = ["-CA", f"{issuer}.crt", "-CAkey", f"{issuer}.key"] if issuer else []
        added = [word for each in extensions for word in ("-addext", each)]
        files = ["-config", "openssl.cnf", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
        run(
            "req",
            "-x509",
            "-noenc",
            "-subj",
            f"/CN={name}",
            "-newkey",
            *key,
            *files,
            *signer,
            *added,
        )

    authority = ("basicConstraints=critical,CA:true", "keyUsage=keyCertSign")
    bare = ("subjectKeyIdentifier=none", "authorityKeyIdentifier=none")
    make("root", None, *authority)
    make("middle", "root", *authority)
    make("below", "middle", "subjectAltName=DNS:below.test")
    make("bare", None, *authority, *bare)
    make("old", "bare", "subjectAltName=DNS:old.test", *bare)
    make("alice", "root", "extendedKeyUsage=clientAuth")
    make("short", "root", "extendedKeyUsage=clientAuth", key=["rsa:1024"])
    run("pkey", "-in", "alice.key", "-aes128", "-passout", "pass:word", "-out", "locked.key")
    with (folder / "below.crt").open("a") as chain:
        chain.write((folder / "middle.crt").read_text())
    (folder / "commented.crt").write_bytes(
        "# Főtanúsítvány\n".encode() + (folder / "root.crt").read_bytes()
    )


def newest_python():
    """The `bin` folder of conda-forge's newest Python that has orjson, with our dependencies."""
    folder = fetch("python", None, "orjson", "pip")
    needed = [each for each in requires("slicekit") if "extra ==" not in each]
    install = ["-I", "-m", "pip", "install", "--quiet", "--only-binary=:all:", *needed]
    subprocess.run([folder / "python", *install], check=True)
    return folder


def start_whoami(stack, python, *libraries):
    """A function that asks slicekit, in one process for all cases since it takes long to start."""
    added = "".join(f"site.addsitedir({each!r}); " for each in libraries)
    code = f"import runpy, site; {added}runpy.run_path({whoami.__file__!r}, run_name='__main__')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = stack.enter_context(subprocess.Popen([python, "-I", "-c", code], **pipes))

    def ask(**question):
        print(json.dumps(question), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    return ask


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubeconfigs")
    newest = newest_python()
    make_certificates(newest / "openssl", folder)
    flags = [f"--client-ca-file={folder}/root.crt"] + [
        f"--tls-sni-cert-key={folder}/{name}.crt,{folder}/{name}.key" for name in ("below", "old")
    ]
    with ExitStack() as stack:
        pythons = {
            "this Python": start_whoami(stack, sys.executable),
            "the newest Python": start_whoami(stack, newest / "python", *site.getsitepackages()),
        }
        plane = stack.enter_context(ControlPlane(apiserver_flags=flags))
        port = int(plane.url.rpartition(":")[2])
        proxy = stack.enter_context(tunnel(port))
        values = {
            "admin": plane.token,
            "robot": plane.token_for("robot", "default"),
            "port": port,
            "closed": stack.enter_context(reserved_port()),
            "proxy": f"127.0.0.1:{proxy.server_address[1]}",
            "folder": folder,
            "ca path": plane.ca_file,
            "ca": base64.encodebytes(plane.ca_file.read_bytes()).decode(),
        }
        for name in ("alice.crt", "alice.key"):
            values[name] = base64.b64encode((folder / name).read_bytes()).decode()
            values[f"{name} pem"] = (folder / name).read_text().replace("\n", r"\n")
        (folder / "robot.token").write_text(f"{values['robot']}\n")
        (folder / "echo.py").write_text(_ECHO)
        (folder / "plugin").write_text('#!/bin/sh\nprintf %s "$REPLY"')
        (folder / "plugin").chmod(0o755)
        yield SimpleNamespace(folder=folder, values=values, proxy=proxy, pythons=pythons)


def set_up(case, stage):
    """Writes the case's files. Returns its variables."""

    def filled(value):
        def look_up(match):
            return json.dumps(str(stage.values[match[1]]))[1:-1]

        return json.loads(re.sub(r"<([\w. ]+)>", look_up, json.dumps(value)))

    cluster = {"server": "https://127.0.0.1:<port>", "certificate-authority": "<ca path>"}
    config = {
        "current-context": "me",
        "clusters": [{"name": "here", "cluster": cluster | case.cluster}],
        "users": [{"name": "me", "user": case.user}],
        "contexts": [{"name": "me", "context": {"cluster": "here", "user": "me"}}],
    }
    contents = case.save(filled(config)) if case.save else [text(filled(config))]
    paths = [stage.folder / f"config-{number}" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.unlink(missing_ok=True) if content is None else path.write_bytes(content)
    usual = {"PATH": os.defpath, "HOME": "<folder>", "KUBECONFIG": ":".join(map(str, paths))}
    return filled(usual | case.variables)


def ask_kubectl(variables, context):
    command = [fetch("kubernetes-client", DEFAULT_VERSION) / "kubectl", "auth", "whoami", "-ojson"]
    command += [f"--context={context}"] if context else []
    result = subprocess.run(
        command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
    )
    return result.stderr if result.returncode else json.loads(result.stdout)["status"]["userInfo"]


@pytest.mark.parametrize("name", CASES)
def test_slicekit_is_who_kubectl_is(stage, name):
    case, told = CASES[name], stage.folder / "told"
    variables = set_up(case, stage)

    def observed(answer):
        """The user or None, the proxies on the way, and what a plugin was told."""
        seen = (
            None if isinstance(answer, str) else answer,
            set(stage.proxy.logins),
            told.read_text(),
        )
        stage.proxy.logins.clear()
        told.write_text("")
        return seen

    told.write_text("")
    answer = ask_kubectl(variables, case.context)
    user, proxies, _ = expected = observed(answer)
    assert (user and user["username"], proxies) == (case.gives, {case.through} - {None}), answer
    for python, ask in stage.pythons.items():
        answer = ask(variables=variables, kubeconfig=None, context=case.context)
        assert observed(answer) == expected, f"on {python}: {answer}"
        if case.names:
            assert re.search(case.names, answer)
            assert answer.isprintable()
            assert SECRET not in answer
            assert stage.values["admin"] not in answer
