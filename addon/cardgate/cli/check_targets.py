"""What the arguments of `cardgate check` stand for."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from cardgate.card import MAX_CARD_BYTES, read_card
from cardgate.cli.options import InputError
from cardgate.discovery.answer import Source
from cardgate.discovery.lookup import Assessment, Lookup
from cardgate.model.catalogue import Code
from cardgate.model.display import printable
from cardgate.model.endpoint import Endpoint, is_loopback
from cardgate.model.keys import MAX_KEY_SET_BYTES, Key, read_key_set

# Before any slash, a host has a dot or a port. `card.json` and `cards/a` are missing files.
_HOST = re.compile(r"(?![^/]*\.json$)(localhost|[^/.][^/]*[.:][^/]+)(/.*)?", re.IGNORECASE)
_SECRETS = re.compile(r"(?<=://)[^/]*@|\?.*", re.DOTALL)


class Target(NamedTuple):
    name: str
    """As typed, but without a URL's query."""
    sources: tuple[Source, ...] = ()
    """Empty for a file."""


def parse(text: str, offline: bool) -> Target:
    if "://" not in text:
        if os.path.isdir(text):  # noqa: PTH112 (Path raises for a name that is too long)
            example = printable(text.rstrip("/"))
            raise InputError(f"{example} is a folder. Name its cards, as in {example}/*.json.")
        if os.path.exists(text):  # noqa: PTH110
            return Target(text)
        if not _HOST.fullmatch(text):
            raise InputError(
                f"there is no file {printable(text, 200)}. For an agent, give its https:// URL."
            )
    name = _SECRETS.sub("", text)
    if offline:
        raise InputError(f"{printable(name, 200)} is not a file, and --offline forbids a fetch.")
    sources = [parse_url(text, "the target")]
    if "://" not in text and is_loopback(sources[0].endpoint.host):
        sources.append(parse_url(f"http://{text}", "the target"))
    return Target(name, tuple(sources))


def parse_url(text: str, role: str) -> Source:
    url = text if "://" in text else f"https://{text}"
    try:
        return Source.parse(url)
    except ValueError as error:
        shown = printable(_SECRETS.sub("", url), 200)
        raise InputError(f"{role} {shown} is not a usable URL: {error}.") from None


def keys_in(path: Path) -> tuple[Key, ...]:
    try:
        return read_key_set(_read(path, MAX_KEY_SET_BYTES))
    except ValueError as error:
        raise InputError(f"{printable(str(path))}: {printable(str(error))}.") from None


async def assess(target: Target, lookup: Lookup, served_at: Endpoint | None) -> Assessment:
    if not target.sources:
        return await lookup.file(read_card(_read(Path(target.name), MAX_CARD_BYTES)), served_at)
    first, *rest = target.sources
    assessment = await lookup.url(first)
    # An agent on this machine seldom has TLS, and its host was given without a scheme.
    if rest and Code.CARD_UNREACHABLE in assessment.verdict.codes:
        plain = await lookup.url(rest[0])
        return assessment if Code.CARD_UNREACHABLE in plain.verdict.codes else plain
    return assessment


def _read(path: Path, limit: int) -> bytes:
    """One byte past the limit is enough to refuse a file."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {printable(str(path))}: {error.strerror}.") from None
