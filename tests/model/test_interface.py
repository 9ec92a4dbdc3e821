import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cardgate.model.endpoint import Endpoint
from cardgate.model.interface import Binding, Interface, Target, major_minor

RPC, REST, GRPC = Binding.JSONRPC, Binding.HTTP_JSON, Binding.GRPC
DECLARED = Endpoint.parse("https://a.example/a2a/")


@pytest.mark.parametrize(
    ("text", "version"),
    [("1.0", "1.0"), ("0.3.0", "0.3"), ("1.10", "1.10")]
    + [(text, None) for text in ("", "1", "v1.0", "1.0\n", "1.0.0.0", "\u0661.\u0660")],
)
def test_versions_compare_as_major_and_minor(text, version):
    assert major_minor(text) == version


@pytest.mark.parametrize(
    ("binding", "url", "extra"),
    [
        (RPC, "https://A.example:443/%612a?x=1", ()),
        (RPC, "https://a.example/a2a/acme", ("acme",)),
        (RPC, "https://a.example/a2a/other", None),
        (RPC, "https://a.example/A2A", None),
        (RPC, "https://a.example/a2ab", None),
        (RPC, "https://a.example", None),
        (RPC, "http://a.example:443/a2a", None),
        (RPC, "https://a.example:444/a2a", None),
        (REST, "https://a.example/a2a/v1", ("v1",)),
        (REST, "https://a.example/a2a/other/v1", ("other", "v1")),
        (REST, "https://a.example/a2a/x/y", None),
        (REST, "https://a.example/a2a//v1", None),
        (GRPC, "https://a.example/anything", ()),
        (GRPC, "https://b.example/a2a", None),
    ],
)
def test_a_target_may_add_only_a_tenant_or_v1_to_its_interface(binding, url, extra):
    interface = Interface(DECLARED, binding, "1.0", tenant="acme")
    target = Target(Endpoint.parse(url), binding)
    assert target.extra_segments(interface) == extra
    assert target.declared_by(interface) == (extra is not None)


@pytest.mark.parametrize("bare", [True, False])
def test_only_a_bare_grpc_address_leaves_tls_open(bare):
    target = Target(Endpoint.parse("http://a.example:443"), GRPC)
    assert target.declared_by(Interface(DECLARED, GRPC, "1.0", bare=bare)) == bare


TARGETS = st.builds(
    Target,
    st.builds(
        Endpoint,
        st.sampled_from(["http", "https"]),
        st.sampled_from(["a.example", "b.example"]),
        st.sampled_from([443, 8443]),
        st.lists(st.sampled_from(["/a", "/ab", "/v1"]), max_size=3).map("".join),
    ),
    st.sampled_from(Binding),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(TARGETS, TARGETS, st.booleans())
def test_an_interface_declares_itself_and_nothing_outside_itself(declared, called, same_server):
    if same_server:
        called = Target(declared.endpoint.at(called.endpoint.path), declared.binding)
    interface = Interface(*declared, "1.0")
    assert declared.declared_by(interface)
    extra = called.extra_segments(interface)
    if extra is not None:
        assert (called.binding, called.endpoint[:3]) == (declared.binding, declared.endpoint[:3])
        path = "/".join([declared.endpoint.path, *extra])
        assert called.binding is GRPC or called.endpoint.path == path
