"""What ties a workload to its Pods: its selector, its name and the Pods' placement."""

from collections.abc import Iterable

from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.reading.nodes import List, Map, Node
from slicekit.labels.lint.reading.templates import has_placeholder
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.expressions import (
    Condition,
    check_plain_selector,
    check_selector,
    conditions,
    equalities,
    tolerated_before,
)
from slicekit.labels.lint.rules.pairs import check_key, is_list, is_map
from slicekit.labels.lint.rules.subject import Subject

_JOB_NAME_KEYS = ("job-name", "batch.kubernetes.io/job-name")
_JOB_UID_KEYS = ("controller-uid", "batch.kubernetes.io/controller-uid")
_NAME_LIMITS = {
    "Job": (63, "it becomes the value of the label batch.kubernetes.io/job-name"),
    "CronJob": (52, "its Jobs' names, 11 characters longer, become label values"),
    "StatefulSet": (
        52,
        "with a hash of 11 characters it becomes its Pods' controller-revision-hash",
    ),
}


def check_name(subject: Subject) -> None:
    manifest = subject.manifest
    if manifest.kind not in _NAME_LIMITS or manifest.group not in ("apps", "batch"):
        return
    limit, reason = _NAME_LIMITS[manifest.kind]
    name = manifest.root["metadata"]["name"]
    is_literal = not has_placeholder(name.text)
    if (
        len(name.text) > limit
        and is_literal
        and not manifest.root["spec"]["manualSelector"].is_true
    ):
        problem = f"the name is {len(name.text)} characters long, and {reason}"
        subject.report(name, Rule.NAME_TOO_LONG, problem, f"shorten it to {limit}")


def check_replicas(subject: Subject, spec: Node) -> None:
    """The spec of a Deployment, ReplicaSet, StatefulSet or DaemonSet."""
    selector = spec["selector"]
    check_selector(subject, selector, values_since=0)
    if _is_empty(selector):
        _missing(subject, spec)
    _check_match(subject, conditions(selector), spec)


def check_custom_workload(subject: Subject, spec: Node) -> None:
    """A Rollout may take its template from a Deployment, and then has none to match."""
    check_selector(subject, spec["selector"], values_since=0)
    if spec["template"]["metadata"] or spec["template"]["spec"]["containers"].items:
        _check_match(subject, conditions(spec["selector"]), spec)


def check_replication_controller(subject: Subject, spec: Node) -> None:
    check_plain_selector(subject, spec["selector"])
    if not spec["selector"].strings() and not _template_labels(spec):
        _missing(subject, spec)
    if not spec["selector"]["matchLabels"]:
        _check_match(subject, equalities(spec["selector"]), spec)


def check_job(subject: Subject, spec: Node) -> None:
    selector = spec["selector"]
    check_selector(subject, selector, values_since=0)
    is_manual = spec["manualSelector"].is_true
    if subject.manifest.kind == "CronJob":
        if selector or is_manual:
            problem = "each Job of a CronJob gets a selector of its own"
            where = spec.key("selector" if selector else "manualSelector")
            subject.report(
                where, Rule.SELECTOR_SHAPE, problem, "remove selector and manualSelector"
            )
    elif is_manual:
        if not selector:
            _missing(subject, spec)
        _check_match(subject, conditions(selector), spec)
    elif not subject.is_stored:
        generated = dict.fromkeys(_JOB_NAME_KEYS, subject.manifest.name)
        generated |= dict.fromkeys(_JOB_UID_KEYS, "a new UID")
        if all(each.holds(generated) for each in conditions(selector)):
            _check_match(subject, conditions(selector), spec, generated)
        else:
            problem = "the server generates a Job's selector, and refuses another"
            fix = "remove it, or set manualSelector: true"
            subject.report(spec.key("selector"), Rule.SELECTOR_SHAPE, problem, fix)


def check_pod_affinity_term(subject: Subject, term: Node) -> None:
    if is_map(subject, term):
        check_selector(subject, term["labelSelector"])
        check_selector(subject, term["namespaceSelector"])
        _check_topology(subject, term, ("matchLabelKeys", "mismatchLabelKeys"))


def check_spread_constraint(subject: Subject, constraint: Node) -> None:
    if not is_map(subject, constraint):
        return
    if tolerated_before(subject, 27):  # Until then, the server did not look into this selector.
        with subject.guessing():
            check_selector(subject, constraint["labelSelector"], values_since=27)
    else:
        check_selector(subject, constraint["labelSelector"])
    _check_topology(subject, constraint, ("matchLabelKeys",), ", so no node can have it")


def _check_topology(
    subject: Subject, term: Node, lists: Iterable[str], tolerated: str = ""
) -> None:
    if term["topologyKey"].string or isinstance(term["topologyKey"], Map | List):
        check_key(subject, term["topologyKey"], tolerated=tolerated)
    elif not subject.is_fragment:
        fix = "add one, such as kubernetes.io/hostname"
        subject.report(term, Rule.LABEL_KEY, "there is no topologyKey", fix)
    for name in lists:
        if is_list(subject, term[name]) and term[name].items:
            for key in term[name].items:
                check_key(subject, key)
            if not term["labelSelector"] and not subject.is_fragment:
                problem, fix = f"{name} needs a labelSelector beside it", "add `labelSelector: {}`"
                mild = bool(tolerated_before(subject, 27))
                subject.report(term.key(name), Rule.SELECTOR_SHAPE, problem, fix, mild=mild)


def _is_empty(selector: Node) -> bool:
    """False also for a selector of the wrong form, which has a finding of its own."""
    return (
        not selector.string
        and not selector.items
        and not any(
            value.string or value.items or any(True for _ in value.pairs())
            for _, value in selector.pairs()
        )
    )


def _missing(subject: Subject, spec: Node) -> None:
    if not subject.is_fragment:
        problem = f"a {subject.manifest.kind} needs a selector that is not empty"
        fix = "add one with the labels of the template"
        subject.report(spec.key("selector"), Rule.SELECTOR_SHAPE, problem, fix)


def _template_labels(spec: Node) -> dict[str, str]:
    return spec["template"]["metadata"]["labels"].strings()


def _check_match(
    subject: Subject, wanted: Iterable[Condition], spec: Node, added: dict[str, str] | None = None
) -> None:
    labels = _template_labels(spec) | (added or {})
    for condition in wanted:
        found = labels.get(condition.key)
        if condition.holds(labels) or subject.is_patched or (found is None and subject.is_fragment):
            continue
        if any(map(has_placeholder, (found or "", condition.key, *condition.values))):
            continue
        key = quoted(condition.key)
        has = f"has no label {key}" if found is None else f"has {key} set to {quoted(found)}"
        problem = f"the selector misses its own template, which {has}"
        fix = "make the template's labels meet the selector"
        subject.report(condition.node, Rule.SELECTOR_MISMATCH, problem, fix)
