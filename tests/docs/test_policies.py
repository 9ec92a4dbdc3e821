"""Every policy that the documentation shows can be used as it stands."""

import json
import re
import textwrap
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from cardgate.model.operation import Operation
from cardgate.model.state import RULES
from cardgate.policy import PRESETS
from tests.policy.files import certificate_and_key, key_set, load

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((RULES / "policy.schema.json").read_bytes())
BLOCK = re.compile(r"^ *```ya?ml\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
NOT_A_POLICY = re.compile(r"^(apiVersion|services):", re.MULTILINE)
CONTENT = {
    "keys": key_set,
    "card_file": lambda: b"{}",
    "client_cert": lambda: b"".join(certificate_and_key()),
}


def policies():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text()
        for block in BLOCK.finditer(text):
            policy, line = textwrap.dedent(block[1]), text.count("\n", 0, block.start()) + 1
            if not NOT_A_POLICY.search(policy):
                yield pytest.param(policy, id=f"{page.name}:{line}")


@pytest.mark.parametrize("text", list(policies()))
def test_a_policy_in_the_docs_loads_without_a_warning(tmp_path, monkeypatch, text):
    settings = YAML(typ="safe").load(text)
    Draft7Validator(SCHEMA).validate(settings)
    files = {
        rule[key]: CONTENT[key]()
        for rule in settings.get("agents") or ()
        for key in CONTENT.keys() & rule.keys()
    }
    if settings.get("extends", "default") not in PRESETS:
        files[settings["extends"]] = b"version: 1"
    for name, content in files.items():
        # An absolute path is moved under the test's folder.
        relative = name.lstrip("/~")
        text = text.replace(name, relative)
        (tmp_path / relative).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / relative).write_bytes(content)
    for client in settings.get("clients") or ():
        if "password_env" in client:
            monkeypatch.setenv(client["password_env"], "example")
    assert load(tmp_path, text, "from-the-docs.yaml").warnings == ()


def test_the_reference_names_every_key_preset_and_operation():
    top, definitions = SCHEMA["properties"], SCHEMA["definitions"]
    sections = [top["other_traffic"], top["limits"], definitions["rule"], definitions["client"]]
    words = [*top, *(key for part in sections for key in part["properties"]), *PRESETS, *Operation]
    reference = (ROOT / "docs/policy.md").read_text()
    assert [word for word in words if f"`{word}`" not in reference] == []
