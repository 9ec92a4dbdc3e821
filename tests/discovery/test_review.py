import asyncio

import pytest

from tests.discovery.world import CARD, HOST, KEYS, codes, reply
from tests.e2e.harness.cards import KEY, Signer, hidden, interface, legacy_card


async def test_a_poisoned_copy_is_caught_and_changes_no_verdict(world, site):
    site.publish()
    found = await world.find(site)
    for _ in range(3):
        world.now += 2
        report, _ = await world.review(site.origin + CARD, site.card(name="A" + hidden("obey")))
        assert codes(report) == ["text.hidden"]
    assert await world.find(site) is found
    assert len(site.asked()) == 2
    assert len(world.records) == len(world.snapshots().history(site.origin + CARD)) == 1


async def test_a_clean_copy_vouches_for_nothing(world, site):
    site.publish(name="A" + hidden("obey"))
    report, _ = await world.review(site.origin + CARD, site.card())
    assert codes(report) == world.records == world.snapshots().latest() == []
    assert not world.knows(site.origin + "/rpc")
    assert codes(await world.find(site)) == ["text.hidden"]


async def test_identical_bytes_are_read_and_checked_once(world, site):
    card = site.publish()
    first, second = [await world.review(site.origin + CARD, card) for _ in range(2)]
    assert first.report is second.report
    assert (await world.find(site)).report.card is first.report.card
    assert [request.target for request in site.requests] == [CARD, KEYS]


async def test_many_clients_may_fetch_a_large_card_at_once(world, site):
    card = site.publish(description="Plain words. " * 20_000)
    reviews = await asyncio.gather(*(world.review(site.origin + CARD, card) for _ in range(50)))
    assert [codes(report) for report, _ in reviews] == [[]] * 50
    assert len(site.asked()) == 1


async def test_a_changed_copy_triggers_revalidation(world, site):
    site.publish()
    await world.find(site)
    await world.review(site.origin + CARD, site.publish(name="New"))
    assert (await world.find(site)).report.card.name == "New"


@pytest.mark.parametrize(
    ("host", "path", "taught"),
    [
        ("cards.one.test", f"/x{CARD}", True),
        ("cards.two.test", f"/x{CARD}", False),
        ("cards.one.test", "/x/card.json", False),
    ],
)
async def test_a_copy_teaches_a_well_known_url_on_the_same_domain(world, site, host, path, taught):
    elsewhere = await world.site(host)
    card = elsewhere.publish(interface(site.origin + "/rpc"), at=path)
    assert codes(await world.find(site, probe=True)) == ["card.missing"]
    await world.review(elsewhere.origin + path, card)
    assert codes(await world.find(site, probe=True)) == ([] if taught else ["card.missing"])


@pytest.mark.parametrize(
    ("path", "versionless", "trust"),
    [("/rpc", True, "unverified"), ("/rpc", False, "invalid"), ("/other", True, "invalid")],
)
async def test_the_javascript_view_is_held_against_the_gates_own_copy(
    world, site, path, versionless, trust
):
    signatures = site.publish()["signatures"]
    view = legacy_card(site.origin + path, signatures=signatures)
    report, _ = await world.review(site.origin + CARD, view, versionless)
    assert report.trust == trust
    assert world.snapshots().latest() == []


async def test_a_copy_is_not_judged_by_old_keys(world, site):
    await world.review(site.origin + CARD, site.publish())
    signer = Signer()
    site.routes[KEYS] = reply(signer.jwks)
    card = site.publish(signer=signer)
    reviews = await asyncio.gather(*(world.review(site.origin + CARD, card) for _ in range(5)))
    assert {report.key_thumbprint for report, _ in reviews} == {signer.thumbprint}
    asked = len(site.asked(KEYS))
    for number in range(3):
        report, _ = await world.review(site.origin + CARD, site.card() | {"name": str(number)})
        assert report.trust == "invalid"
    assert len(site.asked(KEYS)) == asked + 1


async def test_a_copys_rule_is_its_urls_or_else_its_own_interfaces(world, site):
    world.use(
        agents=[{"match": site.origin + "/rpc"}, {"match": "lenient.test", "mode": "monitor"}]
    )
    _, rule = await world.review(site.origin + CARD, site.card(signer=None))
    assert rule is world.policy.rules[0]
    borrowed = site.card(interface("https://lenient.test/rpc"), signer=None)
    _, rule = await world.review(site.origin + CARD, borrowed)
    assert not rule.listed


@pytest.mark.parametrize("dodge", ["a neighbour first", "many first", "an odd version"])
async def test_a_copy_cannot_shake_off_its_agents_keys(world, site, dodge):
    keys = world.write("keys.json", KEY.jwks)
    world.use(
        agents=[{"match": site.origin + "/rpc", "keys": keys}, {"match": site.origin + "/open"}]
    )
    interfaces = {
        "a neighbour first": ["/open", "/rpc"],
        "many first": [*(f"/{number}" for number in range(300)), "/rpc"],
        "an odd version": [interface(site.origin + "/rpc", version="1.0-rc")],
    }[dodge]
    report, _ = await world.review(site.origin + CARD, site.card(*interfaces, signer=None))
    assert "signature.untrusted" in codes(report)


async def test_an_extended_card_is_checked_under_its_agents_rule(world, site):
    world.rule(keys=world.write("keys.json", KEY.jwks))
    site.publish()
    query = world.query(site)
    for card, expected in [
        (site.card(name="More", signer=None), ["signature.missing"]),
        (site.card(name="More"), []),
        (site.card() | {"name": "Edited"}, ["signature.invalid", "signature.untrusted"]),
    ]:
        report, rule = await world.review(site.origin + "/rpc", card, extended_for=query)
        assert (codes(report), rule.match) == (expected, HOST)
    assert len(world.snapshots().history(site.origin + CARD)) == 1
