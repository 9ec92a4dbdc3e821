"""How a proxy was asked to run."""

from dataclasses import dataclass
from pathlib import Path

from cardgate.model.state import AUDIT_LOG


class SetupError(Exception):
    """The proxy cannot start. The text says why."""


@dataclass(frozen=True, slots=True)
class Settings:
    policy: str
    state_dir: Path
    audit: str | None = None
    audit_key: Path | None = None
    upstream_proxy: str | None = None
    upstream_ca: Path | None = None
    resolve: tuple[str, ...] = ()
    listen: str = "127.0.0.1:8080"
    transparent: tuple[str, ...] = ()
    admin: str | None = None
    ca_cert: Path | None = None
    ca_key: Path | None = None
    workers: int = 1
    relay: bool = True
    end_with_stdin: bool = False
    """For a private proxy, which must not outlive a parent that is killed."""

    @property
    def audit_file(self) -> Path | None:
        """None for standard output."""
        return None if self.audit == "-" else Path(self.audit or self.state_dir / AUDIT_LOG)
