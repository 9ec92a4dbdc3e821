import threading

import pytest

from cardgate.model.keys import Key
from tests.discovery.world import CARD, HOST, KEYS, codes, message, reply
from tests.e2e.harness.cards import KEY, Signer


def behind_an_etag(card):
    """As the Python server does, whose ETag leaves out the signatures."""
    headers = {"etag": '"same"', "cache_control": "max-age=60"}
    return lambda r: reply(status=304) if "if-none-match" in r.headers else reply(card, **headers)


@pytest.mark.parametrize("kid", [KEY.kid, "next"])
async def test_an_agent_keeps_working_when_its_key_rotates_behind_an_etag(world, site, kid):
    for signer in (KEY, Signer(kid), Signer(kid)):
        site.routes[CARD] = behind_an_etag(site.card(signer=signer))
        site.routes[KEYS] = reply(signer.jwks, cache_control="max-age=1")
        world.now += 2
        found = await world.find(site)
        assert (found.report.trust, found.report.key_thumbprint) == ("domain", signer.thumbprint)
    assert "the signer was" in message(found, "card.changed")


async def test_a_new_card_is_not_judged_by_old_keys(world, site):
    site.routes[KEYS] = reply(KEY.jwks, cache_control="max-age=3600")
    site.publish()
    await world.find(site)
    signer = Signer()
    site.routes[KEYS] = reply(signer.jwks)
    site.publish(signer=signer)
    world.now += 300
    assert (await world.find(site)).report.key_thumbprint == signer.thumbprint


async def test_a_newly_listed_key_is_not_judged_by_the_old_card(world, site):
    site.routes[CARD] = behind_an_etag(site.card(signer=None))
    await world.find(site)
    site.routes[CARD] = behind_an_etag(site.card())
    world.rule(keys=world.write("keys.json", KEY.jwks))
    assert (await world.find(site)).report.trust == "trusted"
    assert site.asked(KEYS) == []


async def test_a_failing_signature_is_fetched_afresh_once_in_a_while(world, site):
    site.routes[CARD] = reply(site.card("/a", "/b") | {"name": "Edited"})
    for path in ("/a", "/b", "/a"):
        world.now += 1
        assert codes(await world.find(site.origin + path)) == ["signature.invalid"]
    assert (len(site.asked()), len(site.asked(KEYS))) == (2, 2)
    assert site.asked()[1].headers["cache-control"] == "no-cache"
    site.publish("/a")
    world.now += 10
    assert (await world.find(site.origin + "/a")).report.trust == "domain"


async def test_a_signature_that_only_leaves_a_url_out_is_not_fetched_again(world, site):
    site.routes[CARD] = reply(site.card() | {"url": site.origin + "/old"})
    for _ in range(3):
        assert (await world.find(site)).report.trust == "unverified"
        world.now += 20
    assert (len(site.asked()), len(site.asked(KEYS))) == (1, 1)


async def test_many_signatures_on_a_small_card_are_tried_off_the_event_loop(
    world, site, monkeypatch
):
    card = site.card()
    site.routes[CARD] = reply(card | {"signatures": card["signatures"] * 8})
    threads = set()
    monkeypatch.setattr(Key, "verifies", lambda *_: threads.add(threading.current_thread()))
    assert codes(await world.find(site)) == ["signature.invalid"]
    assert len(threads) == 1
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("code", ["signature.untrusted", "card.pin_mismatch"])
async def test_an_agent_cannot_escape_its_keys_or_pin_by_having_no_card(world, site, code):
    demand = {
        "signature.untrusted": {"keys": world.write("keys.json", KEY.jwks)},
        "card.pin_mismatch": {"pin": "sha256:" + "0" * 64},
    }[code]
    world.rule(**demand)
    assert codes(await world.find(site)) == ["card.missing"]
    world.use(findings={"card.missing": "tag"}, agents=[{"match": HOST, **demand}])
    assert codes(await world.find(site)) == ["card.missing", code]


async def test_a_result_ends_when_its_key_expires(world, site):
    site.routes[KEYS] = reply({"keys": [KEY.jwks["keys"][0] | {"exp": world.now + 50}]})
    site.publish()
    assert codes(await world.find(site)) == []
    world.now += 50
    assert world.directory.cached(world.query(site)) is None
    assert "signature.invalid" in codes(await world.find(site))


async def test_agents_share_a_key_set(world, site):
    for name in "ab":
        site.publish(f"/{name}", at=f"/{name}{CARD}")
        assert codes(await world.find(f"{site.origin}/{name}")) == []
    assert len(site.asked(KEYS)) == 1


@pytest.mark.parametrize(
    ("answer", "says"),
    [
        (reply(status=404), "answered 404"),
        (reply(status=302, location="/elsewhere"), "a redirect"),
        (reply(b"[]"), "is unusable"),
        (reply(b"{}".ljust(2 << 20)), "over 1 MiB"),
    ],
    ids=["missing", "redirect", "junk", "large"],
)
async def test_keys_that_cannot_be_had_are_named_and_soon_asked_for_again(
    world, site, answer, says
):
    site.publish()
    site.routes[KEYS], site.routes["/elsewhere"] = answer, reply(KEY.jwks)
    assert says in message(await world.find(site), "signature.unverified")
    site.routes[KEYS] = reply(KEY.jwks)
    world.now += 5
    assert codes(await world.find(site)) == []


@pytest.mark.parametrize(
    ("host", "scheme", "trust"),
    [
        ("keys.one.test", "https", "domain"),
        ("keys.two.test", "https", "unverified"),
        ("keys.one.test", "http", "unverified"),
    ],
)
async def test_keys_come_only_from_the_cards_domain_over_https(world, site, host, scheme, trust):
    keys = await world.site(host, scheme)
    site.routes[CARD] = reply(KEY.sign(site.card(), keys.origin + KEYS))
    assert (await world.find(site)).report.trust == trust
    assert bool(keys.requests) == (trust == "domain")


async def test_keys_never_come_from_a_more_private_address(world, site):
    keys = await world.site("keys.one.test")
    keys.publish()
    await world.find(keys)  # Not even if they are cached for a neighbour of theirs.
    asked = len(keys.requests)
    world.dialer.pretended[HOST] = "10.0.0.1"
    card = KEY.sign(site.card(), keys.origin + KEYS)
    site.routes[CARD] = reply(card)
    copy, _ = await world.review(site.origin + CARD, card)
    for result in (copy, await world.find(site)):
        assert "more private" in message(result, "signature.unverified")
    assert len(keys.requests) == asked
