"""Everything that a card's bytes alone decide."""

from dataclasses import dataclass, field
from hashlib import sha256
from itertools import groupby, islice

from cardgate.card.document import MAX_CARD_BYTES, Malformed, canonical, parse, strings
from cardgate.card.hidden import check_hidden
from cardgate.card.links import INTERFACE, Link, read_links
from cardgate.card.notes import MAX_PER_CODE, Notes, Place
from cardgate.card.payload import without_signatures
from cardgate.card.signature import Signature, read_signatures, remarks
from cardgate.card.structure import check_structure, declares_authentication, normalise, version_of
from cardgate.card.wording import check_wording
from cardgate.model.catalogue import Code
from cardgate.model.endpoint import Endpoint
from cardgate.model.finding import Finding
from cardgate.model.interface import Interface

MAX_NAME = 200


@dataclass(frozen=True, eq=False)
class Card:
    """It keeps no parsed JSON, which can take thirty times the room of the bytes."""

    raw: bytes = field(repr=False)
    findings: tuple[Finding, ...]
    readable: bool = False
    name: str = ""
    """Remote text, cut to MAX_NAME but not escaped."""
    version: str | None = None
    digest: str | None = None
    interfaces: tuple[Interface, ...] = ()
    authenticated: bool = False
    links: tuple[Link, ...] = field(default=(), repr=False)
    signatures: tuple[Signature, ...] = field(default=(), repr=False)
    remarks: tuple[Place, ...] = field(default=(), repr=False)

    @property
    def signed(self) -> bool:
        return bool(self.signatures)

    @property
    def endpoints(self) -> list[Endpoint]:
        """Of every interface, even one whose binding or version only a lenient client can use."""
        return [link.endpoint for link in self.links if link.role == INTERFACE and link.endpoint]


def read_card(raw: bytes) -> Card:
    """Never raises: whatever is wrong with `raw` is among the card's findings."""
    if len(raw) > MAX_CARD_BYTES:
        message = "The card is over 1 MiB. Ask the agent's owner to publish a smaller one."
        return Card(raw, (Finding(Code.CARD_TOO_LARGE, message),))
    notes = Notes()
    try:
        document = parse(raw)
        fields = normalise(document, notes)
    except Malformed as error:
        notes = Notes()
        message = f"The card cannot be read: {error}. Ask the agent's owner to fix it."
        notes.add(Code.CARD_MALFORMED, message, error.place)
        return Card(raw, notes.findings)

    check_structure(fields, notes)
    links, interfaces = read_links(fields, notes)
    signatures = read_signatures(fields, notes)

    texts: dict[str, Place] = {}
    for text, place in strings(document):
        texts.setdefault(text, place)
    check_hidden(texts, notes)
    check_wording(texts, notes)

    authenticated = declares_authentication(fields)
    if not authenticated:
        notes.add(
            Code.AUTH_NONE,
            "The card declares no authentication. If the agent is meant to be public, ignore "
            "auth.none in its rule.",
        )
    name = fields.get("name")
    return Card(
        raw,
        notes.findings,
        readable=True,
        name=name[:MAX_NAME] if isinstance(name, str) else "",
        version=version_of(fields),
        digest="sha256:" + sha256(canonical(without_signatures(document))).hexdigest(),
        interfaces=interfaces,
        authenticated=authenticated,
        links=links,
        signatures=signatures,
        remarks=tuple(place for place, _ in islice(groupby(remarks(fields)), MAX_PER_CODE + 1)),
    )
