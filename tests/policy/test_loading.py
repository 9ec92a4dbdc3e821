import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jwcrypto.jwk import JWK

from cardgate.model.catalogue import Action, Code
from cardgate.model.endpoint import Endpoint
from cardgate.policy import Limits, PolicyError, load_policy
from tests.policy.files import certificate_and_key, key_set, load, mistakes, new_key

PLAIN = """\
mode: monitor
versions: ["1.0"]
agents:
  - match: "*.partner.example"
    extra_hosts: [cloud.example]
    stale_if_error: 15m
"""
DIGEST = "sha256:" + "ab" * 32


def rule(text):
    return f"agents:\n  - match: a.example\n    {text}\n"


def test_the_default_preset_has_the_catalogues_actions():
    policy = load_policy("default")
    assert (policy.monitor, policy.versions, policy.warnings) == (False, {"1.0", "0.3"}, ())
    assert policy.limits == Limits(64 << 20, 10, 3600, 25)
    assert policy.unlisted.actions == {code: code.default for code in Code}


def test_strict_allows_only_1_0_and_blocks_four_more_findings():
    policy = load_policy("strict")
    assert policy.versions == {"1.0"}
    assert {c: a for c, a in policy.unlisted.actions.items() if a is not c.default} == {
        "signature.missing": "block",
        "signature.unverified": "block",
        "card.nonconforming": "block",
        "version.missing": "block",
    }


def test_every_setting_of_a_rule_is_read(tmp_path):
    key = new_key()
    (tmp_path / "k.json").write_bytes(key_set(key))
    (tmp_path / "card.json").write_bytes(b"{}")
    (tmp_path / "c.pem").write_bytes(b"".join(certificate_and_key()))
    policy = load(
        tmp_path,
        f"""
agents:
  - match: "*.Partner.Example."
    keys: k.json
    card_url: https://{{host}}/Cards/b.json?v=1
    card_credentials: [Authorization, X-API-Key]
    pin: {DIGEST.upper()}
    extra_hosts: [Cloud.Example, "*.bücher.example"]
    allow_http: true
    operations: [SendMessage, Other]
    clients: [local]
    stale_if_error: 15m
    client_cert: c.pem
    audit_content: true
    mode: monitor
    findings: {{provider.mismatch: ignore}}
  - {{match: b.example, card_file: card.json, card_credentials: [Cookie]}}
""",
    )
    first, second = policy.rules
    assert first.match == "*.partner.example"
    assert [k.thumbprint for k in first.keys] == [JWK(**key).thumbprint()]
    assert first.card_url_for("x.partner.example") == "https://x.partner.example/Cards/b.json?v=1"
    assert first.card_credentials == (b"authorization", b"x-api-key")
    assert (first.pin, first.stale_if_error, first.client_cert) == (DIGEST, 900, tmp_path / "c.pem")
    assert first.extra_hosts == ("cloud.example", "*.xn--bcher-kva.example")
    assert (first.operations, first.clients) == ({"SendMessage", "Other"}, {"local"})
    assert (first.allow_http, first.audit_content, first.monitor) == (True, True, True)
    assert first.actions[Code.PROVIDER_MISMATCH] is Action.IGNORE
    assert (second.card_file, second.card_url_for("b.example")) == (b"{}", None)
    assert (second.monitor, second.operations, second.webhooks) == (False, None, None)
    assert {path.name for path in policy.files} >= {"policy.yaml", "k.json", "card.json", "c.pem"}


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "  # why\n\n"),
        PLAIN.rstrip(),
        PLAIN.replace('"1.0"', "1.0"),
        f"%YAML 1.2\n---\n{PLAIN}...\n",
        f"---\n{PLAIN}---\n",
        f"version: 1\nextends: default\n{PLAIN}",
        f"clients:\nother_traffic:\n  allow:\nfindings:\n{PLAIN}",
    ],
)
def test_a_policy_is_the_same_however_it_was_saved(tmp_path, saved):
    assert load(tmp_path, saved).digest == load(tmp_path, PLAIN).digest


