"""One request, held from its head until it is known for what it is."""

import asyncio
import re
from concurrent.futures import Executor
from contextlib import suppress
from hashlib import sha256
from time import monotonic

from cardgate.call import Call, Recogniser, TooLarge
from cardgate.gate.case import Case, Forward, Pending, Ruled
from cardgate.gate.gate import FAULTS, Gate, failure
from cardgate.gate.hold import Hold
from cardgate.gate.place import Peer
from cardgate.model.catalogue import Code
from cardgate.model.finding import Finding
from cardgate.model.http import Fields, Headers, Response
from cardgate.model.limits import MIB, MIN_RATE, PATIENCE

_SHORT = 64 * 1024
"""A body known to be this short is awaited whole, which costs less than reading it piecemeal."""
_LONG = 256 * 1024
"""A body this long is read off the event loop."""
_BULK = 4 * MIB
_GRPC_METHOD = re.compile(r"/(?:\w+\.[\w.]+/\w+|\w+/[A-Z]\w*)")
_RULED = (Forward, Response)

type Step = Ruled | Pending | None
"""None: go on holding. A coroutine: hold, and await it."""


class Exchange:
    """Never raises: a failure of its own is answered with a refusal."""

    __slots__ = (
        "_body",
        "_call",
        "_case",
        "_gate",
        "_hold",
        "_opened",
        "_recogniser",
        "_released",
        "_since",
        "_working",
        "due",
    )

    def __init__(
        self,
        gate: Gate,
        peer: Peer,
        method: bytes,
        scheme: bytes,
        authority: bytes,
        target: bytes,
        headers: Headers,
        fields: Fields,
    ) -> None:
        self._gate = gate
        head = method, scheme, authority, target, fields
        self._case = Case(gate, peer, head, headers)
        self._recogniser: Recogniser | None = None
        self._call: Call | None = None
        self._hold: Hold | None = None
        self._body = b""
        self._opened = self._working = self._released = False
        self._since = monotonic()
        self.due: float | None = None
        """When to call `expire`, unless more of the body has come."""

    def receive(self, chunk: bytes, last: bool) -> Step:
        """Take the next part of the body. Call it at least once, and only until it gives a step."""
        try:
            recogniser = self._recogniser or self._begin()
            if isinstance(recogniser, Response):
                return recogniser
            if last and self._hold is None and len(chunk) <= _SHORT:
                self._body = chunk
                step: Step = self._finish(recogniser, chunk)
            else:
                step = self._gather(recogniser, chunk, last)
        except FAULTS as error:
            return self.fail(error)
        if step is None or isinstance(step, _RULED):
            return step
        self._working = True
        return self._later(step)

    def take(self) -> bytes:
        """The next slice of what was held. Nothing, once all of it is taken."""
        if self._hold:
            return self._hold.take()
        body, self._body = self._body, b""
        return body

    def held(self) -> bytes:
        return self._hold.content() if self._hold else self._body

    def release(self) -> None:
        """Call when the request is over, however it ended."""
        self.due, self._released = None, True
        # Work in progress keeps the body in memory, so the budget must go on counting it.
        if self._hold and not self._working:
            self._hold.release()

    @property
    def may_open_early(self) -> bool:
        """Whether this is a gRPC stream of another service, whose server may speak first."""
        return bool(
            self._recogniser
            and self._recogniser.may_open_early
            and _GRPC_METHOD.fullmatch(self._case.request.endpoint.path)
            and b"a2a-version" not in self._case.request.fields
            and not self.held()
        )

    def open_early(self) -> Ruled:
        """Let the head go with no body seen. The body must still pass `receive`."""
        self._opened, self.due = True, None
        try:
            return self._case.other()
        except FAULTS as error:
            return self.fail(error)

    def expire(self) -> Response:
        try:
            return self._refuse_unread(
                f"The body paused for {PATIENCE:.0f} s, or came at under {MIN_RATE} bytes a "
                "second, while it was held for inspection."
            )
        except FAULTS as error:
            return self.fail(error)

    def fail(self, error: BaseException) -> Response:
        """Refuse because of a fault in the proxy."""
        finding = failure(error)
        self.release()
        try:
            return self._case.refuse(finding, self._call)
        except FAULTS:
            return self._gate.turn_away(finding, None, self._case.peer.tunnel)

    async def _later(self, work: Pending) -> Ruled:
        try:
            return await work
        except FAULTS as error:
            return self.fail(error)
        finally:
            self._working = False
            if self._released:
                self.release()

    def _begin(self) -> Recogniser | Response:
        if refusal := self._case.locate():
            return refusal
        self._recogniser = self._new_recogniser()
        return self._recogniser

    def _new_recogniser(self) -> Recogniser:
        place = self._case.place
        place.is_interface = place.is_interface or self._gate.directory.knows(place.rpc_target)
        return Recogniser(self._case.request, place.is_interface, place.policy.limits.max_body)

    def _gather(self, recogniser: Recogniser, chunk: bytes, last: bool) -> Step:
        case = self._case
        max_body = case.place.policy.limits.max_body
        hold = self._hold = self._hold or Hold(self._gate.budget, max_body)
        first = not hold.size
        affordable = hold.add(chunk)
        declared = int(case.request.fields.get(b"content-length", -1))
        self.due = None
        if not last and not 0 <= declared <= min(_SHORT, max_body):
            try:
                if recogniser.feed(chunk):
                    return case.other()
            except TooLarge:
                return self._too_large()
        if hold.size > max_body or (first and declared > max_body and self._guess()):
            return self._too_large()
        if not affordable:
            return self._refuse_unread(
                "The proxy holds too many large bodies just now. Try again, or add workers."
            )
        if last:
            return self._finish(recogniser, hold.content())
        if hold.size or not self._opened:
            self.due = min(monotonic(), self._since + hold.size / MIN_RATE) + PATIENCE
        return None

    def _finish(self, recogniser: Recogniser, body: bytes) -> Ruled | Pending:
        case = self._case
        if len(body) > case.place.policy.limits.max_body:
            return self._too_large()
        gate, request = self._gate, case.request
        if body and _is_compressed(body, request.fields):
            # However short it is, it may inflate to `max_body`. Telemetry shows itself at once.
            with suppress(TooLarge):
                if len(body) <= _SHORT and self._new_recogniser().feed(body):
                    return case.other()
            return self._finish_long(recogniser, body, gate.bulk_reader)
        if len(body) > _LONG:
            reader = gate.bulk_reader if len(body) > _BULK else gate.reader
            return self._finish_long(recogniser, body, reader)
        try:
            call, digest = _read(recogniser, body)
        except TooLarge:
            return self._too_large()
        return self._judge(call, body, digest)

    async def _finish_long(self, recogniser: Recogniser, body: bytes, reader: Executor) -> Ruled:
        try:
            call, digest = await asyncio.wrap_future(reader.submit(_read, recogniser, body))
        except TooLarge:
            return self._too_large()
        step = self._judge(call, body, digest)
        return step if isinstance(step, _RULED) else await step

    def _judge(self, call: Call | None, body: bytes, digest: str) -> Ruled | Pending:
        self._call = call
        if call is None:
            return self._case.other()
        if self._opened:
            message = "A request that opened as another gRPC service turned out to be a call."
            return self._case.refuse(Finding(Code.CALL_AMBIGUOUS, message), call)
        return self._case.judge(call, body, digest)

    def _guess(self) -> Call | None:
        """The call that the start of the body shows, if any."""
        call = self._recogniser.partial(self.held()[:_SHORT]) if self._recogniser else None
        return call if call and self._case.counts(call) else None

    def _too_large(self) -> Ruled:
        place = self._case.place
        if place.policy.other_traffic.allows(place.endpoint.host) and not self._guess():
            return self._case.other()
        return self._refuse_unread(
            f"The body is over limits.max_body ({place.policy.limits.max_body} bytes), as sent or "
            "inflated, and may be a call. If this host is no agent, add it to other_traffic.allow."
        )

    def _refuse_unread(self, message: str) -> Response:
        self._call = self._guess()
        self.release()
        return self._case.refuse(Finding(Code.CALL_TOO_LARGE, message), self._call)


def _is_compressed(body: bytes, fields: Fields) -> bool:
    return b"content-encoding" in fields or (body[0] == 1 and b"grpc-encoding" in fields)


def _read(recogniser: Recogniser, body: bytes) -> tuple[Call | None, str]:
    call = recogniser.finish(body)
    return call, sha256(body).hexdigest() if call else ""
