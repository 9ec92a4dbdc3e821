"""Where a target's card may be, and whether a card is the one."""

from cardgate.discovery.answer import Source
from cardgate.discovery.limits import MAX_CANDIDATES
from cardgate.discovery.query import Query
from cardgate.model.endpoint import DEFAULT_PORTS, Endpoint, is_loopback
from cardgate.model.interface import Binding, Interface, Target
from cardgate.policy import Rule

CARD_NAME = "/.well-known/agent-card.json"
OLDER_NAME = "/.well-known/agent.json"


def is_insecure(endpoint: Endpoint, rule: Rule) -> bool:
    return endpoint.scheme == "http" and not rule.allow_http and not is_loopback(endpoint.host)


def candidates(query: Query, taught: Endpoint | None = None) -> list[Source]:
    """In the order in which to try them."""
    if url := query.rule.card_url_for(query.target.endpoint.host):
        named = query.rule.card_credentials
        return [Source.parse(url, tuple(c for c in query.credentials if c[0].lower() in named))]
    places = _places(query.target)
    urls = [place.at(place.path + name) for name in (CARD_NAME, OLDER_NAME) for place in places]
    del urls[MAX_CANDIDATES:]
    if taught and taught not in urls:
        urls.append(taught)
    return list(map(Source.at, urls))


def _places(target: Target) -> list[Endpoint]:
    endpoint = target.endpoint
    places = [endpoint.at("")]
    if target.binding is Binding.GRPC:
        for scheme in ("https", endpoint.scheme):
            places.append(Endpoint(scheme, endpoint.host, DEFAULT_PORTS[scheme]))
        return list(dict.fromkeys(places))
    # However deep the path, two fetches are left for the older name.
    path = endpoint.path
    while path and len(places) < MAX_CANDIDATES - 2:
        places.append(endpoint.at(path))
        path = path.rpartition("/")[0].rstrip("/")
    return places


def fits(interface: Interface, query: Query) -> bool:
    """Whether the call is for this very interface, and not for a neighbour that shares its URL."""
    extra = query.target.extra_segments(interface)
    if extra is None:
        return False
    if interface.version == "0.3" and extra in ((), ("v1",)):
        return not query.tenant or query.tenant == interface.tenant
    if extra:
        return extra[0] == interface.tenant
    return interface.tenant == (query.tenant or "")
