import asyncio
import json
from contextlib import asynccontextmanager

import grpc
import httpx
import pytest
from a2a.client.transports.grpc import GrpcTransport
from a2a.client.transports.jsonrpc import JsonRpcTransport
from a2a.client.transports.rest import RestTransport
from a2a.compat.v0_3.jsonrpc_transport import CompatJsonRpcTransport
from a2a.compat.v0_3.rest_transport import CompatRestTransport
from a2a.types import a2a_pb2
from a2a.utils.errors import UnsupportedOperationError, VersionNotSupportedError
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import RequestReceived

from cardgate.call import Recogniser, refusal
from cardgate.model.catalogue import Action, Code
from cardgate.model.finding import Finding, Outcome, Ruling, Verdict
from tests.call.spellings import CALL, GRPC, JSON, request_of

AUDIT_ID = "ab" * 16
SEND = a2a_pb2.SendMessageRequest(
    message={"message_id": "m", "role": "ROLE_USER", "parts": [{"text": "hello"}]}
)


def blocked(*codes):
    rulings = tuple(Ruling(Finding(code, "REMOTE TEXT"), Action.BLOCK) for code in codes)
    return Verdict(Outcome.BLOCK, rulings)


def refuse(method, target, headers, body, verdict):
    request = request_of(method, target, headers)
    return refusal(Recogniser(request, False, 1 << 20).finish(body), verdict, AUDIT_ID, request)


@asynccontextmanager
async def http_client(transport, verdict):
    def answer(request):
        sent = request.method.encode(), request.url.raw_path, request.headers.raw, request.content
        response = refuse(*sent, verdict)
        return httpx.Response(response.status, headers=response.headers, content=response.body)

    async with httpx.AsyncClient(transport=httpx.MockTransport(answer)) as client:
        yield transport(client, a2a_pb2.AgentCard(), "http://127.0.0.1")


@asynccontextmanager
async def grpc_client(transport, verdict):
    async def serve(reader, writer):
        connection = H2Connection(H2Configuration(client_side=False))
        connection.initiate_connection()
        while data := await reader.read(65536):
            for event in connection.receive_data(data):
                if isinstance(event, RequestReceived):
                    response = refuse(b"POST", dict(event.headers)[b":path"], GRPC, b"", verdict)
                    headers = [(b":status", b"%d" % response.status), *response.headers]
                    connection.send_headers(event.stream_id, headers, end_stream=True)
            writer.write(connection.data_to_send())
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            yield transport(channel, None)
        server.close_clients()


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    ("codes", "error"),
    [
        ([Code.CARD_MISSING], UnsupportedOperationError),
        ([Code.VERSION_MISMATCH], VersionNotSupportedError),
        (list(Code), VersionNotSupportedError),
    ],
)
@pytest.mark.parametrize(
    "transport",
    [JsonRpcTransport, RestTransport, GrpcTransport, CompatJsonRpcTransport, CompatRestTransport],
)
async def test_the_official_client_raises_the_typed_error(transport, codes, error, streaming):
    connect = grpc_client if transport is GrpcTransport else http_client
    async with connect(transport, blocked(*codes)) as client:
        with pytest.raises(error) as raised:
            await (
                anext(client.send_message_streaming(SEND))
                if streaming
                else client.send_message(SEND)
            )
    assert all(word in str(raised.value) for word in [*codes, AUDIT_ID, codes[0].remedy])
    assert "REMOTE TEXT" not in str(raised.value)


def test_a_json_rpc_refusal_keeps_the_id_and_lists_the_codes():
    response = refuse(b"POST", b"/", JSON, CALL, blocked(Code.CALL_DENIED, Code.CALL_TENANT))
    reply = json.loads(response.body)
    assert (response.status, reply["id"]) == (200, 1)
    metadata = reply["error"]["data"][0]["metadata"]
    assert (metadata["findings"], metadata["auditId"]) == ("call.denied,call.tenant", AUDIT_ID)
    assert b"REMOTE TEXT" not in response.body


@pytest.mark.parametrize(
    ("code", "status"),
    [(Code.TEXT_HIDDEN, 403), (Code.DESTINATION_MISMATCH, 421), (Code.CALL_TOO_LARGE, 413)],
)
def test_what_is_no_call_gets_a_plain_error(code, status):
    response = refusal(None, blocked(code), AUDIT_ID, None)
    assert (response.status, json.loads(response.body)["error"]["findings"]) == (status, [code])
    as_grpc = refuse(b"POST", b"/a.B/C", GRPC, b"", blocked(code))
    assert (as_grpc.status, dict(as_grpc.headers)[b"grpc-status"]) == (200, b"7")
