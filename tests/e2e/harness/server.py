"""The fake agents' server: many virtual hosts, HTTP/1.1 and HTTP/2, a TLS and a plain port."""

import asyncio
import contextlib
import secrets
import threading
from http.client import responses

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import h11

from tests.e2e.harness.agent import Agent
from tests.e2e.harness.exchange import KEPT, Connection, Raw, Received, Reply, chunks_of


class AgentServer:
    """Runs on a thread of its own. A context manager."""

    def __init__(self, authority, address="127.0.0.1"):
        self.authority, self.address = authority, address
        self.connections = []
        self.agents = {}
        self._contexts = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        tls = self.authority.server_context(self.address, "localhost")
        tls.sni_callback = self._choose_certificate
        self._listeners = [
            self.run(asyncio.start_server(self._accept, self.address, ssl=context, backlog=1024))
            for context in (tls, None)
        ]
        self.tls_port, self.plain_port = (s.sockets[0].getsockname()[1] for s in self._listeners)
        return self

    def __exit__(self, *_):
        self.run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def agent(self, host=None, *, under="test", tls=True, alpn=("h2", "http/1.1"), context=None):
        """A new host, by default with a name that no proxy has seen.

        `context` replaces its TLS settings, as for a wrong certificate or mutual TLS.
        """
        host = host or f"x{secrets.token_hex(5)}.{under}"
        if tls:
            self._contexts[host] = context or self.authority.server_context(host, alpn=alpn)
        self.agents[host] = Agent(self, host, tls)
        return self.agents[host]

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def settle(self):
        """Returns once what has reached the server's sockets has been recorded."""
        self.run(asyncio.sleep(0.005))

    def _choose_certificate(self, session, name, default):
        session.sni = name
        session.context = self._contexts.get(name, default)

    async def _close(self):
        for listener in self._listeners:
            listener.close()
            listener.abort_clients()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def receive(self, request):
        """Records a request now, and returns the coroutine that answers it."""
        agent = self.agents.get(request.host) or self.agents.get(request.connection.sni)
        if agent is None:
            return asyncio.sleep(0, Reply(status=404))
        agent.requests.append(request)
        return agent.respond(request)

    async def _accept(self, reader, writer):
        connection = Connection(getattr(writer.get_extra_info("ssl_object"), "sni", None))
        self.connections.append(connection)
        protocol = None
        try:
            while data := await reader.read(1 << 18):
                if len(connection.raw) < KEPT:
                    connection.raw += data
                if protocol is None:
                    kind = _Http2 if data.startswith(b"PRI * HTTP/2") else _Http1
                    protocol = kind(self, connection, writer)
                protocol.feed(data)
                await asyncio.sleep(0)  # lets the handler drop what it has read
        except (h11.RemoteProtocolError, h2.exceptions.ProtocolError):
            connection.stray = data
        except (OSError, asyncio.CancelledError):
            pass
        finally:
            connection.closed = True
            writer.close()
            for task in protocol.tasks.values() if protocol else ():
                task.cancel()


class _Http1:
    """Reads on while it answers, so that a pipelined or smuggled request is recorded too."""

    def __init__(self, server, connection, writer):
        self.server, self.connection, self.writer = server, connection, writer
        self.parser, self.request, self.upgraded, self.tasks = None, None, False, {}
        self._restart(b"")

    def _restart(self, data):
        self.parser = h11.Connection(h11.SERVER, max_incomplete_event_size=1 << 20)
        if data:
            self.parser.receive_data(data)

    def feed(self, data):
        if self.upgraded:
            return
        self.parser.receive_data(data)
        while (event := self.parser.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Request):
                self._begin(event)
            elif isinstance(event, h11.Data):
                self.request.add(bytes(event.data))
            else:
                self.request.add(None)
                self._restart(self.parser.trailing_data[0])
        is_between = self.parser.their_state is h11.IDLE
        self.connection.stray = self.parser.trailing_data[0] if is_between else b""

    def _begin(self, head):
        host, fields = dict(head.headers).get(b"host", b""), head.headers.raw_items()
        request = Received(self.connection, "1.1", head.method, head.target, host, fields)
        if self.parser.they_are_waiting_for_100_continue:
            self.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self.request, before = request, self.tasks.get("last")
        answer = self.server.receive(request)
        self.tasks["last"] = asyncio.create_task(self._answer(request, answer, before))

    async def _answer(self, request, answer, before):
        reply = await answer
        if before:
            await before
        with contextlib.suppress(OSError):
            is_raw = isinstance(reply, Raw)
            async for chunk in chunks_of(reply.data if is_raw else _encode(request, reply)):
                # After a 101, what the peer sends is only in `connection.raw`.
                self.upgraded |= is_raw and chunk.startswith(b"HTTP/1.1 101")
                self.writer.write(chunk)
                await self.writer.drain()
                await asyncio.sleep(0)
            if reply.close if is_raw else request.headers.get("connection") == "close":
                self.writer.close()


