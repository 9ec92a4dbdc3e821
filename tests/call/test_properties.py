"""Seeded properties of recognition and URL matching."""

import json
from urllib.parse import quote

from hypothesis import given, settings
from hypothesis import strategies as st

from cardgate.call import Recogniser
from cardgate.call.operations import RPC_METHODS
from cardgate.call.scan import Scanner
from cardgate.model.endpoint import Endpoint
from cardgate.model.interface import Binding, Interface, Target
from tests.call.spellings import CALL, JSON, OTHER_TRAFFIC, SPELLINGS, request_of

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
LIMIT = 1 << 22
SMALL = [spelling for spelling in SPELLINGS + OTHER_TRAFFIC if len(spelling.body) < 1000]
TOKENS = [
    *(bytes([byte]) for byte in b"{}[]:,;=>\"'\\/*# \n"),
    *(b'"method"', b"method", b"'METHOD'", b'"method":', b'"SendMessage"', b"GetTask", b'"ping"'),
    *(b"/*", b"*/", b"//", b"\\\\", b'\\"', b"x" * 230, b" " * 230, b"\xef\xbb\xbf", b")]}'"),
]
soup = st.lists(st.sampled_from(TOKENS), max_size=30).map(b"".join)
steps = st.sampled_from([1, 2, 3, 7, 50, 229])


class Members(list):
    """An object whose keys may repeat."""


def written(value, gap=""):
    if isinstance(value, Members):
        pairs = (f"{json.dumps(key)}:{gap}{written(item, gap)}" for key, item in value)
        return "{" + f",{gap}".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ",".join(written(item, gap) for item in value) + "]"
    return json.dumps(value)


def objects(keys, values):
    return st.lists(st.tuples(st.sampled_from(keys), values), max_size=3).map(Members)


scalars = st.sampled_from(["a", "b c", "", "\u00e9", '"', "\\", "SendMessage", "GetTask", 1, None])
trees = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | objects(["method", "Method", "a", "}"], inner),
    max_leaves=8,
)
messages = objects(["messageId", "taskId", "contextId", "parts", "role", "message_id"], scalars)
params = st.lists(
    st.tuples(st.sampled_from(["tenant", "tenant", "id", "metadata", "Tenant"]), scalars)
    | st.tuples(st.just("message"), messages)
    | st.tuples(st.just("configuration"), objects(["blocking", "pushNotification"], scalars)),
    max_size=4,
).map(Members)


def scanned(text, step):
    scanner = Scanner()
    for at in range(0, len(text), step):
        scanner.feed(text[at : at + step])
    scanner.close()
    return scanner.methods


@settings(seeded, max_examples=1500)
@given(st.sampled_from([b"", b"{", b"[{", b'{"method"']), soup, steps)
def test_the_scan_does_not_depend_on_chunking(start, rest, step):
    text = start + rest + b',"method":"SendMessage"}'
    assert scanned(text, step) == scanned(text, len(text))


@seeded
@given(trees, st.sampled_from(["", " ", "\n"]), steps)
def test_the_scan_finds_just_the_methods_of_the_top_level(tree, gap, step):
    def first(value):
        return first(value[0]) if type(value) is list and value else value

    tops = [top for top in (tree if type(tree) is list else [tree]) if isinstance(top, Members)]
    values = [first(value) for top in tops for key, value in top if key.lower() == "method"]
    expected = {value for value in values if isinstance(value, str) and value in RPC_METHODS}
    assert set(scanned(written(tree, gap).encode(), step)) == expected


@settings(seeded, max_examples=600)
@given(st.sampled_from(SMALL), st.integers(0, 200), soup, steps)
def test_what_is_released_early_is_never_a_call(spelling, at, insert, step):
    body = spelling.body[:at] + insert + spelling.body[at:]
    request = request_of(*spelling[1:4])
    fed, whole = Recogniser(request, False, LIMIT), Recogniser(request, False, LIMIT).finish(body)
    released = any(fed.feed(body[at : at + step]) for at in range(0, len(body), step))
    assert fed.finish(body) == whole
    assert not (released and whole)


@settings(seeded, max_examples=800)
@given(
    params,
    st.sampled_from([*RPC_METHODS, "ping"]),
    objects(["id", "id", "jsonrpc", "method", "ID"], scalars),
    st.sampled_from(["", " ", "\t"]),
    st.booleans(),
)
def test_the_short_cut_gives_the_general_answer(members, method, extra, gap, known):
    envelope = Members([("method", method), ("params", members), *extra])
    for target, value in (b"/", envelope), (b"/message:send", members), (b"/", extra):
        recogniser = Recogniser(request_of(b"POST", target, JSON), known, LIMIT)
        body = written(value, gap).encode()
        assert recogniser.finish(body) == recogniser.read(body)


segments = st.text("ab1-_~ %?\u00e9", min_size=1, max_size=4)
paths = st.lists(segments, max_size=3).map(lambda parts: "".join("/" + part for part in parts))


def encoded(path, everything):
    if everything:
        return "".join("/" if byte == 0x2F else f"%{byte:02x}" for byte in path.encode())
    return quote(path, safe="/:")


@seeded
@given(paths, st.booleans(), st.sampled_from(["", "/", "?a=/b", "/?"]), st.booleans())
def test_any_spelling_of_a_declared_url_matches(path, everything, ending, is_rpc):
    binding = Binding.JSONRPC if is_rpc else Binding.HTTP_JSON
    declared = Endpoint.parse(f"HTTPS://Agent.Example.:443{encoded(path, False)}/")
    called = encoded(path + ("" if is_rpc else "/message:send"), everything)
    request = request_of(b"POST", ((called or "/") + ending).replace("//", "/").encode(), JSON)
    call = Recogniser(request, False, LIMIT).finish(CALL if is_rpc else b"{}")
    assert call.findings == ()
    assert call.target.extra_segments(Interface(declared, binding, "1.0")) == ()
    assert Endpoint.parse(declared.url) == declared


@seeded
@given(paths, paths, st.sampled_from([Binding.JSONRPC, Binding.HTTP_JSON]))
def test_another_path_matches_only_by_whole_segments_that_are_reported(path, other, binding):
    declared = Endpoint("https", "agent.example", 443, path)
    interface = Interface(declared, binding, "1.0")
    extra = Target(declared.at(other), binding).extra_segments(interface)
    assert extra is None or "/".join((path, *extra)) == other
    for elsewhere in {"host": "agent.example.org"}, {"port": 8443}, {"scheme": "http"}:
        assert not Target(declared._replace(**elsewhere), binding).declared_by(interface)