@pytest.mark.parametrize("text", ["", "\n\n", "# nothing yet\n", "\ufeff", "---\n"])
def test_an_empty_file_is_the_default_policy_with_a_warning(tmp_path, text):
    policy = load(tmp_path, text)
    assert policy.digest == load_policy("default").digest
    assert "no settings" in policy.warnings[0]


def test_a_reload_does_not_take_an_emptied_file_for_the_default_policy(tmp_path):
    (tmp_path / "policy.yaml").touch()
    with pytest.raises(PolicyError, match="no settings"):
        load_policy(tmp_path / "policy.yaml", reloading=True)


@pytest.mark.parametrize(
    ("text", "versions"), [("[1.0]", {"1.0"}), ("[1.0, 0.3]", {"1.0", "0.3"}), ("[1]", {"1.0"})]
)
def test_versions_need_no_quotes(tmp_path, text, versions):
    assert load(tmp_path, f"versions: {text}").versions == versions


@pytest.mark.parametrize(
    ("key", "text", "amount"),
    [
        ("max_body", "1MiB", 1 << 20),
        ("max_body", "1.5 kib", 1536),
        ("max_body", "2MB", 2_000_000),
        ("max_body", "64Mi", 64 << 20),
        ("max_body", "4096", 4096),
        ("max_body", "100B", 100),
        ("idle_timeout", "1h30m", 5400),
        ("idle_timeout", "250ms", 0.25),
        ("idle_timeout", "2d", 172_800),
        ("discovery_timeout", "1.5", 1.5),
        ("drain", "0", 0),
    ],
)
def test_sizes_and_durations_are_read(tmp_path, key, text, amount):
    assert getattr(load(tmp_path, f"limits: {{{key}: {text}}}").limits, key) == amount


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("\nmdoe: monitor", 2, "Did you mean 'mode'?"),
        ("mode: Monitr", 1, "Did you mean 'monitor'?"),
        ("mode: off", 1, "Use one of: enforce, monitor."),
        ("mode:", 1, "found nothing"),
        ("findings:\n  signature.mising: block", 2, "Did you mean 'signature.missing'?"),
        ("findings: {auth.none: ingore}", 1, "Did you mean 'ignore'?"),
        ("findings: {internal.error: tag}", 1, "cannot be overridden"),
        ("findings: {destination.mismatch: ignore}", 1, "cannot be overridden"),
        ("findings: {call.too_large: tag}", 1, "cannot be overridden"),
        (rule("findings: {card.too_large: tag}"), 3, "cannot be overridden"),
        ("version: 2", 1, "the only policy format"),
        ("versions: [2.0]", 1, "found 2.0"),
        ("versions: []", 1, "found an empty list"),
        ("versions: [true]", 1, "found true"),
        ("revoked_keys: [key-1]", 1, "RFC 7638"),
        ("mode: enforce\n\nmode: monitor", 3, "given twice (first on line 1)"),
        ("mode:\xa0monitor\nversion: 1", 2, "no-break space"),
        ("findings:\n%YAML 2.0\n: tag", 1, "%YAML directive"),
        ("- a", 1, "expected keys and values"),
        ("mode: enforce\n---\nmode: monitor", 3, "a second document"),
        ("agents:\n\t- match: a", 2, "not tabs"),
        ("agents:\n  - match: *.a.example", 2, "needs quotes"),
        ("mode: !custom enforce", 1, "YAML tag"),
        (b"mode: enforce\n# caf\xe9\n", 2, "Save the file as UTF-8"),
        ("[" * 5000, 1, "nested over 20 deep"),
        ("agents: &a [*a]", 1, "too deep"),
        ("limits: {max_body: lots}", 1, "a size such as"),
        ("limits: {max_body: 0}", 1, "more than zero"),
        ("limits: {drain: -1}", 1, "a duration such as"),
        ("limits: {drain: .inf}", 1, "a duration such as"),
        ("limits: {drain: 1e999}", 1, "a duration such as"),
        ("limits: {idle_timeout: 0s}", 1, "more than zero"),
        ("agents:\n  - deny: true", 2, "needs 'match'"),
        ("agents:\n  - mach: a.example", 2, "Did you mean 'match'?"),
        ("agents:\n  - a.example", 2, "expected keys and values"),
        ("agents: [{match: 'a.example:8443'}]", 1, "begin with https://"),
        ("agents: [{match: 'a.example/x'}]", 1, "begin with https://"),
        ("agents: [{match: '*'}]", 1, "is not a host"),
        ("agents: [{match: '*.10.0.0.1'}]", 1, "is not a host"),
        ("agents: [{match: 'https://a.example/*'}]", 1, "takes no *"),
        ("agents: [{match: 'https://a.example/a/../b'}]", 1, ".. segment"),
        (rule("operations: [SendMesage]"), 3, "Did you mean 'SendMessage'?"),
        (rule("operations: GetTask"), 3, "[brackets]"),
        (rule("operations:"), 3, "found nothing"),
        (rule("keys:"), 3, "found nothing"),
        (rule("deny: yes"), 3, "true or false"),
        (rule("pin: abc"), 3, "64 hex digits"),
        (rule("keys: absent.json"), 3, "cannot read absent.json"),
        (rule("card_file: ."), 3, "Is a directory"),
        (rule("clients: [planner]"), 3, "no client is named 'planner'"),
        (rule("card_url: http://a.example/c.json"), 3, "allow_http"),
        (rule("card_url: https://{hots}/c.json"), 3, "only placeholder is {host}"),
        (rule("card_url: /c.json"), 3, "does not begin with https://"),
        (rule("card_credentials: [Proxy-Authorization]"), 3, "cannot be passed on"),
        (rule("webhooks: ['https://h.example/x']"), 3, "no scheme, port or path"),
        ("other_traffic: {block: [10.1.2.3/16]}", 1, "Did you mean '10.1.0.0/16'?"),
        ("other_traffic: {allow: ['a.example:443']}", 1, "no scheme, port or path"),
        ("clients: [{name: a}]", 1, "needs networks, password_env or both"),
        ("clients: [{name: a, networks: []}]", 1, "an empty list"),
        ("clients: [{name: a, networks: ['::1'], password_env: }]", 1, "found nothing"),
        ("clients: [{name: 'a:b', networks: ['::1']}]", 1, "a name of letters"),
        ("clients: [{name: a, password_env: CARDGATE_TEST_UNSET}]", 1, "unset or empty"),
        ("clients:\n- {name: a, networks: ['::1']}\n- {name: a, networks: ['::2']}", 3, "also"),
        ("extends: strcit", 1, "Did you mean the preset 'strict'?"),
        ("extends: policy.yaml", 1, "cycle"),
    ],
    ids=lambda value: repr(value)[:50],
)
def test_a_mistake_is_reported_once_with_its_line(tmp_path, text, line, words):
    (reported,) = mistakes(tmp_path, text)
    assert reported.startswith(f"policy.yaml:{line}: ")
    assert words in reported


