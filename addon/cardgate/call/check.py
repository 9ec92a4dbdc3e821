"""A call against the interfaces that its agent's card declares."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from cardgate.call.operations import V03, V1
from cardgate.call.record import Call
from cardgate.call.version import contradicts, mismatch
from cardgate.model.catalogue import Code
from cardgate.model.display import printable
from cardgate.model.finding import Finding
from cardgate.model.http import Request
from cardgate.model.interface import Binding, Interface


class Checked(NamedTuple):
    findings: tuple[Finding, ...]
    version: str | None
    tenant: str | None
    add_version: bytes | None
    """The value for A2A-Version, in place of an absent or empty header."""


class _Fit(NamedTuple):
    """The call as one interface would read it."""

    interface: Interface
    dialect: str | None
    version: str
    tenant: str
    consistent: bool
    """No place in the call names another tenant, and the dialect can carry this one."""

    @property
    def has_tenant(self) -> bool:
        return self.consistent and self.tenant == self.interface.tenant

    @property
    def has_version(self) -> bool:
        return self.version == self.interface.version


def check_call(
    call: Call,
    request: Request,
    interfaces: Sequence[Interface],
    authenticated: bool,
    versions: Collection[str],
    card_credentials: bool,
) -> Checked:
    """The findings beyond `call.findings`. Of the call and request, only `call.shape` matters."""
    fits = [
        _fit(call, interface, segments)
        for interface in interfaces
        if (segments := call.target.extra_segments(interface)) is not None
    ]
    if not fits:
        cause = f"The card declares no {call.target.binding} interface at this URL."
        return Checked((_finding(Code.CALL_UNDECLARED, cause),), call.version, call.tenant, None)

    fit = max(fits, key=lambda fit: (fit.has_version, fit.has_tenant))
    findings = []
    if not fit.has_tenant:
        findings.append(_wrong_tenant(fit, [f for f in fits if f.has_version] or fits))
    stated = call.version if call.version_source else None
    if stated and fit.dialect and not call.dialect and contradicts(stated, fit.dialect):
        findings.append(mismatch(stated, fit.dialect))

    add_version = None
    if not fit.has_version:
        offered = _listed(f.interface.version for f in fits)
        cause = f"The call is in {fit.version}, and the interface offers {offered}."
        findings.append(_finding(Code.VERSION_UNSUPPORTED, cause))
    elif fit.version not in versions:
        cause = f"The call is in {fit.version}, and the policy allows {_listed(versions)}."
        findings.append(_finding(Code.VERSION_UNSUPPORTED, cause))
    elif fit.version != V03 and call.version_source is None:
        findings.append(_finding(Code.VERSION_MISSING, "The call has no A2A-Version."))
        add_version = fit.version.encode()
    elif fit.version != V03 and call.version_source == "query" and stated == fit.version:
        # Few servers read the query.
        add_version = fit.version.encode()

    if call.credentials and not authenticated and not card_credentials:
        code = Code.AUTH_UNEXPECTED_CREDENTIALS
        findings.append(_finding(code, code.meaning))
    return Checked(tuple(findings), fit.version, fit.tenant or None, add_version)


def _fit(call: Call, interface: Interface, segments: tuple[str, ...]) -> _Fit:
    dialect = call.dialect
    if call.target.binding is Binding.HTTP_JSON and dialect != V1:
        if segments[-1:] == ("v1",) and (dialect or segments != (interface.tenant,)):
            dialect, segments = V03, segments[:-1]
        elif segments:
            dialect = V1
        elif dialect is None and not call.version_source:
            # The interface's own URL ends in /v1, so the path suits either dialect.
            dialect = V03 if interface.version == V03 else V1

    version = call.version if call.version_source else None
    if version is None or (dialect and contradicts(version, dialect)):
        version = dialect or V03

    tenant = "/".join(segments) or call.tenant or ""
    consistent = all(other in (None, tenant) for other in (call.tenant, call.stray_tenant))
    return _Fit(interface, dialect, version, tenant, consistent and not (tenant and version == V03))


def _wrong_tenant(fit: _Fit, fits: list[_Fit]) -> Finding:
    if not fit.consistent:
        cause = "The call names two tenants, or names one in 0.3, which has none."
    else:
        declared = _listed(_tenant(f.interface.tenant) for f in fits)
        named = "another tenant" if fit.tenant else "no tenant"
        cause = f"The call names {named}, and the card gives this URL {declared}."
    return _finding(Code.CALL_TENANT, cause)


def _tenant(tenant: str) -> str:
    return f'the tenant "{printable(tenant, 60)}"' if tenant else "no tenant"


def _listed(words: Iterable[str]) -> str:
    return " or ".join(sorted(set(words))[:8]) or "nothing"


def _finding(code: Code, cause: str) -> Finding:
    return Finding(code, f"{cause} {code.remedy}")
