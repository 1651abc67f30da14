"""What one backend's DNS names have resolved to, and when to ask again. No I/O and no clock."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal

import attrs

from slicekit.controller.builtin.backends.dns.resolver import (
    NO_SUCH_NAME,
    Answer,
    LookupFailed,
    Question,
    Srv,
)

MAX_RECORDS = 1000
_LONGEST_RETRY = 30
# How long a name must be denied before its addresses yield to healthy ones, and before they go.
_DOUBT_SECONDS = 20
_DENIAL_SECONDS = 300
# Answers that may be cut short are repeated often, and a record goes when none has had it for long.
_CUT_RETRY = 5
_CUT_SECONDS = 120
RECORD_TYPES: dict[str, Literal["A", "AAAA"]] = {"IPv4": "A", "IPv6": "AAAA"}


@attrs.define
class _Entry:
    """One question. An answer is believed, and silence changes nothing."""

    records: frozenset[str | Srv] = frozenset()
    is_answered: bool = False
    """Whether this process knows all its records."""
    expires_at: float = -math.inf
    failure: str | None = None
    retry_seconds: float = 1
    denied_since: float = math.inf
    is_doubted: bool = False
    cut_since: float = math.inf
    """Since when its answers may have been cut short."""
    seen: frozenset[str | Srv] = frozenset()
    """The records in those answers."""

    def accept(self, answer: Answer, now: float) -> None:
        records, ttl, self.failure = answer.records, answer.ttl, None
        if answer.is_whole:
            self.cut_since, self.seen, self.is_answered = math.inf, frozenset(), True
        else:
            self.cut_since, self.seen = min(self.cut_since, now), self.seen | records
            ttl, records = min(ttl, _CUT_RETRY), records | self.records
            if now >= self.cut_since + _CUT_SECONDS:
                records, self.is_answered = self.seen, True
                self.cut_since, self.seen = now, frozenset()
        if len(records) > MAX_RECORDS:
            self.failure = f"has over {MAX_RECORDS} records, and the rest is left out"
            records = frozenset(sorted(records)[:MAX_RECORDS])
        self.records, self.expires_at, self.retry_seconds = records, now + ttl, 1
        self.denied_since, self.is_doubted = math.inf, False

    def fail(self, failure: str | None, now: float) -> None:
        self.failure, self.expires_at = failure, now + self.retry_seconds
        self.retry_seconds = min(2 * self.retry_seconds, _LONGEST_RETRY)

    def deny(self, failure: str, now: float) -> None:
        """A zone that is being reloaded denies its names too, so that takes time to count."""
        self.fail(failure, now)
        self.denied_since = min(self.denied_since, now)
        self.is_doubted = now >= self.denied_since + _DOUBT_SECONDS
        if not self.is_doubted:
            self.expires_at = min(self.expires_at, self.denied_since + _DOUBT_SECONDS)
        if now >= self.denied_since + _DENIAL_SECONDS:
            self.records, self.is_answered = frozenset(), True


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

    def is_doubted(self, name: str) -> bool:
        """Whether the nameservers have denied it for some time."""
        questions = (Question(_normal(name), "SRV"), *self._address_questions(name))
        return any(self._entries[each].is_doubted for each in questions if each in self._entries)

    @property
    def unanswered(self) -> set[Question]:
        return {question for question, entry in self._entries.items() if not entry.is_answered}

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
            asked = [question] if is_srv else self._address_questions(question.name)
            answers = [answer for each in asked if isinstance(answer := results.get(each), Answer)]
            if isinstance(result, LookupFailed):
                entry.fail(str(result), now)
            # Some servers say that a name does not exist when it only lacks one family.
            elif not all(each.denial for each in answers):
                ttl = result.ttl if result.records else max(each.ttl for each in answers)
                entry.accept(result._replace(ttl=ttl), now)
            elif len(answers) < len(asked):
                entry.fail(None, now)
            elif all(each.denial == NO_SUCH_NAME for each in answers):
                entry.deny(NO_SUCH_NAME, now)
            else:
                what = "SRV target" if is_srv else f"{' or '.join(self._families)} address"
                entry.deny(f"has no {what}", now)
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
        return entry.records if entry else ()

    def _summary(self) -> object:
        return {
            question: (each.records, each.is_answered, each.is_doubted, each.failure)
            for question, each in self._entries.items()
        }


def _normal(name: str) -> str:
    return name.lower().removesuffix(".")
