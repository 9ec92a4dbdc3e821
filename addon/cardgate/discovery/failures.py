"""Why there is no card: what one answer means, and what a whole search comes to."""

from collections.abc import Sequence
from urllib.parse import urljoin

from cardgate.discovery.answer import Answer, Failure, Fault, Source
from cardgate.discovery.sharing import Busy
from cardgate.model.catalogue import Code
from cardgate.model.display import printable
from cardgate.model.endpoint import Endpoint
from cardgate.model.finding import Finding

TOO_LARGE = Failure(Code.CARD_TOO_LARGE, "is over 1 MiB")
WEB_PAGE = Failure(Code.CARD_MISSING, "answered with a web page")
EMPTY = Failure(Code.CARD_MISSING, "answered with nothing")
PLAIN_HTTP = Failure(Code.CARD_MISSING, "was not fetched, since it is plain HTTP")
GRPC_ONLY = Failure(Code.CARD_MISSING, "speaks only gRPC")
OUT_OF_TIME = Failure(
    Code.CARD_UNREACHABLE, "did not answer within limits.discovery_timeout", Fault.TIMEOUT
)

_ORDER = (
    Code.CARD_TOO_LARGE,
    Code.CARD_MALFORMED,
    Code.CARD_INVALID,
    Code.CALL_UNDECLARED,
    Code.CARD_PROTECTED,
    Code.CARD_REDIRECT,
    Code.CARD_UNREACHABLE,
    Code.CARD_MISSING,
)


def shown(endpoint: Endpoint) -> str:
    return printable(endpoint.url, 300)


def of_status(source: Source, answer: Answer) -> Failure:
    """What an answer other than 2xx means."""
    status, what = answer.status, f"answered {answer.status}"
    if status in (401, 403):
        code = Code.CARD_PROTECTED
        what += " to the caller's credentials" if source.credentials else ""
    elif status // 100 == 3 and status != 304:
        code = Code.CARD_REDIRECT
        what += f", a redirect to {_redirect_target(source, answer)}"
    elif status // 100 == 4 and status not in (407, 408, 429):
        code = Code.CARD_MISSING
    else:
        code = Code.CARD_UNREACHABLE
    return Failure(code, what, address=answer.address)


def _redirect_target(source: Source, answer: Answer) -> str:
    """Without query or user name: a redirect to a login often carries a token."""
    try:
        url = urljoin(source.endpoint.url, answer.fields["location"])
        endpoint = Endpoint.parse(url)
    except (KeyError, ValueError):
        return "an unusable URL"
    return shown(endpoint) + ("/" if url.partition("?")[0].endswith("/") else "")


def finding_of(source: Source, failure: Failure) -> Finding:
    message = f"{shown(source.endpoint)} {failure.what}. {failure.code.remedy}"
    return Finding(failure.code, message)


def missing(misses: Sequence[tuple[Source, Failure]]) -> Finding:
    tried = "; ".join(f"{shown(source.endpoint)} {failure.what}" for source, failure in misses[:3])
    if len(misses) > 3:
        tried += f"; and none at {len(misses) - 3} more of the usual places"
    return Finding(Code.CARD_MISSING, f"No card was found: {tried}. {Code.CARD_MISSING.remedy}")


def most_telling(accounts: Sequence[Sequence[Finding]]) -> Sequence[Finding]:
    """Of the accounts of several candidates, each led by its main finding."""
    return min(accounts, key=lambda findings: _ORDER.index(findings[0].code))


def plain_http(endpoint: Endpoint) -> Finding:
    return Finding(
        Code.INTERFACE_INSECURE,
        f"{shown(endpoint)} is plain HTTP and not on loopback. Use https://, or, on a network "
        "that you trust, set allow_http in the agent's rule.",
    )


def busy(error: Busy) -> Finding:
    return Finding(
        Code.CARD_UNREACHABLE, f"The card was not looked for: {error}. Try again in a moment."
    )
