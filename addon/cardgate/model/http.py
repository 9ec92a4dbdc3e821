"""HTTP messages, apart from whichever engine carries them."""

from dataclasses import dataclass, field

from cardgate.model.endpoint import Endpoint

type Headers = list[tuple[bytes, bytes]]
"""As sent: in order, with the sender's letter case."""

type Fields = dict[bytes, bytes]
"""By lower-case name. Repeated headers are joined with a comma and a space (RFC 9110 5.3)."""


def fields_of(headers: Headers) -> Fields:
    fields = {name.lower(): value for name, value in headers}
    if len(fields) != len(headers):
        grouped: dict[bytes, list[bytes]] = {}
        for name, value in headers:
            grouped.setdefault(name.lower(), []).append(value)
        fields = {name: b", ".join(values) for name, values in grouped.items()}
    return fields


@dataclass(slots=True)
class Request:
    """A request's head, once its destination is settled."""

    method: bytes
    target: bytes
    """The path and query as sent."""
    endpoint: Endpoint
    fields: Fields


@dataclass(frozen=True, slots=True)
class Response:
    """A whole response."""

    status: int
    headers: Headers
    body: bytes = b""
    trailers: Headers = field(default_factory=list)
