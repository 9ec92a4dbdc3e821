"""A connection to an agent may serve the same client's next connection, and no other."""

import pytest

from tests.e2e.harness.clients import Client
from tests.e2e.harness.waiting import wait_for

pytestmark = pytest.mark.paths("relay")


def connections_used(proxy, agent, send, times=8):
    for _ in range(times):
        with Client(proxy) as client:
            assert send(client).status == 200
    return {call.connection for call in agent.calls}


def test_a_client_that_connects_for_each_call_shares_a_connection_which_soon_closes(proxy, agent):
    agent.publish()
    used = connections_used(proxy, agent, lambda client: client.send(agent.rpc))
    assert len(used) < 8
    wait_for(lambda: all(connection.closed for connection in used), "the spares to close")


@pytest.mark.parametrize(
    "headers",
    [{"Authorization": "Negotiate YII="}, {"Authorization": "NTLM TlRM"}, {"Connection": "close"}],
)
def test_a_connection_with_state_is_not_shared(proxy, agent, headers):
    agent.publish()
    used = connections_used(proxy, agent, lambda client: client.send(agent.rpc, headers=headers))
    assert len(used) == 8


def test_other_traffic_shares_no_connection(proxy, agent):
    used = connections_used(proxy, agent, lambda c: c.request("POST", agent.url("/x"), json={}))
    assert len(used) == 8
