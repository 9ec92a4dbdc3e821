import json

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from cardgate.model.catalogue import Action, Code
from cardgate.model.operation import Operation
from cardgate.model.state import RULES
from cardgate.policy import ALWAYS_BLOCKED, PRESETS

SCHEMA = json.loads((RULES / "policy.schema.json").read_bytes())
DEFINITIONS = SCHEMA["definitions"]


def test_the_schema_is_draft_7_which_editors_understand():
    assert SCHEMA["$schema"] == Draft7Validator.META_SCHEMA["$id"]
    Draft7Validator.check_schema(SCHEMA)


def test_the_schema_lists_the_catalogues_codes_and_the_operations():
    assert list(DEFINITIONS["findings"]["properties"]) == list(Code)
    assert DEFINITIONS["rule"]["properties"]["operations"]["items"]["enum"] == list(Operation)


def test_the_schema_refuses_to_relax_exactly_what_is_always_blocked():
    validator = Draft7Validator(SCHEMA)
    refused = {(c, a) for c in Code for a in Action if not validator.is_valid({"findings": {c: a}})}
    assert refused == {(c, a) for c in ALWAYS_BLOCKED for a in (Action.TAG, Action.IGNORE)}


def test_every_key_has_a_description_for_the_editor():
    for section in (SCHEMA, DEFINITIONS["rule"], DEFINITIONS["client"]):
        assert [key for key, s in section["properties"].items() if "description" not in s] == []


@pytest.mark.parametrize("name", PRESETS)
def test_an_ordinary_validator_accepts_each_preset(name):
    assert Draft7Validator(SCHEMA).is_valid(YAML(typ="safe").load(PRESETS[name]))
