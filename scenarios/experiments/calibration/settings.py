"""What a search chooses, and how that goes into a scenario."""

from collections.abc import Mapping
from typing import Any

from peergrid.scenarios.setup.scheduler_keys import Keys
from peergrid.scenarios.spec.loading import revise
from peergrid.scenarios.spec.schema import Scenario

# Scheduler keys, by the question that they answer, such as "order". A new answer replaces the old.
Answers = dict[str, Keys]
NODES_DOWN = "nodes_down"  # the one key that becomes a fault


def keys_of(answers: Answers) -> Keys:
    return {key: value for keys in answers.values() for key, value in keys.items()}


def with_keys(scenario: Scenario, site: str, keys: Mapping[str, Any]) -> Scenario:
    changes = {f"site.{site}.scheduler.{key}": keys[key] for key in keys if key != NODES_DOWN}
    if NODES_DOWN in keys:
        down = {"kind": "nodes", "site": site, "nodes": keys[NODES_DOWN]}
        changes["fault"] = [*scenario._as_given.get("fault", ()), down]
    return revise(scenario, changes)
