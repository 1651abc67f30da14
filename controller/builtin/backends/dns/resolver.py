"""One DNS lookup, with what it takes to get a whole answer from real nameservers."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple

import dns.asyncresolver
import dns.exception
import dns.name
import dns.nameserver
import dns.rdata
import dns.resolver
from dns.rdtypes.IN.SRV import SRV

from slicekit.controller.builtin.backends.allowlist import parse_address
from slicekit.controller.builtin.backends.dns.nameserver import Nameserver
from slicekit.controller.builtin.backends.fairness import FairPool, Limit

MAX_ANSWER = 100
MIN_TTL = 1
MAX_TTL = 3600
_MAX_ALIASES = 8
_TRY_SECONDS = 1.5
_TIMEOUT_SECONDS = 4
_UDP_BYTES = 1232  # The most that crosses every network without fragments.


class Question(NamedTuple):
    name: str
    type: Literal["A", "AAAA", "SRV"]


class Srv(NamedTuple):
    priority: int
    target: str
    port: int


class Answer(NamedTuple):
    records: frozenset[str | Srv]
    """Addresses as they would be published, or for an SRV question its records."""
    ttl: float


class LookupFailed(Exception):
    """Its text completes "the name ..."."""


class Resolver:
    """Asks `nameservers`, or with none those of /etc/resolv.conf. Search domains never apply."""

    def __init__(self, nameservers: Iterable[Nameserver] = ()) -> None:
        self._nameservers = [dns.nameserver.Do53Nameserver(*each) for each in nameservers]
        self._pool = FairPool(per_batch=20, first=Limit(64, 160), others=Limit(64, 96))

    async def ask_all(
        self, namespace: str, questions: Iterable[Question]
    ) -> dict[Question, Answer | LookupFailed]:
        results: dict[Question, Answer | LookupFailed] = {}

        async def ask(question: Question) -> None:
            try:
                results[question] = await self._ask(question)
            except LookupFailed as error:
                results[question] = LookupFailed(str(error))  # Without the frames of its cause.

        await self._pool.run(namespace, questions, ask)
        return results

    async def _ask(self, question: Question) -> Answer:
        try:
            return await self._follow_aliases(question)
        except dns.resolver.NXDOMAIN as error:
            raise LookupFailed("does not exist") from error
        except dns.exception.Timeout as error:
            raise LookupFailed(f"got no answer in {_TIMEOUT_SECONDS} s") from error
        except dns.resolver.NoNameservers as error:
            raise LookupFailed("got an error from every nameserver") from error
        except dns.exception.DNSException as error:
            raise LookupFailed(f"cannot be looked up: {error}") from error

    async def _follow_aliases(self, question: Question) -> Answer:
        """A nameserver that does not recurse gives a CNAME without the records of its target."""
        name, ttl = dns.name.from_text(question.name), MAX_TTL
        for _ in range(_MAX_ALIASES):
            answer = await self._whole_answer(name, question.type)
            ttl = min(ttl, answer.chaining_result.minimum_ttl)
            if len(answer) > MAX_ANSWER:
                many = f"{len(answer)} {question.type} records"
                raise LookupFailed(f"has {many}, more than {MAX_ANSWER}")
            if len(answer) or answer.canonical_name == name:
                return Answer(frozenset(filter(None, map(_value, answer))), max(MIN_TTL, ttl))
            name = answer.canonical_name
        raise LookupFailed(f"leads through more than {_MAX_ALIASES} CNAMEs")

    async def _whole_answer(self, name: dns.name.Name, record_type: str) -> dns.resolver.Answer:
        """Consul drops what does not fit in a datagram, at random and without saying so."""
        client = dns.asyncresolver.Resolver(configure=not self._nameservers)
        client.nameservers = self._nameservers or client.nameservers
        client.timeout, client.lifetime = _TRY_SECONDS, _TIMEOUT_SECONDS
        client.use_edns(payload=_UDP_BYTES)
        try:
            answer = await client.resolve(name, record_type, raise_on_no_answer=False)
        except dns.resolver.NoNameservers as error:
            if all(why in ("SERVFAIL", "REFUSED") for *_, why, _ in error.kwargs["errors"]):
                raise
            client.use_edns(False)  # Any other error may mean that the server does not know EDNS.
            answer = await client.resolve(name, record_type, raise_on_no_answer=False)
        # Servers measure an answer before they compress it, when it is no longer than its text.
        size = sum(len(str(each)) for each in answer.response.answer + answer.response.additional)
        if size > _UDP_BYTES / 2:
            with suppress(dns.exception.DNSException):
                answer = await client.resolve(name, record_type, tcp=True)
        return answer


def _value(record: dns.rdata.Rdata) -> str | Srv | None:
    if not isinstance(record, SRV):
        return str(parse_address(record.to_text()))
    if record.target == dns.name.root or not record.port:
        return None  # The service is not offered.
    return Srv(record.priority, record.target.to_text(omit_final_dot=True).lower(), record.port)
