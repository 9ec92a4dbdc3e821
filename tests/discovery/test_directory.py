import asyncio
import threading

import pytest

from cardgate.discovery import examiner, limits, workshop
from tests.discovery.world import CARD, HOST, KEYS, codes, hang, message, reply, until
from tests.e2e.harness.cards import KEY, Signer, interface


def held_back(answer):
    """A route that answers once the event is set."""
    release = asyncio.Event()

    async def route(_):
        await release.wait()
        return answer

    return route, release


async def test_concurrent_first_calls_to_all_of_a_cards_interfaces_share_one_fetch(world, site):
    targets = [(f"{site.origin}/i{n}", ("JSONRPC", "HTTP+JSON")[n % 2]) for n in range(20)]
    site.publish(*(interface(*target) for target in targets))
    results = await asyncio.gather(*(world.find(*target) for target in targets * 5))
    assert [request.target for request in site.requests] == [CARD, KEYS]
    assert len({id(found.report) for found in results}) == 1
    assert [record["action"] for record in world.records] == ["checked"]
    assert world.records[0].items() >= {"url": site.origin + CARD, "verdict": "allow"}.items()


async def test_a_cancelled_caller_cancels_nobody_elses_search(world, site):
    site.routes[CARD], release = held_back(reply(site.card()))
    first, second = (asyncio.create_task(world.find(site)) for _ in range(2))
    await until(site.asked)
    first.cancel()
    release.set()
    assert codes(await second) == []
    assert len(site.asked()) == 1


@pytest.mark.parametrize("limit", ["MAX_SEARCHES_PER_HOST", "MAX_FETCHES_PER_HOST"])
async def test_a_slow_host_past_its_limit_is_refused_and_delays_no_other(
    world, site, monkeypatch, limit
):
    monkeypatch.setattr(limits, limit, 3)
    await world.restart()
    slow = await world.site("slow.test")
    slow.otherwise, release = held_back(reply(status=404))
    slow.routes[CARD] = reply(status=404)
    site.publish()
    waiting = [asyncio.create_task(world.find(f"{slow.origin}/{n}")) for n in range(3)]
    await until(lambda: len(slow.requests) == 4)

    refused = await world.find(slow, probe=True)
    assert refused.busy
    assert "the limit of 3 concurrent" in message(refused, "card.unreachable")
    assert codes(await world.find(site)) == []
    assert not any(task.done() for task in waiting)
    release.set()
    await asyncio.gather(*waiting)
    assert codes(await world.find(slow, probe=True)) == ["card.missing"]


