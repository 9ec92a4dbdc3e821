"""The only edits that the proxy makes to headers."""

from collections.abc import Container

from cardgate.model.finding import Trust, Verdict
from cardgate.model.http import Fields, Headers

FOR_THE_PROXY = frozenset({b"proxy-authorization", b"proxy-connection", b"expect"})
"""The proxy answers `Expect` itself, since it must see a body before it may forward a head."""

UPGRADE = frozenset({b"upgrade", b"http2-settings", b"connection"})
CREDENTIALS = frozenset({b"authorization", b"x-api-key", b"api-key", b"cookie"})

# CGI-style servers read an underscore as a hyphen.
_TAG_PREFIXES = (b"cardgate-", b"cardgate_")


def without(headers: Headers, names: Container[bytes]) -> Headers:
    return [header for header in headers if header[0].lower() not in names]


def untagged(headers: Headers, fields: Fields) -> Headers:
    """A copy with no tag that a client or an agent made up."""
    if b" ".join(fields).find(b"cardgate") < 0:  # `in` costs several times as much on bytes.
        return headers.copy()
    return [h for h in headers if not h[0].lower().startswith(_TAG_PREFIXES)]


def is_stateless(fields: Fields) -> bool:
    """NTLM and Negotiate authenticate a connection, not a request."""
    return not fields.get(b"authorization", b"")[:9].lower().startswith((b"ntlm", b"negotiate"))


def request_tags(verdict: Verdict, trust: Trust) -> Headers:
    return [(b"Cardgate-Verdict", verdict.outcome.encode()), (b"Cardgate-Trust", trust.encode())]


def response_tags(verdict: Verdict, trust: Trust) -> Headers:
    """All but `Cardgate-Id`."""
    return [*request_tags(verdict, trust), (b"Cardgate-Findings", ",".join(verdict.codes).encode())]
