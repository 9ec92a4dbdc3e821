"""The URLs in a card: what each is for, and whether the card may point there."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from cardgate.card.document import Json, Object
from cardgate.card.notes import Notes, Place, shown
from cardgate.card.shape import either_shape, fold
from cardgate.card.terms import Terms
from cardgate.model.catalogue import Code
from cardgate.model.endpoint import Endpoint, address_of
from cardgate.model.interface import Binding, Interface, major_minor

INTERFACE, PROVIDER, PAGE = "interface", "provider", "page"

_BINDINGS = {"jsonrpc": Binding.JSONRPC, "httpjson": Binding.HTTP_JSON, "grpc": Binding.GRPC}
_BARE_GRPC = re.compile(r"(?:dns:///|grpc://)?([^/?#]+)/?")
_OTHER_SCHEME = re.compile(r"([a-z][a-z0-9+.-]{0,30})://", re.IGNORECASE | re.ASCII)
_TLS_SCHEMES = frozenset({"https", "wss", "grpcs", "mqtts", "amqps"})
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


@dataclass(frozen=True, slots=True)
class Link:
    role: str
    """INTERFACE, PROVIDER, PAGE, or the name of a credential field, such as tokenUrl."""
    url: str
    place: Place
    endpoint: Endpoint | None = None
    fault: str = ""
    """Why there is no endpoint."""

    @property
    def is_followed(self) -> bool:
        """Whether clients send calls or credentials there."""
        return self.role not in (PROVIDER, PAGE)


def read_links(fields: Object, notes: Notes) -> tuple[tuple[Link, ...], tuple[Interface, ...]]:
    """The URLs and the usable interfaces of a normalised card, however invalid it is."""
    links, interfaces = [], []
    for entry, place, binding_key, is_new in _interface_entries(fields):
        url = entry.get("url")
        if not isinstance(url, str):
            continue
        binding = _binding(entry.get(binding_key), (place, binding_key), notes)
        version = _version(entry.get("protocolVersion"), place, notes) if is_new else "0.3"
        tenant = entry.get("tenant", "") if is_new else ""
        address, is_bare = _as_http(url, binding)
        link = _link(INTERFACE, url, (place, "url"), address)
        links.append(link)
        if link.endpoint and binding and version and isinstance(tenant, str):
            interfaces.append(Interface(link.endpoint, binding, version, tenant, is_bare))
    for name in ("securitySchemes", "authentication"):
        _find_credential_urls(fields.get(name), (None, name), links)
    provider = fields.get("provider")
    if isinstance(provider, dict) and isinstance(url := provider.get("url"), str) and url:
        address = url if "://" in url else f"https://{url}"
        links.append(_link(PROVIDER, url, ((None, "provider"), "url"), address.strip()))
    for name, shape in either_shape().fields.items():
        if shape.says("x-role") == "link" and isinstance(url := fields.get(name), str) and url:
            links.append(Link(PAGE, url, (None, name)))
    return tuple(links), tuple(dict.fromkeys(interfaces))


def _interface_entries(fields: Object) -> Iterator[tuple[Object, Place, str, bool]]:
    """Each entry with its place, the key of its binding, and whether it has the 1.0 shape."""

    def listed(name: str, binding_key: str) -> Iterator[tuple[Object, Place, str, bool]]:
        entries = fields.get(name)
        for index, entry in enumerate(entries if isinstance(entries, list) else ()):
            if isinstance(entry, dict):
                yield entry, ((None, name), index), binding_key, name == "supportedInterfaces"

    yield from listed("supportedInterfaces", "protocolBinding")
    main = {"url": fields.get("url"), "preferredTransport": fields.get("preferredTransport")}
    main["preferredTransport"] = main["preferredTransport"] or Binding.JSONRPC.value
    yield main, None, "preferredTransport", False
    yield from listed("additionalInterfaces", "transport")


def _binding(label: Json, place: Place, notes: Notes) -> Binding | None:
    if not isinstance(label, str) or not label:
        return None
    binding = _BINDINGS.get(re.sub(r"[-+_ ]", "", label[:20].lower()))
    if binding is None:
        message = "is not JSONRPC, HTTP+JSON or GRPC, so no call can be matched to it."
    elif binding != label:
        message = f'is read as "{binding}", which only some clients do. Spell it so.'
    else:
        return binding
    notes.add(Code.CARD_NONCONFORMING, f'The binding "{shown(label)}" {message}', place)
    return binding


def _version(label: Json, entry: Place, notes: Notes) -> str | None:
    if not label:
        return "0.3"  # as the Python SDK reads it
    version = major_minor(label) if isinstance(label, str) else None
    if version is None:
        message = "This is not a version, so no call can be matched to it. Write it as 1.0."
        notes.add(Code.CARD_NONCONFORMING, message, (entry, "protocolVersion"))
    return version


def _as_http(url: str, binding: Binding | None) -> tuple[str, bool]:
    """An interface's address as an HTTP URL, and whether it leaves open the use of TLS."""
    if binding in (Binding.JSONRPC, Binding.HTTP_JSON):
        return url, False
    if bare := _BARE_GRPC.fullmatch(url):
        return f"https://{bare[1]}", True
    if scheme := _OTHER_SCHEME.match(url):
        secure = scheme[1].lower() in _TLS_SCHEMES
        return ("https://" if secure else "http://") + url[scheme.end() :], False
    return url, False


