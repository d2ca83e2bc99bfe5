"""Finds scheduler keys that can have no effect, since they are probably mistakes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from peergrid.scenarios.errors import some
from peergrid.scenarios.spec.scheduler import SchedulerTable
from peergrid.scenarios.spec.schema import Scenario
from .expanded import ExpandedSite, Keys, scheduler_keys, with_defaults

_OF_FAIR_SHARE = ("fairshare", "half_life", "user_shares", "dampening", "billing")


def idle_key_notices(sites: Sequence[ExpandedSite], scenario: Scenario) -> list[str]:
    """Return a notice of each such key. Sites with the same problem share one notice."""
    common, defaults = scenario.scheduler.stated(), SchedulerTable().model_dump()
    names = defaultdict[str, list[str]](list)
    for site in {id(site.table): site for site in sites if site.nodes}.values():
        if stated := common | site.table.scheduler.stated():
            keys = scheduler_keys(site, scenario)
            for remark in _of_the_order(site, stated, keys, defaults):
                names[remark].append(site.table.name)
            if len(sites) == 1:  # In a grid, the jobs of any site may come here.
                for remark in _of_strangers(site, stated, keys):
                    names[remark].append(site.name)
    return [f"{some(where)}: {remark}" for remark, where in names.items()]


def _of_the_order(site: ExpandedSite, stated: Keys, keys: Keys, defaults: Keys) -> Iterator[str]:
    order, table = keys["order"], site.table
    if ":" in order or table.shares or table.agreement:
        return  # The user's code may read any key, and an agreement's shares use some of them.
    weights = stated.get("weights", {})
    idle = [f"weights.{key}" for key in weights if weights[key] != defaults["weights"][key]]
    if idle and order != "priority":
        yield f'{some(idle)} can have no effect under order = "{order}": set order = "priority"'
    idle = [key for key in _OF_FAIR_SHARE if key in stated and keys[key] != defaults[key]]
    if idle and order != "fairshare" and not (order == "priority" and keys["weights"]["fairshare"]):
        yield (
            f"{some(idle)} can have no effect without fair share: "
            'set order = "priority", and a weight in weights.fairshare'
        )
    if keys["restart_cost"] and keys["long_jobs"] != "split":
        yield 'restart_cost can have no effect without long_jobs = "split"'


def _of_strangers(site: ExpandedSite, stated: Keys, keys: Keys) -> Iterator[str]:
    """Yield remarks on the users and QOS that are listed, and that no job has."""
    if site.jobs is None:
        return
    jobs = with_defaults(site, site.jobs)
    tables = [*(keys["accounts"] or ()), *(keys["users"] or ())]
    by_default = {keys["default_qos"] or "normal", *(one["default_qos"] for one in tables)}
    by_default |= set((keys["partition_qos"] or {}).values())
    for key, column, implied in (("users", "user", set()), ("qos", "qos", by_default)):
        known = implied | set(jobs[column].unique() if column in jobs.columns else ())
        if idle := [one["name"] for one in stated.get(key, ()) if one["name"] not in known]:
            yield f"no job has these, so scheduler.{key} has no effect for them: {some(idle)}"
