"""The proxy within 512 MiB.

The kernel enforces RLIMIT_DATA, which counts all private writable memory, touched or not. Each
test also checks the peak resident size, and prints it (see them with `pytest -rP`).
"""

import gzip
import itertools
import re
import shutil
import socket
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

import brotli
import pytest

from cardgate.call.inflate import zstd
from tests.call.spellings import CALL, with_data, with_text
from tests.e2e import bulk
from tests.e2e.harness import CARD_PATH, AgentServer, Raw, Reply
from tests.e2e.transports import CHUNKED, call, chunk, head, length, whole

pytestmark = pytest.mark.skipif(not shutil.which("prlimit"), reason="needs Linux and prlimit")

MIB, GIB = 1 << 20, 1 << 30
CAP = 512 * MIB
STREAMING = 200 * MIB
"""A process that holds no body, with what earlier tests have left in its heap."""
CODINGS = ["gzip", "br", "zstd"]


class Peak:
    def __init__(self, pid):
        self._folder = Path(f"/proc/{pid}")
        (self._folder / "clear_refs").write_text("5")

    @property
    def size(self):
        return int(re.search(r"VmHWM:\s*(\d+)", (self._folder / "status").read_text())[1]) * 1024


@pytest.fixture
def proxy(shared_proxy):
    return shared_proxy(prefix=["prlimit", f"--data={CAP}"])


@pytest.fixture(autouse=True)
def peak(proxy):
    peak, start = Peak(proxy.process.pid), len(proxy.console)
    yield peak
    assert proxy.process.poll() is None
    print(f"peak RSS: {peak.size // MIB} MiB")
    assert peak.size < CAP
    assert "MemoryError" not in proxy.console[start:]


@pytest.fixture
def server(authority):
    """For one test, since it keeps much of what it receives."""
    with AgentServer(authority) as server:
        yield server


def passes_in_flat_memory(gate, peak, protocol, direction, size):
    payload = bulk.transfer(gate, protocol, direction, size)
    assert payload.received == size
    # Four socket buffers lie between the two ends.
    assert payload.backlog < 64 * MIB
    assert peak.size < STREAMING


@pytest.mark.parametrize("direction", ["upload", "download"])
def test_a_gibibyte_passes_on_http1_to_a_reader_that_stalls(gate, peak, direction):
    passes_in_flat_memory(gate, peak, bulk.Http1, direction, GIB)


@pytest.mark.paths("relay")
@pytest.mark.parametrize("direction", ["upload", "download"])
def test_a_gibibyte_passes_on_http2_to_a_reader_that_stalls(gate, peak, direction):
    passes_in_flat_memory(gate, peak, bulk.Http2, direction, GIB)


@pytest.mark.paths("mitmdump")
@pytest.mark.parametrize("direction", ["upload", "download"])
@pytest.mark.parametrize("protocol", [bulk.Http1, bulk.Http2WithNoWindow])
def test_a_reader_holds_its_sender_back_inside_mitmdump(gate, peak, protocol, direction):
    passes_in_flat_memory(gate, peak, protocol, direction, 80 * MIB)


def endless(start, filler):
    return itertools.chain([start], itertools.repeat(filler))


@cache
def bomb(coding):
    """It begins as JSON, and inflates past the cap."""
    parts = [b'{"name":"', *[b"x" * MIB] * 600]
    if coding == "br":
        packer = brotli.Compressor(quality=2)
        return b"".join(map(packer.process, parts)) + packer.finish()
    if coding == "zstd":
        return zstd.compress(parts[0]) + zstd.compress(parts[1]) * 600
    packer = zlib.compressobj(wbits=31)
    start, block = (packer.compress(part) + packer.flush(zlib.Z_FULL_FLUSH) for part in parts[:2])
    return start + block * 600


def test_an_endless_card_is_refused(gate, agent):
    agent.serve(CARD_PATH, lambda _: Reply(endless(b'{"name":"', b"x" * 65536)))
    gate.refuses(gate.call(agent.rpc), agent, "card.too_large")
    gate.withholds(gate.get(agent.card_url), "card.too_large")


@pytest.mark.parametrize("coding", CODINGS)
def test_an_inflating_card_is_refused(gate, agent, coding):
    agent.serve(CARD_PATH, Reply(bomb(coding), headers={"Content-Encoding": coding}))
    gate.refuses(gate.call(agent.rpc), agent, "card.too_large")
    gate.withholds(gate.get(agent.card_url), "card.too_large")


