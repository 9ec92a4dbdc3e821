"""How long an answer may be used (RFC 9111 4.2)."""

import re
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from cardgate.discovery.limits import DEFAULT_LIFETIME, MAX_LIFETIME, MIN_LIFETIME

_DIRECTIVE = re.compile(r'([a-z-]+)\s*(?:=\s*("[^"]*"|[^,]*))?')
_SECONDS = re.compile(r"0*([0-9]{1,12})[0-9]*")


def lifetime(fields: Mapping[str, str], now: float) -> float:
    """Seconds from `now`, for an answer with these headers (by lower-case name)."""
    stated = _stated_lifetime(fields, now)
    if stated is None:
        return DEFAULT_LIFETIME
    age = _seconds(fields.get("age", "").partition(",")[0])
    return min(max(stated - age, MIN_LIFETIME), MAX_LIFETIME)


def _stated_lifetime(fields: Mapping[str, str], now: float) -> float | None:
    # Where directives conflict, the shortest holds.
    stated = [
        _seconds(value) if name.endswith("age") else 0
        for name, value in _DIRECTIVE.findall(fields.get("cache-control", "").lower())
        if name in ("max-age", "s-maxage", "no-store") or (name == "no-cache" and not value)
    ]
    if stated:
        return min(stated)
    if "expires" in fields:
        # By the server's own clock, which need not agree with this one.
        return (_moment(fields["expires"]) or 0) - (_moment(fields.get("date", "")) or now)
    return None


def _seconds(text: str) -> int:
    digits = _SECONDS.fullmatch(text.strip('" \t'))
    return int(digits[1]) if digits else 0


def _moment(text: str) -> float | None:
    try:
        parts = parsedate_tz(text)
        return parts and mktime_tz(parts)
    except (ValueError, OverflowError):
        return None
