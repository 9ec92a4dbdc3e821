"""One GET, through the dialer, with nothing implied and everything bounded."""

import asyncio
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import aiohttp
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from cardgate.card import MAX_CARD_BYTES
from cardgate.dial import Dialer, DialError, Reach
from cardgate.dial.dialer import cause
from cardgate.discovery import limits
from cardgate.discovery.answer import Answer, Failure, Fault, Source
from cardgate.discovery.sharing import Allowance
from cardgate.model.catalogue import Code
from cardgate.model.endpoint import Address, Endpoint
from cardgate.model.limits import MAX_HEAD

_FIELDS = {
    "A2A-Version": "1.0",
    "Accept": "application/json, */*;q=0.1",
    "Accept-Encoding": "gzip",
    "User-Agent": "cardgate",
}
_UNRESERVED_AND_DELIMITERS = "%/:?@[]!$&'()*+,;="


class _Handler(ResponseHandler):
    """Counts what aiohttp does not: a head as a whole, interim answers, chunk framing."""

    received = 0
    allowed = MAX_HEAD

    def data_received(self, data: bytes) -> None:
        if self.received > self.allowed and self.transport:
            self.transport.abort()
            return
        self.received += len(data)
        super().data_received(data)
        if self._payload is not None and self._payload.total_bytes:
            self.allowed = limits.MAX_WIRE

    def close(self) -> None:
        # A polite TLS shutdown would let the server hold the descriptor.
        self.abort()


class _Connector(aiohttp.BaseConnector):
    """Makes the one connection of one fetch."""

    def __init__(
        self, dialer: Dialer, endpoint: Endpoint, reach: Reach, client_cert: Path | None
    ) -> None:
        super().__init__(force_close=True)
        self._client_cert = client_cert
        self._dialer, self._endpoint, self._reach = dialer, endpoint, reach
        self._spent = False
        self.address: Address | None = None

    async def _create_connection(self, req: Any, traces: Any, timeout: Any) -> ResponseHandler:
        if self._spent:  # aiohttp would try a GET again after a disconnection.
            raise aiohttp.ServerDisconnectedError
        self._spent = True
        scheme, host, port, _ = self._endpoint
        secure = scheme == "https"
        try:
            sock, self.address = await self._dialer.connect(host, port, self._reach, tunnel=secure)
        except DialError as error:
            raise _NoConnection(str(error)) from None
        handler = _Handler(self._loop)
        try:
            await self._loop.create_connection(
                lambda: handler,
                sock=sock,
                ssl=self._dialer.tls(self._client_cert) if secure else None,
                server_hostname=host if secure else None,
            )
        except ssl.SSLCertVerificationError as error:
            raise _NoConnection(cause(error)) from None
        return handler


class _NoConnection(Exception):
    """Not an OSError, which aiohttp would wrap or retry."""


class Fetcher:
    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        dialer.tls()  # Loading the system's roots would otherwise hold up the first call.
        self._arriving = Allowance(
            "bytes of large cards to receive", limits.MAX_ARRIVING, limits.MAX_ARRIVING_PER_HOST
        )

    async def get(
        self, source: Source, reach: Reach, fields: Mapping[str, str]
    ) -> Answer | Failure:
        """Raises Busy. A client certificate is shown only to a host that will not talk without."""
        got = await self._attempt(source, reach, fields, None)
        # nginx completes the handshake, and then says 400.
        refused = got.fault is Fault.NO_HTTP if isinstance(got, Failure) else got.status == 400
        client_cert = dict(reach.client_certs).get(source.endpoint.host)
        if refused and client_cert and source.endpoint.scheme == "https":
            return await self._attempt(source, reach, fields, client_cert)
        return got

    async def _attempt(
        self, source: Source, reach: Reach, fields: Mapping[str, str], client_cert: Path | None
    ) -> Answer | Failure:
        """No text of aiohttp's errors is passed on: it may quote the query."""
        patience = reach.policy.limits.discovery_timeout
        connector = _Connector(self._dialer, source.endpoint, reach, client_cert)
        fault: Fault | None = Fault.NO_HTTP
        try:
            async with asyncio.timeout(patience):
                return await self._exchange(connector, source, fields)
        except _NoConnection as error:
            what, fault = f"could not be fetched: {error}", Fault.NO_CONNECTION
        except TimeoutError:
            what, fault = f"did not answer in full within {patience:g} s", Fault.TIMEOUT
        except aiohttp.ClientPayloadError:
            what, fault = "broke off its answer", None
        except aiohttp.ClientError:
            what = f"gave no HTTP/1 answer with a head under {MAX_HEAD // 1024} KiB"
        except OSError as error:
            what = f"could not be fetched: {cause(error)}"
        except aiohttp.http.HttpProcessingError:
            what, fault = "framed its answer wrongly", None
        return Failure(Code.CARD_UNREACHABLE, what, fault, connector.address)

    async def _exchange(
        self, connector: _Connector, source: Source, fields: Mapping[str, str]
    ) -> Answer | Failure:
        headers = {**_FIELDS, **fields}
        headers |= {
            name.decode(): value.decode(errors="replace") for name, value in source.credentials
        }
        parent = self._dialer.parent if source.endpoint.scheme == "http" else None
        if parent and parent.authorization:
            headers["Proxy-Authorization"] = parent.authorization.decode()
        async with (
            aiohttp.ClientSession(
                connector=connector,
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                timeout=aiohttp.ClientTimeout(),
                max_field_size=limits.MAX_FIELD,
                max_headers=limits.MAX_FIELDS,
            ) as session,
            session.get(
                URL(quote(source.url, _UNRESERVED_AND_DELIMITERS, errors="replace"), encoded=True),
                headers=headers,
                allow_redirects=False,
                proxy=parent.url if parent else None,
            ) as response,
        ):
            got = response.headers
            joined = {name.lower(): ", ".join(got.getall(name)) for name in got}
            body = b""
            if response.status // 100 == 2:
                body = await self._body(source.endpoint.host, response)
            return Answer(response.status, joined, body, connector.address)

    async def _body(self, host: str, response: aiohttp.ClientResponse) -> bytes:
        """At most one byte more than a card may have."""
        body, taken = bytearray(), 0
        try:
            while (room := MAX_CARD_BYTES + 1 - len(body)) and (
                chunk := await response.content.read(room)
            ):
                body += chunk
                if len(body) > limits.LARGE:
                    self._arriving.take(host, len(body) - taken)
                    taken = len(body)
        finally:
            self._arriving.give_back(host, taken)
        return bytes(body)