def test_all_mistakes_are_reported_together_in_order(tmp_path):
    text = "mode: x\nagents:\n- match: 'a b'\n  keys: none.json\n  pinn: x\nlimits: {drain: x}\n"
    assert [line.split(":")[1] for line in mistakes(tmp_path, text)] == ["1", "3", "4", "5", "6"]


def test_a_flood_of_mistakes_is_cut_short(tmp_path):
    lines = mistakes(tmp_path, "".join(f"key{n}: 1\n" for n in range(300)))
    assert lines[100:] == ["Stopped after 100 mistakes."]


def test_a_mistake_shows_neither_a_password_nor_an_escape(tmp_path):
    text = rule("card_url: https://me:hunter2@a.example/c") + '"\\e[2J": 1'
    reported = "".join(mistakes(tmp_path, text))
    assert "hunter2" not in reported and "\x1b" not in reported and "\\x1b[2J" in reported


@pytest.mark.parametrize("seed", ["x", "x" * 100_000], ids=["many values", "long values"])
def test_an_alias_bomb_is_refused(tmp_path, seed):
    levels = [f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 9)}]" for n in range(9)]
    (reported,) = mistakes(tmp_path, "\n".join([f"l0: &l0 {seed}", *levels]))
    assert "aliases are expanded" in reported


