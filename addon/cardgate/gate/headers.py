"""The only edits that the proxy makes to headers."""

from collections.abc import Container
from functools import lru_cache

from cardgate.model.catalogue import Code
from cardgate.model.finding import Outcome, Trust, Verdict
from cardgate.model.http import Fields, Headers

type Tags = tuple[tuple[bytes, bytes], ...]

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


def request_tags(verdict: Verdict, trust: Trust) -> Tags:
    return _tags(verdict.outcome, trust, verdict.codes)[:2]


def response_tags(verdict: Verdict, trust: Trust) -> Tags:
    """All but `Cardgate-Id`."""
    return _tags(verdict.outcome, trust, verdict.codes)


def id_tag(audit_id: str) -> tuple[bytes, bytes]:
    return b"Cardgate-Id", audit_id.encode()


@lru_cache(1024)  # Thousands of agents then share a few objects, which stay in the CPU's cache.
def _tags(outcome: Outcome, trust: Trust, codes: tuple[Code, ...]) -> Tags:
    return (
        (b"Cardgate-Verdict", outcome.encode()),
        (b"Cardgate-Trust", trust.encode()),
        (b"Cardgate-Findings", ",".join(codes).encode()),
    )
