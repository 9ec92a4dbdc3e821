import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from cardgate.card import Terms, check_card, read_card
from cardgate.discovery import SnapshotError, Snapshots, limits
from cardgate.model.endpoint import Endpoint
from tests.discovery.world import CARD, KEYS, OLDER, codes, message, reply, until
from tests.e2e.harness.cards import KEY, build_card, interface

DAY = 86400


def record(snapshots, url, seen, **changes):
    card = read_card(json.dumps(build_card(interface(url), **changes)).encode())
    report = check_card(card, Terms(Endpoint.parse(url)), {}, seen)
    return snapshots.record(url, report, card.interfaces, seen)


async def test_a_change_is_reported_for_a_day_across_restarts(world, site):
    site.publish()
    await world.find(site)
    await world.restart()
    site.publish("/rpc", "/new", description="Other.")
    world.now += 60
    changed_at = world.now
    found = await world.find(site)
    assert "/supportedInterfaces/1 added, /description changed" in message(found, "card.changed")
    await world.restart()
    world.now = changed_at + DAY - 1
    assert (await world.find(site)).findings == found.findings
    world.now = changed_at + DAY
    assert codes(await world.find(site)) == []
    actions = [each["action"] for each in world.records]
    assert actions == ["checked", "changed", "checked", "checked"]


async def test_signing_again_is_no_change(world, site):
    site.routes[CARD] = lambda _: reply(site.card())
    for _ in range(3):
        world.now += 300
        assert codes(await world.find(site)) == []
    (snapshot,) = world.snapshots().history(site.origin + CARD)
    assert snapshot.last_seen - snapshot.first_seen == 600
    assert (snapshot.trust, snapshot.key_thumbprint) == ("domain", KEY.thumbprint)
    assert len(world.records) == 1


async def test_a_card_is_downgraded_until_it_verifies_again(world, site):
    site.publish()
    await world.find(site)
    for number in range(limits.MAX_HISTORY + 2):
        site.publish(signer=None, name=str(number))
        world.now += DAY
        assert codes(await world.find(site)) == [
            "card.changed",
            "card.downgraded",
            "signature.missing",
        ]
    assert len(world.snapshots().history(site.origin + CARD)) == limits.MAX_HISTORY
    await world.restart()
    assert "card.downgraded" in codes(await world.find(site))
    site.publish()
    world.now += DAY
    assert codes(await world.find(site)) == ["card.changed"]


async def test_an_outage_of_the_keys_is_no_change_of_signer(world, site):
    site.routes[CARD] = lambda _: reply(site.card())
    for keys, expected in [
        (reply(KEY.jwks), []),
        (reply(status=503), ["card.downgraded", "signature.unverified"]),
        (reply(KEY.jwks), []),
    ]:
        site.routes[KEYS] = keys
        world.now += 300
        assert codes(await world.find(site)) == expected


async def test_a_card_that_was_passed_over_is_recorded_too(world, site):
    site.publish("/other")
    await world.find(site)
    await until(lambda: world.records)
    assert [snapshot.url for snapshot in world.snapshots().latest()] == [site.origin + CARD]
    assert world.knows(site.origin + "/other")


async def test_cards_that_differ_by_query_have_their_own_histories(world, site):
    rules = [{"match": f"{site.origin}/{n}", "card_url": f"{site.origin}/c?a={n}"} for n in "ab"]
    world.use(agents=rules)
    for name in "ab":
        site.publish(f"/{name}", at=f"/c?a={name}")
        assert codes(await world.find(f"{site.origin}/{name}")) == []


async def test_a_worker_with_an_older_copy_records_no_change_back(world, site):
    site.publish()
    await world.find(site)
    other = world.new_directory()
    site.publish(name="New")
    world.now += 1
    await other.find(world.query(site))
    await other.close()
    world.use()
    assert codes(await world.find(site)) == []
    assert [s.name for s in world.snapshots().history(site.origin + CARD)] == ["New", "Ledger"]


def test_changes_at_one_instant_are_all_recorded(tmp_path):
    with closing(Snapshots.open(tmp_path / "s.db", pytest.fail)) as snapshots:
        for name in "aba":
            record(snapshots, "https://a.test", 5, name=name)
        assert [s.name for s in snapshots.history("https://a.test")] == list("aba")


