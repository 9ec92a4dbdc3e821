"""A client that also holds the client's, the agent's and the audit log's stories together."""

from tests.e2e.harness.clients import Client


class Gate(Client):
    def passes(self, answer, agent, *codes):
        """The call reached `agent` last, with exactly these findings. Returns its audit record."""
        verdict = "tag" if codes else "allow"
        assert (answer.verdict, answer.findings) == (verdict, set(codes)), answer
        assert answer.status == 200, answer
        received = agent.calls[-1].headers
        tags = (verdict, answer.trust) if codes else (None, None)
        assert (received.get("cardgate-verdict"), received.get("cardgate-trust")) == tags
        return self._record(answer)

    def refuses(self, answer, agent, *codes):
        """The call got a native error with these among its findings, and nothing arrived.

        Returns its audit record.
        """
        assert answer.verdict == "block", answer
        assert answer.findings >= set(codes), answer
        if answer.grpc_status:
            assert answer.grpc_status != "0"
            message = answer.headers["grpc-message"]
        else:
            message = answer.body.decode()
            assert '"error"' in message
        assert answer.id in message
        agent.assert_untouched()
        return self._record(answer)

    def withholds(self, answer, *codes):
        """The client got a refusal in place of a card. Returns the audit record."""
        assert (answer.status, answer.verdict) == (403, "block"), answer
        assert answer.findings >= set(codes), answer
        record = self.proxy.audit.wait("card", action="refused", id=answer.id)
        assert {finding["code"] for finding in record["findings"]} == answer.findings
        return record

    def _record(self, answer):
        record = self.proxy.audit.wait("call", id=answer.id)
        logged = record["verdict"], record["trust"], set(record["findings"])
        assert logged == (answer.verdict, answer.trust, answer.findings)
        return record
