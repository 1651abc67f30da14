"""What servers accept, and the Kubernetes API conventions advise against."""

import re
from functools import lru_cache

from rapidfuzz.distance import OSA

from slicekit.labels.identity import ENDPOINTSLICE_PREFIX
from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.reading.nodes import Node
from slicekit.labels.lint.reading.templates import has_placeholder
from slicekit.labels.lint.rules import Rule, registry
from slicekit.labels.lint.rules.subject import Subject
from slicekit.labels.lint.spelling import nearest
from slicekit.labels.syntax import is_reserved, key_problem

_SERVICE_NAME = re.compile(r"(?=.{1,15}\Z)(?=.*[A-Za-z])[A-Za-z0-9]+(-[A-Za-z0-9]+)*")  # RFC 6335
_VERSION = re.compile(r"(?:^|[-.])(v[0-9]+(?:(?:alpha|beta)[0-9]*)?)(?=$|[-.])")
_SCOPE = re.compile(r"(?:^|[-.])(namespaced|(?:cluster|namespace)-?(?:scoped|wide))(?=$|[-.])")


def check_keys(subject: Subject) -> None:
    """Every key that the walk met."""
    for key, nodes in subject.keys.items():
        if key in registry.DEPRECATED:
            own = subject.manifest.root["metadata"]["labels"]
            since, successor = registry.DEPRECATED[key]
            # Both keys side by side serve old and new clusters alike, and servers set both.
            # With nothing to replace it, a label does no harm on the object that has it.
            is_harmless = successor in subject.keys if successor else bool(own[key])
            fix = f"use {successor}" if successor else "remove it"
            for node in nodes if subject.version >= since and not is_harmless else ():
                subject.report(node, Rule.DEPRECATED_KEY, f"{key} is deprecated since {since}", fix)
        elif invented := _invention(key):
            for node in nodes:
                subject.report(node, Rule.RESERVED_PREFIX, *invented)
        elif meant := _misspelling(key):
            for node in nodes:
                problem = f"{key} is nearly a well-known key, but nothing reads it"
                subject.report(node, Rule.MISSPELT_PREFIX, problem, f"write {meant}")


@lru_cache(1024)
def _misspelling(key: str) -> str | None:
    """The key that was meant, if the prefix of `key` is a slip for a well-known one."""
    prefix, _, name = key.rpartition("/")
    if key in _WELL_KNOWN or key in registry.ANNOTATIONS:
        return None
    if not prefix:  # Another character may stand for the slash.
        return _BY_LETTERS.get(key.translate(_SEPARATORS)) if "." in key else None
    if registry.is_under(prefix, registry.OPEN_DOMAINS):
        return None
    for known in _PREFIXES_BY_NAME.get(name, ()):
        if OSA.distance(prefix, known) <= 1 + (len(known) > 12) or _stem(prefix) == _stem(known):
            return f"{known}/{name}"
    labels = prefix.split(".")
    if not is_reserved(prefix) and OSA.distance(".".join(labels[-2:]), "kubernetes.io") <= 2:
        return ".".join([*labels[:-2], "kubernetes.io"]) + f"/{name}"
    return None


def _stem(prefix: str) -> str:
    return re.sub(r"\.(?:io|sh|com|org|net|dev)$", "", prefix).replace("k8s", "kubernetes")


_WELL_KNOWN = sorted(registry.REGISTERED | registry.OTHER_PROJECTS)
_SEPARATORS = str.maketrans("", "", "-_./")
_BY_LETTERS = {key.translate(_SEPARATORS): key for key in _WELL_KNOWN}
_PREFIXES_BY_NAME = {
    name: [key.partition("/")[0] for key in _WELL_KNOWN if key.endswith(f"/{name}")]
    for name in {key.partition("/")[2] for key in _WELL_KNOWN}
}


@lru_cache(1024)
def _invention(key: str) -> tuple[str, str] | None:
    prefix, _, name = key.rpartition("/")
    if not is_reserved(prefix) or key in registry.REGISTERED:
        return None
    if key.startswith(f"{ENDPOINTSLICE_PREFIX}/managed-by-"):
        return None
    if key in registry.ANNOTATIONS:
        return f"{key} is an annotation, and does nothing as a label", "move it to annotations"
    if registry.is_under(prefix, registry.OPEN_DOMAINS):
        return None
    siblings = (e.partition("/")[2] for e in registry.REGISTERED if e.startswith(f"{prefix}/"))
    # A well-known name under the wrong prefix, or else a slip in the name.
    moved = (f"{each}/{name}" for each in _PREFIXES_BY_NAME.get(name, ()) if is_reserved(each))
    slip = nearest(name, sorted(siblings))
    close = _misspelling(key) or nearest(key, moved, 0) or (slip and f"{prefix}/{slip}")
    fix = f"write {close}" if close else f"use a domain of yours, as in example.com/{name}"
    return f"Kubernetes reserves the prefix of {key}, and defines no such label", fix


def check_app_protocol(subject: Subject, node: Node) -> None:
    name, rule = node.text, Rule.APP_PROTOCOL
    own = "a name under a domain of yours, as in example.com/my-protocol"
    if has_placeholder(name) or name in registry.APP_PROTOCOLS:
        return
    if node.type_name != "a string":
        subject.report(node, rule, f"appProtocol is {node.type_name}", "write a name, in quotes")
    elif problem := key_problem(name):
        subject.report(node, rule, f"appProtocol {quoted(name)} {problem}", f"use http, or {own}")
    elif is_reserved(name.rpartition("/")[0]):
        fix = f"use one of {', '.join(registry.APP_PROTOCOLS)}, or {own}"
        subject.report(node, rule, f"Kubernetes defines no appProtocol {name}", fix, mild=True)
    elif (standard := f"kubernetes.io/{name.lower()}") in registry.APP_PROTOCOLS:
        problem = f"{quoted(name)} has a standard name"
        subject.report(node, rule, problem, f"write {standard}", mild=True)
    elif "/" not in name and not _SERVICE_NAME.fullmatch(name):
        problem = f"plain appProtocol names are IANA's, and {quoted(name)} cannot be one"
        subject.report(node, rule, problem, f"use {own}", mild=True)


def check_crd_group(subject: Subject, group: Node) -> None:
    for what, word, field in (("version", _VERSION, "versions"), ("scope", _SCOPE, "scope")):
        if match := word.search(group.text):
            spelt, fix = f"{what} {quoted(match[1])}", f"leave the {what} to spec.{field}"
            problem = f"the group spells the {spelt}, and a group can never change"
            subject.report(group, Rule.CRD_GROUP, problem, fix, about=what)
