"""The errors of A2A, by name, JSON-RPC code and ErrorInfo reason (A2A 5.4, 9.5)."""

from typing import NamedTuple

DOMAIN = "a2a-protocol.org"


class Error(NamedTuple):
    name: str
    code: int
    reason: str


UNSUPPORTED_OPERATION = Error("UnsupportedOperationError", -32004, "UNSUPPORTED_OPERATION")
VERSION_NOT_SUPPORTED = Error("VersionNotSupportedError", -32009, "VERSION_NOT_SUPPORTED")

_ERRORS = (
    Error("TaskNotFoundError", -32001, "TASK_NOT_FOUND"),
    Error("TaskNotCancelableError", -32002, "TASK_NOT_CANCELABLE"),
    Error("PushNotificationNotSupportedError", -32003, "PUSH_NOTIFICATION_NOT_SUPPORTED"),
    UNSUPPORTED_OPERATION,
    Error("ContentTypeNotSupportedError", -32005, "CONTENT_TYPE_NOT_SUPPORTED"),
    Error("InvalidAgentResponseError", -32006, "INVALID_AGENT_RESPONSE"),
    Error("ExtendedAgentCardNotConfiguredError", -32007, "EXTENDED_AGENT_CARD_NOT_CONFIGURED"),
    Error("ExtensionSupportRequiredError", -32008, "EXTENSION_SUPPORT_REQUIRED"),
    VERSION_NOT_SUPPORTED,
    Error("InvalidRequestError", -32600, "INVALID_REQUEST"),
    Error("MethodNotFoundError", -32601, "METHOD_NOT_FOUND"),
    Error("InvalidParamsError", -32602, "INVALID_PARAMS"),
    Error("InternalError", -32603, "INTERNAL_ERROR"),
    Error("JSONParseError", -32700, "JSON_PARSE"),
)

ERROR_NAMES: dict[object, str] = {key: error.name for error in _ERRORS for key in error}
"""An error's name, from its code, its reason or the name itself."""
