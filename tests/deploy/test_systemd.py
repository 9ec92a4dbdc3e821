import re
import shlex
import subprocess

from tests.deploy.containers import Container, tool
from tests.deploy.network import DEPLOY, OUTSIDE, PROXY_USER, post
from tests.e2e.harness import BIN

UNIT = DEPLOY / "systemd/cardgate.service"


def installed(unit):
    text = unit.read_text().replace("/opt/cardgate/bin", str(BIN))
    return text.replace("/opt/cardgate", str(DEPLOY))


def analyze(*arguments):
    return subprocess.run([tool("systemd-analyze"), *arguments], capture_output=True, text=True)


def test_systemd_finds_no_mistake_in_the_units(tmp_path):
    for unit in UNIT.parent.glob("*.service"):
        (tmp_path / unit.name).write_text(installed(unit))
    result = analyze("verify", tmp_path / UNIT.name, tmp_path / "cardgate-firewall@agent.service")
    assert (result.returncode, "cardgate" in result.stdout + result.stderr) == (0, False), result


def test_systemd_rates_the_proxys_exposure_below_two_of_ten():
    result = analyze("security", "--offline=true", "--threshold=19", UNIT)
    assert result.returncode == 0, result.stdout


def test_the_units_user_is_the_one_that_the_rules_exempt(tmp_path):
    (tmp_path / "etc").mkdir()
    command = [tool("systemd-sysusers"), f"--root={tmp_path}", UNIT.with_suffix(".sysusers")]
    subprocess.run(command, check=True)
    assert (tmp_path / "etc/passwd").read_text().startswith(f"cardgate:x:{PROXY_USER}:")
    assert "\nUser=cardgate\n" in UNIT.read_text()


def test_the_units_commands_gate_one_user(site, tmp_path):
    def started_by(unit):
        text = installed(unit).replace("%i", "root").replace("/etc/cardgate", str(tmp_path))
        return shlex.split(re.search("(?m)^ExecStart=(.+)", text)[1])

    (tmp_path / "policy.yaml").write_text("version: 1\n")
    (tmp_path / "exempt.nft").touch()
    site.inside.run(*started_by(UNIT.with_name("cardgate-firewall@.service")))
    lines = re.findall("(?m)^Environment=(.+)", UNIT.read_text())
    variables = dict(shlex.split(line)[0].split("=", 1) for line in lines)
    mounts = {"/etc/cardgate": tmp_path}
    service = Container(site, tmp_path / "service", started_by(UNIT), mounts, variables)
    site.enter_context(service)
    for version, address in OUTSIDE.items():
        agent = site.server(address).agent(under=f"v{version}.example")
        agent.publish()
        wire = site.dial(address, agent.port, service.ca_file)
        wire.start_tls(agent.host)
        assert post(wire, agent.authority).verdict == "allow"