def _link(role: str, url: str, place: Place, address: str) -> Link:
    if len(address) > 8192:
        return Link(role, url, place, fault="it is over 8,192 characters long")
    try:
        return Link(role, url, place, Endpoint.parse(address))
    except ValueError as error:
        return Link(role, url, place, fault=shown(str(error)))


@cache
def _credential_fields() -> dict[str, str]:
    fields = either_shape().descendants()
    return {fold(name): name for name, shape in fields if shape.says("x-role") == "credential"}


def _find_credential_urls(value: Json, place: Place, links: list[Link]) -> None:
    # By name at any depth: the JavaScript SDK serves schemes in a nesting of its own.
    if isinstance(value, list):
        for index, item in enumerate(value):
            _find_credential_urls(item, (place, index), links)
    elif isinstance(value, dict):
        for key, member in value.items():
            if not isinstance(member, str):
                _find_credential_urls(member, (place, key), links)
            elif member and (role := _credential_fields().get(fold(key))):
                links.append(_link(role, member, (place, key), member))


def check_links(links: tuple[Link, ...], terms: Terms, notes: Notes) -> None:
    if not terms.is_secure(terms.url):
        notes.add(
            Code.INTERFACE_INSECURE,
            f"The card came over plain HTTP from {terms.url.origin}, so anyone on the path could "
            "have written it. Use HTTPS, or set allow_http in the agent's rule.",
        )
    for link in links:
        if link.role == INTERFACE:
            _check_interface(link, terms, notes)
        elif link.role == PROVIDER:
            _check_provider(link, terms, notes)
        elif link.is_followed:
            _check_credential_url(link, terms, notes)


def _check_interface(link: Link, terms: Terms, notes: Notes) -> None:
    def report(code: Code, text: str) -> None:
        if not notes.is_full(code):
            notes.add(code, f'The interface "{_label(link)}" {text}', link.place)

    if link.endpoint is None:
        report(Code.INTERFACE_FOREIGN, f"is unusable: {link.fault}. Advertise a full https:// URL.")
        return
    host = link.endpoint.host
    address = address_of(host)
    is_own = terms.owns(host)
    if address is not None and address.is_unspecified:
        report(
            Code.INTERFACE_FOREIGN,
            "is unusable: the server published its listen address. Have it advertise the URL at "
            "which clients reach it.",
        )
        return
    if not is_own:
        report(
            Code.INTERFACE_FOREIGN,
            f"is not on the domain of {terms.url.host}, which served the card. Have the agent "
            f"advertise its public URL, or add {host} to its rule's extra_hosts.",
        )
    if terms.is_secure(link.endpoint):
        return
    if is_own and terms.url.scheme == "https":
        report(
            Code.INTERFACE_INSECURE,
            "is not HTTPS, though the card came over HTTPS. The server is probably behind a TLS "
            "terminator: have it advertise its public https:// URL.",
        )
    else:
        report(
            Code.INTERFACE_INSECURE,
            "is not HTTPS. Have the agent advertise an https:// URL, or set allow_http in its "
            "rule.",
        )


def _check_provider(link: Link, terms: Terms, notes: Notes) -> None:
    if link.endpoint is None or not terms.owns(link.endpoint.host):
        notes.add(
            Code.PROVIDER_MISMATCH,
            f'The provider "{_label(link)}" is not on the domain of {terms.url.host}, so it is '
            "only a claim. If it is right, add its host to the rule's extra_hosts.",
            link.place,
        )


def _check_credential_url(link: Link, terms: Terms, notes: Notes) -> None:
    # Any domain will do, as most agents use an identity provider's; so will a templated host.
    if link.url[:8].lower() == "https://" or _OWN_PATH.fullmatch(link.url):
        return
    if link.endpoint is None or not terms.is_secure(link.endpoint):
        notes.add(
            Code.INTERFACE_INSECURE,
            f'The {link.role} "{_label(link)}" is not HTTPS, so credentials would travel in the '
            "clear. Have the agent advertise an https:// URL, or set allow_http in its rule.",
            link.place,
        )


def _label(link: Link) -> str:
    """The URL without a password or query, since messages are logged."""
    return shown(re.sub(r"[^/]*@", "", re.split(r"[?#]", link.url[:300])[0]))
