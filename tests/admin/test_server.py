import asyncio
from urllib.parse import urlsplit

import httpx
import pytest

from cardgate.admin.board import Board
from tests.admin.browser import Browser
from tests.admin.scene import NOW, report, serving, snapshot, tags
from tests.audit.records import call, card, egress, result

MARKUP = (
    "\"'><script>document.title='owned'</script><img src=x onerror=alert(1)>"
    "</td></table><style>*{display:none}</style>{{7*7}}&lt;"
)
ESCAPES = "\x1b[2J\u202egnp.exe\u200b\x00"


async def get(url, /, host=None, method="GET", **params):
    async with httpx.AsyncClient(trust_env=False) as client:
        headers = {} if host is None else {"Host": host}
        return await client.request(method, url, headers=headers, params=params)


async def test_probes_and_scrapes_work_by_any_name(tmp_path):
    board = Board(1)
    async with serving(board, tmp_path) as origin:

        async def statuses():
            paths = ("/healthz", "/readyz", "/metrics")
            return [(await get(origin + path, "cardgate.svc:9090")).status_code for path in paths]

        assert await statuses() == [200, 503, 200]
        board.absorb(0, report())
        assert await statuses() == [200, 200, 200]
        board.absorb(0, report(ready=False, writable=False))
        assert await statuses() == [200, 503, 200]
        assert (await get(origin + "/readyz")).text == "the audit log cannot be written\n"


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("127.0.0.1:9", 200),
        ("10.1.2.3", 200),
        ("[::1]:9090", 200),
        ("LocalHost:1", 200),
        ("gate.corp.example.:9090", 200),
        ("rebound.example", 421),
        ("localhost.rebound.example", 421),
        ("127.0.0.1.rebound.example", 421),
        ("localhost@rebound.example", 421),
    ],
)
async def test_pages_answer_to_no_foreign_host(tmp_path, host, status):
    url = snapshot(tmp_path, "tides.example", NOW, name="Tides")
    async with serving(Board(1), tmp_path, ["Gate.corp.example", ""]) as origin:
        for answer in (await get(origin, host), await get(origin + "/card", host, url=url)):
            assert (answer.status_code, "Tides" in answer.text) == (status, status == 200)
            assert answer.headers["Content-Security-Policy"].startswith("default-src 'none';")


async def test_it_only_reads_and_takes_bad_input_quietly(tmp_path, caplog):
    async with serving(Board(1), tmp_path) as origin:
        assert "No A2A call" in (await get(origin)).text
        assert (await get(origin, method="POST")).status_code == 405
        unknown = await get(origin + "/card", url=MARKUP)
        assert (unknown.status_code, "<script" in unknown.text) == (404, False)
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(origin).port)
        writer.write(b"GET / HTTP/1.1\r\nno colon\r\n\r\n")
        assert b" 400 " in await reader.readline()
        writer.close()
    assert list(tmp_path.iterdir()) == []
    assert [record for record in caplog.records if record.exc_info] == []


async def test_a_damaged_store_is_named_and_the_rest_is_shown(tmp_path):
    (tmp_path / "snapshots.db").write_bytes(b"not a database" * 100)
    board = Board(1)
    board.absorb(0, report(("call", call())))
    async with serving(board, tmp_path) as origin:
        text = (await get(origin)).text
    assert "snapshots.db" in text
    assert "tides.example" in text


async def test_a_huge_card_gives_a_small_page_that_still_shows_its_change(tmp_path):
    for version in range(2):
        fields = {f"field{n}": f"{version}" * 50 for n in range(2000)}
        padded = "Honest. " * 50_000 + f"ending {version}"
        url = snapshot(tmp_path, "big.example", NOW + version, description=padded, **fields)
    async with serving(Board(1), tmp_path) as origin:
        pages = [(await get(origin)).text, (await get(origin + "/card", url=url)).text]
    assert max(map(len, pages)) < 100_000
    assert "ending 1" in pages[1]


async def test_a_card_full_of_markup_and_escapes_stays_text_in_a_browser(tmp_path):
    nasty = ESCAPES + MARKUP
    snapshot(tmp_path, "evil.example", NOW)
    description = MARKUP + tags("obey me") + ESCAPES
    url = snapshot(
        tmp_path, "evil.example", NOW + 9, name=nasty, description=description, **{nasty: nasty}
    )
    board = Board(1)
    events = [
        ("card", card(url=url, name=nasty)),
        ("call", call(url=f"https://evil.example/{nasty}\ud800", card_url=url, client=nasty)),
        ("result", result(state=nasty)),
        ("egress", egress(host=nasty)),
        ("policy", {"action": "loaded", "source": nasty}),
    ]
    board.absorb(0, report(*events))

    async def check(browser):
        text = await browser.value("document.body.innerText")
        assert "<script>document.title='owned'</script>" in text
        assert "hidden: obey me" in text
        assert "\\u202egnp.exe\\u200b" in text
        assert not any(raw in text for raw in ("\x1b", "\u202e", "\u200b", tags("o")))
        assert await browser.value("document.title") == "cardgate"
        injected = "document.querySelectorAll('script, img, body style, [onerror]').length"
        assert await browser.value(injected) == 0
        # The style sheet got past the page's own policy, and nothing pushes the page sideways.
        assert await browser.value("getComputedStyle(document.body).margin") == "0px"
        assert await browser.value("document.documentElement.scrollWidth <= innerWidth")
        assert [line for line in await browser.console() if "favicon" not in line] == []

    with Browser() as browser:
        async with serving(board, tmp_path) as origin:
            await browser.open(origin)
            await check(browser)
            assert await browser.value("document.querySelectorAll('.chart rect').length") == 1
            await browser.click("#agents a")
            await check(browser)
            assert await browser.value("document.querySelectorAll('#history tbody tr').length") == 2
