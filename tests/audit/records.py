"""Records as the gate makes them, and logs written by the real writer."""

import asyncio
import json

from cardgate.audit import AuditLog
from cardgate.audit.keys import load_audit_key, read_keys
from cardgate.audit.verify import verify

URL = "https://tides.example/a2a"
CARD_URL = "https://tides.example/.well-known/agent-card.json"
DIGEST = "sha256:" + "5c" * 32
THUMBPRINT = "k" * 43


def id_of(number):
    return f"{(number + 1) * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}"


def call(number=0, **changes):
    return {
        "id": id_of(number),
        "client": "local",
        "url": URL,
        "binding": "JSONRPC",
        "version": "1.0",
        "operation": "SendMessage",
        "tenant": None,
        "message_id": f"message-{number}",
        "task_id": None,
        "context_id": None,
        "trace_id": None,
        "body_size": 1024,
        "body_sha256": "ab" * 32,
        "card_url": CARD_URL,
        "card_digest": DIGEST,
        "trust": "trusted",
        "key_thumbprint": THUMBPRINT,
        "verdict": "allow",
        "would_block": False,
        "findings": [],
        "policy_digest": "sha256:" + "0f" * 32,
    } | changes


def result(number=0, **changes):
    return {
        "id": id_of(number),
        "status": 200,
        "error": None,
        "task_id": f"task-{number}",
        "state": "TASK_STATE_COMPLETED",
        "events": 1,
        "bytes": 512,
        "first_byte_ms": 11.5,
        "duration_ms": 12.25,
        "ended": "complete",
    } | changes


def egress(number=0, **changes):
    return {
        "id": id_of(number),
        "action": "refused",
        "client": "local",
        "host": "paste.example",
        "port": 443,
        "verdict": "block",
        "would_block": False,
        "findings": ["destination.denied"],
        "details": [ruling("destination.denied", "paste.example is not allowed.")],
    } | changes


def card(**changes):
    return {
        "action": "checked",
        "url": CARD_URL,
        "digest": DIGEST,
        "name": "Tides",
        "trust": "trusted",
        "key_thumbprint": THUMBPRINT,
        "payload_form": "served",
        "verdict": "allow",
        "findings": [],
    } | changes


def ruling(code, message, action="block", path=None):
    return {"code": code, "action": action, "path": path, "message": message}


def started(state_dir, warnings=None):
    warn = print if warnings is None else warnings.append
    log = AuditLog(state_dir / "audit.jsonl", load_audit_key(state_dir, None), warn)
    log.start()
    return log


def write_log(state_dir, *steps):
    """One run of a writer. A step is `(event, fields)`, or a function of the log."""

    async def run():
        log = started(state_dir)
        for step in steps:
            step(log) if callable(step) else log.write(*step)
        log.close()

    asyncio.run(run())
    return state_dir / "audit.jsonl"


def calls(numbers):
    return [("call", call(number)) for number in numbers]


def rotation(to):
    def rotate(log):
        (to.parent / "audit.jsonl").rename(to)
        log.reopen()

    return rotate


def strictly_read(path):
    """As a tool reads it that knows nothing of cardgate: every line must be JSON."""
    return [json.loads(line) for line in path.read_text("ascii").splitlines()]


def verified(state_dir, *paths):
    keys = read_keys(state_dir / "audit-key.pub.pem")
    return verify(paths or [state_dir / "audit.jsonl"], keys)


def texts(remarks):
    return [remark.text for remark in remarks.kept]
