"""What the nftables rules let through when no proxy runs."""

import socket
import subprocess

import pytest

from tests.deploy.network import (
    DEPLOY,
    INSIDE,
    OUTSIDE,
    PRIVATE,
    PROXY_USER,
    RESOLVER,
    RUNTIME_USER,
    as_user,
    post,
)


def connects(site, uid, address, port):
    command = [*site.inside.prefix, *as_user(uid), "bash", "-c", f": </dev/tcp/{address}/{port}"]
    return subprocess.run(command, stderr=subprocess.DEVNULL).returncode == 0


@pytest.mark.parametrize("address", OUTSIDE.values())
def test_only_the_proxys_user_gets_out(site, address):
    port = site.server(address).plain_port
    site.load_rules()
    site.load_rules()
    outcomes = [connects(site, uid, address, port) for uid in (0, RUNTIME_USER, PROXY_USER)]
    assert outcomes == [False, False, True]


def test_on_a_shared_host_only_the_named_user_is_gated(site):
    port = site.server(OUTSIDE[4]).plain_port
    site.load_rules("--user", "nobody")
    assert [connects(site, uid, OUTSIDE[4], port) for uid in (0, 65534)] == [True, False]


@pytest.mark.parametrize(
    "arguments", [[], ["--user"], ["--user", PROXY_USER], ["--user", "x y"], ["--all-users", "/no"]]
)
def test_a_wrong_command_line_leaves_the_rules_as_they_were(site, arguments):
    port = site.server(OUTSIDE[4]).plain_port
    site.load_rules()
    with pytest.raises(subprocess.CalledProcessError):
        site.inside.run(DEPLOY / "nftables/load.sh", *arguments)
    assert not connects(site, RUNTIME_USER, OUTSIDE[4], port)


def test_no_udp_gets_out_but_dns_to_the_resolver(site):
    site.load_rules()
    for address, port in [*((a, p) for a in OUTSIDE.values() for p in (443, 53)), (RESOLVER, 443)]:
        with pytest.raises(PermissionError):
            site.udp(site.inside, address).sendto(b"QUIC", (address, port))
    found = site.inside.run("getent", "hosts", "v6.example", capture_output=True, text=True)
    assert found.stdout.split()[0] == OUTSIDE[6]


def test_port_53_of_another_host_is_no_way_out(site):
    with site.outside.entered():
        site.enter_context(socket.create_server(("0.0.0.0", 53)))
    site.load_rules()
    assert [connects(site, RUNTIME_USER, a, 53) for a in (RESOLVER, OUTSIDE[4])] == [True, False]


@pytest.mark.parametrize("address", INSIDE.values())
def test_the_runtime_still_answers_its_own_callers(site, address):
    site.load_rules()
    own = site.server(address, site.inside).agent("own.example", tls=False)
    assert post(site.dial(address, own.port, host=site.outside), own.authority).status == 200


def test_an_exemption_opens_one_destination(site, tmp_path):
    database = site.server(PRIVATE)
    example = (DEPLOY / "kubernetes/sidecar/exempt.nft").read_text().splitlines()[-1]
    rule = example[2:].replace("10.0.5.20", PRIVATE).replace("5432", str(database.plain_port))
    (tmp_path / "exempt.nft").write_text(rule)
    site.load_rules("--all-users", tmp_path / "exempt.nft")
    assert connects(site, RUNTIME_USER, PRIVATE, database.plain_port)
    assert not connects(site, RUNTIME_USER, PRIVATE, database.tls_port)
