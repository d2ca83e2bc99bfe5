import json
import os
import tomllib

import pytest
from jsonschema import Draft202012Validator

from peergrid.scenarios import builtin
from peergrid.scenarios.experiments.chaos.trial import chaos_scenario
from peergrid.scenarios.spec.loading import as_document
from tests.helpers import peergrid_process

pytestmark = pytest.mark.slow


@pytest.fixture
def validator(cli):
    schema = json.loads(cli("schema")[1])
    return Draft202012Validator(schema)


def test_the_schema_takes_built_in_drawn_and_resolved_scenarios(validator):
    validator.check_schema(validator.schema)
    for name in builtin.names():
        validator.validate(tomllib.loads(builtin.path(name).read_text()))
    for seed in range(40):
        scenario = chaos_scenario(seed, None)
        validator.validate(as_document(scenario))


@pytest.mark.parametrize(
    ("keys", "is_valid"),
    [
        ('workload = "a.swf"\nlend = "20%"\nattributes = { gpu = true }', True),
        ('workload = { file = "a.swf", vos = { x = [1, 2] } }\nlend = { b = 0.1 }', True),
        ('memory_per_node = "4GB"\nscheduler = { order = "mine.py:f" }', True),
        ("node = 4", False),
        ("nodes = -1", False),
        ('scheduler = { backfill = "eazy" }', False),
        ('workload = { model = "bag" }', False),
    ],
)
def test_the_schema_tells_right_from_wrong(validator, keys, is_valid):
    assert validator.is_valid(tomllib.loads(f'[[site]]\nname = "a"\n{keys}')) == is_valid


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("swe", "sweep"), ("run twel", "twelve-servers"), ("run demo --engine in", "inline")],
)
def test_the_shell_completes(typed, offered, tmp_path):
    words = {"COMP_WORDS": f"peergrid {typed}", "COMP_CWORD": str(len(typed.split()))}
    environment = os.environ | words | {"_PEERGRID_COMPLETE": "complete_bash"}
    assert peergrid_process(env=environment, cwd=tmp_path).stdout.split() == [offered]