async def test_the_least_recently_fetched_card_makes_room(world, site, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CARDS", 2)
    await world.restart()
    for name in "abc":
        site.publish(f"/{name}", at=f"/{name}{CARD}")
        await world.find(f"{site.origin}/{name}")
    held = [world.directory.cached(world.query(f"{site.origin}/{name}")) for name in "abc"]
    assert list(map(bool, held)) == [False, True, True]


@pytest.mark.parametrize(
    ("header", "seconds"),
    [(None, 300), ("max-age=20", 20), ("no-store", 1), ("max-age=9999", 3600)],
)
async def test_a_result_is_used_for_its_lifetime_and_no_longer(world, site, header, seconds):
    site.publish(signer=None, headers={"cache_control": header})
    found, start = await world.find(site), world.now
    world.now = start + seconds * 0.7
    assert world.directory.cached(world.query(site)) is found
    world.now = start + seconds
    assert world.directory.cached(world.query(site)) is None
    site.routes[CARD] = reply(status=503)
    assert codes(await world.find(site)) == ["card.unreachable"]


@pytest.mark.parametrize(
    ("validator", "condition"),
    [({"etag": 'W/"1"'}, "if-none-match"), ({"last_modified": "then"}, "if-modified-since")],
)
async def test_an_unchanged_card_is_revalidated_and_stays_the_same_result(
    world, site, validator, condition
):
    site.publish(headers={"cache_control": "max-age=20", **validator})
    found = await world.find(site)
    site.routes[CARD] = reply(status=304)
    for fetches in (2, 3):
        world.now += 20
        assert await world.find(site) is found
        assert len(site.asked()) == fetches
        assert site.asked()[-1].headers[condition] in validator.values()
    assert len(world.records) == 1


async def test_a_busy_agent_is_revalidated_ahead_of_expiry(world, site):
    site.publish()
    query, found = world.query(site), await world.find(site)
    site.publish(name="New")
    world.now += 290
    assert [world.directory.cached(query) for _ in range(3)] == [found] * 3
    await until(lambda: world.directory.cached(query) not in (found, None))
    world.now += 20
    assert world.directory.cached(query).report.card.name == "New"
    assert len(site.asked()) == 2


async def test_a_change_seen_through_one_interface_holds_for_all(world, site):
    site.publish("/a", "/b")
    for path in ("/a", "/b"):
        await world.find(site.origin + path)
    card = site.publish("/a")
    await world.review(site.origin + CARD, card)
    assert codes(await world.find(site.origin + "/b")) == ["call.undeclared"]


@pytest.mark.parametrize(("probe", "seconds"), [(False, 5), (True, 300)])
async def test_a_failure_is_remembered_for_a_while(world, site, probe, seconds):
    found = await world.find(site, probe=probe)
    site.publish()
    world.now += seconds - 1
    assert await world.find(site, probe=probe) is found
    world.now += 1
    assert codes(await world.find(site, probe=probe)) == []


async def test_a_new_policy_applies_at_once_and_with_no_fetch(world, site):
    site.publish()
    await world.find(site)
    world.rule(keys=world.write("keys.json", KEY.jwks), pin="sha256:" + "0" * 64)
    found = await world.find(site)
    assert (found.report.trust, codes(found)) == ("trusted", ["card.pin_mismatch"])
    assert len(site.requests) == 2


async def test_a_revocation_holds_for_a_cached_card_and_a_search_under_way(world, site):
    other = await world.site()
    site.publish()
    other.routes[CARD], release = held_back(reply(other.card()))
    await world.find(site)
    waiting = asyncio.create_task(world.find(other))
    await until(other.asked)
    world.use(revoked_keys=[KEY.thumbprint])
    release.set()
    site.routes[CARD] = reply(status=503)
    assert "signature.invalid" in codes(await world.find(site))
    assert "signature.invalid" in codes(await waiting)


@pytest.mark.parametrize("outage", [reply(status=503), b"", None, hang])
async def test_stale_if_error_rides_out_an_outage_of_card_and_keys(world, site, outage):
    site.publish("/a/rpc", at=f"/a{CARD}")
    url, start = site.origin + "/a/rpc", world.now
    assert codes(await world.find(url)) == []
    patience = {"discovery_timeout": 0.3 if outage is hang else 10}
    world.use(agents=[{"match": HOST, "stale_if_error": "15m"}], limits=patience)
    routes, ports = site.routes, world.dialer.ports
    site.routes, site.otherwise = {}, outage
    world.dialer.ports = {} if outage is None else ports
    world.now = start + 1199
    found = await world.find(url)
    assert (codes(found), found.report.trust) == (["card.stale"], "domain")
    world.now = start + 1200
    assert codes(await world.find(url)) == ["card.unreachable"]
    site.routes, site.otherwise, world.dialer.ports = routes, reply(status=404), ports
    world.use()
    assert codes(await world.find(url)) == []


@pytest.mark.parametrize(("status", "code"), [(404, "card.missing"), (401, "card.protected")])
async def test_a_withdrawn_card_is_never_used_stale(world, site, status, code):
    world.rule(stale_if_error="15m")
    site.publish()
    await world.find(site)
    for answer, expected in ((status, code), (503, "card.unreachable")):
        world.now += 300
        site.routes[CARD] = reply(status=answer)
        assert codes(await world.find(site)) == [expected]


async def test_a_large_card_is_read_and_checked_off_the_event_loop(world, site, monkeypatch):
    threads = []

    def watched(function):
        return lambda *args: threads.append(threading.current_thread()) or function(*args)

    monkeypatch.setattr(workshop, "read_card", watched(workshop.read_card))
    monkeypatch.setattr(examiner, "check_card", watched(examiner.check_card))
    site.publish(description="Plain words. " * 2000)
    assert codes(await world.find(site)) == []
    assert len(threads) == 2
    assert threading.current_thread() not in threads


async def test_an_error_in_a_check_reaches_the_caller_and_is_not_cached(world, site, monkeypatch):
    site.publish(signer=Signer(), at=CARD)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(examiner, "check_card", lambda *_: 1 / 0)
        await world.find(site)
    assert codes(await world.find(site)) == ["signature.invalid"]


async def test_an_ordinary_large_card_does_not_wait_for_a_huge_one():
    shop, release = workshop.Workshop(), threading.Event()
    huge = asyncio.create_task(shop.run("a.test", 1 << 20, lambda: release.wait(10)))
    await asyncio.sleep(0)
    assert await shop.run("b.test", 2 * limits.LARGE, lambda: "read") == "read"
    assert not huge.done()
    release.set()
    assert await huge
    shop.close()


async def test_cards_with_long_urls_do_not_make_another_agent_unknown(world, site, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TARGET_MEMORY", 256 * 1024)
    await world.restart()
    site.publish()
    await world.find(site)
    hostile = await world.site("agent.two.test")
    hostile.publish("/rpc", *(f"/{number}{'a' * 8000}" for number in range(40)))
    await world.find(hostile)
    assert world.knows(site.origin + "/rpc")
    assert world.knows(hostile.origin + "/rpc")
