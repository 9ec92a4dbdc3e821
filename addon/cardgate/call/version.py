"""The version that a call states, and whether it agrees with itself (A2A 3.6)."""

from functools import lru_cache
from typing import NamedTuple

from cardgate.call.limits import MAX_CACHED_KEY
from cardgate.call.operations import V03
from cardgate.call.record import ambiguity
from cardgate.model.catalogue import Code
from cardgate.model.finding import Finding
from cardgate.model.http import Fields
from cardgate.model.interface import major_minor


class Stated(NamedTuple):
    version: str | None
    source: str | None
    present: bool
    """The request names A2A-Version at all, even with no value."""
    findings: tuple[Finding, ...]


def contradicts(version: str, dialect: str) -> bool:
    """Whether `version` is of the other dialect. An unknown major version is only unsupported."""
    return version.startswith("1." if dialect == V03 else "0.")


def mismatch(version: str, dialect: str) -> Finding:
    return Finding(
        Code.VERSION_MISMATCH,
        f"A2A-Version says {version}, but the call is written in {dialect}. "
        f"Send A2A-Version: {dialect}, or use the names and paths of {version}.",
    )


def stated_version(
    fields: Fields, query: tuple[str, ...], dialect: str | None, implied: str
) -> Stated:
    # CGI-style servers read the underscore as a hyphen.
    header, twin = fields.get(b"a2a-version"), fields.get(b"a2a_version")
    if query or twin is not None or (header and len(header) > MAX_CACHED_KEY):
        return _stated(header, dialect, implied, query, twin)
    return _cached_stated(header, dialect, implied)


def _values(header: bytes | None) -> list[str]:
    return [] if header is None else [v.strip(" \t") for v in header.decode("latin-1").split(",")]


def _meaning(value: str) -> str:
    return major_minor(value or V03) or value


def _stated(
    header: bytes | None,
    dialect: str | None,
    implied: str,
    query: tuple[str, ...] = (),
    twin: bytes | None = None,
) -> Stated:
    present = header is not None or twin is not None or bool(query)
    places = {"header": _values(header), "query": query}
    source = next((name for name, values in places.items() if any(values)), None)
    said = {_meaning(value) for values in places.values() if any(values) for value in values}
    version: str | None = implied
    findings = []
    if len(said) > 1:
        version = None
        cause = "The request states two different versions, in its headers or its query."
        findings.append(Finding(Code.VERSION_MISMATCH, f"{cause} {Code.VERSION_MISMATCH.remedy}"))
    elif said:
        # The value is not quoted: it may come from the query, which is never logged.
        version = major_minor(said.pop())
        if version is None:
            cause = "A2A-Version is not a version. Send Major.Minor, such as 1.0."
            findings.append(Finding(Code.VERSION_UNSUPPORTED, cause))
        elif dialect and contradicts(version, dialect):
            findings.append(mismatch(version, dialect))
    if any(_meaning(value) != version for value in _values(twin)):
        findings.append(ambiguity("An A2A_Version header contradicts the call's version."))
    return Stated(version, source, present, tuple(findings))


_cached_stated = lru_cache(256)(_stated)
