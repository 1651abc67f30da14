"""What to tell the person who migrates."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, collapse_addresses

import orjson

from slicekit.controller.migration.conversion import Conversion
from slicekit.labels.identity import DEFAULT_IDENTITY
from slicekit.labels.lint.findings import counted

_READY = ("condition=Ready",)
# Behind an ExternalName, a backend is not Ready. Any other problem would be the reason.
_STAGED = (
    "jsonpath={.status.role}=Active",
    "jsonpath={.status.conditions[0].reason}=ServiceIsExternalName",
)


def report(conversions: Sequence[Conversion], identity: str) -> Iterator[str]:
    done = [each for each in conversions if each.backends]
    left_out = [each for each in conversions if not each.backends]
    if done:
        backends = counted(sum(len(each.backends) for each in done), "backend")
        yield f"{backends} for {counted(len(done), 'Service')}. Nothing has been changed."
        for number, (first, *rest) in enumerate(_steps(done, identity), 1):
            yield from ("", f"{number}. {first}", *(f"     {line}" for line in rest))
    elif not left_out:
        yield "Found no hand-made Endpoints or slices, and no ExternalName Service."
    for title, these in (("Check these:", done), ("Left out, to stay as they are:", left_out)):
        if notes := [f"  Service {each.key}: {note}" for each in these for note in each.notes]:
            yield from ("", title, *dict.fromkeys(notes))


def _steps(done: Sequence[Conversion], identity: str) -> Iterator[list[str]]:
    addresses = {address for each in done for address in each.addresses}
    ranges = [
        *collapse_addresses(IPv4Network(e) for e in addresses if isinstance(e, IPv4Address)),
        *collapse_addresses(IPv6Network(e) for e in addresses if isinstance(e, IPv6Address)),
    ]
    names = sorted({each.dns_name for each in done if each.dns_name})
    yield [
        "Have the controller allow these, or ranges that hold them (allowCIDRs in the chart):",
        *([f"--allow-cidr={','.join(map(str, ranges))}"] if ranges else []),
        *(f"every address that {name} may have" for name in names),
    ]
    named = "" if identity == DEFAULT_IDENTITY else f" --identity {identity}"
    yield [
        "Save the output as backends.yaml, and try it:",
        f"slicekit plan --installed{named} --filename backends.yaml",
    ]
    backends = defaultdict[tuple[str, tuple[str, ...]], list[str]](list)
    old = defaultdict[str, list[str]](list)
    for each in done:
        names = [f"ebe/{it['metadata']['name']}" for it in each.backends]
        backends[each.namespace, _STAGED if each.service_patch else _READY] += names
        old[each.namespace] += each.to_delete
    yield [
        "Apply it, and wait until the backends have published:",
        "kubectl apply --filename backends.yaml",
        *(
            _kubectl("wait", namespace, f"--for={condition}", *names)
            for (namespace, conditions), names in backends.items()
            for condition in conditions
        ),
    ]
    if any(old.values()):
        yield [
            "Delete the old objects, here and wherever they are applied from:",
            *(_kubectl("delete", ns, *these) for ns, these in old.items() if these),
        ]
    if switched := [each for each in done if each.service_patch]:
        yield [
            "Make each ExternalName Service headless, here and wherever it is applied from:",
            *map(_patch, switched),
        ]


def _patch(conversion: Conversion) -> str:
    patch = orjson.dumps({"spec": conversion.service_patch}).decode()
    arguments = f"service/{conversion.name}", "--type=merge", "--patch", patch
    return _kubectl("patch", conversion.namespace, *arguments)


def _kubectl(verb: str, namespace: str, *arguments: str) -> str:
    place = [f"--namespace={namespace}"] if namespace else []
    return shlex.join(["kubectl", verb, *place, *arguments])