def _lines(first, fields):
    lines = [first, *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


async def _encode(request, reply):
    status = f"HTTP/1.1 {reply.status} {responses.get(reply.status, 'Other')}"
    whole = isinstance(reply.body, bytes) and not reply.trailers
    if reply.status in (204, 304):
        yield _lines(status, reply.headers)
    elif whole:
        head = _lines(status, {"content-length": len(reply.body)} | reply.headers)
        yield head if request.method == "HEAD" else head + reply.body
    elif "content-length" in reply.headers:
        yield _lines(status, reply.headers)
        async for chunk in chunks_of(reply.body):
            yield chunk
    else:
        yield _lines(status, reply.headers | {"transfer-encoding": "chunked"})
        async for chunk in chunks_of(reply.body):
            if chunk:
                yield b"%x\r\n%b\r\n" % (len(chunk), chunk)
        yield _lines("0", reply.trailers)


class _Http2:
    def __init__(self, server, connection, writer):
        self.server, self.connection, self.writer = server, connection, writer
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        self.h2.initiate_connection()
        self.requests, self.tasks, self.window_opened = {}, {}, asyncio.Event()

    def feed(self, data):
        for event in self.h2.receive_data(data):
            match event:
                case h2.events.RequestReceived(stream_id=stream):
                    self._begin(stream, event.headers)
                case h2.events.DataReceived(stream_id=stream):
                    self.requests[stream].add(event.data)
                    self.h2.acknowledge_received_data(event.flow_controlled_length, stream)
                case h2.events.StreamEnded(stream_id=stream):
                    self.requests[stream].add(None)
                case h2.events.StreamReset(stream_id=stream) if stream in self.tasks:
                    self.tasks[stream].cancel()
                case h2.events.WindowUpdated() | h2.events.RemoteSettingsChanged():
                    self.window_opened.set()
        self.writer.write(self.h2.data_to_send())

    def _begin(self, stream, headers):
        head = dict(headers)
        fields = [(name, value) for name, value in headers if not name.startswith(b":")]
        host = head.get(b":authority") or head[b"host"]
        request = Received(self.connection, "2", head[b":method"], head[b":path"], host, fields)
        self.requests[stream] = request
        self.tasks[stream] = asyncio.create_task(self._answer(stream, self.server.receive(request)))

    async def _flush(self):
        self.writer.write(self.h2.data_to_send())
        await self.writer.drain()
        await asyncio.sleep(0)

    async def _answer(self, stream, answer):
        reply = await answer
        head = [(":status", str(reply.status)), *reply.headers.items()]
        only_head = reply.body == b"" and not reply.trailers
        with contextlib.suppress(OSError, h2.exceptions.ProtocolError):
            self.h2.send_headers(stream, head, end_stream=only_head)
            await self._flush()
            if only_head:
                return
            async for chunk in chunks_of(reply.body):
                await self._send(stream, memoryview(chunk))
            if reply.trailers:
                self.h2.send_headers(stream, reply.trailers.items(), end_stream=True)
            else:
                self.h2.end_stream(stream)
            await self._flush()

    async def _send(self, stream, data):
        while data:
            room = min(self.h2.local_flow_control_window(stream), self.h2.max_outbound_frame_size)
            if room <= 0:
                self.window_opened.clear()
                await self.window_opened.wait()
                continue
            self.h2.send_data(stream, bytes(data[:room]))
            data = data[room:]
            await self._flush()
