"""What a fetch brings back."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

from cardgate.dial import Reach
from cardgate.discovery.query import Credentials
from cardgate.model.catalogue import Code
from cardgate.model.endpoint import Address, Endpoint


class Source(NamedTuple):
    """Where a card or key set is fetched, and as whom."""

    endpoint: Endpoint
    """The only part that may be shown."""
    url: str
    """As it is asked for, with any query."""
    credentials: Credentials = ()

    @classmethod
    def at(cls, endpoint: Endpoint) -> "Source":
        return cls(endpoint, endpoint.url)

    @classmethod
    def parse(cls, url: str, credentials: Credentials = ()) -> "Source":
        """Raises ValueError."""
        endpoint = Endpoint.parse(url)
        # As written, since a server may tell %2F from a slash.
        rest = url.partition("#")[0].partition("://")[2]
        ends = [end for end in (rest.find("/"), rest.find("?")) if end >= 0]
        return cls(endpoint, endpoint.origin + rest[min(ends, default=len(rest)) :], credentials)

    @property
    def size(self) -> int:
        return 2 * len(self.url) + sum(len(value) for _, value in self.credentials)

    def __repr__(self) -> str:
        return f"Source({self.endpoint.url})"


class Answer(NamedTuple):
    status: int
    fields: Mapping[str, str]
    """By lower-case name."""
    body: bytes
    """Still encoded, and empty unless the status is 2xx."""
    address: Address | None


class Fault(Enum):
    """How an exchange broke down."""

    NO_CONNECTION = auto()
    NO_HTTP = auto()
    TIMEOUT = auto()


@dataclass(frozen=True, slots=True)
class Failure:
    code: Code
    what: str
    """Completes a sentence that begins with the URL."""
    fault: Fault | None = None
    address: Address | None = None


class Fetches(Protocol):
    async def get(
        self, source: Source, reach: Reach, fields: Mapping[str, str]
    ) -> Answer | Failure: ...
