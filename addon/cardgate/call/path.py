"""What a request's verb and path say, under every reading that some server gives them."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from cardgate.call.limits import MAX_CACHED_KEY
from cardgate.call.operations import GRPC_METHODS, OPERATIONS, V03, V1, Method
from cardgate.model.endpoint import Endpoint
from cardgate.model.http import Request
from cardgate.model.interface import Binding, Target
from cardgate.model.operation import Operation

_FLAGS = re.IGNORECASE | re.DOTALL
_HINT = re.compile(r"message:s|card|/tasks|a2aservice", _FLAGS)
_ROUTES = [(op, row, re.compile(row.path + r"\Z", _FLAGS)) for op, row in OPERATIONS.items()]
_CARD_03 = re.compile(r"(?<=/v1)/card\Z", _FLAGS)
_GRPC = re.compile(r"/(lf\.)?a2a\.v1\.A2AService/([^/]*)\Z", _FLAGS)
_WELL_KNOWN = re.compile(r"/\.well-known/(?:[^/]+/)?agent(?:-card)?\.json\Z", _FLAGS)
_CONTESTED = re.compile(r"//|/\.\.?(?:[/;]|\Z)|[\x00-\x1f\\#]")
_BLANKS = "".join(map(chr, range(0x21)))
_OVERRIDES = frozenset((b"x-http-method-override", b"x-http-method", b"x-method-override"))

# A slash that was sent as %2F. No decoded path holds this surrogate.
_QUOTED_SLASH = "\ud800"

_TWO_PATHS = "Servers read the path differently: write it plainly, with no //, dot segment or #."
_TWO_VERBS = "The request overrides its HTTP method."


class Route(NamedTuple):
    """An HTTP+JSON or gRPC operation that a path names."""

    target: Target
    method: Method
    task_id: str | None = None


class Place(NamedTuple):
    rpc_target: Target
    """The target if the body turns out to be JSON-RPC."""
    verb: str
    route: Route | None
    doubt: str | None
    """Why a call to here would be ambiguous."""
    versions: tuple[str, ...]
    tenants: frozenset[str]
    """The last two are from the query."""


def place_of(request: Request) -> Place:
    target = request.target
    read = _cached_place if len(target) <= MAX_CACHED_KEY else _place
    overridden = not _OVERRIDES.isdisjoint(request.fields)
    return read(request.method[:16], target, request.endpoint, overridden)


def is_card_fetch(request: Request) -> bool:
    """Whether this is a GET of a well-known card name, in any spelling."""
    if request.method.upper() != b"GET":
        return False
    if "known" not in request.endpoint.path.lower() and b"#" not in request.target:
        return False
    path = request.target.decode(errors="surrogateescape").partition("?")[0]
    return any(_WELL_KNOWN.search(reading) for reading in _readings(path))


def _place(method: bytes, target: bytes, endpoint: Endpoint, overridden: bool) -> Place:
    path, _, query = target.decode(errors="surrogateescape").partition("?")
    versions, tenants, doubt = [], set(), None
    for key, value in parse_qsl(query, keep_blank_values=True) if query else ():
        name = key.casefold().replace("_", "-").partition("[")[0]
        if name == "a2a-version":
            versions.append(value)
        elif name == "tenant":
            tenants.add(value)
            if key != name:
                tenants.add("")  # What a server that wants the exact key sees.
        elif key == "_method":
            overridden = True

    verb = method.decode("latin-1").upper()
    verb = "GET" if verb == "HEAD" else verb
    verbs = (verb, "GET", "POST") if overridden else (verb,)
    readings = _readings(path)
    found = [
        (reading, route)
        for reading in readings
        if _HINT.search(reading)
        for each in verbs
        if (route := _route(each, reading, endpoint))
    ]
    routes = [route for _, route in found]
    # The most certain reading is judged, and of those the tidiest, so that a known interface is
    # known by its odd spellings too. Any other that disagrees makes the call ambiguous.
    route = min(reversed(routes), key=lambda route: route.method.shared, default=None)
    if route and len({_tidied(other.target.endpoint.path) for other in routes}) > 1:
        # Were this left uncertain, a reading at an unknown base could excuse one at a known base.
        route = route._replace(method=route.method._replace(shared=False))
    if _CONTESTED.search(_decoded(path)) or "#" in query:
        doubt, endpoint = _TWO_PATHS, endpoint.at(_tidied(endpoint.path))
    elif route and (
        found[0][0] not in readings[:2]
        or any(other[:2] != route[:2] for other in routes)
        or not endpoint.path.startswith(route.target.endpoint.path + "/")
    ):
        doubt = _TWO_PATHS
    if overridden:
        doubt = _TWO_VERBS
    rpc_target = Target(endpoint, Binding.JSONRPC)
    return Place(rpc_target, verb, route, doubt, tuple(versions), frozenset(tenants))


_cached_place = lru_cache(16384)(_place)


def _decoded(path: str) -> str:
    return unquote(path, errors="surrogateescape")


def _readings(path: str) -> list[str]:
    """The path as routers see it. The first two are plain; the rest need a front end's tidying."""
    plain = path.partition("#")[0]
    whole = _decoded(plain).rstrip("/")
    if "%" not in path and ";" not in path and " " not in path and not _CONTESTED.search(path):
        return [whole]
    by_segment = "/".join(_decoded(s).replace("/", _QUOTED_SLASH) for s in plain.split("/"))
    readings = [whole, by_segment.rstrip("/"), _decoded(path).rstrip("/")]
    return readings + [tidied for each in readings if (tidied := _tidied(each)) != each]


def _tidied(path: str) -> str:
    segments: list[str] = []
    # Starlette's routes end in `$`, which also matches before a final newline.
    for written in path.rstrip(_BLANKS).replace("\\", "/").split("/"):
        segment = written.partition(";")[0]
        if segment == "..":
            del segments[-1:]
        elif segment not in ("", "."):
            segments.append(segment)
    return "".join("/" + segment for segment in segments)


def _route(verb: str, path: str, endpoint: Endpoint) -> Route | None:
    if match := _GRPC.search(path):
        dialect = V1 if match[1] else V03
        method = GRPC_METHODS[dialect].get(match[2].lower(), Method(Operation.OTHER, dialect))
        return Route(Target(endpoint.at(""), Binding.GRPC), method)
    for operation, row, pattern in _ROUTES:
        if (not row.verbs or verb in row.verbs) and (match := pattern.search(path)):
            target = _rest_target(endpoint, path[: match.start()])
            # `/v1` may be the prefix of 0.3, a tenant, or part of the interface's own URL.
            is_open = target.endpoint.path.endswith("/v1")
            is_new = operation is Operation.GET_EXTENDED_AGENT_CARD
            shared = row.shared or operation is Operation.SUBSCRIBE_TO_TASK
            method = Method(
                operation, None if is_open and not is_new else V1, row.streaming, shared
            )
            task_id = match.groupdict().get("task")
            return Route(target, method, task_id and task_id.replace(_QUOTED_SLASH, "/"))
    if verb == "GET" and (match := _CARD_03.search(path)):
        method = Method(Operation.GET_EXTENDED_AGENT_CARD, V03, shared=True)
        return Route(_rest_target(endpoint, path[: match.start()]), method)
    return None


def _rest_target(endpoint: Endpoint, base: str) -> Target:
    return Target(endpoint.at(base.replace(_QUOTED_SLASH, "/").rstrip("/")), Binding.HTTP_JSON)
