"""One search: the candidates in order, until a card declares the target."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress

from cardgate.card import Card
from cardgate.discovery import failures, limits
from cardgate.discovery.answer import Failure, Fault, Source
from cardgate.discovery.candidates import fits, is_insecure
from cardgate.discovery.examiner import Errand, Standing, is_card, is_checked, notes_on
from cardgate.discovery.library import Library
from cardgate.discovery.query import Query
from cardgate.discovery.sharing import Busy
from cardgate.discovery.shelf import Got, Held
from cardgate.discovery.terms import rule_for_card
from cardgate.model.catalogue import Action, Code
from cardgate.model.display import printable
from cardgate.model.endpoint import DEFAULT_PORTS
from cardgate.model.finding import Finding
from cardgate.model.interface import Binding, Interface

_UNREADABLE = (Code.CARD_TOO_LARGE, Code.CARD_MALFORMED, Code.CARD_INVALID)
_MISADVERTISED = (Code.INTERFACE_FOREIGN, Code.INTERFACE_INSECURE)
_SHOWN = 3
_NO_KEY = Finding(
    Code.SIGNATURE_UNTRUSTED,
    "The agent's rule lists keys, and there is no card for them to vouch for. Give it a card_url.",
)
_NO_PIN = Finding(
    Code.CARD_PIN_MISMATCH,
    "The agent's rule has a pin, and there is no card to hold to it. Give it a card_url.",
)


class Search:
    def __init__(
        self, library: Library, query: Query, errand: Errand, sources: Sequence[Source]
    ) -> None:
        self._library, self._query, self._errand, self._sources = library, query, errand, sources
        self._misses: list[tuple[Source, Failure]] = []
        self.others: list[Held[Card]] = []
        """The cards that were passed over."""
        self._down: dict[str, Failure] = {}

    async def run(self) -> Standing | None:
        """The card that speaks for the call. Raises Busy."""
        neighbour: tuple[Held[Card], Failure | None] | None = None
        async for held, outage in self._cards():
            if self._fits(held):
                standing = await self._examine(held, outage)
                if standing.held is held or self._fits(standing.held):
                    self._examine_others()
                    return standing
                held = standing.held
            if neighbour is None and self._declares(held):
                neighbour = held, outage
            else:
                self.others.append(held)
        self._examine_others()
        # No interface has the call's tenant. The card of one that shares its URL will say so.
        if neighbour:
            standing = await self._examine(*neighbour)
            if self._declares(standing.held):
                return standing
            self.others.append(standing.held)
        return None

    async def _cards(self) -> AsyncIterator[tuple[Held[Card], Failure | None]]:
        """Each card among the candidates, with the outage that makes it stale, if any."""
        query, slow = self._query, []
        if query.rule.card_file is not None:
            yield await self._library.card_file(query.target.endpoint, query.rule.card_file), None
            return
        for source in self._sources:
            patience = self._errand.patience
            hurried = self._is_grpc_port(source) and patience > limits.GRPC_PATIENCE
            held, failure = await self._get(source, limits.GRPC_PATIENCE if hurried else patience)
            if hurried and failure is failures.OUT_OF_TIME:
                slow.append(source)
            elif held:
                yield held, failure
            elif failure:
                self._miss(source, failure)
        # A gRPC port may never answer HTTP/1, so it is waited for only when all else has failed.
        if slow:
            del self._down[slow[0].endpoint.origin]
        for source in slow:
            held, failure = await self._get(source, self._errand.patience)
            if held:
                yield held, failure
            elif failure:
                self._miss(source, failure)

    async def _examine(self, held: Held[Card], outage: Failure | None) -> Standing:
        history, query = self._library.history, self._query
        if history and query.rule.card_file is None and not notes_on(held).recorded:
            history.inherit(held.source, self._sources, lambda interface: fits(interface, query))
        task = self._library.examiner.examine(held, outage, self._errand)
        await asyncio.wait([task])
        return task.result()

    async def first(self, wanted: Callable[[Held[Card]], bool]) -> Held[Card] | None:
        """The first card that is wanted, for a caller with no call in hand."""
        async for held, _ in self._cards():
            if wanted(held):
                return held
            self.others.append(held)
        return None

    async def why_not(self) -> tuple[Finding, ...]:
        """After a search that found no card."""
        accounts = [await self._account(held) for held in self.others]
        for source, failure in self._misses:
            if failure.code is not Code.CARD_MISSING:
                accounts.append([failures.finding_of(source, failure)])
        accounts.append([failures.missing(self._misses)])
        findings, rule = list(failures.most_telling(accounts)), self._query.rule
        # To waive the want of a card is not to waive the keys or the pin that it must have.
        if self._is_waived(findings):
            findings += [_NO_KEY] * bool(rule.keys) + [_NO_PIN] * bool(rule.pin)
        return tuple(findings)

    def _is_waived(self, findings: Sequence[Finding]) -> bool:
        return all(self._query.rule.actions[f.code] is not Action.BLOCK for f in findings)

    async def _get(self, source: Source, patience: float) -> Got[Card]:
        rule, reach, need, _ = self._errand
        if is_insecure(source.endpoint, rule):
            return Got(None, failures.PLAIN_HTTP)
        # An origin that is down is not asked again, though what is cached of it still counts.
        origin = source.endpoint.origin
        down = self._down.get(origin)
        got = await self._library.cards.get(
            source, reach, need, 0 if down else patience, rule.stale_if_error
        )
        if down and got.failure is failures.OUT_OF_TIME:
            return Got(got.held, down)
        fault = got.failure and got.failure.fault
        if got.failure and fault and (fault is Fault.NO_CONNECTION or self._is_grpc_port(source)):
            self._down[origin] = got.failure
        return got

    def _miss(self, source: Source, failure: Failure) -> None:
        if failure.fault is Fault.NO_HTTP and self._is_grpc_port(source):
            failure = failures.GRPC_ONLY
        self._misses.append((source, failure))

    def _is_grpc_port(self, source: Source) -> bool:
        (called, binding), asked = self._query.target, source.endpoint
        return (
            binding is Binding.GRPC
            and self._query.rule.card_url is None
            and asked[:3] == called[:3]
            and (asked.scheme, asked.port) != ("https", DEFAULT_PORTS["https"])
        )

    def _fits(self, held: Held[Card]) -> bool:
        return any(fits(interface, self._query) for interface in held.content.interfaces)

    def _declares(self, held: Held[Card]) -> bool:
        return any(map(self._query.target.declared_by, held.content.interfaces))

    def _examine_others(self) -> None:
        """Cards that were passed over are recorded too, in the background and by their own rule."""
        errand, policy = self._errand, self._errand.reach.policy
        for held in self.others:
            if is_card(held.content) and not is_checked(held):
                rule = errand.rule
                if rule.card_url is None and rule.card_file is None:
                    first = held.content.endpoints[: limits.MAX_TARGETS_PER_CARD]
                    rule = rule_for_card(first, held.source.endpoint, policy)
                    if rule.deny or rule.card_file is not None:
                        continue
                self._library.learn(held, rule)
                with suppress(Busy):
                    self._library.examiner.examine(held, None, Errand.begin(rule, errand.reach))

    async def _account(self, held: Held[Card]) -> Sequence[Finding]:
        """Why this card does not speak for the call."""
        card, is_file = held.content, self._query.rule.card_file is not None
        where = "the rule's card_file" if is_file else failures.shown(held.source.endpoint)
        account = []
        for code in _UNREADABLE:
            account += [
                Finding(code, f"In {where}: {finding.message}", finding.path)
                for finding in card.findings
                if finding.code is code
            ][:_SHOWN]
        # To waive a card's faults is not to let calls go where it does not point.
        if self._is_waived(account):
            account.append(_undeclared(self._query, where, card.interfaces))
        if card.readable:
            # A card that advertises the wrong URL is the usual reason why none is declared.
            report = await self._library.glance(held, self._errand)
            account += [f for f in report.findings if f.code in _MISADVERTISED][:_SHOWN]
        return account


def _undeclared(query: Query, where: str, interfaces: Sequence[Interface]) -> Finding:
    endpoint, binding = query.target
    declared = list(dict.fromkeys(f"{i.binding} at {i.endpoint.url}" for i in interfaces))
    told = [printable(text, 200) for text in declared[:_SHOWN]]
    if len(declared) > _SHOWN:
        told.append(f"{len(declared) - _SHOWN} more")
    return Finding(
        Code.CALL_UNDECLARED,
        f"The card in {where} does not declare {binding} at {failures.shown(endpoint)}. "
        f"It declares {', '.join(told) or 'no usable interface'}. {Code.CALL_UNDECLARED.remedy}",
    )