def test_anchors_and_merge_keys_share_settings(tmp_path):
    text = "agents:\n- &p {match: a.example, operations: [GetTask]}\n- {<<: *p, match: b.example}"
    second = load(tmp_path, text).rules[1]
    assert (second.match, second.operations) == ("b.example", {"GetTask"})


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b'{"keys": []}', "one key or more"),
        (b"keys", "not JSON"),
        (key_set(new_key(), new_key(private=True)), "key 2 is a private key"),
        (key_set(new_key(), {"kty": "oct", "k": "c2VjcmV0"}), "key 2 is a private key"),
        (key_set(new_key(use="enc")), "no key that is fit"),
        (b" " * (2 << 20), "over 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_key_file_is_a_mistake(tmp_path, content, words):
    (tmp_path / "k.json").write_bytes(content)
    assert words in mistakes(tmp_path, rule("keys: k.json"))[0]


def test_a_key_file_may_have_a_bom_and_crlf(tmp_path):
    clean = key_set()
    (tmp_path / "a.json").write_bytes(clean)
    (tmp_path / "b.json").write_bytes(b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n"))
    policy = load(tmp_path, "agents: [{match: a, keys: a.json}, {match: b, keys: b.json}]")
    assert policy.rules[0].keys == policy.rules[1].keys != ()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (certificate_and_key()[0], "its own private key"),
        (certificate_and_key()[0] + certificate_and_key()[1], "its own private key"),
        (b"".join(certificate_and_key(b"phrase")), "is encrypted"),
    ],
    ids=["no key", "another key", "encrypted"],
)
def test_an_unloadable_client_cert_is_a_mistake(tmp_path, content, words):
    (tmp_path / "c.pem").write_bytes(content)
    assert words in mistakes(tmp_path, rule("client_cert: c.pem"))[0]


@pytest.mark.parametrize(
    "text",
    [
        rule("card_url: http://localhost:8000/c.json"),
        rule("card_url: http://a.example/c.json\n    allow_http: true"),
        "agents: [{match: '::1', card_url: 'http://{host}:8000/c.json'}]",
    ],
)
def test_a_plain_card_url_is_accepted_on_loopback_or_with_allow_http(tmp_path, text):
    assert load(tmp_path, text).rules[0].card_url.startswith("http://")


def test_extends_lays_a_file_over_its_base(tmp_path):
    (tmp_path / "org").mkdir()
    (tmp_path / "org/k.json").write_bytes(key_set())
    base = f"""
extends: strict
revoked_keys: [{"a" * 43}]
agents: [{{match: "*.example", keys: k.json}}]
other_traffic: {{default: block, allow: [a.test]}}
limits: {{drain: 1s}}
"""
    load(tmp_path, base, "org/base.yaml")
    policy = load(
        tmp_path,
        f"""
extends: org/base.yaml
versions: ["0.3"]
revoked_keys: [{"b" * 43}]
findings: {{signature.missing: tag}}
agents: [{{match: own.example}}]
other_traffic: {{allow: [b.test]}}
""",
    )
    assert [r.match for r in policy.rules] == ["own.example", "*.example"]
    assert policy.rule_for(Endpoint.parse("https://x.example")).keys
    assert (policy.versions, policy.revoked_keys) == ({"0.3"}, {"a" * 43, "b" * 43})
    actions = policy.rules[1].actions
    assert (actions[Code.SIGNATURE_MISSING], actions[Code.VERSION_MISSING]) == ("tag", "block")
    denied = [bool(policy.other_traffic.denial(host)) for host in ("a.test", "b.test", "c.test")]
    assert denied == [False, False, True]
    assert policy.limits == Limits(64 << 20, 10, 3600, 1)
    assert tmp_path / "org/base.yaml" in policy.files


