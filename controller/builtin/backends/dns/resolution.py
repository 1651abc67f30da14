"""What one backend's DNS names have resolved to, and when to ask again. No I/O and no clock."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal

import attrs

from slicekit.controller.builtin.backends.dns.resolver import Answer, LookupFailed, Question, Srv

_LONGEST_RETRY = 30
RECORD_TYPES: dict[str, Literal["A", "AAAA"]] = {"IPv4": "A", "IPv6": "AAAA"}


@attrs.define
class _Entry:
    records: frozenset[str | Srv] | None = None
    """From the last good answer, if this process has had one."""
    expires_at: float = -math.inf
    failure: str | None = None
    retry_seconds: float = 1


class Names:
    """A failure keeps the last answer. The targets of SRV records are names like the others."""

    def __init__(self) -> None:
        self._hosts: list[str] = []
        self._srv_names: list[str] = []
        self._families: list[str] = []
        self._entries: dict[Question, _Entry] = {}

    def want(self, hosts: Iterable[str], srv_names: Iterable[str], families: Iterable[str]) -> None:
        self._hosts, self._srv_names = list(hosts), list(srv_names)
        self._families = list(families)
        self._update_questions()

    def addresses(self, host: str) -> list[str]:
        found = (record for each in self._address_questions(host) for record in self._records(each))
        return sorted(each for each in found if isinstance(each, str))

    def srv_records(self, name: str) -> list[Srv]:
        """The lowest priority first."""
        found = self._records(Question(_normal(name), "SRV"))
        return sorted(each for each in found if isinstance(each, Srv))

    @property
    def unanswered(self) -> set[Question]:
        return {question for question, entry in self._entries.items() if entry.records is None}

    @property
    def failures(self) -> set[str]:
        return {f"{q.name} {each.failure}" for q, each in self._entries.items() if each.failure}

    @property
    def deadline(self) -> float:
        """When the next answer expires. Questions that were never asked do not count."""
        times = (each.expires_at for each in self._entries.values())
        return min(filter(math.isfinite, times), default=math.inf)

    def unasked(self) -> list[Question]:
        return self._of_names(lambda expires_at: expires_at == -math.inf)

    def expired(self, now: float) -> list[Question]:
        return self._of_names(lambda expires_at: -math.inf < expires_at <= now)

    def record(self, results: Mapping[Question, Answer | LookupFailed], now: float) -> bool:
        """True if an answer or a failure is new."""
        before = self._summary()
        for question, result in results.items():
            if not (entry := self._entries.get(question)):
                continue
            is_srv = question.type == "SRV"
            # A family without addresses is believed only if the name has some in another.
            asked = [question] if is_srv else self._address_questions(question.name)
            answers = [answer for each in asked if isinstance(answer := results.get(each), Answer)]
            if isinstance(result, Answer) and any(each.records for each in answers):
                self._entries[question] = _Entry(result.records, now + result.ttl)
                continue
            entry.expires_at = now + entry.retry_seconds
            entry.retry_seconds = min(2 * entry.retry_seconds, _LONGEST_RETRY)
            entry.failure = str(result) if isinstance(result, LookupFailed) else None
            if len(answers) == len(asked):
                what = "SRV target" if is_srv else f"{' or '.join(self._families)} address"
                entry.failure = f"has no {what}"
        self._update_questions()
        return self._summary() != before

    def _of_names(self, is_due: Callable[[float], bool]) -> list[Question]:
        """The families of a name are asked together."""
        names = {q.name for q, entry in self._entries.items() if is_due(entry.expires_at)}
        return [question for question in self._entries if question.name in names]

    def _update_questions(self) -> None:
        self._entries = {each: self._entries.get(each) or _Entry() for each in self._questions()}

    def _questions(self) -> Iterator[Question]:
        for host in self._hosts:
            yield from self._address_questions(host)
        for name in self._srv_names:
            yield Question(_normal(name), "SRV")
            for record in self.srv_records(name):
                yield from self._address_questions(record.target)

    def _address_questions(self, host: str) -> list[Question]:
        return [Question(_normal(host), RECORD_TYPES[family]) for family in self._families]

    def _records(self, question: Question) -> Iterable[str | Srv]:
        entry = self._entries.get(question)
        return (entry and entry.records) or ()

    def _summary(self) -> object:
        return {question: (each.records, each.failure) for question, each in self._entries.items()}


def _normal(name: str) -> str:
    return name.lower().removesuffix(".")
