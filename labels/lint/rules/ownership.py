"""The labels that say whose a child is."""

from slicekit.labels.identity import (
    BUILT_IN_MANAGERS,
    DEFAULT_PREFIX,
    ENDPOINTSLICE_PREFIX,
    SERVICE_NAME,
    identity_problem,
    is_owner_key,
    manager_label,
    shorten,
)
from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.reading.manifests import Manifest
from slicekit.labels.lint.reading.nodes import Node, Scalar
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.catalog import controller_of
from slicekit.labels.lint.rules.subject import Subject
from slicekit.labels.lint.rules.team import check_known_identity
from slicekit.labels.syntax import MAX_NAME, key_problem, value_problem

MANAGED_BY = manager_label(ENDPOINTSLICE_PREFIX)
_MULTI_CLUSTER_NAME = "multicluster.kubernetes.io/service-name"
_KEY_START = "managed-by-"
_USE_A_DOMAIN = "use a name such as edge.example.com, which no other author can pick"


def is_slice(manifest: Manifest) -> bool:
    return manifest.kind == "EndpointSlice" and manifest.group == "discovery.k8s.io"


def is_generated(manifest: Manifest) -> bool:
    """Whether Kubernetes itself made this slice."""
    metadata = manifest.root["metadata"]
    if (manifest.namespace, manifest.name) == ("default", "kubernetes"):
        return True  # The API server's own, which names no manager.
    owner = controller_of(metadata)
    is_claimed = metadata["labels"][MANAGED_BY].text in BUILT_IN_MANAGERS
    return is_claimed and owner["kind"].text in ("Service", "Endpoints")


def check_ownership(subject: Subject) -> None:
    manifest = subject.manifest
    labels = manifest.root["metadata"]["labels"]
    keys = [k for k, v in labels.pairs() if is_owner_key(k.text) and _is_mark(manifest, k.text, v)]
    if manifest.group == "" and manifest.kind in ("Service", "Endpoints"):
        for key in keys:
            problem = (
                f"Kubernetes copies this per-owner key from the {manifest.kind} to its own slices, "
                "which then seem to have two managers"
            )
            subject.report(key, Rule.OWNER_KEY_ON_SERVICE, problem, "keep it on the slices only")
    elif not (is_slice(manifest) and is_generated(manifest)):
        standard = MANAGED_BY if is_slice(manifest) else _standard_label(labels, keys)
        if is_slice(manifest):
            _check_slice_labels(subject, labels)
        _check_identity(subject, labels[standard])
        _check_keys(subject, labels, keys, standard)


def _is_mark(manifest: Manifest, key: str, value: Node) -> bool:
    """A per-owner key can stand under any prefix, but so can a label like `managed-by-team`."""
    prefix, _, name = key.partition("/")
    is_ours = prefix in (ENDPOINTSLICE_PREFIX, DEFAULT_PREFIX) or "." in name
    return not key_problem(key) and (is_ours or (is_slice(manifest) and value.text == "true"))


def _named_by(key: Scalar) -> str:
    return key.text.partition("/")[2].removeprefix(_KEY_START)


def _agrees(key: Scalar, identity: str) -> bool:
    return _named_by(key) == shorten(identity, MAX_NAME - len(_KEY_START))


def _standard_label(labels: Node, keys: list[Scalar]) -> str:
    """A shape can name its own prefix, and `--label-prefix` can move the key away from it."""
    usual = manager_label(DEFAULT_PREFIX)
    if not keys or labels[usual]:
        return usual
    for key, value in labels.pairs():
        if key.text.endswith("/managed-by") and _agrees(keys[0], value.text):
            return key.text
    return manager_label(keys[0].text.partition("/")[0])


def _check_slice_labels(subject: Subject, labels: Node) -> None:
    root = subject.manifest.root
    where = root["metadata"].key("labels") if labels else root.key("metadata")
    manager = labels[MANAGED_BY]
    if manager.text in BUILT_IN_MANAGERS:
        when = " once its Service has a selector" if manager.text == BUILT_IN_MANAGERS[0] else ""
        problem = f"{manager.text} is Kubernetes' own controller, which deletes this slice{when}"
        fix = "use a name under a domain of yours, such as edge.example.com"
        subject.report(manager, Rule.BUILT_IN_MANAGER, problem, fix)
    if subject.is_fragment:
        return
    if not labels[SERVICE_NAME].string and not labels[_MULTI_CLUSTER_NAME].string:
        problem = "the slice belongs to no Service, so it gets no traffic"
        subject.report(where, Rule.MISSING_SERVICE_NAME, problem, f"add the label {SERVICE_NAME}")
    if not manager.string:
        problem = "the slice does not say who manages it"
        fix = f"add the label {MANAGED_BY}, with a value such as edge.example.com"
        subject.report(where, Rule.MISSING_MANAGED_BY, problem, fix)


def _check_identity(subject: Subject, node: Node) -> None:
    identity = node.string
    if not identity or value_problem(identity) or identity in BUILT_IN_MANAGERS:
        return
    check_known_identity(subject, node, identity)
    problem = identity_problem(identity)
    if problem and identity not in (subject.policy.known_identities or ()):
        problem = f"the identity {quoted(identity)} {problem}"
        subject.report(node, Rule.IDENTITY_DOMAIN, problem, _USE_A_DOMAIN, mild=True)


def _check_keys(subject: Subject, labels: Node, keys: list[Scalar], standard: str) -> None:
    identity = labels[standard].string
    # The key that agrees comes first, so that the others are the ones to remove.
    for number, key in enumerate(sorted(keys, key=lambda key: not _agrees(key, identity))):
        value, owner = labels[key.text], quoted(_named_by(key))
        if value.text != "true":
            problem = f"the per-owner key is {quoted(value.string)}, so selectors for it miss it"
            subject.report(value or key, Rule.OWNER_KEY_VALUE, problem, 'write "true"')
        if number:
            problem = f"a second per-owner key names {owner}, but a child has one manager"
            subject.report(key, Rule.MULTIPLE_OWNER_KEYS, problem, "remove it")
        elif identity and not _agrees(key, identity):
            problem = f"the per-owner key names {owner}, but {standard} names {quoted(identity)}"
            subject.report(key, Rule.OWNER_KEY_MISMATCH, problem, "give both the same identity")
        elif not identity and not subject.is_fragment and not is_slice(subject.manifest):
            problem = f"the per-owner key names {owner}, but proves nothing by itself"
            subject.report(key, Rule.OWNER_KEY_MISMATCH, problem, f"add the label {standard}")
        if not identity and "." not in owner and "_" not in owner:
            problem = f"the identity {owner} is not a name under a domain"
            subject.report(key, Rule.IDENTITY_DOMAIN, problem, _USE_A_DOMAIN, mild=True)
