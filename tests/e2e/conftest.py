"""Fixtures of the end-to-end tests.

A test that uses a proxy runs on `relay` and `no-relay`. `@pytest.mark.mitmdump` adds stock
mitmdump, and `@pytest.mark.paths("relay")` names the paths outright. Starting a proxy costs a
second, so prefer `gate` or `shared_proxy` with a fresh agent to `start_proxy`.
"""

import json
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("tests.e2e.harness")

from tests.e2e.harness import KEY, AgentServer, CertificateAuthority, Gate, Proxy  # noqa: E402


def pytest_generate_tests(metafunc):
    if "path" in metafunc.fixturenames:
        paths = ["relay", "no-relay"]
        if only := metafunc.definition.get_closest_marker("paths"):
            paths = only.args
        elif metafunc.definition.get_closest_marker("mitmdump"):
            paths.append("mitmdump")
        metafunc.parametrize("path", paths)


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return CertificateAuthority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="session")
def server(authority):
    with AgentServer(authority) as server:
        yield server


@pytest.fixture
def agent(server):
    """A host over TLS that no proxy has seen, with no card yet. `server.agent()` makes more."""
    return server.agent()


@pytest.fixture(scope="session")
def _proxies():
    proxies = {}
    yield proxies
    for proxy in proxies.values():
        proxy.__exit__()


@pytest.fixture
def new_proxy(path, authority, tmp_path_factory):
    """Makes a Proxy that is not yet started. `keys.json`, beside its policy, holds KEY."""

    def new(policy="default", *, files=(), **options):
        folder, files = tmp_path_factory.mktemp(path), {"keys.json": KEY.jwks} | dict(files)
        return Proxy(path, folder, authority.file, policy, files=files, **options)

    return new


@pytest.fixture
def start_proxy(new_proxy):
    """Starts a proxy for this test alone; takes Proxy's policy and options."""
    with ExitStack() as stack:
        yield lambda *policy, **options: stack.enter_context(new_proxy(*policy, **options))


@pytest.fixture
def shared_proxy(path, new_proxy, _proxies):
    """Like `start_proxy`, but all tests that ask for the same get the same process."""

    def shared(policy="default", **options):
        key = json.dumps([path, policy, options], default=repr)
        if key not in _proxies or _proxies[key].process.poll() is not None:
            _proxies[key] = new_proxy(policy, **options).start()
        return _proxies[key]

    return shared


@pytest.fixture
def proxy(shared_proxy):
    """The shared proxy with the default policy. A module may override this fixture."""
    return shared_proxy()


@pytest.fixture
def connect():
    """Makes a Gate client for any proxy, and shows that proxy's console if the test fails."""
    gates = []

    def connect(proxy):
        gates.append((Gate(proxy), len(proxy.console)))
        return gates[-1][0]

    yield connect
    for gate, start in gates:
        gate.__exit__()
        print(gate.proxy.console[start:][-6000:])


@pytest.fixture
def gate(proxy, connect):
    return connect(proxy)
