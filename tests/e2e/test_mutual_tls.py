"""A rule's `client_cert`."""

import asyncio
import ssl
from contextlib import ExitStack

import pytest

from tests.e2e.harness import CARD_PATH, KEYS_PATH, AgentServer, CertificateAuthority

BINDINGS = ("JSONRPC", "HTTP+JSON", "GRPC")
POLICY = {"agents": [{"match": "*.mutual.test", "client_cert": "client.pem"}]}


class MutualServer(AgentServer):
    """Asks each client for a certificate."""

    def __init__(self, authority, clients, mode, newest):
        super().__init__(authority)
        self._clients, self._mode, self._newest = clients, mode, newest
        self._names = {}

    def __enter__(self):
        super().__enter__()
        context = self.authority.server_context("*.mutual.test", "*.unlisted.test")
        context.load_verify_locations(self._clients.file)
        context.verify_mode, context.maximum_version = self._mode, self._newest
        listener = self.run(asyncio.start_server(self._accept, self.address, ssl=context))
        self._listeners.append(listener)
        self.tls_port = listener.sockets[0].getsockname()[1]
        return self

    async def _accept(self, reader, writer):
        certificate = writer.get_extra_info("peercert")
        self._names[len(self.connections)] = certificate and certificate["subject"][0][0][1]
        await super()._accept(reader, writer)

    def shown(self, requests):
        """The names in the certificates with which these requests came."""
        return {self._names[self.connections.index(request.connection)] for request in requests}


@pytest.fixture(scope="session")
def clients(tmp_path_factory):
    return CertificateAuthority(tmp_path_factory.mktemp("clients"), "Test clients CA")


@pytest.fixture(scope="session")
def files(clients):
    return {"client.pem": clients.issue("planner").read_bytes()}


@pytest.fixture
def proxy(shared_proxy, files):
    return shared_proxy(POLICY, files=files)


@pytest.fixture
def mutual(authority, clients):
    with ExitStack() as stack:
        yield lambda mode, newest=ssl.TLSVersion.TLSv1_3: stack.enter_context(
            MutualServer(authority, clients, mode, newest)
        )


@pytest.mark.parametrize(
    "newest", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"]
)
def test_an_agent_that_demands_a_certificate_everywhere_gets_it(gate, mutual, newest):
    server = mutual(ssl.CERT_REQUIRED, newest)
    agent = server.agent(under="mutual.test")
    agent.publish()
    for binding in BINDINGS:
        record = gate.passes(gate.send(agent.endpoint(binding), binding), agent)
        assert record["trust"] == "domain"
    assert server.shown(agent.requests) == {"planner"}


def test_an_sdk_can_begin_by_fetching_the_card_of_such_an_agent(gate, mutual):
    agent = mutual(ssl.CERT_REQUIRED).agent(under="mutual.test")
    card = agent.publish()
    assert gate.get(agent.card_url).json() == card


def test_where_it_is_optional_only_calls_show_the_certificate(gate, mutual):
    server = mutual(ssl.CERT_OPTIONAL)
    agent = server.agent(under="mutual.test")
    agent.publish()
    for binding in BINDINGS:
        gate.passes(gate.send(agent.endpoint(binding), binding), agent)
    assert server.shown(agent.calls) == {"planner"}
    assert server.shown(agent.fetches(CARD_PATH) + agent.fetches(KEYS_PATH)) == {None}


def test_no_other_host_is_shown_the_certificate(gate, mutual):
    demanding, asking = mutual(ssl.CERT_REQUIRED), mutual(ssl.CERT_OPTIONAL)
    refused, served = (server.agent(under="unlisted.test") for server in (demanding, asking))
    refused.publish()
    served.publish()
    gate.refuses(gate.call(refused.rpc), refused, "card.unreachable")
    assert refused.requests == []
    gate.passes(gate.call(served.rpc), served)
    assert asking.shown(served.requests) == {None}


def test_a_renewed_certificate_is_used_without_a_restart(
    start_proxy, connect, mutual, clients, files
):
    gate = connect(start_proxy(POLICY, files=files))
    server = mutual(ssl.CERT_OPTIONAL)
    agent = server.agent(under="mutual.test")
    agent.publish()
    gate.passes(gate.call(agent.rpc), agent)
    gate.proxy.write("client.pem", clients.issue("renewed").read_bytes())
    gate.proxy.wait_console(r"(?s)policy loaded.*policy loaded")
    gate.passes(connect(gate.proxy).call(agent.rpc), agent)
    assert [server.shown([call]) for call in agent.calls] == [{"planner"}, {"renewed"}]
