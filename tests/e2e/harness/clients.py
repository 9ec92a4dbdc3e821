"""Clients that go through a proxy: httpx, a bare socket, and HTTP/2 with trailers."""

import http.client
import json
import socket
import ssl
from dataclasses import dataclass, field

import h2.config
import h2.connection
import h2.events
import httpx

from tests.e2e.harness.waiting import PATIENCE

MESSAGE = {"messageId": "message-1", "role": "ROLE_USER", "parts": [{"text": "Hello"}]}
SERVICE = "lf.a2a.v1.A2AService"


def rpc(method="SendMessage", **params):
    """A JSON-RPC request."""
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": {"message": MESSAGE} | params}


def protobuf_field(number, content):
    """A length-delimited field."""
    size, prefix = len(content), bytes([number << 3 | 2])
    while size > 127:
        prefix, size = prefix + bytes([size & 127 | 128]), size >> 7
    return prefix + bytes([size]) + content


def grpc_frame(message):
    return b"\0" + len(message).to_bytes(4) + message


@dataclass
class Answer:
    status: int
    headers: httpx.Headers
    body: bytes = b""
    trailers: httpx.Headers = field(default_factory=httpx.Headers)

    def json(self):
        return json.loads(self.body)

    @property
    def verdict(self):
        return self.headers.get("cardgate-verdict")

    @property
    def trust(self):
        return self.headers.get("cardgate-trust")

    @property
    def id(self):
        return self.headers.get("cardgate-id")

    @property
    def findings(self):
        return set(self.headers.get("cardgate-findings", "").replace(",", " ").split())

    @property
    def grpc_status(self):
        return self.trailers.get("grpc-status") or self.headers.get("grpc-status")


