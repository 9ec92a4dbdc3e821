"""Where cardgate keeps its files."""

import os
import tempfile
from pathlib import Path

RULES = Path(__file__).parent.parent / "rules"

AUDIT_LOG = "audit.jsonl"
AUDIT_KEY = "audit-key.pem"
AUDIT_PUBLIC_KEY = "audit-key.pub.pem"
CA_CERT = "ca.pem"
CA_KEY = "ca-key.pem"
CA_BUNDLE = "ca-bundle.pem"
SNAPSHOTS = "snapshots.db"


def default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "cardgate"


def create_secret(path: Path, content: bytes) -> bytes:
    """Create an owner-only file whole, unless it exists. Returns what the file holds.

    Of several processes that start together, one wins and all get its content.
    """
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
            try:
                path.hardlink_to(draft.name)
            except FileExistsError:
                return path.read_bytes()
    return path.read_bytes()


def publish(path: Path, content: bytes) -> None:
    """Replace a world-readable file in one step, so that no reader sees half of it."""
    if path.exists() and path.read_bytes() == content:
        return
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(content)
    draft.chmod(0o644)
    draft.replace(path)
