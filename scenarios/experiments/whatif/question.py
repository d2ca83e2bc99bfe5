"""Sets up the unchanged scenario of a what-if, and each changed one, so that they can be compared.

A change is applied as `--set` would apply it, except that it does not alter what was derived from
the unchanged scenario. Jobs that a model draws to suit a site's size stay the same when the size
changes.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from peergrid.policies.protocols.registry import BASELINE
from peergrid.scenarios import builtin
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.running import Options, prepare
from peergrid.scenarios.setup.setup import Setup
from peergrid.scenarios.spec.loading import revise
from peergrid.scenarios.spec.schema import Scenario
from peergrid.scenarios.spec.workload import Lublin

Change = Mapping[str, object]
_SECTIONS_OF_SHARING = ("grid", "topology", "network")
_SITE_KEYS_OF_SHARING = ("lend", "partners", "partition_map", "price")


class Question:
    """The unchanged scenario, set up, and the means to set up changed ones on the same jobs.

    `keys` are all the keys that the question changes or searches.
    """

    def __init__(self, scenario: Scenario, keys: list[str], options: Options) -> None:
        self.read, self.options = cache(read_log), options
        self.is_kept_apart = _is_about_separate_clusters(scenario, keys)
        self.scenario = scenario
        if self.is_kept_apart:
            self.scenario = revise(scenario, {"grid.policy": BASELINE})
        self.before = prepare(self.scenario, options, self.read)

    def changed(self, change: Change) -> Scenario:
        """Return the scenario with the change."""
        return revise(self.scenario, self._sizes_of_models(change) | dict(change))

    def after(self, change: Change, options: Options | None = None) -> Setup:
        """Set up the scenario with the change."""
        return prepare(self.changed(change), options or self.options, self.read)

    def _sizes_of_models(self, change: Change) -> dict[str, object]:
        """Return keys that keep each model drawing its jobs for the site's unchanged size."""
        sizes: dict[str, object] = {}
        for site in self.before.grid.sites:
            table = self.before.tables[site.name]
            source, prefix = table.workload, f"site.{table.name}."
            if not (isinstance(source, Lublin) and any(key.startswith(prefix) for key in change)):
                continue
            if change.get(f"{prefix}cpus_per_node", table.cpus_per_node) != table.cpus_per_node:
                raise InputError(
                    f"{prefix}cpus_per_node: the site's model draws jobs to suit its nodes, so the "
                    "jobs would differ. Give the site the workload.parquet of a run as its log"
                )
            sizes[f"{prefix}workload.nodes"] = source.nodes or site.machine.nodes
        return sizes


def _is_about_separate_clusters(scenario: Scenario, keys: list[str]) -> bool:
    """Return whether the sites are bare logs, and the question does not assume that they share.

    The clusters that wrote the logs share no jobs today, and a what-if starts from today. A change
    of `grid.policy` asks what sharing would gain, so that starts from separate clusters too.
    """
    source, given = scenario.source, scenario._as_given
    is_scenario = Path(source).suffix.lower() == ".toml" or source in builtin.names()
    is_one_site = len(scenario.site) == 1 and not scenario.workload.split
    if is_scenario or is_one_site or "grid" in given or "policy" in scenario.grid.model_fields_set:
        return False
    known = tuple(f"site.{table.name}." for table in scenario.site)

    def assumes_sharing(key: str) -> bool:
        parts = key.split(".")
        if parts[0] != "site":
            return parts[0] in _SECTIONS_OF_SHARING
        return not key.startswith(known) or any(part in _SITE_KEYS_OF_SHARING for part in parts[2:])

    return "grid.policy" in keys or not any(map(assumes_sharing, keys))
