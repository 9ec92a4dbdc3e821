"""A refusal as a native error of the caller's binding.

It reaches a model, so it is made of the catalogue's fixed text and never of a finding's message.
"""

import json
from base64 import b64encode
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from google.rpc import code_pb2, error_details_pb2, status_pb2

from cardgate.call.errors import DOMAIN, UNSUPPORTED_OPERATION, VERSION_NOT_SUPPORTED, Error
from cardgate.call.grpc import is_grpc
from cardgate.call.operations import V1
from cardgate.call.record import Call
from cardgate.model.catalogue import Code
from cardgate.model.finding import Verdict
from cardgate.model.http import Request, Response
from cardgate.model.interface import Binding

_EXPLAINED = 3
"""gRPC clients cap metadata at 8 KiB, and the message is there twice."""
_GRPC_MESSAGE_SAFE = "".join(chr(c) for c in range(0x20, 0x7F) if chr(c) != "%")


def refusal(
    call: Call | None, verdict: Verdict, audit_id: str, request: Request | None
) -> Response:
    """Without Cardgate-* and Content-Length headers. With no call, a plain HTTP error."""
    codes = verdict.blocking_codes or verdict.codes
    subject = "call" if call else "request"
    message = f"cardgate refused this {subject} {_advice(codes)} Audit id: {audit_id}"
    metadata = {"refusedBy": "cardgate", "findings": ",".join(codes), "auditId": audit_id}
    is_version = any(code.startswith("version.") for code in codes)
    error = VERSION_NOT_SUPPORTED if is_version else UNSUPPORTED_OPERATION

    if call.target.binding is Binding.GRPC if call else request and is_grpc(request.fields):
        status = code_pb2.FAILED_PRECONDITION if call else code_pb2.PERMISSION_DENIED
        return _grpc(status, message, error, metadata, request)
    if call is None:
        return _plain(codes, message, audit_id)

    info = {
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": error.reason,
        "domain": DOMAIN,
        "metadata": metadata,
    }
    if call.target.binding is Binding.JSONRPC:
        fault = {"code": error.code, "message": message, "data": [info]}
        reply = {"jsonrpc": "2.0", "id": call.rpc_id, "error": fault}
        if not call.streaming:
            return _json(200, reply)
        # Go and .NET take a JSON answer to a streaming call for an empty stream.
        event = b"data: %b\n\n" % json.dumps(reply).encode()
        return Response(200, [(b"content-type", b"text/event-stream"), _NO_STORE], event)

    # Java's streaming client turns 403 into a fixed authentication error.
    body: dict[str, Any] = {
        "error": {
            "code": 400,
            "status": "FAILED_PRECONDITION",
            "message": message,
            "details": [info],
        }
    }
    if call.dialect != V1 or call.version != V1:
        body |= {"code": error.code, "message": message, "type": error.name}
    return _json(400, body)


_NO_STORE = (b"cache-control", b"no-store")


@lru_cache(256)
def _advice(codes: tuple[Code, ...]) -> str:
    meanings = " ".join(f"{code.meaning} {code.remedy}" for code in codes[:_EXPLAINED])
    return f"({', '.join(codes)}). {meanings}"


def _json(status: int, body: dict[str, Any]) -> Response:
    headers = [(b"content-type", b"application/json"), _NO_STORE]
    return Response(status, headers, json.dumps(body).encode())


def _plain(codes: tuple[Code, ...], message: str, audit_id: str) -> Response:
    status = 403
    if Code.DESTINATION_MISMATCH in codes:
        status = 421
    elif Code.CALL_TOO_LARGE in codes:
        status = 413
    fault = {"code": status, "message": message, "findings": codes, "id": audit_id}
    return _json(status, {"error": fault})


def _grpc(
    code: int, message: str, error: Error, metadata: dict[str, str], request: Request | None
) -> Response:
    status = status_pb2.Status(code=code, message=message)
    info = error_details_pb2.ErrorInfo(reason=error.reason, domain=DOMAIN, metadata=metadata)
    status.details.add().Pack(info)
    asked = request.fields.get(b"content-type", b"").lower() if request else b""
    kinds = (b"application/grpc-web-text", b"application/grpc-web")
    headers = [
        (b"content-type", next(filter(asked.startswith, kinds), b"application/grpc")),
        (b"grpc-status", b"%d" % code),
        (b"grpc-message", quote(message, safe=_GRPC_MESSAGE_SAFE).encode()),
        (b"grpc-status-details-bin", b64encode(status.SerializeToString()).rstrip(b"=")),
    ]
    return Response(200, headers)
