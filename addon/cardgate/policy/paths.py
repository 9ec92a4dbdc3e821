"""The most that any server might make of a path."""

from urllib.parse import unquote


def loose_segments(path: str) -> tuple[str, ...]:
    """A normal path without the differences that some server ignores.

    Those are letter case, a second layer of percent-encoding, backslashes for slashes,
    `;parameters`, padding, and empty or `.` segments.
    """
    folded = unquote(path, errors="surrogateescape").casefold().replace("\\", "/")
    names = (segment.partition(";")[0].strip() for segment in folded.split("/"))
    return tuple(name for name in names if name not in ("", "."))


def climbs(path: str) -> bool:
    """Whether a path may leave its own prefix. Servers differ on where it then arrives."""
    return (".." in path or "%" in path) and ".." in loose_segments(path)
