"""The way back: what becomes of the response to a request that was let through."""

import logging
import re
from enum import StrEnum
from time import monotonic
from urllib.parse import urljoin

from cardgate.call import Call, ReplyWatcher
from cardgate.dial import Forbidden
from cardgate.dial.dialer import cause
from cardgate.gate.decision import Decision
from cardgate.gate.gate import Gate, failure
from cardgate.gate.headers import id_tag, untagged
from cardgate.gate.place import Place
from cardgate.model.catalogue import Code
from cardgate.model.endpoint import Endpoint
from cardgate.model.finding import Finding, Outcome
from cardgate.model.http import Headers, Request, Response, fields_of

log = logging.getLogger(__name__)

# Under browsers' URL rules, which Node follows, these can begin a host where `urljoin` sees none.
_HIDDEN_HOST = re.compile(r"^[^?#]*[\\\x00-\x1f]|^(?:[a-z][a-z0-9+.-]*:)?///", re.IGNORECASE)


class Ended(StrEnum):
    COMPLETE = "complete"
    REFUSED = "refused"
    CLIENT_CLOSED = "client_closed"
    SERVER_CLOSED = "server_closed"
    UNREACHABLE = "unreachable"


def is_redirect(status: int) -> bool:
    return 300 <= status < 400 and status != 304


class Reply:
    """For other traffic, whose responses pass untouched.

    An engine calls `head`, `data` for each part of the body, `trailers`, and always `close`.
    """

    __slots__ = ("_gate", "_place", "_request", "upgrade")

    def __init__(self, gate: Gate, place: Place, request: Request, upgrade: bool = False) -> None:
        self._gate = gate
        self._place = place
        self._request = request
        self.upgrade = upgrade
        """Whether the server may switch protocols."""

    def interim(self, headers: Headers) -> Headers:
        """The headers to relay with a 1xx response."""
        return headers

    def head(self, status: int, headers: Headers) -> Headers | Response | None:
        """The headers to relay, or a response to give instead, or None to hold it for `review`."""
        return headers

    def data(self, chunk: bytes) -> Response | None:
        """Only a held response can be refused here."""
        return None

    def trailers(self, trailers: Headers) -> Headers:
        return trailers

    async def review(self, trailers: Headers) -> Response:
        """What to give the client for a held response that is now whole."""
        raise NotImplementedError

    def close(self, ended: Ended) -> None:
        """Only the first call counts."""

    def unreachable(self, error: OSError) -> Response:
        """What to answer when the server gave no response."""
        if isinstance(error, Forbidden):
            return self._turn_away(Finding(Code.DESTINATION_DENIED, f"{error}."))
        log.warning("No response from %s: %s", self._place.endpoint.origin, cause(error))
        body = b"cardgate could not get a response from the server. Its console has the cause.\n"
        return Response(502, [(b"Content-Type", b"text/plain")], body)

    def fail(self, error: BaseException) -> Response:
        """What to answer after a fault in the proxy."""
        return self._turn_away(failure(error))

    def _turn_away(
        self, finding: Finding, call: Call | None = None, audit_id: str | None = None
    ) -> Response:
        place = self._place
        return self._gate.turn_away(
            finding,
            place.client,
            place.destination,
            call=call,
            request=self._request,
            audit_id=audit_id,
        )


class CallReply(Reply):
    """Tags the response, and watches it go by for the `result` record."""

    __slots__ = (
        "_bytes",
        "_call",
        "_decision",
        "_error",
        "_first_byte",
        "_id",
        "_open",
        "_since",
        "_status",
        "_trailers",
        "_watcher",
    )

    def __init__(
        self,
        gate: Gate,
        place: Place,
        request: Request,
        call: Call,
        decision: Decision,
        audit_id: str,
    ) -> None:
        Reply.__init__(self, gate, place, request)
        self._call = call
        self._decision = decision
        self._id = audit_id
        self._since = monotonic()
        self._open = True
        gate.in_flight += 1
        self._bytes = 0
        self._status: int | None = None
        self._first_byte: float | None = None
        self._error: str | None = None
        self._watcher: ReplyWatcher | None = None
        self._trailers: Headers | None = None

    def interim(self, headers: Headers) -> Headers:
        return untagged(headers, fields_of(headers))

    def head(self, status: int, headers: Headers) -> Headers | Response | None:
        self._status = status
        self._first_byte = int((monotonic() - self._since) * 1e5) / 100
        fields = fields_of(headers)
        self._watcher = ReplyWatcher(self._call, status, fields)
        if status >= 300 and is_redirect(status) and (refusal := self._redirected(headers)):
            return refusal
        headers = untagged(headers, fields)
        headers += self._decision.response_tags
        headers.append(id_tag(self._id))
        return headers

    def data(self, chunk: bytes) -> Response | None:
        self._bytes += len(chunk)
        if self._watcher:
            self._watcher.feed(chunk)
        return None

    def trailers(self, trailers: Headers) -> Headers:
        self._trailers = trailers
        return self.interim(trailers)

    def close(self, ended: Ended) -> None:
        if not self._open:
            return
        self._open = False
        self._gate.in_flight -= 1
        if watcher := self._watcher:
            watcher.finish(fields_of(self._trailers) if self._trailers else {})
        record = {
            "id": self._id,
            "status": self._status,
            "error": self._error or (watcher and watcher.error),
            "task_id": watcher and watcher.task_id,
            "state": watcher and watcher.state,
            "events": watcher.events if watcher else 0,
            "bytes": self._bytes,
            "first_byte_ms": self._first_byte,
            "duration_ms": int((monotonic() - self._since) * 1e5) / 100,
            "ended": ended,
        }
        self._gate.note("result", record)

    def unreachable(self, error: OSError) -> Response:
        response = super().unreachable(error)
        if isinstance(error, Forbidden):
            return response
        tags = [*self._decision.response_tags, id_tag(self._id)]
        return Response(response.status, response.headers + tags, response.body)

    def _turn_away(
        self, finding: Finding, call: Call | None = None, audit_id: str | None = None
    ) -> Response:
        self._error = finding.code.value
        self.close(Ended.REFUSED)
        return super()._turn_away(finding, self._call, self._id)

    def _redirected(self, headers: Headers) -> Response | None:
        """A client would follow with its credentials, to a host that no card declares."""
        place = self._place
        locations = (value for name, value in headers if name.lower() == b"location")
        for origin in (_origin_of(location, place.endpoint) for location in locations):
            if origin != place.endpoint.origin:
                message = f"The agent redirected the call to {origin or 'an unusable URL'}."
                finding = Finding(Code.CALL_UNDECLARED, message)
                earlier = (ruling.finding for ruling in self._decision.verdict.rulings)
                verdict = place.policy.decide([finding, *earlier], place.rule)
                if verdict.outcome is Outcome.BLOCK:
                    return self._turn_away(finding)
                self._decision = self._decision.amended(verdict)
                self._gate.saw(place.client, place.destination, verdict)
        return None


def _origin_of(location: bytes, base: Endpoint) -> str | None:
    text = location.decode(errors="replace").strip()
    if _HIDDEN_HOST.search(text):
        return None
    try:
        return Endpoint.parse(urljoin(base.origin, text)).origin
    except ValueError:
        return None
