"""What is known of a call. These are msgspec structs because one is built for every call."""

from collections.abc import Hashable

from msgspec import Struct

from cardgate.model.catalogue import Code
from cardgate.model.finding import Finding
from cardgate.model.interface import Target
from cardgate.model.operation import Operation

type RpcId = str | int | float | None


class Ambiguous(ValueError):
    """A message cannot be parsed, or has two readings. The text is fixed and names the cause."""


def ambiguity(cause: str) -> Finding:
    return Finding(Code.CALL_AMBIGUOUS, f"{cause} {Code.CALL_AMBIGUOUS.remedy}")


class Content(Struct, gc=False):
    """What the gate reads of a body, on any binding."""

    tenant: str | None = None
    message_id: str | None = None
    task_id: str | None = None
    context_id: str | None = None
    webhooks: tuple[str, ...] = ()
    rpc_id: RpcId = None


class Call(Struct, gc=False):
    target: Target
    operation: Operation
    streaming: bool = False
    dialect: str | None = None
    """None where only the interface can tell."""
    certain: bool = True
    """False for a name shared with other protocols, sent with no A2A-Version."""
    probe: bool = False
    """Not certain, but worth a discovery."""
    version: str | None = None
    """Major.Minor as stated, or else as implied. None if what was stated is unusable."""
    tenant: str | None = None
    """From the body or query. A tenant in the path shows only against an interface."""
    message_id: str | None = None
    task_id: str | None = None
    context_id: str | None = None
    trace_id: str | None = None
    webhooks: tuple[str, ...] = ()
    rpc_id: RpcId = None
    findings: tuple[Finding, ...] = ()
    version_source: str | None = None
    """`header` or `query`; None if no version was stated."""
    stray_tenant: str | None = None
    """Named where servers do not look for this verb, so it may contradict but never satisfy."""
    credentials: bool = False

    @property
    def shape(self) -> Hashable:
        """All that `check_call` depends on."""
        return (
            self.target,
            self.operation,
            self.dialect,
            self.tenant,
            self.stray_tenant,
            self.version,
            self.version_source,
            self.credentials,
            self.certain,
            self.probe,
            self.findings,
        )
