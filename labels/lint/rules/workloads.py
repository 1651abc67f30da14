"""What ties a workload to its Pods: its selector, its name and the Pods' placement."""

from collections.abc import Iterable

from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.reading.nodes import List, Map, Node
from slicekit.labels.lint.reading.templates import has_placeholder
from slicekit.labels.lint.rules import Rule, expressions
from slicekit.labels.lint.rules.expressions import Condition, check_selector, conditions
from slicekit.labels.lint.rules.pairs import check_key, is_list, is_map
from slicekit.labels.lint.rules.subject import Subject

_JOB_NAME_KEYS = ("job-name", "batch.kubernetes.io/job-name")
_JOB_UID_KEYS = ("controller-uid", "batch.kubernetes.io/controller-uid")
_KEY_LISTS = ("matchLabelKeys", "mismatchLabelKeys")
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
    is_manual = manifest.root["spec"]["manualSelector"].is_true
    if len(name.text) > limit and not has_placeholder(name.text) and not is_manual:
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
    expressions.check_plain_selector(subject, spec["selector"])
    if not spec["selector"].strings() and not spec["template"]["metadata"]["labels"].strings():
        _missing(subject, spec)
    if not spec["selector"]["matchLabels"]:
        _check_match(subject, expressions.equalities(spec["selector"]), spec)


def check_job(subject: Subject, spec: Node) -> None:
    selector = spec["selector"]
    check_selector(subject, selector, values_since=0)
    is_manual = spec["manualSelector"].is_true
    if subject.manifest.kind == "CronJob":
        if selector or is_manual:
            problem = "each Job of a CronJob gets a selector of its own"
            where = spec.key("selector" if selector else "manualSelector")
            fix = "remove selector and manualSelector"
            subject.report(where, Rule.SELECTOR_SHAPE, problem, fix)
    elif is_manual:
        if not selector:
            _missing(subject, spec)
        _check_match(subject, conditions(selector), spec)
    elif not subject.manifest.root["metadata"]["uid"]:  # A stored Job has been given a selector.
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
        _check_topology(subject, term)


def check_spread_constraint(subject: Subject, constraint: Node) -> None:
    if not is_map(subject, constraint):
        return
    # Before 1.27, the server did not look into this selector.
    was_guess = subject.is_guess
    subject.is_guess |= bool(expressions.tolerated_before(subject, 27))
    check_selector(subject, constraint["labelSelector"], values_since=27)
    subject.is_guess = was_guess
    _check_topology(subject, constraint, ", so no node can have it")


def _check_topology(subject: Subject, term: Node, tolerated: str = "") -> None:
    if term["topologyKey"].string or isinstance(term["topologyKey"], Map | List):
        check_key(subject, term["topologyKey"], tolerated=tolerated)
    elif not subject.is_fragment:
        fix = "add one, such as kubernetes.io/hostname"
        subject.report(term, Rule.LABEL_KEY, "there is no topologyKey", fix)
    # An operator may fill the selector in.
    is_known = not (subject.is_fragment or subject.is_guess)
    if is_known and not term["labelSelector"] and not any(term[name].items for name in _KEY_LISTS):
        problem, fix = "without a labelSelector this counts no Pod", "add one with the Pods' labels"
        subject.report(term, Rule.SELECTS_NOTHING, problem, fix, mild=True)
    for name in _KEY_LISTS:
        if is_list(subject, term[name]) and term[name].items:
            for key in term[name].items:
                check_key(subject, key)
            if not term["labelSelector"] and not subject.is_fragment:
                problem, fix = f"{name} needs a labelSelector beside it", "add `labelSelector: {}`"
                mild = bool(expressions.tolerated_before(subject, 27))
                subject.report(term.key(name), Rule.SELECTOR_SHAPE, problem, fix, mild=mild)


def _is_empty(selector: Node) -> bool:
    """False also for a selector of the wrong form, which has a finding of its own."""
    parts = (value for _, value in selector.pairs())
    has_parts = any(each.string or each.items or each.strings() for each in parts)
    return not (selector.string or selector.items or has_parts)


def _missing(subject: Subject, spec: Node) -> None:
    # Only a patch has a container without an image.
    is_whole = all(each["image"] for each in spec.select("template.spec.containers.*"))
    if is_whole and not subject.is_fragment:
        problem = f"a {subject.manifest.kind} needs a selector that is not empty"
        fix = "add one with the labels of the template"
        subject.report(spec.key("selector"), Rule.SELECTOR_SHAPE, problem, fix)


def _check_match(
    subject: Subject, wanted: Iterable[Condition], spec: Node, added: dict[str, str] | None = None
) -> None:
    labels = spec["template"]["metadata"]["labels"].strings() | (added or {})
    for condition in wanted:
        found = labels.get(condition.key)
        is_unknown = subject.origin.is_patched or (found is None and subject.is_fragment)
        if condition.holds(labels) or is_unknown:
            continue
        if any(map(has_placeholder, (found or "", condition.key, *condition.values))):
            continue
        key = quoted(condition.key)
        has = f"has no label {key}" if found is None else f"has {key} set to {quoted(found)}"
        problem = f"the selector misses its own template, which {has}"
        fix = "make the template's labels meet the selector"
        subject.report(condition.node, Rule.SELECTOR_MISMATCH, problem, fix)