class Wire:
    """A socket to the proxy, for bytes that no HTTP library would write. A context manager."""

    def __init__(self, address, ca_file):
        self.socket = socket.create_connection(address, PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._ca_file, self._reader = ca_file, _Shared(self.socket)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._reader.file.close()
        self.socket.close()

    def connect(self, authority, extra=""):
        """Sends CONNECT. `extra` is more header lines, each with its CRLF."""
        self.send(f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{extra}\r\n".encode())
        response = http.client.HTTPResponse(self._reader, method="CONNECT")
        response.begin()
        body = b"" if response.status == 200 else response.read()
        return Answer(response.status, httpx.Headers(response.getheaders()), body)

    def start_tls(self, sni, alpn=("http/1.1",)):
        context = ssl.create_default_context(cafile=self._ca_file)
        context.check_hostname = sni is not None
        context.set_alpn_protocols(alpn)
        self._reader.file.close()
        self.socket = context.wrap_socket(self.socket, server_hostname=sni)
        self._reader = _Shared(self.socket)

    def send(self, data):
        self.socket.sendall(data)

    def receive(self):
        """The next bytes, or none once the peer has closed or reset the connection."""
        try:
            return self._reader.file.read1(1 << 18)
        except (ConnectionError, ssl.SSLError):
            return b""

    def receive_until(self, marker=None):
        """What arrives until it holds `marker`, or else until the connection ends."""
        data = b""
        while not (marker and marker in data) and (chunk := self.receive()):
            data += chunk
        return data

    def answer(self, method="POST"):
        """The next HTTP/1 response. Raises ConnectionError if the peer closes instead."""
        response = http.client.HTTPResponse(self._reader, method=method)
        response.begin()
        return Answer(response.status, httpx.Headers(response.getheaders()), response.read())


class _Shared:
    """One read buffer for all responses; http.client would make and close one for each."""

    def __init__(self, sock):
        self.file = sock.makefile("rb")

    def makefile(self, _mode):
        return self

    def close(self):
        pass

    def flush(self):
        pass

    def __getattr__(self, name):
        return getattr(self.file, name)


class Http2:
    """HTTP/2 on a Wire that has reached its agent. `answers` fill as `pump` is called."""

    def __init__(self, wire, authority, scheme="https"):
        self.wire, self.authority, self.scheme = wire, authority, scheme
        settings = h2.config.H2Configuration(validate_outbound_headers=False)
        self.h2 = h2.connection.H2Connection(settings)
        self.h2.initiate_connection()
        self.answers, self.ended = {}, set()

    def request(self, method, path, headers=(), body=b"", end=True):
        """Begins a stream, and returns its id."""
        stream = self.h2.get_next_available_stream_id()
        head = {":method": method, ":scheme": self.scheme, ":authority": self.authority}
        fields = httpx.Headers(headers).multi_items()
        self.h2.send_headers(stream, [*head.items(), (":path", path), *fields], end and not body)
        self.answers[stream] = Answer(0, httpx.Headers())
        self.send(stream, body, end and bool(body))
        return stream

    def send(self, stream, data, end=False):
        data = memoryview(data)
        while data and stream not in self.ended:
            room = min(self.h2.local_flow_control_window(stream), self.h2.max_outbound_frame_size)
            if room > 0:
                self.h2.send_data(stream, bytes(data[:room]))
                data = data[room:]
            else:
                self.pump()
        if end and stream not in self.ended:
            self.h2.end_stream(stream)
        self.wire.send(self.h2.data_to_send())

    def pump(self):
        self.wire.send(self.h2.data_to_send())
        if not (data := self.wire.receive()):
            raise ConnectionError("the proxy closed the connection")
        for event in self.h2.receive_data(data):
            match event:
                case h2.events.ResponseReceived(stream_id=stream):
                    (_, status), *fields = event.headers
                    self.answers[stream].status = int(status)
                    self.answers[stream].headers = httpx.Headers(fields)
                case h2.events.DataReceived(stream_id=stream):
                    self.answers[stream].body += event.data
                    self.h2.acknowledge_received_data(event.flow_controlled_length, stream)
                case h2.events.TrailersReceived(stream_id=stream):
                    self.answers[stream].trailers = httpx.Headers(list(event.headers))
                case h2.events.StreamEnded() | h2.events.StreamReset():
                    self.ended.add(event.stream_id)

    def answer(self, stream):
        """The whole response. Its status is 0 if the stream was reset before one came."""
        while stream not in self.ended:
            self.pump()
        return self.answers[stream]


class Client:
    """A context manager. `http` is an httpx client that keeps its connections alive."""

    def __init__(self, proxy):
        self.proxy = proxy
        self.http = httpx.Client(
            proxy=proxy.url,
            verify=ssl.create_default_context(cafile=proxy.ca_file),
            trust_env=False,
            timeout=PATIENCE,
            limits=httpx.Limits(max_connections=None),
        )
        self._wires = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        for wire in self._wires:
            wire.close()

    def request(self, method, url, **options):
        response = self.http.request(method, url, **options)
        return Answer(response.status_code, response.headers, response.content)

    def get(self, url, **options):
        return self.request("GET", url, **options)

    def call(self, url, method="SendMessage", /, *, version="1.0", headers=(), **params):
        """A JSON-RPC call. `version=None` sends no A2A-Version."""
        fields = _with_version(version, headers)
        return self.request("POST", url, json=rpc(method, **params), headers=fields)

    def send(self, url, binding="JSONRPC", *, version="1.0", headers=(), tenant=None):
        """SendMessage of 1.0 on any binding, to the URL of an interface."""
        if binding == "JSONRPC":
            params = {"tenant": tenant} if tenant else {}
            return self.call(url, version=version, headers=headers, **params)
        if binding == "HTTP+JSON":
            url += f"/{tenant}/message:send" if tenant else "/message:send"
            fields = _with_version(version, headers)
            return self.request("POST", url, json={"message": MESSAGE}, headers=fields)
        message = protobuf_field(1, tenant.encode()) if tenant else b""
        message += protobuf_field(2, protobuf_field(1, MESSAGE["messageId"].encode()))
        return self.grpc(url, "SendMessage", message, version=version, headers=headers)

    def grpc(self, url, method, message=b"", *, version="1.0", headers=(), service=SERVICE):
        connection = self.http2(url)
        fields = [("content-type", "application/grpc"), ("te", "trailers")]
        fields += _with_version(version, headers)
        stream = connection.request("POST", f"/{service}/{method}", fields, grpc_frame(message))
        return connection.answer(stream)

    def wire(self):
        """A socket to the proxy on which nothing has been said."""
        self._wires.append(Wire(self.proxy.address, self.proxy.ca_file))
        return self._wires[-1]

    def tunnel(self, url, *, sni=..., alpn=("http/1.1",)):
        """A socket after CONNECT and, for https, after TLS."""
        url, wire = httpx.URL(url), self.wire()
        answer = wire.connect(url.netloc.decode())
        assert answer.status == 200, answer
        if url.scheme == "https":
            wire.start_tls(url.host if sni is ... else sni, alpn)
        return wire

    def http2(self, url):
        """HTTP/2 in a tunnel: by ALPN for https, by prior knowledge for http."""
        parts = httpx.URL(url)
        return Http2(self.tunnel(url, alpn=("h2",)), parts.netloc.decode(), parts.scheme)


def _with_version(version, headers):
    fields = httpx.Headers(headers).multi_items()
    return fields if version is None else [("A2A-Version", version), *fields]
