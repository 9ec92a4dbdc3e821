import json

import pytest

from cardgate.call import Recogniser, check_call
from cardgate.model.endpoint import Endpoint
from cardgate.model.interface import Interface
from tests.call.spellings import GRPC, field, frame, request_of

ONE, OLD, BOTH = ["1.0"], ["0.3"], ["1.0", "0.3"]
SEND, SEND_03 = {"method": "SendMessage"}, {"method": "message/send"}


def checked(line, body, headers, offers, base="/a", authenticated=True, allowed=BOTH, login=False):
    """`offers` are versions, each with a tenant after a space if it has one."""
    request = request_of(*line.encode().split(), headers)
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    call = Recogniser(request, False, 1 << 20).finish(body)
    endpoint = Endpoint("https", "agent.example", 443, base)
    interfaces = [Interface(endpoint, call.target.binding, *offer.split()) for offer in offers]
    result = check_call(call, request, interfaces, authenticated, allowed, login)
    return " ".join(finding.code for finding in call.findings + result.findings), result


def versioned(*values):
    return [(b"A2A-Version", value.encode()) for value in values]


@pytest.mark.parametrize(
    ("target", "body", "headers", "offers", "codes", "added"),
    [
        ("/a", SEND, ["1.0"], ONE, "", None),
        ("/a", SEND, ["1.0.1"], ONE, "", None),
        ("/a", SEND, ["1.0", "1.0"], ONE, "", None),
        ("/a", SEND, [], BOTH, "version.missing", b"1.0"),
        ("/a", SEND, [""], ONE, "version.missing", b"1.0"),
        ("/a", SEND, [], OLD, "version.unsupported", None),
        ("/a?A2A-Version=1.0", SEND, [], ONE, "", b"1.0"),
        ("/a?a2a-version=1.0", SEND, ["1.0"], ONE, "", None),
        ("/a?A2A-Version=9.9", SEND, ["1.0"], ONE, "version.mismatch", None),
        ("/a", SEND, ["1.0", "0.3"], BOTH, "version.mismatch", None),
        ("/a", SEND, ["", "1.0"], BOTH, "version.mismatch", None),
        ("/a", SEND, ["0.3"], BOTH, "version.mismatch", None),
        ("/a", SEND, ["1.9"], ONE, "version.unsupported", None),
        ("/a", SEND, ["2.0"], ONE, "version.unsupported", None),
        ("/a", SEND, ["1"], ONE, "version.unsupported", None),
        ("/a", SEND, ["v1.0"], ONE, "version.unsupported", None),
        ("/a", SEND_03, [], BOTH, "", None),
        ("/a", SEND_03, ["0.3.0"], OLD, "", None),
        ("/a", SEND_03, [], ONE, "version.unsupported", None),
        ("/a", SEND_03, ["1.0"], BOTH, "version.mismatch", None),
        ("/a/message:send", {}, [], BOTH, "version.missing", b"1.0"),
        ("/a/message:send", {}, ["0.3"], BOTH, "version.mismatch", None),
        ("/a/v1/message:send", {}, [], BOTH, "", None),
        ("/a/v1/message:send", {}, [], ONE, "version.unsupported", None),
        ("/a/v1/message:send", {}, ["1.0"], BOTH, "version.mismatch", None),
        ("/a/v1/message:send", {}, ["1.0"], ["1.0 v1"], "", None),
        ("/b", SEND, ["1.0"], ONE, "call.undeclared", None),
    ],
)
def test_the_version_is_checked(target, body, headers, offers, codes, added):
    found, result = checked(f"POST {target}", body, versioned(*headers), offers)
    assert (found, result.add_version) == (codes, added)


@pytest.mark.parametrize(
    ("path", "headers", "offers", "version"),
    [
        ("/v1", ["1.0"], ONE, "1.0"),
        ("/v1", [], OLD, "0.3"),
        ("/v1/v1", [], BOTH, "0.3"),
    ],
)
def test_an_interface_may_itself_end_in_v1(path, headers, offers, version):
    found, result = checked(f"POST {path}/message:send", {}, versioned(*headers), offers, "/v1")
    assert (found, result.version) == ("", version)


def test_the_policy_limits_versions():
    assert checked("POST /a", SEND_03, [], BOTH, allowed=ONE)[0] == "version.unsupported"


def sent(tenant):
    return SEND | {"params": {"tenant": tenant}}


@pytest.mark.parametrize(
    ("line", "body", "offers", "passes"),
    [
        ("POST /a", sent("x"), ["1.0 y", "1.0 x"], True),
        ("POST /a", sent(""), ONE, True),
        ("POST /a", sent(None), ONE, True),
        ("POST /a", sent("X"), ["1.0 x"], False),
        ("POST /a", sent("x"), ONE, False),
        ("POST /a", SEND, ["1.0 x", "0.3"], False),
        ("POST /a/x", SEND, ["1.0 x"], True),
        ("POST /a/x", sent("y"), ["1.0 x", "1.0 y"], False),
        ("POST /a/x/message:send", {"tenant": "x"}, ["1.0 x"], True),
        ("POST /a/x/message:send", {}, ["1.0 x"], True),
        ("POST /a/message:send", {"tenant": "x"}, ["1.0 x"], True),
        ("POST /a/x/message:send", {}, ONE, False),
        ("POST /a/x/message:send", {"tenant": "y"}, ["1.0 x", "1.0 y"], False),
        ("POST /a/message:send?tenant=x", {}, ["1.0 x"], False),
        ("POST /a/message:send?tenant=x", {}, ONE, False),
        ("GET /a/tasks?tenant=x", b"", ["1.0 x"], True),
        ("GET /a/x/tasks?tenant=y", b"", ["1.0 x", "1.0 y"], False),
        ("GET /a/tasks", {"tenant": "x"}, ["1.0 x"], False),
        ("POST /lf.a2a.v1.A2AService/GetTask", frame(field(1, b"x")), ["1.0 x"], True),
        (
            "POST /lf.a2a.v1.A2AService/GetTask",
            frame(field(1, b"x") + field(1, b"")),
            ["1.0 x"],
            False,
        ),
    ],
)
def test_the_tenant_must_be_exactly_the_interfaces(line, body, offers, passes):
    headers = versioned("1.0") + (GRPC if "Service" in line else [])
    assert checked(line, body, headers, offers)[0] == ("" if passes else "call.tenant")


@pytest.mark.parametrize("params", [{}, {"tenant": "x"}])
def test_a_call_in_03_cannot_reach_a_tenant(params):
    assert checked("POST /a", SEND_03 | {"params": params}, [], ["0.3 x"])[0] == "call.tenant"


@pytest.mark.parametrize("name", [b"Authorization", b"X-API-Key", b"api-key"])
def test_credentials_go_only_where_they_are_expected(name):
    call = "POST /a", SEND_03, [(name, b"secret")], OLD
    assert checked(*call, authenticated=False)[0] == "auth.unexpected_credentials"
    assert checked(*call)[0] == checked(*call, authenticated=False, login=True)[0] == ""


def test_no_finding_quotes_the_query():
    request = request_of(b"GET", b"/tasks?A2A-Version=secret&tenant=secret&tenant=b", [])
    findings = Recogniser(request, False, 1).finish(b"").findings
    assert len(findings) == 2
    assert "secret" not in repr(findings)