@pytest.mark.parametrize("coding", CODINGS)
def test_an_inflating_body_is_refused(gate, agent, coding):
    answer = whole(gate, agent, call(bomb(coding), (b"Content-Encoding", coding.encode())))
    assert answer.findings == {"call.too_large"}
    agent.assert_untouched()


def test_an_endless_body_is_refused_and_not_kept(gate, server):
    agent = server.agent(tls=False)
    wire = gate.tunnel(agent.origin)
    wire.send(head(agent, call(b""), CHUNKED) + chunk(CALL[: CALL.index(b"hello")]))
    with suppress(ConnectionError):
        for piece in [chunk(b"x" * MIB)] * 100:
            wire.send(piece)
    gate.refuses(wire.answer(), agent, "call.too_large")


@pytest.mark.parametrize("filler", [b"x" * 65536, b"a: b\r\n" * 10_000], ids=["one", "many"])
def test_endless_headers_are_refused_from_either_side(gate, server, filler):
    agent = server.agent(tls=False)
    wire = gate.tunnel(agent.origin)
    wire.send(b"POST / HTTP/1.1\r\nX-Long: " + filler * 2)
    assert wire.answer().status == 431
    with pytest.raises(ConnectionError):
        for piece in endless(b"", filler):
            wire.send(piece)
    agent.assert_untouched()

    agent = server.agent()
    agent.fallback = lambda _: Raw(endless(b"HTTP/1.1 200 OK\r\nX-Long: ", filler))
    assert gate.get(agent.url("/page")).status == 502
    assert gate.call(agent.rpc).findings == {"card.unreachable"}


def concurrently(gate, server, request, count):
    """Each call arrives whole or gets a clear refusal. Returns how many arrived."""
    agent = server.agent("127.0.0.1", tls=False)
    agent.publish(signer=None)
    agent.route("/rpc", {"jsonrpc": "2.0", "id": 1, "result": {}})

    def send(wire):
        wire.send(head(agent, request, length(len(request.body))))
        wire.send(request.body)
        return wire.answer()

    with ThreadPoolExecutor(count) as pool:
        answers = list(pool.map(send, [gate.tunnel(agent.origin) for _ in range(count)]))
    refused = [answer for answer in answers if answer.verdict == "block"]
    for answer in refused:
        assert answer.findings == {"call.too_large"}
        assert answer.id in answer.json()["error"]["message"]
    digests = [request.sha256.digest() for request in agent.calls]
    assert digests == [sha256(request.body).digest()] * (count - len(refused))
    return len(digests)


def test_twenty_calls_of_60_mib_pass_or_get_a_clear_refusal(gate, server):
    request = call(with_text(b"x" * 60 * MIB)(CALL))
    arrived = concurrently(gate, server, request, 20)
    print(f"{arrived} of 20 arrived")
    assert arrived >= 1


@pytest.mark.paths("relay")
def test_calls_that_inflate_to_60_mib_are_not_all_inflated_at_once(gate, server):
    body = gzip.compress(with_text(b"x" * 60 * MIB)(CALL), 1)
    assert concurrently(gate, server, call(body, (b"Content-Encoding", b"gzip")), 10) >= 1


@pytest.mark.paths("relay")
@pytest.mark.parametrize(
    "change",
    [
        lambda: with_text(b"x" * 60 * MIB + "\U0001f600".encode()),
        lambda: with_data(b"[%b{}]" % (b"{}," * 20 * MIB)),
    ],
    ids=["four bytes a character", "twenty million objects"],
)
def test_a_60_mib_call_that_would_be_far_larger_parsed_passes(gate, server, change):
    assert concurrently(gate, server, call(change()(CALL)), 1) == 1


@pytest.mark.paths("relay")
def test_a_full_budget_leaves_room_to_inflate_one_body(gate, server):
    body = gzip.compress(with_text(b"x" * 60 * MIB)(CALL), 0)
    assert concurrently(gate, server, call(body, (b"Content-Encoding", b"gzip")), 3) == 3


@pytest.mark.paths("relay")
def test_one_http2_connection_cannot_fill_the_process_with_stalled_uploads(gate):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        connection = gate.http2(f"http://deaf.test:{deaf.getsockname()[1]}")
        connection.pump()
        h2, piece = connection.h2, b"\x89" * connection.h2.max_outbound_frame_size
        for _ in range(min(1000, h2.remote_settings.max_concurrent_streams)):
            stream = connection.request("PUT", "/blob", end=False)
            while room := min(h2.local_flow_control_window(stream), len(piece)):
                h2.send_data(stream, piece[:room])
        h2.ping(b"all read")
        connection.wire.send(h2.data_to_send())
        assert b"all read" in connection.wire.receive_until(b"all read")
