"""One policy with a rule for each scenario, so that one proxy serves many tests.

A test picks its rule by its agent's domain: `server.agent(under="keyed.test")`. An agent directly
under `.test` has no rule, and so gets the defaults.
"""

import hashlib

import pytest
import rfc8785

from tests.e2e.harness import Agent, build_card, wait_for

BRIEF = {"Cache-Control": "max-age=1"}
PRIVATE_CARD = "/private/card.json"
MAX_BODY = 1 << 20


def digest(card):
    content = {key: value for key, value in card.items() if key != "signatures"}
    return "sha256:" + hashlib.sha256(rfc8785.dumps(content)).hexdigest()


@pytest.fixture
def proxy(shared_proxy, server):
    """Replaces the default proxy in each module that imports it."""
    filed, pinned = (Agent(server, host) for host in ("filed.test", "exact.pinned.test"))
    private = f"https://{{host}}:{server.tls_port}{PRIVATE_CARD}"
    policy = {
        "agents": [
            {"match": "*.keyed.test", "keys": "keys.json"},
            {"match": "*.pinned.test", "pin": digest(build_card(*pinned.interfaces()))},
            {"match": "*.banned.test", "deny": True},
            {"match": "*.readonly.test", "operations": ["GetTask"]},
            {"match": "*.hooked.test", "webhooks": ["hooks.example"]},
            {"match": "*.stale.test", "stale_if_error": "15m"},
            {"match": "*.located.test", "card_url": private},
            {"match": "*.login.test", "card_url": private, "card_credentials": ["Authorization"]},
            {"match": "filed.test", "card_file": "filed.json"},
            {"match": "*.watched.test", "mode": "monitor"},
            {"match": "*.plain.test", "allow_http": True},
            {"match": "*.hosted.test", "extra_hosts": ["cloud.example"]},
            {"match": "*.logged.test", "audit_content": True},
            {
                "match": "*.adjusted.test",
                "findings": {"signature.missing": "ignore", "auth.none": "block"},
            },
        ],
        "other_traffic": {"block": ["*.blocked.test"]},
        "limits": {"max_body": "1MiB"},
    }
    return shared_proxy(policy, files={"filed.json": build_card(*filed.interfaces())})


def call_until(gate, agent, code):
    """Calls until the card's short lifetime is over and `code` appears.

    The agent then remembers only that last call, if it arrived.
    """

    def attempt():
        agent.requests.clear()
        answer = gate.call(agent.rpc)
        return answer if code in answer.findings else None

    return wait_for(attempt, code, timeout=15, pause=0.1)
