"""Sets up the unchanged scenario of a what-if, and each changed one, so that they can be compared.

A change is applied as `--set` would apply it, except that it keeps what was derived from the
unchanged scenario. A model that draws jobs to suit a site's size draws the same jobs at a new size,
and a site whose hardware was read or inferred keeps its kind of node when `nodes` changes.
"""

from collections.abc import Mapping
from copy import deepcopy
from functools import cache

from peergrid.policies.protocols.registry import BASELINE
from peergrid.scenarios import builtin
from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.running import Options, prepare
from peergrid.scenarios.setup.setup import Setup
from peergrid.scenarios.spec.hardware import as_added_nodes
from peergrid.scenarios.spec.keys import Document, apply
from peergrid.scenarios.spec.loading import FROM_A_DICT, check, check_bounds, revise
from peergrid.scenarios.spec.schema import Scenario, SiteTable
from peergrid.scenarios.spec.workload import Lublin

Change = Mapping[str, object]
_SECTIONS_OF_SHARING = ("grid", "topology", "network")
_SITE_KEYS_OF_SHARING = ("name", "lend", "partners", "partition_map")


class Question:
    """Holds the unchanged scenario's set-up, and sets up changed scenarios with the same jobs.

    `example` is a change with every key that the question changes or searches.
    """

    def __init__(self, scenario: Scenario, example: Change, options: Options) -> None:
        self.read, self._given = cache(read_log), scenario
        self.is_kept_apart = _is_about_separate_clusters(scenario, self.document(example))
        self.before = prepare(self._kept_apart(scenario), options, self.read)

    def document(self, change: Change) -> Document:
        """Return the scenario as the user gave it, with the change, but unchecked."""
        check_bounds(dict(change), self._given.source)
        document = deepcopy(self._given._as_given)
        for key, value in change.items():
            apply(document, key, value)
        return document

    def changed(self, change: Change) -> Scenario:
        """Return the checked scenario with the change."""
        document, source = self.document(change), self._given.source
        tables = document.get("site")
        for table in tables if isinstance(tables, list) else ():
            if isinstance(table, dict):
                self._keep_kind_of_node(table)
        scenario = self._kept_apart(check(document, source, {}))
        sizes = {
            f"site.{table.name}.workload.nodes": nodes
            for table in scenario.site
            if (nodes := self._nodes_to_draw_for(table))
        }
        return revise(scenario, sizes) if sizes else scenario

    def after(self, change: Change, options: Options) -> Setup:
        """Set up the scenario with the change."""
        return prepare(self.changed(change), options, self.read)

    def nodes_of(self, table: str) -> int:
        """Return how many nodes the named site has without the change, or 0 for a new site."""
        sites, tables = self.before.grid.sites, self.before.tables
        return next((site.machine.nodes for site in sites if tables[site.name].name == table), 0)

    def _kept_apart(self, scenario: Scenario) -> Scenario:
        if self.is_kept_apart and "policy" not in scenario.grid.model_fields_set:
            return revise(scenario, {"grid.policy": BASELINE})
        return scenario

    def _keep_kind_of_node(self, table: Document) -> None:
        """Turn a new `nodes` into `add_nodes`, at a site that has node types.

        Otherwise the site would become that many nodes of one CPU each.
        """
        before, nodes = self.before, table.get("nodes")
        site = next((site for site in before.grid.sites if site.name == table.get("name")), None)
        if not (site and site.machine.cluster and type(nodes) is int):
            return
        if before.tables[site.name].nodes is None and "cpus_per_node" not in table:
            if len(types := site.machine.cluster.types) > 1:
                common = max(types, key=lambda kind: kind.count).name
                listed = some(f"{kind.name} ({kind.count:,})" for kind in types)
                raise InputError(
                    f"nodes: {site.name} has nodes of several types, so say which to add, as in "
                    f"site.{site.name}.add_nodes.{common}. The types are {listed}"
                )
            added = {"count": table.pop("nodes") - site.machine.nodes}
            table["add_nodes"] = [*as_added_nodes(table.get("add_nodes", [])), added]

    def _nodes_to_draw_for(self, table: SiteTable) -> int | None:
        """Return the site's old number of nodes, if the change would otherwise alter its jobs.

        That happens when a site is resized, and its workload model draws jobs to suit its size.
        """
        old = next((old for old in self._given.site if old.name == table.name), None)
        if not (old and isinstance(table.workload, Lublin)):
            return None
        if table.cpus_per_node != old.cpus_per_node:
            raise InputError(
                f"site.{table.name}.cpus_per_node: the site's model draws jobs to suit its nodes, "
                "so the jobs would differ. Give the site the workload.parquet of a run as its log"
            )
        if table.workload.nodes or (table.nodes, table.node_types) == (old.nodes, old.node_types):
            return None
        return old.nodes or sum(kind.count for kind in old.node_types or ())


def _is_about_separate_clusters(scenario: Scenario, changed: Document) -> bool:
    """Return whether the sites are bare logs, and the question does not assume that they share.

    The clusters that wrote the logs share no jobs today, and a what-if starts from today. A change
    of policy asks what sharing would gain, so that starts from separate clusters too.
    """
    source, given = scenario.source, scenario._as_given
    is_scenario = source.lower().endswith(".toml") or source in (FROM_A_DICT, *builtin.names())
    is_one_site = len(scenario.site) == 1 and not scenario.workload.split
    if is_scenario or is_one_site or "policy" in scenario.grid.model_fields_set:
        return False
    if isinstance(grid := changed.get("grid"), dict) and "policy" in grid:
        return True

    def about_sharing(document: Document) -> list[object]:
        sites = document["site"] if isinstance(document["site"], list) else []
        tables = (site for site in sites if isinstance(site, dict))
        return [table.get(key) for table in tables for key in _SITE_KEYS_OF_SHARING]

    states_sharing = any(section in changed for section in _SECTIONS_OF_SHARING)
    return not states_sharing and about_sharing(given) == about_sharing(changed)