def test_one_domain_can_neither_fill_the_store_nor_empty_it(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STORE", 400_000)
    path = tmp_path / "s.db"
    with closing(Snapshots.open(path, pytest.fail)) as snapshots:
        for seen in (1, 2):
            record(snapshots, "https://quiet.test", seen, name=str(seen))
        for n in range(150):
            record(snapshots, f"https://h{n // 3}.loud.test", 9 + n, version=f"{n} " * 3000)
        assert len(snapshots.history("https://quiet.test")) == 2
        assert snapshots.latest(1)[0].url == "https://h49.loud.test"
    assert path.stat().st_size < 500_000


def test_processes_share_a_store(tmp_path):
    script = (
        "import sys, pathlib; from tests.discovery.test_snapshots import *\n"
        "store = Snapshots.open(pathlib.Path(sys.argv[1]), print)\n"
        "for n in range(30): record(store, f'https://{sys.argv[2]}{n}.test', n)"
    )
    path = tmp_path / "s.db"
    path.write_bytes(b"not a database" * 100)
    workers = [
        subprocess.Popen([sys.executable, "-c", script, path, name], stdout=subprocess.PIPE)
        for name in "ab"
    ]
    assert b"".join(worker.communicate()[0] for worker in workers).count(b"\n") == 1
    assert len(Snapshots.read(path).latest()) == 60
    assert len(list(tmp_path.glob("s.db.damaged-*[0-9a-f]"))) == 1


def another_database(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE other (x)")


def scribble(path):
    with path.open("r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * 8192)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b"not a database" * 100),
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        scribble,
        another_database,
    ],
)
async def test_a_damaged_store_is_set_aside_whole(world, site, damage):
    site.publish()
    await world.find(site)
    await world.directory.close()
    damage(world.store)
    damaged = world.store.read_bytes()
    with pytest.raises(SnapshotError):
        world.snapshots().latest()
    world.directory = world.new_directory()
    (aside,) = [p for p in world.folder.glob("*.damaged-*") if p.name[-4:] not in ("-wal", "-shm")]
    assert aside.read_bytes() == damaged
    assert [str(aside) in warning for warning in world.warnings] == [True]
    assert codes(await world.find(site)) == []
    assert len(world.snapshots().latest()) == 1


async def test_damage_that_shows_later_is_set_aside_by_every_worker(world, site):
    site.publish()
    await world.find(site)
    other = Snapshots.open(world.store, pytest.fail)
    with closing(sqlite3.connect(world.store)) as db, db:
        db.execute("UPDATE snapshots SET findings = 'garbled'")
    world.now += 300
    assert codes(await world.find(site)) == []
    record(other, "https://b.test", 1)
    other.close()
    assert ["set aside" in warning for warning in world.warnings] == [True]
    assert len(world.snapshots().latest()) == 2


async def test_a_store_from_a_newer_release_is_left_untouched(world, site):
    await world.directory.close()
    with closing(sqlite3.connect(world.store)) as db:
        db.execute("PRAGMA user_version = 2")
    newer = world.store.read_bytes()
    world.directory = world.new_directory()
    site.publish()
    assert codes(await world.find(site)) == []
    assert ["newer release" in warning for warning in world.warnings] == [True]
    with pytest.raises(SnapshotError, match="newer release"):
        world.snapshots().latest()
    assert world.store.read_bytes() == newer


def test_with_a_full_disk_a_change_is_still_seen_and_writing_resumes(tmp_path):
    warnings = []
    with closing(Snapshots.open(tmp_path / "s.db", warnings.append)) as snapshots:
        record(snapshots, "https://a.test", 1, name="Old")
        snapshots._run(lambda db: db.execute("PRAGMA max_page_count = 1").fetchall())
        for seen in (2, 3):
            sighting = record(snapshots, "https://a.test", seen, version="1 " * 9000)
            assert sighting.previous.name == "Old"
        assert ["disk is full" in warning for warning in warnings] == [True]
        snapshots._run(lambda db: db.execute("PRAGMA max_page_count = 9999").fetchall())
        record(snapshots, "https://a.test", 4, version="1 " * 9000)
        assert len(snapshots.history("https://a.test")) == 2


def test_reading_a_store_that_is_not_there_creates_nothing(tmp_path):
    assert Snapshots.read(tmp_path / "s.db").latest() == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("place", [OLDER, "/rpc" + CARD])
@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, []), ({"signer": None}, ["card.changed", "card.downgraded", "signature.missing"])],
)
async def test_a_card_that_moves_keeps_its_history(world, site, place, changes, expected):
    site.publish()
    await world.find(site)
    del site.routes[CARD]
    site.publish(at=place, **changes)
    for _ in range(2):
        world.now += 300
        assert codes(await world.find(site)) == expected
        await world.restart()


async def test_a_new_agent_inherits_nothing_from_its_neighbour(world, site):
    site.publish()
    await world.find(site)
    site.publish("/new", at="/new" + CARD, signer=None)
    assert codes(await world.find(site.origin + "/new")) == ["signature.missing"]
