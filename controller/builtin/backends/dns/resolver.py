"""One DNS lookup, with what it takes to get a whole answer from real nameservers."""

from collections.abc import Iterable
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

NO_SUCH_NAME = "does not exist"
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
    denial: str | None = None
    """Why there are no records, unless the server says that the service is not offered."""
    is_whole: bool = True
    """False if the server may have left records out."""


class LookupFailed(Exception):
    """Its text completes "the name ..."."""


class Resolver:
    """Asks `nameservers`, or with none those of /etc/resolv.conf. Search domains never apply."""

    def __init__(self, nameservers: Iterable[Nameserver] = ()) -> None:
        self._nameservers = [dns.nameserver.Do53Nameserver(*each) for each in nameservers]
        self._pool = FairPool(per_queue=20, first=Limit(64, 160), others=Limit(64, 96))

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
        except dns.resolver.NXDOMAIN:
            return Answer(frozenset(), MIN_TTL, NO_SUCH_NAME)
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
            answer, is_whole = await self._whole_answer(name, question.type)
            ttl = min(ttl, answer.chaining_result.minimum_ttl)
            if len(answer) or answer.canonical_name == name:
                records = frozenset(filter(None, map(_value, answer)))
                denial = None if len(answer) else "has no such record"
                return Answer(records, max(MIN_TTL, ttl), denial, is_whole)
            name = answer.canonical_name
        raise LookupFailed(f"leads through more than {_MAX_ALIASES} CNAMEs")

    async def _whole_answer(
        self, name: dns.name.Name, record_type: str
    ) -> tuple[dns.resolver.Answer, bool]:
        """The answer, and whether it is known to be whole.

        Consul drops what does not fit in a datagram, at random and without saying so.
        """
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
        if size <= _UDP_BYTES / 2:
            return answer, True
        try:
            return await client.resolve(name, record_type, tcp=True), True
        except dns.exception.DNSException:
            return answer, False


def _value(record: dns.rdata.Rdata) -> str | Srv | None:
    if not isinstance(record, SRV):
        return str(parse_address(record.to_text()))
    if record.target == dns.name.root or not record.port:
        return None  # The service is not offered.
    return Srv(record.priority, record.target.to_text(omit_final_dot=True).lower(), record.port)
