import asyncio
import gzip
import json

import psutil
import pytest

from tests.discovery.world import CARD, FencedDialer, codes, hang, message, reply, until

MIB = 1 << 20
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def endless(start, piece, pause=0):
    async def answer(request):
        request.writer.write(start)
        while True:
            request.writer.write(piece)
            await request.writer.drain()
            await asyncio.sleep(pause)

    return answer


async def test_a_fetch_states_its_version_and_nothing_of_the_caller(world, site, monkeypatch):
    decoy = await world.site("127.0.0.1", "http")
    monkeypatch.setenv("https_proxy", decoy.origin)
    site.publish(headers={"set_cookie": "a=b"})
    await world.find(site, credentials=((b"authorization", b"SECRET"),))
    world.now += 1000
    await world.find(site)
    assert [request.headers["a2a-version"] for request in site.asked()] == ["1.0", "1.0"]
    assert all({"cookie", "authorization"}.isdisjoint(r.headers) for r in site.requests)
    assert decoy.requests == []


@pytest.mark.parametrize(
    "frame",
    [
        lambda body: reply(gzip.compress(body), content_encoding="gzip"),
        lambda body: reply(body, content_type="text/html"),
        lambda body: reply(b"\xef\xbb\xbf" + body, content_type="text/html"),
        lambda body: reply(body, content_length=None),
        lambda body: reply(body.ljust(MIB)),
        lambda body: reply(body, content_security_policy="x" * 12_000),
        lambda body: b"HTTP/1.1 103 Early Hints\r\n\r\n" + reply(body),
        lambda body: CHUNKED + b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body),
    ],
)
async def test_a_card_is_read_however_it_is_framed(world, site, frame):
    site.routes[CARD] = frame(json.dumps(site.card()).encode())
    assert codes(await world.find(site)) == []


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (reply(b"{}".ljust(MIB + 1)), "card.too_large"),
        (reply(gzip.compress(b" " * 20 * MIB), content_encoding="gzip"), "card.too_large"),
        (endless(b"HTTP/1.1 200 OK\r\n\r\n{", b" " * 65536), "card.too_large"),
        (endless(CHUNKED, b"1000\r\n" + b"{" * 4096 + b"\r\n"), "card.too_large"),
        (endless(b"HTTP/1.1 200 OK\r\nX: ", b"x" * 4096), "card.unreachable"),
        (endless(b"HTTP/1.1 200 OK\r\n", b"X: y\r\n" * 100), "card.unreachable"),
        (endless(b"", b"HTTP/1.1 103 Early Hints\r\n\r\n" * 100), "card.unreachable"),
        (endless(CHUNKED + b"1\r\n{\r\n1;", b"x" * 65536), "card.unreachable"),
        (endless(CHUNKED + b"1\r\n{\r\n0\r\n", b"X: y\r\n" * 1000), "card.unreachable"),
        (CHUNKED + b"zz\r\n", "card.unreachable"),
        (endless(b"HTTP/1.1 404 No\r\n\r\n", b"x" * 65536), "card.missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_an_outsize_answer_is_cut_off_without_the_deadline(world, site, answer, code):
    world.use(limits={"discovery_timeout": "5m"})
    site.routes[CARD] = answer
    assert codes(await world.find(site)) == [code]
    await until(lambda: not site.connections)


@pytest.mark.parametrize("answer", [hang, endless(b"HTTP/1.1 200 OK\r\n\r\n", b" ", 0.02)])
async def test_a_slow_answer_ends_at_the_deadline(world, site, answer):
    world.use(limits={"discovery_timeout": 0.3})
    site.otherwise = answer
    assert "did not answer" in message(await world.find(site), "card.unreachable")
    assert len(site.requests) <= 1
    await until(lambda: not site.connections)


async def test_no_descriptor_outlives_its_fetch(world, site):
    wrong = await world.site(certified_as="other.test")
    site.publish()
    await world.find(site)
    await until(lambda: not site.connections)
    before = psutil.Process().num_fds()
    for answer in (reply(status=500), b"junk\r\n", b"", endless(CHUNKED, b"1\r\n{\r\nzz\r\n")):
        world.now += 4000
        site.routes[CARD] = answer
        for each in (site, wrong):
            assert codes(await world.find(each)) == ["card.unreachable"]
    await until(lambda: psutil.Process().num_fds() <= before)


async def test_a_handshake_that_never_ends_leaves_no_descriptor(world):
    world.use(limits={"discovery_timeout": 0.2})
    mute = await world.site(scheme="http")
    before = psutil.Process().num_fds()
    assert codes(await world.find(f"https://{mute.host}:{mute.port}")) == ["card.unreachable"]
    await until(lambda: psutil.Process().num_fds() <= before)


async def test_a_parent_proxy_gets_its_password_and_the_agent_does_not(world, site):
    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def tunnel(request):
        reader, writer = await asyncio.open_connection("127.0.0.1", site.port)
        request.writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(request.reader, writer), pipe(reader, request.writer))

    parent, plain = await world.site("127.0.0.1", "http"), await world.site("127.0.0.1", "http")
    parent.routes[f"127.0.0.1:{site.port}"] = tunnel
    parent.routes[plain.origin + CARD] = reply(plain.card(signer=None))
    site.publish()
    ports = world.dialer.ports
    world.dialer = FencedDialer(world.ca, f"http://user:word@127.0.0.1:{parent.port}")
    world.dialer.ports = ports
    await world.restart()

    assert codes(await world.find(site)) == []
    assert codes(await world.find(plain)) == ["signature.missing"]
    assert [r.headers["proxy-authorization"] for r in parent.requests] == ["Basic dXNlcjp3b3Jk"] * 3
    assert all("proxy-authorization" not in request.headers for request in site.requests)
    assert plain.requests == []
