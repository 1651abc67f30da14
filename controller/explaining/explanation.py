"""An explanation, and its forms as text and as JSON."""

from collections.abc import Iterator

import attrs

from slicekit.controller.admin.diff import Line
from slicekit.controller.kinds import Object


@attrs.frozen
class Cause:
    reason: str
    message: str
    since: str | None = None
    """None where nothing records it."""
    advice: str | None = None


@attrs.frozen(kw_only=True)
class Entry:
    """One address or item, as one publisher has it."""

    key: str
    is_served: bool
    """Whether the address gets traffic, or the item is stored."""
    cause: Cause | None = None
    """None if there is nothing unusual about it."""
    manager: str | None = None
    owner: str | None = None
    child: str | None = None
    pod: str | None = None
    ports: tuple[int, ...] = ()


@attrs.frozen(kw_only=True)
class Explanation:
    subject: str
    is_service: bool
    entries: list[Entry]
    problems: list[tuple[str, Cause]]
    """Those of whole objects, each with its Kind/name."""
    unread: list[str]

    def json(self) -> Object:
        noun, name, state = ("items", "key", "stored")
        if self.is_service:
            noun, name, state = "addresses", "address", "traffic"
        no_cause = dict.fromkeys(attrs.fields_dict(Cause))
        return {
            "subject": self.subject,
            noun: [
                {name: each.key, state: each.is_served}
                | (attrs.asdict(each.cause) if each.cause else no_cause)
                | {"manager": each.manager, "owner": each.owner, "child": each.child}
                | ({"pod": each.pod, "ports": each.ports} if self.is_service else {})
                for each in self.entries
            ],
            "problems": [{"object": name, **attrs.asdict(each)} for name, each in self.problems],
            "unread": self.unread,
        }

    def lines(self) -> Iterator[Line]:
        yes, no = ("gets traffic", "no traffic") if self.is_service else ("stored", "not stored")
        yield self.subject, "cyan"
        for each in self.entries:
            ports = f" port {','.join(map(str, each.ports))}" if each.ports else ""
            pod = f" (Pod {each.pod})" if each.pod else ""
            origin = [each.owner, each.manager and f"by {each.manager}"]
            origin += [each.child and f"in {each.child}"]
            state, colour = (yes, "green") if each.is_served else (no, "red")
            head = f"  {each.key or 'no address'}{ports}{pod}: {state}"
            yield "; ".join(filter(None, [head, " ".join(filter(None, origin))])), colour
            yield from _cause_lines(each.cause)
        for name, cause in self.problems:
            yield f"  ! {name}", "yellow"
            yield from _cause_lines(cause)
        for denial in self.unread:
            yield f"not read: {denial}", "magenta"
        served = len({each.key for each in self.entries if each.is_served})
        total = len({each.key or each.pod for each in self.entries})
        noun = "Addresses that get traffic" if self.is_service else "Items that are stored"
        yield f"{noun}: {served} of {total}.", None


def _cause_lines(cause: Cause | None) -> Iterator[Line]:
    if cause:
        since = f" since {cause.since}" if cause.since else ""
        yield f"      {cause.reason}{since}: {cause.message}", None
        if cause.advice:
            yield f"      To do: {cause.advice}", None