def test_a_longer_cycle_is_reported_in_the_file_that_closes_it(tmp_path):
    (tmp_path / "b.yaml").write_text("\nextends: policy.yaml")
    assert mistakes(tmp_path, "extends: b.yaml")[0].startswith("b.yaml:2: extends:")


def test_a_swapped_config_map_changes_the_digest_and_not_the_paths(tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "k.json").write_bytes(key_set())
    loads = []
    for name in ("old", "new"):
        (tmp_path / "k.json").unlink(missing_ok=True)
        (tmp_path / "k.json").symlink_to(f"{name}/k.json")
        loads.append(load(tmp_path, rule("keys: k.json")))
    assert loads[0].files == loads[1].files
    assert loads[0].digest != loads[1].digest


def test_an_unknown_name_is_answered_with_the_nearest_preset():
    with pytest.raises(PolicyError, match="Did you mean the preset 'monitor'"):
        load_policy("moniter")


@pytest.mark.parametrize(
    ("first", "second", "warns"),
    [
        ("{match: a.example}", "A.example", True),
        ("{match: '*.example'}", "*.a.example", True),
        ("{match: '*.a.example'}", "https://a.example/x", True),
        ("{match: 'https://a.example/x'}", "https://a.example:443/x/y", True),
        ("{match: 'https://a.example/x', deny: true}", "http://a.example/X", True),
        ("{match: a.example}", "*.a.example", False),
        ("{match: 'https://a.example/x'}", "https://a.example/xy", False),
        ("{match: 'https://a.example'}", "a.example", False),
        ("{match: 'https://a.example/x', clients: []}", "https://a.example/X", False),
    ],
)
def test_a_rule_that_can_never_match_draws_a_warning(tmp_path, first, second, warns):
    warnings = load(tmp_path, f"agents:\n- {first}\n- match: '{second}'").warnings
    assert len(warnings) == warns
    assert all(":3: " in w and "can never match" in w and "policy.yaml:2" in w for w in warnings)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("other_traffic: {allow: [a.example], block: ['*.example']}", "block covers it"),
        ("other_traffic: {allow: [10.1.0.0/16], block: [10.0.0.0/8]}", "block covers it"),
        (rule("deny: true") + "other_traffic: {passthrough: ['*.example']}", "tunnels its host"),
        (rule("deny: true\n    operations: [GetTask]"), "deny refuses every call"),
        (rule("keys: mixed.json"), "key 2 is not used: its y is missing"),
        (rule("keys: k.json") + "revoked_keys: ['{thumbprint}']", "every key in this file"),
    ],
)
def test_a_setting_with_no_effect_draws_a_warning(tmp_path, text, words):
    key = new_key()
    (tmp_path / "k.json").write_bytes(key_set(key))
    (tmp_path / "mixed.json").write_bytes(key_set(key, new_key(y=None)))
    (warning,) = load(tmp_path, text.replace("{thumbprint}", JWK(**key).thumbprint())).warnings
    assert words in warning


PIECES = [
    *("agents", "match", "clients", "name", "limits", "drain", "extends", "findings", "versions"),
    *("other_traffic", "allow", "card_url", "keys", "networks", "a.example", "1.0", "~", "~x"),
    *(": ", ": ", ": ", "\n", "\n", "\n  ", "- ", "[", "]", "{", "}", ", ", "? ", "&a ", "*a"),
    *("<<", "!!int ", "!!set ", "!!null ", "!!map ", "! ", '"\\0"', '"\\ud800"', '"\\U99999999"'),
    *("%YAML 2.0\n", "---\n", "|", '"', "\t", "\x00", "="),
]


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=400,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_loads_or_is_refused_with_a_line(tmp_path, text):
    try:
        assert load(tmp_path, text).versions
    except PolicyError as error:
        assert "policy.yaml:" in str(error)
