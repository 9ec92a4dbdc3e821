"""The audit log: writing, verifying and querying it."""

from cardgate.audit.log import AuditLog
from cardgate.audit.reader import default_logs, read_records
from cardgate.audit.record import AuditError

__all__ = ["AuditError", "AuditLog", "default_logs", "read_records"]
