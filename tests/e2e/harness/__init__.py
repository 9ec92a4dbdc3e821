"""A real proxy process between scriptable clients and a scriptable agent.

    def test_a_card_without_a_name_is_refused(gate, agent):
        agent.publish(name=None)
        gate.refuses(gate.call(agent.rpc), agent, "card.invalid")

The fixtures are in ../conftest.py.

When no card at its own port declares a gRPC call, discovery goes on to the host's default port,
which no test owns. So publish a card that declares gRPC (it may fail in another way), or give the
rule a `card_url`.
"""

from tests.e2e.harness.agent import CARD_PATH, KEYS_PATH, Agent
from tests.e2e.harness.cards import KEY, Signer, build_card, hidden, interface, legacy_card
from tests.e2e.harness.certificates import CertificateAuthority
from tests.e2e.harness.clients import Answer, Client, Http2, Wire, grpc_frame, rpc
from tests.e2e.harness.exchange import Raw, Received, Reply, released
from tests.e2e.harness.gate import Gate
from tests.e2e.harness.proxy import BIN, Proxy, clean_environment
from tests.e2e.harness.server import AgentServer
from tests.e2e.harness.waiting import wait_for

__all__ = [
    "BIN",
    "CARD_PATH",
    "KEY",
    "KEYS_PATH",
    "Agent",
    "AgentServer",
    "Answer",
    "CertificateAuthority",
    "Client",
    "Gate",
    "Http2",
    "Proxy",
    "Raw",
    "Received",
    "Reply",
    "Signer",
    "Wire",
    "build_card",
    "clean_environment",
    "grpc_frame",
    "hidden",
    "interface",
    "legacy_card",
    "released",
    "rpc",
    "wait_for",
]
